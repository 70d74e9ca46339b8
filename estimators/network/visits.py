"""Reads the `visits` table, and deals with rows that contradict themselves or each other."""

import datetime
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd

from estimators.core.tables import Table, TableError
from estimators.network.episodes import NONE, Episodes, Labels
from sim.core.clock import Clock
from sim.core.errors import InputError, Option, plural
from sim.core.spec import Array
from sim.models.wards.network import MAX_CLASSES, MAX_WARDS
from sim.models.wards.periods import DEFAULT_START

MAX_ROWS = 5_000_000
MAX_DAYS = 36_525
MAX_DESTINATIONS = 200
ALL_WARDS = "(all)"
ONE_WARD, ONE_CLASS, NOT_RECORDED = "hospital", "patients", "not recorded"
# Assumed: faults in more than this share of the stays, or of the bed-days, would change the fit.
MATERIAL = 0.02
# In a single ward, so many faulty stays are no accident.
MATERIAL_IN_A_WARD, FEW = 0.1, 5


@dataclass(frozen=True)
class Extract:
    """A checked `visits` table. Time 0 is the midnight at which the day `origin` begins."""

    episodes: Episodes
    origin: datetime.date
    dated: bool
    """Whether `origin` is a real date, and not the Monday that is taken for want of one."""
    left_out: dict[str, int]
    faults: list[TableError]
    """Contradictions that were too few to change the fit, with their rows."""

    def date_of(self, day: float) -> datetime.date:
        """The date on which a time falls."""
        return self.origin + datetime.timedelta(days=int(np.floor(day)))


def read_visits(visits: pd.DataFrame, clock: Clock | None = None) -> Extract:
    """Check a table of visits and join its spells. `clock` says what numbers in place of dates count."""
    table = Table("visits", visits)
    if len(table) > MAX_ROWS:
        raise TableError("visits", f"the limit is {MAX_ROWS:,} rows.", "Fit fewer years or wards.")
    if "admission" not in table and "admitted" in table and "left" in table:
        table = _from_simulation(visits)
    left_out = Counter({"rows without an admission": int(table.column("admission").isna().sum())})
    table = table.where(table.column("admission").notna().to_numpy())
    if not len(table):
        raise TableError("visits", "no row has an admission.", "Give a row for each stay in a ward.")
    origin, times = _times(table, clock)
    timed = _has_times_of_day(times["admission"]) and _has_times_of_day(times["discharge"])
    rows, labels = _coded(table, times, timed)

    faults = []
    backwards = (rows["end"] < rows["start"]).to_numpy()
    if backwards.any():
        faults.append(_backwards(table, rows, backwards))
        left_out["stays that end before they begin"] = int(backwards.sum())
    rows = _in_order(rows[~backwards])
    repeated = _repeated(rows)
    left_out["rows that repeat another of their spell"] = int(repeated.sum())
    rows = rows[~repeated]
    overlapping = _same_person(rows) & (rows["start"].shift(-1) < rows["end"]).to_numpy()
    if overlapping.any():
        rows, fault = _without_overlaps(table, rows, overlapping)
        faults.append(fault)
    episodes = Episodes.join(labels, timed, rows)
    return Extract(episodes, origin or DEFAULT_START, origin is not None, dict(+left_out), faults)


def _from_simulation(visits: pd.DataFrame) -> Table:
    """The table of `simulate_network`, in which the care that a patient needed is known."""
    renamed = visits.rename(columns={"admitted": "admission", "left": "discharge"})
    if "stay" in visits and "ready" not in visits and visits["admitted"].dtype.kind == "f":
        renamed["ready"] = visits["admitted"] + visits["stay"]
    return Table("visits", renamed)


def _times(table: Table, clock: Clock | None) -> tuple[datetime.date | None, dict[str, Array]]:
    """The date of time 0, if there is one, and each column of times in days since then."""
    names = ["admission", "discharge", *(["ready"] if "ready" in table else [])]
    if pd.api.types.is_numeric_dtype(table.column("admission")):
        clock = clock or Clock()
        if clock.since_entry or (clock.unit and clock.days is None):
            raise InputError(
                f"The times are {clock.describe()}, and a hospital needs one calendar.",
                f"Give dates, or days with {Option('clock', 'day')}.",
            )
        origin = clock.origin
        times = {name: table.numbers(name, allow_missing=True) * (clock.days or 1) for name in names}
    else:
        dates = {name: _dates(table, name) for name in names}
        midnight = dates["admission"].min().normalize()
        origin = midnight.date()
        day = pd.Timedelta(days=1)
        times = {name: ((dates[name] - midnight) / day).to_numpy(float, na_value=np.nan) for name in names}
    middle = np.median(times["admission"])
    for name in ("admission", "discharge"):
        table.refuse(
            np.abs(times[name] - middle) > MAX_DAYS / 2,
            f"'{name}' is over 50 years from most admissions.",
            "Correct it, or empty it if it stands for no date. Numbers must count days.",
        )
    return origin, times


def _dates(table: Table, name: str) -> pd.Series:
    """A column of dates as the clock on the ward's wall showed them."""
    given = table.column(name)
    remedy = "Convert the column with pandas.to_datetime, or write its dates like 2024-03-15 14:30."
    try:
        dates = pd.to_datetime(given, format="ISO8601", errors="coerce")
    except ValueError:
        raise TableError("visits", f"'{name}' mixes time zones.", "Convert it to local time.") from None
    table.refuse(dates.isna() & given.notna(), f"'{name}' is not a date.", remedy)
    return dates.dt.tz_localize(None)


