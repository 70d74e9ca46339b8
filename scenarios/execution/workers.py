"""Where batches run.

Each thread of an executor, here or on a Dask worker, minds one process of its own. So a replication
that hangs or crashes takes down that process alone, and is dealt with alike on a laptop and a cluster.
"""

import contextlib
import functools
import multiprocessing
import sys
import threading
import time
import uuid
from collections.abc import Callable
from concurrent.futures import CancelledError, Executor, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import cloudpickle
import loky

from scenarios.execution.batch import Batch, Collector, Task, cause, run_batch
from scenarios.execution.processes import Worker, resume_garbage_collection, spare_or_new
from scenarios.execution.software import PLATFORM, SOURCE, Software, changed_since, software
from scenarios.execution.users_code import is_users
from sim.core.errors import InputError, Option

Item = TypeVar("Item")

COLD_START = 30.0
"""Seconds that a process's first replication may take beyond the timeout, to import and compile."""
CONNECT = 15.0
"""Seconds to wait for a Dask scheduler to answer."""
CONNECT_GRACE = 2.0
"""Further seconds in which Dask may give its own reason for failing."""
WAIT_FOR_WORKERS = 30.0
"""Seconds for which a cluster may have no worker, unless the run's timeout is longer."""


@dataclass(frozen=True)
class Job:
    """A task on its way to the workers. `pool` names the run that their processes belong to."""

    pool: str
    task: bytes
    seed: int
    timeout: float | None
    software: Software | None = None
    """The sender's, for workers on other machines."""


_unpack: Callable[[bytes], Task] = functools.lru_cache(maxsize=1)(cloudpickle.loads)


def _work(job: Job, numbers: range) -> Batch:
    task = _unpack(job.task)
    resume_garbage_collection()
    return run_batch(task, job.seed, numbers)


def _attempt(worker: Worker, job: Job, numbers: range) -> Batch:
    """Run a batch. A slow first one is run again, to time it without imports and compiling."""
    if job.timeout is None:
        return worker.submit(_work, job, numbers).result()
    if worker.last_task != job.task:
        batch = worker.submit(_work, job, numbers).result(job.timeout + COLD_START)
        worker.last_task = job.task
        if batch.seconds <= job.timeout:
            return batch
    return worker.submit(_work, job, numbers).result(job.timeout)


_workers: dict[tuple[str, int], Worker] = {}
"""By the name of the pool, and the thread."""
_ended_pools: set[str] = set()


def _supervise(job: Job, numbers: range, retry: bool = True) -> Batch:
    """A batch, whatever its replications do to the process that runs them."""
    key = (job.pool, threading.get_ident())
    worker = _workers.get(key) or _workers.setdefault(key, spare_or_new())
    if job.pool in _ended_pools:
        worker.closed = True
    try:
        return _attempt(worker, job, numbers)
    except TimeoutError:
        fault = f"Timed out after {job.timeout:g} s"
        retry = False
    except loky.BrokenProcessPool:
        fault = "Killed its worker: a crash, or too little memory"
    worker.stop()
    if len(numbers) > 1:
        return Batch.join([_supervise(job, range(number, number + 1)) for number in numbers])
    # Something else may have killed the process, so a replication is blamed only the second time.
    if retry:
        return _supervise(job, numbers, retry=False)
    return Batch(numbers, Collector().table(), {numbers.start: fault}, lasting=False)


def _supervise_on_dask(job: Job, numbers: range) -> Batch:
    assert job.software
    for name in changed_since(job.software):
        if name == PLATFORM:
            # A laptop may send work to a cluster of another kind.
            continue
        what = f"{name} {software()[name]}, not {job.software.get(name)}"
        if name == SOURCE:
            what = "other source files of Truthbed"
        problem = f"a worker has {what}, which could change the results."
        raise InputError(problem, "Install the same on every worker.")
    # Dask's workers are daemons, which Python forbids to have children lest those be orphaned. Ours aren't.
    multiprocessing.current_process().daemon = False
    return _supervise(job, numbers)


def _end(pool: str) -> None:
    """Kill a pool's processes, and let it start no more."""
    _ended_pools.add(pool)
    for name, thread in list(_workers):
        if name == pool:
            _workers.pop((name, thread)).stop(for_good=True)


def _is_users_own_file(name: str, module: Any) -> bool:
    """Whether an imported module is one file of the user's, in no package."""
    if "." in name or not is_users(module) or hasattr(module, "__path__"):
        return False
    return getattr(module, "__name__", None) == name


