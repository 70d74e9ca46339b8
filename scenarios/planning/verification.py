"""Checks of a capacity run: against theory, against the rules of the wards, and against given figures."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from scenarios.checks.check import Check
from scenarios.planning import audit
from scenarios.planning.estimates import Estimate
from scenarios.planning.findings import Findings
from scenarios.planning.goals import Expected
from scenarios.planning.measures import OF_DEMAND, Key, describe
from scenarios.planning.result import Result
from scenarios.planning.summary import RunSummary
from scenarios.planning.totals import Block, Count
from sim.core.errors import InputError

# Assumed: what a finite warm-up and a numerical integral may leave, as a share of the exact value.
TOLERANCE = 0.005
# A mean is too skewed for a t test until its error is this small a share of it.
TESTABLE = 0.05
MIN_BATCHES = 10


class GivenFigure(NamedTuple):
    """A figure to reproduce, its beds if it has any, and our estimate of it."""

    expected: Expected
    beds: int | None
    value: float
    ours: Estimate


class _Comparison(NamedTuple):
    label: str
    ours: Estimate
    truth: float
    size: float
    """What the error is judged against."""


def given_figures(findings: Findings) -> list[GivenFigure]:
    """Each figure under `expect`."""
    figures = []
    for expected in findings.questions.expect:
        result = findings.results[expected.what_if]
        key = Key(expected.ward, None, "demand" if expected.by_beds else expected.measure)
        if key not in result.estimates:
            problem = f"{expected.ward} has no {expected.measure}."
            raise InputError(problem, "Choose another measure.", key="expect")
        if expected.value is not None:
            figures.append(GivenFigure(expected, None, expected.value, result.estimates[key]))
            continue
        curves = result.summary.delays(result.run.plan.wards.index(expected.ward), max(expected.by_beds))
        for beds, value in expected.by_beds.items():
            figures.append(GivenFigure(expected, beds, value, curves[expected.measure][beds]))
    return figures


def _comparisons(result: Result, warmed_up: bool) -> Iterator[_Comparison]:
    """Made on plain means, since a control variate could supply the very answer that is checked."""
    summary = RunSummary(result.run, result.sums, False)
    plain = summary.estimates()
    for (ward, measure), (truth, law) in result.exact.items():
        if warmed_up or measure in (*OF_DEMAND, "list_size"):
            size = min(truth, 1 - truth) if describe(measure).unit == "share" else truth
            label = f"{ward}: {describe(measure).label.lower()}, against {law}"
            yield _Comparison(label, plain[Key(ward, None, measure)], truth, size)
    plan, days = result.run.plan, result.run.plan.days
    for name, waiting_list in plan.network.waiting_lists.items():
        sources = [plan.network.arrivals[group] for group in waiting_list.classes]
        if all(source.rate is not None for source in sources):
            truth = plan.arriving(0, days)[np.isin(plan.classes, waiting_list.classes)].sum()
            label = f"{name}: referrals, against their rates"
            yield _Comparison(label, plain[Key(name, None, "referrals")], truth, truth)
    for w, ward in enumerate(result.run.plan.wards):
        if result.has(ward, "demand") and (ward, "demand") not in result.exact:
            label = f"{ward}: beds asked for, against the laws of the stays"
            asked = summary.plain(summary.counts[Count.days_needed, w].sum(axis=0) / days)
            truth = result.run.demand.bed_days[w] / days
            yield _Comparison(label, asked, truth, plain[Key(ward, None, "demand")].value)


def checks(findings: Findings) -> list[Check]:
    """Every check that the run allows."""
    found = []
    for expected, beds, value, ours in given_figures(findings):
        measure = expected.measure if beds is None else f"{expected.measure} at {beds} beds"
        name = f"{expected.what_if}, {expected.ward}: {measure}, against the figure given"
        found.append(Check.near(name, ours.value, value, ours.se, tolerance=expected.tolerance, df=ours.df))
    for what_if, result in findings.results.items():
        for label, ours, truth, size in _comparisons(result, findings.warmed_up):
            if 0 < ours.se < TESTABLE * size and ours.df + 1 >= MIN_BATCHES:
                name = f"{what_if}, {label}"
                found.append(
                    Check.near(name, ours.value, truth, ours.se, tolerance=TOLERANCE * size, df=ours.df)
                )
    results = findings.all_results()
    for position, rule in enumerate(audit.RULES):
        breaches = [
            result.sums.row(Block.AUDIT, 0, len(audit.RULES))[position] @ result.sums.sizes
            for result in results
        ]
        found.append(Check.near(rule, round(sum(breaches)), 0))
    failed = sum(len(table) for result in results for table in result.failures)
    if failed:
        found.append(Check.near("Replications that failed", failed, 0))
    return found
