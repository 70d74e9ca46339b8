"""Every learner's predictor for one data set, tested on a split, by cross-validation, and on a later year."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
import pandas as pd

from estimators.mortality.cohort import PARTS, TEST, TRAINING, VALIDATION, DataSet, StudyCohort, deal
from estimators.mortality.covariates import at_time
from estimators.mortality.drift import ScoredClaims, TrainingSummary
from estimators.mortality.learners import Learner, importance_shares
from estimators.mortality.metrics import Predictions, logistic
from estimators.mortality.options import PAPER_SPLIT, YEAR, Training
from estimators.mortality.pipeline import OTHERS_PER_CASE, Pipeline, PipelineRun, Slopes, undersample
from estimators.mortality.predictor import RiskPredictor
from estimators.mortality.result import LaterYear, MortalityFit
from estimators.mortality.scorers import ClassifierScorer
from estimators.mortality.validation import Validator, group_columns
from sim.core.disclosure import smallest_cell
from sim.core.errors import InputError, Option
from sim.core.spec import Array
from sim.core.streams import Streams
from sim.core.uncertainty import interval_table

# With fewer cases than this among the test people, the AUC's standard error is about 0.02 or more.
ENOUGH_TEST_CASES = 200
FOLDS = 5
# Repeats are added until about this many cases have been scored, which steadies the AUC to about 0.005.
CASES_TO_SCORE = 750
MAX_REPEATS = 4
MIN_TRAINING_CASES = 20
ROWS_FOR_TYPICAL = 5_000

OnStep = Callable[[str], object]


@dataclass(frozen=True, eq=False, repr=False)
class DataSetFits:
    """Every learner's fit to one data set, and its predictions for people whom it had not seen."""

    data: DataSet
    fits: dict[str, MortalityFit]
    predictions: dict[str, Predictions]
    """For the test people; or for everyone, from the first cross-validation."""

    def best(self) -> MortalityFit:
        """The fit with the best cross-validated AUC, or else the best AUC among the validation people."""

        def merit(fit: MortalityFit) -> float:
            return (
                fit.metrics["auc"]
                if fit.folds
                else float(fit.search.query("chosen")["validation_auc"].item())
            )

        return max(self.fits.values(), key=merit)

    def importances(self) -> pd.DataFrame:
        """A column per learner, with the features that matter most on average first."""
        table = pd.DataFrame({name: fit.importances for name, fit in self.fits.items()})
        return table.loc[table.mean(axis=1).sort_values(ascending=False, kind="stable").index]

    def agreement(self, top: int = 10) -> pd.DataFrame:
        """For each pair of learners: the rank correlation of importances, and the `top` features shared."""
        table = self.importances()
        ranks = table.corr("spearman")
        best = {name: set(table[name].nlargest(top).index) for name in table}
        rows = [(a, b, ranks[a][b], len(best[a] & best[b])) for a, b in combinations(table, 2)]
        return pd.DataFrame(rows, columns=["learner", "other", "rank_correlation", "shared"])


def _odds_ratios(names: list[str], x: Array, outcome: Array) -> pd.DataFrame:
    """Each feature's odds ratio for an increase of `per`: 1 for a yes or no, else a standard deviation."""
    x = x.astype(float)
    sd = x.std(axis=0)
    per = np.where(np.isin(x, (0, 1)).all(axis=0), 1, sd)
    # Among these people a feature may be so rare that its odds ratio would tell of one of them.
    shown = (x != np.median(x, axis=0)).sum(axis=0) >= smallest_cell()
    unit = np.where(shown, sd, np.inf)
    slopes, errors = logistic(
        (x - x.mean(axis=0)) / unit, outcome, np.ones(len(x)), np.zeros(len(names)), 0.1
    )
    ratios = pd.Series(np.where(shown, np.exp(slopes[1:] * per / unit), np.nan), names)
    table = interval_table(ratios, ratios.to_numpy() * errors[1:] * per / unit, "log")
    return table.drop(columns="se").assign(per=np.where(shown, per, np.nan)).rename_axis("feature")


def _cross_validation_plan(data: DataSet, options: Training) -> tuple[int, int]:
    """How many folds and repeats; or none of either, where the split serves."""
    asked = options.folds or options.repeats
    if options.split or (not asked and data.rarer_count * PAPER_SPLIT[TEST] >= ENOUGH_TEST_CASES):
        return 0, 0
    return options.folds or FOLDS, options.repeats or min(
        math.ceil(CASES_TO_SCORE / data.rarer_count), MAX_REPEATS
    )


