"""The base of everything that a user specifies, in Python or in TOML."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Self

from numpy.typing import NDArray
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator

from sim.core.errors import InputError, suggest
from sim.core.keys import join_key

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
        raise InputError(f"the probabilities sum to {total:g}.", "Make them sum to 1.")
    # Left alone when already right, so that saving and loading changes no digit.
    return dict(shares) if abs(total - 1) < 1e-12 else {name: p / total for name, p in shares.items()}


Shares = Annotated[dict[str, Probability], AfterValidator(normalise)]


class Spec(BaseModel):
    """Frozen and validated. Unknown keys are refused, with the nearest known one.

    The docstring under each field is its description, in the reference and the JSON Schema.
    """

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True, use_attribute_docstrings=True
    )

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        # A field that is given again only for its default keeps its description.
        for base in cls.__mro__[1:]:
            for name, inherited in getattr(base, "model_fields", {}).items():
                field = cls.model_fields[name]
                field.description = field.description or inherited.description

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        data = cls.from_shorthand(data)
        if isinstance(data, dict):
            known = [field.alias or name for name, field in cls.model_fields.items()]
            for key in data:
                if key not in known:
                    raise InputError(f"unknown key '{key}'.", suggest(str(key), known), key=join_key([key]))
        return data

    @classmethod
    def from_shorthand(cls, data: Any) -> Any:
        """Expand any short spelling that this specification accepts into its keys."""
        return data

    @classmethod
    def has_shorthand(cls) -> bool:
        """Whether it accepts any spelling besides its keys."""
        return any("from_shorthand" in vars(base) for base in cls.__mro__ if base is not Spec)

    @classmethod
    def parse(cls, data: Any, source: str = "") -> Self:
        """Validate plain data; a fault raises one InputError that names its key."""
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            raise _input_error(error).within(file=source) from None

    def to_data(self) -> dict[str, Any]:
        """Plain data that `parse` turns back into an equal specification."""
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)

    def replace(self, **changes: Any) -> Self:
        """A validated copy with some keys changed."""
        kept = {field.alias or name: getattr(self, name) for name, field in type(self).model_fields.items()}
        return self.parse(kept | changes)


def _input_error(error: ValidationError) -> InputError:
    """The most telling of pydantic's faults, under its key."""
    faults = error.errors()
    # A union fails once per alternative; our own rules say more than a type mismatch does.
    fault = next((fault for fault in faults if fault["type"] == "value_error"), faults[0])
    parts = [str(part) for part in fault["loc"]]
    key = join_key(part for part in parts if "[" not in part and not part.startswith("constrained-"))
    if fault["type"] == "missing":
        return InputError("this key is missing.", "Add it.", key=key)
    if fault["type"] == "value_error":
        cause = fault["ctx"]["error"]
        if isinstance(cause, InputError):
            return cause.within(key=key)
        return InputError(str(cause), "Correct it.", key=key)
    wanted = re.sub("a valid dictionary.*", "a table, such as { key = value }", fault["msg"])
    problem = f"{wanted.replace('Input should', 'this should')}, not {fault['input']!r:.60}."
    return InputError(problem, "Correct it.", key=key)
