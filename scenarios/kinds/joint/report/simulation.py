"""The report of kind `joint`, and the invented person that both kinds may show."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from estimators.joint.example import ExamplePerson, Outlooks
from scenarios.checks.joint_recovery import largest_bias
from scenarios.checks.joint_rivals import OWN, worst_bias
from scenarios.kinds.joint import charts
from scenarios.recovery import Recovered
from scenarios.report.numbers import number
from scenarios.report.outcome import Figure, Grid, KeyFigure, Section
from scenarios.report.prose import Prose
from sim.models.joint.model import JointModel

prose = Prose(__file__)

SCORE_NAMES = {
    "absolute_error": "Absolute error (lower is better)",
    "squared_error": "Squared error, or Brier score (lower is better)",
    "auc": "AUC (higher is better)",
    "distance": "Root mean square distance from the true model's risks (0 is best)",
    "top_tenth": "Risk over the true model's, in its highest tenth (1 is best)",
}


class ScoredOn(NamedTuple):
    """When, for what, and on how many new people predictions were scored."""

    landmark: float
    horizon: float
    cause: str | None
    people: int


def grid(caption: str, table: pd.DataFrame, headings: Mapping[str, str], **formats: str) -> Grid:
    """The columns of `table` that have `headings`; `formats` go by its own column names."""
    shown = table[list(headings)].rename(columns=headings)
    return Grid(caption, shown, {headings[column]: spec for column, spec in formats.items()})


def recovery_answer(recovered: Recovered, gains: pd.DataFrame, people: int) -> str:
    return f"{recovered.sentence} {prose('auc_gain', auc=gains.loc['auc'], people=people)}"


def recovery_figures(
    recovered: Recovered, truth: Mapping[str, float], biases: pd.DataFrame, gains: pd.DataFrame
) -> list[KeyFigure]:
    measures = recovered.performance.set_index(["estimand", "measure"])["estimate"]
    figures = []
    for name, value in truth.items():
        if name.startswith(("association.", "decay")):
            detail = prose("truth_and_coverage", truth=value, coverage=measures[name, "coverage"])
            figures.append(
                KeyFigure(f"Mean estimate of {name}", number(measures[name, "mean"], "#.4g"), detail)
            )
    worst = largest_bias(biases)
    shift = f"{number(abs(worst['shift']), '.2f')} SE"
    auc = gains.loc["auc"]
    return [
        *figures,
        KeyFigure("Largest bias from analysing apart", shift, f"in {worst.name}"),
        KeyFigure(
            "AUC on new people", number(auc["joint"], ".3f"), prose("without_marker", auc=auc["separate"])
        ),
    ]


def bias_section(biases: pd.DataFrame) -> Section:
    headings = {
        "parameter": "Parameter",
        "truth": "Truth",
        "joint": "Joint model",
        "separate": "Separate analyses",
        "shift": "Difference (SE)",
        "shift_mcse": "Monte Carlo error",
    }
    blocks: list[str | Figure | Grid] = [
        prose("separate_bias", worst=largest_bias(biases)),
        Figure(prose("same_cohorts"), [charts.separate_bias(biases)]),
        grid("Mean estimates", biases.reset_index(), headings, shift=".2f", shift_mcse=".3f"),
    ]
    return Section("What is lost by analysing the two apart", blocks)


def gain_section(gains: pd.DataFrame, scored: ScoredOn) -> Section:
    headings = {
        "measure": "Measure",
        "joint": "Joint model",
        "separate": "Survival alone",
        "gain": "Gain",
        "mcse": "Monte Carlo error",
    }
    table = gains.rename(SCORE_NAMES).reset_index()
    scores = grid("Mean scores", table, headings, joint=".4f", separate=".4f", gain=".5f", mcse=".5f")
    return Section("Predicting for new people", [prose("new_cohort", scored=scored), scores])


def rivals_answer(biases: pd.DataFrame, scores: pd.DataFrame, rivals: Sequence[str]) -> str:
    distances = scores[scores["score"] == "distance"].set_index("method")["mean"]
    sentences = [
        prose(
            "rival", name=name, worst=worst_bias(biases, name), distance=distances[name], own=distances[OWN]
        )
        for name in rivals
    ]
    return " ".join(sentences)


def rivals_section(biases: pd.DataFrame, scores: pd.DataFrame, scored: ScoredOn) -> Section:
    of_bias = {
        "estimand": "Log hazard ratio",
        "method": "Method",
        "truth": "Truth",
        "mean": "Mean estimate",
        "bias_mcse": "Monte Carlo error",
        "coverage": "Coverage",
    }
    of_scores = {
        "score": "Score",
        "method": "Method",
        "mean": "Mean",
        "excess": "Less the joint model's",
        "excess_mcse": "Monte Carlo error",
    }
    named = scores.assign(score=scores["score"].map(SCORE_NAMES))
    blocks: list[str | Figure | Grid] = [
        prose("rivals_compared"),
        Figure(prose("same_cohorts"), [charts.rival_bias(biases)]),
        grid("Estimates against the truth", biases, of_bias, coverage=".0%", bias_mcse=".2g"),
        prose("new_cohort", scored=scored),
        grid("Predictions against the truth", named, of_scores, mean=".4f", excess=".5f", excess_mcse=".5f"),
    ]
    return Section("What another model of the marker costs", blocks)


def example_section(person: ExamplePerson, model: JointModel, outlooks: Outlooks, unit: str) -> Section:
    table = outlooks.table
    clock = table.columns[0]
    end = f"{clock} {person.horizon + (person.age or 0):g}"
    headings = {
        clock: clock.capitalize(),
        "mean": "Mean",
        "median": "Median",
        "low": "95% from",
        "high": "to",
    }
    headings["survival_alone"] = "Survival alone"
    if len(model.causes) > 1:
        headings |= {f"incidence.{cause}": f"Risk of {cause}" for cause in model.causes}
    values: dict[str, Any] = {"competing": len(model.causes) > 1, "end": end}
    blocks: list[str | Figure | Grid] = [
        prose("example", label=person.label, first=table.iloc[0], last=table.iloc[-1], **values),
        Figure(prose("example_caption"), charts.example(person, person.tables(model)[0], outlooks, unit)),
        grid(prose("example_table", **values), table, headings, **dict.fromkeys(list(headings)[1:], ".3f")),
    ]
    return Section("One person's outlook, as measurements arrive", blocks)
