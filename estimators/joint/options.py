"""What a user may choose of a joint fit."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple, Self, get_args

from pydantic import Field, field_validator, model_validator

from estimators.core.formulas import formula_columns
from sim.core.errors import InputError, suggest
from sim.core.expressions import expression
from sim.core.spec import NonNegative, Positive, Spec
from sim.models.joint.causes import ASSOCIATIONS, MAX_KNOTS, AssociationKind, BaselineKind, Weight
from sim.models.joint.markers import FAMILIES, MarkerFamily
from sim.models.joint.shapes import TIME

RandomChoice = Literal["1", "time"]
Kinds = tuple[AssociationKind, ...]
KnotChoice = (
    Annotated[int, Field(ge=0, le=MAX_KNOTS - 2)]
    | Annotated[tuple[NonNegative, ...], Field(max_length=MAX_KNOTS - 2)]
)
FAMILY_SPELLINGS = {"gaussian": "normal", "binomial": "bernoulli", "binary": "bernoulli"}
OFFSET = re.compile(r"\+?\s*\boffset\(((?:[^()]|\((?:[^()]|\([^()]*\))*\))*)\)")


class MarkerFormula(NamedTuple):
    """The parts of `name ~ mean + offset(...)`. One that is not given is None."""

    name: str
    mean: str | None
    offset: str | None

    @classmethod
    def read(cls, text: str) -> "MarkerFormula":
        name, tilde, mean = text.partition("~")
        if "~" in mean or len(OFFSET.findall(mean)) > 1:
            remedy = "Write it like 'log(bili) ~ time' or 'claims ~ time + offset(log(years))'."
            raise InputError(f"cannot read '{text}'.", remedy, key="marker")
        offset = OFFSET.search(mean)
        terms = OFFSET.sub("", mean).strip().removeprefix("+")
        return cls(name.strip(), terms if tilde else None, offset[1] if offset else None)


def by_name(given: Any, names: Sequence[str], key: str) -> dict[str, Any]:
    """An option's value for each marker or cause: one for all, or a table by name. None where it has none."""
    if not isinstance(given, Mapping):
        return dict.fromkeys(names, given)
    chosen = dict.fromkeys(names)
    for word, value in given.items():
        name = find_name(word, names)
        if name is None:
            raise InputError(f"there is no '{word}' in this fit.", suggest(word, names), key=key)
        chosen[name] = value
    return chosen


def find_name(word: str, names: Sequence[str]) -> str | None:
    """The name that `word` stands for: itself, or the only one that is a function of it, as log(bili) is."""
    if word in names:
        return word
    functions = [name for name in names if re.fullmatch(rf"\w*[(`]+{re.escape(word)}[)`]+", name)]
    return functions[0] if len(functions) == 1 else None


def _each(given: Any, read: Callable[[Any], Any]) -> Any:
    """`read` applied to a value, or to each value of a table."""
    if isinstance(given, Mapping):
        return {name: _each(value, read) for name, value in given.items()}
    return None if given is None else read(given)


def _one_of(word: str, choices: Sequence[str]) -> str:
    if word not in choices:
        raise InputError(f"there is no '{word}'.", suggest(word, choices))
    return word


def _as_table(given: Sequence[Any], markers: Any, key: str) -> Any:
    """A list as a table: of `name=value` items, as a command gives them, or of a value for each marker."""
    pairs = [str(item).partition("=") for item in given]
    if all(equals for _, equals, _ in pairs):
        return {name.strip(): value.strip() for name, _, value in pairs}
    if len(given) == 1:
        return given[0]
    if key != "baseline" and isinstance(markers, list | tuple) and len(markers) == len(given):
        return {MarkerFormula.read(str(text)).name: one for text, one in zip(markers, given, strict=True)}
    raise InputError("it is not clear what each is for.", "Give each as NAME=VALUE.", key=key)


