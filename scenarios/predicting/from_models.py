"""Risks of death from a saved claims model or joint model."""

import datetime
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from estimators.core.tables import People
from estimators.evaluation.survival import censoring_weights
from estimators.joint.prediction import MAX_HORIZONS, predict_survival
from estimators.mmmpp.decoding import filter_states
from estimators.mmmpp.prediction import predict_claims
from estimators.mortality.completeness import MONTH, shortfall_before
from estimators.mortality.covariates import at_time
from estimators.mortality.history import History
from estimators.mortality.members import Members
from estimators.mortality.options import PredictedOutcome, day_text
from estimators.mortality.outcomes import OutcomeRecords, keep_others
from estimators.mortality.validation import group_columns
from scenarios.predicting.risk_list import REASONS, RiskList, RiskRequest, validated
from sim.core.clock import YEAR, Clock
from sim.core.errors import InputError, Option
from sim.core.expressions import expression
from sim.core.spec import Array
from sim.models.claims.cohort import CohortModel
from sim.models.joint.model import JointModel
from sim.models.model import Model

# Each person has their own horizon, whose risk is interpolated between horizons that many share.
STEPS_IN_HORIZON = 16
MOST_GROUPS = 40
# Assumed: a joint model holds for this share of its follow-up beyond the end.
FOLLOW_UP_MARGIN = 0.1


def _horizon(model: Model, clock: Clock, request: RiskRequest) -> tuple[float, str]:
    """How far ahead to look, which by default is a year, and that in words."""
    own = model.clock if model.clock and model.clock.unit else clock
    if clock.unit and clock.unit != own.unit:
        problem = f"The model's times are in {own.units}, and those of the files in {clock.units}."
        raise InputError(problem, f"Give times in {own.units}.")
    if request.horizon:
        unit = (own.unit or "unit of time") if request.horizon == 1 else own.units
        return request.horizon, f"{request.horizon:g} {unit}"
    if own.days is None:
        raise InputError("The model's unit of time is not known.", f"Give {Option('horizon')} in that unit.")
    return (365 if own.unit == "day" else YEAR / own.days), "year"


def _typical(values: pd.Series) -> object:
    if values.dtype.kind in "iuf":
        return values.quantile(0.5, interpolation="nearest")
    return values.mode().iloc[0]


def _with_reasons(
    risk_of: Callable[[pd.DataFrame], Array],
    people: pd.DataFrame,
    covariates: pd.DataFrame,
    history: pd.DataFrame,
) -> pd.DataFrame:
    """`risk`, and what most raises it: each covariate against its typical value, or the person's history.

    The history counts for the risk at typical covariates, against everyone's mean of that.
    `history` has the `reason` and `value` to give for it, and `covariates` the values to give for those.
    """
    risk = risk_of(people)
    typical = {name: _typical(people[name]) for name in covariates}
    of_history = risk_of(people.assign(**typical)) if typical else risk
    factors = [of_history / of_history.mean()]
    for name in covariates:
        factors.append(risk / np.maximum(risk_of(people.assign(**{name: typical[name]})), 1e-300))
    raised = np.column_stack(factors)
    names = np.column_stack([history["reason"], *(np.full(len(people), name) for name in covariates)])
    values = np.column_stack(
        [each.to_numpy(object) for each in (history["value"], *map(covariates.get, covariates))]
    )
    table: dict[str, Array] = {"risk": risk}
    rows = np.arange(len(people))
    for rank, best in enumerate(np.argsort(-raised, axis=1).T[:REASONS], start=1):
        raises = np.asarray(raised[rows, best] > 1.001)
        table[f"reason_{rank}"] = pd.Series(names[rows, best]).where(raises).to_numpy()
        table[f"value_{rank}"] = pd.Series(values[rows, best]).where(raises).to_numpy()
    return pd.DataFrame(table, pd.Index(people["id"]))


def _scored(
    people: People, covariates: Sequence[str], absent: dict[str, Array]
) -> tuple[Array, dict[str, int]]:
    """The rows of the people who can be scored, and the others by reason."""
    missing = people.table.frame[list(covariates)].isna().any(axis=1).to_numpy()
    scored, left_out = keep_others(
        np.ones(len(people), bool), absent | {"people with a missing covariate": missing}
    )
    if not scored.any():
        raise InputError("Nobody is followed at the index date.", f"Give another {Option('index_time')}.")
    return np.flatnonzero(scored), left_out


def _outcomes(ahead: Array, event: Array, horizon: float, last_day: float = 0) -> tuple[Array, Array, Array]:
    """Whose outcome is known, given the time `ahead` to their exit; those outcomes; and their weights.

    last_day: how long before the horizon an exit may be, and still see it out.
    """
    lost = ~event & (ahead < horizon - last_day)
    # With hardly anyone followed to the horizon, the weights would say nothing of the others.
    known = np.flatnonzero(~lost) if np.mean(ahead >= horizon - last_day) > 0.1 else np.empty(0, int)
    weights = censoring_weights(np.minimum(ahead, horizon), lost)
    return known, (event & (ahead <= horizon))[known], weights[known]


