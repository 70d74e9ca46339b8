"""The model and the experiment, under the headings of the STRESS-DES reporting checklist."""

import platform
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from scenarios.kinds.capacity import charts
from scenarios.kinds.capacity.findings import Findings
from scenarios.kinds.capacity.questions import BASE
from scenarios.kinds.capacity.sources import Source
from scenarios.kinds.capacity.wording import goal_text
from scenarios.report.outcome import Figure, Grid, Section
from sim.core.errors import listing
from sim.wards.plan import Plan


def _source(source: Source) -> str:
    if source.replay:
        return f"replayed from {Path(source.replay.file).name}"
    if source.cohort:
        return f"the admissions of a simulated cohort of {source.cohort.design.people:,}"
    shapes = [key for key in ("hourly", "weekdays", "monthly", "growth", "surges") if getattr(source, key)]
    groups = f", in groups of {source.group_size:g} on average" * (source.group_size > 1)
    return (
        f"Poisson, {(source.rate or 0) * source.scale:.4g} a day{groups}"
        + f", shaped by {listing(shapes)}" * bool(shapes)
    )


def _inputs(plan: Plan) -> Iterator[tuple[Any, ...]]:
    for (g, w), care in sorted(plan.cares.items(), key=lambda item: item[0][::-1]):
        law = plan.traffic.laws.get((g, w))
        if law and not plan.traffic.visits[g, w]:
            continue
        shape = listing(dict.fromkeys(stay.describe() for stay in care.stays())) + ", by destination" * bool(
            care.stay_before
        )
        onward = ", ".join(f"{to} {law.share(to):.0%}" if law else to for to in care.destinations())
        full = [f"overflow to {listing(care.overflow or ())}"] * bool(care.overflow)
        full += [
            "turn away" if care.when_full == "turn_away" else "wait" + ", or give up" * bool(care.patience)
        ]
        moments = (law.mean, max(law.mean_square - law.mean**2, 0) ** 0.5) if law else (float("nan"),) * 2
        yield plan.wards[w], plan.classes[g], shape, *moments, onward, ", then ".join(full)


def _changes(changes: dict[str, Any]) -> str:
    return listing(
        f"{key} = {value}" if isinstance(value, int | float) else key for key, value in changes.items()
    )


