"""The answer and the report of a simulated programme."""

from collections.abc import Sequence

import pandas as pd

from scenarios.checks.check import Check
from scenarios.kinds.programme import charts
from scenarios.programmes.design import NOBODY, POLICIES
from scenarios.programmes.effects import ProgrammeEffects
from scenarios.programmes.trial import ProgrammeTrial
from scenarios.report import numbers
from scenarios.report.outcome import Figure, Grid, KeyFigure, Outcome, Section
from scenarios.report.prose import Prose

prose = Prose(__file__)

MEASURES = {
    "admissions": "Admissions",
    "bed_days": "Bed-days",
    "deaths": "Deaths",
    "cost": "Cost of claims",
    "net_cost": "Net cost",
}
COSTS = (MEASURES["cost"], MEASURES["net_cost"])
QUANTITIES = {
    "before": "Year before",
    "after": "Year after",
    "claimed": "Claimed change",
    "true_effect": "True effect",
}


def _of_measure(table: pd.DataFrame, measure: str) -> pd.DataFrame:
    return table.xs(measure, level="measure")


def _grid(caption: str, columns: dict[str, pd.DataFrame], folded: bool = False) -> Grid:
    """A row for each policy, and a column of estimates with intervals for each table, which is by policy."""
    policies = next(iter(columns.values())).index
    cells = {"Enrolment": [POLICIES[policy] for policy in policies]}
    for heading, table in columns.items():
        cells[heading] = [numbers.interval(table.loc[policy]) for policy in policies]
    return Grid(caption, pd.DataFrame(cells), folded=folded)


def _by_measure(table: pd.DataFrame) -> dict[str, pd.DataFrame]:
    present = table.index.unique("measure")
    return {name: _of_measure(table, measure) for measure, name in MEASURES.items() if measure in present}


def _effects_section(trial: ProgrammeTrial, effects: ProgrammeEffects) -> Section:
    changes = _by_measure(effects.against(NOBODY))
    panels = [charts.by_policy(name, "Change", {"": changes[name]}) for name in ("Admissions", "Deaths")]
    totals = _by_measure(effects.totals) | {"People enrolled": _of_measure(effects.totals, "enrolled")}
    blocks: list[str | Figure | Grid] = [
        prose("about_programme", trial=trial),
        Figure(prose("effects_caption"), panels),
        _grid(prose("changes_caption"), {name: changes[name] for name in changes if name not in COSTS}),
        _grid(prose("totals_caption"), totals, folded=True),
    ]
    if COSTS[0] in changes:
        blocks.insert(-1, _grid(prose("costs_caption"), {name: changes[name] for name in COSTS}))
    if "predictor" in trial.policies and len(trial.policies) > 1:
        others = effects.against("predictor").drop(NOBODY)
        blocks.append(_grid(prose("against_predictor_caption"), _by_measure(others), folded=True))
    return Section("What the programme achieves", blocks)


def _before_and_after_section(effects: ProgrammeEffects) -> Section:
    by_quantity = {name: _by_measure(effects.before_and_after.loc[key]) for key, name in QUANTITIES.items()}
    compared = {
        name: by_quantity[name]["Admissions"] for name in (QUANTITIES["claimed"], QUANTITIES["true_effect"])
    }
    chart = charts.by_policy("", "Change in admissions per person-year", compared)
    blocks: list[str | Figure | Grid] = [
        prose("about_before_and_after"),
        Figure(prose("claims_caption"), [chart]),
    ]
    for measure in by_quantity[QUANTITIES["before"]]:
        columns = {name: tables[measure] for name, tables in by_quantity.items()}
        blocks.append(_grid(prose("rates_caption", measure=measure), columns, folded=measure != "Admissions"))
    return Section("What a before-and-after comparison would claim", blocks)


def _predictor_section(trial: ProgrammeTrial, effects: ProgrammeEffects) -> Section:
    predictor = trial.predictor
    shares = pd.DataFrame({"Feature": predictor.inputs.names, "Importance": predictor.importances})
    text = prose("about_predictor", predictor=predictor, accuracy=effects.accuracy)
    return Section(
        "The predictor",
        [text, Grid("Its chief features", shares.nlargest(8, "Importance"), {"Importance": ".1%"})],
    )


def outcome(
    trial: ProgrammeTrial, effects: ProgrammeEffects, checks: Sequence[Check], failures: pd.DataFrame
) -> Outcome:
    """The answer, which is for the first of the policies, and the report."""
    policy = trial.policies[0]
    changes = effects.against(NOBODY)
    rates = _of_measure(effects.before_and_after, "admissions").xs(policy, level="policy")
    admissions = _of_measure(changes, "admissions")
    figures = [
        KeyFigure(
            f"Change in {MEASURES[row.Index].lower()}",
            f"{'+' if row.estimate > 0 else ''}{numbers.number(row.estimate)}",
            numbers.span(row.low, row.high),
        )
        for row in changes.loc[policy].itertuples()
        if row.Index in MEASURES and row.Index != "cost"
    ]
    return Outcome(
        prose("answer", policy=policy, name=POLICIES[policy], admissions=admissions, rates=rates["estimate"]),
        effects.results(),
        [
            _effects_section(trial, effects),
            _before_and_after_section(effects),
            _predictor_section(trial, effects),
        ],
        figures,
        tests=checks,
        warnings=[prose("failures", failures=failures)] if len(failures) else [],
        tables={"replications": effects.rows},
        summary={"predictor": effects.accuracy["estimate"].to_dict()},
    )
