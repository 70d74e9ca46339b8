"""What the fit of a hospital found, as tables."""

import calendar
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from estimators.network.hospital import Hospital
from sim.core.disclosure import people_in, smallest_cell
from sim.core.errors import listing
from sim.core.spec import Array
from sim.core.uncertainty import Link, interval_table


class Finding(NamedTuple):
    """A term that the data support, with the class, level, ward or place that it is of."""

    term: str
    of: str
    detail: str
    estimate: float
    se: float = math.nan
    link: Link = "log"


def findings_table(hospital: Hospital) -> pd.DataFrame:
    """`term`, `of`, `detail`, `estimate`, `se`, `low` and `high` of all that the fit kept."""
    found = pd.DataFrame([*_of_arrivals(hospital), *_of_levels(hospital), *_of_wards(hospital)])
    intervals = interval_table(found["estimate"], found["se"].to_numpy(), found["link"].to_numpy())
    return pd.concat([found[["term", "of", "detail"]], intervals], axis=1)


def _busiest(weights: Array, names: list[str]) -> tuple[str, float]:
    return names[int(np.argmax(weights))], float(weights.max())


def _of_arrivals(hospital: Hospital) -> Iterator[Finding]:
    for stream in hospital.demand.streams:
        name, mean = stream.name, stream.mean
        yield Finding("rate", name, "", mean.rate, mean.rate_se)
        if stream.hourly is not None:
            yield Finding("hourly", name, *_busiest(stream.hourly, [f"{hour:02}:00" for hour in range(24)]))
        if mean.weekdays is not None:
            yield Finding("weekdays", name, *_busiest(mean.weekdays, list(calendar.day_name)))
        if mean.monthly is not None:
            yield Finding("monthly", name, *_busiest(mean.monthly, list(calendar.month_name)[1:]))
        if mean.log_growth:
            factor = math.exp(mean.log_growth)
            yield Finding("growth", name, "", factor, factor * mean.growth_se)
        if mean.holiday_factor is not None:
            yield Finding("holidays", name, "", mean.holiday_factor)
        for day, factor in mean.steps.items():
            yield Finding("step", name, str(hospital.extract.date_of(hospital.edges.end + day)), 1 / factor)
        if mean.dispersion != 1:
            term = "booked" if mean.dispersion < 1 else "groups"
            yield Finding(term, name, "", mean.dispersion, mean.dispersion_se)


def _of_levels(hospital: Hospital) -> Iterator[Finding]:
    for level in hospital.demand.levels:
        drift = hospital.network.drifts[level.name]
        classes = listing([hospital.demand.streams[position].name for position in level.streams], 8)
        variance_se, persistence_se = (se or math.nan for se in np.sqrt(np.diag(level.covariance)))
        yield Finding(
            "drift_variance", classes, "", drift.variance, variance_se / (1 + level.wander.variance)
        )
        yield Finding("drift_persistence", classes, "", drift.persistence, persistence_se, "logit")
        now = drift.now or 1
        yield Finding("drift_now", classes, "", now, now * math.sqrt(drift.now_variance))


def _months(run: Array) -> str:
    first = int(np.argmax(run & ~np.roll(run, 1)))
    last = (first + int(run.sum()) - 1) % 12
    return f"{calendar.month_name[first + 1]} to {calendar.month_name[last + 1]}"


def _of_wards(hospital: Hospital) -> Iterator[Finding]:
    care = hospital.care
    places = care.stays.places
    for ward, season in care.seasons.items():
        yield Finding("seasonal_stays", places[ward], _months(season.months), season.factor, season.se)
    for rule in care.rules:
        if hospital.edges.open_at_end[rule.ward] and (
            keys := rule.keys(places, care.routes.destinations(rule.ward))
        ):
            to = "other wards" if rule.places[0] < care.stays.wards else listing(keys["to"])
            if rule.hourly is not None:
                hour, weight = _busiest(rule.hourly, [f"{hour:02}:00" for hour in range(24)])
                yield Finding("discharge_hour", places[rule.ward], f"to {to}, {hour}", weight)
            for day in np.flatnonzero(rule.held > 1e-3).tolist():
                detail = f"to {to}, {calendar.day_name[day]}"
                yield Finding("held", places[rule.ward], detail, rule.held[day], rule.held_se[day], "logit")
    for place, delay in hospital.network.delays.items():
        mean = delay.moments()[0]
        yield Finding("delay", place, "", mean, mean * care.delay_errors[place])
    for origin in care.routes.origins:
        if origin.previous >= 0 or origin.group >= 0:
            who = care.stays.class_names[origin.group] if origin.group >= 0 else "patients"
            detail = f"{who} from {places[origin.previous]}" if origin.previous >= 0 else who
            yield Finding("own_routes", places[origin.ward], detail, math.nan)


def routes_table(hospital: Hospital) -> pd.DataFrame:
    """`from`, `to`, `stays`, `share` and `people` of each route that enough people took.

    Empty `from`: outside.
    """
    stays = hospital.care.stays
    size = len(stays.places)
    entering = stays.previous < 0
    cells = np.append((stays.ward + 1) * size + stays.to, stays.ward[entering])
    counts = np.bincount(cells, minlength=(stays.wards + 1) * size).reshape(-1, size)
    people = people_in(cells, np.append(stays.person, stays.person[entering]), counts.size).reshape(-1, size)
    source, place = np.nonzero(people >= min(smallest_cell(), people.max()))
    return pd.DataFrame(
        {
            "from": np.array(["", *stays.places])[source],
            "to": np.array(stays.places)[place],
            "stays": counts[source, place],
            "share": counts[source, place] / counts.sum(axis=1)[source],
            "people": people[source, place],
        }
    )
