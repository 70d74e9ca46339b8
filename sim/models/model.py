"""What every model shares: named parameters, covariates, uncertainty, and a file."""

from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import tomli_w
from pydantic import Field

from sim.core.clock import Clock as Clock
from sim.core.confinement import check_confinement
from sim.core.disclosure import POOLED, common_cells
from sim.core.errors import InputError as InputError
from sim.core.errors import suggest
from sim.core.spec import Array, NonNegative, Spec
from sim.core.terms import Effects, columns_of, labels, linear
from sim.core.toml_files import atomically, located_in, read_toml
from sim.core.uncertainty import Link, Uncertainty, interval_table
from sim.models.population import Population

FORMAT_VERSION = 1
STRAY_SHARE = 0.01
"""The share of a table's values that may be implausible, as the far tail of a law that is drawn from is."""


def current_format(data: dict[str, Any]) -> dict[str, Any]:
    """A scenario's or model's data in today's format. Migrations belong here."""
    version = data.get("format_version", FORMAT_VERSION)
    if not isinstance(version, int):
        raise InputError(f"it is {version!r}.", "Write a whole number, without quotes.", key="format_version")
    if version != FORMAT_VERSION:
        problem = f"it is {version}, and this release reads {FORMAT_VERSION}."
        raise InputError(problem, "Upgrade Truthbed.", key="format_version")
    return {key: value for key, value in data.items() if key != "format_version"}


class Slot(NamedTuple):
    """Where a parameter lies in a model's data, and the scale on which its intervals are symmetric."""

    path: tuple[str | int, ...]
    link: Link = "identity"

    def holder(self, data: Any) -> Any:
        """The table or list in `data` that holds the parameter, under the last key of `path`."""
        for key in self.path[:-1]:
            data = data[key]
        return data


class Rate(Spec):
    """`base` times exp(the sum of each effect times its term). A bare number is a rate without effects."""

    base: NonNegative
    """The rate where every term is 0. `log` may give its logarithm instead."""
    effects: Effects = Field(default_factory=dict)
    """What each term, such as `age` or `sex[F]`, adds to the logarithm of the rate."""

    @classmethod
    def from_shorthand(cls, data: Any) -> Any:
        if isinstance(data, dict) and isinstance(data.get("log"), int | float) and "base" not in data:
            return {key: value for key, value in data.items() if key != "log"} | {"base": np.exp(data["log"])}
        return {"base": data} if isinstance(data, int | float) else data

    def __call__(self, table: Any) -> Array:
        return self.base * np.exp(linear(self.effects, table))

    def slots(self, name: str, *path: str | int) -> dict[str, Slot]:
        """This rate's parameters, given its name and its place in a model."""
        effects = {f"{name}.{term}": Slot((*path, "effects", term)) for term in self.effects}
        return {name: Slot((*path, "base"), "log"), **effects}


