"""How closely a model of a stay follows the data, and what is to be said against it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from estimators.core.stay_records import Recorded, StayRecords
from estimators.core.tables import Table
from estimators.evaluation.aalen_johansen import incidence_table
from estimators.evaluation.life_table import LifeTable, round_down
from estimators.evaluation.recorded_law import RecordedLaw, few_cases
from sim.core.disclosure import smallest_cell
from sim.core.spec import Array
from sim.core.uncertainty import Z
from sim.models.stays.model import StayModel

CASES = 128
LEVELS = np.concatenate([[0.01], np.arange(1, 20) / 20, [0.975]])
# All assumed: a gap between the curves that matters, over what chance explains; the share of stays beyond
# the data that is worth a warning; and the number of stays from which a complete sample settles the mean.
MISFIT = 0.02
UNSEEN = 0.05
SETTLES_THE_MEAN = 500


@dataclass(frozen=True)
class StayAgreement:
    """A model's law beside the life table of the stays that it was fitted to."""

    fitted: RecordedLaw
    life: LifeTable

    @classmethod
    def of(cls, model: StayModel, life: LifeTable) -> "StayAgreement":
        """Over the model's own case mix."""
        return cls(RecordedLaw(model.law_over(*few_cases(model, CASES)), life.records.recorded), life)

    @cached_property
    def days(self) -> Array:
        """Observed quantiles at which the curves are compared."""
        days = np.unique(np.minimum(self.life.quantile(LEVELS), self.life.well_followed))
        # An exact zero is read as a very short stay, so the curves are compared after it.
        return days[days > 0] if self.fitted.recorded == "exact" else days

    @cached_property
    def gaps(self) -> Array:
        """By day and exit, the fitted less the observed chance of having left there."""
        return np.asarray(self.fitted.cdf(self.days) - self.life.cdf(self.days))

    @cached_property
    def se(self) -> float:
        """About the largest standard error on the observed curves."""
        middle = self.life.times <= self.life.quantile(0.5)
        return float(max(self.life.mean(middle[:, None]).se, 0.5 / np.sqrt(len(self.life.records))))

    def largest_gap(self) -> float:
        """Over all days and exits."""
        return float(np.abs(self.gaps).max(initial=0))

    def mean_ratio(self) -> float:
        """The fitted over the observed mean stay, as far as stays were followed."""
        limit = self.life.well_followed
        observed = self.life.mean_stay(limit).estimate
        return self.fitted.mean(limit) / observed if observed else 1.0

    def unseen_share(self) -> float:
        """The share of the model's stays that are longer than the data can show."""
        max_los = self.life.records.max_los
        limit = self.life.well_followed if max_los is None else max_los.max()
        return 0.0 if limit == np.inf else float(1 - self.fitted.cdf(limit).sum())


def warnings_against(model: StayModel, agreement: StayAgreement) -> list[str]:
    """What a reader must know before relying on a fitted model."""
    life = agreement.life
    warnings = []
    gap = agreement.largest_gap()
    if gap > MISFIT + 3 * agreement.se:
        warnings.append(
            f"The model misses the observed stays by up to {100 * gap:.0f} percentage points. "
            "Do not rely on its compliance or targets."
        )
    unseen = agreement.unseen_share()
    if unseen > UNSEEN:
        warnings.append(
            f"The model expects {unseen:.1%} of stays to last longer than these data can show. Its mean and "
            "targets rest on that unseen tail, and their intervals do not allow for a tail of another shape."
        )
    max_los = life.records.max_los
    if max_los is not None and life.records.inner_range()[1] > max_los.max() / 2:
        warnings.append(
            "Some stays last most of the extract, which cannot show one that outlasts it. Its figures leave "
            "those out, and may understate the mean. Use a longer extract, or add the unfinished stays."
        )
    if unseen > UNSEEN / 10 or life.records.exit_counts.sum() < SETTLES_THE_MEAN:
        cases = few_cases(model, 16)
        mean = model.intervals(lambda moved: moved.law_over(*cases).mean(), "log").iloc[0]
        if np.isnan(mean["se"]):
            warnings.append("These stays do not determine the model's mean stay.")
        elif mean["high"] > 2 * mean["low"]:
            warnings.append("The mean stay is poorly determined. Use more stays, or follow them for longer.")
    return warnings


def stay_curves(
    stays: pd.DataFrame, model: StayModel | None = None, *, recorded: Recorded | None = None
) -> pd.DataFrame:
    """The chance of having left by each `exit` and `day`, on a grid so that no single stay shows.

    The columns are `observed` (Aalen-Johansen) with its 95% band from `low` to `high`, the `people` who
    left there since the last point, and with a model its `fitted` curve. A day gets an observed point only
    once `min_cell` people have.

    Args:
        stays: As for `fit_stays`.
        model: A model of those stays.
        recorded: As for `fit_stays`.
    """
    table = Table("stays", stays)
    records = StayRecords.read(table, recorded)
    life = LifeTable(records)
    last = round_down(min(records.inner_range()[1], float(life.quantile(0.99))))
    days = np.linspace(0, last, 61)
    if records.recorded != "exact":
        days = np.unique(np.floor(days))
    observed = incidence_table(records, days)
    left = np.vstack([0 * life.people[0], np.cumsum(life.people, axis=0)])
    by_exit = left[np.searchsorted(life.times, days, "right")].T
    people = np.concatenate([_people_since_last_point(counts) for counts in by_exit])
    observed[people == 0] = np.nan
    curves = pd.DataFrame(
        {
            "observed": observed["estimate"],
            "low": (observed["estimate"] - Z * observed["se"]).clip(0, 1),
            "high": (observed["estimate"] + Z * observed["se"]).clip(0, 1),
            "people": people,
        }
    )
    if model is not None:
        exits = model.exits if "destination" in table else records.exits
        fitted = RecordedLaw(model.law_over(*few_cases(model, 4 * CASES)), records.recorded).cdf(days)
        curves["fitted"] = pd.DataFrame(fitted, days, exits).unstack().reindex(curves.index)
    return curves


def _people_since_last_point(left: Array) -> Array:
    """From how many have left by each day: how many have since the last point, or 0 while too few for one."""
    people = np.zeros(len(left))
    shown = 0
    for day, count in enumerate(left):
        if count - shown >= smallest_cell():
            people[day] = count - shown
            shown = count
    return people
