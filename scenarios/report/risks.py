"""The parts of a report that judge predicted risks against what happened."""

from collections.abc import Mapping
from typing import NamedTuple

import pandas as pd

from estimators.mortality.result import MISCALIBRATED, beats_chance, is_near_one
from estimators.mortality.validation import RiskValidation
from scenarios.report import numbers
from scenarios.report.charts import GREY, Axis, Chart, Line, Mark, Points, Rule
from scenarios.report.outcome import Figure, Grid, KeyFigure, Section
from scenarios.report.prose import Prose

prose = Prose(__file__, "risks.jinja")

# Assumed: with a calibration slope this many times from 1, the highest risks are far from their labels.
WRONG_SLOPE = 1.33


class ShownMeasure(NamedTuple):
    """What a report calls a measure, and its format."""

    name: str
    format: str


MEASURES = {
    "balanced_accuracy": ShownMeasure("Balanced accuracy", ".1%"),
    "sensitivity": ShownMeasure("Sensitivity", ".1%"),
    "specificity": ShownMeasure("Specificity", ".1%"),
    "ppv": ShownMeasure("PPV", ".1%"),
    "npv": ShownMeasure("NPV", ".1%"),
    "f1": ShownMeasure("F1", ".1%"),
    "auc": ShownMeasure("AUC", ".3f"),
    "brier": ShownMeasure("Brier score", ".3f"),
    "mean_risk": ShownMeasure("Mean predicted risk", ".1%"),
    "death_rate": ShownMeasure("Observed risk", ".1%"),
    "calibration_ratio": ShownMeasure("Predicted / observed", ".2f"),
    "calibration_slope": ShownMeasure("Calibration slope", ".2f"),
}


def measures_grid(caption: str, tables: Mapping[str, pd.DataFrame], folded: bool = False) -> Grid:
    """Every measure with its interval, in a column for each of `tables`."""
    columns = {"Measure": [shown.name for shown in MEASURES.values()]}
    for heading, table in tables.items():
        columns[heading] = [numbers.interval(table.loc[key], shown.format) for key, shown in MEASURES.items()]
    return Grid(caption, pd.DataFrame(columns), folded=folded)


def key_figures(validation: RiskValidation) -> list[KeyFigure]:
    """The AUC, and the mean risk beside the observed one."""
    auc = validation.table.loc["auc"]
    found = validation.table["estimate"]
    observed = f"{numbers.percent(found['death_rate'])} observed"
    return [
        KeyFigure("AUC", numbers.number(auc.estimate, ".3f"), numbers.span(auc.low, auc.high, ".3f")),
        KeyFigure("Mean predicted risk", numbers.percent(found["mean_risk"]), observed),
    ]


def ranking_comparison(validation: RiskValidation) -> dict[str, bool | None]:
    """Whether the risks rank people better than age and sex do; or than chance, where those are not known."""
    auc = validation.table.loc["auc"]
    if not (beats_chance(validation.table) and len(validation.gain)):
        return {prose("against_chance", auc=auc): beats_chance(validation.table)}
    gain = validation.gain.loc["auc"]
    is_clear = gain["low"] > 0 or gain["high"] < 0
    return {prose("against_age_and_sex", auc=auc, gain=gain): bool(gain["low"] > 0) if is_clear else None}


def calibration_comparisons(table: pd.DataFrame, when: str = "") -> dict[str, bool | None]:
    """Whether the level of the risks, and their spread, came true. `when` is such as `on a later year`."""
    found = {}
    for measure, factor in {"calibration_ratio": MISCALIBRATED, "calibration_slope": WRONG_SLOPE}.items():
        row = table.loc[measure]
        # Risks that are all the same have no slope.
        if pd.notna(row["estimate"]):
            held = is_near_one(row, factor)
            found[prose(measure, found=row, held=held, factor=factor, when=when)] = held
    return found


