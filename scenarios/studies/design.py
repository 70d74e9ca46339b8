"""The design of one experiment: its settings, its methods, and which of those must recover the truth."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import pandas as pd
from pydantic import Field

from scenarios.checks.measuring import LEVEL
from scenarios.studies.grid import as_changes, describe
from scenarios.studies.trial import StudyTrial
from sim.core.errors import InputError, suggest
from sim.core.spec import Spec

ONLY_PART = "Study"
"""The name of a study's one part, when it has no grid and no titles."""


class Expectation(Spec):
    """A method that should recover the truth: at every setting, or at those that match `where`."""

    method: str
    """The method's name."""
    where: dict[str, Any] = Field(default_factory=dict)
    """A level for some of the grid's factors. Only the settings that have those are checked."""
    estimands: tuple[str, ...] = ()
    """The estimands to check. By default, all that have a truth."""

    @classmethod
    def from_shorthand(cls, data: Any) -> Any:
        return {"method": data} if isinstance(data, str) else data

    def applies_at(self, labels: Mapping[str, Any]) -> bool:
        """Whether the setting with these labels is checked."""
        return all(labels.get(factor) == label for factor, label in as_changes(self.where).items())


@dataclass(frozen=True)
class Setting:
    """One point of the grid: its level of each factor, its true values, and one replication of it."""

    labels: Mapping[str, Any]
    truth: Mapping[str, float]
    trial: StudyTrial

    def known_estimands(self) -> list[str]:
        """Those that have a true value."""
        return [name for name, value in self.truth.items() if math.isfinite(value)]


def by_estimand(truth: Any) -> Any:
    """One number is the truth of one estimand, called theta."""
    return {"theta": truth} if isinstance(truth, Real) else truth


def true_values(truth: Any, estimands: Sequence[str]) -> dict[str, float]:
    """The truth of the chosen `estimands`, or of all if none is chosen. NaN where there is none."""
    given = {} if truth is None else dict(by_estimand(truth))
    if not given:
        raise InputError("'truth' is missing.", "Give each estimand's true value, or None where it has none.")
    for name in estimands:
        if name not in given:
            raise InputError(f"there is no '{name}'.", suggest(name, given), key="estimands")
    return {name: math.nan if given[name] is None else float(given[name]) for name in estimands or given}


@dataclass(frozen=True)
class StudyDesign:
    """Settings crossed with methods. Making one checks the names in `reference` and `checks`."""

    title: str
    settings: Sequence[Setting]
    reference: str | None = None
    """The method that relative precision compares with."""
    null: float = 0
    """Power is how often an interval excludes this."""
    checks: Sequence[Expectation] = ()
    runs_users_code: bool = False
    level: float = LEVEL
    truth_may_be_edited: bool = False
    """Whether the truth comes from a file or a function of the user's, and not from the study's own keys."""

    def __post_init__(self) -> None:
        if self.reference is not None:
            self._require_method(self.reference, "reference")
        for check in self.checks:
            self._require_method(check.method, "checks")
            self._require_truths(check)

    def _require_method(self, name: str, key: str) -> None:
        methods = self.settings[0].trial.methods
        if name not in methods:
            raise InputError(f"there is no method '{name}'.", suggest(name, methods), key=key)

    def _require_truths(self, check: Expectation) -> None:
        checked = [setting for setting in self.settings if check.applies_at(setting.labels)]
        known = {name for setting in checked for name in setting.known_estimands()}
        if not known:
            raise InputError(
                f"'{check.method}' has no setting with a truth.", "Correct `where`.", key="checks"
            )
        for name in check.estimands:
            if name not in known:
                problem = f"'{name}' is not an estimand with a truth."
                raise InputError(problem, suggest(name, sorted(known)), key="checks")

    def levels(self) -> dict[str, list[Any]]:
        """The labels of each factor's levels."""
        return {
            factor: list(dict.fromkeys(setting.labels[factor] for setting in self.settings))
            for factor in self.settings[0].labels
        }

    def truth_ranges(self) -> dict[str, tuple[float, float]]:
        """Each estimand's lowest and highest true value over the settings."""
        truths = pd.DataFrame([setting.truth for setting in self.settings])
        return {str(name): (values.min(), values.max()) for name, values in truths.items()}

    def part_name(self, setting: Setting) -> str:
        """What the progress, the checks and the table of failures call a setting."""
        words = [text for text in (self.title, describe(setting.labels)) if text]
        return ": ".join(words) or ONLY_PART
