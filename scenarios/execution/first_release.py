"""How release 0.1.0 marked its folders, so that they are known again."""

import itertools
import json
import math
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any

from scenarios.execution.fingerprint import Fingerprint, is_users_own, names_in, rounded
from scenarios.execution.software import Software
from scenarios.execution.users_code import is_users
from sim.core.spec import Array

FORMER_DEFAULTS: dict[str, dict[str, Any]] = {
    "claims": {"fit.frailty": "none"},
    "fit_claims": {"fit.frailty": "none", "fit.states": 2, "fit.marks": {}},
    "study": {"fit.frailty": "none"},
}
"""By kind and the end of its key, each value that was not recorded, because it then went without saying."""
LAST_PLACE_ERRORS = (1, -1, 2, -2)
"""By how many units in the last place another platform's exp(x), or the like, may differ."""
MOST_ROUNDINGS = 500


class FirstReleaseFingerprint(Fingerprint):
    """That release's digest, which read less of the user's code and more of the libraries'.

    It read every digit. `errors` moves numbers, by their place in `computed`, by units in the last place.
    """

    def __init__(self, item: Any, errors: Mapping[int, int] | None = None) -> None:
        self.computed: list[float] = []
        """The numbers that have more digits than a person would type."""
        self._errors = errors or {}
        super().__init__(item)

    def _number(self, number: float) -> float:
        if not math.isfinite(number) or rounded(number) == number:
            return number
        error = self._errors.get(len(self.computed), 0)
        self.computed.append(number)
        return number + error * math.ulp(number)

    def _bytes(self, array: Array) -> bytes:
        return array.tobytes()

    def _path(self, path: PurePath) -> Any:
        return self._code_parts(path)

    def _function(self, function: FunctionType) -> list[Any]:
        values = [function.__defaults__, function.__kwdefaults__, function.__closure__]
        if not is_users_own(function):
            self._rest_on(function.__module__)
            return [function.__module__, function.__qualname__, values]
        names = names_in(function)
        used = {name: function.__globals__[name] for name in names if name in function.__globals__}
        modules = [value for value in used.values() if isinstance(value, ModuleType) and is_users(value)]
        members = [vars(module)[name] for module in modules for name in names if name in vars(module)]
        return [function.__code__, values, used, members]

    def _code(self, code: CodeType) -> list[Any]:
        return [code.co_code, code.co_consts, code.co_names]

    def _module(self, module: ModuleType) -> list[Any]:
        version = vars(module).get("__version__")
        if version is not None:
            self._rest_on(module.__name__)
        return [module.__name__, version]

    def _counts(self, name: str, member: Any) -> bool:
        return isinstance(member, FunctionType) or not name.startswith("_")


def digests_on_other_platforms(item: Any) -> Iterator[str]:
    """That release's digests of `item` with its computed numbers rounded otherwise, the fewest first."""
    places = range(len(FirstReleaseFingerprint(item).computed))
    roundings = (
        dict(zip(moved, errors, strict=True))
        for count in places
        for moved in itertools.combinations(places, count + 1)
        for errors in itertools.product(LAST_PLACE_ERRORS, repeat=count + 1)
    )
    for errors in itertools.islice(roundings, MOST_ROUNDINGS):
        yield FirstReleaseFingerprint(item, errors).digest


def software_in_summary(folder: Path) -> Software:
    """The versions that made a folder's results. A run that did not finish recorded none."""
    try:
        versions = dict(json.loads((folder / "summary.json").read_bytes())["versions"])
        return versions | {"python": versions["python"].rpartition(".")[0]}
    except (OSError, ValueError, KeyError, TypeError):
        return {}
