"""The report of a hospital's twin, and of the recovery of a simulated hospital."""

from collections.abc import Callable, Mapping, Sequence

import pandas as pd

from scenarios.files.stack import NEXT_FILE
from scenarios.kinds.hospital import charts, tables
from scenarios.kinds.hospital.plan import CENSUS, plan_text
from scenarios.planning.backtest import origins, verdicts
from scenarios.planning.backtest.forecasts import ALL
from scenarios.planning.backtest.twin import HospitalTwin
from scenarios.recovery import Recovered
from scenarios.report.charts import Chart
from scenarios.report.numbers import number, span
from scenarios.report.outcome import Figure, Grid, KeyFigure, Outcome, Section
from scenarios.report.prose import Prose, counted
from sim.models.wards.network import Network

prose = Prose(__file__)

MOST_WARD_CHARTS = 6
SMALL_CHART = 2.3
DETAILS = ("hourly", "discharge_hour", "held", "own_routes")

Block = str | Figure | Grid


def fitted_outcome(twin: HospitalTwin, beds: Mapping[str, int]) -> Outcome:
    """All that `truthbed fit hospital` writes."""
    routes = twin.fit.tables["routes"]
    sections = [
        _trust(twin),
        _census(twin),
        _day_and_week(twin),
        _flows(twin),
        _forecast(twin),
        _findings(twin),
    ]
    trust = twin.backtest.verdicts
    return Outcome(
        answer=_answer(twin),
        results=twin.likeness.measures[["ward", "measure", "observed", "estimate", "low", "high"]],
        sections=[*sections, Section("What the extract cannot tell", twin.fit.notes), _plan(twin)],
        key_figures=_key_figures(twin),
        tests=twin.backtest.checks(),
        warnings=_fault_lines(twin),
        tables={
            "backtest": twin.backtest.table,
            "forecast": twin.forecast,
            "findings": twin.fit.tables["findings"],
            "routes": routes.drop(columns="people"),
            CENSUS: twin.census,
        },
        fit=twin.fit,
        summary={
            "trusted_days": trust["trusted"].to_dict(),
            "failed_from_day": trust["failed"].dropna().to_dict(),
        },
        files={"plan.toml": plan_text(twin.fit.model, beds)},
        people={"routes": routes["people"]},
        private=[f"{CENSUS}.csv"],
    )


def _fault_lines(twin: HospitalTwin) -> list[str]:
    """Where the rows are that the fit went past."""
    sentences = []
    for problem, rows in twin.fit.tables["faults"].groupby("problem")["row"]:
        several_files = rows.max() >= NEXT_FILE
        lines = [
            f"{row % NEXT_FILE} of file {row // NEXT_FILE + 1}" if several_files else row for row in rows
        ]
        sentences.append(prose("fault", problem=problem, lines=lines))
    return sentences


def _answer(twin: HospitalTwin) -> str:
    trust = twin.backtest.verdicts
    if trust.empty:
        return prose("no_backtest", days=twin.days, needed=origins.DAYS_FOR_BACKTEST)
    wards = trust.drop(ALL) if len(trust) > 2 else trust[:0]
    whole = twin.backtest.table.query("ward == @ALL and forecast == 'last_value'").set_index("horizon")
    ahead = trust.loc[ALL, "trusted"]
    return prose(
        "answer",
        ahead=ahead,
        furthest=max(origins.HORIZONS),
        failed=trust["failed"].dropna().get(ALL),
        gain=1 - whole["model_ratio"].get(ahead, 1),
        trusted={days: list(own.index) for days, own in wards[wards["trusted"] > 0].groupby("trusted")},
        failed_wards=list(wards.index[wards["failed"].notna()]),
        unproven=list(wards.index[(wards["trusted"] == 0) & wards["failed"].isna()]),
    )


def _key_figures(twin: HospitalTwin) -> list[KeyFigure]:
    measures = twin.likeness.measures.query("ward == @ALL").set_index("measure")
    peak = twin.peaks.set_index("ward").loc[ALL]
    figures = [
        KeyFigure(
            label,
            number(measures.loc[key, "estimate"]),
            f"in the twin; really {number(measures.loc[key, 'observed'])}",
        )
        for key, label in (("mean", "Mean census"), ("p95", "95th centile"))
    ]
    figures.append(
        KeyFigure(
            "Busiest night in the next four weeks", span(peak.peak_low, peak.peak_high, ".0f"), "90% band"
        )
    )
    if pd.notna(peak.p_over_beds):
        figures.append(
            KeyFigure(
                f"Chance of passing {counted(peak.beds, 'bed')}",
                number(peak.p_over_beds, ".0%"),
                "in four weeks",
            )
        )
    if ahead := twin.backtest.verdicts["trusted"].get(ALL):
        figures.insert(0, KeyFigure("Trusted", counted(ahead, "day"), "ahead, for the whole hospital"))
    return figures


