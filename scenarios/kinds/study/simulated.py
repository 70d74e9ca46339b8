"""The keys of a study."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal, Self

import pandas as pd
from pydantic import Field, model_validator

from scenarios.execution.batch import columns_of, table_of
from scenarios.execution.runner import Runner
from scenarios.kinds.study.experiment import StudyExperiment
from scenarios.kinds.study.report import design_grid, outcome_of
from scenarios.report.outcome import Outcome
from scenarios.scenario import MAX_REPLICATIONS, Scenario
from scenarios.studies.conducting import conduct
from scenarios.studies.design import StudyDesign
from scenarios.studies.trial import StudyTrial
from sim.core.errors import InputError, suggest
from sim.core.keys import join_key
from sim.core.streams import Streams


class Study(Scenario, StudyExperiment):
    """One experiment, or several under `experiments`. Run it with `scenarios.run`."""

    kind: Literal["study"] = "study"
    """The kind of scenario."""
    replications: int = Field(500, ge=2, le=MAX_REPLICATIONS)
    """How many data sets are simulated at each setting."""
    experiments: dict[str, StudyExperiment] = Field(default_factory=dict)
    """Several experiments for one report, by title."""

    @model_validator(mode="after")
    def _can_be_designed(self) -> Self:
        if self.experiments:
            for key in StudyExperiment.model_fields:
                if key != "aims" and getattr(self, key):
                    raise InputError(
                        "this stands beside `experiments`.", "Move it into each of them.", key=key
                    )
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
        parts = []
        for name, trial in trials.items():
            rows = replace(trial, catch=False)(streams)
            parts.append(columns_of({"part": name} | rows, streams.replication))
        return table_of(parts).drop(columns="cause")

    def run(self, runner: Runner) -> Outcome:
        results = []
        plans = {}
        for experiment, design in self._designs():
            results.append(conduct(design, self.replications, runner))
            plans[design.title] = design_grid(experiment, design, self.replications)
        return outcome_of(results, plans, self.aims if self.experiments else "")
