"""The public functions: one fit, a comparison of many, and the features themselves."""

import os
import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

from estimators.core.tables import People
from estimators.mortality.cohort import StudyCohort
from estimators.mortality.history import MEASURES, History
from estimators.mortality.learners import Learner, name_of
from estimators.mortality.options import DESIGNS, LEARNERS, YEAR, Key, StudyPeriod, Training, WindowDesign
from estimators.mortality.pipeline import DataSetFits, run_trial
from estimators.mortality.predictor import MortalityFit
from sim.core.errors import InputError
from sim.core.streams import RngLike, Streams, as_streams

# Each data set in hand holds its own features, so memory grows with the threads.
MAX_THREADS = 8


@dataclass(frozen=True, eq=False, repr=False)
class MortalityComparison:
    """Learners on data sets that share one split. `trials` is keyed by (design, follow-up, distance)."""

    cohort: StudyCohort
    trials: dict[Key, DataSetFits]

    def table(self) -> pd.DataFrame:
        """A row for each design, follow-up, distance, learner and measure."""
        tables = {
            (*key, name): fit.table for key, trial in self.trials.items() for name, fit in trial.fits.items()
        }
        return pd.concat(tables, names=["design", "follow_up", "distance", "learner"]).reset_index()


def compare(
    cohort: StudyCohort,
    periods: Sequence[StudyPeriod],
    learners: Sequence[Learner],
    options: Training,
    streams: Streams,
    workers: int | None = 1,
) -> MortalityComparison:
    """Run every period, a thread each. A period that the data cannot serve is refused before any training."""
    names = [name_of(learner) for learner in learners]
    if not names or len(set(names)) < len(names):
        raise InputError("Give at least one learner, and no two of the same name.")
    own = [streams.within("mortality", period.follow_up, period.distance) for period in periods]
    data_sets = [cohort.data_set(period, mine) for period, mine in zip(periods, own, strict=True)]
    pool = ThreadPoolExecutor(min(workers or os.cpu_count() or 1, MAX_THREADS))
    with threadpool_limits(1), warnings.catch_warnings():
        if options.search:
            # The paper's search stops logistic regressions early on purpose, and tries tiny samples.
            warnings.simplefilter("ignore", ConvergenceWarning)
        try:
            trials = list(pool.map(lambda d, s: run_trial(cohort, d, learners, options, s), data_sets, own))
        finally:
            pool.shutdown(cancel_futures=True)
    keys = [(period.design, period.follow_up, period.distance) for period in periods]
    return MortalityComparison(cohort, dict(zip(keys, trials, strict=True)))


def paper_periods(
    cohort: StudyCohort, years: int | None, designs: Sequence[WindowDesign]
) -> list[StudyPeriod]:
    """Every follow-up and distance that sum to `years` at most, with windows that open when the data do."""
    start = cohort.start()
    if years is None:
        years = int(np.clip((cohort.latest_index(1, 0) + 1 - start) // YEAR, 1, 5))
    StudyPeriod.parse({"follow_up": years}, "years")
    return [
        StudyPeriod.parse(
            {"index_time": start + back * YEAR, "follow_up": back, "distance": ahead, "design": design}
        )
        for design in designs
        for back in range(1, years + 1)
        for ahead in range(years + 1 - back)
    ]


def fit_mortality(
    events: pd.DataFrame,
    people: pd.DataFrame,
    *,
    index_time: float | None = None,
    follow_up: int = 1,
    distance: int = 0,
    learner: Learner = "xgboost",
    design: WindowDesign = "prospective",
    covariates: str | None = None,
    features: int = 30,
    shortlist: Sequence[str] = (),
    search: int | None = None,
    split: Sequence[float] = (0.7, 0.2, 0.1),
    rng: RngLike = None,
) -> MortalityFit:
    """Predict who dies in a year from the claims before it.

    Args:
        events: `id`, `time` in days, and optionally `kind`, `cost` and `code`.
        people: `id`, `exit`, `died`, and optionally `entry` and covariates. `age` is the age at entry.
        index_time: The day on which the windows end. By default, the latest that the data allow.
        follow_up: Years of claims before `index_time`.
        distance: Years from `index_time` to the start of the target year.
        learner: "logistic", "forest", "xgboost", or a scikit-learn classifier.
        design: "death_anchored" counts back from the date of death, as the paper does, for comparison.
        covariates: A formula. By default, every further column of `people` that is fit for it.
        features: How many the funnel keeps.
        shortlist: Kinds and codes that join the covariates in the funnel's first stage.
        search: How many of the paper's random candidates to try, in place of the small default search.
        split: The shares of people for training, validation and test.
    """
    when = StudyPeriod.parse(
        {"index_time": index_time, "follow_up": follow_up, "distance": distance, "design": design}
    )
    options = Training.parse(
        {
            "covariates": covariates,
            "features": features,
            "shortlist": shortlist,
            "search": search,
            "split": split,
        }
    )
    name, streams = name_of(learner), as_streams(rng)
    periods = [when] if design == "prospective" else [when, when.replace(design="prospective")]
    done = compare(StudyCohort.read(events, people, options, streams), periods, [learner], options, streams)
    fit, *beside = (trial.fits[name] for trial in done.trials.values())
    return replace(fit, prospective=beside[0]) if beside else fit


def compare_mortality(
    events: pd.DataFrame,
    people: pd.DataFrame,
    *,
    years: int | None = None,
    learners: Sequence[Learner] = tuple(LEARNERS),
    designs: Sequence[WindowDesign] = tuple(DESIGNS),
    workers: int | None = None,
    rng: RngLike = None,
    **training: object,
) -> MortalityComparison:
    """The paper's study: each learner on each follow-up and distance that sum to `years` at most.

    `years` is by default as many as the data hold, up to the paper's 5, which give 15 data sets a design.
    `training` takes `covariates`, `features`, `shortlist`, `search` and `split`, as `fit_mortality` does.
    """
    options, streams = Training.parse(training), as_streams(rng)
    cohort = StudyCohort.read(events, people, options, streams)
    return compare(cohort, paper_periods(cohort, years, designs), learners, options, streams, workers)


def claims_features(
    events: pd.DataFrame, people: pd.DataFrame, index_time: float, follow_up: int = 1
) -> tuple[sparse.csr_array, pd.DataFrame]:
    """Counts and costs in the years before `index_time`, with a row for each of `people`, in their order.

    The table has the `kind`, `code`, `measure` and `year` (1 is the latest) of each column.
    """
    when, everyone = (
        StudyPeriod.parse({"index_time": index_time, "follow_up": follow_up}),
        People.read(people),
    )
    history, years = History.read(events, everyone), when.follow_up
    matrix = history.windows(np.arange(len(everyone)), np.full(len(everyone), when.index_time), years)
    used = np.flatnonzero(np.bincount(matrix.indices))
    items = history.items_of(used, years)
    columns = {
        "kind": history.kinds[items],
        "code": history.codes[items],
        "measure": np.array(MEASURES)[used % 2],
    }
    return matrix[:, used], pd.DataFrame(columns | {"year": used // 2 % years + 1})
