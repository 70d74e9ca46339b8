"""The process in which the app's jobs run. It ends when the app does, however the app ends."""

import os
import queue
import signal
import threading
from pathlib import Path
from typing import Any

from scenarios.app.problems import Problem
from scenarios.catalogue import PRESETS
from scenarios.execution.progress import Cancelled
from sim.core.confinement import confined_to

CANCEL = "cancel"
NICENESS = 15


def _listen(pipe: Any, jobs: "queue.Queue[Any]") -> None:
    cancel = threading.Event()
    while True:
        try:
            message = pipe.recv()
        except (EOFError, OSError):
            os._exit(0)
        if message == CANCEL:
            cancel.set()
        else:
            cancel = threading.Event()
            jobs.put((*message, cancel))


def _outcome(
    pipe: Any, task: str, folder: Path, arguments: tuple[Any, ...], cancel: threading.Event
) -> tuple[str, Any]:
    from scenarios.app import tasks

    context = tasks.Context(folder, lambda progress: pipe.send(("progress", progress)), cancel)
    try:
        with confined_to(folder, PRESETS):
            return "done", getattr(tasks, task)(context, *arguments)
    except Cancelled:
        return "cancelled", None
    except Exception as error:
        return "failed", Problem.of(error, folder)


def serve(pipe: Any) -> None:
    """Do each job that comes down the pipe, and send back its progress and how it ended."""
    # Ctrl-C is for the app, which then stops this process.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # A run takes every core, and should give way to the page and the browser.
    if hasattr(os, "nice"):
        os.nice(NICENESS)
    # Once this process is killed, loky's tracker frees what it held, which is nothing to warn a user of.
    os.environ.setdefault("PYTHONWARNINGS", "ignore:resource_tracker")
    jobs: queue.Queue[Any] = queue.Queue()
    threading.Thread(target=_listen, args=(pipe, jobs), daemon=True).start()
    from scenarios.app import tasks

    tasks.warm_up()
    while True:
        pipe.send(_outcome(pipe, *jobs.get()))
