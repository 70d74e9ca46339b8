import errno
import gc
import os
import re
import shutil
import socket
import subprocess
import threading
import time
from collections import deque
from dataclasses import replace

import dask
import numpy as np
import pandas as pd
import psutil
import pyarrow.parquet as pq
import pytest
from distributed import LocalCluster, Security
from scipy import stats
from threadpoolctl import threadpool_info, threadpool_limits

from scenarios.execution import processes, workers
from scenarios.execution import runner as running
from scenarios.execution.fingerprint import fingerprint
from scenarios.execution.folder import Folder
from scenarios.execution.identity import Identity
from scenarios.execution.progress import Cancelled, Progress
from scenarios.execution.runner import Runner
from sim.core.disclosure import smallest_cell
from sim.core.errors import InputError
from sim.core.streams import Streams


def draw(streams):
    if streams.replication % 10 == 7:
        raise ValueError("seven")
    return {"x": streams("x").normal(size=2), "label": ["a", np.nan], "count": streams.replication}


def replicate(task, count, folder=None, **options):
    with Runner(
        1, **{"workers": 1} | options, folder=folder and Folder(folder, Identity({"kind": "test"}))
    ) as runner:
        return runner.replicate("test", task, count)


def ran_here(monkeypatch):
    ran, real = [], running.run_batch
    monkeypatch.setattr(running, "run_batch", lambda *given: ran.extend(given[2]) or real(*given))
    return ran


def test_rows_and_failures():
    done = replicate(draw, 20)
    assert done.failures.to_dict("list") == {"replication": [7, 17], "cause": ["ValueError: seven"] * 2}
    third = done.rows[done.rows["replication"] == 3]
    assert list(third["x"]) == list(Streams(1, 3)("x").normal(size=2))
    assert list(third["label"].isna()) == [False, True]
    assert list(third["count"]) == [3, 3]


def test_the_callers_own_work_is_done_once_while_workers_that_were_started_early_run():
    events = []
    with processes.started_ahead(2), Runner(1, workers=2) as runner:
        first = processes._spares[0]
        broken = runner.meanwhile(lambda: 1 / 0)
        own = runner.meanwhile(lambda: events.append("own") or 42)
        for batch in runner.stream("test", lambda streams: {"process": os.getpid()}, 30):
            events.extend(batch.rows["process"])
        assert first.submit(os.getpid).result() in events
        assert first.submit(gc.isenabled).result()
    assert own() == 42
    assert (events[0], len(events)) == ("own", 31)
    assert os.getpid() not in events
    with pytest.raises(ZeroDivisionError):
        broken()


def test_workers_that_were_started_early_and_never_used_are_stopped():
    with processes.started_ahead(1):
        process = processes._spares[0].submit(os.getpid).result()
    assert not psutil.pid_exists(process)


def test_simulated_people_are_never_pooled():
    assert set(replicate(lambda streams: {"cell": smallest_cell()}, 2).rows["cell"]) == {1}


def test_chunks_are_fixed_whatever_the_pace():
    with Runner(1, workers=1) as runner:
        chunks = [batch.rows["replication"] for batch in runner.batches("test", draw, range(30, 160))]
    assert [(chunk.min(), chunk.max()) for chunk in chunks] == [(30, 49), (50, 99), (100, 149), (150, 159)]


def test_a_task_that_always_fails_is_given_up(monkeypatch):
    ran = ran_here(monkeypatch)
    with pytest.raises(InputError, match=r"Every replication.*ZeroDivisionError"):
        replicate(lambda streams: 1 / 0, 1_000_000)
    assert len(ran) < 10_000


def test_a_tiny_job_stays_in_this_process_on_one_thread():
    def task(streams):
        return {"pid": os.getpid(), "threads": max(pool["num_threads"] for pool in threadpool_info())}

    with threadpool_limits(2):
        rows = replicate(task, 2, workers=None).rows
    assert set(rows["pid"]) == {os.getpid()}
    assert set(rows["threads"]) == {1}


def test_crashes_and_hangs_are_failures_and_the_rest_go_on(tmp_path):
    once = tmp_path / "once"

    def task(streams):
        if streams.replication == 11 or (streams.replication == 3 and not once.exists()):
            once.touch()
            os._exit(9)
        time.sleep(600 * (streams.replication == 25))
        return {"x": streams("x").normal(), "threads": max(pool["num_threads"] for pool in threadpool_info())}

    done = replicate(task, 30, workers=1, timeout=2)
    assert list(done.failures["replication"]) == [11, 25]
    assert [cause[:9] for cause in done.failures["cause"]] == ["Killed it", "Timed out"]
    assert list(done.rows["x"]) == [Streams(1, r)("x").normal() for r in range(30) if r not in (11, 25)]
    assert set(done.rows["threads"]) == {1}


