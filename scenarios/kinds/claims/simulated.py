"""Kind `claims`: simulate a cohort, refit it, and see whether the truth comes back."""

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import pandas as pd
from pydantic import Field, model_validator

from estimators.core.fit import Fit
from estimators.mmmpp.decoding import decode_states, records_under
from estimators.mmmpp.estimator import fit_with
from estimators.mmmpp.options import MmmppOptions
from scenarios.checks.check import Check
from scenarios.kinds.claims import charts
from scenarios.kinds.claims.goodness import goodness_of_fit
from scenarios.kinds.claims.states import Clock, group_grid, group_table, state_grid, state_table
from scenarios.kinds.claims.structure import matching_options, true_values
from scenarios.recovery import RecoveryScenario, converged
from scenarios.report.fits import fit_section
from scenarios.report.outcome import Figure, Grid, KeyFigure, Outcome, Section
from sim.claims.design import CohortDesign, Frailty
from sim.claims.process import Cohort, simulate_cohort, state_at
from sim.core.errors import InputError, suggest
from sim.core.spec import Positive, Probability, Spec
from sim.core.streams import Streams
from sim.models.claims.cohort import CohortModel

if TYPE_CHECKING:
    from scenarios.execution.runner import Runner


class Published(Spec):
    """What a source gives for a group, by state."""

    stay: dict[str, Positive] = Field(default_factory=dict)
    share: dict[str, Probability] = Field(default_factory=dict)


