"""The keys of a study."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Literal, Self

import pandas as pd
from pydantic import Field, model_validator

from scenarios.checks.measures import BUILT_IN
from scenarios.checks.own_measures import require_new_names
from scenarios.execution.folder import Folder
from scenarios.execution.runner import Runner
from scenarios.execution.software import software
from scenarios.kinds.study.experiment import Function, StudyExperiment
from scenarios.kinds.study.report import design_grid, outcome_of, provenance_warnings, unmet_targets
from scenarios.report.outcome import Outcome
from scenarios.scenario import MAX_REPLICATIONS, Scenario
from scenarios.studies.conducting import Conductor
from scenarios.studies.design import StudyDesign
from scenarios.studies.precision import ReplicationRule
from scenarios.studies.results import ExperimentResults
from scenarios.studies.stored import StoredStudy
from scenarios.studies.trial import COLUMNS, StudyTrial
from sim.core.errors import InputError, suggest
from sim.core.keys import join_key
from sim.core.spec import Positive
from sim.core.streams import Streams


class Study(Scenario, StudyExperiment):
    """One experiment, or several under `experiments`. Run it with `scenarios.run`."""

    incidental_keys: ClassVar[tuple[str, ...]] = (
        *Scenario.incidental_keys, "target_mcse", "max_replications", "measures",
    )  # fmt: skip

    kind: Literal["study"] = "study"
    """The kind of scenario."""
    replications: int = Field(500, ge=2, le=MAX_REPLICATIONS)
    """How many data sets are simulated at each setting. With `target_mcse`, how many at the least."""
    target_mcse: dict[str, Positive] = Field(default_factory=dict)
    """By measure, a Monte Carlo error. Each setting is run on until all its methods and estimands meet it."""
    max_replications: int = Field(100_000, ge=2, le=MAX_REPLICATIONS)
    """The most that `target_mcse` may raise a setting's replications to."""
    measures: dict[str, Function] = Field(default_factory=dict)
    """In Python, further measures by name: each a function from one method's rows to a number."""
    experiments: dict[str, StudyExperiment] = Field(default_factory=dict)
    """Several experiments for one report, by title."""

    @model_validator(mode="after")
    def _can_be_designed(self) -> Self:
        if self.experiments:
            for key, field in StudyExperiment.model_fields.items():
                if key != "aims" and getattr(self, key) != field.get_default(call_default_factory=True):
                    raise InputError(
                        "this stands beside `experiments`.", "Move it into each of them.", key=key
                    )
        require_new_names(self.measures)
        known = [name for name in (*BUILT_IN, *self.measures) if name != "median"]
        for name in self.target_mcse:
            if name not in known:
                problem = f"'{name}' is not a measure with a Monte Carlo error."
                raise InputError(problem, suggest(name, known), key="target_mcse")
        self._designs()
        return self

    def to_data(self) -> dict[str, Any]:
        # Not as JSON, which has no functions.
        return self.model_dump(by_alias=True, exclude_unset=True) | {"kind": self.kind}

    def _designs(self) -> list[tuple[StudyExperiment, StudyDesign]]:
        if not self.experiments:
            return [(self, self.design())]
        designs = []
        for title, experiment in self.experiments.items():
            try:
                designs.append((experiment, experiment.design(title)))
            except InputError as error:
                raise error.within(key=join_key(["experiments", title])) from None
        return designs

    def _trials(self) -> dict[str, StudyTrial]:
        """Each setting's trial, by the name of its part."""
        return {
            design.part_name(setting): setting.trial
            for _, design in self._designs()
            for setting in design.settings
        }

    def depends_on(self) -> dict[str, Any]:
        """The scenarios that `base` names, since an edit to one of those makes this a different study."""
        simulators = []
        for experiment, design in self._designs():
            if experiment.base:
                simulators.extend([setting.trial.simulate for setting in design.settings])
        return {"the data that it simulates": simulators}

    def simulate(self, streams: Streams) -> dict[str, pd.DataFrame]:
        """The tables of the first setting."""
        first = next(iter(self._trials().values()))
        data = first.simulate(streams)
        tables = data if isinstance(data, Mapping) else {"data": data}
        return {name: pd.DataFrame(table) for name, table in tables.items()}

    def rerun(self, streams: Streams, part: str | None) -> pd.DataFrame:
        """One replication of one setting, or of each. A method's error is raised."""
        trials = self._trials()
        if part is not None:
            if part not in trials:
                raise InputError(f"The study has no part '{part}'.", suggest(part, trials))
            trials = {part: trials[part]}
        rows = pd.DataFrame(
            [
                {"part": name} | row
                for name, trial in trials.items()
                for row in replace(trial, catch=False)(streams)
            ]
        )
        names = dict.fromkeys(["replication", "part", *COLUMNS, *rows])
        return rows.reindex(columns=list(names)).drop(columns="cause")

    def run(self, runner: Runner) -> Outcome:
        folder = runner.folder
        stored = StoredStudy(folder.path, folder.other_makers) if folder and folder.other_makers else None
        rule = ReplicationRule(self.replications, self.target_mcse, self.max_replications)
        results = []
        plans = {}
        for experiment, design in self._designs():
            results.append(Conductor(design, rule, runner, self.measures).results(stored))
            plans[design.title] = design_grid(experiment, design, results[-1].replications)
        outcome = outcome_of(results, plans, self.aims if self.experiments else "")
        outcome = replace(outcome, warnings=[*outcome.warnings, *unmet_targets(results, rule)])
        return _marked(outcome, results, folder) if folder and stored else outcome


def _marked(outcome: Outcome, results: Sequence[ExperimentResults], folder: Folder) -> Outcome:
    """A stored study's outcome and folder, marked with the software that made its replications."""
    made_by = list(folder.other_makers)
    if any(each.added for each in results) and software() not in made_by:
        made_by.append(software())
    folder.made_by = made_by
    warnings = provenance_warnings(made_by, folder.differences.unsure)
    return replace(outcome, warnings=[*warnings, *outcome.warnings], summary={"made_by": made_by})
