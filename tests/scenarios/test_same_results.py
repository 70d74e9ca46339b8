"""results.csv is the same, byte for byte, wherever a study runs and however often it is stopped."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from functools import partial

import psutil
import pytest
from distributed import Client

pytestmark = pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")

METHODS = """
import time
import numpy as np

def sample(rng, n):
    time.sleep(0.02)
    return rng.exponential(size=n)

def mean(x):
    return x.mean(), np.sqrt(x @ x / len(x) - x.mean() ** 2) / np.sqrt(len(x))

def fragile(x):
    if x[0] > 2:
        raise ValueError("too large")
    return np.median(x) / np.log(2)
"""
SCRIPT = """
import json, sys
import scenarios
from own_methods import fragile, mean, sample

methods = {"mean": mean, "median": fragile}
study = scenarios.Study(generate=sample, truth=1, grid={"n": [9, 50_000]}, methods=methods, replications=100)
scenarios.run(study, progress=True, **json.loads(sys.argv[1]))
"""


def until(condition):
    deadline = time.monotonic() + 240
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("user")
    (folder / "own_methods.py").write_text(METHODS)
    (folder / "study.py").write_text(SCRIPT)
    return folder


@pytest.fixture
def start():
    def stop(process):
        process.terminate()
        process.wait()

    def launch(folder, *words, **options):
        # A job in the background would pass on its deafness to Ctrl-C.
        hear = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
        process = subprocess.Popen(
            [sys.executable, *words], cwd=folder, text=True, preexec_fn=hear, **options
        )
        stack.callback(stop, process)
        return process

    with ExitStack() as stack:
        yield launch


def arguments(out, **options):
    return "study.py", json.dumps({"out": out, **options})


def saved(home, out):
    return len(list((home / out).rglob("*.parquet")))


def results(home, out):
    return [(home / out / f"{name}.csv").read_bytes() for name in ("results", "estimates", "failures")]


@pytest.fixture(scope="module")
def expected(home):
    threads = os.environ | {"OPENBLAS_NUM_THREADS": "2"}
    subprocess.run([sys.executable, *arguments("one", workers=1)], cwd=home, check=True, env=threads)
    return results(home, "one")


def test_two_workers(home, start, expected):
    assert start(home, *arguments("two", workers=2)).wait() == 0
    assert results(home, "two") == expected


def test_killed_three_times_and_resumed(home, start, expected):
    for how, workers in ((signal.SIGKILL, 1), (signal.SIGINT, 2), (signal.SIGKILL, 2)):
        before, run = saved(home, "killed"), start(home, *arguments("killed", workers=workers))
        until(lambda before=before: saved(home, "killed") >= before + 3)
        children = psutil.Process(run.pid).children()
        run.send_signal(how)
        assert run.wait() != 0
        until(lambda children=children: not any(map(alive, children)))
    last = start(home, *arguments("killed", workers=1), stderr=subprocess.PIPE)
    assert "saved by an earlier run" in last.communicate()[1]
    assert results(home, "killed") == expected


def alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_dask_cluster_that_loses_a_worker(home, start, expected, tmp_path):
    # The cluster runs in another folder, where the user's module is not.
    private = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
    card = tmp_path / "scheduler.json"
    start(tmp_path, "-m", "distributed.cli.dask_scheduler", *private, "--port", "0", "--scheduler-file", card)
    until(lambda: card.exists() and card.read_text("utf-8").endswith("}"))
    address = json.loads(card.read_text("utf-8"))["address"]
    worker = "-m", "distributed.cli.dask_worker", address, *private, "--nthreads", "1"
    doomed, _ = start(tmp_path, *worker, "--no-nanny"), start(tmp_path, *worker)
    with Client(address) as client:
        client.wait_for_workers(2, timeout=240)
    run = start(home, *arguments("dask", scheduler=address))
    until(lambda: psutil.Process(doomed.pid).children() and saved(home, "dask") >= 3)
    assert not [port for port in psutil.Process(run.pid).net_connections() if port.status == "LISTEN"]
    assert not (home / "dask" / "results.csv").exists()
    doomed.kill()
    assert run.wait() == 0
    assert results(home, "dask") == expected
