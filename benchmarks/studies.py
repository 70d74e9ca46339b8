"""Studies, the runner and the strategies.

Four long measurements run alone, on a quiet machine, as `python -m benchmarks.studies NAME`: `workers` (two
workers against one on copd-recovery as it ships), `simdesign` (100,000 small replications, against R's
SimDesign), `scale` (the same, saved and reported) and `export FORMAT`.
"""

import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from hypothesis import HealthCheck, given, settings

import scenarios
from benchmarks._timing import cpu_seconds
from scenarios.execution.runner import Runner
from sim import strategies

PEERS = Path(__file__).with_name("peers")


def _sample(rng: np.random.Generator) -> np.ndarray:
    return rng.normal(size=20)


def _mean(x: np.ndarray) -> tuple[float, float]:
    return x.mean(), x.std(ddof=1) / 20**0.5


def _study(replications: int) -> scenarios.Study:
    return scenarios.Study(generate=_sample, truth=0, methods={"mean": _mean}, replications=replications)


def _estimates(replications: int) -> pd.DataFrame:
    rng, rows = np.random.default_rng(1), 3 * replications
    labels = {"replication": np.arange(rows) // 3, "method": np.tile(["a", "b", "c"], replications)}
    return pd.DataFrame(labels | {"estimate": rng.normal(1, 1, rows), "se": rng.uniform(0.9, 1.1, rows)})


def _saved(scenario: object, workers: int = 1) -> None:
    with tempfile.TemporaryDirectory() as out:
        scenarios.run(scenario, out=out, workers=workers)


def _nothing(replications: int) -> None:
    with Runner(1, workers=1) as runner:
        runner.replicate("nothing", lambda streams: {"x": 1.0}, replications)


def _drawing(strategy: object, scale: int) -> Callable[[], object]:
    quiet = settings(
        max_examples=100 * scale, deadline=None, database=None, suppress_health_check=list(HealthCheck)
    )
    return quiet(given(strategy)(lambda case: None))


CASES: dict[str, Callable[[int], Callable[[], object]]] = {
    "Runner.replicate": lambda scale: partial(_nothing, 10_000 * scale),
    "run(Study), saved and reported": lambda scale: partial(_saved, _study(2_000 * scale)),
    "performance": lambda scale: partial(scenarios.performance, _estimates(1_000 * scale), 1),
    "run(Estimates)": lambda scale: partial(
        _saved, scenarios.Estimates(table=_estimates(1_000 * scale), truth=1)
    ),
    "rerun": lambda scale: partial(scenarios.rerun, _study(2_000 * scale), 7),
} | {
    f"strategies.{name}": partial(_drawing, getattr(strategies, name)())
    for name in (
        "phase_types",
        "stay_tables",
        "cohort_models",
        "cohort_tables",
        "joint_models",
        "joint_tables",
        "networks",
    )
}


def _in_r(peer: str, table: pd.DataFrame) -> float | None:
    """The peer's CPU seconds, if R has it."""
    if not shutil.which("Rscript"):
        return None
    command = ["Rscript", PEERS / "studies.R", peer]
    done = subprocess.run(command, input=table.to_csv(index=False), capture_output=True, text=True)
    return None if done.returncode else float(done.stdout.split()[-1])


def _small_replications(replications: int = 100_000) -> object:
    return scenarios.run(_study(replications), workers=1)


def peers() -> Iterator[tuple[str, str, float, float]]:
    """The same work in rsimsum and SimDesign, where R has them. Each side is timed after a first call."""
    table = _estimates(1_000)
    if seconds := _in_r("rsimsum", table):
        measures = partial(scenarios.performance, table, 1)
        measures()
        yield "measures of 3 methods over 1,000 replications", "rsimsum", cpu_seconds(measures), seconds
    if seconds := _in_r("SimDesign", table):
        _small_replications(100)
        yield "a study of 100,000 small replications", "SimDesign", cpu_seconds(_small_replications), seconds


def _own_functions(replications: int = 100_000) -> None:
    rng = np.random.default_rng(1)
    for _ in range(replications):
        _mean(_sample(rng))


def simdesign(rounds: int = 5) -> None:
    """100,000 small replications on each side in turn, and the study's own functions in a bare loop."""
    _small_replications(100)
    ratios = []
    for _ in range(rounds):
        theirs = _in_r("SimDesign", _estimates(1))
        if theirs is None:
            sys.exit("This needs Rscript on the PATH, with SimDesign.")
        ours, bare = cpu_seconds(_small_replications), cpu_seconds(_own_functions)
        ratios.append(theirs / ours)
        print(f"SimDesign {theirs:.2f} CPU s, Truthbed {ours:.2f}, of which the study's functions {bare:.2f}")
    print(f"{np.median(ratios):.2f} times as fast (from {min(ratios):.2f} to {max(ratios):.2f})")


def workers() -> None:
    """Wall time of the whole command, report included. A short run first fills the cache of kernels."""
    seconds = {}
    for count, options in ((0, ["--replications=2"]), (1, []), (2, [])):
        with tempfile.TemporaryDirectory() as out:
            command = [
                sys.executable,
                "-m",
                "run_scenario",
                "copd-recovery",
                "--out",
                out,
                *options,
            ]
            started = time.perf_counter()
            subprocess.run([*command, "--workers", str(count or 1)], check=bool(count), capture_output=True)
            seconds[count] = time.perf_counter() - started
    print(
        f"one worker {seconds[1]:.1f} s, two {seconds[2]:.1f} s: {seconds[1] / seconds[2]:.2f} times as fast"
    )


def export(claims: int = 10_000_000) -> None:
    """One format a run, as the peak of memory is the process's: `export meds` or `export omop`."""
    scenario = scenarios.load("elderly-mortality")
    people = claims // 78
    tables = scenarios.simulate(scenario, set={"cohort.people": people, "further_test_people": 0})
    with tempfile.TemporaryDirectory() as out:
        started = time.process_time()
        scenarios.export_tables(tables, out, sys.argv[2])
        seconds = time.process_time() - started
    print(f"{len(tables['events']):,} claims as {sys.argv[2]}: {seconds:.1f} CPU s; peak {_peak():.0f} MB")


def _peak() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def scale(replications: int = 100_000) -> None:
    bare, whole = (
        cpu_seconds(partial(_nothing, replications)),
        cpu_seconds(partial(_saved, _study(replications))),
    )
    print(f"the runner alone: {1000 * bare / replications:.3f} CPU ms a replication")
    print(f"a whole study, saved and reported: {1000 * whole / replications:.3f} ms; peak {_peak():.0f} MB")


if __name__ == "__main__":
    {"workers": workers, "simdesign": simdesign, "scale": scale, "export": export}[sys.argv[1]]()
