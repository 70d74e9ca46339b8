"""The report of a simulated ward: its curves, its counts and its refits."""

from dataclasses import dataclass

import pandas as pd

from scenarios.checks.counts import Counting, JudgedCounts
from scenarios.checks.large_cohort import LargeCohort
from scenarios.checks.stay_draws import PATIENTS, StayDraws
from scenarios.execution.runner import Replications
from scenarios.kinds.stays.charts import DischargeCurves, counts_chart, discharge_chart, targets_chart
from scenarios.recovery import Recovered
from scenarios.report.numbers import number, percent
from scenarios.report.outcome import Figure, Grid, KeyFigure, Outcome, Section
from scenarios.report.prose import Prose

prose = Prose(__file__)

COUNT_HEADINGS = [
    "Exit", "Target (days)", "Result", "Expected", "95% from", "to", "Simulated mean", "Simulated variance",
]  # fmt: skip


def refits_title(patients: float) -> str:
    """What the refits are called, in the report and in their checks."""
    return f"Refits of {patients:,.0f} patients"


@dataclass(frozen=True)
class SimulationReport:
    """All that a run of kind `stays` found."""

    draws: StayDraws
    curves: DischargeCurves
    compliance: float
    counting: Counting
    counted: Replications
    counts: JudgedCounts
    recovered: Recovered
    large: LargeCohort | None

    @property
    def patients(self) -> float:
        """How many a run is expected to have."""
        return self.counting.rate * self.counting.days

    def outcome(self) -> Outcome:
        """The answer, tables, checks and sections."""
        law = self.counting.law
        met, missed = self.counting.totals()
        target = float(law.quantile(self.compliance))
        sections = [self._curves_section(), self._counts_section(), self._refits_section()]
        tests = self.counts.checks + self.recovered.tests
        if self.large:
            title = f"One cohort of {self.large.fit.nobs:,} patients"
            sections.append(self._large_section(self.large, title))
            tests += self.large.checks(title)
        tables = {"counts": self.counts.final}
        failures = pd.concat([self.counted.failures, self.recovered.failures])
        if len(failures):
            tables["failures"] = failures
        failed = len(self.counted.failures)
        return Outcome(
            prose(
                "expected",
                patients=self.patients,
                met=met,
                missed=missed,
                share=self.compliance,
                target=target,
            ),
            self.recovered.performance,
            sections,
            [
                KeyFigure("Meet their target", percent(met / (met + missed)), "of those with a target"),
                KeyFigure(
                    "Mean stay",
                    f"{number(law.mean(), ',.1f')} days",
                    f"median {number(law.quantile(0.5), ',.1f')}",
                ),
                KeyFigure(
                    prose("target_for", share=self.compliance),
                    f"{number(target, ',.1f')} days",
                    "over all exits",
                ),
                KeyFigure(
                    "Beds in use",
                    number(law.occupancy(self.counting.rate), ",.1f"),
                    "on average, with no limit",
                ),
            ],
            tests,
            [prose("failed_runs", runs=failed)] if failed else [],
            tables=tables,
        )

    def _curves_section(self) -> Section:
        draws, curves, compliance = self.draws, self.curves, self.compliance
        panels = curves.panel_mixes(draws).items()
        key = prose("exact_and_simulated", patients=PATIENTS)
        charts = [discharge_chart(title, draws, curves, fixed, None, compliance) for title, fixed in panels]
        figures = [Figure(prose("discharge_caption", share=compliance, key=key), charts)]
        if curves.along and len(curves.at) > 1:
            charts = [targets_chart(title, draws, curves, fixed, compliance) for title, fixed in panels]
            figures.append(Figure(prose("implied_targets_caption", key=key), charts))
        exits = draws.exits_taken()
        if len(exits) > 1:
            charts = [discharge_chart(f"Exit: {exit}", draws, curves, {}, exit, compliance) for exit in exits]
            figures.append(Figure(prose("by_exit_caption", key=key), charts))
        return Section("How long patients stay", figures)

    def _counts_section(self) -> Section:
        charts = [counts_chart(self.counts, exit, days) for exit, days in self.counting.targets.items()]
        table = Grid(
            prose("counts_table", days=self.counting.days, horizon=self.counting.horizon),
            self.counts.final.set_axis(COUNT_HEADINGS, axis=1),
            dict.fromkeys(["Expected", "Simulated mean", "Simulated variance"], ",.1f"),
        )
        figure = Figure(prose("counts_caption", wards=self.counted.rows["replication"].nunique()), charts)
        return Section("How many meet and miss each target", [prose("poisson_counts"), figure, table])

    def _refits_section(self) -> Section:
        opening = _pinned_down(self.large, self.patients) if self.large else prose("by_consequences")
        return Section(self.recovered.section.title, [opening, *self.recovered.section.blocks])

    @staticmethod
    def _large_section(large: LargeCohort, title: str) -> Section:
        headings = ["Parameter", "Truth", "Estimate", "SE", "95% from", "to"]
        table = Grid("Estimates beside the truth.", large.table().reset_index().set_axis(headings, axis=1))
        return Section(title, [_pinned_down(large, large.fit.nobs), table])


def _pinned_down(large: LargeCohort, patients: float) -> str:
    loose = [prose("loose", name=name, error=error) for name, error in large.loose(patients).items()]
    return prose("pinned_down", patients=patients, loose=loose)
