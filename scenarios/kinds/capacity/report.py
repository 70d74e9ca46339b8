"""The report of a capacity scenario."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd

from scenarios.kinds.capacity import charts, stress, wording
from scenarios.kinds.capacity.findings import Findings
from scenarios.kinds.capacity.questions import (
    BASE,
    EVERYWHERE,
    MEASURES,
    OF_TARGETS,
    describe,
    impossible,
    show,
)
from scenarios.kinds.capacity.tables import all_tables
from scenarios.kinds.capacity.what_ifs import swept
from scenarios.kinds.capacity.wording import pressure, served_wards, span
from scenarios.report.outcome import Figure, Grid, Outcome, Section

Blocks = Iterator[str | Figure | Grid]

MAX_PANELS = 6
MAX_BARS = 16
# Shown only where they are not 0, or in a section of their own.
WHEN_SEEN = ("blocked_bed_days", "p_gridlock")
ELSEWHERE = ("p_delay", "p_demand_full", "occupancy_p10", "occupancy_p90")
COMPARED = (
    *("admissions", "p_turned_away", "p_overflow", "p_wait", "p_gave_up", "mean_wait", "occupancy"),
    *("blocked_bed_days", "p_met", "deaths", "person_years", "programme_cost", "claims_cost", "cost"),
)


def _where(table: pd.DataFrame, **values: str) -> pd.DataFrame:
    return table[(table[list(values)] == pd.Series(values)).all(axis=1)]


def _texts(rows: list[dict[str, Any]]) -> pd.DataFrame:
    """Without the columns that are empty throughout."""
    table = pd.DataFrame(rows).fillna("")
    return table.loc[:, (table != "").any()]


def _intervals(row: Any, sign: str = "") -> dict[str, str]:
    overall = span(row.overall_low, row.overall_high, row.measure, sign) if row.parameter_se > 0 else ""
    return {
        "95% interval of the simulation": span(row.low, row.high, row.measure, sign),
        "With the fitted stay's uncertainty": overall,
    }


@dataclass(frozen=True)
class _Report:
    findings: Findings
    tables: dict[str, pd.DataFrame]

    def _worth_showing(self, row: Any) -> bool:
        network = self.findings.results[row.what_if].run.plan.network
        if row.ward in network.wards and row.measure in impossible(network, row.ward):
            return False
        return row.measure not in ELSEWHERE and (row.measure not in WHEN_SEEN or row.estimate != 0)

    def beds(self) -> Blocks:
        searches, panels = self.findings.searches, []
        grids = []
        for search in (search for search in searches if search.what_if == BASE):
            curve = _where(self.tables["beds"], what_if=BASE, ward=search.ward)
            # The search's distant steps would flatten the part that matters.
            near = curve[[bool(search.curve[beds].doubt) for beds in curve["beds"]]]
            curve = near if len(near) else curve
            panels.append(charts.trade_off(search, curve))
            rows = [
                {
                    "Beds": row.beds,
                    describe(row.measure).label: show(row.estimate, row.measure),
                    **_intervals(row),
                }
                | {"Exact": show(row.exact, row.measure) if row.exact >= 0 else ""}
                | {"Beds in use": show(row.occupancy, "occupancy")}
                | {"Cost": show(row.cost, "cost") if row.cost >= 0 else ""}
                | {
                    "Meets the goal": "no steady state"
                    if search.ward in search.curve[row.beds].unsettled
                    else row.meets_goal
                }
                for row in curve.itertuples()
            ]
            grids.append(
                Grid(f"{search.ward}: {wording.goal_text(search.goal, self.findings)}", _texts(rows))
            )
        if panels:
            yield Figure(
                "Each ward is varied with the others as they are. The ring marks the fewest beds.", panels
            )
            yield from grids
        if len(panels) < len(searches):
            rows = [
                {
                    "What if": s.what_if,
                    "Ward": s.ward,
                    "Beds needed": "none will do" if s.beds is None else str(s.beds),
                }
                | {"The uncertainty allows": wording.beds_range(s)}
                for s in searches
            ]
            yield Grid("The same search in each what-if", _texts(rows))

    def through_time(self) -> Blocks:
        daily, plan = self.tables["daily"], self.findings.base.run.plan
        daily = daily[daily["what_if"].isin(daily["what_if"].unique()[:4])]
        for ward in served_wards(self.findings.base)[:3] if len(daily) else ():
            days = _where(daily, ward=ward)
            fans = [
                charts.fan(f"{ward}: {name}", plan, own, days)
                for name, own in days.groupby("what_if", sort=False)
            ]
            waits = [charts.queues(ward, plan, days)] if days["queue"].any() else []
            yield Figure(
                f"What may happen in {ward}: the bands are the spread between runs.", [*fans, *waits]
            )

    def what_ifs(self) -> Blocks:
        findings, results, base = self.findings, self.tables["results"], self.findings.base
        if len(findings.results) == 1:
            return
        yield (
            "Each what-if meets the same patients as the base case, as far as its changes allow, "
            "so a change is known more closely than either figure."
        )
        wards, sweep = served_wards(base)[:MAX_PANELS], findings.scenario.sweep
        chosen = {ward: _where(results, ward=ward, measure=pressure(base, ward)) for ward in wards}
        points = list(swept(sweep))
        key, values = next(iter(sweep.items()), ("", []))
        curved = len(sweep) == 1 and all(isinstance(value, int | float) for value in values)
        if curved:
            values = list(dict.fromkeys(values))
            along = {ward: rows.set_index("what_if").reindex(points) for ward, rows in chosen.items()}
            yield Figure(
                "The sweep.", [charts.swept(w, pressure(base, w), key, values, along[w]) for w in wards]
            )
        bars = {
            ward: rows[~rows["what_if"].isin(points * curved)][:MAX_BARS] for ward, rows in chosen.items()
        }
        if panels := [
            charts.compared(w, pressure(base, w), rows) for w, rows in bars.items() if len(rows) > 1
        ]:
            yield Figure("Each what-if, with its 95% interval.", panels)
        changes = self.tables["changes"]
        changes = changes[changes["class"].isna() & changes["measure"].str.partition(".")[0].isin(COMPARED)]
        for name, own in changes.groupby("what_if", sort=False):
            rows = [
                {"Ward": row.ward, "Measure": describe(row.measure).label}
                | {
                    column: show(result.interval((row.ward, None, row.measure)).estimate, row.measure)
                    for column, result in (("Base", base), ("What if", findings.results[name]))
                }
                | {"Change": show(row.estimate, row.measure, "+"), **_intervals(row, "+")}
                for row in own.itertuples()
                if not abs(row.estimate) + row.mcse < 1e-9
            ]
            if rows:
                yield Grid(f"What changes with '{name}'", _texts(rows), folded=len(findings.results) > 3)
            else:
                yield f"'{name}' changes none of the main measures."

    def wards(self) -> Blocks:
        base, plan = self.findings.base, self.findings.base.run.plan
        panels = [charts.occupancy(base, u) for u in range(len(plan.units))]
        yield Figure("How many beds are in use, over the whole period.", panels[:MAX_PANELS])
        served = served_wards(base)
        for ward, own in _where(self.tables["results"], what_if=BASE).groupby("ward", sort=False):
            rows = [
                {
                    "Measure": describe(row.measure).label,
                    "Estimate": show(row.estimate, row.measure),
                    **_intervals(row),
                }
                | {"Exact": f"{show(row.exact, row.measure)} ({row.law})" if row.exact >= 0 else ""}
                for row in own.itertuples()
                if self._worth_showing(row)
            ]
            title = f"{'All together' if ward == EVERYWHERE else ward}, over {plan.days:,.0f} days"
            yield Grid(title, _texts(rows), folded=ward not in (*served[:3], EVERYWHERE))
        for ward, own in _where(self.tables["classes"], what_if=BASE).groupby("ward", sort=False):
            by_measure: dict[str, dict[str, str]] = {}
            for row, group in zip(own.itertuples(), own["class"], strict=True):
                if self._worth_showing(row):
                    cells = by_measure.setdefault(row.measure, {"Measure ": describe(row.measure).label})
                    cells[group] = wording.stated(row, row.measure)
            yield Grid(f"{ward}, by class", _texts(list(by_measure.values())), folded=True)

    def targets(self) -> Blocks:
        counts, targets = _where(self.tables["target_counts"], what_if=BASE), self.findings.scenario.targets
        if not targets:
            return
        for name, target in targets.items():
            found = self.findings.base.interval((target.ward, None, f"p_met.{name}"))
            yield f"In {target.ward}, {wording.stated(found, f'p_met.{name}')} are {target.text}."
        yield (
            "With random arrivals and unlimited beds, the numbers that meet and miss a target are Poisson, "
            "so their variance from one period to the next equals their mean. In a ward that fills, misses "
            "come in runs: a variance of 9 times the mean makes the swings 3 times as large as the Poisson "
            "law would say. From these replications a ratio is known to about "
            f"{2 * (2 / (self.findings.base.tried - 1)) ** 0.5:.0%}."
        )
        names = [
            "Target",
            "Count",
            "Mean",
            "Variance / mean",
            "Mean, unlimited beds",
            "Variance / mean, unlimited beds",
        ]
        formats = dict(zip(names[2:], [",.1f", ".2f"] * 2, strict=True))
        yield Grid(
            "How far the counts depart from the Poisson law",
            counts.iloc[:, 1:].set_axis(names, axis=1),
            formats,
        )

    def delay(self) -> Blocks:
        demand, expected = _where(self.tables["demand"], what_if=BASE), self.findings.expected()
        wards = [ward for ward in served_wards(self.findings.base) if ward in set(demand["ward"])][
            :MAX_PANELS
        ]
        if not wards:
            return
        yield (
            "Studies that run a model with unlimited beds read a chance of delay from it in different "
            "ways, and the answers differ widely. None allows for blocking, as the figures above do."
        )
        panels = []
        for ward in wards:
            given = {
                beds: value
                for each, beds, value, _ in expected
                if beds is not None and (each.what_if, each.ward, each.measure) == (BASE, ward, "p_delay")
            }
            panels.append(charts.delays(ward, _where(demand, ward=ward), given))
        yield Figure("Meanings of delay. Erlang C is exact only for exponential stays.", panels)
        names = {"ward": "Ward", "beds": "Beds", "p_delay": "Delay, as a loss", "erlang_b": "Erlang B"}
        names |= {"p_demand_full": "Demand fills the beds", "poisson": "Poisson", "erlang_c": "Erlang C"}
        table = demand[list(names)].rename(columns=names).dropna(axis=1, how="all")
        yield Grid("By number of beds", table, dict.fromkeys(table.columns[2:], ".3f"), folded=True)

    def given(self) -> Blocks:
        rows = [
            (
                each.what_if,
                each.ward,
                describe(each.measure).label,
                beds,
                value,
                ours.value,
                ours.value - value,
            )
            for each, beds, value, ours in self.findings.expected()
        ]
        if rows:
            table = pd.DataFrame(
                rows, columns=["What if", "Ward", "Measure", "Beds", "Given", "Simulated", "Gap"]
            )
            formats = {"Simulated": ",.3f", "Gap": "+,.3f"}
            yield Grid(
                "The figures that this scenario must reproduce", table.dropna(axis=1, how="all"), formats
            )

    def definitions(self) -> Blocks:
        used = set(self.tables["results"]["measure"].str.partition(".")[0])
        rows = [(m.label, name, m.definition) for name, m in (MEASURES | OF_TARGETS).items() if name in used]
        yield (
            "An interval shows how closely the simulation has found an average, and narrows with more "
            "replications. It is not the range of what may happen on a given day: the percentiles show "
            "that."
        )
        yield Grid(
            "Each measure",
            pd.DataFrame(rows, columns=["Measure", "In results.csv", "Definition"]),
            folded=True,
        )


def outcome(findings: Findings) -> Outcome:
    """The answer, the report's sections, the tables and the checks."""
    report = _Report(findings, tables := all_tables(findings))
    parts = {
        "How many beds?": report.beds(),
        "Day by day": report.through_time(),
        "What if?": report.what_ifs(),
        "The base case": report.wards(),
        "Targets": report.targets(),
        "Which “delay”?": report.delay(),
        "Against the figures given": report.given(),
        "What the measures mean": report.definitions(),
    }
    sections = [Section(title, blocks) for title, part in parts.items() if (blocks := list(part))]
    plan = findings.base.run.plan
    return Outcome(
        answer=wording.answer(findings),
        results=tables["results"],
        sections=[*sections, stress.section(findings)],
        key_figures=wording.key_figures(findings),
        tests=findings.checks(),
        warnings=list(wording.warnings(findings)),
        tables={name: table for name, table in tables.items() if name != "results" and len(table)},
        summary={
            "replications": findings.experiment.replications,
            "warm_up": plan.warm_up,
            "days": plan.days,
            "no_steady_state": {name: r.unsettled for name, r in findings.results.items() if r.unsettled},
            "beds_needed": [
                {"what_if": s.what_if, "ward": s.ward, "beds": s.beds, "fewest": s.fewest, "most": s.most}
                for s in findings.searches
            ],
        },
    )