def _training_and_validation(outcome: Array, among: Array, streams: Streams) -> tuple[Array, Array]:
    """Some people, divided as the paper divides those whom it does not test."""
    part = deal([outcome[among]], PAPER_SPLIT[:TEST], streams("inner split"))
    return among[part == TRAINING], among[part == VALIDATION]


def _check_split(data: DataSet) -> None:
    counts = np.bincount(2 * data.part + data.people.outcome, minlength=2 * len(PARTS)).reshape(-1, 2)
    if counts[TRAINING].min() < MIN_TRAINING_CASES or counts.min() < 2:
        raise InputError(
            f"The split leaves too few of one outcome in a part: it takes {MIN_TRAINING_CASES} for training, "
            "and 2 each for validation and test.",
            f"Use a larger cohort, or {Option('folds', FOLDS)} in place of the split.",
        )


def _cross_validate(
    pipeline: Pipeline, folds: int, streams: Streams, on_fold: Callable[[], object]
) -> tuple[dict[str, Predictions], Slopes]:
    """Everyone's risk from a run of the whole pipeline that saw nobody of their fold; and the slopes."""
    people = pipeline.data.people
    fold_of = deal([people.outcome], np.ones(folds).tolist(), streams("folds"))
    risks: dict[str, Array] = {}
    slopes: dict[str, list[float]] = {}
    for fold in range(folds):
        on_fold()
        own = streams.within(fold)
        run = pipeline.run(
            *_training_and_validation(people.outcome, np.flatnonzero(fold_of != fold), own), own
        )
        for name, tuned in run.learners.items():
            risk = risks.setdefault(name, np.empty(len(fold_of)))
            risk[fold_of == fold] = tuned.model.risk(run.x[fold_of == fold])
            slopes.setdefault(name, []).append(tuned.model.slope)
    predictions = {
        name: Predictions(risk, people.outcome, people.weights, people.rate()) for name, risk in risks.items()
    }
    return predictions, slopes


