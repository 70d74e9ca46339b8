"""Where batches run.

Each thread of an executor, here or on a Dask worker, minds one process of its own. So a replication
that hangs or crashes takes down that process alone, and is dealt with alike on a laptop and a cluster.
"""

import contextlib
import functools
import multiprocessing
import os
import signal
import sys
import threading
import time
import uuid
from collections.abc import Callable
from concurrent.futures import CancelledError, Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import cloudpickle
import loky

from scenarios.execution.batch import Batch, Task, cause, run_batch, table_of
from scenarios.execution.fingerprint import is_users, libraries
from sim.core.errors import InputError

ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL", "BLIS", "NUMBA")} | {
    "VECLIB_MAXIMUM_THREADS": "1"
}
COLD_START = 30.0
"""Seconds that a process's first replication may take beyond the timeout, to import and compile."""
IDLE = 600.0
CONNECT = 15.0


@dataclass(frozen=True)
class Job:
    """A task on its way to the workers. `pool` names the run that their processes belong to."""

    pool: str
    task: bytes
    seed: int
    timeout: float | None
    libraries: dict[str, str]


def _start(parent: int) -> None:
    """Leave Ctrl-C to the parent, and do not outlive it if it is killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


_unpack: Callable[[bytes], Task] = functools.lru_cache(maxsize=1)(cloudpickle.loads)


def _work(job: Job, numbers: range) -> Batch:
    return run_batch(_unpack(job.task), job.seed, numbers)


class _Lane:
    """One thread's process."""

    def __init__(self) -> None:
        self.process: Any = None
        self.warm = b""
        self.closed = False
        self.lock = threading.Lock()

    def _submit(self, job: Job, numbers: range) -> "Future[Batch]":
        with self.lock:
            if self.closed:
                raise InterruptedError("the run has ended")
            if self.process is None:
                self.process = loky.ProcessPoolExecutor(
                    1, timeout=IDLE, initializer=_start, initargs=(os.getpid(),), env=ONE_THREAD
                )
            future: Future[Batch] = self.process.submit(_work, job, numbers)
        return future

    def attempt(self, job: Job, numbers: range) -> Batch:
        if job.timeout is None:
            return self._submit(job, numbers).result()
        if self.warm != job.task:
            batch = self._submit(job, numbers).result(job.timeout + COLD_START)
            self.warm = job.task
            if batch.seconds <= job.timeout:
                return batch
        return self._submit(job, numbers).result(job.timeout)

    def stop(self, for_good: bool = False) -> None:
        with self.lock:
            process, self.process, self.warm, self.closed = self.process, None, b"", self.closed or for_good
        if process is not None:
            process.shutdown(kill_workers=True)


_lanes: dict[tuple[str, int], _Lane] = {}
_ended: set[str] = set()


def _supervise(job: Job, numbers: range, again: bool = True) -> Batch:
    """A batch, whatever its replications do to the process that runs them."""
    lane = _lanes.setdefault((job.pool, threading.get_ident()), _Lane())
    lane.closed |= job.pool in _ended
    try:
        return lane.attempt(job, numbers)
    except TimeoutError:
        fault, again = f"Timed out after {job.timeout:g} s", False
    except loky.BrokenProcessPool:
        fault = "Killed its worker: a crash, or too little memory"
    lane.stop()
    if len(numbers) > 1:
        return Batch.join([_supervise(job, range(number, number + 1)) for number in numbers])
    # Something else may have killed the process, so a replication is blamed only the second time.
    if again:
        return _supervise(job, numbers, again=False)
    return Batch(numbers, table_of([]), {numbers.start: fault}, lasting=False)


def _supervise_on_dask(job: Job, numbers: range) -> Batch:
    for name, version in job.libraries.items():
        if (here := libraries()[name]) != version:
            raise InputError(f"a worker has {name} {here}, not {version}, which could change the results")
    # Dask's workers are daemons, which Python forbids to have children lest those be orphaned; see _start.
    multiprocessing.current_process().daemon = False
    return _supervise(job, numbers)


def _end(pool: str) -> None:
    _ended.add(pool)
    for key in [key for key in list(_lanes) if key[0] == pool]:
        _lanes.pop(key).stop(for_good=True)


class Pool:
    """Worker processes on this machine, which listen on no port."""

    supervise: Callable[[Job, range], Batch] = staticmethod(_supervise)

    def __init__(self, workers: int) -> None:
        self.name, self.workers = uuid.uuid4().hex, workers
        self.executor: Executor = ThreadPoolExecutor(workers)

    def size(self) -> int:
        """How many batches can run at once."""
        return self.workers

    def job(self, task: Task, seed: int, timeout: float | None) -> Job:
        """The task, packed."""
        try:
            return Job(self.name, cloudpickle.dumps(task), seed, timeout, libraries())
        except Exception as error:
            raise InputError(
                f"The functions cannot be sent to a worker ({cause(error)}). "
                "Open files and connections inside them, not outside."
            ) from None

    def submit(self, job: Job, numbers: range) -> "Future[Batch]":
        return self.executor.submit(self.supervise, job, numbers)

    def result(self, future: "Future[Batch]") -> Batch:
        """A finished batch. A fault here is the pool's, and no replication's."""
        try:
            return future.result()
        except Exception as error:
            why = "the scheduler has gone" if isinstance(error, CancelledError) else cause(error)
            raise InputError(
                f"The workers could not go on ({why}). Put that right, then run the same command: "
                "it resumes from what was saved."
            ) from error

    def close(self) -> None:
        self.executor.shutdown(wait=False, cancel_futures=True)
        _end(self.name)


class Cluster(Pool):
    """A Dask cluster that the user started. Tasks and results go through it, so no disk is shared."""

    supervise = staticmethod(_supervise_on_dask)

    def __init__(self, address: str) -> None:
        try:
            import distributed
        except ImportError:
            raise InputError("--scheduler needs Dask. Install it: pip install 'truthbed[cluster]'.") from None
        try:
            self.client = distributed.Client(address, timeout=CONNECT, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(
                f"No Dask scheduler answers at {address} ({error}). Start one, or correct the address."
            ) from None
        self.name, self.workers, self.counted = uuid.uuid4().hex, 1, -float("inf")
        self.executor = self.client.get_executor(pure=False)

    def size(self) -> int:
        # Workers come and go, as when a batch queue starts them.
        if time.monotonic() > self.counted + 2:
            with contextlib.suppress(Exception):
                self.workers = max(1, sum(self.client.nthreads().values()))
            self.counted = time.monotonic()
        return self.workers

    def job(self, task: Task, seed: int, timeout: float | None) -> Job:
        """The user's own one-file modules go with the task, as the workers may not have them."""
        with contextlib.ExitStack() as stack:
            for name, module in list(sys.modules.items()):
                alone = "." not in name and is_users(module) and not hasattr(module, "__path__")
                if (
                    alone
                    and module.__name__ == name
                    and name not in cloudpickle.list_registry_pickle_by_value()
                ):
                    cloudpickle.register_pickle_by_value(module)
                    stack.callback(cloudpickle.unregister_pickle_by_value, module)
            return super().job(task, seed, timeout)

    def close(self) -> None:
        # A cluster that has gone has nothing left to stop.
        with contextlib.suppress(Exception):
            self.executor.shutdown(wait=False)
            self.client.run(_end, self.name, on_error="ignore")
        self.client.close()
