"""The public functions: one fit, a comparison of many, and the features themselves."""

import datetime
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from threadpoolctl import threadpool_limits

from estimators.mortality.cohort import DataSet, StudyCohort
from estimators.mortality.history import MEASURES, History
from estimators.mortality.learners import Learner, name_of
from estimators.mortality.members import Members
from estimators.mortality.options import DESIGNS, LEARNERS, YEAR, Key, StudyPeriod, Training, WindowDesign
from estimators.mortality.result import MortalityFit
from estimators.mortality.trials import DataSetFits, OnStep, fit_data_set, with_later_year
from sim.core.clock import Clock
from sim.core.errors import InputError
from sim.core.streams import RngLike, Streams, as_streams

# Each data set in hand holds its own features, so memory grows with the threads.
MAX_THREADS = 8
PAPER_YEARS = 5


def _silent(step: str) -> None:
    """Report no progress."""


@dataclass(frozen=True, eq=False, repr=False)
class MortalityComparison:
    """Learners on data sets of one cohort. `trials` is keyed by (design, follow-up, distance)."""

    cohort: StudyCohort
    trials: dict[Key, DataSetFits]

    def table(self) -> pd.DataFrame:
        """A row for each design, follow-up, distance, learner and measure."""
        tables = {
            (*key, name): fit.table for key, trial in self.trials.items() for name, fit in trial.fits.items()
        }
        return pd.concat(tables, names=["design", "follow_up", "distance", "learner"]).reset_index()


@contextmanager
def on_one_thread(options: Training) -> Iterator[None]:
    """Keep the libraries to one thread each, so that results do not depend on the machine."""
    from sklearn.exceptions import ConvergenceWarning

    with threadpool_limits(1), warnings.catch_warnings():
        if options.search:
            # The paper's search stops logistic regressions early on purpose.
            warnings.simplefilter("ignore", ConvergenceWarning)
        yield


def _streams_of(period: StudyPeriod, streams: Streams) -> Streams:
    return streams.within("mortality", period.follow_up, period.distance)


def compare(
    cohort: StudyCohort,
    periods: Sequence[StudyPeriod],
    learners: Sequence[Learner],
    options: Training,
    streams: Streams,
    workers: int | None = 1,
    on_step: OnStep = _silent,
) -> MortalityComparison:
    """Run every period, a thread each. A period that the data cannot serve is refused before any training."""
    names = [name_of(learner) for learner in learners]
    if not names or len(set(names)) < len(names):
        raise InputError("there is none, or one is named twice.", "Name each learner once.", key="learner")
    data_sets = [cohort.data_set(period, _streams_of(period, streams)) for period in periods]

    def fit(data: DataSet, report: OnStep) -> DataSetFits:
        return fit_data_set(cohort, data, learners, options, _streams_of(data.period, streams), report)

    threads = min(workers or os.cpu_count() or 1, MAX_THREADS, len(data_sets))
    pool = ThreadPoolExecutor(threads)
    trials = []
    with on_one_thread(options):
        try:
            started = []
            if threads > 1:
                # A thread does not inherit the `min_cell` that is in force.
                started = [pool.submit(copy_context().run, fit, data, _silent) for data in data_sets]
            for number, data in enumerate(data_sets):
                on_step(f"Training on data set {number + 1} of {len(data_sets)}")
                trials.append(started[number].result() if started else fit(data, on_step))
        finally:
            pool.shutdown(cancel_futures=True)
    return MortalityComparison(cohort, {trial.data.period.key: trial for trial in trials})


def fit_period(
    cohort: StudyCohort,
    period: StudyPeriod,
    learners: Sequence[Learner],
    options: Training,
    streams: Streams,
    on_step: OnStep = _silent,
) -> DataSetFits:
    """Every learner's fit for one period. A prospective one is also tested on any later year."""
    (trial,) = compare(cohort, [period], learners, options, streams, 1, on_step).trials.values()
    if period.design != "prospective":
        return trial
    on_step("Testing on a later year")
    with on_one_thread(options):
        return with_later_year(cohort, trial, learners, options, _streams_of(period, streams))


