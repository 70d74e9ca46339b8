"""The tables of a hospital's report."""

import pandas as pd

from scenarios.kinds.hospital.charts import FORECASTS, OUTSIDE
from scenarios.planning.backtest.forecasts import ALL
from scenarios.planning.backtest.origins import MODEL
from scenarios.planning.backtest.verdicts import FAILED, TRUSTED, UNPROVEN, BackTest
from scenarios.report.numbers import NO_VALUE, interval, number, span, with_interval
from scenarios.report.outcome import Grid
from scenarios.report.prose import Prose, counted

prose = Prose(__file__)

WHOLE = "Whole hospital"
VERDICTS = {TRUSTED: "Trusted", FAILED: "FAILED", UNPROVEN: "Cannot tell"}
MEASURES = {"mean": "Mean", "sd": "SD", "p95": "95th centile", "weekly_swing": "Weekly swing"}


def ward_name(ward: str) -> str:
    """A ward as the report calls it."""
    return WHOLE if ward == ALL else ward


def verdict_grid(backtest: BackTest) -> Grid:
    """A row for each ward, and a column for each horizon."""
    model = backtest.table[backtest.table["forecast"] == MODEL]
    rows: dict[str, dict[str, str]] = {}
    for row in model.itertuples():
        cells = rows.setdefault(row.ward, {"Ward": ward_name(row.ward)})
        cells[f"{counted(row.horizon, 'day')} ahead"] = (
            f"{VERDICTS[row.verdict]} ({number(row.coverage, '.0%')})"
        )
    return Grid(prose("verdict_caption"), pd.DataFrame(rows.values()).fillna(NO_VALUE))


def score_grid(backtest: BackTest) -> Grid:
    """Every score, with its interval."""
    rows = [
        {
            "Ward": ward_name(row.ward),
            "Days ahead": row.horizon,
            "Forecast": FORECASTS[row.forecast],
            "Origins": row.origins,
            "Coverage": with_interval(row.coverage, row.coverage_low, row.coverage_high, ".0%"),
            "Band's width": number(row.width),
            "Bias": number(row.bias, "+.1f"),
            "CRPS": number(row.crps),
            "Twin's over this": with_interval(
                row.model_ratio, row.model_ratio_low, row.model_ratio_high, ".2f"
            ),
        }
        for row in backtest.table.itertuples()
    ]
    return Grid(prose("score_caption"), pd.DataFrame(rows), folded=True)


def likeness_grid(measures: pd.DataFrame) -> Grid:
    """The whole hospital's real census beside the twin's."""
    rows = [
        (MEASURES[row.measure], row.observed, row.estimate, span(row.low, row.high, ".1f"))
        for row in measures[measures["ward"] == ALL].itertuples()
    ]
    table = pd.DataFrame(rows, columns=["Midnight census", "Real", "Twin", "90% of the twin's runs"])
    return Grid(prose("likeness_caption"), table, {"Real": ".1f", "Twin": ".1f"})


def ward_likeness_grid(measures: pd.DataFrame) -> Grid:
    """Each ward's real census beside the twin's."""
    rows: dict[str, dict[str, str]] = {}
    for row in measures[measures["ward"] != ALL].itertuples():
        cells = rows.setdefault(row.ward, {"Ward": row.ward})
        cells[MEASURES[row.measure]] = f"{number(row.observed, '.1f')} / {number(row.estimate, '.1f')}"
    return Grid("The same by ward: real / twin", pd.DataFrame(rows.values()))


def route_grid(routes: pd.DataFrame) -> Grid:
    """Each route that enough people took."""
    routes = routes.sort_values(["from", "stays"], ascending=[True, False])
    table = (
        routes[["from", "to", "stays", "share"]]
        .replace({"from": {"": OUTSIDE}})
        .rename(columns=str.capitalize)
    )
    return Grid("Every route", table, {"Share": ".1%"}, folded=True, people=routes["people"])


def peak_grid(peaks: pd.DataFrame) -> Grid:
    """The next four weeks as a whole."""
    peaks = pd.concat([peaks[peaks["ward"] == ALL], peaks[peaks["ward"] != ALL]])
    table = pd.DataFrame(
        {
            "Ward": peaks["ward"].map(ward_name),
            "Mean census": peaks["mean"],
            "Busiest night, 90% band": [
                span(row.peak_low, row.peak_high, ".0f") for row in peaks.itertuples()
            ],
            "Beds": peaks["beds"],
            "Chance of passing them": peaks["p_over_beds"],
            "Nights over, on average": peaks["nights_over_beds"],
        }
    )
    formats = {"Mean census": ".1f", "Chance of passing them": ".0%", "Nights over, on average": ".1f"}
    return Grid("The four weeks as a whole", table.dropna(axis=1, how="all"), formats)


def finding_grid(findings: pd.DataFrame, caption: str, folded: bool = False) -> Grid:
    """Findings, in words."""
    rows = [
        (row.of, prose("term", term=row.term, detail=row.detail), interval(row))
        for row in findings.itertuples()
    ]
    return Grid(caption, pd.DataFrame(rows, columns=["Of", "What", "Estimate (95% interval)"]), folded=folded)


def stay_grid(stays: pd.DataFrame) -> Grid:
    """Each law of stay."""
    stays = stays[stays["ward"] != ""]
    table = stays[["ward", "class", "before", "stays", "law", "mean"]].set_axis(
        ["Ward", "Class", "Bound for", "Stays", "Law", "Mean days"], axis=1
    )
    return Grid(prose("stay_caption"), table, {"Mean days": ".2f"}, folded=True, people=stays["people"])
