"""What a reviewer asks of predicted risks (TRIPOD+AI): subgroups, the highest risks, net benefit and gain.

No row of any table here rests on fewer than `min_cell` people.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy import special

from estimators.evaluation.scores import wald_intervals, weighted_share
from estimators.mortality.metrics import Predictions, logistic
from sim.core.disclosure import POOLED, smallest_cell
from sim.core.spec import Array
from sim.core.terms import labels
from sim.core.uncertainty import Z

AGE_AND_SEX = ("age", "sex", "male")
TOP_SHARES = (0.01, 0.05, 0.1)
MAX_UNBANDED = 12
MAX_BANDS = 5
THRESHOLDS = 25


def _bands(values: pd.Series) -> pd.Series:
    """A number in up to five bands with round ends, such as `80 to 85`."""
    low, high = values.quantile([0.05, 0.95])
    if low == high:
        return values.gt(low).map({False: f"up to {low:g}", True: f"over {low:g}"}).where(values.notna())
    widths = 10 ** np.floor(np.log10((high - low) / MAX_BANDS)) * np.array([1, 2, 5, 10, 20])
    width = widths[np.argmax(widths * (MAX_BANDS - 1) >= high - low)]
    cuts = width * np.arange(np.floor(low / width) + 1, np.floor(high / width) + 1)
    names = [f"under {cuts[0]:g}", *(f"{a:g} to {b:g}" for a, b in pairwise(cuts)), f"{cuts[-1]:g} and over"]
    return pd.cut(values, [-np.inf, *cuts, np.inf], right=False, labels=names)


def _levels(values: pd.Series) -> dict[str, Array]:
    """The positions of the people in each level or band of a column."""
    if values.dtype.kind in "iuf" and values.nunique() > MAX_UNBANDED:
        values = _bands(values.astype(float))
    codes, names = labels(values)
    positions = pd.Series(codes).groupby(codes).indices
    levels = {name: positions[code] for code, name in enumerate(names)}
    rare = [who for who in levels.values() if len(who) < smallest_cell()]
    if rare:
        levels[POOLED] = np.concatenate(rare)
    return {name: who for name, who in levels.items() if len(who) >= smallest_cell()}


def _subgroup(predictions: Predictions) -> dict[str, float]:
    """One group's calibration and AUC, which are left empty if few of them have, or lack, the outcome."""
    row = {"people": len(predictions.risk), "predicted": predictions.influence("mean_risk").estimate}
    if np.bincount(predictions.outcome, minlength=2).min() < max(smallest_cell(), 2):
        return row
    row["cases"] = predictions.outcome.sum()
    row["observed"] = np.average(predictions.outcome, weights=predictions.weights)
    statistics = {"ratio": predictions.influence("calibration_ratio"), "auc": predictions.influence("auc")}
    for name, found in wald_intervals(statistics, ["log", "logit"]).iterrows():
        row |= {name: found["estimate"], f"{name}_low": found["low"], f"{name}_high": found["high"]}
    return row


def subgroups(predictions: Predictions, groups: dict[tuple[str, str], Array]) -> pd.DataFrame:
    """A row for each group and level: predicted and observed risk, their ratio, and the AUC."""
    columns = ["people", "cases", "predicted", "observed", "ratio", "ratio_low", "ratio_high"]
    columns += ["auc", "auc_low", "auc_high"]
    index = pd.MultiIndex.from_tuples(groups, names=["group", "level"])
    return pd.DataFrame([_subgroup(predictions.take(who)) for who in groups.values()], index, columns, float)


def top_risks(predictions: Predictions) -> pd.DataFrame:
    """For the highest 1%, 5% and 10% of risks: the share of all cases `found`, and the `observed` risk."""
    order = np.argsort(-predictions.risk, kind="stable")
    weights = predictions.weights
    share_above = np.empty(len(order))
    share_above[order] = (np.cumsum(weights[order]) - weights[order] / 2) / weights.sum()
    rows = []
    for share in TOP_SHARES:
        top = share_above < share
        found, _, low, high = weighted_share(top, weights * predictions.outcome)
        observed = weighted_share(predictions.outcome, weights * top)[0]
        rows.append((share, top.sum(), found, low, high, observed))
    return pd.DataFrame(rows, columns=["top", "people", "found", "low", "high", "observed"]).set_index("top")


def net_benefit(predictions: Predictions, thresholds: Array) -> Array:
    """Per person, the cases flagged less the others flagged times the odds of each threshold (Vickers)."""
    order = np.argsort(predictions.risk)
    unflagged = np.searchsorted(predictions.risk[order], thresholds)
    shares = predictions.weights[order] / predictions.weights.sum()
    cases = np.append(0, np.cumsum(shares * predictions.outcome[order]))
    others = np.append(0, np.cumsum(shares * ~predictions.outcome[order]))
    odds = thresholds / (1 - thresholds)
    return np.asarray(cases[-1] - cases[unflagged] - odds * (others[-1] - others[unflagged]))


