"""Replicates variants on common random numbers, and remembers what each gave."""

import math
from dataclasses import dataclass, field

from scenarios.execution.runner import Runner
from scenarios.planning.goals import Precision
from scenarios.planning.horizon import Horizon
from scenarios.planning.parameter_uncertainty import ParameterDraws
from scenarios.planning.result import Result
from scenarios.planning.variant import Variant
from sim.core.errors import InputError


@dataclass
class Experiment:
    """Every variant gets the same replications, and so the same patients."""

    horizon: Horizon
    runner: Runner
    replications: int
    draws: ParameterDraws | None
    results: dict[str, Result] = field(default_factory=dict)

    def result(self, name: str, variant: Variant) -> Result:
        """A variant is run once, under the first name that it is asked for by."""
        key = variant.model_dump_json()
        if key not in self.results:
            controlled = self.horizon.questions.control_variates
            self.results[key] = Result(name, self.horizon.run(variant), controlled, self.draws)
        return self.results[key].extend(self.runner, self.replications)

    def reach_precision(self, base: Result, precision: Precision) -> bool:
        """Add replications until the base case is precise enough. Whether it is."""
        if (precision.ward, None, precision.measure) not in base.estimates:
            problem = f"{precision.ward} has no {precision.measure}."
            raise InputError(problem, "Choose another measure.", key="precision")
        while True:
            found = base.interval(precision.ward, precision.measure)
            margin = max(found.high - found.estimate, found.estimate - found.low)
            wanted = max(precision.absolute or 0, (precision.relative or 0) * found.estimate)
            if not margin > wanted or self.replications >= precision.max_replications:
                return margin <= wanted
            growth = min(max(1.1 * (margin / wanted) ** 2, 1.25), 10) if wanted else 10
            self.replications = min(math.ceil(self.replications * growth), precision.max_replications)
            base.extend(self.runner, self.replications)

    def lacks_a_mean(self, result: Result) -> bool:
        """Whether a result rests on a fitted stay whose mean the data leave open."""
        return self.draws is not None and self.draws.lacks_a_mean(result.run)
