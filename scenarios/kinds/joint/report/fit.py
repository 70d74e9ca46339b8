"""The report of kind `fit_joint`."""

from collections.abc import Mapping

import pandas as pd

from estimators.core.fit import Fit
from estimators.joint import summaries
from estimators.joint.accuracy import Accuracy
from estimators.joint.bayes import Posterior
from estimators.joint.data import JointData, read_causes
from estimators.joint.estimator import FEATURES
from estimators.joint.residuals import JointResiduals
from scenarios.checks.joint_fit import JointAgreement
from scenarios.checks.joint_recovery import SCORES
from scenarios.kinds.joint import charts
from scenarios.kinds.joint.report.simulation import SCORE_NAMES, grid, prose
from scenarios.report.charts import Axis, Chart
from scenarios.report.numbers import number, with_interval
from scenarios.report.outcome import Figure, Grid, KeyFigure, Section
from sim.core.errors import InputError
from sim.models.joint.model import JointModel

Scores = Mapping[str, tuple[Accuracy, Accuracy]]
"""By cause, the accuracy of the joint model and of survival alone."""
Blocks = list[str | Figure | Grid]
MOST_RATIOS = 2
"""With more associations, the answer and the key figures give only those that are clearly not zero."""


def _headline(ratios: pd.DataFrame) -> pd.DataFrame:
    if len(ratios) > MOST_RATIOS:
        ratios = ratios[(ratios["low"] > 1) | (ratios["high"] < 1)]
    return ratios.assign(feature=ratios["kind"].map(FEATURES))


def answer(fit: Fit[JointModel], ratios: pd.DataFrame, data: JointData) -> str:
    cause, names = read_causes(data.people, list(fit.model.all_causes))
    events = {name: int(sum(cause == position)) for position, name in enumerate(names)}
    shown = list(_headline(ratios).itertuples())
    return prose("fit_answer", people=fit.nobs, events=events, ratios=shown, others=len(ratios) - len(shown))


def ratio_figures(ratios: pd.DataFrame, model: JointModel) -> list[KeyFigure]:
    several = {"causes": len(model.causes) > 1, "markers": len(model.markers) > 1}
    return [
        KeyFigure(
            prose("ratio_label", row=row, **several), number(row.estimate), prose("ratio_interval", row=row)
        )
        for row in _headline(ratios).itertuples()
    ]


def test_figure(p_value: float) -> KeyFigure:
    return KeyFigure("Against no association", prose("p_value", p=p_value), "likelihood ratio")


def agreement_section(agreement: JointAgreement, unit: str) -> Section:
    risk = Axis("Cumulative risk", format=".1%")
    risks = [
        charts.against_model(f"The risk of {cause}", risk, observed, agreement.model_risks[cause], unit)
        for cause, observed in agreement.observed_risks.items()
    ]
    markers = [
        charts.against_model(
            f"{name}, among those followed", "Mean", observed, agreement.model_markers[name], unit
        )
        for name, observed in agreement.observed_markers.items()
    ]
    return Section(
        "Does the model match the data?", _in_pairs(prose("agreement_caption"), [*risks, *markers])
    )


def _in_pairs(caption: str, panels: list[Chart]) -> Blocks:
    """Figures of two panels each, the last of which has the caption."""
    pairs = [panels[first : first + 2] for first in range(0, len(panels), 2)]
    return [Figure(caption if pair is pairs[-1] else "", pair) for pair in pairs]


def unsimulated_section(error: InputError) -> Section:
    return Section("Does the model match the data?", [prose("not_simulated", error=error)])


def side_by_side(joint: Fit[JointModel], separate: Fit[JointModel]) -> Section:
    statistic, p_value, df = joint.compare_lr_test(separate)
    table = joint.table().join(separate.table().add_suffix("_apart")).reset_index()
    table = table[~table["parameter"].str.startswith("baseline.")]
    headings = {
        "parameter": "Parameter",
        "estimate": "Joint model",
        "se": "Its SE",
        "estimate_apart": "Separate analyses",
        "se_apart": "Their SE",
    }
    text = prose("against_separate", statistic=statistic, p=p_value, df=df)
    return Section("Jointly and separately", [text, grid("Estimates", table, headings)])