def _trust(twin: HospitalTwin) -> Section:
    title, backtest = "Can the twin be trusted?", twin.backtest
    if backtest.scores.empty:
        return Section(title, [prose("no_backtest", days=twin.days, needed=origins.DAYS_FOR_BACKTEST)])
    days = backtest.scores["origin"]
    blocks: list[Block] = [
        prose("method", origins=days.nunique(), days=days.max() - days.min() + 1),
        tables.verdict_grid(backtest),
        prose("rules", rules=verdicts),
        Figure(prose("backtest_caption"), charts.backtest_charts(backtest.table.query("ward == @ALL"))),
        tables.score_grid(backtest),
    ]
    return Section(title, blocks)


def _ward_figures(twin: HospitalTwin, wards: Sequence[str], chart: Callable[[str], Chart]) -> list[Block]:
    """A small chart for each of the busiest of these wards, two to a row."""
    if len(twin.fit.model.wards) == 1:
        return []
    means = twin.peaks.set_index("ward").loc[list(wards), "mean"]
    panels = [chart(ward) for ward in means.nlargest(MOST_WARD_CHARTS).index]
    return [Figure("", panels[first : first + 2]) for first in range(0, len(panels), 2)]


def _census(twin: HospitalTwin) -> Section:
    nights = dict(list(twin.likeness.nightly.groupby("ward")))
    wards = list(twin.fit.model.wards)
    blocks: list[Block] = [
        prose("likeness"),
        Figure("", [charts.census_chart(tables.WHOLE, nights[ALL])]),
        tables.likeness_grid(twin.likeness.measures),
        *([tables.ward_likeness_grid(twin.likeness.measures)] if len(wards) > 1 else []),
        *_ward_figures(twin, wards, lambda ward: charts.census_chart(ward, nights[ward], SMALL_CHART)),
    ]
    return Section("The real census, and the twin's", blocks)


def _day_and_week(twin: HospitalTwin) -> Section:
    likeness = twin.likeness
    days = likeness.nightly["date"].nunique()
    panels = [charts.week_chart(likeness.weekly, days)]
    if len(likeness.hourly):
        panels.insert(0, charts.day_chart(likeness.hourly, days))
    return Section("The day and the week", [Figure(prose("day_caption"), panels)])


def _flows(twin: HospitalTwin) -> Section:
    routes = twin.fit.tables["routes"]
    figure = Figure(prose("flow_caption"), [charts.flow_chart(routes, list(twin.fit.model.wards))])
    return Section("Flows between wards", [figure, tables.route_grid(routes)])


def _forecast(twin: HospitalTwin) -> Section:
    nights = dict(list(twin.forecast.groupby("ward")))
    beds = twin.peaks.set_index("ward")["beds"]
    with_beds = list(beds.drop(ALL).dropna().index)
    blocks: list[Block] = [
        prose("forecast", start=twin.fit.model.start, has_beds=bool(with_beds)),
        Figure("", [charts.forecast_chart(tables.WHOLE, nights[ALL], beds[ALL])]),
        tables.peak_grid(twin.peaks),
        *_ward_figures(
            twin, with_beds, lambda ward: charts.forecast_chart(ward, nights[ward], beds[ward], SMALL_CHART)
        ),
    ]
    return Section("The next four weeks", blocks)


def _findings(twin: HospitalTwin) -> Section:
    findings = twin.fit.tables["findings"]
    of = {term: list(dict.fromkeys(rows["of"])) for term, rows in findings.groupby("term")}
    is_detail = findings["term"].isin(DETAILS)
    blocks: list[Block] = [
        prose("found", of=of),
        tables.finding_grid(findings[~is_detail], "Arrivals, seasons and delays"),
    ]
    if is_detail.any():
        blocks.append(
            tables.finding_grid(findings[is_detail], "Hours, held discharges and routes", folded=True)
        )
    return Section("What the fit found", [*blocks, tables.stay_grid(twin.fit.tables["stays"])])


def _plan(twin: HospitalTwin) -> Section:
    return Section("Planning with the twin", [prose("plan", census=f"{CENSUS}.csv")])


def recovery_outcome(recovered: Recovered, model: Network, days: int) -> Outcome:
    """The outcome of simulating a hospital and fitting it again."""
    setting = prose("recovery", wards=len(model.wards), classes=len(model.arrivals), days=days)
    return Outcome(
        answer=recovered.sentence,
        results=recovered.performance,
        sections=[Section("The hospital", [setting]), recovered.section],
        tests=recovered.tests,
        tables=recovered.tables,
    )