def _predictors(pipeline: Pipeline, run: PipelineRun, streams: Streams) -> dict[str, RiskPredictor]:
    """Each learner of a run, with what it needs to give reasons and to notice unlike data."""
    data = pipeline.data
    by_month = pipeline.cohort.history.by_month(data.people.rows, data.index_time, data.period.follow_up)
    summary = TrainingSummary.of(ScoredClaims(run.x, *by_month), len(run.inputs.covariates.terms))
    some = run.x[:: 1 + len(run.x) // ROWS_FOR_TYPICAL]
    predictors = {}
    for name, tuned in run.learners.items():
        scorer = tuned.trained.scorer
        typical = (
            np.empty(0) if isinstance(scorer, ClassifierScorer) else scorer.contributions(some).mean(axis=0)
        )
        importances = importance_shares(tuned.trained, run.tuning, streams("shuffling"))
        predictors[name] = RiskPredictor(data.period, run.inputs, tuned.model, importances, typical, summary)
    return predictors


def _run_on_everyone(
    pipeline: Pipeline, streams: Streams, slopes: Slopes | None = None
) -> tuple[PipelineRun, Array]:
    """A run that tests nobody, and the positions of its validation people."""
    outcome = pipeline.data.people.outcome
    training, validation = _training_and_validation(outcome, np.arange(len(outcome)), streams)
    return pipeline.run(training, validation, streams, slopes), validation


def train_on_everyone(
    cohort: StudyCohort, data: DataSet, learner: Learner, options: Training, streams: Streams
) -> RiskPredictor:
    """A predictor alone, for a caller that tests it on other people."""
    pipeline = Pipeline(cohort, data, [learner], options, use_everyone=True)
    (predictor,) = _predictors(pipeline, _run_on_everyone(pipeline, streams)[0], streams).values()
    return predictor


@dataclass(frozen=True, eq=False)
class _Tested:
    """The run whose predictors are kept, and predictions that no run made for people whom it saw."""

    run: PipelineRun
    unselected: Array
    """The positions of the people who had no part in choosing the run's features."""
    tested: Array
    repeats: list[dict[str, Predictions]]
    parts: dict[str, Array]
    """The positions of the people in each part, by its name."""


def _test_on_split(pipeline: Pipeline, streams: Streams) -> _Tested:
    data = pipeline.data
    _check_split(data)
    training, validation, test = (np.flatnonzero(data.part == part) for part in range(len(PARTS)))
    run = pipeline.run(training, validation, streams)
    people = data.test
    predictions = {
        name: Predictions(tuned.model.risk(run.x[test]), people.outcome, people.weights, run.rate)
        for name, tuned in run.learners.items()
    }
    parts = dict(zip(PARTS, (training, validation, test), strict=True))
    return _Tested(run, np.concatenate([validation, test]), test, [predictions], parts)


def _test_by_folds(
    pipeline: Pipeline, folds: int, repeats: int, streams: Streams, on_step: OnStep
) -> _Tested:
    def on_fold() -> None:
        on_step("Cross-validating")

    found = []
    slopes: dict[str, list[float]] = {}
    for repeat in range(repeats):
        predictions, its_slopes = _cross_validate(pipeline, folds, streams.within("repeat", repeat), on_fold)
        found.append(predictions)
        for name, some in its_slopes.items():
            slopes.setdefault(name, []).extend(some)
    on_step("Training on everyone")
    run, validation = _run_on_everyone(pipeline, streams, slopes)
    everyone = np.arange(len(run.x))
    return _Tested(run, validation, everyone, found, {"training": everyone, "test": everyone})


def fit_data_set(
    cohort: StudyCohort,
    data: DataSet,
    learners: Sequence[Learner],
    options: Training,
    streams: Streams,
    on_step: OnStep,
) -> DataSetFits:
    """Train and test every learner on one data set."""
    folds, repeats = _cross_validation_plan(data, options)
    pipeline = Pipeline(cohort, data, learners, options, use_everyone=folds > 0)
    done = (
        _test_by_folds(pipeline, folds, repeats, streams, on_step)
        if folds
        else _test_on_split(pipeline, streams)
    )
    run = done.run
    outcome = data.people.outcome
    # On its own people, whatever the funnel chose would look too strong.
    fresh = undersample(outcome, done.unselected, OTHERS_PER_CASE, streams("odds ratios"))
    odds_ratios = _odds_ratios(run.inputs.names, run.x[fresh], outcome[fresh])
    sizes = {name: (len(who), outcome[who].sum()) for name, who in done.parts.items()}
    tested = data.people.take(done.tested)
    people = cohort.members.people
    groups = at_time(people, group_columns(people.table.frame, options.groups), tested.rows, data.index_time)
    validate = Validator(groups, tested.outcome, tested.weights)
    fits = {
        name: MortalityFit(
            learner=name,
            index_time=data.index_time,
            clock=cohort.clock,
            predictor=predictor,
            threshold=run.rate,
            validation=validate([each[name] for each in done.repeats], folds),
            folds=folds,
            repeats=repeats,
            odds_ratios=odds_ratios,
            funnel=run.stages,
            search=run.learners[name].search,
            sizes=pd.DataFrame.from_dict(sizes, "index", columns=["people", "deaths"]),
            left_out=data.left_out,
            notes=data.notes,
        )
        for name, predictor in _predictors(pipeline, run, streams).items()
    }
    return DataSetFits(data, fits, done.repeats[0])


def _shifted(cohort: StudyCohort, data: DataSet, days: float, streams: Streams) -> DataSet | None:
    """The same data set at another index date, if the data allow it."""
    try:
        return cohort.data_set(data.period.replace(index_time=data.index_time + days), streams)
    except InputError:
        return None


def with_later_year(
    cohort: StudyCohort, trial: DataSetFits, learners: Sequence[Learner], options: Training, streams: Streams
) -> DataSetFits:
    """The fits, with their measures on a period that begins after all the outcomes that they learnt from.

    Where the data hold no later period, the pipeline is run on an earlier one and tested on the fits' own.
    """
    period = trial.data.period
    gap = (period.distance + math.ceil(period.horizon / YEAR)) * YEAR
    earlier: DataSet | None = trial.data
    later = _shifted(cohort, trial.data, gap, streams)
    models = {name: fit.predictor.model for name, fit in trial.fits.items()}
    inputs = trial.best().predictor.inputs
    if later is None:
        earlier = _shifted(cohort, trial.data, -gap, streams)
        later = trial.data
    if earlier is None:
        return trial
    if earlier is not trial.data:
        folds = trial.best().folds
        pipeline = Pipeline(cohort, earlier, learners, options, use_everyone=folds > 0)
        own = streams.within("earlier")
        # The later year's own slopes would tell of the outcomes that it is tested on.
        slopes = _cross_validate(pipeline, folds, own, lambda: None)[1] if folds else None
        run, _ = _run_on_everyone(pipeline, own, slopes)
        models = {name: tuned.model for name, tuned in run.learners.items()}
        inputs = run.inputs
    people = later.people
    x = inputs.values(cohort.members, cohort.history, people.rows, people.ends, later.index_time)
    fits = {}
    for name, fit in trial.fits.items():
        predictions = Predictions(models[name].risk(x), people.outcome, people.weights, earlier.people.rate())
        fits[name] = replace(
            fit, later_year=LaterYear(earlier.index_time, later.index_time, predictions.metrics())
        )
    return replace(trial, fits=fits)