def paper_periods(
    cohort: StudyCohort, years: int | None, designs: Sequence[WindowDesign], like: StudyPeriod | None = None
) -> list[StudyPeriod]:
    """Every follow-up and distance that sum to `years` at most, with the outcome and horizon of `like`."""
    like = (like or StudyPeriod()).replace(follow_up=1, distance=0)
    start = cohort.start()
    if years is None:
        years = int(np.clip((cohort.latest_index(like) + 1 - start) // YEAR, 1, PAPER_YEARS))
    StudyPeriod.parse({"follow_up": years}, "years")
    return [
        like.replace(index_time=start + back * YEAR, follow_up=back, distance=ahead, design=design)
        for design in designs
        for back in range(1, years + 1)
        for ahead in range(years + 1 - back)
    ]


def fit_mortality(
    events: pd.DataFrame,
    people: pd.DataFrame,
    *,
    index_time: float | datetime.date | None = None,
    follow_up: int = 1,
    distance: int = 0,
    horizon: int = YEAR,
    outcome: str | Mapping[str, Any] = "death",
    learner: Learner = "xgboost",
    design: WindowDesign = "prospective",
    covariates: str | None = None,
    features: int = 30,
    shortlist: Sequence[str] = (),
    search: int | None = None,
    split: Sequence[float] | None = None,
    folds: int | None = None,
    repeats: int | None = None,
    groups: Sequence[str] = (),
    complete_until: float | datetime.date | None = None,
    clock: Clock | None = None,
    rng: RngLike = None,
) -> MortalityFit:
    """Predict who dies, or has another outcome, from the claims before an index date.

    Args:
        events: `id`, `time` in days, and optionally `kind`, `cost` and `code`.
        people: `id`, `exit`, `died` or `death`, and optionally `entry` and covariates. `age` is at entry.
        index_time: The day or date on which the windows end. By default, the latest that the data allow.
        follow_up: Years of claims before `index_time`.
        distance: Years from `index_time` to the start of the target period.
        horizon: The length of the target period, in days.
        outcome: "death"; a kind of claim, such as "admission"; or a net cost, such as "cost > 5000".
        learner: "logistic", "forest", "xgboost", or a scikit-learn classifier.
        design: "death_anchored" counts back from the date of death, as the paper does, for comparison.
        covariates: A formula. By default, whichever of `age`, `sex`, `male` and `hardship` are there.
        features: How many the funnel keeps.
        shortlist: Kinds and codes that join the covariates in the funnel's first stage.
        search: How many of the paper's random candidates to try, in place of the small default search.
        split: The shares of people for training, validation and test, such as the paper's (0.7, 0.2, 0.1).
        folds: Cross-validate in this many. By default 5, where the paper's test split would be too small.
        repeats: How many times to cross-validate. By default 1 to 4: the fewer the cases, the more.
        groups: Columns of `people` by which the predictor is also judged, besides age and sex.
        complete_until: The last day or date up to which outcomes are all reported. By default it is found.
        clock: The date of day 0, if the times stand for dates.
        rng: A seed, a generator or `Streams`.
    """
    clock = clock or Clock()
    period = StudyPeriod.parse(
        {
            "index_time": None if index_time is None else clock.time_of(index_time),
            "follow_up": follow_up,
            "distance": distance,
            "horizon": horizon,
            "outcome": outcome,
            "design": design,
        }
    )
    options = Training.parse(
        {
            "covariates": covariates,
            "features": features,
            "shortlist": shortlist,
            "search": search,
            "split": split,
            "folds": folds,
            "repeats": repeats,
            "groups": groups,
        }
    )
    name = name_of(learner)
    streams = as_streams(rng)
    last_day = None if complete_until is None else clock.time_of(complete_until)
    cohort = StudyCohort.read(events, people, options, streams, clock, last_day)
    fit = fit_period(cohort, period, [learner], options, streams).fits[name]
    if design == "prospective":
        return fit
    beside = fit_period(cohort, period.replace(design="prospective"), [learner], options, streams)
    return replace(fit, prospective=beside.fits[name])


def compare_mortality(
    events: pd.DataFrame,
    people: pd.DataFrame,
    *,
    years: int | None = None,
    learners: Sequence[Learner] = tuple(LEARNERS),
    designs: Sequence[WindowDesign] = tuple(DESIGNS),
    workers: int | None = None,
    complete_until: float | None = None,
    rng: RngLike = None,
    **training: object,
) -> MortalityComparison:
    """The paper's study: each learner on each follow-up and distance, all with the paper's split.

    Args:
        events, people, complete_until, rng: As for `fit_mortality`.
        years: The largest sum of follow-up and distance. By default as many as fit, up to the paper's 5.
        learners: Names, or scikit-learn classifiers.
        designs: "prospective", "death_anchored" or both.
        workers: How many threads to use. By default one for each core.
        training: `covariates`, `features`, `shortlist`, `search`, `split`, `folds`, `repeats` and `groups`.
    """
    options = Training.parse(training).as_in_paper()
    streams = as_streams(rng)
    cohort = StudyCohort.read(events, people, options, streams, complete_until=complete_until)
    return compare(cohort, paper_periods(cohort, years, designs), learners, options, streams, workers)


def claims_features(
    events: pd.DataFrame, people: pd.DataFrame, index_time: float, follow_up: int = 1
) -> tuple[sparse.csr_array, pd.DataFrame]:
    """Counts and costs with a row for each person, in their order; and a table of the columns.

    The table has the `kind`, `code`, `measure` and `year` (1 is the latest) of each column.

    Args:
        events, people: As for `fit_mortality`.
        index_time: The day on which the windows end.
        follow_up: Years of claims before it.
    """
    period = StudyPeriod.parse({"index_time": index_time, "follow_up": follow_up})
    years = period.follow_up
    members = Members.read(people)
    history = History.read(events, members).by_person()
    matrix = history.windows(np.arange(len(members)), np.full(len(members), period.index_time), years)
    used = np.flatnonzero(np.bincount(matrix.indices))
    items = history.items_of(used, years)
    columns = {
        "kind": history.kinds[items],
        "code": history.codes[items],
        "measure": np.array(MEASURES)[used % 2],
        "year": used // 2 % years + 1,
    }
    return matrix[:, used], pd.DataFrame(columns)
