"""The base of every kind of scenario."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import pandas as pd
from pydantic import Field

from scenarios.execution.identity import Identity
from scenarios.execution.runner import Runner
from scenarios.report.outcome import Outcome
from sim.core.errors import InputError
from sim.core.keys import leaves
from sim.core.spec import Spec
from sim.core.streams import Streams
from sim.models.model import Model

MAX_REPLICATIONS = 10_000_000


class Scenario(Spec):
    """A scenario file. `scenarios.kinds.<kind>` lists its classes by kind, in `SCENARIOS`."""

    incidental_keys: ClassVar[tuple[str, ...]] = ("title", "description", "aims", "replications")
    """Keys that change no replication's result, so that saved ones outlast an edit to them."""

    kind: str
    """What the scenario does, and so which other keys it has."""
    title: str = ""
    """The report's heading."""
    description: str = ""
    """A paragraph for the top of the report, such as where the numbers come from."""
    seed: int = Field(1, ge=0)
    """The seed of all random numbers. Results depend on it, and not on the number of workers."""
    replications: int = Field(100, ge=2, le=MAX_REPLICATIONS)
    """How many times to simulate."""

    def run(self, runner: Runner) -> Outcome:
        """Do all that the scenario asks."""
        raise NotImplementedError

    def simulate(self, streams: Streams) -> dict[str, pd.DataFrame]:
        """One replication's tables, by name."""
        raise InputError(f"A scenario of kind '{self.kind}' has nothing to simulate.", "Run it instead.")

    def depends_on(self) -> dict[str, Any]:
        """What else bears on the results, besides the scenario's own keys."""
        return {}

    def identity(self) -> Identity:
        """Digests of the settings and the user's code that bear on the results."""
        chosen = self._settings(exclude_defaults=True) | self.depends_on()
        return Identity(chosen, lambda: self._settings(exclude_defaults=False))

    def _settings(self, exclude_defaults: bool) -> dict[str, Any]:
        incidental = set(self.incidental_keys)
        data = self.model_dump(by_alias=True, exclude_defaults=exclude_defaults, exclude=incidental)
        return {".".join(path): value for path, value in leaves(data | {"kind": self.kind})}

    def inherited_warnings(self) -> list[str]:
        """What is known against the fitted models that the scenario is built on."""
        found = (warning for model in _models_in(self) for warning in model.warnings)
        return [f"This rests on a fitted model with a warning: {warning}" for warning in dict.fromkeys(found)]


def _models_in(value: Any) -> Iterator[Model]:
    if isinstance(value, Model):
        yield value
    if isinstance(value, Spec):
        value = dict(value)
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from _models_in(item)
