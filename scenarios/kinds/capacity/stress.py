"""The model and the experiment, under the headings of the STRESS-DES reporting checklist."""

import platform
from pathlib import Path

import pandas as pd

from scenarios.kinds.capacity import charts
from scenarios.kinds.capacity.wording import Wording, prose
from scenarios.planning.tables import stays_and_routes
from scenarios.report.outcome import Figure, Grid, Section
from scenarios.report.prose import Prose
from sim.wards.plan import Plan

checklist = Prose(__file__, "stress.jinja")

ITEMS = {
    "1.1 Purpose": "purpose",
    "1.2 Outputs": "outputs",
    "1.3 Aims of the experiment": "aims",
    "2.1 Overview": "overview",
    "2.2 Base logic": "logic",
    "2.3 What-if logic": "what_ifs",
    "2.4 Algorithms": "algorithms",
    "2.5.1 Entities": "entities",
    "2.5.2 Activities": "activities",
    "2.5.3 Resources": "resources",
    "2.5.4 Queues": "queues",
    "2.5.5 Entry and exit": "entry_and_exit",
    "3.1 Data sources": "sources",
    "3.2 Pre-processing": "preprocessing",
    "3.3 Input parameters": "parameters",
    "3.4 Assumptions": "assumptions",
    "4.1 Initialisation": "initialisation",
    "4.2 Run length": "run_length",
    "4.3 Estimation": "estimation",
    "5.1 Software": "software",
    "5.2 Random sampling": "sampling",
    "5.3 Execution": "execution",
    "5.4 System": "system",
    "6.1 Code access": "code",
}
MAX_WARDS_DRAWN = 12
MAX_ROWS_UNFOLDED = 12


def _inputs(plan: Plan) -> Grid:
    rows = []
    for g, w, mean, sd, shares in stays_and_routes(plan):
        care = plan.cares[g, w]
        law = checklist("stay", laws=dict.fromkeys(stay.describe() for stay in care.stays()), care=care)
        onward = checklist("onward", shares=shares)
        rows.append(
            (plan.wards[w], plan.classes[g], law, mean, sd, onward, checklist("when_full", care=care))
        )
    table = pd.DataFrame(
        rows, columns=["Ward", "Class", "Stay", "Mean (days)", "SD (days)", "Next", "When full"]
    )
    formats = {"Mean (days)": ".1f", "SD (days)": ".1f"}
    return Grid("Stays and routes", table, formats, folded=len(rows) > MAX_ROWS_UNFOLDED)


def _checklist(words: Wording, purpose: str) -> Grid:
    findings, questions = words.findings, words.findings.questions
    files = [source.replay for source in questions.arrivals.values()] + [questions.census]
    study = {
        "purpose": purpose,
        "questions": questions,
        "plan": findings.base.run.plan,
        "experiment": findings.experiment,
        "goals": {ward: words.goal(goal) for ward, goal in questions.goals()},
        "what_ifs": len(findings.results) - 1,
        "files": [Path(file.file).name for file in files if file and file.file],
        "controls": max(averager.controls for averager in findings.base.summary.averagers),
        "system": f"{platform.system()} on {platform.machine()}",
    }
    rows = [(item, checklist(macro, study=study)) for item, macro in ITEMS.items()]
    table = pd.DataFrame(rows, columns=["Item", "This study"])
    return Grid("The STRESS-DES checklist for reporting a simulation", table, folded=True)


def section(words: Wording, purpose: str) -> Section:
    """A diagram of the base case, its inputs, and the checklist."""
    plan = words.findings.base.run.plan
    blocks: list[Figure | Grid] = [_inputs(plan), _checklist(words, purpose)]
    if len(plan.wards) <= MAX_WARDS_DRAWN:
        blocks.insert(0, Figure(prose("pathway_caption"), [charts.pathway(plan)]))
    return Section("The model", blocks)