def test_a_run_is_extended_and_shortened_without_repeating_work(tmp_path, monkeypatch):
    replicate(draw, 40, tmp_path)
    whole, ran = replicate(draw, 100), ran_here(monkeypatch)
    extended = replicate(draw, 100, tmp_path)
    assert ran[0] < 40
    assert ran[1:] == list(range(40, 100))
    pd.testing.assert_frame_equal(extended.rows, whole.rows, check_exact=True)
    pd.testing.assert_frame_equal(extended.failures, whole.failures)
    assert list(replicate(draw, range(15, 19), tmp_path).rows["replication"].unique()) == [15, 16, 18]
    assert len(ran) == 62


def test_a_file_cut_short_is_run_again(tmp_path):
    before = replicate(draw, 40, tmp_path)
    path = sorted(tmp_path.rglob("*.parquet"))[1]
    path.write_bytes(path.read_bytes()[:100])
    pd.testing.assert_frame_equal(replicate(draw, 40, tmp_path).rows, before.rows)


def test_a_full_disk_leaves_only_whole_files_and_resumes(tmp_path, monkeypatch):
    real = pq.write_table

    def fills(table, path, **options):
        if list(tmp_path.rglob("*.parquet")):
            path.write_bytes(b"PAR1")
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        real(table, path, **options)

    with monkeypatch.context() as patch:
        patch.setattr(pq, "write_table", fills)
        with pytest.raises(InputError, match=r"No space left.*resumes"):
            replicate(draw, 30, tmp_path)
    assert [path.suffix for path in tmp_path.glob("replications/*/*")] == [".parquet"]
    ran = ran_here(monkeypatch)
    assert replicate(draw, 30, tmp_path).rows["replication"].nunique() == 27
    assert ran == list(range(30))


def test_a_fault_of_the_machine_is_tried_again(tmp_path):
    def task(streams):
        return {"x": len((tmp_path / "needed").read_text("utf-8")) if streams.replication == 4 else 0}

    assert list(replicate(task, 9, tmp_path / "out").failures["replication"]) == [4]
    (tmp_path / "needed").write_text("here")
    assert replicate(task, 9, tmp_path / "out").rows["x"].sum() == 4


def test_progress_counts_up_from_what_was_saved(tmp_path):
    replicate(draw, 40, tmp_path)
    seen = []
    replicate(draw, 100, tmp_path, progress=seen.append)
    assert (seen[0], seen[-1]) == (Progress("test", 40, 100, 40), Progress("test", 100, 100, 40))
    assert np.all(np.diff([progress.done for progress in seen]) > 0)


def test_a_cancelled_run_stops_after_the_replication_in_hand_and_resumes(tmp_path, monkeypatch):
    cancel, real = threading.Event(), Streams.__call__

    def cancels(streams, *name):
        if streams.replication == 33:
            cancel.set()
        return real(streams, *name)

    with monkeypatch.context() as patch:
        patch.setattr(Streams, "__call__", cancels)
        with pytest.raises(Cancelled):
            replicate(draw, 100, tmp_path, cancel=cancel)
    whole, ran = replicate(draw, 100), ran_here(monkeypatch)
    pd.testing.assert_frame_equal(replicate(draw, 100, tmp_path).rows, whole.rows, check_exact=True)
    assert ran[1:] == list(range(34, 100))


def test_another_thread_cancels_busy_workers(tmp_path):
    cancel = threading.Event()

    def hangs(streams):
        (tmp_path / str(os.getpid())).touch()
        time.sleep(3600)

    def cancel_when_both_are_busy():
        while len(list(tmp_path.iterdir())) < 2:
            time.sleep(0.05)
        cancel.set()

    threading.Thread(target=cancel_when_both_are_busy, daemon=True).start()
    with pytest.raises(Cancelled):
        replicate(hangs, 10, workers=2, cancel=cancel)
    assert not any(psutil.pid_exists(int(path.name)) for path in tmp_path.iterdir())


def test_steps_are_reported_and_cancelled_between():
    cancel, seen, worked = threading.Event(), [], []

    def fit(runner):
        runner.step("Reading")
        for start in runner.steps("Starts", "abc"):
            worked.append(start)
            if start == "b":
                cancel.set()

    with Runner(1, progress=seen.append, cancel=cancel) as runner, pytest.raises(Cancelled):
        fit(runner)
    assert worked == ["a", "b"]
    assert seen == [Progress("Reading"), *(Progress("Starts", done, 3) for done in range(3))]


def compiled(source):
    scope = {"__name__": "__main__"}
    exec(source, scope)
    return fingerprint(scope["f"])