def decision_curve(predictions: Predictions, baseline: Predictions | None) -> pd.DataFrame:
    """By threshold: the `people` flagged, and the net benefit of each way of choosing."""
    rate = np.average(predictions.outcome, weights=predictions.weights)
    thresholds = np.linspace(0, min(5 * rate, 0.9), THRESHOLDS + 1)[1:]
    curve = {
        "people": len(predictions.risk) - np.searchsorted(np.sort(predictions.risk), thresholds),
        "model": net_benefit(predictions, thresholds),
        "everyone": rate - (1 - rate) * thresholds / (1 - thresholds),
    }
    if baseline:
        flagged = len(baseline.risk) - np.searchsorted(np.sort(baseline.risk), thresholds)
        few = (flagged > 0) & (flagged < smallest_cell())
        curve["age_and_sex"] = np.where(few, np.nan, net_benefit(baseline, thresholds))
    return pd.DataFrame(curve, pd.Index(thresholds, name="threshold"))


def age_and_sex_risks(people: pd.DataFrame, outcome: Array, weights: Array) -> Array | None:
    """Risks from a logistic regression on age, its square and sex, fitted to these same people."""
    columns = []
    for name in people.columns.intersection(AGE_AND_SEX):
        values = people[name]
        if values.dtype.kind in "iuf" and values.nunique() > 2:
            scaled = ((values - values.mean()) / values.std()).to_numpy(float, na_value=0)
            columns += [scaled, scaled**2]
        else:
            for who in list(_levels(values).values())[1:]:
                columns.append(np.bincount(who, minlength=len(people)))
    if not columns:
        return None
    x = np.column_stack(columns)
    coefficients, _ = logistic(x, outcome, weights, np.zeros(x.shape[1]), 0.1)
    return np.asarray(special.expit(coefficients[0] + x @ coefficients[1:]))


def gain(predictions: Predictions, baseline: Predictions | None) -> pd.DataFrame:
    """The AUC and Brier score of `age_and_sex` alone, and the predictor's less theirs, with its interval."""
    rows = {}
    if baseline:
        for measure in ("auc", "brier"):
            difference, se = predictions.minus(baseline, measure)
            alone = baseline.influence(measure).estimate
            rows[measure] = (alone, difference, se, difference - Z * se, difference + Z * se)
    columns = ["age_and_sex", "estimate", "se", "low", "high"]
    return pd.DataFrame.from_dict(rows, "index", float, columns).rename_axis("measure")


def _widened(table: pd.DataFrame, folds: int, bounded: bool = True) -> pd.DataFrame:
    """Errors and intervals with Nadeau and Bengio's correction, since folds share their training people."""
    if not folds:
        return table
    factor = np.where(table.index == "death_rate", 1, np.sqrt(1 + folds / (folds - 1)))
    low, high = (table["estimate"] + factor * (table[end] - table["estimate"]) for end in ("low", "high"))
    if bounded:
        low = low.mask((low < 0) & (table.index != "calibration_slope"), 0)
        high = high.mask((high > 1) & ~table.index.str.startswith("calibration"), 1)
    return table.assign(se=factor * table["se"], low=low, high=high)


@dataclass(frozen=True, eq=False)
class RiskValidation:
    """How predicted risks compare with the outcomes of people who had no part in making them."""

    table: pd.DataFrame
    """`estimate`, `se`, `low` and `high` of each measure."""
    calibration: pd.DataFrame
    subgroups: pd.DataFrame
    top_risks: pd.DataFrame
    decision_curve: pd.DataFrame
    gain: pd.DataFrame


class Validator:
    """Judges any predictions for one set of people, whose groups and age-and-sex risks are worked out once.

    people: their age, sex and any other columns to group them by.
    outcome, weights: as in `Predictions`.
    """

    def __init__(self, people: pd.DataFrame, outcome: Array, weights: Array) -> None:
        people = people.reset_index(drop=True)
        self._baseline = age_and_sex_risks(people, outcome, weights)
        self._groups = {
            (str(name), level): who for name in people for level, who in _levels(people[name]).items()
        }

    def __call__(self, repeats: Sequence[Predictions], folds: int = 0) -> RiskValidation:
        """The validation. After `repeats` of cross-validation in `folds`, each figure is their mean."""

        def mean(table: Callable[[Predictions], pd.DataFrame]) -> pd.DataFrame:
            return reduce(pd.DataFrame.add, map(table, repeats)) / len(repeats)

        baseline = None if self._baseline is None else replace(repeats[0], risk=self._baseline)
        top = mean(top_risks)
        curve = mean(lambda each: decision_curve(each, baseline))
        return RiskValidation(
            table=_widened(mean(Predictions.metrics), folds),
            calibration=mean(Predictions.calibration),
            subgroups=mean(lambda each: subgroups(each, self._groups)),
            top_risks=top[top["people"] >= smallest_cell()],
            decision_curve=curve[curve["people"] >= smallest_cell()],
            gain=_widened(mean(lambda each: gain(each, baseline)), folds, bounded=False),
        )


def group_columns(people: pd.DataFrame, named: Sequence[str]) -> list[str]:
    """Whichever of age and sex a table has, and the `named` columns."""
    return list(dict.fromkeys([*(name for name in AGE_AND_SEX if name in people), *named]))
