"""The people of a cohort: their covariates, when they enter, and when they would leave if they lived."""

import numpy as np
import pandas as pd

from sim.claims.design import CohortDesign
from sim.core.clock import YEAR
from sim.core.errors import InputError
from sim.core.spec import Array
from sim.core.streams import Streams
from sim.models.claims.cohort import CohortModel

STANDARD_COLUMNS = ("id", "entry", "exit", "died")
USUAL_FOLLOW_UP = 5 * YEAR


def enrol(
    model: CohortModel, design: CohortDesign, given: pd.DataFrame | None, now: float, streams: Streams
) -> pd.DataFrame:
    """`id`, `entry`, `exit` and the covariates. Whatever the `given` table lacks is drawn."""
    people = _covariates(model, design, streams) if given is None else given.reset_index(drop=True)
    model.check_covariates([*model.terms(), *(f"`{name}`" for name in model.steps)], people)
    if "id" not in people:
        people = people.assign(id=np.arange(1, len(people) + 1, dtype=np.int32))
    elif not people["id"].is_unique:
        raise InputError("an id appears twice.", "Give everyone an id of their own.", key="people")

    if "entry" in people:
        entry = people["entry"].to_numpy()
    else:
        entry = now + design.enrolment * streams("entry").random(len(people))
    if design.is_dated(model):
        entry = np.floor(entry)
    exit = _exits(model, design, people, entry, streams)
    if design.is_dated(model):
        exit = np.ceil(exit)
    first = pd.DataFrame({"id": people["id"], "entry": entry, "exit": exit})
    return pd.concat([first, people.drop(columns=list(STANDARD_COLUMNS), errors="ignore")], axis=1)


def _covariates(model: CohortModel, design: CohortDesign, streams: Streams) -> pd.DataFrame:
    population = design.population or model.population
    if population is None:
        return pd.DataFrame(index=pd.RangeIndex(design.people))
    return population.draw(design.people, streams("covariates"))


def _exits(
    model: CohortModel, design: CohortDesign, people: pd.DataFrame, entry: Array, streams: Streams
) -> Array:
    if "exit" in people:
        exit = people["exit"].to_numpy(float)
    elif isinstance(design.follow_up, tuple):
        exit = entry + streams("exit").uniform(*design.follow_up, len(people))
    elif design.follow_up:
        exit = entry + design.follow_up
    elif design.end:
        exit = entry + np.inf
    else:
        exit = entry + (model.follow_up or USUAL_FOLLOW_UP)
    if design.drop_out:
        exponentials = streams("drop_out").standard_exponential(len(people))
        with np.errstate(divide="ignore"):
            exit = np.minimum(exit, entry + exponentials * model.per / design.drop_out(people))
    if not np.all(np.isfinite(entry) & (exit >= entry)):
        remedy = "Give everyone an entry, and an exit that is no earlier."
        raise InputError("someone has no follow-up.", remedy, key="people")
    return np.asarray(np.maximum(entry, np.minimum(exit, design.end or np.inf)))