class JointOptions(Spec):
    """The keywords of `fit_joint`. One that is left out has its default."""

    marker: str | Annotated[tuple[str, ...], Field(min_length=1)] | None = None
    """A formula such as "log(bili) ~ time", or a list of them. By default the only further column."""
    family: MarkerFamily | dict[str, MarkerFamily] | None = None
    """The law of a measurement, for all markers or by marker. By default normal, but for small counts."""
    offset: str | dict[str, str] | None = None
    """What is added to the linear predictor, such as "log(years)" for exposure; for all or by marker."""
    random: RandomChoice | dict[str, RandomChoice] | None = None
    """Either "time" (the default) for a random intercept and slope, or "1"; for all markers or by marker."""
    hazard: str | dict[str, str] | None = None
    """A formula in covariates, for all causes or by cause."""
    association: Kinds | dict[str, Kinds | dict[str, Kinds]] | None = None
    """The features of a marker that move a hazard, or "none": for all, by marker, or by cause and marker."""
    decay: Positive | Literal["estimate"] | None = None
    """The rate, per unit of time, at which a weighted association forgets, or "estimate"."""
    weight: Weight | None = None
    """A table of weights by lag, in place of `decay`."""
    baseline: BaselineKind | dict[str, BaselineKind] | None = None
    """The form of the baseline hazard, for all causes or by cause. By default a spline."""
    knots: KnotChoice | dict[str, KnotChoice] | None = None
    """How many inner knots a baseline has, or their times; for all causes or by cause."""
    strata: str | None = None
    """A covariate whose levels each have their own baseline."""
    start: NonNegative | None = None
    """When the hazards and the cumulative features begin. By default 0, or a late earliest entry."""

    @classmethod
    def from_shorthand(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        keys = ("family", "offset", "random", "baseline")
        lists = [key for key in keys if isinstance(data.get(key), list | tuple)]
        return data | {key: _as_table(data[key], data.get("marker"), key) for key in lists}

    @field_validator("family", mode="before")
    @classmethod
    def _as_family(cls, given: Any) -> Any:
        def read(text: Any) -> str:
            word = re.sub("[ -]", "_", str(text).strip().lower())
            return _one_of(FAMILY_SPELLINGS.get(word, word), FAMILIES)

        return _each(given, read)

    @field_validator("random", mode="before")
    @classmethod
    def _as_formula(cls, given: Any) -> Any:
        def read(text: Any) -> str:
            terms = str(text).replace(" ", "").removeprefix("~").removeprefix("1+")
            if terms not in get_args(RandomChoice):
                remedy = 'Give "1" for a random intercept, or "time" for an intercept and a slope.'
                raise InputError(f"'{text}' asks for other random effects than a marker can have.", remedy)
            return terms

        return _each(given, read)

    @field_validator("baseline", mode="before")
    @classmethod
    def _as_baseline(cls, given: Any) -> Any:
        return _each(given, lambda word: _one_of(str(word), get_args(BaselineKind)))

    @field_validator("association", mode="before")
    @classmethod
    def _as_kinds(cls, given: Any) -> Any:
        def read(kinds: Any) -> Any:
            words = kinds.replace(",", "+").split("+") if isinstance(kinds, str) else kinds
            if not isinstance(words, list | tuple):
                return words
            names = [_one_of(str(word).strip(), [*ASSOCIATIONS, "none"]) for word in words]
            return [kind for kind in ASSOCIATIONS if kind in names]

        return _each(given, read)

    @field_validator("decay", mode="before")
    @classmethod
    def _number_or_word(cls, given: Any) -> Any:
        if isinstance(given, str) and given != "estimate" and not given[:1].isdigit():
            raise InputError(f"it is {given!r}.", 'Give a number, or "estimate".')
        return given

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.decay and self.weight:
            raise InputError("there are two weights.", "Give `decay` or `weight`, not both.")
        if self.baseline == "weibull" and self.knots is not None:
            raise InputError("a Weibull baseline has no `knots`.", "Remove them.")
        if TIME in formula_columns(*_values(self.hazard)):
            raise InputError(f"the baseline holds {TIME}.", "Take it out.", key="hazard")
        names = [formula.name for formula in self.formulas]
        if len(names) > 1 and (not all(names) or len(set(names)) < len(names)):
            raise InputError("each of several markers needs a name of its own.", "Name them.", key="marker")
        self.columns()
        return self

    @property
    def formulas(self) -> list[MarkerFormula]:
        """The markers' formulas, if any are given."""
        texts = [self.marker] if isinstance(self.marker, str) else self.marker or []
        return [MarkerFormula.read(text) for text in texts]

    @property
    def names_markers(self) -> bool:
        """Whether the formulas say which columns are markers."""
        return any(formula.name for formula in self.formulas)

    def columns(self) -> list[str]:
        """The columns that the options name, besides the time."""
        named: list[str] = []
        for formula in self.formulas:
            for text in filter(None, (formula.name, formula.offset)):
                named += expression(text).columns
            named += formula_columns(formula.mean or "")
        for text in _values(self.offset):
            named += expression(text).columns
        named += [*formula_columns(*_values(self.hazard)), *_values(self.strata)]
        return [column for column in dict.fromkeys(named) if column != TIME]

    def kinds(self, causes: Sequence[str], markers: Sequence[str]) -> dict[str, dict[str, Kinds | None]]:
        """The associations that were asked for, by cause and marker."""
        given = self.association
        by_cause = isinstance(given, dict) and any(word in causes for word in given)
        if not by_cause and isinstance(given, dict) and any(isinstance(x, dict) for x in given.values()):
            by_name(given, causes, "association")
            raise InputError("it is nested too deep.", "Give it by cause, then by marker.", key="association")
        each = by_name(given, causes, "association") if by_cause else dict.fromkeys(causes, given)
        return {cause: by_name(chosen, markers, "association") for cause, chosen in each.items()}


def _values(given: str | dict[str, str] | None) -> list[str]:
    if isinstance(given, dict):
        return list(given.values())
    return [given] if given else []
