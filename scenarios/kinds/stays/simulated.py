"""Kind `stays`: simulate a ward, check its compliance counts, and refit its stays."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, Literal, Self

import pandas as pd
from pydantic import Field, model_validator

from estimators.core.fit import Fit
from estimators.core.stay_records import Recorded
from estimators.evaluation.stay_estimands import StayEstimands
from estimators.stays.options import StayOptions
from estimators.stays.refitting import comparable_parameters, refit
from scenarios.checks.counts import FIVE_YEARS, Counting, usual_run_length
from scenarios.checks.large_cohort import LargeCohort
from scenarios.checks.measuring import converged
from scenarios.checks.stay_draws import StayDraws
from scenarios.checks.unchecked import rare
from scenarios.execution.runner import Runner
from scenarios.kinds.stays.charts import DischargeCurves
from scenarios.kinds.stays.report.simulation import SimulationReport, refits_title
from scenarios.recovery import RecoveryScenario
from scenarios.report.outcome import Outcome
from sim.core.errors import InputError, suggest
from sim.core.spec import Positive
from sim.core.streams import Streams
from sim.models.population import Population
from sim.models.stays.loading import AnyStayModel
from sim.models.stays.model import StayModel

MAX_PATIENTS = 20_000_000


def _usual_days(given: dict[str, Any]) -> float:
    return usual_run_length(given["model"].law(given.get("population"))) if "model" in given else FIVE_YEARS


class StaysScenario(RecoveryScenario):
    """Simulate a ward with unlimited beds, check who meets its targets, and refit its stays."""

    kind: Literal["stays"] = "stays"
    """What kind of scenario this is."""
    title: str = "Stays and target compliance"
    """The report's heading."""
    model: AnyStayModel
    """The true law of a stay, or `{ file = "model.toml" }`."""
    population: Population | None = None
    """The case mix; by default the model's own."""
    rate: Positive = Field(default_factory=lambda given: FIVE_YEARS / _usual_days(given))
    """Arrivals a day: by default 1, or fewer over a longer run if stays are very long."""
    days: Positive = Field(default_factory=_usual_days)
    """The length of a run in days: by default five years, or ten times the stay that 95% are within."""
    recorded: Recorded = "exact"
    """How the simulated stays are written down: `exact`, `nights` or `days_started`."""
    cluster: float = Field(1, ge=1)
    """The mean size of the groups that arrive together. Above 1, the Poisson checks should fail."""
    targets: Positive | dict[str, Positive] | None = None
    """A target stay in days, for all exits or by exit; by default what 80% of each exit meet."""
    compliance: float = Field(0.95, gt=0, lt=1)
    """The share of patients for which the target that they would meet is worked out."""
    count_replications: int = Field(200, ge=2, le=1_000_000)
    """How many runs the counts are checked on."""
    fit: StayOptions = StayOptions()
    """Which model to refit; by default the true one's own structure or family."""
    large_cohort: int = Field(40_000, ge=1000, le=MAX_PATIENTS)
    """Patients in the one large fit that shows each parameter of a stated structure recovered."""
    curves: DischargeCurves = DischargeCurves()
    """Which curves of discharge the report draws."""

    @model_validator(mode="after")
    def _runnable(self) -> Self:
        if self.rate * self.days > MAX_PATIENTS:
            raise InputError(f"a run may have {MAX_PATIENTS:,} patients at most.", "Lower `rate` or `days`.")
        _ = self.estimands  # Finds a missing covariate or a misspelt exit before any work.
        known = self.true_model.population_with({}).covariates
        for name in (self.curves.panels, self.curves.along):
            if name is not None and name not in known:
                raise InputError(f"the population has no '{name}'.", suggest(name, known), key="curves")
        return self

    @cached_property
    def true_model(self) -> StayModel:
        """The model, with this scenario's case mix."""
        return self.model.replace(population=self.population or self.model.population, uncertainty=None)

    @cached_property
    def estimands(self) -> StayEstimands:
        """What every refit is judged on."""
        return StayEstimands.for_truth(self.true_model, self.targets, self.compliance)

    @cached_property
    def parameters(self) -> dict[str, float]:
        """The true parameters that a refit is judged on too."""
        return comparable_parameters(self.true_model, self.fit)

    @cached_property
    def counting(self) -> Counting:
        """How the patients who meet and miss each target are counted."""
        return Counting.of(self.true_model.law(), self.estimands.targets, self.rate, self.days)

    def _stays(self, streams: Streams, **changes: Any) -> pd.DataFrame:
        from sim.wards import simulate_stays

        settings: dict[str, Any] = {
            "rate": self.rate,
            "days": self.days,
            "recorded": self.recorded,
            "cluster": self.cluster,
        }
        return simulate_stays(self.true_model, rng=streams, **settings | changes)

    def _fit(self, stays: pd.DataFrame) -> Fit[Any]:
        return refit(stays, self.true_model, self.fit.replace(recorded=self.fit.recorded or self.recorded))

    def simulate(self, streams: Streams) -> dict[str, pd.DataFrame]:
        return {"stays": self._stays(streams)}

    def truth(self) -> Mapping[str, float]:
        return self.estimands.values(self.true_model.law()) | self.parameters

    def estimate(self, tables: Mapping[str, pd.DataFrame], streams: Streams) -> pd.DataFrame:
        fit = converged(self._fit(tables["stays"]))
        estimates = self.estimands.intervals(fit.model)
        return pd.concat([estimates, fit.table()]) if self.parameters else estimates

    def _count(self, streams: Streams) -> dict[str, Any]:
        stays = self._stays(streams.within("counts"), days=self.counting.horizon, recorded="exact")
        return self.counting.count(stays)

    def run(self, runner: Runner) -> Outcome:
        streams = Streams(self.seed)
        patients = self.rate * self.days
        counted = runner.replicate("Counts", self._count, self.count_replications)
        unchecked = rare(self.estimands.shares(self.counting.law), patients)
        large = None
        if self.parameters:
            runner.step("Fitting one large cohort")
            stays = self._stays(streams.within("large"), rate=self.large_cohort / self.days)
            large = LargeCohort(self.model, self._fit(stays))
            unchecked |= large.unchecked(patients)
        return SimulationReport(
            draws=StayDraws(self.true_model, streams),
            curves=self.curves,
            compliance=self.compliance,
            counting=self.counting,
            counted=counted,
            counts=self.counting.judge(counted.rows, streams("shape")),
            recovered=self.recover(runner, refits_title(patients), unchecked),
            large=large,
        ).outcome()
