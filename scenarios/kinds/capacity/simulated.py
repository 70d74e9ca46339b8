"""The keys of a capacity scenario."""

from typing import ClassVar, Literal

import pandas as pd
from pydantic import Field

from scenarios.execution.runner import Runner
from scenarios.kinds.capacity.report import outcome
from scenarios.planning.findings import investigate
from scenarios.planning.horizon import Horizon
from scenarios.planning.questions import Questions
from scenarios.planning.what_ifs import BASE
from scenarios.report.outcome import Outcome
from scenarios.scenario import Scenario
from sim.core.streams import Streams


class CapacityScenario(Questions, Scenario):
    """A network of wards, its what-ifs, and the goals that its beds must meet."""

    incidental_keys: ClassVar[tuple[str, ...]] = (*Scenario.incidental_keys, "currency")

    kind: Literal["capacity"] = "capacity"
    """Always `capacity`."""
    title: str = "A plan for beds"
    """The report's heading."""
    currency: str = Field("", max_length=8)
    """The sign that the report puts before costs, such as `£`."""

    def run(self, runner: Runner) -> Outcome:
        """Run every what-if and every search."""
        findings = investigate(self, self.replications, runner)
        return outcome(findings, self.description or self.title, self.currency)

    def simulate(self, streams: Streams) -> dict[str, pd.DataFrame]:
        """The visits, and any referrals, of one replication of the base case."""
        variants = self.variants()
        return Horizon.of(self, variants, self.seed).run(variants[BASE]).tables(streams)
