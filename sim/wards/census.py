"""The patients who are already in a bed, or waiting for one, on day 0."""

import numpy as np
import pandas as pd

from sim.core.errors import InputError, listing, suggest
from sim.core.spec import Array
from sim.core.streams import Streams
from sim.wards.arrivals import AtStart, Intake, days_column
from sim.wards.plan import Plan


def _positions(census: pd.DataFrame, column: str, names: list[str], what: str = "") -> Array:
    """Each row's ward or class, as a position in `names`. With only one of them the column is optional."""
    if column not in census:
        if len(names) > 1:
            remedy = f"Add it, with one of {listing(names, 12)}."
            raise InputError(f"there is no column '{column}'.", remedy, key="census")
        return np.zeros(len(census), int)
    found: Array = pd.Index(names).get_indexer(census[column].astype(str))
    if np.any(found < 0):
        row = int(found.argmin())
        value = str(census[column].iloc[row])
        problem = f"in row {census.index[row]}, '{value}' is not a {what or column}."
        raise InputError(problem, suggest(value, names), key="census")
    return found


def census_intakes(plan: Plan, census: pd.DataFrame, streams: Streams) -> list[Intake]:
    """An intake for each class in `census`, whose people arrived as many `days` ago as it says."""
    if plan.warm_up:
        raise InputError("a run that starts from a census has none.", "Remove it.", key="warm_up")
    ward = _positions(census, "ward", plan.wards)
    group = _positions(census, "class", plan.classes)
    if homeless := set(zip(group.tolist(), ward.tolist(), strict=True)) - set(plan.cares):
        g, w = min(homeless)
        problem = f"wards.{plan.wards[w]} has no stay for '{plan.classes[g]}' patients."
        raise InputError(problem, "Add one.", key="census")
    days = days_column(census, "days", "census")
    status = np.full(len(census), AtStart.IN_BED)
    if "waiting" in census:
        status[days_column(census, "waiting", "census", empty=True) > 0] = AtStart.WAITING
    previous = np.full(len(census), -1)
    if "previous" in census:
        moved = census["previous"].notna().to_numpy()
        previous[moved] = _positions(census[moved], "previous", plan.wards, "ward")
    intakes = []
    for g in np.unique(group).tolist():
        mine = group == g
        own = streams.within("census", plan.classes[g])
        intakes.append(
            Intake(g, own, -days[mine], status[mine], census[mine], ward[mine], previous=previous[mine])
        )
    return intakes
