"""The chance of waiting against the share of beds in use, in a small ward and a large one."""

import numpy as np

from scenarios.report.charts import Axis, Chart, Line
from sim.models.wards.traffic import erlang_c


def chart() -> Chart:
    in_use = np.linspace(0.5, 0.99, 50)
    lines = [
        Line(in_use, [erlang_c(beds, beds * share) for share in in_use], colour=i, label=f"{beds} beds")
        for i, beds in enumerate((10, 30, 200))
    ]
    return Chart(
        "", Axis("Beds in use, on average", format=".0%"), Axis("Chance of waiting", format=".0%"), lines
    )
