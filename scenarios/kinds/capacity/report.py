"""The report of a capacity scenario."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from scenarios.kinds.capacity import charts, overview, recommendation, stress
from scenarios.kinds.capacity.answer import answer, key_figures, verdicts
from scenarios.kinds.capacity.wording import (
    Block,
    Wording,
    pressure,
    prose,
    rows_of,
    served_wards,
    text_table,
)
from scenarios.planning import totals, verification
from scenarios.planning.assessment import Assessment
from scenarios.planning.cautions import cautions
from scenarios.planning.findings import Findings
from scenarios.planning.measures import EVERYWHERE, MEASURES, OF_TARGETS, impossible
from scenarios.planning.tables import dispersion_margin, time_at_levels
from scenarios.planning.what_ifs import BASE, swept
from scenarios.report.outcome import Figure, Grid, Outcome, Section

MAX_PANELS = 6
MAX_HISTOGRAMS = 3
MAX_BARS = 16
MAX_ROWS_BY_CLASS = 1000
MAX_ROWS_IN_A_SHEET = 5000
SHEETS = {
    "recommendation": "Recommendation",
    "calendar": "Calendar of beds",
    "gains": "Costs and gains",
    "slots": "Slots",
    "recommended": "With the plan",
    "beds": "More beds or fewer",
    "results": "Results",
    "changes": "What-ifs",
    "periods": "By period",
    "waiting_list": "Waiting lists",
    "classes": "By class",
    "daily": "Day by day",
}
SHOWN_WHEN_SEEN = ("blocked_bed_days", "p_gridlock")
SHOWN_ELSEWHERE = ("p_delay", "p_demand_full", "occupancy_p10", "occupancy_p90")
COMPARED = (
    *("admissions", "p_turned_away", "p_overflow", "p_wait", "p_gave_up", "mean_wait", "occupancy"),
    *("blocked_bed_days", "p_met", "deaths", "person_years", "programme_cost", "claims_cost", "cost"),
    *("treated", "cancellations", "list_size", "p_within_standard", "escalation_days"),
)


@dataclass(frozen=True)
class _CapacityReport:
    """A method for each section, which yields its paragraphs, figures and tables."""

    findings: Findings
    words: Wording
    tables: dict[str, pd.DataFrame]

    def table(self, name: str, **values: str) -> pd.DataFrame:
        return rows_of(self.tables.get(name, pd.DataFrame()), **values)

    @cached_property
    def wards(self) -> list[str]:
        return served_wards(self.findings.base)

    def through_time(self) -> Iterator[Block]:
        daily, plan = self.table("daily"), self.findings.base.run.plan
        if not len(daily):
            return
        daily = daily[daily["what_if"].isin(daily["what_if"].unique()[:4])]
        for ward in self.wards if len(self.wards) <= 3 else [EVERYWHERE, self.wards[0]]:
            days = rows_of(daily, ward=ward)
            by_what_if = days.groupby("what_if", sort=False)
            title, place = ("All wards", "all wards") if ward == EVERYWHERE else (ward, ward)
            panels = [
                charts.fan(f"{title}: {'today' if name == BASE else name}", plan, own, days)
                for name, own in by_what_if
            ]
            if days["queue"].any():
                label = "Mean people waiting at midnight"
                panels.append(charts.by_what_if(f"Waiting for {place}", plan, days, "queue", label))
            yield Figure(prose("fan_caption", ward=place), panels)

    def what_ifs(self) -> Iterator[Block]:
        if len(self.findings.results) == 1:
            return
        yield prose("paired")
        yield from self._what_if_charts()
        changes = self.table("changes")
        changes = changes[changes["class"].isna() & changes["measure"].str.partition(".")[0].isin(COMPARED)]
        for name, own in changes.groupby("what_if", sort=False):
            rows = [self._change(row) for row in own.itertuples() if abs(row.estimate) + row.mcse >= 1e-9]
            if rows:
                folded = len(self.findings.results) > 3 or len(rows) > 25
                yield Grid(f"What changes with '{name}'", text_table(rows), folded=folded)
            else:
                yield prose("no_change", name=name)

    def _change(self, row: Any) -> dict[str, str]:
        words = self.words
        return {
            "Ward": row.ward,
            "Measure": words.label(row.measure),
            "Today": words.estimate(self.findings.base, row.ward, row.measure),
            "What if": words.estimate(self.findings.results[row.what_if], row.ward, row.measure),
            "Change": words.value(row.estimate, row.measure, "+"),
            **words.interval_columns(row, "+"),
        }

    def _what_if_charts(self) -> Iterator[Figure]:
        """A curve for a sweep of one number, and bars for the other what-ifs."""
        sweep = self.findings.questions.sweep
        points = {name: next(iter(changes.values())) for name, changes in swept(sweep).items()}
        if len(sweep) != 1 or not all(isinstance(value, int | float) for value in points.values()):
            points = {}
        curves, bars = [], []
        for ward in self.wards[:MAX_PANELS]:
            measure = pressure(self.findings.base, ward)
            rows = self.table("results", ward=ward, measure=measure)
            on_curve = rows["what_if"].isin(list(points))
            if points:
                along = rows[on_curve].set_index("what_if").rename(index=points)
                curves.append(charts.swept(self.words, ward, measure, next(iter(sweep)), along))
            if len(rows[~on_curve]) > 1:
                bars.append(charts.compared(self.words, ward, measure, rows[~on_curve][:MAX_BARS]))
        if curves:
            yield Figure("The sweep.", curves)
        if bars:
            yield Figure("Each what-if, with its 95% interval.", bars)

    def _worth_showing(self, ward: str, rows: pd.DataFrame) -> pd.DataFrame:
        network = self.findings.base.run.plan.network
        hidden = [*SHOWN_ELSEWHERE, *(impossible(network, ward) if ward in network.wards else ())]
        unseen = rows["measure"].isin(SHOWN_WHEN_SEEN) & (rows["estimate"] == 0)
        return rows[~(rows["measure"].isin(hidden) | unseen)]

    def base_case(self) -> Iterator[Block]:
        base, words = self.findings.base, self.words
        panels = [
            charts.occupancy(
                unit,
                time_at_levels(base, totals.Block.OCCUPANCY, u, 1e-4),
                time_at_levels(base, totals.Block.DEMAND, u, 5e-4),
            )
            for u, unit in enumerate(base.run.plan.units[:MAX_HISTOGRAMS])
        ]
        yield Figure(prose("occupancy_caption"), panels)
        for ward, own in self.table("results", what_if=BASE).groupby("ward", sort=False):
            rows = [
                {
                    "Measure": words.label(row.measure),
                    "Estimate": words.value(row.estimate, row.measure),
                    **words.interval_columns(row),
                    "Exact": f"{words.value(row.exact, row.measure)} ({row.law})" if row.exact >= 0 else "",
                }
                for row in self._worth_showing(ward, own).itertuples()
            ]
            title = f"{'All together' if ward == EVERYWHERE else ward}, {words.period()}"
            yield Grid(title, text_table(rows), folded=len(self.wards) > 1)
        yield from self._by_class()

    def _by_class(self) -> Iterator[Grid]:
        classes = self.table("classes", what_if=BASE)
        if not 0 < len(classes) <= MAX_ROWS_BY_CLASS:
            return
        for ward, own in classes.groupby("ward", sort=False):
            shown = self._worth_showing(ward, own)
            rows = {measure: {" ": self.words.label(measure)} for measure in shown["measure"].unique()}
            for row, group in zip(shown.itertuples(), shown["class"], strict=True):
                rows[row.measure][group] = self.words.stated(row, row.measure)
            yield Grid(f"{ward}, by class", text_table(list(rows.values())), folded=True)

    def targets(self) -> Iterator[Block]:
        base, targets = self.findings.base, self.findings.questions.targets
        if not targets:
            return
        for name, target in targets.items():
            share = self.words.stated(base.interval(target.ward, f"p_met.{name}"), f"p_met.{name}")
            yield prose("target_result", target=target, share=share)
        if not base.run.demand.steady:
            return
        yield prose("poisson_counts", margin=dispersion_margin(base))
        formats = {
            "Mean": ",.1f",
            "Variance / mean": ".2f",
            "Mean, unlimited beds": ",.1f",
            "Variance / mean, unlimited beds": ".2f",
        }
        counts = self.table("target_counts", what_if=BASE).drop(columns="what_if")
        table = counts.set_axis(["Target", "Count", *formats], axis=1)
        yield Grid("How far the counts depart from the Poisson law", table, formats)

    def delay(self) -> Iterator[Block]:
        demand = self.table("demand", what_if=BASE)
        of_few_steady_wards = len(self.wards) <= 3 and self.findings.base.run.demand.steady
        if not (len(demand) and (of_few_steady_wards or self.findings.questions.expect)):
            return
        yield prose("meanings_of_delay")
        figures = verification.given_figures(self.findings)
        panels = []
        for ward in [ward for ward in self.wards if ward in set(demand["ward"])][:MAX_PANELS]:
            given = {
                number: value
                for each, number, value, _ in figures
                if number is not None and (each.what_if, each.ward, each.measure) == (BASE, ward, "p_delay")
            }
            panels.append(charts.delays(ward, rows_of(demand, ward=ward), given))
        yield Figure(prose("delay_caption"), panels)
        names = {"ward": "Ward", "beds": "Beds", "p_delay": "Delay, as a loss", "erlang_b": "Erlang B"}
        names |= {"p_demand_full": "Demand fills the beds", "poisson": "Poisson", "erlang_c": "Erlang C"}
        table = demand[list(names)].rename(columns=names).dropna(axis=1, how="all")
        yield Grid("By number of beds", table, dict.fromkeys(table.columns[2:], ".3f"), folded=True)

    def given(self) -> Iterator[Block]:
        rows = [
            (
                each.what_if,
                each.ward,
                self.words.label(each.measure),
                number,
                value,
                ours.value,
                ours.value - value,
            )
            for each, number, value, ours in verification.given_figures(self.findings)
        ]
        if rows:
            table = pd.DataFrame(
                rows, columns=["What if", "Ward", "Measure", "Beds", "Given", "Simulated", "Gap"]
            )
            formats = {"Simulated": ",.3f", "Gap": "+,.3f"}
            yield Grid(
                "The figures that this scenario must reproduce", table.dropna(axis=1, how="all"), formats
            )

    def definitions(self) -> Iterator[Block]:
        used = set(self.table("results")["measure"].str.partition(".")[0])
        rows = [
            (measure.label, name, measure.definition)
            for name, measure in (MEASURES | OF_TARGETS).items()
            if name in used
        ]
        yield prose("about_intervals")
        table = pd.DataFrame(rows, columns=["Measure", "In results.csv", "Definition"])
        yield Grid("Each measure", table)


def _workbook(words: Wording, tables: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    """The tables with their numbers as numbers, and their measures in words."""
    sheets = {}
    for name, title in SHEETS.items():
        if name in tables and len(tables[name]) <= MAX_ROWS_IN_A_SHEET:
            table = tables[name].dropna(axis=1, how="all")
            if "measure" in table:
                labels = {measure: words.label(measure) for measure in table["measure"].unique()}
                table = table.assign(measure=table["measure"].map(labels))
            sheets[title] = table.rename(columns=lambda column: column.replace("_", " ").capitalize())
    return sheets


def outcome(findings: Findings, purpose: str, currency: str) -> Outcome:
    """The answer, the report's sections, the tables and the checks."""
    assessment = Assessment(findings)
    words = Wording(findings, currency)
    report = _CapacityReport(findings, words, assessment.tables)
    parts = {
        "The recommendation": recommendation.recommendation(words),
        "More beds, or fewer": recommendation.trade_offs(words, report.table("beds")),
        "Waiting lists": recommendation.waiting_lists(
            words, report.table("waiting_list"), report.table("slots")
        ),
        "Every ward": overview.every_ward(words),
        "Month by month": overview.by_month(words),
        "Day by day": report.through_time(),
        "What if?": report.what_ifs(),
        "Today, in detail": report.base_case(),
        "Targets": report.targets(),
        "Which “delay”?": report.delay(),
        "Against the figures given": report.given(),
        "What the measures mean": report.definitions(),
    }
    sections = [Section(title, list(blocks)) for title, blocks in parts.items()]
    plan = findings.base.run.plan
    return Outcome(
        answer=answer(words),
        results=assessment.results,
        sections=[*(section for section in sections if section.blocks), stress.section(words, purpose)],
        key_figures=key_figures(words),
        tests=verification.checks(findings),
        goals=verdicts(words),
        warnings=cautions(findings),
        workbook=_workbook(words, assessment.tables),
        tables={name: table for name, table in assessment.tables.items() if name != "results"},
        summary={
            "replications": findings.experiment.replications,
            "warm_up": plan.warm_up,
            "days": plan.days,
            "no_steady_state": {name: r.unsettled for name, r in findings.results.items() if r.unsettled},
            "beds_needed": assessment.beds_needed,
            "slots_needed": assessment.slots_needed,
        },
    )
