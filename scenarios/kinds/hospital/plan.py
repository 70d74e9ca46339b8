"""The text of plan.toml: a capacity scenario that starts where the extract ends."""

import datetime
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2
import tomli_w

from sim.core.keys import join_key
from sim.models.wards.network import Network

CENSUS = "private-census"
YEAR_AHEAD = 365


def winter_goal(start: datetime.date) -> dict[str, Any]:
    """A goal for beds: nobody waiting on 95% of the nights of the next whole December to February."""
    year = start.year if start <= datetime.date(start.year, 12, 1) else start.year + 1
    winter = {"from": datetime.date(year, 12, 1), "until": datetime.date(year + 1, 3, 1)}
    return {"measure": "mean_queue", "at_most": 0, "nights": 0.95, **winter}


def plan_text(network: Network, beds: Mapping[str, int]) -> str:
    """A plan that runs as it is, with the commonest questions as comments."""
    assert network.start is not None
    goal = winter_goal(network.start)
    environment = jinja2.Environment(
        undefined=jinja2.StrictUndefined, trim_blocks=True, keep_trailing_newline=True
    )
    # Users' names are quoted, so that none can end a comment or begin a key.
    environment.filters["key"] = join_key
    environment.filters["quoted"] = lambda text: json.dumps(text, ensure_ascii=False).replace(
        "\x7f", "\\u007f"
    )
    template = environment.from_string(Path(__file__).with_name("plan.jinja").read_text("utf-8"))
    return template.render(
        network=network,
        beds=beds,
        census=f"{CENSUS}.csv",
        days=max(YEAR_AHEAD, (goal["until"] - network.start).days),
        goal=tomli_w.dumps(goal).splitlines(),
        delayed=[place for place in network.delays if place not in network.wards],
    )
