"""The sections, answers and key figures of mortality reports."""

from collections.abc import Mapping

import pandas as pd

from estimators.mortality.options import DESIGNS, LEARNERS
from estimators.mortality.pipeline import DataSetFits
from scenarios.checks.mortality import PREDICTORS
from scenarios.checks.mortality_study import CodesFound, MortalityStudy
from scenarios.kinds.mortality import charts
from scenarios.report import numbers
from scenarios.report.outcome import Figure, Grid, KeyFigure, Section
from scenarios.report.prose import Prose

prose = Prose(__file__)

TOP_FEATURES = 10
MEASURES = {
    "balanced_accuracy": ("Balanced accuracy", ".1%"),
    "sensitivity": ("Sensitivity", ".1%"),
    "specificity": ("Specificity", ".1%"),
    "ppv": ("PPV", ".1%"),
    "npv": ("NPV", ".1%"),
    "f1": ("F1", ".1%"),
    "auc": ("AUC", ".3f"),
    "brier": ("Brier score", ".3f"),
    "mean_risk": ("Mean predicted risk", ".1%"),
    "death_rate": ("Observed risk", ".1%"),
    "calibration_ratio": ("Predicted / observed", ".2f"),
    "calibration_slope": ("Calibration slope", ".2f"),
}
"""Each measure's name and format."""
PAPER_FIGURES = {"balanced_accuracy": 2, "sensitivity": 3, "specificity": 4}


def measures(results: pd.DataFrame, trial: DataSetFits, folded: bool = False) -> Grid:
    """Every measure of one data set, with a column for each predictor."""
    period = trial.data.period
    rows = results.query(
        "design == @period.design and follow_up == @period.follow_up and distance == @period.distance"
    )
    table = {"Measure": [name for name, _ in MEASURES.values()]}
    for learner, found in rows.set_index("measure").groupby("learner", sort=False):
        cells = [numbers.interval(found.loc[measure], spec) for measure, (_, spec) in MEASURES.items()]
        table[PREDICTORS[learner]] = cells
    test = trial.data.sizes().loc["test"]
    caption = prose("measures_caption", design=DESIGNS[period.design], period=period, test=test)
    return Grid(caption, pd.DataFrame(table), folded=folded)


def key_figures(trial: DataSetFits, anchored: DataSetFits) -> list[KeyFigure]:
    """The best learner's prospective accuracy, beside its death-anchored one."""
    fit = trial.best()
    accuracy = fit.table.loc["balanced_accuracy"]
    auc = fit.table.loc["auc"]
    claimed = anchored.fits[fit.learner].metrics["balanced_accuracy"]
    observed = f"{numbers.percent(fit.metrics['death_rate'])} observed"
    return [
        KeyFigure(
            "Balanced accuracy",
            numbers.percent(accuracy.estimate, 0),
            numbers.span(accuracy.low, accuracy.high, ".0%"),
        ),
        KeyFigure("Death-anchored", numbers.percent(claimed, 0), "needs hindsight"),
        KeyFigure("AUC", numbers.number(auc.estimate, ".3f"), numbers.span(auc.low, auc.high, ".3f")),
        KeyFigure("Mean predicted risk", numbers.percent(fit.metrics["mean_risk"]), observed),
    ]


def flagging(trial: DataSetFits) -> str:
    """What the measures mean for the people who are flagged."""
    fit = trial.best()
    return prose("flagging", learner=PREDICTORS[fit.learner], fit=fit)


def periods_section(results: pd.DataFrame) -> Section:
    """The paper's figures 2 to 4, for both designs."""
    blocks: list[str | Figure] = [prose("about_periods")]
    for measure, number in PAPER_FIGURES.items():
        name = MEASURES[measure][0]
        for design, title in reversed(DESIGNS.items()):
            caption = prose("paper_caption", design=title, measure=name, figure=number)
            blocks.append(Figure(caption, charts.by_follow_up(results, measure, name, design)))
    return Section("Follow-up and time distance", blocks)


def calibration_section(tables: Mapping[str, pd.DataFrame]) -> Section:
    """Whether the risks can be taken at face value."""
    figure = Figure(prose("calibration_caption"), [charts.calibration(tables)])
    return Section("Can the risks be taken at face value?", [prose("about_calibration"), figure])


def features(trial: DataSetFits) -> pd.DataFrame:
    """Each chosen feature's importance to each learner, and its odds ratio."""
    ratios = trial.best().odds_ratios.rename(columns={"estimate": "odds_ratio"})
    return trial.importances().join(ratios).rename_axis("feature").reset_index()


def _feature_grids(trial: DataSetFits, folded: bool) -> list[Grid]:
    """What the funnel kept, what each learner made of it, and how far they agree."""
    design = DESIGNS[trial.data.period.design]
    ratios = {"odds_ratio": "Odds ratio", "low": "95% from", "high": "to"}
    headings = {"feature": "Feature", "per": "For a rise of", **ratios, **PREDICTORS}
    table = features(trial).head(TOP_FEATURES).rename(columns=headings)
    formats = dict.fromkeys(LEARNERS.values(), ".1%") | dict.fromkeys(ratios.values(), ".2f")
    grids = [Grid(prose("features_caption", design=design, count=len(table)), table, formats, folded)]
    if len(trial.fits) > 1:
        agreement = trial.agreement(TOP_FEATURES).replace(PREDICTORS)
        agreement.columns = [
            "Learner",
            "Compared with",
            "Rank correlation",
            f"Shared of the top {TOP_FEATURES}",
        ]
        caption = f"{design}: how far the learners agree"
        grids.append(Grid(caption, agreement, {"Rank correlation": ".2f"}, folded))
    stages = trial.best().funnel.set_axis(["Stage", "Offered", "After the lasso", "After the forest"], axis=1)
    return [*grids, Grid(f"{design}: features at each stage of the funnel", stages, folded=True)]


def features_section(trial: DataSetFits, anchored: DataSetFits | None) -> Section:
    """What the predictions rest on, under both designs."""
    blocks: list[str | Grid] = [prose("about_features"), *_feature_grids(trial, folded=False)]
    if anchored:
        blocks += _feature_grids(anchored, folded=True)
    return Section("What the predictions rest on", blocks)


def sizes(trial: DataSetFits) -> Grid:
    """Who went where."""
    table = trial.data.sizes().reset_index().set_axis(["Part", "People", "Deaths"], axis=1)
    return Grid("The split, before the training survivors are undersampled", table)


def designs_section(study: MortalityStudy, trial: DataSetFits, anchored: DataSetFits) -> Section:
    """A simulated study's two designs, beside the ceiling."""
    blocks: list[str | Figure | Grid] = [
        prose("two_designs"),
        prose("about_models", ceiling=study.ceiling, hidden=study.hidden_states),
        Figure(prose("both_designs_caption"), charts.both_designs(study.results)),
        flagging(trial),
        measures(study.results, trial),
        measures(study.results, anchored, folded=True),
    ]
    return Section("How much of the accuracy is real?", blocks)


def codes_section(codes: CodesFound) -> Section:
    """How often a simulated study's funnel kept each informative code."""
    table = codes.times_kept.rename_axis("Informative code").reset_index(name="Data sets that kept it")
    blocks: list[str | Grid] = [prose("codes_found", codes=codes), Grid("Prospective data sets", table)]
    return Section("Did the funnel find the informative codes?", blocks)