def _score(metrics: pd.Series, name: str) -> str:
    ends = metrics.reindex([f"{name}_low", f"{name}_high"])
    return with_interval(metrics[name], ends.iloc[0], ends.iloc[1], ".3f")


def accuracy_section(scores: Scores, landmark: float, horizon: float) -> Section:
    blocks: Blocks = []
    for cause, (joint, alone) in scores.items():
        rows = [
            (SCORE_NAMES[name], _score(joint.metrics, name), _score(alone.metrics, name)) for name in SCORES
        ]
        table = pd.DataFrame(rows, columns=["Measure", "Joint model", "Survival alone"])
        blocks.append(
            prose("accuracy", cause=cause, metrics=joint.metrics, landmark=landmark, horizon=horizon)
        )
        blocks.append(Grid(f"Scores for {cause}, with 95% intervals", table))
    panels = [charts.calibration(joint.calibration, cause) for cause, (joint, _) in scores.items()]
    figures = _in_pairs(prose("calibration_caption"), panels)
    return Section("How well it predicts", [*blocks, prose("fitted_people"), *figures])


def auc_figures(scores: Scores, landmark: float, horizon: float) -> list[KeyFigure]:
    figures = []
    for cause, (joint, alone) in scores.items():
        if pd.notna(joint.metrics["auc"]):
            label = prose(
                "auc_label", cause=cause, several=len(scores) > 1, landmark=landmark, horizon=horizon
            )
            detail = prose("auc_detail", metrics=joint.metrics, alone=alone.metrics["auc"])
            figures.append(KeyFigure(label, number(joint.metrics["auc"], ".2f"), detail))
    return figures


def unscored_section(error: InputError) -> Section:
    return Section("How well it predicts", [prose("not_scored", error=error)])


def residuals_section(residuals: JointResiduals, unit: str) -> Section:
    of_markers = []
    for name, theirs in residuals.markers.groupby("marker", sort=False):
        of_markers.append(charts.residuals_over_time(summaries.residuals_by_time(theirs), name, unit))
        of_markers.append(charts.residual_quantiles(summaries.residual_quantiles(theirs), name))
    of_causes = [
        charts.cox_snell(summaries.cox_snell_curve(theirs), cause)
        for cause, theirs in residuals.survival.groupby("cause", sort=False)
    ]
    figures = [*_in_pairs(prose("marker_residuals"), of_markers), *_in_pairs(prose("cox_snell"), of_causes)]
    return Section("Residuals", figures)


def ranking_section(ranking: pd.DataFrame) -> Section:
    table = ranking.reset_index()
    table["p_value"] = [prose("p_value", p=p) if p >= 0 else None for p in table["p_value"]]
    headings = {
        "association": "Association",
        "parameters": "Parameters",
        "llf": "Log-likelihood",
        "aic": "AIC",
        "delta_aic": "Above the best",
        "p_value": "Against none",
        "converged": "Converged",
    }
    ranked = grid("The alternatives, best first", table, headings, llf=",.1f", aic=",.1f", delta_aic=",.1f")
    return Section("Which feature of the marker matters?", [prose("ranking", best=ranking.index[0]), ranked])


def posterior_section(posterior: Posterior) -> Section:
    headings = {
        "parameter": "Parameter",
        "mean": "Mean",
        "sd": "SD",
        "median": "Median",
        "low": "95% from",
        "high": "to",
        "r_hat": "R-hat",
        "ess": "Effective draws",
    }
    table = grid("The posterior", posterior.table().reset_index(), headings, r_hat=".3f", ess=",.0f")
    return Section("The Bayesian fit", [*posterior.remarks(), table])
