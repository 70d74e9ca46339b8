"""What a method returns, in any of its forms, as named values for each estimand."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from estimators.core.fit import Fit
from scenarios.checks.field_names import FIELDS, TEST_FIELDS, renaming, standard_name
from scenarios.checks.measuring import LEVEL, converged
from scenarios.studies.grid import RESULT_COLUMNS, label_of
from sim.core.errors import listing

Values = dict[str, Any]
"""One estimand's estimate, with whatever other numbers and texts the method gave for it."""

RETURNED = "{} (returned)"
"""The column of a further value whose own name is taken."""
_FORMS = "give an estimate, (estimate, se), (estimate, low, high), or those by name"
_INTERVALS = ("ci", "interval", "conf_int", "conf.int", "confint", "confidence_interval")
_NUMBERS = (*FIELDS, *TEST_FIELDS)


def _by_name(given: Any) -> Mapping[Any, Any] | None:
    """The values by their names, if they have any."""
    if isinstance(given, tuple):
        fields = getattr(given, "_fields", ())
        return dict(zip(fields, given, strict=True)) if "estimate" in fields else None
    if isinstance(given, pd.Series):
        return dict(given.items())
    return given if isinstance(given, Mapping) else None


def _further(name: Any, value: Any) -> Values:
    column = RETURNED.format(name) if name in RESULT_COLUMNS else str(name)
    if value is None:
        return {column: math.nan}
    return {column: float(value) if isinstance(value, Real | np.bool_) else label_of(value)}


def _is_a_probability(value: Any) -> bool:
    return isinstance(value, float) and not abs(value - 0.5) > 0.5


def _with_standard_names(given: Mapping[Any, Any]) -> dict[Any, Any]:
    names = renaming(given)
    values = {names.get(name, name): value for name, value in given.items()}
    if "p" in values and "p_value" not in values and _is_a_probability(values["p"]):
        values["p_value"] = values.pop("p")
    for name in list(values):
        if str(name).lower() in _INTERVALS and "low" not in values and np.size(values[name]) == 2:
            values["low"], values["high"] = np.ravel(values.pop(name))
    return values


def _listed_values(given: Any) -> Values:
    """One estimand's, from a number or a sequence."""
    match np.asarray(given, float).ravel().tolist():
        case [estimate]:
            return {"estimate": estimate}
        case [estimate, se]:
            return _possible({"estimate": estimate, "se": se})
        case [estimate, low, high]:
            return _possible({"estimate": estimate, "low": low, "high": high})
        case [estimate, se, low, high]:
            return _possible({"estimate": estimate, "se": se, "low": low, "high": high})
    raise TypeError(_FORMS)


def _named_values(named: Mapping[Any, Any]) -> Values:
    numbers = {}
    further: Values = {}
    for name, value in _with_standard_names(named).items():
        if name in _NUMBERS:
            numbers[name] = math.nan if value is None else float(value)
        else:
            further |= _further(name, value)
    if "estimate" not in numbers and "p_value" not in numbers:
        raise TypeError(_FORMS)
    _possible(numbers)
    if numbers.get("df", 1) <= 0 or abs(numbers.get("p_value", 0) - 0.5) > 0.5:
        raise ValueError("the method gave no degrees of freedom, or a p-value outside 0 to 1")
    return {**numbers, **further}


def _possible(numbers: dict[str, float]) -> dict[str, float]:
    if numbers.get("se", 0.0) < 0.0 or ("low" in numbers and numbers["low"] > numbers.get("high", math.inf)):
        raise ValueError("the method gave a negative standard error, or an interval that runs backwards")
    return numbers


def _values_of(given: Any) -> Values:
    """One estimand's, from a number, a sequence, or a mapping by name."""
    named = _by_name(given)
    return _listed_values(given) if named is None else _named_values(named)


def _by_estimand(named: Mapping[Any, Any], estimands: Sequence[str]) -> dict[str, Values]:
    """With one estimand, the method need not have named it. A single value beside several goes with all."""
    unnamed = len(estimands) == 1 and estimands[0] not in named
    if unnamed and any(name == "p" or standard_name(name) in ("estimate", "p_value") for name in named):
        return {estimands[0]: _named_values(named)}
    shared: Values = {}
    for name, value in named.items():
        if name not in estimands and np.isscalar(value):
            shared |= _further(RETURNED.format(name) if standard_name(name) else name, value)
    found = {name: shared | _values_of(named[name]) for name in estimands if name in named}
    if not found:
        raise ValueError(f"the method gave {listing(named.keys())}, and none of {listing(estimands)}")
    return found


def estimates_of(result: Any, estimands: Sequence[str], level: float = LEVEL) -> dict[str, Values]:
    """The values for each estimand that the method gave."""
    if isinstance(result, Fit):
        result = converged(result).table(level)
    if isinstance(result, pd.DataFrame):
        table = result.set_index("estimand") if "estimand" in result else result
        result = table.to_dict("index")
    named = _by_name(result)
    if named is not None:
        found = _by_estimand(named, estimands)
    elif len(estimands) == 1:
        found = {estimands[0]: _listed_values(result)}
    else:
        raise TypeError(f"return a mapping with an entry for each estimand ({listing(estimands)})")
    for values in found.values():
        if math.isfinite(values.get("estimate", math.nan)) or math.isfinite(values.get("p_value", math.nan)):
            return found
    raise ValueError("the method gave no finite estimate")
