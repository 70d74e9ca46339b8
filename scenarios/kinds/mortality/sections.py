"""The parts of the report that simulated cohorts and users' files share."""

import pandas as pd

from estimators.mortality.options import DESIGNS, LEARNERS
from estimators.mortality.pipeline import Trial
from scenarios.kinds.mortality import charts
from scenarios.kinds.mortality.charts import MEASURES, NAMES
from scenarios.report.outcome import Figure, Grid, KeyFigure, Section

TWO_DESIGNS = (
    "Prospective windows end on one index date for everyone, as they must for a real prediction. "
    "Death-anchored windows, which Krasowski et al. (2022) used, count back from the date of death. "
    "Nobody knows that date in advance, and at distance 0 those windows hold the claims of dying itself."
)
TOP = 10


def _with_interval(row: pd.Series) -> str:
    if pd.isna(row["estimate"]):
        return "\N{EN DASH}"
    spec = (
        ".3f" if row["measure"] in ("auc", "brier") else ".2f" if "calibration" in row["measure"] else ".1%"
    )
    interval = f" ({row['low']:{spec}}\N{EN DASH}{row['high']:{spec}})" if pd.notna(row["low"]) else ""
    return f"{row['estimate']:{spec}}{interval.replace('%', '')}"


def measures(results: pd.DataFrame, trial: Trial, folded: bool = False) -> Grid:
    """Every measure of one data set, with a column for each predictor."""
    period, test = trial.data.period, trial.data.sizes().loc["test"]
    rows = results.query(
        "design == @period.design and follow_up == @period.follow_up and distance == @period.distance"
    )
    cells = rows.assign(text=rows.apply(_with_interval, axis=1)).pivot(
        index="measure", columns="learner", values="text"
    )
    table = cells.loc[list(MEASURES), rows["learner"].unique()].rename(index=MEASURES, columns=NAMES)
    caption = (
        f"{DESIGNS[period.design]}, follow-up {period.follow_up} and distance {period.distance}: "
        f"{test['people']:,} test people, {test['deaths']:,} deaths. 95% intervals in brackets."
    )
    return Grid(caption, table.rename_axis("Measure").reset_index(), folded=folded)


def key_figures(trial: Trial, anchored: Trial) -> list[KeyFigure]:
    """The best learner's prospective accuracy, beside its death-anchored one."""
    fit = trial.best()
    real, auc = fit.table.loc["balanced_accuracy"], fit.table.loc["auc"]
    claimed = anchored.fits[fit.learner].metrics["balanced_accuracy"]
    return [
        KeyFigure("Balanced accuracy", f"{real['estimate']:.0%}", f"{real['low']:.0%} to {real['high']:.0%}"),
        KeyFigure("Death-anchored", f"{claimed:.0%}", "needs hindsight"),
        KeyFigure("AUC", f"{auc['estimate']:.3f}", f"{auc['low']:.3f} to {auc['high']:.3f}"),
        KeyFigure(
            "Mean predicted risk", f"{fit.metrics['mean_risk']:.1%}", f"{fit.metrics['death_rate']:.1%} died"
        ),
    ]


def flagging(trial: Trial) -> str:
    """What the measures mean for the people who are flagged."""
    fit = trial.best()
    found = fit.metrics
    flagged = f" Of those flagged, {found['ppv']:.0%} die." if pd.notna(found["ppv"]) else ""
    return (
        f"A person is flagged when their risk reaches the death rate, {fit.threshold:.1%}. "
        f"{NAMES[fit.learner]} flags {found['sensitivity']:.0%} of those who die (sensitivity) and clears "
        f"{found['specificity']:.0%} of those who live (specificity); balanced accuracy is their mean."
        f"{flagged}"
    )


def paper_figures(results: pd.DataFrame) -> Section:
    """The paper's figures 2 to 4, for both designs."""
    figures: list[Figure] = [
        charts.paper_figure(
            results,
            measure,
            design,
            f"{title} windows: {MEASURES[measure].lower()}, as in the paper's figure {number}.",
        )
        for number, measure in enumerate(("balanced_accuracy", "sensitivity", "specificity"), 2)
        for design, title in reversed(DESIGNS.items())
    ]
    return Section(
        "Follow-up and time distance",
        [
            "Follow-up is the years of claims used. Distance is the wait from then until the target year.",
            *figures,
        ],
    )


def calibration(tables: dict[str, pd.DataFrame]) -> Section:
    """Whether the risks can be taken at face value."""
    why = (
        "The learners train on as many deaths as survivors, which inflates every risk. "
        "The risks here are corrected on the validation people, and checked on the test people."
    )
    return Section("Can the risks be taken at face value?", [why, charts.calibration(tables)])


def features(trial: Trial) -> pd.DataFrame:
    """Each chosen feature's importance to each learner, and its odds ratio."""
    ratios = trial.best().odds_ratios.rename(columns={"estimate": "odds_ratio"})
    return trial.importances().join(ratios).rename_axis("feature").reset_index()


def feature_blocks(trial: Trial, folded: bool = False) -> list[str | Figure | Grid]:
    """What the funnel kept, what each learner made of it, and how far they agree."""
    design, table = DESIGNS[trial.data.period.design], features(trial)
    headings = {
        "feature": "Feature",
        "odds_ratio": "Odds ratio",
        "low": "95% from",
        "high": "to",
        "per": "For a rise of",
    }
    formats = dict.fromkeys(LEARNERS.values(), ".1%") | dict.fromkeys(("Odds ratio", "95% from", "to"), ".2f")
    caption = f"{design}: the {min(TOP, len(table))} most important features. Year 1 is the latest."
    blocks: list[str | Figure | Grid] = [
        Grid(caption, table[:TOP].rename(columns=headings | NAMES), formats, folded)
    ]
    if len(trial.fits) > 1:
        agreement = trial.agreement(TOP).replace(NAMES)
        agreement.columns = ["Learner", "Compared with", "Rank correlation", f"Shared of the top {TOP}"]
        blocks.append(
            Grid(f"{design}: how far the learners agree", agreement, {"Rank correlation": ".2f"}, folded)
        )
    stages = trial.best().funnel.set_axis(["Stage", "Offered", "After the lasso", "After the forest"], axis=1)
    return [*blocks, Grid(f"{design}: features at each stage of the funnel", stages, folded=True)]


def predictors(trial: Trial, anchored: Trial) -> Section:
    """What the predictions rest on, under both designs."""
    how = (
        "Each learner's importances sum to 100%. The odds ratios come from one logistic regression on all "
        "the chosen features, among people who had no part in choosing them. "
        "They are associations, not causes."
    )
    return Section(
        "What the predictions rest on", [how, *feature_blocks(trial), *feature_blocks(anchored, True)]
    )


def sizes(trial: Trial) -> Grid:
    """Who went where."""
    table = trial.data.sizes().reset_index().set_axis(["Part", "People", "Deaths"], axis=1)
    return Grid("The split, before the training survivors are undersampled", table)