def test_a_fingerprint_follows_what_a_function_does():
    source = "import numpy\nK = numpy.ones(2)\ndef g(x): return x * K\ndef f(x, a=1): return g(x) + a or f(x)"
    assert compiled(source) == compiled(f"# A comment moves every line.\n{source}")
    edits = [("ones", "zeros"), ("x * K", "x / K"), ("a=1", "a=2"), ("+ a", "- a")]
    assert len({compiled(source), *(compiled(source.replace(*edit)) for edit in edits)}) == 5
    frames = [
        pd.DataFrame({"x": [1.0, last], "label": ["a", text]}) for last, text in ("2a", "2a", "3a", "2b")
    ]
    assert [fingerprint(frame) == fingerprint(frames[0]) for frame in frames] == [True, True, False, False]


def test_a_fingerprint_tells_library_objects_apart_and_ignores_the_global_generator():
    things = [np.log, np.exp, re.compile("a"), re.compile("b"), stats.norm(0, 1), stats.norm(0, 2)]
    things += [deque([1]), deque([2])]
    before = [fingerprint(thing) for thing in things]
    stats.norm.rvs()
    assert [fingerprint(thing) for thing in things] == before
    assert len(set(before)) == len(things)


@pytest.mark.parametrize("options", [{"workers": 0}, {"timeout": -1}, {"scheduler": "tcp://127.0.0.1:1"}])
def test_bad_options(options):
    with pytest.raises(InputError, match="Give"):
        Runner(1, **{"workers": 1} | options)


@pytest.mark.parametrize(("protocol", "message"), [("tcp", "No Dask scheduler answers"), ("tls", "No TLS")])
def test_an_absent_scheduler_gets_a_message(monkeypatch, protocol, message):
    monkeypatch.setattr("scenarios.execution.workers.CONNECT", 0.2)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match=message):
            replicate(draw, 2, workers=None, scheduler=f"{protocol}://127.0.0.1:{silent.getsockname()[1]}")


def test_a_port_that_listens_and_never_answers_gets_a_message(monkeypatch):
    monkeypatch.setattr(workers, "CONNECT", 0.2)
    monkeypatch.setattr(workers, "CONNECT_GRACE", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(InputError, match="No Dask sched"):
        replicate(draw, 2, workers=None, scheduler=f"tcp://127.0.0.1:{silent.getsockname()[1]}")


def certificate(folder, name):
    """Dask's settings for a self-signed certificate, which is its own authority."""
    cert, key = str(folder / f"{name}.pem"), str(folder / f"{name}.key")
    new_key = "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes", "-keyout", key
    command = ["openssl", "req", "-x509", *new_key, "-out", cert, "-subj", f"/CN={name}"]
    subprocess.run(command, check=True, capture_output=True)
    roles = {role: {"cert": cert, "key": key} for role in ("scheduler", "worker", "client")}
    return {"distributed.comm.tls.ca-file": cert} | {
        f"distributed.comm.tls.{role}": roles[role] for role in roles
    }


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl, to make certificates")
def test_a_cluster_behind_tls_serves_only_its_own_certificate(tmp_path, monkeypatch):
    def task(streams):
        return {"x": streams("x").random()}

    private = {"host": "127.0.0.1", "protocol": "tls://", "dashboard_address": "127.0.0.1:0"}
    with (
        dask.config.set(certificate(tmp_path, "ours")),
        LocalCluster(
            n_workers=1, threads_per_worker=1, processes=False, security=Security(), **private
        ) as tls,
    ):
        where = {"workers": None, "scheduler": tls.scheduler_address}
        assert tls.scheduler_address.startswith("tls://")
        pd.testing.assert_frame_equal(replicate(task, 3, **where).rows, replicate(task, 3).rows)
        monkeypatch.setattr(workers, "CONNECT", 0.5)
        with dask.config.set(certificate(tmp_path, "other")), pytest.raises(InputError, match="No TLS"):
            replicate(task, 3, **where)


@pytest.fixture(scope="module")
def cluster():
    private = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=0, threads_per_worker=1, processes=False, **private) as started:
        yield started


def test_a_cluster_with_no_worker_gets_a_message(cluster, monkeypatch):
    cluster.scale(0)
    monkeypatch.setattr(workers, "WAIT_FOR_WORKERS", 0.3)
    with pytest.raises(InputError, match=r"has had no worker.*dask worker tcp://127\.0\.0\.1"):
        replicate(draw, 2, workers=None, scheduler=cluster.scheduler_address)


@pytest.mark.parametrize(
    ("name", "message"),
    [("xgboost", "xgboost .*, not 0"), ("python", "python 3"), ("source", "other source")],
)
def test_a_worker_with_other_software_is_refused(cluster, monkeypatch, name, message):
    cluster.scale(1)
    senders = workers.software() | {name: "0"}
    monkeypatch.setattr(workers, "replace", lambda job, software: replace(job, software=senders))
    with pytest.raises(InputError, match=f"a worker has {message}"):
        replicate(draw, 2, workers=None, scheduler=cluster.scheduler_address)
