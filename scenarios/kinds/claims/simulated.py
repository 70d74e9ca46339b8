"""Kind `claims`: simulate a cohort, refit it, and see whether the truth comes back."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import pandas as pd
from pydantic import Field, model_validator

from estimators.core.fit import Fit
from estimators.mmmpp.decoding import decode_states
from estimators.mmmpp.estimator import fit_with
from estimators.mmmpp.matching import matching_options, true_values
from estimators.mmmpp.options import MmmppOptions
from estimators.mmmpp.records import ContactRecords, records_under
from scenarios.checks.check import Check
from scenarios.checks.claims_fit import goodness_of_fit
from scenarios.checks.claims_recovery import decoding_accuracy, unchecked_parameters
from scenarios.checks.measuring import converged
from scenarios.execution.runner import Runner
from scenarios.kinds.claims import charts, report
from scenarios.kinds.claims.tables import RatePeriods, group_grid, prose, state_grid
from scenarios.recovery import RecoveryScenario
from scenarios.report.fits import fit_section
from scenarios.report.outcome import Figure, Grid, Outcome, Section
from sim.claims.design import CohortDesign, LognormalFrailty
from sim.claims.process import Cohort, simulate_cohort
from sim.core.clock import Clock
from sim.core.errors import InputError, suggest
from sim.core.spec import Positive, Probability, Spec
from sim.core.streams import Streams
from sim.models.claims.cohort import CohortModel
from sim.models.claims.marks import check_states
from sim.models.claims.summaries import group_summary, share_curve, state_summary


class PublishedStates(Spec):
    """What a source gives for a group of people."""

    stay: dict[str, Positive] = Field(default_factory=dict)
    """By state, the mean stay, in the model's unit of time."""
    share: dict[str, Probability] = Field(default_factory=dict)
    """By state, the long-run share of time."""


class _FirstReplication(NamedTuple):
    observed: ContactRecords
    accuracy: float
    sections: list[Section]
    tests: list[Check]
    tables: dict[str, pd.DataFrame]


