"""Kind `stays`: simulate a ward, check its compliance counts, and refit its stays."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, Literal, Self

import pandas as pd
from pydantic import Field, model_validator

from estimators.core.fit import Fit
from estimators.phase_type.estimator import fit_phase_type
from estimators.phase_type.options import Options, Structure
from estimators.phase_type.stays import Recorded
from scenarios.checks.check import Check
from scenarios.execution.runner import Runner
from scenarios.kinds.stays.counts import Counting, judge_counts
from scenarios.kinds.stays.curves import Curves, curves_section
from scenarios.kinds.stays.large_cohort import LargeCohort
from scenarios.kinds.stays.quantities import Quantities, Targets, by_exit, percent
from scenarios.recovery import Recovered, RecoveryScenario, converged
from scenarios.report.outcome import KeyFigure, Outcome, Section
from sim.core.errors import listing, suggest
from sim.core.spec import Positive
from sim.core.streams import Streams
from sim.models.population import Population
from sim.models.stays.phase_type import PhaseType

MAX_PATIENTS = 20_000_000
BY_CONSEQUENCES = "Different rates can give the same stays, so the fit is judged on what follows from them."
FIVE_YEARS = 1826.0


def _usual_days(given: dict[str, Any]) -> float:
    """Five years, or for very long stays enough to see their tail."""
    if "model" not in given:
        return FIVE_YEARS
    return max(FIVE_YEARS, float(f"{10 * given['model'].law(given.get('population')).quantile(0.95):.2g}"))


class StaysScenario(RecoveryScenario):
    kind: Literal["stays"] = "stays"
    title: str = "Stays and target compliance"
    model: PhaseType
    population: Population | None = None
    rate: Positive = Field(default_factory=lambda given: FIVE_YEARS / _usual_days(given))
    days: Positive = Field(default_factory=_usual_days)
    recorded: Recorded = "exact"
    cluster: float = Field(1, ge=1)
    targets: Targets | None = None
    compliance: float = Field(0.95, gt=0, lt=1)
    count_replications: int = Field(200, ge=2, le=1_000_000)
    fit: Options = Options()
    large_cohort: int = Field(40_000, ge=1000, le=MAX_PATIENTS)
    curves: Curves = Curves()

    @model_validator(mode="after")
    def _runnable(self) -> Self:
        if self.rate * self.days > MAX_PATIENTS:
            raise ValueError(f"a run may have {MAX_PATIENTS:,} patients at most. Lower `rate` or `days`.")
        _ = self.quantities  # Finds a missing covariate or a misspelt exit before any work.
        known = self.true_model.population_with({}).covariates
        for name in {self.curves.panels, self.curves.along} - {None, *known}:
            raise ValueError(f"curves: the population has no '{name}'. {suggest(str(name), known)}")
        return self

    @cached_property
    def true_model(self) -> PhaseType:
        return self.model.replace(population=self.population or self.model.population, uncertainty=None)

    @cached_property
    def quantities(self) -> Quantities:
        model, law = self.true_model, self.true_model.law()
        taken = tuple(exit for exit, share in law.exit_shares().items() if share > 0)
        targets = self.targets or {exit: float(f"{law.given(exit=exit).quantile(0.8):.2g}") for exit in taken}
        return Quantities(
            model.cases(), model.cases(points=6), taken, by_exit(targets, model.exits), self.compliance
        )

    @cached_property
    def fits_own_structure(self) -> bool:
        return not self.fit.structure and not self.fit.phases and not self.fit.columns()

    @cached_property
    def parameters(self) -> dict[str, float]:
        """Those that a refit can be held to: a free Coxian's are not unique."""
        is_free = Structure.parse(self.model).is_coxian and len(self.model.phases) > 1
        return self.model.parameters() if self.fits_own_structure and not is_free else {}

    def _stays(self, streams: Streams, **changes: Any) -> pd.DataFrame:
        from sim.wards import simulate_stays

        settings: dict[str, Any] = {
            "rate": self.rate,
            "days": self.days,
            "recorded": self.recorded,
            "cluster": self.cluster,
        }
        return simulate_stays(self.true_model, rng=streams, **settings | changes)

    def _fit(self, stays: pd.DataFrame) -> Fit[PhaseType]:
        own: dict[str, Any] = {"structure": self.true_model} if self.fits_own_structure else {}
        own["recorded"] = self.fit.recorded or self.recorded
        return fit_phase_type(stays, **dict(self.fit) | own)

    def simulate(self, streams: Streams) -> dict[str, pd.DataFrame]:
        return {"stays": self._stays(streams)}

    def truth(self) -> Mapping[str, float]:
        return self.quantities.of(self.true_model.law()) | self.parameters

    def estimate(self, tables: Mapping[str, pd.DataFrame], streams: Streams) -> pd.DataFrame:
        fit = converged(self._fit(tables["stays"]))
        return pd.concat([self.quantities.intervals(fit.model), *([fit.table()] if self.parameters else [])])

    @cached_property
    def counting(self) -> Counting:
        tail = min(float(self.true_model.law().quantile(0.9999)), self.days)
        return Counting(self.model.exits, self.quantities.targets, self.days, self.days + tail)

    def _count(self, streams: Streams) -> dict[str, Any]:
        return self.counting.count(
            self._stays(streams.within("counts"), days=self.counting.horizon, recorded="exact")
        )

    def _recovery(self, runner: Runner) -> tuple[Recovered, list[Check], list[Section]]:
        patients = self.rate * self.days
        name = f"Refits of {patients:,.0f} patients"
        rare = self.quantities.rare(self.true_model.law(), patients)
        why = [f"Too few patients bear on {listing(rare, 20)} for a check."] if rare else []
        if not self.parameters:
            recovered = self.recover(runner, name, rare)
            blocks = [BY_CONSEQUENCES, *why, *recovered.section.blocks]
            return recovered, recovered.tests, [Section(name, blocks)]
        stays = self._stays(Streams(self.seed).within("large"), rate=self.large_cohort / self.days)
        large = LargeCohort(self.model, self._fit(stays))
        recovered = self.recover(runner, name, rare + large.unchecked(patients))
        tests, section = large.judged()
        refits = Section(name, [large.sentence(patients), *why, *recovered.section.blocks])
        return recovered, recovered.tests + tests, [refits, section]

    def run(self, runner: Runner) -> Outcome:
        law, streams, patients = self.true_model.law(), Streams(self.seed), self.rate * self.days
        counted = runner.replicate("Counts", self._count, self.count_replications)
        counts, tests, counts_section = judge_counts(
            self.counting, counted.rows, law, self.rate, streams("shape")
        )
        sections = [curves_section(self.true_model, self.curves, self.compliance, streams), counts_section]

        recovered, recovery_tests, recovery_sections = self._recovery(runner)
        targets = self.quantities.targets
        met, missed = patients * law.compliance(targets).loc[list(targets), ["met", "missed"]].sum()
        target, failed = (
            float(law.quantile(self.compliance)),
            pd.concat([counted.failures, recovered.failures]),
        )
        return Outcome(
            f"Of {patients:,.0f} patients, expect {met:,.0f} to meet the target for their exit and "
            f"{missed:,.0f} to miss it. A single target that {percent(self.compliance)} could meet "
            f"would be {target:,.1f} days.",
            recovered.performance,
            sections + recovery_sections,
            [
                KeyFigure("Meet their target", f"{met / (met + missed):.1%}", "of those with a target"),
                KeyFigure("Mean stay", f"{law.mean():,.1f} days", f"median {law.quantile(0.5):,.1f}"),
                KeyFigure(f"Target for {percent(self.compliance)}", f"{target:,.1f} days", "over all exits"),
                KeyFigure("Beds in use", f"{law.occupancy(self.rate):,.1f}", "on average, with no limit"),
            ],
            tests + recovery_tests,
            [f"{len(counted.failures):,} runs of the ward failed."] if len(counted.failures) else [],
            tables={"counts": counts} | ({"failures": failed} if len(failed) else {}),
        )
