"""The arrays that the kernels read and write."""

from typing import NamedTuple

from sim.core.spec import Array


class BlockRows(NamedTuple):
    """Some people's rows of a timeline. Scores are kept apart for each group of rows."""

    first: Array
    wait: Array
    code: Array
    day_factor: Array
    unit: Array
    """Rows of one group that have the same rates share a unit."""
    tally: Array
    """By row and mark: rows of one group and cell share a tally of the mark's statistics."""
    cell: Array
    """Of each tally."""
    statistics: Array


class NodeIndex(NamedTuple):
    """Each unit has a slot for each node of its person."""

    first: Array
    """Where each person's nodes begin."""
    log_weight: Array
    first_slot: Array
    """Of each unit."""
    rates: Array
    """Each slot's set of rates, by which `StepMatrices` is indexed."""


class StepMatrices(NamedTuple):
    """For each set of rates, flattened matrices. `QuietMatrices` and `DayMatrices` say what they are."""

    pace: Array
    shift: Array
    top: Array
    log_scales: Array
    powers: Array
    series: Array
    event_rates: Array
    """By what ends a row, and state."""
    days: Array
    day_chances: Array
    """By state, the chance of contact on a day whose calendar factor is 1."""


class Tape(NamedTuple):
    """Room for what one person's backward passes need of their forward passes."""

    densities: Array
    """By row and state, of the marks."""
    weights: Array
    """By node and row, and state: the density times the rate of what ends the row."""
    elasticities: Array
    """The same: the derivative of the log of the calendar's part of the weight, by the log contact rate."""
    matrices: Array
    fractions: Array
    """By node and row: what is left of the wait after its whole steps."""
    alphas: Array
    """The forward weights before each step."""
    scales: Array
    powers: Array
    last_steps: Array
    """By node: where its steps end."""
    beta: Array
    """The backward weights before the present step, and after it."""
    chances: Array
    """By row and state: the smoothed probabilities."""


class MatrixSlopes(NamedTuple):
    """The log-likelihood's derivatives: by slot for the parts of `StepMatrices`, by tally, and by person."""

    powers: Array
    series: Array
    event_rates: Array
    days: Array
    tallies: Array
    initial: Array


class SweepOutput(NamedTuple):
    """Of a sweep. The last two have no rows unless they are wanted."""

    values: Array
    """Each person's log-likelihood."""
    node_values: Array
    """The log-likelihood given each node."""
    final: Array
    """By node, the chance of each state at the end."""
    filtered: Array
    """By row, the forward weights after it, at the person's last node."""
    smoothed: Array
    """By row, the chance of each state at its contact, given the whole history."""
