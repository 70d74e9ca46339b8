"""Given histories under a given model, true or fitted, block by block."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from estimators.core.fit import Fit
from estimators.core.tables import Table
from estimators.mmmpp.blocks import ClaimsBlock, Grouping, LaidOutClaims, blocks
from estimators.mmmpp.matrices import MAX_DAILY_RATE, RatesTooHigh
from estimators.mmmpp.quadrature import FrailtyLaw, LevelPosterior, level_posterior
from estimators.mmmpp.records import ContactRecords, records_under
from estimators.mmmpp.sweeps import BlockNodes, BlockParameters, Swept
from estimators.mmmpp.timeline import ClaimsTimeline, MarkRows, RatePatterns
from sim.core.errors import InputError
from sim.core.spec import Array
from sim.core.terms import columns_of
from sim.models.claims.cohort import CohortModel

ModelOrFit = CohortModel | Fit[CohortModel]


@dataclass(frozen=True)
class BlockUnderModel:
    """A block of people, in the order of the records, and what the model makes of them."""

    records: ContactRecords
    block: ClaimsBlock
    parameters: BlockParameters
    law: FrailtyLaw | None
    is_contact: Array
    """By row."""

    @cached_property
    def posterior(self) -> LevelPosterior:
        """Of the people's levels, if the model has frailty."""
        assert self.law is not None
        return level_posterior(self.block, self.parameters, self.law)

    def values(self) -> Array:
        """Each person's log-likelihood, less the constants of the marks and the calendar."""
        if self.law:
            return self.posterior.values()
        return BlockNodes.without_frailty(self.block).values(self.parameters)

    def refuse_impossible(self, values: Array) -> None:
        """Refuse the people whose log-likelihoods show that the model cannot give their histories."""
        impossible = np.zeros(len(self.records.people), bool)
        impossible[self.block.people] = ~np.isfinite(values)
        problem = "the model cannot give this person's history."
        self.records.people.table.refuse(impossible, problem, "Check which of its rates are zero.")

    def over_all_levels(self, by_row: bool = False) -> tuple[BlockNodes, Swept, Array]:
        """A sweep over all the people's nodes, and each node's posterior weight."""
        nodes = BlockNodes.without_frailty(self.block)
        log_weights = np.zeros(len(self.block.people))
        if self.law:
            self.refuse_impossible(self.posterior.values())
            nodes, log_weights = self.posterior.nodes(self.block)
        swept = nodes.sweep(self.parameters, log_weights, backward=by_row, by_row=by_row)
        self.refuse_impossible(swept.out.values)
        return nodes, swept, np.exp(swept.out.node_values + log_weights - swept.out.values[nodes.person])


def lay_out(model: CohortModel, records: ContactRecords) -> LaidOutClaims:
    """The records' timeline, with what this model's rates and marks depend on."""
    calendar = model.operational_time(records.entry.min(), records.exit.max(), records.dated)
    timeline = ClaimsTimeline.of(records, model.columns(), model.steps, calendar)
    model.check_covariates(model.terms(), timeline.spells.covariates.frame)
    marks = {}
    for name, law in model.marks.items():
        marks[name] = MarkRows.of(timeline, name, columns_of(law.terms()))
        if law.background:
            # To the states, the background codes are all one level.
            marks[name] = replace(marks[name], y=np.minimum(marks[name].y, len(law.probabilities or ())))
    return LaidOutClaims(timeline, RatePatterns.of(timeline, columns_of(model.rate_terms())), marks)


def _block_parameters(model: CohortModel, claims: LaidOutClaims, block: ClaimsBlock) -> BlockParameters:
    rates = model.intensities(claims.patterns.covariates.frame.iloc[block.covariate_rows])
    predictors = {}
    for name, cells in block.cells.items():
        contexts = claims.marks[name].contexts.frame.iloc[cells.context]
        predictors[name] = cells.family.predictors(model.marks[name], model.states, contexts)
    death_link = model.frailty.death_link if model.frailty else None
    parameters = BlockParameters(
        rates, predictors, model.start(rates)[block.entry_patterns()], death_link or 0.0
    )
    try:
        BlockNodes.without_frailty(block).matrices(parameters)
    except RatesTooHigh:
        limit = f"over {MAX_DAILY_RATE} a day" if block.dated else "far too high for these times"
        raise InputError(
            f"The model has a rate that is {limit}.", "Check its `per` and its covariates."
        ) from None
    return parameters


def blocks_under(
    model: CohortModel, records: ContactRecords, claims: LaidOutClaims | None = None
) -> Iterator[BlockUnderModel]:
    """Everyone, in order. `claims` is `lay_out(model, records)`, if that is at hand."""
    if not len(records.people):
        return
    claims = claims or lay_out(model, records)
    first = claims.timeline.first
    law = FrailtyLaw(model.frailty.variance, model.frailty.non_users) if model.frailty else None
    grouping = Grouping(None, own_rates=True) if law else Grouping()
    for block in blocks(claims, np.arange(len(records.people)), len(model.states), grouping):
        is_contact = claims.timeline.is_contact[first[block.people[0]] : first[block.people[-1] + 1]]
        yield BlockUnderModel(records, block, _block_parameters(model, claims, block), law, is_contact)


def person_log_likelihoods(model: CohortModel, records: ContactRecords) -> Array:
    """Each person's, less constants that are the same for all models with these marks and this calendar."""
    return np.concatenate([each.values() for each in blocks_under(model, records)])


def records_at(
    model: CohortModel, events: pd.DataFrame, people: pd.DataFrame, at: float, changes: pd.DataFrame | None
) -> ContactRecords:
    """What was known just before a time, of the people who were then in follow-up."""
    lines = Table("events", events)
    persons = Table("people", people)
    if "exit" not in persons:
        people = people.assign(exit=np.maximum(at, persons.numbers("entry") if "entry" in persons else 0))
    records = records_under(model, lines.where(lines.numbers("time") < at).frame, people, changes)
    records = records.where((records.entry <= at) & (at <= records.exit))
    # Day d is (d - 1, d], so the last day before `at` ends a day earlier.
    return records.until(np.full(len(records.people), np.ceil(at) - 1 if records.dated else at, dtype=float))