def _items(findings: Findings) -> dict[str, str]:
    scenario, experiment, plan = findings.scenario, findings.experiment, findings.base.run.plan
    goals = [
        f"find the fewest beds in {ward} for {goal_text(g, findings)}"
        for ward, g in scenario.find_beds.items()
    ]
    others = [name for name in findings.results if name != BASE]
    files = [source.replay for source in scenario.arrivals.values()] + [scenario.census]
    named = [Path(file.file).name for file in files if file and file.file]
    controls = max(findings.base.summary.averager(w).controls for w in range(len(plan.wards)))
    chosen = "as given" if scenario.warm_up is not None else "chosen from pilot runs"
    return {
        "1.1 Purpose": scenario.description or scenario.title,
        "1.2 Outputs": "The measures defined above, for each ward and class.",
        "1.3 Aims of the experiment": "To "
        + "; to ".join(
            ["measure the base case", *[f"compare {len(others)} what-ifs with it"] * bool(others), *goals]
        )
        + ".",
        "2.1 Overview": "The diagram above.",
        "2.2 Base logic": "A patient takes a ring-fenced bed of their class, else an ordinary "
        "one, else one of a pool, else one in an overflow ward; failing all, they wait or are turned away. "
        "After the stay they leave or ask for the next ward, keeping their bed while they wait unless that "
        "ward's wait_in_bed is false.",
        "2.3 What-if logic": "; ".join(
            [f"{name}: {_changes(changes)}" for name, changes in scenario.what_if.items()]
            + [f"a sweep of {listing(scenario.sweep)}"] * bool(scenario.sweep)
        )
        or "There are none.",
        "2.4 Algorithms": "A freed bed goes to the ward's own patients before overflow, then "
        "by priority, then to the "
        "longest wait. Beds that close are emptied by discharge alone.",
        "2.5.1 Entities": f"Patients, in the classes {listing(plan.classes, 20)}.",
        "2.5.2 Activities": "A stay in each ward, and any turnaround of the bed after it.",
        "2.5.3 Resources": "Beds: "
        + listing((f"{n} {unit.beds}" for n, unit in (*scenario.wards.items(), *scenario.pools.items())), 20)
        + ".",
        "2.5.4 Queues": "One for each ward. "
        + "".join(
            f"{name} lets {ward.queue_limit} wait without a bed. "
            for name, ward in scenario.wards.items()
            if ward.queue_limit is not None
        )
        + "".join(
            f"{n} has priority {a.priority}. " for n, a in scenario.arrivals.items() if a.priority is not None
        ),
        "2.5.5 Entry and exit": "; ".join(
            f"{n}: {_source(a)}, to {listing(a.to)}" for n, a in scenario.arrivals.items()
        )
        + f". Ways out: {listing(plan.places[len(plan.wards) :], 20)}.",
        "3.1 Data sources": "The scenario file"
        + f", with {listing(named)}" * bool(named)
        + ", and stays fitted to data" * bool(experiment.doubts)
        + ". Any sources are in its description and comments.",
        "3.2 Pre-processing": "Shares that sum to 1 only after rounding are rescaled, as are "
        "profiles of arrivals. "
        "Arrivals given as dates alone are spread at random over their day.",
        "3.3 Input parameters": "The table above, and the scenario in full at the foot of this page.",
        "3.4 Assumptions": "Stays and routes do not depend on how full the wards are or on "
        "the time spent waiting. "
        "Patients leave at any hour, and stay in the bed that they were given. Staff are not modelled.",
        "4.1 Initialisation": "From the census, with each remaining stay drawn given the days already spent."
        if scenario.census
        else f"Empty, then a warm-up of {plan.warm_up:,.0f} days, {chosen}.",
        "4.2 Run length": f"{plan.days:,.0f} days after that. All times are in days.",
        "4.3 Estimation": f"{experiment.replications:,} independent replications"
        + ", added until the precision asked for" * bool(scenario.precision)
        + "; 95% t intervals"
        + f", with up to {controls} control variates from the same patients in unlimited beds"
        * bool(controls)
        + "."
        + " The error of fitted stays is carried by moving their mean, spread and exit shares."
        * bool(experiment.doubts),
        "5.1 Software": "Truthbed, on SimPy; versions are at the foot of this page.",
        "5.2 Random sampling": f"NumPy's PCG64 from seed {scenario.seed}, with a stream for each "
        "replication, class and "
        "purpose. What-ifs use common random numbers.",
        "5.3 Execution": "Next-event scheduling. At one instant beds open and close, then "
        "stays end, then patients "
        "arrive, then they give up. Results do not depend on the number of processes.",
        "5.4 System": f"{platform.system()} on {platform.machine()}.",
        "6.1 Code access": "Truthbed is open source, under the MIT licence.",
    }


def section(findings: Findings) -> Section:
    plan = findings.base.run.plan
    columns = ["Ward", "Class", "Stay", "Mean (days)", "SD (days)", "Next", "When full"]
    return Section(
        "The model",
        [
            Figure("The base case. Dashed arrows lead to overflow and pooled beds.", [charts.pathway(plan)]),
            Grid(
                "Stays and routes",
                pd.DataFrame(_inputs(plan), columns=columns),
                dict.fromkeys(columns[3:5], ".1f"),
            ),
            Grid(
                "The STRESS-DES checklist for reporting a simulation",
                pd.DataFrame(_items(findings).items(), columns=["Item", "This study"]),
                folded=True,
            ),
        ],
    )
