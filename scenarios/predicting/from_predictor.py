"""Risks from a predictor that `fit mortality` saved."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from estimators.mortality.covariates import at_time
from estimators.mortality.options import day_text
from estimators.mortality.outcomes import OutcomeRecords
from estimators.mortality.predictor import NewPeople
from estimators.mortality.result import MortalityFit
from estimators.mortality.validation import RiskValidation, group_columns
from scenarios.predicting.risk_list import REASONS, RiskList, RiskRequest, validated
from sim.core.clock import Clock
from sim.core.errors import InputError, Option
from sim.core.terms import columns_of


@dataclass(frozen=True)
class FromPredictor:
    """Scores claims with a saved predictor."""

    fit: MortalityFit
    main_table = "events"

    def columns(self) -> list[str]:
        """The columns that the files must have."""
        inputs = self.fit.predictor.inputs
        return [*columns_of(inputs.covariates.terms), *inputs.columns()]

    def risks(self, tables: Mapping[str, pd.DataFrame], clock: Clock, request: RiskRequest) -> RiskList:
        """Everyone's risk at the index date, which by default is the day after the last claim."""
        predictor = self.fit.predictor
        period = predictor.period
        if request.horizon not in (None, period.horizon):
            problem = f"This predictor was trained for {period.horizon} days."
            raise InputError(problem, f"Leave out {Option('horizon')}, or fit again with it.")
        if clock.unit not in (None, "day"):
            raise InputError(f"The times are in {clock.units}.", "Give dates, or numbers of days.")
        if request.index_time is None:
            index = float(np.floor(tables["events"]["time"].max()) + 1)
        else:
            index = clock.time_of(request.index_time)
        new = predictor.read(self._named_as_in_training(tables["events"]), tables["people"], index, clock)
        differences = predictor.compare_with_training(new, request.accept_differences)
        table = predictor.table(new, REASONS)
        validation = None
        why_not = ""
        try:
            validation = self._validation(new, table["risk"].to_numpy(), clock, request)
        except InputError as error:
            why_not = error.problem
        start = day_text(clock, period.target(index)[0])
        return RiskList(
            table,
            f"{period.outcome.describe()} in the {period.length()} from {start}",
            index,
            new.left_out,
            validation,
            period.outcome.cases,
            warnings=[*self.fit.warnings, *differences],
            why_not_validated=why_not,
            fit=self.fit,
            differences=differences,
        )

    def _named_as_in_training(self, events: pd.DataFrame) -> pd.DataFrame:
        """A file with no column `kind` takes its own name as the kind, which another file will not share."""
        kinds = list(self.fit.predictor.training.monthly)
        if len(kinds) != 1 or events["kind"].nunique() > 1:
            return events
        return events.assign(kind=pd.Categorical.from_codes(np.zeros(len(events), np.int8), kinds))

    def _validation(
        self, new: NewPeople, risk: np.ndarray, clock: Clock, request: RiskRequest
    ) -> RiskValidation | None:
        """The risks against the outcomes. It raises if the files do not have those in full."""
        period = self.fit.period
        last_day = None if request.complete_until is None else clock.time_of(request.complete_until)
        records = OutcomeRecords(new.members, new.history, clock, last_day)
        records.check(period.outcome, period.target(new.index_time)[1])
        known = records.observe(period, new.index_time, ~np.isnan(risk))
        people = new.members.people
        groups = at_time(
            people, group_columns(people.table.frame, request.groups), known.rows, new.index_time
        )
        return validated(risk[known.rows], known.outcome, known.weights, groups)
