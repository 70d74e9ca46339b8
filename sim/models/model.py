"""What every model shares: named parameters, covariates, uncertainty, and a file."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import tomli_w
from pydantic import Field

from sim.core.clock import Clock as Clock
from sim.core.errors import InputError as InputError
from sim.core.errors import suggest
from sim.core.spec import Array, NonNegative, Spec
from sim.core.terms import Effects, columns_of, labels, linear
from sim.core.toml_files import atomically, located_in, read_toml
from sim.core.uncertainty import Link, Uncertainty, interval_table
from sim.models.population import Population

FORMAT_VERSION = 1


def current_format(data: dict[str, Any]) -> dict[str, Any]:
    """A scenario's or model's data in today's format. Migrations belong here."""
    version = data.get("format_version", FORMAT_VERSION)
    if not isinstance(version, int):
        raise InputError(f"format_version is {version!r}. Write a whole number, without quotes.")
    if version != FORMAT_VERSION:
        raise InputError(
            f"format_version is {version!r}, and this release reads {FORMAT_VERSION}. Upgrade Truthbed."
        )
    return {key: value for key, value in data.items() if key != "format_version"}


class Slot(NamedTuple):
    """Where a parameter lies in a model's data, and the scale on which its intervals are symmetric."""

    path: tuple[str | int, ...]
    link: Link = "identity"


class Rate(Spec):
    """`base` times exp(the sum of each effect times its term). A bare number is a rate without effects."""

    base: NonNegative
    effects: Effects = Field(default_factory=dict)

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
        if Path(path).is_dir() or Path(path).suffix.lower() in (".csv", ".xlsx", ".parquet"):
            raise InputError(f"{path} is not a model. Name the model.toml that `truthbed fit` wrote.")
        data = read_toml(Path(path))
        with located_in(Path(path)):
            data = current_format(data)
            wanted = cls.model_fields["kind"].default
            if data.get("kind", wanted) != wanted or "file" in data:
                raise InputError(f"it does not hold a {wanted} model.", "Name a file that does.")
            return cls.parse(data)

    def save(self, path: str | Path) -> None:
        """Write the model, with the covariance of its estimates, as TOML."""
        data = self.model_dump(mode="json", by_alias=True, exclude_defaults=True)
        # The covariance is long, so it goes last.
        data = dict(sorted(data.items(), key=lambda item: item[0] == "uncertainty"))
        with atomically(Path(path)) as draft:
            draft.write_text(
                tomli_w.dumps({"format_version": FORMAT_VERSION, "kind": self.kind} | data), "utf-8"
            )

    def slots(self) -> dict[str, Slot]:
        """The parameters by name."""
        raise NotImplementedError

    def parameters(self) -> dict[str, float]:
        """Each parameter's value, on its natural scale."""
        data = self._own_data()
        return {name: _holder(data, slot)[slot.path[-1]] for name, slot in self.slots().items()}

    def with_parameters(self, values: Mapping[str, float]) -> Self:
        """A copy with these parameters changed, and without the uncertainty of the old ones."""
        data, slots = self._own_data(), self.slots()
        for name, value in values.items():
            if name not in slots:
                raise InputError(f"The model has no parameter '{name}'. {suggest(name, slots)}")
            _holder(data, slots[name])[slots[name].path[-1]] = float(value)
        return self.parse(data | {"population": self.population})

    def _own_data(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True, exclude={"uncertainty", "population"})

    def intervals(
        self, quantities: Callable[[Self], Any], link: Link | list[Link] = "identity", level: float = 0.95
    ) -> pd.DataFrame:
        """`estimate`, `se`, `low` and `high` of what `quantities` gives: a number, a mapping or a Series.

        The delta method. The interval is empty where the data do not identify the quantity,
        and for a model that was specified rather than fitted.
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
        return Population.parse(
            {"covariates": {**(self.population.covariates if self.population else {}), **changes}}
        )

    def check_covariates(self, terms: Iterable[str], table: Any) -> None:
        """Refuse a table in which a covariate of `terms` is absent, empty, or has an unknown level."""
        for column in columns_of(terms):
            if column not in table:
                raise InputError(
                    f"The model needs the covariate '{column}'. Add it. {suggest(column, table)}"
                )
            if np.any(pd.isna(table[column])):
                raise InputError(
                    f"The covariate '{column}' has empty values. Fill them in, or drop those rows."
                )
            for level in labels(table[column])[1] if column in self.levels else ():
                if level not in self.levels[column]:
                    raise InputError(
                        f"The model knows no {column} '{level}'. {suggest(level, self.levels[column])}"
                    )


def _holder(data: Any, slot: Slot) -> Any:
    for key in slot.path[:-1]:
        data = data[key]
    return data
