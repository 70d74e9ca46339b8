"""The quantities by which the fit of a simulated hospital is judged, with their true values and estimates."""

import calendar
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from estimators.core.fit import Fit
from sim.core.clock import YEAR
from sim.core.uncertainty import Link, interval_table
from sim.models.wards.network import Network
from sim.models.wards.periods import WEEKDAYS
from sim.models.wards.traffic import Traffic


class Quantity(NamedTuple):
    """A value, and the `term`, `of` and end of `detail` of the finding that has its standard error."""

    value: float
    link: Link
    finding: tuple[str, str, str] = ("", "", "")


def _of_arrivals(network: Network, days: int) -> Iterator[tuple[str, Quantity]]:
    for name, arrivals in network.arrivals.items():
        rate = (arrivals.rate or 0) * arrivals.scale * (1 + arrivals.growth) ** (days / YEAR)
        yield f"rate[{name}]", Quantity(rate, "log", ("rate", name, ""))
        if arrivals.booked:
            yield f"unfilled_slots[{name}]", Quantity(1 - arrivals.booked, "log", ("booked", name, ""))
        if arrivals.drift:
            drift = network.drifts[arrivals.drift]
            yield f"drift_variance[{name}]", Quantity(drift.variance, "log", ("drift_variance", name, ""))
            yield (
                f"drift_persistence[{name}]",
                Quantity(drift.persistence, "logit", ("drift_persistence", name, "")),
            )


def _of_wards(network: Network) -> Iterator[tuple[str, Quantity]]:
    traffic = Traffic(network)
    rates = np.array([(arrivals.rate or 0) * arrivals.scale for arrivals in network.arrivals.values()])
    flows = rates[:, None] * traffic.visits
    for w, (name, ward) in enumerate(network.wards.items()):
        if not flows[:, w].any():
            continue
        mix = flows[:, w] / flows[:, w].sum()
        yield f"mean_stay[{name}]", Quantity(mix @ traffic.mean[:, w], "log")
        for other, share in zip(network.wards, mix @ traffic.onward[:, w], strict=True):
            if 1e-9 < share < 1 - 1e-9:
                yield f"route[{name} to {other}]", Quantity(share, "logit")
        if ward.stay_monthly:
            ratio = max(ward.stay_monthly) / min(ward.stay_monthly)
            yield f"seasonal_stays[{name}]", Quantity(ratio, "log", ("seasonal_stays", name, ""))
        for day, chance in next((times.held for times in ward.discharges if times.held), {}).items():
            finding = ("held", name, calendar.day_name[WEEKDAYS.index(day)])
            yield f"held[{name}, {day}]", Quantity(chance, "logit", finding)
    for place, delay in network.delays.items():
        yield f"delay[{place}]", Quantity(delay.scale * delay.moments()[0], "log", ("delay", place, ""))


def true_values(network: Network, days: int) -> dict[str, float]:
    """Each estimand's value in a hospital whose extract covers so many `days`."""
    return {
        name: float(quantity.value) for name, quantity in (*_of_arrivals(network, days), *_of_wards(network))
    }


def estimates(fit: Fit[Network], truth: Network, days: int) -> pd.DataFrame:
    """`estimate`, `se`, `low` and `high` of each estimand of `truth`.

    A term that was not found has no interval.
    """
    fitted = dict([*_of_arrivals(fit.model, 0), *_of_wards(fit.model)])
    names = list(true_values(truth, days))
    values, errors, links = [], [], []
    for name in names:
        absent = Quantity(1.0 if name.startswith(("seasonal", "unfilled")) else 0.0, "identity")
        quantity = fitted.get(name, absent)
        values.append(quantity.value)
        errors.append(_se(fit, name, quantity) if name in fitted else math.nan)
        links.append(quantity.link)
    return interval_table(pd.Series(values, names), np.array(errors), links)


def _se(fit: Fit[Network], name: str, quantity: Quantity) -> float:
    inside = name[name.index("[") + 1 : -1]
    if name.startswith("mean_stay"):
        return quantity.value * float(fit.bse[f"wards.{inside}.stay_scale"])
    if name.startswith("route"):
        routes = fit.tables["routes"]
        sender = routes["from"][routes["from"] + " to " + routes["to"] == inside]
        stays = routes["stays"][routes["from"].isin(sender)].sum()
        return math.sqrt(quantity.value * (1 - quantity.value) / stays) if stays else math.nan
    term, of, detail = quantity.finding
    for row in fit.tables["findings"].itertuples():
        if row.term == term and of in (row.of, *row.of.split(", ")) and row.detail.endswith(detail):
            return float(quantity.value * row.se / row.estimate)
    return math.nan
