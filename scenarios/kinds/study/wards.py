"""A capacity scenario as a study's base."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from scenarios.planning.horizon import Horizon
from scenarios.planning.questions import Questions
from scenarios.planning.replication import Run
from scenarios.planning.result import Result
from scenarios.planning.what_ifs import BASE
from sim.core.streams import Streams

LEADING = ("p_delay", "occupancy", "mean_wait", "p_turned_away", "p_overflow")
"""The measures that come first, as a report draws only its first estimands."""


@dataclass(frozen=True)
class CapacityBase:
    """The base case's visits are the data. Its own method gives each replication's measures of each ward."""

    run: Run

    @classmethod
    def of(cls, questions: Questions, seed: int) -> Self:
        variant = questions.variants()[BASE]
        run = Horizon.of(questions, {BASE: variant}, seed).run(variant)
        return cls(run)

    def simulate(self, streams: Streams) -> dict[str, pd.DataFrame]:
        return self.run.tables(streams)

    def truth(self) -> Mapping[str, float | None]:
        """Each `WARD: MEASURE`, with its exact value where queueing theory has one."""
        result = self._one_replication(Streams(0))
        exact = {f"{ward}: {measure}": found.value for (ward, measure), found in result.exact.items()}
        return {name: exact.get(name) for name in _measures(result)}

    def estimate(self, tables: Mapping[str, pd.DataFrame], streams: Streams) -> pd.DataFrame:
        """The measures need more than the tables show, so the same replication is simulated again."""
        # One that is never defined, as the wait of those who wait where nobody does, is then no failure.
        return pd.DataFrame({"estimate": _measures(self._one_replication(streams))}).dropna()

    def _one_replication(self, streams: Streams) -> Result:
        result = Result(BASE, self.run, controlled=False)
        totals = pd.DataFrame(self.run(streams))
        # The measures are jackknifed means, which need two batches. The mean of two copies is the one.
        for copy in range(2):
            result.sums.add(totals.assign(replication=copy), np.array([copy]))
        return result


def _measures(result: Result) -> dict[str, float]:
    with np.errstate(all="ignore"):
        whole = {key: each for key, each in result.estimates.items() if not (key.group or key.window)}
    keys = sorted(
        whole, key=lambda key: LEADING.index(key.measure) if key.measure in LEADING else len(LEADING)
    )
    return {f"{key.ward}: {key.measure}": float(whole[key].value) for key in keys}