def _late_claims(times: Array, members: Members, at: float, accept: bool) -> list[str]:
    """Refuse claims that thin out before the day `at`, which a model reads as health, unless `accept`."""
    late = shortfall_before(at, times, members.entry, members.exit)
    if not late:
        return []
    days = round(late.months * MONTH)
    problem = (
        f"The {days} days before the index date have {late.ratio:.0%} of the earlier rate of claims. "
        "Claims that have not arrived yet make the risks too low."
    )
    if accept:
        return [problem]
    raise InputError(
        problem,
        f"Move the index date back by {days + round(MONTH)} days, or wait for the claims. "
        f"If the fall is real, give {Option('accept_differences', True)}.",
    )


def _why_deaths_are_incomplete(records: OutcomeRecords, end: float) -> str:
    """Why the deaths up to `end` cannot judge the risks. Empty if they can."""
    try:
        records.check(PredictedOutcome(), end)
    except InputError as error:
        return error.problem
    return ""


@dataclass(frozen=True)
class FromClaimsModel:
    """Scores claims with a hidden-state model that has rates of death."""

    model: CohortModel
    main_table = "events"

    def columns(self) -> list[str]:
        """The columns that the files must have."""
        return [*self.model.columns(), *(mark.column or name for name, mark in self.model.marks.items())]

    def _likeliest_states(self, events: pd.DataFrame, people: pd.DataFrame, at: float) -> pd.DataFrame:
        chances = filter_states(self.model, events, people, at)[list(self.model.states)]
        reasons = "state " + chances.idxmax(axis=1) if len(self.model.states) > 1 else "the claims so far"
        return pd.DataFrame({"reason": reasons, "value": chances.max(axis=1).round(2)})

    def risks(self, tables: Mapping[str, pd.DataFrame], clock: Clock, request: RiskRequest) -> RiskList:
        """Everyone's risk of death at the index date, which by default is the day after the last claim."""
        horizon, length = _horizon(self.model, clock, request)
        events = tables["events"]
        one_day = float((self.model.clock or clock).unit in (None, "day"))
        if request.index_time is None:
            at = float(np.floor(events["time"].max()) + 1 if one_day else events["time"].max())
        else:
            at = clock.time_of(request.index_time)
        members = Members.read(tables["people"])
        entry, exit = members.cover_at(at)
        absent = {
            "people who died before the index date": members.death < at,
            "people who were not covered at the index date": (entry > at) | (exit < at - one_day),
        }
        covariates = self.model.columns()
        rows, left_out = _scored(members.people, covariates, absent)
        history = History.read(events[["id", "time"]], members)
        # Delays in reporting are looked for by the month, so only where times are days.
        late = _late_claims(history.lines.time, members, at, request.accept_differences) if one_day else []
        last_day = None if one_day else math.inf
        if request.complete_until is not None:
            last_day = clock.time_of(request.complete_until)
        why_not = _why_deaths_are_incomplete(OutcomeRecords(members, history, clock, last_day), at + horizon)
        # Each person's present period alone, with their age at its start.
        people = at_time(members.people, ["id", *covariates], rows, entry[rows])
        people = people.assign(entry=entry[rows], exit=at, died=0)
        opens = events["id"].map(pd.Series(entry[rows], people["id"].to_numpy())).astype(float)
        events = events[(opens <= events["time"]) & (events["time"] < at)]

        def risk_of(frame: pd.DataFrame) -> Array:
            return np.asarray(predict_claims(self.model, events, frame, at, horizon)["death_risk"])

        now = at_time(members.people, covariates, rows, at).round({"age": 2})
        table = _with_reasons(risk_of, people, now, self._likeliest_states(events, people, at))
        ahead = members.status_known_until[rows] - at
        known, outcome, weights = _outcomes(ahead, np.isfinite(members.death[rows]), horizon, one_day)
        columns = group_columns(members.people.table.frame, request.groups)
        groups = at_time(members.people, columns, rows[known], at)
        return RiskList(
            table.reindex(members.people.ids),
            f"death in the {length} from {day_text(clock, at)}",
            at,
            left_out,
            None if why_not else validated(table["risk"].to_numpy()[known], outcome, weights, groups),
            warnings=[*self.model.warnings, *late],
            why_not_validated=why_not,
        )


