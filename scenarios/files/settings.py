"""What a user can say about how to read a file."""

import codecs
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator

from scenarios.files.conditions import columns_in
from scenarios.files.dates import Order
from scenarios.files.sheet import key
from sim.core.errors import InputError
from sim.core.spec import Spec

TimeUnit = Literal["minute", "hour", "day", "week", "month", "year"]


def listed(value: Any) -> Any:
    """One item stands for a list of one."""
    return value if isinstance(value, list | tuple) else [value]


def _as_texts(value: Any) -> list[Any]:
    return [str(item) if type(item) in (int, float) else item for item in listed(value)]


def _as_pairs(value: Any) -> list[tuple[str, str]]:
    pairs = [str(item).partition("=") for item in listed(value)]
    if not all(name.strip() and given.strip() for name, _, given in pairs):
        raise InputError("this should be a table.", "Write it like { name = value }, or 'name=value'.")
    return [(name.strip(), given.strip()) for name, _, given in pairs]


Texts = Annotated[tuple[str, ...], BeforeValidator(_as_texts)]


class Reading(Spec):
    """How to read a file."""

    columns: dict[str, Texts] = Field(default_factory=dict)
    """For each of our names, your column or an expression. Of a list, each file uses the first it has."""
    where: str | None = None
    """A condition that the rows to use must meet, such as `ward == 'north' and age >= 65`."""
    dates: Order | None = None
    """Whether 01/02/2024 has the day or the month first. By default the file's other dates must show it."""
    decimal: Literal["point", "comma"] | None = None
    """The decimal mark, which settles 1.234 and 1,234."""
    missing: Texts = ()
    """Further values that mean an empty cell."""
    encoding: str | None = None
    """The encoding of a text file, such as cp1252 or utf-16. The default is utf-8."""
    sheet: str | None = None
    """The sheet of a workbook. The default is the visible one whose header fits best."""
    time_unit: TimeUnit | None = None
    """What times and lengths of time count, where they are plain numbers."""
    types: dict[str, Literal["number", "label"]] = Field(default_factory=dict)
    """Whether a column holds numbers or labels, where its cells could be either."""
    ignore: Texts = ()
    """Columns of yours to pass over, as if the file did not have them."""
    suspect_rows: Literal["keep", "drop"] | None = None
    """What to do with rows that look like slips and would change the answer. By default they stop the run."""
    keep_lines: Annotated[tuple[int, ...], BeforeValidator(listed)] = ()
    """Lines that are real data, however much they look like totals or slips."""

    @field_validator("columns", mode="before")
    @classmethod
    def _columns_from_pairs(cls, value: Any) -> Any:
        if isinstance(value, Mapping):
            return value
        columns: dict[str, list[str]] = {}
        for ours, theirs in _as_pairs(value):
            columns.setdefault(ours, []).append(theirs)
        return columns

    @field_validator("types", mode="before")
    @classmethod
    def _types_from_pairs(cls, value: Any) -> Any:
        return value if isinstance(value, Mapping) else dict(_as_pairs(value))

    @field_validator("time_unit", mode="before")
    @classmethod
    def _singular(cls, unit: Any) -> Any:
        return unit.lower().removesuffix("s") if isinstance(unit, str) else unit

    @field_validator("encoding")
    @classmethod
    def _known(cls, encoding: str | None) -> str | None:
        try:
            "".encode(codecs.lookup(encoding or "utf-8").name)
        except LookupError:
            raise InputError(f"'{encoding}' is not an encoding.", "Try cp1252, latin-1 or utf-16.") from None
        return encoding

    @field_validator("where")
    @classmethod
    def _allowed(cls, where: str | None) -> str | None:
        try:
            if where is None or columns_in(where):
                return where
            problem = "this names no column."
        except InputError:
            problem = "this is not allowed in a condition, or cannot be read."
        raise InputError(problem, "A condition looks like: ward == 'north' and age >= 65")

    def sources_of(self, name: str) -> tuple[str, ...]:
        """What `columns` gives for one of our names."""
        return next((sources for ours, sources in self.columns.items() if key(ours) == key(name)), ())

    def type_of(self, *names: str) -> Literal["number", "label"] | None:
        """What `types` gives for a column with any of these names."""
        return next((kind for name, kind in self.types.items() if key(name) in map(key, names)), None)

    def over(self, shared: "Reading") -> "Reading":
        """These settings, with the `shared` ones wherever these say nothing, and with their lists joined."""
        merged = {name: getattr(self, name) or getattr(shared, name) for name in Reading.model_fields}
        for name in ("missing", "ignore", "keep_lines"):
            merged[name] = getattr(self, name) + getattr(shared, name)
        merged["types"] = shared.types | self.types
        return Reading.model_construct(**merged)