class Model(Spec):
    """Truth and estimate alike. `{ file = "model.toml" }` stands for the model in that file."""

    kind: str
    """The family of the model."""
    levels: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    """Every level of each categorical covariate, so that an unknown one is not taken for the reference."""
    population: Population | None = None
    """The case mix of the data that it was fitted to."""
    clock: Clock | None = None
    """The unit of time of the data that it was fitted to and, if they were dated, the date of time 0."""
    warnings: tuple[str, ...] = ()
    """What is known against the fit. Every report that is built on the model repeats it."""
    uncertainty: Uncertainty | None = None
    """The covariance of a fit's estimates."""

    @classmethod
    def from_shorthand(cls, data: Any) -> Any:
        return cls.load(data["file"]).to_data() if isinstance(data, dict) and list(data) == ["file"] else data

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """The model in a TOML file."""
        check_confinement(Path(path))
        if Path(path).is_dir() or Path(path).suffix.lower() in (".csv", ".xlsx", ".parquet"):
            remedy = "Name the model.toml that `truthbed fit` wrote."
            raise InputError("it is not a model.", remedy, file=str(path))
        data = read_toml(Path(path))
        with located_in(Path(path)):
            data = current_format(data)
            wanted = cls.model_fields["kind"].default
            if data.get("kind", wanted) != wanted or "file" in data:
                raise InputError(f"it does not hold a {wanted} model.", "Name a file that does.")
            return cls.parse(data)

    def to_toml(self) -> str:
        """The text of the model's file."""
        data = self.model_dump(mode="json", by_alias=True, exclude_defaults=True)
        # Warnings are for whoever opens the file, and the long tables are not.
        place = {"warnings": -1, "population": 1, "uncertainty": 2}
        data = dict(sorted(data.items(), key=lambda item: place.get(item[0], 0)))
        return tomli_w.dumps({"format_version": FORMAT_VERSION, "kind": self.kind} | data)

    def save(self, path: str | Path) -> None:
        """Write the model, with the covariance of its estimates, as TOML."""
        with atomically(Path(path)) as draft:
            draft.write_text(self.to_toml(), "utf-8")

    def slots(self) -> dict[str, Slot]:
        """The parameters by name."""
        raise NotImplementedError

    def parameters(self) -> dict[str, float]:
        """Each parameter's value, on its natural scale."""
        data = self._own_data()
        return {name: slot.holder(data)[slot.path[-1]] for name, slot in self.slots().items()}

    def with_parameters(self, values: Mapping[str, float]) -> Self:
        """A copy with these parameters changed, and without the uncertainty of the old ones."""
        data, slots = self._own_data(), self.slots()
        for name, value in values.items():
            if name not in slots:
                raise InputError(f"The model has no parameter '{name}'.", suggest(name, slots))
            slots[name].holder(data)[slots[name].path[-1]] = float(value)
        return self.parse(data | {"population": self.population})

    def _own_data(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True, exclude={"uncertainty", "population"})

    def intervals(
        self, quantities: Callable[[Self], Any], link: Link | list[Link] = "identity", level: float = 0.95
    ) -> pd.DataFrame:
        """`estimate`, `se`, `low` and `high` of anything that follows from the model, by the delta method.

        quantities: a function of a model that gives a number, a mapping or a Series.
        link: the scale on which the intervals are symmetric, for all quantities or for each.
        level: the intervals' level.

        The interval is empty where the data do not identify the quantity, or the model was not fitted.
        """
        estimates = pd.Series(quantities(self), dtype=float)
        se = np.full(len(estimates), np.nan)
        if self.uncertainty:
            slots = self.slots()
            se = self.uncertainty.propagate(
                lambda values: pd.Series(quantities(self.with_parameters(values))).to_numpy(float),
                self.parameters(),
                [slots[name].link for name in self.uncertainty.names],
            )
        return interval_table(estimates, se, link, level)

    def population_with(self, changes: Mapping[str, Any]) -> Population:
        """The model's case mix, with other values or laws for some covariates."""
        fitted = self.population.covariates if self.population else {}
        return Population.parse({"covariates": {**fitted, **changes}})

    def changing_covariates(self) -> Collection[str]:
        """The covariates that the model itself moves on with time, such as age, and so past their range."""
        return getattr(self, "steps", ())

    def check_covariates(self, terms: Iterable[str], table: Any) -> None:
        """Refuse a table in which a covariate of `terms` is absent, empty, or unlike any that was fitted."""
        for column in columns_of(terms):
            if column not in table:
                remedy = f"Add it. {suggest(column, table)}"
                raise InputError(f"The model needs the covariate '{column}'.", remedy)
            if np.any(pd.isna(table[column])):
                remedy = "Fill them in, or drop those rows."
                raise InputError(f"The covariate '{column}' has empty values.", remedy)
            if column in self.levels:
                self._check_levels(column, table)
            elif column not in self.changing_covariates():
                self._check_range(column, np.asarray(table[column]))

    def _check_levels(self, column: str, table: Any) -> None:
        known = self.levels[column]
        codes, found = labels(table[column])
        unknown = np.array([level not in known for level in found], dtype=bool)
        if POOLED in known and unknown.any():
            # The model keeps no name of a pooled level, so it takes any level that is as rare as those were.
            unknown &= common_cells(codes, table.get("id"))
        if unknown.any():
            level = found[np.argmax(unknown)]
            raise InputError(f"The model knows no {column} '{level}'.", suggest(level, known))

    def _check_range(self, column: str, values: Array) -> None:
        law = self.population.covariates.get(column) if self.population else None
        if law is None or law.plausible is None or values.dtype.kind not in "biuf":
            return
        low, high = law.plausible
        outside = (values <= low) | (values >= high)
        if outside.sum() > STRAY_SHARE * outside.size:
            raise InputError(
                f"{column} = {float(values[outside][0]):.4g} is far outside the data that the model was "
                f"fitted to, which speak only for values between {low:g} and {high:g}.",
                f"Check its unit, or fit the model to such people. To extrapolate all the same, widen "
                f"`plausible` of {column} in the model's file.",
            )
