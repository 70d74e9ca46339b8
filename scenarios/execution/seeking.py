"""Finding the task behind one part of a scenario, so that one of its replications can be run alone."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from scenarios.execution.batch import Batch, Task
from scenarios.execution.runner import Runner
from sim.core.errors import InputError, suggest


class _TaskFound(BaseException):
    """Ends the scenario at the wanted task. It is no `Exception`, so that no scenario catches it."""

    def __init__(self, task: Task) -> None:
        self.task = task


@dataclass
class _SeekingRunner(Runner):
    """Runs each part that comes before the wanted one, which may depend on their results."""

    wanted: str | None = None
    passed: list[str] = field(default_factory=list)

    def stream(
        self, name: str, task: Task, replications: int | range, guarded: bool = False
    ) -> Iterator[Batch]:
        if self.wanted in (None, name):
            raise _TaskFound(task)
        self.passed.append(name)
        return super().stream(name, task, replications, guarded)


def find_task(run: Callable[[Runner], object], seed: int, part: str | None) -> Task:
    """The task that `run` replicates under the name `part`, or its first task if `part` is None."""
    with _SeekingRunner(seed, wanted=part) as runner:
        try:
            run(runner)
        except _TaskFound as found:
            return found.task
    if part is None:
        raise InputError("The scenario has no replications.", "Run it as a whole.")
    raise InputError(f"The scenario has no part '{part}'.", suggest(part, runner.passed))