class ClaimsScenario(RecoveryScenario):
    """Simulates claims from known hidden states, and checks that a fit finds them."""

    kind: Literal["claims"] = "claims"
    """The kind of scenario."""
    model: CohortModel
    """The true model."""
    cohort: CohortDesign = Field(default_factory=CohortDesign)
    """Who is followed, for how long, and how their claims are recorded."""
    fit: dict[str, Any] = Field(default_factory=dict)
    """Keywords of `fit_mmmpp`. Those that are left out follow the true model's own structure."""
    groups: dict[str, dict[str, float | str]] = Field(default_factory=dict)
    """Covariates, by a name for each group whose stays and shares of time are wanted."""
    published: dict[str, PublishedStates] = Field(default_factory=dict)
    """By group, figures from a source that the true model must reproduce."""
    published_within: Positive = 0.015
    """How near it must come to each published figure, as a share of that figure."""
    curves: dict[str, tuple[float, float]] = Field(default_factory=dict)
    """Ranges of covariates along which to draw the first group's share of time in the first state."""
    time_unit: str = "day"
    """The unit of the model's times. Rates in days are shown per year."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        self.cohort.check(self.model)
        self._truth.check_covariates(self.model.terms(), self._truth.case_mix()[0])
        for covariates in self.groups.values():
            self.model.durations(**covariates)
        for group, published in self.published.items():
            if group not in self.groups:
                raise InputError(
                    f"there is no group '{group}'.", suggest(group, self.groups), key="published"
                )
            check_states([*published.stay, *published.share], self.model.states, f"published.{group}")
        first_group = next(iter(self.groups.values()), {})
        for name in self.curves:
            if name not in first_group:
                raise InputError(f"the first of `groups` has no '{name}'.", "Give it a value.", key="curves")
        matching_options(self._truth, self.fit)
        return self

    @cached_property
    def _truth(self) -> CohortModel:
        population = self.cohort.population or self.model.population
        return self.model.replace(population=population, uncertainty=None)

    @cached_property
    def _options(self) -> MmmppOptions:
        return matching_options(self._truth, self.fit)

    def simulate(self, streams: Streams) -> dict[str, pd.DataFrame]:
        return simulate_cohort(self.model, self.cohort, rng=streams).tables()

    def truth(self) -> dict[str, float]:
        return true_values(self.model, self._options)

    def _fit(self, tables: Mapping[str, pd.DataFrame]) -> Fit[CohortModel]:
        clock = self.model.clock or Clock(unit=self.time_unit)
        return fit_with(
            self._options, tables["events"], tables["people"], changes=tables.get("changes"), clock=clock
        )

    def estimate(self, tables: Mapping[str, pd.DataFrame], streams: Streams) -> pd.DataFrame:
        return converged(self._fit(tables)).table()

    def _fit_is_right(self) -> bool:
        """Whether the fitted structure is the one that made the data, at exact times."""
        plain = self.cohort.frailty == LognormalFrailty() and not self.cohort.interventions
        return plain and not self.fit and not self.cohort.is_dated(self.model)

    def run(self, runner: Runner) -> Outcome:
        if [set(states) for states in self._options.candidates()] != [set(self.model.states)]:
            raise InputError("a recovery fits the model's own states.", "Remove it.", key="fit.states")
        # This fit comes first, so that the workers find the kernels compiled.
        cohort = simulate_cohort(self.model, self.cohort, rng=Streams(self.seed))
        fit = self._fit(cohort.tables())
        examined = runner.meanwhile(lambda: self._examine(cohort, fit))
        recovered = self.recover(runner, unchecked=unchecked_parameters(self.model, fit))
        runner.step("Decoding the first replication")
        first = examined()
        return Outcome(
            prose("recovery_answer", recovery=recovered.sentence, accuracy=first.accuracy),
            recovered.performance,
            [recovered.section, *first.sections],
            report.recovery_key_figures(
                recovered.performance, self.replications, first.accuracy, first.observed
            ),
            [*recovered.tests, *first.tests],
            tables=first.tables | recovered.tables,
            summary={"decoding_accuracy": first.accuracy},
        )

    def _examine(self, cohort: Cohort, fit: Fit[CohortModel]) -> _FirstReplication:
        """Its fitted states, how well they are decoded, and the goodness of its fit."""
        clock = Clock(unit=self.time_unit)
        quiet_time = self._options.quiet_time
        observed = records_under(fit.model, cohort.events, cohort.people, cohort.changes, quiet_time)
        decoded = decode_states(
            fit, cohort.events, cohort.people, changes=cohort.changes, quiet_time=quiet_time
        )
        decoded = decoded.assign(**{f"mark.{name}": values.y for name, values in observed.marks.items()})
        accuracy = decoding_accuracy(decoded, cohort.path, fit.model.states, self.cohort.is_dated(self.model))
        states_section, tables = self._states(fit.model, clock)
        sections = [states_section, report.decoding_section(accuracy, decoded, cohort.path, fit.model, clock)]
        tests = self._published_checks()
        if accuracy.calibration and self._fit_is_right():
            tests.append(accuracy.calibration)
        # A simulation of the fitted model would lack the interventions, and so could not match.
        if not self.cohort.interventions:
            streams = Streams(self.seed).within("check")
            goodness = goodness_of_fit(fit.model, observed, RatePeriods.of(clock).rates, streams)
            sections.append(report.goodness_section(goodness, fit.model, clock))
            tables["observed_and_simulated"] = goodness.table.reset_index()
        sections.append(fit_section(fit, folded=True))
        return _FirstReplication(observed, accuracy.shares["viterbi"], sections, tests, tables)

    def _published_checks(self) -> list[Check]:
        if not self.published:
            return []
        ours = group_summary(self._truth, self.groups)["estimate"]
        checks = []
        for group, published in self.published.items():
            for measure, values in published:
                for state, value in values.items():
                    name = f"Published {measure} in {state}: {group}"
                    tolerance = self.published_within * value
                    checks.append(Check.near(name, ours[group, measure, state], value, tolerance=tolerance))
        return checks

    def _states(self, fitted: CohortModel, clock: Clock) -> tuple[Section, dict[str, pd.DataFrame]]:
        """The section on the true states beside the fitted ones, and its tables."""
        periods = RatePeriods.of(clock)
        states = state_summary(self._truth, fitted.follow_up or 1, periods.rates, periods.amounts)
        blocks: list[Grid | Figure] = [state_grid(prose("true_states_caption"), states, clock)]
        tables = {"states": states["estimate"].rename("truth").reset_index()}
        if self.groups:
            true = group_summary(self._truth, self.groups)
            estimated = group_summary(fitted, self.groups)
            blocks.append(group_grid(prose("true_groups_caption"), true, clock))
            blocks.append(group_grid(prose("refitted_groups_caption"), estimated, clock))
            tables["groups"] = estimated.assign(truth=true["estimate"]).reset_index()
        if self.curves:
            group, covariates = next(iter(self.groups.items()))
            panels = []
            for name, span in self.curves.items():
                fitted_curve = share_curve(fitted, covariates, name, span, fitted.states[0])
                true_curve = share_curve(self._truth, covariates, name, span, fitted.states[0])
                panels.append(charts.share_chart(fitted_curve, true_curve, fitted.states[0], name))
            blocks.append(Figure(prose("curves_caption", group=group), panels))
        return Section("The hidden states", blocks), tables
