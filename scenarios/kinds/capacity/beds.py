"""The report's section on the beds that are needed."""

from collections.abc import Iterator

import pandas as pd

from scenarios.kinds.capacity import charts
from scenarios.kinds.capacity.wording import Block, Wording, prose, rows_of, text_table
from scenarios.planning.what_ifs import BASE
from scenarios.report.outcome import Figure, Grid


def blocks(words: Wording, tried: pd.DataFrame) -> Iterator[Block]:
    """Each search of the base case, and the beds that each what-if needs."""
    searches = words.findings.searches
    for search in searches:
        if search.what_if != BASE:
            continue
        curve = rows_of(tried, what_if=BASE, ward=search.ward)
        if search.beds is not None:
            # The search's distant steps would flatten the part that matters.
            curve = curve[(curve["beds"] - search.beds).abs() <= 3 + search.beds // 8]
        chart = charts.trade_off(words, search.ward, search.goal, search.beds, curve)
        yield Figure(prose("trade_off_caption"), [chart])
        rows = [
            {
                "Beds": row.beds,
                words.label(row.measure): words.value(row.estimate, row.measure),
                **words.interval_columns(row),
                "Beds in use": words.value(row.occupancy, "occupancy"),
                "Cost": words.value(row.cost, "cost") if row.cost >= 0 else "",
                "Meets the goal": row.meets_goal,
            }
            for row in curve.itertuples()
        ]
        yield Grid(f"{search.ward}: {words.goal(search.goal)}", text_table(rows))
    if any(search.what_if != BASE for search in searches):
        rows = [
            {
                "What if": search.what_if,
                "Ward": search.ward,
                "Beds needed": "none will do" if search.beds is None else str(search.beds),
                "The uncertainty allows": prose("beds_range", search=search),
            }
            for search in searches
        ]
        yield Grid("The same search in each what-if", text_table(rows))
