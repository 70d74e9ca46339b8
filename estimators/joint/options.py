"""What a user may choose of a joint fit, and the defaults that follow from the data."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, field_validator, model_validator

from estimators.core.formulas import formula_columns
from sim.core.errors import InputError, suggest
from sim.core.expressions import expression
from sim.core.spec import Array, NonNegative, Positive, Spec
from sim.models.joint.model import (
    ASSOCIATIONS,
    MAX_KNOTS,
    MAX_LAGS,
    TIME,
    AssociationKind,
    BaselineKind,
    Weight,
)

YEARS = (1, 12, 365.25 / 7, 365.25)
"""A year, in years, months, weeks and days."""
DEATHS_PER_KNOT = 40
DEFAULT_KNOTS = 5
DEATHS_FOR_SPLINE = 15
TIMES_FOR_SPLINE = 3
"""With fewer distinct times of death, a cubic could peak at each without limit."""


class JointOptions(Spec):
    """The keywords of `fit_joint`. One that is left out has its default."""

    marker: str | None = None
    random: Literal["1", "time"] | None = None
    hazard: str | None = None
    association: tuple[AssociationKind, ...] | None = None
    decay: Positive | Literal["estimate"] | None = None
    weight: Weight | None = None
    baseline: BaselineKind | None = None
    knots: (
        Annotated[int, Field(ge=0, le=MAX_KNOTS - 2)]
        | Annotated[tuple[NonNegative, ...], Field(max_length=MAX_KNOTS - 2)]
        | None
    ) = None
    start: NonNegative | None = None

    @field_validator("random", mode="before")
    @classmethod
    def _as_formula(cls, given: Any) -> Any:
        return given and str(given).replace(" ", "").removeprefix("~").removeprefix("1+")

    @field_validator("association", mode="before")
    @classmethod
    def _as_kinds(cls, given: Any) -> Any:
        if isinstance(given, str):
            given = [] if given == "none" else given.replace(",", "+").split("+")
        if not isinstance(given, list | tuple):
            return given
        names = [str(name).strip() for name in given]
        for name in names:
            if name not in ASSOCIATIONS:
                raise ValueError(f"there is no '{name}'. {suggest(name, [*ASSOCIATIONS, 'none'])}")
        return [kind for kind in ASSOCIATIONS if kind in names]

    @field_validator("decay", mode="before")
    @classmethod
    def _number_or_word(cls, given: Any) -> Any:
        if isinstance(given, str) and given != "estimate" and not given[:1].isdigit():
            raise ValueError(f'give a number, or "estimate", not {given!r}.')
        return given

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.decay and self.weight:
            raise ValueError("give `decay` or `weight`, not both.")
        if self.baseline == "weibull" and self.knots is not None:
            raise ValueError("a Weibull baseline has no `knots`. Remove them.")
        if self.marker and self.marker.count("~") > 1:
            raise ValueError("write `marker` like 'log(bili) ~ time'.")
        if TIME in formula_columns(self.hazard or ""):
            raise ValueError(
                f"`hazard` takes covariates at entry, and the baseline holds {TIME}. Take it out."
            )
        self.columns()
        return self

    @property
    def response(self) -> str:
        """The left of the marker's formula, if it has one."""
        return (self.marker or "").partition("~")[0].strip()

    @property
    def mean(self) -> str | None:
        """The right of the marker's formula, if it has one."""
        return self.marker.partition("~")[2] if self.marker and "~" in self.marker else None

    def columns(self) -> list[str]:
        """The columns that the formulas name, besides the time."""
        named = expression(self.response).columns if self.response else []
        named = [*named, *formula_columns(self.mean or "", self.hazard or "")]
        return [column for column in dict.fromkeys(named) if column != TIME]


def default_decay(gap: float) -> float:
    """The weight falls by e over the usual gap between measurements; nearly a year counts as a year."""
    return 1 / next((year for year in YEARS if abs(gap / year - 1) < 0.1), gap)


def choose_knots(
    kind: BaselineKind, given: int | tuple[float, ...] | None, deaths: Array, end: float, start: float = 0
) -> Array:
    """A spline's knots with its outer two, or a piecewise baseline's; by default from the times of death.

    Those that we choose lie on 256ths of the follow-up, so that none gives away a person's time of death.
    """
    tick = (end - start) / 256
    ticks = (deaths - start) / tick
    outer = start + np.array([np.floor(ticks.min() + 1e-9), np.ceil(ticks.max() - 1e-9)]) * tick
    if isinstance(given, tuple):
        knots = np.unique(given)
    else:
        if given is None:
            given = min(DEFAULT_KNOTS, len(deaths) // DEATHS_PER_KNOT, len(np.unique(deaths)) // 5)
        knots = np.quantile(ticks, np.linspace(0, 1, given + 2)[1:-1])
        knots = start + np.unique(np.floor(knots + 0.501)) * tick
        # Keep those with a death since the one before, and a death to come.
        since = np.diff(np.searchsorted(np.sort(deaths), knots, "right"), prepend=0)
        knots = knots[(since > 0) & (knots > deaths.min()) & (knots < deaths.max())]
    if kind == "piecewise":
        return np.asarray(knots[(knots > start) & (knots < end * (1 - 1e-9))])
    missing = [knots.min(initial=np.inf) > deaths.min(), knots.max(initial=-np.inf) < deaths.max()]
    if len(knots := np.union1d(knots, outer[missing])) < 2:
        raise InputError('The deaths are all at one time, too few for a spline. Use baseline="piecewise".')
    return np.asarray(knots)


def tabulate(weight: Callable[[Array], Any], reach: float) -> Weight:
    """A user's weight as a table, which a model file can hold; within 1e-5 of its peak, jumps apart."""

    def at(lags: Array) -> Array:
        try:
            values: Array = np.asarray(weight(lags), dtype=float) + np.zeros(len(lags))
        except (TypeError, ValueError):
            values = np.array([weight(lag) for lag in lags], dtype=float)  # It takes one number at a time.
        if not np.all(np.isfinite(values) & (values >= 0)):
            raise InputError("weight: it must be finite and not negative at every lag from 0. Correct it.")
        return values

    lags = np.linspace(0, reach, 65)
    while True:
        values, middles = at(lags), (lags[1:] + lags[:-1]) / 2
        off = np.abs(at(middles) - (values[1:] + values[:-1]) / 2) > 1e-5 * values.max()
        if not (off := off & (np.diff(lags) > 1e-7 * reach)).any():
            return Weight.parse({"lags": lags.tolist(), "values": values.tolist()}, "weight")
        if len(lags := np.union1d(lags, middles[off])) > MAX_LAGS:
            raise InputError(f"weight: it needs over {MAX_LAGS:,} points to draw. Use a smoother function.")