class ClaimsScenario(RecoveryScenario):
    """`fit` holds keywords of `fit_mmmpp`; those that it leaves out follow the model's own structure."""

    kind: Literal["claims"] = "claims"
    model: CohortModel
    cohort: CohortDesign = Field(default_factory=CohortDesign)
    fit: dict[str, Any] = Field(default_factory=dict)
    groups: dict[str, dict[str, float | str]] = Field(default_factory=dict)
    """Covariates, by a name for each group whose stays and shares of time are wanted."""
    published: dict[str, Published] = Field(default_factory=dict)
    published_within: Positive = 0.015
    curves: dict[str, tuple[float, float]] = Field(default_factory=dict)
    """Ranges of covariates along which to draw the first group's share of time in the first state."""
    time_unit: str = "day"

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        self.cohort.check(self.model)
        self._truth.check_covariates(self.model.terms(), self._truth.case_mix()[0])
        for covariates in self.groups.values():
            self.model.durations(**covariates)
        for group, published in self.published.items():
            if group not in self.groups:
                raise ValueError(f"published: there is no group '{group}'. {suggest(group, self.groups)}")
            self.model.check_states([*published.stay, *published.share], f"published.{group}")
        for name in set(self.curves) - set(next(iter(self.groups.values()), ())):
            raise ValueError(f"curves: give '{name}' a value in the first of `groups`.")
        assert self._options
        return self

    @cached_property
    def _truth(self) -> CohortModel:
        return self.model.replace(
            population=self.cohort.population or self.model.population, uncertainty=None
        )

    @cached_property
    def _options(self) -> MmmppOptions:
        return matching_options(self._truth, self.fit)

    def _cohort(self, streams: Streams) -> Cohort:
        return simulate_cohort(self.model, self.cohort, rng=streams)

    def simulate(self, streams: Streams) -> dict[str, pd.DataFrame]:
        return self._cohort(streams).tables()

    def truth(self) -> dict[str, float]:
        return true_values(self.model, self._options)

    def _fit(self, tables: Mapping[str, pd.DataFrame]) -> Fit[CohortModel]:
        return fit_with(self._options, tables["events"], tables["people"], tables.get("changes"))

    def estimate(self, tables: Mapping[str, pd.DataFrame], streams: Streams) -> pd.DataFrame:
        return converged(self._fit(tables)).table()

    def _unchecked(self, fit: Fit[CohortModel]) -> dict[str, list[str]]:
        """The estimands that a right fit need not recover, by reason."""
        truth, slots = self.truth(), self.model.slots()
        of_marks = [name for name in truth if name in slots and slots[name].path[0] == "marks"]
        edge = [
            name
            for name, value in truth.items()
            if name in of_marks and slots[name].link == "logit" and not 0 < value < 1
        ]
        reasons = {
            "they lie on the edge of their range, where an interval has no meaning": [
                name
                for name in truth
                if name in edge or (self.model.uncertainty and name in self.model.uncertainty.boundary)
            ],
            "the data that the model was fitted to could not tell them from zero": [
                name
                for name, se in self.model.intervals(CohortModel.parameters)["se"].items()
                if self.model.uncertainty
                and name in truth
                and slots[name].link == "log"
                and name not in self.model.uncertainty.boundary
                and not se < truth[name]
            ],
            "the fit's marks describe a whole day, and the model's one contact": of_marks
            if fit.model.recorded != self.model.recorded
            else [],
            "they depend on which level is the reference": [
                name for name in of_marks if slots[name].path[2] == "level_effects" and name not in fit.params
            ],
        }
        return {reason: names for reason, names in reasons.items() if names}

    def run(self, runner: "Runner") -> Outcome:
        if (
            set(self._options.candidates()[0]) != set(self.model.states)
            or len(self._options.candidates()) > 1
        ):
            raise InputError("fit.states: a recovery fits the model's own states. Remove it.")
        streams, clock = Streams(self.seed), Clock(self.time_unit)
        cohort = self._cohort(streams)
        fit = self._fit(cohort.tables())
        unchecked = self._unchecked(fit)
        recovered = self.recover(runner, unchecked=[name for names in unchecked.values() for name in names])
        notes = [f"Not checked, because {reason}: {', '.join(names)}." for reason, names in unchecked.items()]
        observed = records_under(
            fit.model, cohort.events, cohort.people, cohort.changes, self._options.quiet_time
        )
        decoded = decode_states(
            fit, cohort.events, cohort.people, changes=cohort.changes, quiet_time=self._options.quiet_time
        )
        accuracy, calibration = self._accuracy(fit.model, cohort, decoded)
        decoding: list[str | Figure | Grid] = [
            "The share of contacts whose true state is found by the first replication's fit.",
            Grid("Decoding accuracy", accuracy, {"Accuracy": ".1%"}),
            charts.history(fit.model, decoded, observed, cohort.path, clock),
        ]
        states, tables, published = self._states(fit.model, clock)
        # A simulation of the fitted model would lack the interventions, and so could not match.
        goodness = []
        if not self.cohort.interventions:
            section, table, _ = goodness_of_fit(fit.model, observed, clock, streams.within("check"))
            goodness, tables["observed_and_simulated"] = [section], table
        coverage = recovered.performance.query("measure == 'coverage'")["estimate"]
        best = accuracy["Accuracy"].iloc[0]
        return Outcome(
            f"{recovered.sentence} The likeliest path finds the true state at {best:.0%} of contacts.",
            recovered.performance,
            [
                Section(recovered.section.title, [*recovered.section.blocks, *notes]),
                states,
                Section("Finding the hidden states", decoding),
                *goodness,
                fit_section(fit, folded=True),
            ],
            [
                KeyFigure("Parameters", f"{len(self.truth())}", f"refitted {self.replications:,} times"),
                KeyFigure("Mean coverage", f"{coverage.mean():.1%}", "of 95% intervals"),
                KeyFigure(
                    "States decoded",
                    f"{best:.1%}",
                    f"of {len(decoded):,} contacts of {len(observed.people):,} people",
                ),
            ],
            [*recovered.tests, *published, *calibration],
            tables=tables | recovered.tables,
            summary={"decoding_accuracy": best},
        )

    def _accuracy(
        self, model: CohortModel, cohort: Cohort, decoded: pd.DataFrame
    ) -> tuple[pd.DataFrame, list[Check]]:
        """How often each decoding is right; and, for a right model, whether that is as often as claimed."""
        dated = self.cohort.whole_days or model.recorded == "contact_days"
        true = np.asarray(
            state_at(cohort.path, decoded["id"], decoded["time"] - 0.5 * dated).fillna(model.states[0])
        )
        smoothed, filtered = (
            decoded[[f"{kind}.{s}" for s in model.states]].to_numpy() for kind in ("smoothed", "filtered")
        )
        names = np.array(model.states, object)
        right = {
            "Likeliest path (Viterbi)": np.asarray(decoded["state"]) == true,
            "Likeliest state, from the whole history": (found := names[smoothed.argmax(axis=1)] == true),
            "Likeliest state, from the history so far": names[filtered.argmax(axis=1)] == true,
            "Always the commonest state": true == pd.Series(true).mode()[0],
        }
        table = pd.DataFrame(
            [(how, hits.mean()) for how, hits in right.items()], columns=["Method", "Accuracy"]
        )
        surplus = pd.Series(found - smoothed.max(axis=1)).groupby(decoded["id"]).sum()
        if (
            dated
            or self.fit
            or len(surplus) < 30
            or self.cohort.frailty != Frailty()
            or self.cohort.interventions
        ):
            return table, []
        # Assumed: the error of the fitted model moves the claimed accuracy by up to 0.01.
        mcse = surplus.std() * np.sqrt(len(surplus)) / len(found)
        name = "Decoding is right as often as its probabilities claim"
        return table, [Check.near(name, found.mean(), smoothed.max(axis=1).mean(), mcse, tolerance=0.01)]

    def _states(
        self, fitted: CohortModel, clock: Clock
    ) -> tuple[Section, dict[str, pd.DataFrame], list[Check]]:
        states = state_table(self._truth, clock, fitted.follow_up or 1)
        blocks: list[Grid | Figure] = [
            state_grid("The true model, averaged over its population.", states, clock)
        ]
        tables, tests = {"states": states["estimate"].rename("truth").reset_index()}, []
        if self.groups:
            true, estimated = group_table(self._truth, self.groups), group_table(fitted, self.groups)
            blocks.append(
                group_grid("Mean stays and long-run shares of time in the true model.", true, clock)
            )
            blocks.append(
                group_grid("The same from the first replication's fit, with 95% intervals.", estimated, clock)
            )
            tables["groups"] = estimated.assign(truth=true["estimate"]).reset_index()
            for group, published in self.published.items():
                for measure, values in published:
                    for state, value in values.items():
                        name, ours = (
                            f"Published {measure} in {state}: {group}",
                            true.loc[(group, measure, state), "estimate"],
                        )
                        tests.append(Check.near(name, ours, value, tolerance=self.published_within * value))
        if self.curves:
            group, covariates = next(iter(self.groups.items()))
            curves = [
                charts.share_curve(fitted, self._truth, covariates, *curve) for curve in self.curves.items()
            ]
            blocks.append(Figure(f"Other covariates are as in the group '{group}'.", curves))
        return Section("The hidden states", blocks), tables, tests
