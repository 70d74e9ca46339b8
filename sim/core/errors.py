"""The error that bad input raises. It holds facts, and each front end puts them in its own words."""

import copy
import difflib
import json
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

# Private-use characters, between which a message holds an option until a front end spells it.
_OPEN, _CLOSE = "\ue000", "\ue001"
_MARKED_OPTION = re.compile(f'{_OPEN}(\\["[^{_OPEN}{_CLOSE}]*\\]){_CLOSE}')


@dataclass(frozen=True)
class Option:
    """A setting that a message names, by its scenario key or argument, with the value to give it if any.

    Put it in an f-string: `f"Give {Option('dates', 'day_first')}."` reads `dates="day_first"` in
    Python, `--dates day_first` on the command line, and can be a button in a form.
    """

    key: str
    value: str | float | bool | None = None

    def __str__(self) -> str:
        return _OPEN + json.dumps([self.key, self.value]) + _CLOSE

    def in_python(self) -> str:
        """As a keyword argument."""
        if self.value is None:
            return f"`{self.key}`"
        if isinstance(self.value, str):
            return f"{self.key}={json.dumps(self.value, ensure_ascii=False)}"
        return f"{self.key}={self.value}"

    def in_toml(self) -> str:
        """As a line of a scenario file."""
        if self.value is None:
            return f"`{self.key}`"
        return f"`{self.key} = {json.dumps(self.value, ensure_ascii=False)}`"


Spelling = Callable[[Option], str]


def spell_options(text: str, spelling: Spelling = Option.in_python) -> str:
    """`text`, with each `Option` in it as one front end spells it."""
    return _MARKED_OPTION.sub(lambda found: spelling(Option(*json.loads(found[1]))), text)


class InputError(ValueError):
    """Bad input: where it is (`file`, `lines`, `key`), the `problem`, and the `remedy`."""

    def __init__(
        self, problem: str, remedy: str, *, file: str = "", lines: Sequence[int] = (), key: str = ""
    ) -> None:
        super().__init__(problem, remedy)
        self.marked_problem = problem
        self.marked_remedy = remedy
        self.file = file
        self.lines = lines
        self.key = key

    @property
    def problem(self) -> str:
        """What is wrong."""
        return spell_options(self.marked_problem)

    @property
    def remedy(self) -> str:
        """What to do about it."""
        return spell_options(self.marked_remedy)

    @property
    def line(self) -> int | None:
        """The first line at fault, if it is known."""
        return int(self.lines[0]) if len(self.lines) else None

    @property
    def options(self) -> list[Option]:
        """The settings that the remedy offers."""
        return [Option(*json.loads(found)) for found in _MARKED_OPTION.findall(self.marked_remedy)]

    def place(self) -> str:
        """Where the fault is, such as `stays.csv, lines 4, 9`."""
        parts = [self.file] if self.file else []
        if len(self.lines):
            parts.append(f"{plural('line', len(self.lines))} {listing(self.lines)}")
        return ", ".join(parts)

    def within(self, *, file: str = "", lines: Sequence[int] = (), key: str = "") -> Self:
        """A copy that lies under `key`, and in `file` unless it already names one."""
        located = copy.copy(self)
        if not self.file:
            located.file = file
            located.lines = self.lines if len(self.lines) else lines
            located.key = ".".join(part for part in (key, self.key) if part)
        return located

    def message(self, spelling: Spelling = Option.in_python) -> str:
        """The whole message, with options as one front end spells them."""
        advice = f"{self.marked_problem} {self.marked_remedy}".strip()
        return spell_options(": ".join(part for part in (self.place(), self.key, advice) if part), spelling)

    def __str__(self) -> str:
        return self.message()

    def __reduce__(self) -> tuple[Any, ...]:
        # Subclasses take other arguments, and an error must survive its way back from a worker.
        return type(self).__new__, (type(self), *self.args), self.__dict__


def suggest(word: str, choices: Iterable[object]) -> str:
    """A sentence that offers the nearest choice, or lists the choices."""
    names = {str(choice).lower(): str(choice) for choice in choices}
    if nearest := difflib.get_close_matches(word.lower(), names, n=1):
        return f"Did you mean '{names[nearest[0]]}'?"
    return f"Choose from: {listing(names.values(), 12)}." if names else "There are none to choose from."


def listing(items: Iterable[object], most: int = 5) -> str:
    """The first few items, and how many more there are."""
    names = [str(item) for item in items]
    shown = ", ".join(names[:most])
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown


def plural(noun: str, count: float) -> str:
    """The noun, as it goes with that many."""
    if count == 1:
        return noun
    return {"person": "people", "class": "classes"}.get(noun, f"{noun}s")
