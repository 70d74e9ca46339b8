"""Admissions that come from a simulated claims cohort."""

from typing import Self

import numpy as np
import pandas as pd
import simpy
from pydantic import Field, model_validator

from sim.claims.design import CohortDesign
from sim.core import terms
from sim.core.clock import YEAR
from sim.core.errors import InputError, suggest
from sim.core.spec import NonNegative, Spec
from sim.core.streams import Streams
from sim.models.claims.cohort import CohortModel

COHORT_TOTALS = ("deaths", "person_years", "programme_cost", "claims_cost")
REACHED = "reached by a programme"


class CohortSource(Spec):
    """A claims cohort that starts with the warm-up. Its interventions are dated from day 0."""

    model: CohortModel
    """The model of the cohort's states, claims and deaths."""
    design: CohortDesign = Field(default_factory=CohortDesign)
    """Its size, its case mix and any interventions."""
    admitted: terms.Term | None = None
    """Which claims are admissions, such as `kind == "admission"`. All of them by default."""
    cost: str | None = None
    """The mark that holds what the other claims cost."""
    programme_cost: NonNegative = 0
    """The cost of each year that a person spends under an intervention."""

    @model_validator(mode="after")
    def _known_marks(self) -> Self:
        self.design.check(self.model)
        marks = list(terms.columns_of([self.admitted])) if self.admitted else []
        if self.cost:
            marks.append(self.cost)
        for mark in marks:
            if mark not in self.model.marks:
                raise InputError(f"'{mark}' is not a mark of the model.", suggest(mark, self.model.marks))
        return self

    def draw(self, streams: Streams, warm_up: float, days: float) -> tuple[pd.DataFrame, list[float]]:
        """The admissions, with each person's covariates on the day; and `COHORT_TOTALS`."""
        people, events, changes = self._simulate(streams, warm_up, days)
        is_admission = np.ones(len(events), bool)
        if self.admitted:
            is_admission = terms.design([self.admitted], events)[:, 0] > 0
        admissions = people.loc[events["id"][is_admission]]
        admissions = admissions.assign(time=events["time"][is_admission].to_numpy(float))
        if self.design.whole_days or self.model.recorded == "contact_days":
            admissions["time"] -= streams("time of day").random(len(admissions))
        for name, period in self.model.steps.items():
            admissions[name] += np.maximum(admissions["time"] - admissions["entry"], 0) // period

        deaths = people["died"][people["exit"] >= 0].sum()
        years = (people["exit"] - people["entry"].clip(lower=0)).clip(lower=0).sum() / YEAR
        programme_cost = self._years_in_programmes(people, changes) * self.programme_cost
        other_claims = ~is_admission & (events["time"] >= 0)
        claims_cost = events[self.cost][other_claims].sum() if self.cost else 0
        return admissions, [deaths, years, programme_cost, claims_cost]

    def _simulate(self, streams: Streams, warm_up: float, days: float) -> tuple[pd.DataFrame, ...]:
        """People by id, events and changes. Each intervention sets a covariate, so that its reach shows."""
        # Imported late, because it loads numba.
        from sim import simulate_cohort

        population = self.design.population or self.model.population
        covariates = population.covariates if population else {}
        interventions = {
            name: intervention.replace(set=intervention.set | {REACHED: 1})
            for name, intervention in self.design.interventions.items()
        }
        cohort = simulate_cohort(
            self.model,
            self.design,
            rng=streams,
            env=simpy.Environment(0.0 - warm_up),
            end=days,
            population={"covariates": {**covariates, REACHED: 0}},
            interventions=interventions,
        )
        return cohort.people.set_index("id"), cohort.events, cohort.changes

    def _years_in_programmes(self, people: pd.DataFrame, changes: pd.DataFrame) -> float:
        stops = [np.inf if each.stop is None else each.stop for each in self.design.interventions.values()]
        joined = changes.groupby("id")["time"].min().clip(lower=0)
        left = people["exit"].loc[joined.index].clip(upper=max(stops, default=0))
        return float((left - joined).clip(lower=0).sum() / YEAR)
