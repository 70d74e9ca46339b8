"""The performance measures of Morris, White and Crowther (2019), each with its Monte Carlo error."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy import special

from estimators.core.tables import Table, TableError
from sim.core.errors import InputError, suggest
from sim.core.spec import Array

Measure = tuple[str, float, float]
Numbered = tuple[Array, Array]
Truth = float | Mapping[str, float] | None
NUMBERS = ("truth", "estimate", "se", "low", "high")
RESERVED = (*NUMBERS, "replication", "measure", "mcse", "nsim")


def completed(estimates: pd.DataFrame, truth: Truth = None, level: float = 0.95) -> pd.DataFrame:
    """A checked copy that has all of `NUMBERS`. A row with a standard error alone gets a normal interval."""
    if not 0 < level < 1:
        raise InputError(f"level is {level}. Give a share between 0 and 1, such as 0.95.")
    table = Table("estimates", estimates)
    table.column("estimate")
    if not len(table):
        raise TableError("estimates", "there are no rows. Give a row for each estimate.")
    if ("low" in table) != ("high" in table):
        raise TableError("estimates", "an interval needs both 'low' and 'high'. Add the other.")
    values = {name: _numbers(table, name) for name in NUMBERS}
    if isinstance(truth, Mapping | pd.Series):
        values["truth"] = table.column("estimand").map(truth).to_numpy(float)
    elif truth is not None:
        values["truth"] = np.full(len(table), float(truth))
    table.refuse(values["se"] < 0, "'se' is negative ({}). Correct it, or leave it empty.", showing="se")
    table.refuse(values["low"] > values["high"], "'low' is above 'high'. Swap them.")
    for name in ("estimate", "se"):
        values[name] = np.where(np.isfinite(values[name]), values[name], np.nan)
    absent = np.isnan(values["low"]) & np.isnan(values["high"])
    reach = special.ndtri((1 + level) / 2) * values["se"]
    values["low"] = np.where(absent, values["estimate"] - reach, values["low"])
    values["high"] = np.where(absent, values["estimate"] + reach, values["high"])
    return estimates.assign(**values)


def _numbers(table: Table, name: str) -> Array:
    if name not in table:
        return np.full(len(table), np.nan)
    # An infinite value is a result, such as a one-sided interval, and not a slip of typing.
    values: Array = pd.to_numeric(table.frame[name], errors="coerce").to_numpy(float, na_value=np.nan)
    if table.frame[name].dtype.kind not in "iuf":
        table.where(~np.isinf(values)).numbers(name, allow_missing=True)
    return values


def _mean(values: Array) -> tuple[float, float]:
    n = len(values)
    return (values.mean() if n else np.nan), (values.std(ddof=1) / np.sqrt(n) if n > 1 else np.nan)


def _share(hits: Array) -> tuple[float, float]:
    share = hits.mean() if len(hits) else np.nan
    return share, np.sqrt(np.divide(share * (1 - share), len(hits)))


def _of_estimates(estimate: Array, truth: Array) -> Iterator[Measure]:
    n, (mean, mcse) = len(estimate), _mean(estimate)
    yield "mean", mean, mcse
    yield "median", np.median(estimate) if n else np.nan, np.nan
    yield "bias", *_mean(estimate - truth)
    yield "relative_bias", *_mean((estimate - truth) / np.where(truth == 0, np.nan, truth))
    yield "empirical_se", mcse * np.sqrt(n), mcse * np.sqrt(np.divide(n, 2 * n - 2))
    yield "mse", *_mean((estimate - truth) ** 2)


def _of_standard_errors(estimate: Array, se: Array) -> Iterator[Measure]:
    n, (variance, mcse) = np.float64(len(se)), _mean(se**2)
    ratio = np.sqrt(variance) / (_mean(estimate)[1] * np.sqrt(n))
    yield "model_se", np.sqrt(variance), mcse / (2 * np.sqrt(variance))
    yield "model_se_error", ratio - 1, ratio * np.sqrt((mcse / (2 * variance)) ** 2 + 1 / (2 * n - 2))


def _of_intervals(estimate: Array, truth: Array, low: Array, high: Array, null: float) -> Iterator[Measure]:
    centre = truth + _mean(estimate - truth)[0]
    for name, target in (("coverage", truth), ("bias_eliminated_coverage", centre)):
        yield name, *_share(np.where(np.isnan(target), np.nan, (low <= target) & (target <= high)))
    yield "power", *_share((low > null) | (high < null))


def _relative_precision(mine: Numbered, reference: Numbered) -> tuple[float, float]:
    """Replications pair the estimates that were made from the same data."""
    if mine is reference:
        return 0.0, 0.0
    if min(len(mine[1]), len(reference[1])) < 2:
        return np.nan, np.nan
    ratio = reference[1].var(ddof=1) / mine[1].var(ddof=1)
    _, left, right = np.intersect1d(mine[0], reference[0], assume_unique=True, return_indices=True)
    correlation = np.corrcoef(mine[1][left], reference[1][right])[0, 1] if len(left) > 2 else np.nan
    return ratio - 1, 2 * ratio * np.sqrt((1 - correlation**2) / (len(mine[1]) - 1))


def _groups(table: Table, keys: Sequence[str]) -> Iterator[tuple[tuple[Any, ...], Array, Array]]:
    """Each combination of `keys` in order of appearance, with its rows and their replications."""
    group, factors = np.zeros(len(table), np.int64), []
    for key in keys:
        if key in RESERVED:
            raise InputError(f"A setting cannot be called '{key}', as a column of the results is. Rename it.")
        codes, names = pd.factorize(table.column(key))
        table.refuse(codes < 0, f"'{key}' is empty. Fill it in.")
        group = pd.factorize(group * len(names) + codes)[0]
        factors.append((codes, names.tolist()))
    numbers = None
    if "replication" in table:
        numbers = pd.factorize(table.column("replication").to_numpy(), use_na_sentinel=False)[0]
        problem = "replication {} is there twice for one method. Name the columns of the settings (--by)."
        table.refuse(pd.Index(group * len(table) + numbers).duplicated(), problem, showing="replication")
    for rows in np.split(np.argsort(group, kind="stable"), np.cumsum(np.bincount(group))[:-1]):
        labels = tuple(names[codes[rows[0]]] for codes, names in factors)
        yield labels, rows, np.arange(len(rows)) if numbers is None else numbers[rows]


def performance(
    estimates: pd.DataFrame,
    truth: Truth = None,
    *,
    by: str | Sequence[str] = (),
    reference: str | None = None,
    level: float = 0.95,
    null: float = 0,
    without_interval: Literal["drop", "keep"] = "drop",
) -> pd.DataFrame:
    """A row per setting (the columns `by`), estimand, method and measure: `estimate`, `mcse` and `nsim`.

    `estimates` has `estimate`, and any of `se`, `low`, `high`, `truth`, `estimand`, `method` and
    `replication`. An empty estimate is a failure. Where a method gives an interval in only some rows,
    "drop" leaves the others out of every measure, and "keep" only out of those that need an interval.
    Relative measures are shares, not percentages. `power` is how often the interval excludes `null`.
    """
    if without_interval not in ("drop", "keep"):
        raise InputError(f"without_interval: {suggest(without_interval, ['drop', 'keep'])}")
    rows = completed(estimates, truth, level)
    table = Table("estimates", rows)
    keys = [*([by] if isinstance(by, str) else by), *(key for key in ("estimand", "method") if key in table)]
    keys = list(dict.fromkeys(reversed(keys)))[::-1]
    columns = [rows[name].to_numpy() for name in NUMBERS]
    methods = list(table.column("method").unique()) if "method" in table or reference is not None else []
    if reference is not None and reference not in methods:
        raise InputError(f"reference: there is no method '{reference}'. {suggest(str(reference), methods)}")
    baseline = reference if reference is not None else methods[0] if methods else None

    found: list[tuple[Any, ...]] = []
    kept: dict[tuple[Any, ...], tuple[float, Numbered]] = {}
    with np.errstate(all="ignore"):
        for labels, group, replications in _groups(table, keys):
            true, estimate, se, low, high = (column[group] for column in columns)
            made = ~np.isnan(estimate)
            bounded = made & ~np.isnan(low) & ~np.isnan(high)
            used = bounded if without_interval == "drop" and bounded.any() else made
            with_se = used & ~np.isnan(se)
            shown = true[0] if np.all(true == true[0]) else np.nan
            for among, measures in (
                (used, _of_estimates(estimate[used], true[used])),
                (with_se, _of_standard_errors(estimate[with_se], se[with_se])),
                (bounded, _of_intervals(estimate[bounded], true[bounded], low[bounded], high[bounded], null)),
                (np.ones_like(made), [("failure_rate", *_share(~made))]),
                (made, [("no_interval_rate", *_share(~bounded[made]))]),
            ):
                found += [(*labels, shown, *measure, among.sum()) for measure in measures]
            kept[labels] = shown, (replications[used], estimate[used])
        for labels, (shown, mine) in kept.items() if len(methods) > 1 else ():
            if other := kept.get((*labels[:-1], baseline)):
                gain = _relative_precision(mine, other[1])
                found.append((*labels, shown, "relative_precision", *gain, len(mine[1])))
    position = {labels: i for i, labels in enumerate(kept)}
    found.sort(key=lambda row: position[row[: len(keys)]])
    return pd.DataFrame(found, columns=[*keys, "truth", "measure", "estimate", "mcse", "nsim"])
