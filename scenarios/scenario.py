"""The base of every kind of scenario."""

from typing import TYPE_CHECKING, ClassVar

import pandas as pd
from pydantic import Field

from scenarios.report.outcome import Outcome
from sim.core.errors import InputError
from sim.core.spec import Spec
from sim.core.streams import Streams

if TYPE_CHECKING:
    from scenarios.execution.runner import Runner

MAX_REPLICATIONS = 10_000_000


class Scenario(Spec):
    """A scenario file. `scenarios.kinds.<kind>` lists its classes by kind, in `SCENARIOS`."""

    incidental_keys: ClassVar[tuple[str, ...]] = ("title", "description", "aims", "replications")
    """Keys that change no replication's result, so that saved ones outlast an edit to them."""

    kind: str
    title: str = ""
    description: str = ""
    seed: int = Field(1, ge=0)
    replications: int = Field(100, ge=2, le=MAX_REPLICATIONS)

    def run(self, runner: "Runner") -> Outcome:
        """Do all that the scenario asks."""
        raise NotImplementedError

    def simulate(self, streams: Streams) -> dict[str, pd.DataFrame]:
        """One replication's tables, by name."""
        raise InputError(f"A scenario of kind '{self.kind}' has nothing to simulate. Use `truthbed run`.")
