"""The laws of stay of each ward, by class and destination, and of the delays after patients are ready."""

from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
import pandas as pd

from estimators.network.episodes import NONE
from estimators.network.selection import rounded, table_of, unlike_the_rest
from estimators.network.ward_stays import WardStays
from estimators.stays.estimator import NoStayModel, fit_stays
from estimators.stays.options import StayFamily
from sim.core.disclosure import people_in, smallest_cell
from sim.core.spec import Array
from sim.models.stays.durations import Duration
from sim.models.stays.model import StayModel
from sim.models.stays.stay_law import StayLaw

# Either is calibrated to the data if it does not follow them, and a hospital needs a hundred such fits.
FAMILIES: tuple[StayFamily, ...] = ("lognormal", "gamma")
# Assumed: stays whose laws are closer than this total variation distance need no law of their own.
ALIKE = 0.08
QUANTILES = (0.2, 0.4, 0.6, 0.8, 0.95)
# Assumed: the mean delay, in days, that is worth its own part of the stay, by whether it is in whole nights.
LEAST_DELAY = {True: 0.1, False: 0.02}
FEWEST_DELAYS = 10
SHORTEST_MEAN = 1e-3


@dataclass(frozen=True)
class Lengths:
    """A sample for one law. `days` give its mean, and `shape` has had the holding of discharges taken out."""

    days: Array
    shape: Array
    nights: Array
    """The shape in whole nights."""
    in_nights: Array
    """Whether the time of day says nothing of the length: it is not known, or a rule of discharge sets it."""
    finished: Array
    person: Array

    def where(self, keep: Array) -> "Lengths":
        """Some of the stays."""
        return Lengths(*(getattr(self, field.name)[keep] for field in fields(self)))


@dataclass
class LawFitter:
    """Fits laws, and adds up their likelihoods."""

    llf: float = 0.0
    parameters: int = 0
    converged: bool = True
    rows: list[dict[str, Any]] = field(default_factory=list)
    """What each law is of, with its sample and its mean."""

    def fit(self, sample: Lengths, **names: str) -> Duration:
        """The law that `fit_stays` chooses, with the sample's mean. Of a few stays, only that mean."""
        # Exact lengths would ripple with the hours of discharge, which the simulator adds itself.
        in_nights = sample.in_nights.mean() > 0.5
        table = pd.DataFrame(
            {
                "id": sample.person,
                "los": sample.nights if in_nights else sample.shape,
                "destination": pd.Categorical.from_codes(sample.finished - 1, ["discharged"]),
            }
        )
        try:
            fit = fit_stays(table, families=FAMILIES, recorded="nights" if in_nights else "exact")
        except NoStayModel:
            mean = max(sample.days.sum() / max(sample.finished.sum(), 1), SHORTEST_MEAN)
            constant = sample.finished.sum() >= FEWEST_DELAYS and np.ptp(sample.days[sample.finished]) < 1
            law = Duration.parse(rounded(mean) if constant else {"exponential": {"mean": rounded(mean)}})
            self.parameters += 1
        else:
            to_come = _days_to_come(fit.model.law(), sample.days[~sample.finished])
            mean = max((sample.days.sum() + to_come) / len(sample.days), SHORTEST_MEAN)
            model = _without_rescaling(fit.model)
            law = Duration.parse(_readable(Duration.of(model).scaled(mean / model.law().mean())))
            self.llf += fit.llf
            self.parameters += fit.df_model
            self.converged &= fit.converged
        people = int(people_in(np.zeros(len(sample.days), int), sample.person, 1)[0])
        self.rows.append(
            names | {"stays": len(sample.days), "people": people, "law": law.describe(), "mean": mean}
        )
        return law


def _without_rescaling(model: StayModel) -> StayModel:
    """The model without a calibration that only multiplies its stays, since they get their mean here."""
    if model.calibration is None:
        return model
    factors = np.divide(model.calibration.days, model.calibration.model_days)
    return model.replace(calibration=None) if np.allclose(factors, factors[0], rtol=2e-3) else model


def _days_to_come(law: StayLaw, spent: Array) -> float:
    """The expected further days of all the unfinished stays."""
    if not len(spent):
        return 0.0
    grid = np.append(0, np.geomspace(1e-3, 1, 400) * 20 * max(spent.max(), law.mean()))
    chance = law.sf(grid)
    slices = np.diff(grid) * (chance[1:] + chance[:-1]) / 2
    beyond = np.append(np.cumsum(slices[::-1])[::-1], 0)
    lasting = chance > 1e-9
    return float(np.interp(spent, grid[lasting], beyond[lasting] / chance[lasting]).sum())


