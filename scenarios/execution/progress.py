"""How a run tells its caller where it has got to, and how it ends when it is cancelled."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    """Where a run has got to. One is reported as each part starts, and then as its work finishes."""

    part: str
    """What is being worked on: a set of replications, or a step of a fit."""
    done: int = 0
    """How many of the part's replications or items are finished, those in `saved` among them."""
    total: int | None = None
    """How many there are, or None for a step whose length is not known."""
    saved: int = 0
    """How many were read back from an earlier run."""


ProgressCallback = Callable[[Progress], object]


class Cancelled(Exception):
    """The run's `cancel` event was set. Its saved replications stay, and the same call resumes from them."""


class TerminalBar:
    """The callback that `progress=True` stands for: a bar on standard error, which is erased at the end."""

    def __init__(self) -> None:
        # Imported here, as most runs from Python show no bar.
        from rich import console, progress

        self._terminal = console.Console(stderr=True, markup=False, highlight=False)
        self._display = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TextColumn("{task.fields[count]}"),
            progress.TimeRemainingColumn(),
            console=self._terminal,
            transient=True,
            disable=not self._terminal.is_terminal,
        )
        self._part: str | None = None
        self._row = progress.TaskID(0)

    def __call__(self, progress: Progress) -> None:
        if progress.saved and progress.done == progress.saved:
            self._terminal.print(
                f"{progress.part}: {progress.saved:,} of {progress.total:,} replications "
                "were saved by an earlier run."
            )
        if progress.part != self._part:
            self._start(progress)
        count = "" if progress.total is None else f"{progress.done:,}/{progress.total:,}"
        self._display.update(self._row, total=progress.total, completed=progress.done, count=count)

    def _start(self, progress: Progress) -> None:
        if self._part is not None:
            self._display.remove_task(self._row)
        self._part = progress.part
        self._row = self._display.add_task(
            progress.part, total=progress.total, completed=progress.done, count=""
        )
        self._display.start()

    def close(self) -> None:
        """Erase the bar."""
        if self._display.live.is_started:
            self._display.stop()
