"""The sections, answers and key figures of mortality reports."""

from collections.abc import Mapping

import pandas as pd

from estimators.mortality.options import DESIGNS, LEARNERS, day_text
from estimators.mortality.result import MortalityFit
from estimators.mortality.trials import DataSetFits
from scenarios.checks.mortality import PREDICTORS
from scenarios.checks.mortality_study import CodesFound, MortalityStudy
from scenarios.kinds.mortality import charts
from scenarios.report import numbers, risks
from scenarios.report.outcome import Figure, Grid, KeyFigure, Section
from scenarios.report.prose import Prose

prose = Prose(__file__)

TOP_FEATURES = 10
PAPER_FIGURES = {"balanced_accuracy": 2, "sensitivity": 3, "specificity": 4}


def measures(results: pd.DataFrame, trial: DataSetFits, folded: bool = False) -> Grid:
    """Every measure of one data set, with a column for each predictor."""
    period = trial.data.period
    rows = results.query(
        "design == @period.design and follow_up == @period.follow_up and distance == @period.distance"
    )
    tables = {
        PREDICTORS[name]: found for name, found in rows.set_index("measure").groupby("learner", sort=False)
    }
    caption = prose("measures_caption", design=DESIGNS[period.design], fit=trial.best())
    return risks.measures_grid(caption, tables, folded)


def key_figures(trial: DataSetFits, anchored: DataSetFits | None) -> list[KeyFigure]:
    """The best learner's prospective accuracy, beside any death-anchored one."""
    fit = trial.best()
    accuracy = fit.table.loc["balanced_accuracy"]
    interval = numbers.span(accuracy.low, accuracy.high, ".0%")
    figures = [KeyFigure("Balanced accuracy", numbers.percent(accuracy.estimate, 0), interval)]
    if anchored:
        claimed = anchored.fits[fit.learner].metrics["balanced_accuracy"]
        figures.append(KeyFigure("Death-anchored", numbers.percent(claimed, 0), "needs hindsight"))
    return [*figures, *risks.key_figures(fit.validation)]


def comparisons(fit: MortalityFit) -> dict[str, bool | None]:
    """The verdict. The level is set on the fit's own year, so only a later one can test it."""
    ranking = risks.ranking_comparison(fit.validation)
    if fit.later_year is None:
        return ranking | {prose("no_later_comparison"): None}
    return ranking | risks.calibration_comparisons(fit.later_year.table, "on a later year")


def flagging(trial: DataSetFits) -> str:
    """What the measures mean for the people who are flagged."""
    fit = trial.best()
    return prose("flagging", learner=PREDICTORS[fit.learner], fit=fit)


def periods_section(results: pd.DataFrame) -> Section:
    """The paper's figures 2 to 4, for both designs."""
    blocks: list[str | Figure] = [prose("about_periods")]
    for measure, number in PAPER_FIGURES.items():
        name = risks.MEASURES[measure].name
        for design in reversed(results["design"].unique()):
            caption = prose("paper_caption", design=DESIGNS[design], measure=name, figure=number)
            blocks.append(Figure(caption, charts.by_follow_up(results, measure, name, design)))
    return Section("Follow-up and time distance", blocks)


def calibration_section(tables: Mapping[str, pd.DataFrame], fit: MortalityFit) -> Section:
    """Whether the risks can be taken at face value."""
    figure = risks.calibration_figure({PREDICTORS[name]: table for name, table in tables.items()})
    return Section("Can the risks be taken at face value?", [prose("about_calibration", fit=fit), figure])


def later_year_section(fit: MortalityFit) -> Section:
    """The measures on a later period than that of training."""
    title = "Does it hold in a later year?"
    later = fit.later_year
    if later is None:
        return Section(title, [prose("no_later_year")])
    text = prose(
        "later_year",
        trained=day_text(fit.clock, later.trained_at),
        tested=day_text(fit.clock, later.tested_at),
        is_kept=later.trained_at == fit.index_time,
        table=later.table,
    )
    tables = {"The same year": fit.table, "A later year": later.table}
    return Section(title, [text, risks.measures_grid("Every measure in both years", tables, folded=True)])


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


def sizes(fit: MortalityFit) -> str | Grid:
    """Who went where."""
    if fit.folds:
        return prose("about_folds", fit=fit)
    headings = ["Part", "People", fit.period.outcome.cases.capitalize()]
    table = fit.sizes.reset_index().set_axis(headings, axis=1)
    return Grid("The split, before the training people are undersampled", table)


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