def _readable(law: Duration) -> Any:
    """A law's data, to five digits, or to seven for the points of a calibration."""
    if law.model and law.model.calibration:
        calibration = law.model.calibration.replace(
            days=[rounded(day, 7) for day in law.model.calibration.days]
        )
        return law.model.replace(calibration=calibration)
    if law.model or law.fixed is not None:
        return law
    return {
        family: {key: rounded(days, 5) for key, days in keys.items()}
        for family, keys in law.to_data().items()
    }


def _unlike(sample: Lengths, labels: Array, size: int, tests: int) -> list[int]:
    """The labels whose finished stays are unlike the others', and are of enough people."""
    lengths, labels = sample.days[sample.finished], labels[sample.finished]
    if not len(lengths):
        return []
    bins = np.searchsorted(np.quantile(lengths, QUANTILES), lengths)
    table = table_of(labels, bins, (size, len(QUANTILES) + 1))
    table[people_in(labels, sample.person[sample.finished], size) < smallest_cell()] = 0
    return sorted(unlike_the_rest(table, tests, ALIKE))


def fit_ward(stays: WardStays, sample: Lengths, ward: int, fitter: LawFitter) -> dict[int, dict[str, Any]]:
    """`stay` and `stay_before` of each class that has its own in a ward, and under `NONE` of the rest."""
    here = np.flatnonzero((stays.ward == ward) & stays.measured)
    if (
        people_in(np.zeros(len(here), int), stays.person[here], 1)[0] < smallest_cell()
        or not sample.finished[here].any()
    ):
        everywhere = sample.where(stays.measured)
        return {NONE: {"stay": fitter.fit(everywhere, ward=stays.places[ward], group="", before="")}}
    own = _unlike(sample.where(here), stays.group[here], stays.classes, stays.wards)
    group = np.where(np.isin(stays.group[here], own), stays.group[here], NONE)
    keys: dict[int, dict[str, Any]] = {}
    for each in (NONE, *own):
        members = here[group == each]
        apart = _unlike(sample.where(members), stays.to[members], len(stays.places), stays.wards)
        names = {"ward": stays.places[ward], "group": "" if each == NONE else stays.class_names[each]}
        usual = members[~np.isin(stays.to[members], apart)]
        keys[each] = {"stay": fitter.fit(sample.where(usual), **names, before="")}
        for place in apart:
            law = fitter.fit(
                sample.where(members[stays.to[members] == place]), **names, before=stays.places[place]
            )
            keys[each].setdefault("stay_before", {})[stays.places[place]] = law
    return keys


def delayed_places(stays: WardStays, days_held: Array) -> Array:
    """Whether the delays before each place are more than the holding of discharges explains."""
    known = stays.finished & stays.measured
    delay, to = np.nan_to_num(stays.delay[known]), stays.to[known]
    size = len(stays.places)
    excess = np.bincount(to, delay - days_held[known], size) / np.maximum(np.bincount(to, minlength=size), 1)
    people = people_in(np.where(delay > 0, to, NONE), stays.person[known], size)
    least = LEAST_DELAY[bool(np.all(delay % 1 == 0))]
    return np.asarray((excess > least) & (people >= max(FEWEST_DELAYS, smallest_cell())))


def fit_delay(stays: WardStays, place: int, wards: Array, fitter: LawFitter) -> tuple[dict[str, Any], float]:
    """The keys of the delay before a place, from these `wards`, and the relative error of its mean."""
    delay = np.nan_to_num(stays.delay)
    # An unfinished stay that is not yet past its day of being ready says nothing of the delay.
    seen = (stays.to == place) & stays.measured & (stays.finished | (delay > 0))
    delay, ward, person = delay[seen], stays.ward[seen], stays.person[seen]
    sample = Lengths(delay, delay, np.floor(delay), np.zeros(len(delay), bool), stays.finished[seen], person)
    keys: dict[str, Any] = {
        "days": fitter.fit(sample.where(delay > 0), ward="", group="", before=stays.places[place])
    }
    if people_in(np.where(delay > 0, NONE, 0), person, 1)[0] >= smallest_cell():
        keys["share"] = rounded(np.mean(delay > 0))
    else:
        keys["days"] = Duration.parse(_readable(keys["days"].scaled(float(np.mean(delay > 0)))))
    sizes = np.bincount(ward, minlength=stays.wards)
    ratios = np.bincount(ward, delay, stays.wards) / np.maximum(sizes, 1) / delay.mean()
    delayed = people_in(np.where(delay > 0, ward, NONE), person, stays.wards)
    ratios = np.where(delayed >= smallest_cell(), ratios, np.where(sizes >= smallest_cell(), delayed > 0, 1))
    by_ward = {stays.places[w]: rounded(ratios[w], 3) for w in wards if abs(ratios[w] - 1) > 0.01}
    if by_ward:
        keys["by_ward"] = by_ward
    return keys, float(delay.std() / delay.mean() / np.sqrt(len(delay)))