def _has_times_of_day(times: Array) -> bool:
    known = times[~np.isnan(times)]
    return not len(known) or bool(np.mean(known % 1 > 0) > 0.5)


def _codes(table: Table, column: str, most: int, absent: str | None) -> tuple[Array, list[str]]:
    """A column of labels by position.

    An empty cell is `NONE`, or a label if `absent` names the lack of all.
    """
    if column not in table or table.frame[column].isna().all():
        return (np.zeros(len(table), int), [absent]) if absent else (np.full(len(table), NONE), [])
    codes, values = pd.factorize(table.frame[column])
    texts = [f"{value:.15g}" if isinstance(value, float) else str(value).strip() for value in values]
    texts = [text or (NOT_RECORDED if absent else "") for text in [*texts, ""]]
    names = sorted({texts[code] for code in np.unique(codes)} - {""})
    if len(names) > most:
        raise TableError(
            "visits",
            f"'{column}' has {len(names):,} different values, and the limit is {most}.",
            "Merge some of them, or fit a part of the hospital.",
        )
    return pd.Index(names).get_indexer(texts)[codes], names


def _coded(table: Table, times: dict[str, Array], timed: bool) -> tuple[pd.DataFrame, Labels]:
    """The columns as numbers, indexed by position in the table."""
    ward, wards = _codes(table, "ward", MAX_WARDS, ONE_WARD)
    if ALL_WARDS in wards:
        raise TableError("visits", f"a ward is called '{ALL_WARDS}'.", "Rename it, or remove rows of totals.")
    group, classes = _codes(table, "class", MAX_CLASSES, ONE_CLASS)
    destination, destinations = _codes(table, "destination", MAX_DESTINATIONS, None)
    person = pd.factorize(table.frame["id"])[0] if "id" in table else np.full(len(table), NONE)
    person = np.where(person == NONE, len(table) + np.arange(len(table)), person)
    start, end = times["admission"], times["discharge"]
    if not timed:
        start, end = np.floor(start) + 0.5, np.floor(end) + 0.5
    ready = times.get("ready", np.full(len(table), np.nan))
    delay = end - ready if timed and _has_times_of_day(ready) else np.floor(end) - np.floor(ready)
    rows = {
        "person": person,
        "ward": ward,
        "group": group,
        "start": start,
        "end": np.nan_to_num(end, nan=np.inf),
        "delay": np.maximum(delay, 0),
        "destination": destination,
    }
    return pd.DataFrame(rows), Labels(wards, classes, destinations)


def _backwards(table: Table, rows: pd.DataFrame, backwards: Array) -> TableError:
    """The fault of stays that end before they begin, which is raised if they are many."""
    count = int(backwards.sum())
    fault = TableError(
        "visits",
        f"the discharge is before the admission, in {count:,} of {len(rows):,} stays.",
        "Correct the dates, or remove these rows.",
        table.frame.index[backwards],
    )
    by_ward = pd.Series(backwards).groupby(rows["ward"]).agg(["sum", "mean"])
    in_one_ward = (by_ward["sum"] >= FEW) & (by_ward["mean"] > MATERIAL_IN_A_WARD)
    if backwards.mean() > MATERIAL or in_one_ward.any():
        raise fault
    return fault


def _in_order(rows: pd.DataFrame) -> pd.DataFrame:
    """By person and time. Of episodes on one day, that with a destination is the last."""
    keys = [
        rows["group"],
        rows["ward"],
        rows["destination"] != NONE,
        rows["end"],
        rows["start"],
        rows["person"],
    ]
    return rows.iloc[np.lexsort(keys)]


def _same_person(rows: pd.DataFrame) -> Array:
    """Whether the next row is of the same person."""
    return np.asarray(rows["person"].shift(-1) == rows["person"])


def _repeated(rows: pd.DataFrame) -> Array:
    """Rows that the next one repeats. Episodes of no length may well look alike."""
    keys = rows[["person", "ward", "start", "end"]]
    return np.asarray((keys == keys.shift(-1)).all(axis=1) & (rows["end"] > rows["start"]))


def _without_overlaps(
    table: Table, rows: pd.DataFrame, overlapping: Array
) -> tuple[pd.DataFrame, TableError]:
    """Ends each episode when the next begins, and gives the fault, which is raised if it matters."""
    start, end = rows["start"].to_numpy(), rows["end"].to_numpy(copy=True)
    earlier = np.flatnonzero(overlapping)
    later = earlier + 1
    fault = TableError(
        "visits",
        f"{len(earlier):,} {plural('stay', len(earlier))} had not ended when the next of the same id began.",
        "Correct the dates, or give a column `id` that is the same only for the stays of one spell.",
        table.frame.index[np.sort(rows.index[earlier])],
    )
    # An episode that was never closed is in doubt from its start.
    in_doubt = np.where(np.isinf(end[earlier]), start[later] - start[earlier], end[earlier] - start[later])
    if in_doubt.sum() > MATERIAL * np.sum((end - start)[np.isfinite(end)]):
        raise fault
    ward = rows["ward"].to_numpy()
    encloses = (ward[earlier] == ward[later]) & np.isfinite(end[earlier])
    end[later[encloses]] = np.maximum(end[later], end[earlier])[encloses]
    end[earlier] = start[later]
    return rows.assign(end=end), fault
