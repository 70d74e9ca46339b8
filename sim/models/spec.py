"""The base of everything that a user specifies, in Python or in TOML."""

import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Self

from numpy.typing import NDArray
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator

from sim.models.errors import InputError, suggest

Array = NDArray[Any]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Probability = Annotated[float, Field(ge=0, le=1)]

# Three shares typed as .33 each are meant to be thirds.
ROUNDING = 0.0101


def normalise(shares: Mapping[str, float]) -> dict[str, float]:
    """Shares that sum to 1, given shares that do so up to rounding."""
    total = sum(shares.values())
    if abs(total - 1) > ROUNDING:
        raise ValueError(f"the probabilities sum to {total:g}. Make them sum to 1.")
    # Left alone when already right, so that saving and loading changes no digit.
    return dict(shares) if abs(total - 1) < 1e-12 else {name: p / total for name, p in shares.items()}


Shares = Annotated[dict[str, Probability], AfterValidator(normalise)]


class Spec(BaseModel):
    """Frozen and validated. Unknown keys are refused, with the nearest known one."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        data = cls.from_shorthand(data)
        if isinstance(data, dict):
            known = [field.alias or name for name, field in cls.model_fields.items()]
            for key in data:
                if key not in known:
                    raise ValueError(f"unknown key '{key}'. {suggest(str(key), known)}")
        return data

    @classmethod
    def from_shorthand(cls, data: Any) -> Any:
        """Expand any short spelling that this specification accepts into its keys."""
        return data

    @classmethod
    def parse(cls, data: Any, source: str = "") -> Self:
        """Validate plain data; a fault raises one InputError that names its key."""
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            raise InputError(f"{source}: {_explain(error)}" if source else _explain(error)) from None

    def to_data(self) -> dict[str, Any]:
        """Plain data that `parse` turns back into an equal specification."""
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)

    def replace(self, **changes: Any) -> Self:
        """A validated copy with some keys changed."""
        kept = {field.alias or name: getattr(self, name) for name, field in type(self).model_fields.items()}
        return self.parse(kept | changes)


def _explain(error: ValidationError) -> str:
    faults = error.errors()
    # A union fails once per alternative; our own rules say more than a type mismatch does.
    fault = next((fault for fault in faults if fault["type"] == "value_error"), faults[0])
    parts = [str(part) for part in fault["loc"]]
    key = ".".join(part for part in parts if "[" not in part and not part.startswith("constrained-"))
    if fault["type"] == "missing":
        return f"'{key}' is missing. Add it."
    message = fault["msg"].removeprefix("Value error, ")
    if fault["type"] != "value_error":
        wanted = re.sub("a valid dictionary.*", "a table, such as { key = value }", message)
        message = f"{wanted.replace('Input should', 'this should')}, not {fault['input']!r:.60}."
    return f"{key}: {message}" if key else message


def read_toml(path: Path) -> dict[str, Any]:
    """The contents of a scenario or model file."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        return tomllib.loads(text)
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Check the path.") from None
    except tomllib.TOMLDecodeError as error:
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1] if place else text.strip().split("\n")[-1]
        advice = "Text needs straight quotes, paths need /, numbers look like 0.5, and a key is given once."
        raise InputError(f"{path}: {error} in `{line.strip()[:80]}`. {advice}") from None
    except (UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"{path}: {error}. Correct it, and save it as UTF-8 TOML.") from None


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """A draft to write to, which replaces `path` only once it is whole."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.draft")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