def calibration_figure(tables: Mapping[str, pd.DataFrame]) -> Figure:
    """Observed against predicted risk, for each predictor by its label."""
    marks: list[Mark] = [Rule(colour=GREY)]
    for series, (label, table) in enumerate(tables.items()):
        points = Points(
            table["predicted"],
            table["observed"],
            low=table["low"],
            high=table["high"],
            joined=True,
            symbol=series,
            colour=series,
            label=label,
            people=table["people"],
        )
        marks.append(points)
    axes = Axis("Predicted risk", format=".1%"), Axis("Observed risk", format=".1%")
    return Figure(prose("calibration_caption"), [Chart("", *axes, marks, height=3.4)])


def _decision_chart(curve: pd.DataFrame) -> Chart:
    marks: list[Mark] = [
        Rule(y=0, colour=GREY),
        Line(curve.index, curve["model"], label="The predictor", people=curve["people"]),
    ]
    if "age_and_sex" in curve:
        marks.append(Line(curve.index, curve["age_and_sex"], colour=1, label="Age and sex"))
    marks.append(Line(curve.index, curve["everyone"], colour=GREY, dash="dashed", label="Act on everyone"))
    highest = max(curve["model"].iloc[0], curve["everyone"].iloc[0], 0.001)
    benefit = Axis("Net benefit", limits=(-0.15 * highest, 1.1 * highest))
    return Chart("", Axis("The risk from which one would act", format=".1%"), benefit, marks)


def _top_grid(top: pd.DataFrame, cases: str) -> Grid:
    table = {
        "Highest risks": [numbers.percent(share, 0) for share in top.index],
        "People": top["people"].round().to_numpy(),
        f"Share of all {cases}": [
            numbers.with_interval(row.found, row.low, row.high, ".1%") for row in top.itertuples()
        ],
        "Observed risk": top["observed"].to_numpy(),
    }
    return Grid(prose("top_caption", cases=cases), pd.DataFrame(table), {"Observed risk": ".1%"})


def _subgroups_grid(groups: pd.DataFrame, cases: str) -> Grid:
    def with_intervals(name: str, spec: str) -> list[str]:
        rows = groups[[name, f"{name}_low", f"{name}_high"]].to_numpy()
        return [numbers.with_interval(estimate, low, high, spec) for estimate, low, high in rows]

    table = {
        "Group": [f"{group}: {level}" for group, level in groups.index],
        "People": groups["people"].to_numpy(),
        "Predicted": groups["predicted"].to_numpy(),
        "Observed": groups["observed"].to_numpy(),
        "Predicted / observed": with_intervals("ratio", ".2f"),
        "AUC": with_intervals("auc", ".3f"),
    }
    formats = {"Predicted": ".1%", "Observed": ".1%"}
    caption = prose("subgroups_caption", cases=cases)
    return Grid(caption, pd.DataFrame(table), formats, people=groups["people"].to_numpy())


def validation_sections(validation: RiskValidation, cases: str) -> list[Section]:
    """What acting on the risks would gain, and how they hold in subgroups. `cases` is such as `deaths`."""
    blocks: list[str | Figure | Grid] = []
    if len(validation.gain):
        blocks.append(prose("gain", auc=validation.table["estimate"]["auc"], gain=validation.gain.loc["auc"]))
    if len(validation.top_risks):
        blocks.append(_top_grid(validation.top_risks, cases))
    if len(validation.decision_curve):
        blocks.append(
            Figure(prose("decision_caption", cases=cases), [_decision_chart(validation.decision_curve)])
        )
    sections = [Section("Is it worth acting on?", blocks)] if blocks else []
    if len(validation.subgroups):
        sections.append(
            Section("Does it hold for every group?", [_subgroups_grid(validation.subgroups, cases)])
        )
    return sections


def validation_tables(validation: RiskValidation) -> dict[str, pd.DataFrame]:
    """The tables behind those sections, by the names of their files."""
    tables = {
        name: getattr(validation, name) for name in ("subgroups", "top_risks", "decision_curve", "gain")
    }
    with_rows = {name: table.reset_index() for name, table in tables.items() if len(table)}
    return {"calibration": validation.calibration, **with_rows}
