"""A long tail that the screen lets through, and a slip that it stops at."""

import numpy as np
from scipy import special

from scenarios.extracts.outliers import leap_in_tail
from scenarios.extracts.screen import STOP_CHANCE
from scenarios.report.charts import Axis, Chart, Points


def chart() -> Chart:
    stays = np.sort(np.append(np.random.default_rng(1).lognormal(1.5, 1, 299), 1757))
    scores = special.ndtri((np.arange(len(stays)) + 0.625) / (len(stays) + 0.25))
    leap = leap_in_tail(stays)
    named = (stays >= leap.smallest) & (leap.chance < STOP_CHANCE)
    return Chart(
        "A long tail, and a slip",
        Axis("Rank, as a normal score"),
        Axis("Stay (days)", log=True, ticks={days: f"{days:,}" for days in (1, 10, 100, 1000)}),
        [
            Points(scores[~named], stays[~named], label="Let through", size=3),
            Points(scores[named], stays[named], label="Named by the screen", colour=1, symbol=1, size=7),
        ],
    )
