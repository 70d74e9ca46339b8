"""Kind `fit_claims`: hidden states from a user's claims."""

from collections.abc import Mapping
from typing import ClassVar, Literal

import pandas as pd
from pydantic import Field

from estimators.mmmpp.estimator import fit_with
from estimators.mmmpp.options import MmmppOptions
from estimators.mmmpp.prediction import levels_of
from estimators.mmmpp.records import records_under
from scenarios.checks.claims_fit import goodness_of_fit
from scenarios.execution.runner import Runner
from scenarios.fit_scenario import FitScenario
from scenarios.kinds.claims import report
from scenarios.kinds.claims.tables import RatePeriods, prose
from scenarios.report.fits import fit_section
from scenarios.report.outcome import Outcome
from sim.core.clock import Clock
from sim.core.streams import Streams
from sim.models.claims.summaries import group_summary, state_summary

LEVELS_TABLE = "private-levels"


class FitClaims(FitScenario):
    """Fits hidden health states to a user's claims."""

    main_table: ClassVar[str] = "events"
    optional_columns: ClassVar[tuple[str, ...]] = ("cost", "kind")
    several_periods: ClassVar[bool] = True
    counts_contacts: ClassVar[bool] = True
    kind: Literal["fit_claims"] = "fit_claims"
    """The kind of scenario."""
    title: str = "Hidden health states in claims"
    """The report's heading."""
    fit: MmmppOptions = Field(default_factory=MmmppOptions)
    """The structure to fit: the keywords of `fit_mmmpp`."""
    groups: dict[str, dict[str, float | str]] = Field(default_factory=dict)
    """Covariates, by a name for each group whose stays and shares of time are wanted."""
    cost_mark: bool = True
    """Whether `cost`, and with it `kind`, is a mark when `fit` names none."""
    time_unit: str | None = None
    """The unit of the times, such as `month`, where the files do not say."""

    def columns(self) -> list[str]:
        return [*self.fit.columns(), *(self.fit.marks or ())]

    def _options(self) -> MmmppOptions:
        """The report always says how the states do on people who are held out."""
        options = self.fit.replace(held_out=self.fit.held_out is not False)
        return options if options.marks else options.replace(marks=None if self.cost_mark else {})

    def analyse(self, tables: Mapping[str, pd.DataFrame], clock: Clock, runner: Runner) -> Outcome:
        events = tables["events"]
        people = tables.get("people")
        if self.time_unit and not clock.unit:
            clock = Clock(unit=self.time_unit)
        fit = fit_with(self._options(), events, people, clock=clock, on_step=runner.step)
        model = fit.model
        clock = model.clock or clock
        periods = RatePeriods.of(clock)

        runner.step("Comparing the data with simulations")
        observed = records_under(model, events, people, None, self.fit.quiet_time)
        goodness = goodness_of_fit(model, observed, periods.rates, Streams(self.seed))
        if goodness.missed:
            fit = fit.with_warnings(prose("misfit", goodness=goodness))

        states = state_summary(model, model.follow_up or 1, periods.rates, periods.amounts)
        groups = group_summary(model, self.groups) if self.groups else None
        further = {"states": states.reset_index(), "observed_and_simulated": goodness.table.reset_index()}
        if groups is not None:
            further["groups"] = groups.reset_index()
        if len(fit.tables["states"]) > 1:
            further["numbers_of_states"] = fit.tables["states"]
        if "held_out" in fit.tables:
            further["held_out"] = fit.tables["held_out"]
        if model.frailty:
            further[LEVELS_TABLE] = levels_of(model, observed).reset_index()
        sections = [
            report.fitted_states_section(fit, states, groups, clock),
            *report.people_and_calendar_sections(fit),
            report.goodness_section(goodness, model, clock),
            fit_section(fit),
        ]
        return Outcome(
            report.fitted_answer(fit, states, clock),
            fit.table().reset_index(),
            sections,
            report.fitted_key_figures(model, states, observed, clock),
            tables=further,
            fit=fit,
            people={"observed_and_simulated": goodness.people.to_numpy()},
            private=[f"{LEVELS_TABLE}.csv"] if model.frailty else [],
        )