@dataclass(frozen=True)
class FromJointModel:
    """Scores measurements with a joint model. With competing causes, the risk is that of any of them."""

    model: JointModel
    main_table = "measurements"

    def _marker_columns(self) -> list[str]:
        return [column for name in self.model.all_markers for column in expression(name).columns]

    def columns(self) -> list[str]:
        """The columns that the files must have."""
        offsets = [column for marker in self.model.all_markers.values() for column in marker.offset_columns]
        return [*self._marker_columns(), *offsets, *self.model.covariates]

    def _landmarks(
        self, people: People, measurements: pd.DataFrame, index: float | datetime.date | None
    ) -> Array:
        """The time of each person's prediction, on their own clock."""
        if index is None:
            last = measurements.groupby("id", observed=True)["time"].max().reindex(people.ids)
            return np.asarray(np.fmax(last.to_numpy(float), np.maximum(people.entry, self.model.start)))
        if not isinstance(index, datetime.date):
            return np.full(len(people), index)
        if "entered" not in people.table:
            raise InputError(f"{index} is a date, and the times are numbers.", "Give a time since entry.")
        return np.asarray((pd.Timestamp(index) - people.table.frame["entered"]) / pd.Timedelta(days=YEAR))

    def _risks(self, measurements: pd.DataFrame, people: pd.DataFrame, horizon: float) -> Array:
        """The risk within `horizon` of each person's `landmark`."""
        landmarks = people["landmark"].to_numpy()
        width = max(horizon, np.ptp(landmarks) / MOST_GROUPS)
        risks = np.empty(len(people))
        for who in pd.Series(landmarks).groupby((landmarks - landmarks.min()) // width).indices.values():
            ends = landmarks[who] + horizon
            count = min(math.ceil(STEPS_IN_HORIZON * np.ptp(ends) / horizon) + 1, MAX_HORIZONS)
            grid = np.linspace(ends.min(), ends.max(), count)
            some = people.iloc[who]
            theirs = measurements[measurements["id"].isin(some["id"])]
            found = predict_survival(self.model, theirs, some, landmark="landmark", horizon=grid, draws=0)
            logs = np.log(np.maximum(found["mean"].to_numpy(), 1e-300)).reshape(len(who), count)
            risks[who] = [-np.expm1(np.interp(end, grid, row)) for end, row in zip(ends, logs, strict=True)]
        return risks

    def _latest_values(self, measurements: pd.DataFrame, people: pd.DataFrame) -> pd.DataFrame:
        columns = list(dict.fromkeys(self._marker_columns()))
        if len(columns) > 1:
            return pd.DataFrame({"reason": " and ".join(columns), "value": None}, people.index)
        landmarks = measurements["id"].map(people.set_index("id")["landmark"]).astype(float)
        known = measurements[measurements["time"] <= landmarks].sort_values("time")
        latest = known.groupby("id", observed=True)[columns[0]].last().reindex(people["id"])
        return pd.DataFrame({"reason": columns[0], "value": latest})

    def _beyond_follow_up(self, ends: Array) -> list[str]:
        """A warning, if the risks run to times that nobody reached in the model's own data."""
        longest = self.model.schedule.follow_up if self.model.schedule else math.inf
        share = np.mean(ends > longest * (1 + FOLLOW_UP_MARGIN))
        if not share:
            return []
        return [
            f"For {share:.0%} of the people the risk runs beyond the model's follow-up of {longest:g}, "
            "where its hazard and markers are extrapolated."
        ]

    def risks(self, tables: Mapping[str, pd.DataFrame], clock: Clock, request: RiskRequest) -> RiskList:
        """Everyone's risk from the index date, which by default is that of their own last measurement."""
        horizon, length = _horizon(self.model, clock, request)
        if request.complete_until is not None:
            remedy = f"Leave it out, and end everyone's follow-up with {Option('end')}."
            raise InputError(f"A joint model does not take {Option('complete_until')}.", remedy)
        measurements = tables["measurements"]
        frame = tables["people"]
        if "died" not in frame and "cause" in frame:
            frame = frame.assign(died=frame["cause"].notna().astype(int))
        everyone = People.read(frame)
        landmarks = self._landmarks(everyone, measurements, request.index_time)
        exit = np.full(len(everyone), np.inf) if everyone.exit is None else everyone.exit
        absent = {"people who had died or had their event": everyone.died}
        if request.index_time is not None:
            one_day = 1.001 / YEAR if clock.since_entry else 0
            outside = (landmarks < np.maximum(everyone.entry, self.model.start)) | (
                exit < landmarks - one_day
            )
            absent = {
                "people who had died or had their event": everyone.died & (exit <= landmarks),
                "people who were not followed at the index date": outside,
            }
        covariates = [name for name in self.model.covariates if name in frame]
        rows, left_out = _scored(everyone, covariates, absent)
        people = frame.iloc[rows][["id", *covariates]].assign(landmark=landmarks[rows])
        history = self._latest_values(measurements, people)
        table = _with_reasons(
            lambda some: self._risks(measurements, some, horizon), people, people[covariates], history
        )
        known, outcome, weights = _outcomes((exit - landmarks)[rows], everyone.died[rows], horizon)
        groups = frame[group_columns(frame, request.groups)].iloc[rows[known]]
        since = "their last measurement"
        if request.index_time is not None:
            since = (
                str(request.index_time)
                if isinstance(request.index_time, datetime.date)
                else f"time {request.index_time:g}"
            )
        causes = list(self.model.all_causes)
        return RiskList(
            table.reindex(everyone.ids),
            f"{' or '.join(causes) if len(causes) > 1 else 'death'} in the {length} from {since}",
            None if isinstance(request.index_time, datetime.date) else request.index_time,
            left_out,
            validated(table["risk"].to_numpy()[known], outcome, weights, groups),
            "events" if len(causes) > 1 else "deaths",
            warnings=[*self.model.warnings, *self._beyond_follow_up(landmarks[rows] + horizon)],
        )
