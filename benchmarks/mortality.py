"""Mortality prediction.

Three long measurements run alone, as `python -m benchmarks.mortality NAME`: `paper` (the paper's size),
`million` (scoring a million members), and `search` (the default search against the paper's random one).
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier

import scenarios
from benchmarks._timing import cpu_seconds
from estimators import claims_features, compare_mortality, fit_mortality
from estimators.mortality.cohort import StudyCohort
from estimators.mortality.estimator import compare
from estimators.mortality.history import History
from estimators.mortality.learners import LabelledRows, train
from estimators.mortality.members import Members
from estimators.mortality.options import LEARNERS, YEAR, StudyPeriod, Training
from sim.core.streams import Streams

PAPER_PEOPLE = 373_077
PERIODS = [(back, ahead) for back in range(1, 6) for ahead in range(6 - back)]


def _tables(people: int, days: int = 2190, seed: int = 1) -> tuple[pd.DataFrame, pd.DataFrame]:
    changes = {"cohort.people": people, "cohort.follow_up": days, "further_test_people": 0}
    tables = scenarios.simulate("elderly-mortality", set=changes, seed=seed)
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
    yield "a forest of 200 trees, 7,000 people", "scikit-learn", *_forests(events, people)


def _forests(events: pd.DataFrame, people: pd.DataFrame) -> tuple[float, float]:
    matrix, columns = claims_features(events, people, YEAR)
    x = matrix[:7000, np.flatnonzero(columns["code"] == "")].toarray()
    died = people["died"].to_numpy(bool)[:7000]
    settings = {"n_estimators": 200, "max_samples": 0.5, "min_samples_leaf": 17}
    train("forest", LabelledRows(x[:100], died[:100]), settings, 0)
    ours = cpu_seconds(lambda: train("forest", LabelledRows(x, died), settings, 0))
    return ours, cpu_seconds(lambda: RandomForestClassifier(**settings).fit(x, died))


def _gigabytes(usage: resource.struct_rusage) -> float:
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def _write_million(folder: Path) -> None:
    """Dated files of a million members, with the claims in order of date, and a predictor of each kind."""
    start = np.datetime64("2020-01-01")
    events, people = _tables(1_000_000, days=1260, seed=2)
    events["time"] = start + events["time"].to_numpy().astype("timedelta64[D]")
    events.take(np.argsort(events["time"].to_numpy(), kind="stable")).to_parquet(
        folder / "events.parquet", index=False
    )
    for column in ("entry", "exit"):
        people[column] = start + people[column].to_numpy().astype("timedelta64[D]")
    people.to_parquet(folder / "people.parquet")
    print(f"{len(people):,} people and {len(events):,} claims", flush=True)
    training = _tables(40_000, days=1095)
    for learner in LEARNERS:
        fit = fit_mortality(*training, index_time=730, follow_up=2, learner=learner, rng=1)
        fit.save(folder / learner)


def million() -> None:
    """`truthbed predict` on Parquet files, with the reasons and the validation."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # In a process of its own, since a child starts with its parent's peak of memory.
        with ProcessPoolExecutor(1) as pool:
            pool.submit(_write_million, folder).result()
        for learner in LEARNERS:
            files = ["events.parquet", "--people", "people.parquet", "--index-time", "2022-01-01"]
            command = [sys.executable, "-m", "run_scenario", "predict", learner, *files]
            usage = os.wait4(subprocess.Popen(command, cwd=folder).pid, 0)[2]
            print(
                f"{learner}: {usage.ru_utime + usage.ru_stime:.0f} CPU s, {_gigabytes(usage):.2f} GB",
                flush=True,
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
    peak = _gigabytes(resource.getrusage(resource.RUSAGE_SELF))
    print(f"{time.perf_counter() - start:.0f} s, {time.process_time():.0f} CPU s, {peak:.2f} GB at most")


def search() -> None:
    """Both searches on the same features. A cohort of 30,000 trains, and 60,000 more sharpen the test."""
    options, streams = Training(split=(0.7 / 3, 0.2 / 3, 2.1 / 3)), Streams(1)
    cohort = StudyCohort.read(*_tables(90_000), options, streams)
    periods = [StudyPeriod(index_time=2 * YEAR, follow_up=2)]
    for learner in LEARNERS:
        found = []
        for candidates in (None, 100):
            start = time.process_time()
            done = compare(cohort, periods, [learner], options.replace(search=candidates), streams)
            found.append(done.trials["prospective", 2, 0].predictions[learner])
            area, spent = found[-1].influence("auc")[0], time.process_time() - start
            print(f"{learner}, search={candidates}: AUC {area:.4f} in {spent:.1f} CPU s", flush=True)
        print("  default minus random: {:+.4f} (SE {:.4f})".format(*found[0].minus(found[1], "auc")))


if __name__ == "__main__":
    {"paper": paper, "million": million, "search": search}[sys.argv[1]]()
