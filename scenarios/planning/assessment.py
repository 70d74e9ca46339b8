"""Capacity planning from Python."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from scenarios.checks.check import judge
from scenarios.execution.runner import Runner
from scenarios.planning.cautions import cautions
from scenarios.planning.findings import Findings, investigate
from scenarios.planning.horizon import Horizon
from scenarios.planning.questions import Questions
from scenarios.planning.tables import all_tables
from scenarios.planning.variant import Variant
from scenarios.planning.verification import checks
from sim.core.errors import InputError
from sim.core.streams import RngLike, as_streams
from sim.models.wards.network import Network, Pathway


@dataclass(frozen=True)
class Assessment:
    """What a network does with its beds, and how many it needs."""

    findings: Findings

    @cached_property
    def tables(self) -> dict[str, pd.DataFrame]:
        """The tables that a capacity scenario writes, by name."""
        return all_tables(self.findings)

    @property
    def results(self) -> pd.DataFrame:
        """Each measure with its interval, by what-if and ward."""
        return self.tables["results"]

    @cached_property
    def checks(self) -> pd.DataFrame:
        """The verdict on each check of the simulation."""
        return judge(checks(self.findings))

    @property
    def warnings(self) -> list[str]:
        """What a reader must know before trusting the figures."""
        network = self.findings.questions.network
        return [*(network.warnings if network else ()), *cautions(self.findings)]

    @property
    def beds_needed(self) -> list[dict[str, Any]]:
        """For each what-if and searched ward: `beds`, and the `fewest` and `most` that are plausible."""
        return [
            {"what_if": what_if} | {name: getattr(ward, name) for name in ("ward", "beds", "fewest", "most")}
            for what_if, search in self.findings.searches.items()
            for ward in search.wards.values()
        ]

    @property
    def slots_needed(self) -> list[dict[str, Any]]:
        """For each what-if and searched `list`, the `slots` a week."""
        return [
            {"what_if": search.what_if, "list": search.name, "slots": search.slots}
            for search in self.findings.slot_searches
        ]


def _questions(network: Pathway, keys: dict[str, Any]) -> Questions:
    if isinstance(network, Network):
        return Questions.parse({"network": network, **keys})
    data = {key: value for key, value in network.to_data().items() if key in Variant.model_fields}
    return Questions.parse(data | keys)


def _seed(rng: RngLike) -> int:
    """The runner numbers its own replications, so it needs a seed and not streams."""
    streams = as_streams(rng)
    if streams.replication or streams.scope:
        return int(streams("seed").integers(2**63))
    return streams.seed


def assess(
    network: Pathway, *, replications: int = 100, rng: RngLike = None, workers: int | None = 1, **keys: Any
) -> Assessment:
    """Replicate a network, and answer the questions of a capacity scenario about it.

    network: the wards and their patients.
    replications: how many runs of each what-if.
    rng: a seed, a generator or streams. A seed gives what a scenario with that seed gives.
    workers: the processes to use; None for every core.
    keys: any other keys of a capacity scenario, such as `days`, `targets`, `what_if` and `find_beds`.
    """
    if replications < 2:
        raise InputError(f"replications is {replications}.", "An interval needs at least 2.")
    with Runner(_seed(rng), workers) as runner:
        return Assessment(investigate(_questions(network, keys), replications, runner))


def choose_warm_up(network: Pathway, *, rng: RngLike = None, **keys: Any) -> float:
    """The days after which a network that starts empty is as good as settled, from pilot runs.

    network: the wards and their patients.
    rng: a seed, a generator or streams, for the pilot runs.
    keys: any other keys of a capacity scenario, such as `days`, or `what_if` to cover those as well.
    """
    questions = _questions(network, keys)
    return Horizon.of(questions, questions.variants(), _seed(rng)).warm_up
