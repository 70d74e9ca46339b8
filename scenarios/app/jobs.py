"""Runs jobs in turn in a process of their own, so that the page stays usable and any can be stopped."""

import multiprocessing
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from scenarios.app import worker
from scenarios.app.problems import Problem
from scenarios.app.work import Work
from scenarios.execution.progress import Progress

GRACE = 1.5
"""Seconds for which a cancelled job may go on before its process is killed."""
STOPPED = "The run stopped unexpectedly. It may have run out of memory. Nothing was lost: run it again."


@dataclass
class QueuedJob:
    """One call of `scenarios.app.tasks.<task>(folder, *arguments)`. `then` is given what it returns."""

    work: Work
    title: str
    task: str
    arguments: tuple[Any, ...]
    scenario: str
    then: Callable[[Any], object] = lambda result: None
    progress: Progress | None = None
    cancelled_at: float | None = None


class Jobs:
    """The first of `queue` is running. A job that fails takes its work's later ones with it."""

    def __init__(self, changed: Callable[[], None]) -> None:
        self.changed = changed
        self.queue: deque[QueuedJob] = deque()
        self.lock = threading.RLock()
        """Held by whoever changes a piece of work."""
        self._wanted = threading.Event()
        self._closed = False
        self._process: Any = None
        self._pipe: Any = None
        threading.Thread(target=self._serve, daemon=True).start()

    def of(self, work: Work) -> QueuedJob | None:
        """The job that this work is waiting for."""
        return next((job for job in list(self.queue) if job.work is work), None)

    def warm_up(self) -> None:
        """Start the process, so that its imports are over before the first job."""
        self._wanted.set()

    def add(self, job: QueuedJob) -> None:
        self.queue.append(job)
        self._wanted.set()

    def cancel(self, work: Work, at_once: bool = False) -> None:
        """Stop this work's jobs. Results are written whole or not at all, so that loses nothing."""
        with self.lock:
            running = self.queue[0] if self.queue else None
            self._drop_waiting(work)
            if running is None or running.work is not work:
                return
            running.cancelled_at = running.cancelled_at or time.monotonic()
            if at_once:
                self._stop_process()

    def close(self) -> None:
        self._closed = True
        self._stop_process()

    def _drop_waiting(self, work: Work) -> None:
        for job in list(self.queue)[1:]:
            if job.work is work:
                self.queue.remove(job)

    def _stop_process(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.join()

    def _start_process(self) -> None:
        if self._closed or (self._process is not None and self._process.is_alive()):
            return
        # A fork would copy the server's threads in mid-step.
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=worker.serve, args=(theirs,))
        self._process.start()
        theirs.close()

    def _serve(self) -> None:
        while self._wanted.wait() and not self._closed:
            self._wanted.clear()
            self._start_process()
            while self.queue and not self._closed:
                job = self.queue[0]
                self._finish(job, *self._run(job))
                self._start_process()

    def _run(self, job: QueuedJob) -> tuple[str, Any]:
        """How the job ended (`done`, `failed` or `cancelled`), and its result or problem."""
        asked_to_stop = False
        try:
            self._pipe.send((job.task, job.work.folder, job.arguments))
            while job.cancelled_at is None or time.monotonic() < job.cancelled_at + GRACE:
                if job.cancelled_at and not asked_to_stop:
                    self._pipe.send(worker.CANCEL)
                    asked_to_stop = True
                if self._pipe.poll(0.05):
                    news, value = self._pipe.recv()
                    if news != "progress":
                        return news, value
                    job.progress = value
        except (EOFError, OSError):
            pass
        self._stop_process()
        return ("cancelled", None) if job.cancelled_at else ("failed", Problem(STOPPED))

    def _finish(self, job: QueuedJob, ending: str, value: Any) -> None:
        with self.lock:
            if ending == "done" and job.work.folder.is_dir():
                try:
                    job.then(value)
                except Exception as error:
                    ending, value = "failed", Problem.of(error, job.work.folder)
            if ending == "failed":
                job.work.problem = replace(value, scenario=job.scenario)
                self._drop_waiting(job.work)
            self.queue.popleft()
        self.changed()
