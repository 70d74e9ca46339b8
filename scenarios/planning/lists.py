"""The totals and measures of waiting lists for planned admissions."""

from collections.abc import Iterator, Mapping

import numpy as np

from scenarios.planning.estimates import Averager, Estimate
from scenarios.planning.measures import DayWindow, Key
from scenarios.planning.totals import BatchSums, Block, Totals
from sim.core.spec import Array
from sim.wards.flow import Flow
from sim.wards.plan import Plan
from sim.wards.records import ListTotals

COLUMNS = (*ListTotals._fields, "size_at_end", "size_on_goal_day", "within_at_end", "within_on_goal_day")


def _rows(plan: Plan) -> list[tuple[str, str | None]]:
    """Each list as a whole and, if it has several, each of its classes."""
    rows: list[tuple[str, str | None]] = []
    for name, waiting_list in plan.network.waiting_lists.items():
        rows.append((name, None))
        if len(waiting_list.classes) > 1:
            rows += [(name, group) for group in waiting_list.classes]
    return rows


def list_totals(plan: Plan, flow: Flow, goal_days: Mapping[str, float], midnights: Array) -> Iterator[Totals]:
    """One replication's totals. `goal_days` has, by list, the day by which it must meet its standard."""
    for row, (name, group) in enumerate(_rows(plan)):
        record = flow.referrals[name]
        g = plan.classes.index(group) if group else None
        days = np.array([plan.days, goal_days.get(name, plan.days)])
        values = [*record.totals(group=g), *record.waiting(days, group=g), *record.within_standard(days, g)]
        yield Totals.of(Block.LIST, np.array(values, float), row)
    if not len(midnights):
        return
    for position, record in enumerate(flow.referrals.values()):
        rows = position * len(midnights) + np.arange(len(midnights))
        yield Totals.at(Block.MIDNIGHT_LIST, rows, record.waiting(midnights), np.ones(len(midnights)))
        yield Totals.of(Block.MIDNIGHT_WITHIN_STANDARD, record.within_standard(midnights), position)


def list_estimates(plan: Plan, sums: BatchSums, goal_days: Mapping[str, float]) -> dict[Key, Estimate]:
    """The measures of every list, under the list's name."""
    mean = Averager(sums.sizes)
    found: dict[Key, Estimate] = {}
    for row, (name, group) in enumerate(_rows(plan)):
        total = dict(zip(COLUMNS, sums.row(Block.LIST, row, len(COLUMNS)), strict=True))
        measured = {
            "referrals": mean(total["referrals"]),
            "treated": mean(total["admissions"]),
            "removals": mean(total["removals"]),
            "cancellations": mean(total["cancellations"]),
            "p_cancelled": mean.share(total["cancellations"], total["cancellations"] + total["admissions"]),
            "mean_list_wait": mean(total["days_waited"]) / mean(total["admissions"]),
            "list_size": mean(total["size_at_end"]),
            "p_within_standard": mean.share(total["within_at_end"], total["size_at_end"]),
        }
        waiting_list = plan.network.waiting_lists[name]
        if group is None:
            measured["p_slots_unused"] = mean.share(total["empty_slots"], total["slots"])
            if waiting_list.slot_cost or waiting_list.cancellation_cost:
                measured["theatre_cost"] = mean(total["cost"])
        found |= {Key(name, group, measure): estimate for measure, estimate in measured.items()}
        if group is None and name in goal_days:
            on_the_day = mean.share(total["within_on_goal_day"], total["size_on_goal_day"])
            found[standard_key(name, goal_days[name])] = on_the_day
    return found


def standard_key(name: str, day: float) -> Key:
    """The share of a list that is within its standard on one day."""
    return Key(name, None, "p_within_standard", DayWindow(day, day))
