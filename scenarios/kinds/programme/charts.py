"""The charts of a programme's report."""

import numpy as np
import pandas as pd

from scenarios.programmes.design import POLICIES
from scenarios.report.charts import GREY, Axis, Chart, Points, Rule


def by_policy(title: str, label: str, series: dict[str, pd.DataFrame]) -> Chart:
    """A row for each policy, with a point and its interval from each of `series`, which are by policy."""
    policies = next(iter(series.values())).index
    rows = np.arange(len(policies))
    marks: list[Points | Rule] = [Rule(x=0, colour=GREY)]
    for number, (name, table) in enumerate(series.items()):
        offset = 0.25 * (number - (len(series) - 1) / 2)
        points = Points(
            table["estimate"],
            rows + offset,
            low=table["low"],
            high=table["high"],
            bars="x",
            colour=number,
            symbol=number,
            label=name,
        )
        marks.append(points)
    names = {float(row): POLICIES[policy] for row, policy in zip(rows, policies, strict=True)}
    y = Axis(ticks=names, limits=(len(rows) - 0.5, -0.5), grid=False)
    return Chart(title, label, y, marks, height=2.6, legend="above")
