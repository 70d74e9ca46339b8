"""Runs a simulated study, and writes up what it found."""

from typing import TYPE_CHECKING

import pandas as pd

from estimators.mortality.cohort import Cohort
from estimators.mortality.estimator import Comparison, compare, paper_periods
from estimators.mortality.options import DESIGNS
from scenarios.kinds.mortality import charts, sections, truth, verdicts
from scenarios.kinds.mortality.charts import NAMES
from scenarios.kinds.mortality.settings import USUAL_STATES
from scenarios.report.outcome import Grid, KeyFigure, Outcome, Section
from sim.core.errors import InputError
from sim.core.streams import Streams

if TYPE_CHECKING:
    from scenarios.kinds.mortality.simulated import MortalityScenario

TUNED = (
    "This cohort is invented, and was tuned so that death-anchored windows give the paper's pattern. "
    "Its figures are no estimate for the real insurer."
)
CEILING_IS = {
    "true_model": "The ceiling is the true model's risk from the same claims. No method can do better.",
    "true_state": (
        "The cohort has frailty or recording that the model's filter does not know, so the ceiling is the "
        "risk given each person's true state. It is an upper bound, which no method need be able to reach."
    ),
}
COLUMNS = ["design", "follow_up", "distance", "learner"]


def _codes(comparison: Comparison, informative: list[str]) -> pd.DataFrame:
    """The codes among each data set's features."""
    rows = []
    for key, trial in comparison.trials.items():
        chosen = {feature.code for feature in trial.best().predictor.inputs.features} - {""}
        found = [code for code in informative if code in chosen]
        rows.append((*key, len(found), len(chosen) - len(found), found))
    return pd.DataFrame(rows, columns=[*COLUMNS[:3], "informative", "other", "found"])


def _codes_section(codes: pd.DataFrame, informative: list[str], all_codes: int) -> Section:
    ahead = codes[codes["design"] == "prospective"]
    times = ahead["found"].explode().value_counts().reindex(informative, fill_value=0)
    text = (
        f"The claims hold {all_codes:,} codes, of which {len(informative)} tell the hidden states apart. "
        f"In the {len(ahead)} prospective data sets the funnel kept {ahead['informative'].mean():.1f} of "
        f"those on average, and {ahead['other'].mean():.1f} others. "
        f"It found {(times > 0).sum()} at least once."
    )
    table = pd.DataFrame({"Informative code": informative, "Data sets that kept it": times.to_numpy()})
    return Section("Did the funnel find the informative codes?", [text, Grid("Prospective data sets", table)])


def run_study(scenario: "MortalityScenario", streams: Streams, workers: int | None) -> Outcome:
    """Simulate, run the pipeline on every data set, and set the results beside the truth."""
    model, design, simulated = scenario.model, scenario.cohort, scenario.draw(streams)
    share = design.people / len(simulated.people)
    training, validation = (share * part for part in scenario.fit.split[:2])
    options = scenario.fit.replace(split=(training, validation, 1 - training - validation))
    cohort = Cohort.read(simulated.events, simulated.people, options, streams)
    periods = paper_periods(cohort, scenario.years, list(DESIGNS))
    comparison, years = (
        compare(cohort, periods, options.learner, options, streams, workers),
        periods[-1].follow_up,
    )

    rivals, about, warnings = {}, [], [TUNED] if scenario.pattern else []
    if hidden := scenario.hidden_states:
        states = hidden.states or min(len(model.states), USUAL_STATES)
        try:
            fitted = truth.fit_hidden_states(
                comparison, simulated, model, states, hidden.people, streams("hidden")
            )
            forecaster = truth.Forecaster(fitted.model, simulated, cohort.part > 0, years)
            rivals["hidden_states"] = truth.predictions(comparison, forecaster, calibrated=True)
        except InputError as error:
            # The user gave neither its tables nor its rates, and the other predictors' results stand.
            warnings.append(
                "The hidden-state model failed, and is not scored. Raise hidden_states.people, or lower "
                f"hidden_states.states. The cause: {error}"
            )
        else:
            if not fitted.converged:
                warnings.append("The hidden-state model did not converge. It is scored as it stands.")
            about.append(
                f"The hidden-state model has {states} states. It was fitted to the kinds of claim and the "
                f"deaths of {min(hidden.people, (cohort.part == 0).sum()):,} training people over all "
                "their years, and sees no costs or codes. "
                "It has the advantage that the cohort comes from a model of its own family."
            )
    tested = (model, simulated, cohort.part == 2, years)
    exact = truth.filter_is_exact(design)
    ceiling = "true_model" if exact else "true_state"
    rivals[ceiling] = truth.predictions(
        comparison, truth.Forecaster(*tested) if exact else truth.Seer(design, *tested)
    )

    scored = {key: dict(trial.predictions) for key, trial in comparison.trials.items()}
    for name, found in rivals.items():
        for key in found:
            scored[key][name] = found[key]
    tables = {(*key, name): each.metrics() for name, found in rivals.items() for key, each in found.items()}
    results = pd.concat(
        [comparison.table(), pd.concat(tables, names=COLUMNS).reset_index()], ignore_index=True
    )
    checks = verdicts.honesty(comparison, scored, ceiling) + verdicts.true_ceiling(results, ceiling)
    if scenario.pattern:
        checks += verdicts.paper_pattern(results, scenario.pattern) + verdicts.trees_lead(scored)

    trial, anchored = (comparison.trials[name, 1, 0] for name in DESIGNS)
    fit, first = trial.best(), scored["prospective", 1, 0]
    possible, claimed = first[ceiling].influence("balanced_accuracy")[0], anchored.fits[fit.learner].metrics
    informative = truth.informative_codes(model)
    codes = _codes(comparison, informative)
    all_codes = len(set(cohort.history.codes)) - 1
    keys = sections.key_figures(trial, anchored)
    person_years = (simulated.people["exit"] - simulated.people["entry"]).sum() / 365.25
    described = (
        f"{len(simulated.people):,} people, {len(simulated.events):,} claims, and "
        f"{100 * simulated.people['died'].sum() / person_years:.1f} deaths in 100 person-years."
    )
    if scenario.further_test_people:
        described += f" {scenario.further_test_people:,} of them serve only as further test people."
    return Outcome(
        answer=(
            f"Predicting a year ahead, {NAMES[fit.learner]} reaches a balanced accuracy of "
            f"{fit.metrics['balanced_accuracy']:.0%}, where {'' if exact else 'at most '}{possible:.0%} "
            "is possible. Counting back from the date of death, as the paper does, "
            f"reports {claimed['balanced_accuracy']:.0%}."
        ),
        results=results,
        warnings=warnings,
        key_figures=[keys[0], KeyFigure(NAMES[ceiling], f"{possible:.0%}", "balanced accuracy"), *keys[1:]],
        sections=[
            Section(
                "How much of the accuracy is real?",
                [
                    sections.TWO_DESIGNS,
                    " ".join([CEILING_IS[ceiling], *about]),
                    charts.both_designs(results),
                    sections.flagging(trial),
                    sections.measures(results, trial),
                    sections.measures(results, anchored, folded=True),
                ],
            ),
            sections.paper_figures(results),
            sections.calibration(
                {name: found.calibration() for name, found in first.items() if name != ceiling}
            ),
            sections.predictors(trial, anchored),
            *([_codes_section(codes, informative, all_codes)] if informative else []),
            Section("The cohort", [described, sections.sizes(trial), *fit.remarks()]),
        ],
        tests=checks,
        tables={
            "features": sections.features(trial),
            "codes": codes.assign(found=codes["found"].str.join(" ")),
        },
    )
