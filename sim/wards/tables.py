"""One replication of a network, as tables."""

import numpy as np
import pandas as pd

from sim.core.spec import Array
from sim.wards.flow import GAVE_UP, NO_BED, TURNED_AWAY, Flow
from sim.wards.plan import Plan
from sim.wards.records import EscalationTotals, ListRecord, ListStatus

STATUSES = ("left", "turned_away", "gave_up", "waiting", "in_bed", "blocked")


def beside(table: pd.DataFrame, covariates: pd.DataFrame) -> pd.DataFrame:
    """`table` and then `covariates`, renamed where a name is taken."""
    renamed = covariates.rename(columns={name: f"{name}_covariate" for name in table})
    return pd.concat([table, renamed], axis=1)


def _empty_if_to_come(times: Array) -> Array:
    return np.where(np.isfinite(times), times, np.nan)


def _statuses(flow: Flow, visits: Array) -> pd.Categorical:
    bed = flow.bed[visits]
    asked_for_next = np.isfinite(np.append(flow.requested, np.inf)[visits + 1])
    conditions = {
        "turned_away": bed == TURNED_AWAY,
        "gave_up": bed == GAVE_UP,
        "waiting": bed == NO_BED,
        "left": np.isfinite(flow.left[visits]),
        "blocked": (flow.patients.steps[visits] > 1) & asked_for_next,
    }
    codes = [np.int8(STATUSES.index(status)) for status in conditions]
    chosen = np.select(list(conditions.values()), codes, np.int8(STATUSES.index("in_bed")))
    return pd.Categorical.from_codes(chosen, STATUSES)


def _cancellations(record: ListRecord) -> Array:
    return np.bincount(record.cancelled, minlength=len(record.visit))


def _list_columns(flow: Flow) -> pd.DataFrame:
    """By visit, what a planned admission has behind it."""
    parts = [
        pd.DataFrame({"referred": record.referred, "cancellations": _cancellations(record)}, record.visit)
        for record in flow.referrals.values()
    ]
    return pd.concat(parts).astype({"cancellations": "Int64"})


def visits_table(plan: Plan, flow: Flow) -> pd.DataFrame:
    """A row for each request for a bed, whatever became of it."""
    patients = flow.patients
    visits = np.flatnonzero(np.isfinite(flow.requested))
    person = patients.person[visits]
    bed = flow.bed[visits]
    requested = flow.requested[visits]
    admitted = _empty_if_to_come(flow.admitted[visits])
    left = _empty_if_to_come(flow.left[visits])
    status = _statuses(flow, visits)
    stay_is_over = (status == "left") | (status == "blocked")
    in_bed_at_start = (person < patients.in_bed) & (visits == patients.first[person])
    table = pd.DataFrame(
        {
            "id": person + 1,
            "class": pd.Categorical.from_codes(patients.group[visits], plan.classes),
            "ward": pd.Categorical.from_codes(patients.ward[visits], plan.wards),
            "requested": requested,
            "admitted": admitted,
            "left": left,
            "wait": np.fmin(np.fmin(admitted, left), flow.days) - requested,
            "stay": patients.stay[visits] - np.where(in_bed_at_start, admitted, 0),
            "status": status,
            "destination": pd.Categorical.from_codes(
                np.where(stay_is_over, patients.to[visits], -1), plan.places
            ),
            "placed": pd.Categorical.from_codes(flow.placed()[visits], plan.units),
            "bed": pd.arrays.IntegerArray(bed + 1, bed < 0),
        },
        copy=False,
    )
    if patients.delay is not None:
        table["ready"] = admitted + np.maximum(table["stay"] - patients.delay[visits], 0)
    if flow.referrals:
        table = table.join(_list_columns(flow).reindex(visits).reset_index(drop=True))
    if any(ward.move_back for ward in plan.network.wards.values()):
        table["moved_back"] = pd.Series(flow.moves.time, flow.moves.visit).reindex(visits).to_numpy()
    if not patients.covariates:
        return table
    people = pd.concat([rows.set_axis(positions) for positions, rows in patients.covariates])
    return beside(table, people.reindex(person).reset_index(drop=True))


def referrals_table(plan: Plan, flow: Flow) -> pd.DataFrame:
    """A row for each patient who joined a waiting list, whatever became of them."""
    columns = ["id", "class", "list", "referred", "left", "wait", "cancellations", "status"]
    parts = []
    for number, record in enumerate(flow.referrals.values()):
        values = [
            flow.patients.person[record.visit] + 1,
            pd.Categorical.from_codes(record.group, plan.classes),
            pd.Categorical.from_codes(np.full(len(record.visit), number), list(flow.referrals)),
            record.referred,
            _empty_if_to_come(record.left),
            np.minimum(record.left, flow.days) - record.referred,
            _cancellations(record),
            pd.Categorical.from_codes(record.status, [status.name.lower() for status in ListStatus]),
        ]
        parts.append(pd.DataFrame(dict(zip(columns, values, strict=True))))
    if not parts:
        return pd.DataFrame(columns=columns)
    return pd.concat(parts).sort_values(["referred", "id"], ignore_index=True)


def escalation_table(flow: Flow) -> pd.DataFrame:
    """A row for each ward or pool that has escalation beds, with their use from day 0."""
    rows = [(name, *record.totals()) for name, record in flow.escalations.items()]
    return pd.DataFrame(rows, columns=["ward", *EscalationTotals._fields])
