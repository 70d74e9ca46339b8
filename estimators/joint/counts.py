"""From dated claims to a marker: the number in each year."""

import numpy as np
import pandas as pd

from sim.core.clock import YEAR


def yearly_counts(events: pd.DataFrame, people: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """`measurements` and `people` in years. Each whole year that a person lived ends in a `count`.

    The clock starts with the first count, so those who left in their first year are not there.

    events: `id`, and `time` in days from 0.
    people: `id`, and `exit` in days from 0.
    """
    people = people[people["exit"] > YEAR]
    years = (people["exit"].to_numpy() // YEAR).astype(int)
    first_row = np.cumsum(years) - years
    person = pd.Index(people["id"]).get_indexer(events["id"])
    year = np.maximum(np.ceil(events["time"].to_numpy() / YEAR).astype(int) - 1, 0)
    in_whole_year = year < np.append(years, 0)[person]
    rows = first_row[person[in_whole_year]] + year[in_whole_year]
    measurements = {
        "id": people["id"].to_numpy().repeat(years),
        "time": np.arange(years.sum()) - first_row.repeat(years),
        "count": np.bincount(rows, minlength=years.sum()),
    }
    return pd.DataFrame(measurements), people.assign(exit=people["exit"] / YEAR - 1)