def _within(seconds: float, call: Callable[[], Item]) -> Item:
    """What `call` returns, or a TimeoutError. One that is stuck is left behind, and does not delay the exit.

    Dask's own timeout leaves out the handshake, and needs an event loop that is not itself stuck.
    """
    outcome: Future[Item] = Future()

    def attempt() -> None:
        try:
            outcome.set_result(call())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=attempt, daemon=True).start()
    if not wait([outcome], seconds).done:
        raise TimeoutError(f"no answer in {seconds:g} s")
    return outcome.result()


class WorkerPool:
    """Worker processes on this machine, which listen on no port."""

    supervise: Callable[[Job, range], Batch] = staticmethod(_supervise)

    def __init__(self, workers: int) -> None:
        self.name = uuid.uuid4().hex
        self.workers = workers
        self.executor: Executor = ThreadPoolExecutor(workers)

    def size(self) -> int:
        """How many batches can run at once."""
        return self.workers

    def job(self, task: Task, seed: int, timeout: float | None) -> Job:
        """The task, packed."""
        try:
            return Job(self.name, cloudpickle.dumps(task), seed, timeout)
        except Exception as error:
            raise InputError(
                f"The functions cannot be sent to a worker ({cause(error)}).",
                "Open files and connections inside them, not outside.",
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
                f"The workers could not go on ({why}).",
                "Put that right, then run the same command: it resumes from what was saved.",
            ) from error

    def close(self) -> None:
        self.executor.shutdown(wait=False, cancel_futures=True)
        _end(self.name)


class Cluster(WorkerPool):
    """A Dask cluster that the user started. Tasks and results go through it, so no disk is shared."""

    supervise = staticmethod(_supervise_on_dask)

    def __init__(self, address: str, timeout: float | None = None) -> None:
        try:
            import distributed
        except ImportError:
            remedy = "Install it: pip install 'truthbed[cluster]'."
            raise InputError(f"{Option('scheduler')} needs Dask.", remedy) from None
        try:
            self.client = _within(
                CONNECT + CONNECT_GRACE,
                functools.partial(distributed.Client, address, timeout=CONNECT, set_as_default=False),
            )
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            if address.startswith(("tls:", "wss:")):
                raise InputError(
                    f"No TLS connection could be made to {address} ({cause(error)}).",
                    "Check the address, and name the certificates in Dask's settings: "
                    "distributed.comm.tls.ca-file, .client.cert and .client.key.",
                ) from None
            raise InputError(
                f"No Dask scheduler answers at {address} ({error}).", "Start one, or correct the address."
            ) from None
        self.name = uuid.uuid4().hex
        self.workers = 1
        self.counted = -float("inf")
        self.address = address
        self.patience = max(WAIT_FOR_WORKERS, timeout or 0)
        self.empty_since: float | None = None
        self.executor = self.client.get_executor(pure=False)

    def size(self) -> int:
        # Workers come and go, as when a batch queue starts them.
        now = time.monotonic()
        if now > self.counted + 2:
            self.counted = now
            with contextlib.suppress(Exception):
                self.workers = sum(self.client.nthreads().values())
        if self.workers:
            self.empty_since = None
        elif self.empty_since is None:
            self.empty_since = now
        elif now > self.empty_since + self.patience:
            raise InputError(
                f"The Dask scheduler at {self.address} has had no worker for {self.patience:g} s.",
                f"Start one with `dask worker {self.address}`, then run the same command. "
                f"To wait longer for a queue, give that many seconds as {Option('timeout')}.",
            )
        return max(1, self.workers)

    def job(self, task: Task, seed: int, timeout: float | None) -> Job:
        """The user's own one-file modules go with the task, as the workers may not have them."""
        with contextlib.ExitStack() as stack:
            for name, module in list(sys.modules.items()):
                if (
                    _is_users_own_file(name, module)
                    and name not in cloudpickle.list_registry_pickle_by_value()
                ):
                    cloudpickle.register_pickle_by_value(module)
                    stack.callback(cloudpickle.unregister_pickle_by_value, module)
            return replace(super().job(task, seed, timeout), software=software())

    def close(self) -> None:
        # A cluster that has gone has nothing left to stop.
        with contextlib.suppress(Exception):
            self.executor.shutdown(wait=False)
            self.client.run(_end, self.name, on_error="ignore")
        self.client.close()
