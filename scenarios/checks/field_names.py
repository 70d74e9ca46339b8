"""The names that other software gives to an estimate's standard error, interval and p-value."""

import functools
import re
from collections.abc import Iterable
from typing import Any

FIELDS = ("estimate", "se", "low", "high")
TEST_FIELDS = ("df", "p_value")
"""A table has these only if a method gives them."""

_END = r"(ci|cl|conf|confint|interval|asymp)?\d*({})\d*(ci|cl|bound|limit)?\d*"
_PATTERNS = {
    "estimate": r"estimate|est",
    "se": r"b?se|(std|standard)err(or)?",
    "low": _END.format("low|lower|lo|lwr|lb|ll|lcl|lci") + r"|ci\d*l|25%|0025",
    "high": _END.format("high|upper|hi|up|upr|ub|ul|ucl|uci") + r"|ci\d*u|975%|0975",
    "df": r"df|dof|degreesoffreedom",
    "p_value": r"pval(ue)?",
}


@functools.lru_cache(maxsize=1024)
def standard_name(name: Any) -> str | None:
    """Which of `FIELDS` and `TEST_FIELDS` a name such as `conf.low` or `Std. Error` stands for, if any."""
    letters = re.sub(r"[^a-z0-9%]", "", str(name).lower())
    return next((field for field, pattern in _PATTERNS.items() if re.fullmatch(pattern, letters)), None)


def renaming(names: Iterable[Any]) -> dict[Any, str]:
    """The standard name for each of these that has one. None is given twice."""
    names = list(names)
    found: dict[Any, str] = {}
    for name in names:
        standard = standard_name(name)
        if standard and standard not in names and standard not in found.values():
            found[name] = standard
    return found
