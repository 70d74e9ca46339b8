"""Mortality prediction.

Two long measurements run alone: `python -m benchmarks.mortality paper` (the paper's size) and
`python -m benchmarks.mortality search` (the default search against 100 of the paper's random candidates).
"""

import resource
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pandas as pd

import scenarios
from benchmarks._timing import cpu_seconds
from estimators import claims_features, compare_mortality, fit_mortality
from estimators.mortality.cohort import StudyCohort
from estimators.mortality.estimator import compare
from estimators.mortality.history import History
from estimators.mortality.members import Members
from estimators.mortality.options import YEAR, StudyPeriod, Training
from sim.core.streams import Streams

PAPER_PEOPLE = 373_077
PERIODS = [(back, ahead) for back in range(1, 6) for ahead in range(6 - back)]


def _tables(people: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    tables = scenarios.simulate("elderly-mortality", set={"cohort.people": people, "further_test_people": 0})
    return tables["events"], tables["people"]


def _predict(scale: int) -> Callable[[], object]:
    return partial(fit_mortality(*_tables(10_000), rng=1).predict, *_tables(10_000 * scale))


CASES: dict[str, Callable[[int], Callable[[], object]]] = {
    "fit_mortality": lambda scale: partial(fit_mortality, *_tables(10_000 * scale), rng=1),
    "compare_mortality": lambda scale: partial(
        compare_mortality, *_tables(5_000 * scale), years=2, workers=1, rng=1
    ),
    "claims_features": lambda scale: partial(claims_features, *_tables(10_000 * scale), 730, 2),
    "MortalityFit.predict": _predict,
}


def _with_pandas(events: pd.DataFrame, years: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Kinds are pivoted. Codes stay long, which favours pandas: their pivot would not fit in memory."""
    inside = events[events["time"] < years * YEAR]
    inside = inside.assign(year=years - inside["time"] // YEAR)
    kinds = inside.groupby(["id", "year", "kind"], observed=True)["cost"].agg(["size", "sum"])
    codes = inside.groupby(["id", "year", "kind", "code"], observed=True)["cost"].agg(["size", "sum"])
    return kinds.unstack(["year", "kind"], fill_value=0), codes


def peers() -> Iterator[tuple[str, str, float, float]]:
    events, people = _tables(40_000)
    claims_features(events[:100], people, YEAR)
    theirs = {years: cpu_seconds(partial(_with_pandas, events, years)) for years in range(1, 6)}

    def ours(follow_ups: list[int]) -> None:
        history = History.read(events, Members.read(people)).by_person()
        for years in follow_ups:
            history.windows(np.arange(len(people)), np.full(len(people), years * YEAR), years)

    peer, every = "pandas group-by and pivot", [back for back, _ in PERIODS]
    yield (
        "features of 15 data sets",
        peer,
        cpu_seconds(partial(ours, every)),
        sum(theirs[back] for back in every),
    )
    for years in (1, 5):
        yield (
            f"features of one data set, follow-up {years}",
            peer,
            cpu_seconds(partial(ours, [years])),
            theirs[years],
        )


def paper() -> None:
    """The simulation, and one design's 15 data sets with three learners, on two threads."""
    start = time.perf_counter()
    events, people = _tables(PAPER_PEOPLE)
    print(f"{len(people):,} people and {len(events):,} claims in {time.perf_counter() - start:.0f} s")
    table = compare_mortality(events, people, years=5, designs=["prospective"], workers=2, rng=1).table()
    accuracy = table[table["measure"] == "balanced_accuracy"]
    print(accuracy.pivot(index=["follow_up", "distance"], columns="learner", values="estimate").round(3))
    ratios = table["estimate"][table["measure"] == "calibration_ratio"]
    print(f"Predicted over observed deaths: {ratios.min():.3f} to {ratios.max():.3f}")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(
        f"{time.perf_counter() - start:.0f} s, {time.process_time():.0f} CPU s, {peak / 1e9:.2f} GB at most"
    )


def search() -> None:
    """Both searches on the same features. A cohort of 30,000 trains, and 60,000 more sharpen the test."""
    options, streams = Training(split=(0.7 / 3, 0.2 / 3, 2.1 / 3)), Streams(1)
    cohort = StudyCohort.read(*_tables(90_000), options, streams)
    periods = [StudyPeriod(index_time=2 * YEAR, follow_up=2)]
    for learner in ("logistic", "forest", "xgboost"):
        found = []
        for candidates in (None, 100):
            start = time.process_time()
            done = compare(cohort, periods, [learner], options.replace(search=candidates), streams)
            found.append(done.trials["prospective", 2, 0].predictions[learner])
            area, spent = found[-1].influence("auc")[0], time.process_time() - start
            print(f"{learner}, search={candidates}: AUC {area:.4f} in {spent:.1f} CPU s", flush=True)
        print("  default minus random: {:+.4f} (SE {:.4f})".format(*found[0].minus(found[1], "auc")))


if __name__ == "__main__":
    {"paper": paper, "search": search}[sys.argv[1]]()
