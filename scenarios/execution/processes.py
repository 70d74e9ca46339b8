"""Worker processes. No numerical library is imported here, so they can start while their parent loads."""

import gc
import importlib
import multiprocessing.connection
import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

import loky

Item = TypeVar("Item")

ONE_THREAD = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "BLIS_NUM_THREADS": "1",
    "NUMBA_NUM_THREADS": "1",
    "VECLIB_MAXIMUM_THREADS": "1",
}
IDLE = 600.0
"""Seconds after which a process with no work ends."""
PRELOADED = ("scenarios.execution.workers", "estimators.core.fit")
"""These bring the libraries that nearly every task needs."""

_LIFELINE = multiprocessing.Pipe(duplex=False)
"""Never written to. Workers hold the reading end, which the system wakes when this process dies."""


def _exit_with_parent(lifeline: Any) -> None:
    multiprocessing.connection.wait([lifeline])
    os._exit(1)


def _start(lifeline: Any) -> None:
    """Leave Ctrl-C to the parent, and do not outlive it if it is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, args=(lifeline,), daemon=True).start()
    # The first task's imports make many objects and no garbage.
    gc.disable()


def resume_garbage_collection() -> None:
    """In a worker, once it has its first task. What it has imported is never searched."""
    if not gc.isenabled():
        gc.freeze()
        gc.enable()


class Worker:
    """The process that one thread minds. It is started when needed, and again after it has been stopped."""

    def __init__(self) -> None:
        self.process: Any = None
        self.last_task = b""
        self.closed = False
        self.lock = threading.Lock()

    def submit(self, function: Callable[..., Item], *arguments: Any) -> "Future[Item]":
        """Call a function in the process."""
        with self.lock:
            if self.closed:
                raise InterruptedError("the run has ended")
            if self.process is None:
                self.process = loky.ProcessPoolExecutor(
                    1, timeout=IDLE, initializer=_start, initargs=(_LIFELINE[0],), env=ONE_THREAD
                )
            future: Future[Item] = self.process.submit(function, *arguments)
        return future

    def stop(self, for_good: bool = False) -> None:
        """Kill the process."""
        with self.lock:
            process = self.process
            self.process = None
            self.last_task = b""
            if for_good:
                self.closed = True
        if process is not None:
            process.shutdown(kill_workers=True)


_spares: list[Worker] = []


def spare_or_new() -> Worker:
    """A worker that was started ahead, while there are any."""
    try:
        return _spares.pop(0)
    except IndexError:
        return Worker()


def _preload() -> None:
    for name in PRELOADED:
        importlib.import_module(name)


def _start_spare(spare: Worker) -> None:
    spare.submit(_preload).result()


@contextmanager
def started_ahead(workers: int) -> Iterator[None]:
    """Start workers on the cores that the caller leaves free. A fault is left for their work to meet."""
    cores = loky.cpu_count()
    spares = [Worker() for _ in range(min(workers, cores))]
    _spares.extend(spares)
    starter = ThreadPoolExecutor(max(1, cores - 1))
    try:
        for spare in spares:
            starter.submit(_start_spare, spare)
        yield
    finally:
        starter.shutdown(wait=False, cancel_futures=True)
        _spares.clear()
        for spare in spares:
            spare.stop(for_good=True)
