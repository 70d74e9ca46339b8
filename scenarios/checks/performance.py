"""From a table of estimates to a table of performance measures, and what is read from those."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy import special

from estimators.core.distinct import distinct_rows
from estimators.core.tables import Table, TableError
from scenarios.checks.field_names import TEST_FIELDS, renaming
from scenarios.checks.measures import PROPORTIONS, MethodSample, all_measures, relative_precision
from scenarios.checks.own_measures import OwnMeasures, own_measure, require_new_names
from sim.core.errors import InputError, Option, suggest
from sim.core.spec import Array
from sim.core.uncertainty import Z, wilson

Truth = float | Mapping[str, float] | None
NUMBERS = ("truth", "estimate", "se", "low", "high")
RESERVED = (*NUMBERS, "replication", "measure", "mcse", "nsim")


def completed(
    estimates: pd.DataFrame, truth: Truth = None, level: float = 0.95, by: Collection[str] = ()
) -> pd.DataFrame:
    """A checked copy that has all of `NUMBERS`, under our names. The columns `by` are left as they are.

    A row with a standard error and no interval gets one: Student's if it has a `df`, or else the normal.
    """
    if not 0 < level < 1:
        raise InputError(f"{Option('level')} is {level}.", "Give a share between 0 and 1, such as 0.95.")
    estimates = estimates.rename(columns=renaming(name for name in estimates if name not in by))
    table = Table("estimates", estimates)
    table.column("estimate")
    if not len(table):
        raise TableError("estimates", "there are no rows.", "Give a row for each estimate.")
    if ("low" in table) != ("high" in table):
        raise TableError("estimates", "an interval needs both 'low' and 'high'.", "Add the other.")
    values = {name: _numbers(table, name) for name in NUMBERS}
    values |= _test_fields(table, by)
    if isinstance(truth, Mapping | pd.Series):
        values["truth"] = table.column("estimand").map(truth).to_numpy(float)
    elif truth is not None:
        values["truth"] = np.full(len(table), float(truth))
    table.refuse(values["se"] < 0, "'se' is negative ({}).", "Correct it, or leave it empty.", showing="se")
    table.refuse(values["low"] > values["high"], "'low' is above 'high'.", "Swap them.")
    for name in ("estimate", "se"):
        values[name] = np.where(np.isfinite(values[name]), values[name], np.nan)
    no_interval = np.isnan(values["low"]) & np.isnan(values["high"])
    quantile = special.ndtri((1 + level) / 2)
    if "df" in values:
        df = values["df"]
        quantile = np.where(np.isfinite(df), special.stdtrit(df, (1 + level) / 2), quantile)
    half_width = quantile * values["se"]
    values["low"] = np.where(no_interval, values["estimate"] - half_width, values["low"])
    values["high"] = np.where(no_interval, values["estimate"] + half_width, values["high"])
    return estimates.assign(**values)


def _test_fields(table: Table, by: Collection[str]) -> dict[str, Array]:
    values = {name: _numbers(table, name) for name in TEST_FIELDS if name in table and name not in by}
    if "df" in values:
        table.refuse(values["df"] <= 0, "'df' is not above 0.", "Correct it, or leave it empty.")
    if "p_value" in values:
        table.refuse(abs(values["p_value"] - 0.5) > 0.5, "'p_value' is not between 0 and 1.", "Correct it.")
    return values


def _numbers(table: Table, name: str) -> Array:
    if name not in table:
        return np.full(len(table), np.nan)
    # An infinite value is a result, such as a one-sided interval, and not a slip of typing.
    values: Array = pd.to_numeric(table.frame[name], errors="coerce").to_numpy(float, na_value=np.nan)
    if table.frame[name].dtype.kind not in "iuf":
        table.where(~np.isinf(values)).numbers(name, allow_missing=True)
    return values


def _replication_numbers(table: Table, group: Array) -> Array | None:
    """A number for each row's replication, if the table names them."""
    if "replication" not in table:
        return None
    numbers = distinct_rows(len(table), [table.column("replication").to_numpy()]).number
    table.refuse(
        pd.Index(group * len(table) + numbers).duplicated(),
        "replication {} is there twice for one method.",
        f"Name the columns of the settings ({Option('by')}).",
        showing="replication",
    )
    return numbers


def _samples(table: Table, keys: Sequence[str]) -> dict[tuple[Any, ...], MethodSample]:
    """The rows of each combination of `keys`, in order of appearance."""
    codes = []
    levels = []
    for key in keys:
        if key in RESERVED:
            raise InputError(
                f"A setting cannot be called '{key}', as a column of the results is.", "Rename it."
            )
        key_codes, key_levels = pd.factorize(table.column(key))
        table.refuse(key_codes < 0, f"'{key}' is empty.", "Fill it in.")
        codes.append(key_codes)
        levels.append(key_levels.tolist())
    group = distinct_rows(len(table), codes).number
    numbers = _replication_numbers(table, group)
    columns = [table.frame[name].to_numpy() for name in NUMBERS]
    has_p_values = "p_value" in table and "p_value" not in keys
    columns.append(table.frame["p_value"].to_numpy() if has_p_values else np.full(len(table), np.nan))

    samples = {}
    for rows in np.split(np.argsort(group, kind="stable"), np.cumsum(np.bincount(group))[:-1]):
        labels = tuple(level[code[rows[0]]] for code, level in zip(codes, levels, strict=True))
        replications = np.arange(len(rows)) if numbers is None else numbers[rows]
        samples[labels] = MethodSample._make([replications, *(column[rows] for column in columns), rows])
    return samples


def _keys(table: Table, by: str | Sequence[str]) -> list[str]:
    """The columns that name a group of rows: the settings, then the estimand, and last the method."""
    settings = [by] if isinstance(by, str) else by
    standard = [key for key in ("estimand", "method") if key in table]
    return [key for key in dict.fromkeys(settings) if key not in standard] + standard


def _reference_method(table: Table, reference: str | None) -> Any:
    """The method with which the others' precision is compared. None, if there are no others."""
    if reference is None and "method" not in table:
        return None
    methods = list(table.column("method").unique())
    if reference is not None and reference not in methods:
        problem = f"there is no method '{reference}'."
        raise InputError(problem, suggest(str(reference), methods), key="reference")
    if len(methods) == 1:
        return None
    return methods[0] if reference is None else reference


def performance(
    estimates: pd.DataFrame,
    truth: Truth = None,
    *,
    by: str | Sequence[str] = (),
    reference: str | None = None,
    level: float = 0.95,
    null: float = 0,
    without_interval: Literal["drop", "keep"] = "drop",
    measures: OwnMeasures | None = None,
) -> pd.DataFrame:
    """A row per setting (the columns `by`), estimand, method and measure: `estimate`, `mcse` and `nsim`.

    estimates: has `estimate`, and any of `se`, `low`, `high`, `df`, `p_value`, `truth`, `estimand`,
        `method` and `replication`. A row with neither an estimate nor a p-value is a failure.
    truth: the true value, or one for each estimand. By default the column `truth`.
    by: the columns that name a setting.
    reference: the method against which relative precision is measured. By default the first.
    level: that of the intervals made for rows with only a standard error. Tests are at 1 less this.
    null: `power` is how often the interval excludes this value.
    without_interval: where a method gives an interval in only some rows, "drop" leaves the others out of
        every measure, and "keep" only out of those that need an interval.
    measures: further ones by name, each a function from one method's rows to a number.

    Relative measures are shares, not percentages.
    """
    if without_interval not in ("drop", "keep"):
        problem = f"there is no choice '{without_interval}'."
        raise InputError(problem, suggest(without_interval, ["drop", "keep"]), key="without_interval")
    own = measures or {}
    require_new_names(own)
    table = Table("estimates", completed(estimates, truth, level, [by] if isinstance(by, str) else by))
    keys = _keys(table, by)
    reference = _reference_method(table, reference)
    samples = _samples(table, keys)
    used = {labels: sample.usable(without_interval == "drop") for labels, sample in samples.items()}

    rows: list[tuple[Any, ...]] = []
    with np.errstate(all="ignore"):
        for labels, sample in samples.items():
            found = all_measures(sample, used[labels], null, level)
            reference_labels = (*labels[:-1], reference)
            if reference is not None and reference_labels in used:
                found.append(relative_precision(used[labels], used[reference_labels]))
            for name, function in own.items():
                given = used[labels].row if len(used[labels].row) else sample.row[~np.isnan(sample.p_value)]
                found.append(own_measure(name, function, table.frame.iloc[given]))
            common_truth = sample.common_truth()
            rows.extend((*labels, common_truth, *measure) for measure in found)
    return pd.DataFrame(rows, columns=[*keys, "truth", "measure", "estimate", "mcse", "nsim"])


def standardised_bias(measures: pd.DataFrame) -> pd.DataFrame:
    """The rows of bias in a table from `performance`, in units of the empirical standard error."""
    bias = measures[measures["measure"] == "bias"]
    spread = measures.loc[measures["measure"] == "empirical_se", "estimate"]
    unit = spread.where(spread > 0).to_numpy()
    return bias.assign(
        measure="standardised_bias", estimate=bias["estimate"] / unit, mcse=bias["mcse"] / unit
    )


def monte_carlo_interval(measures: pd.DataFrame, measure: str) -> pd.DataFrame:
    """One measure's rows, with the `low` and `high` of a 95% interval: Wilson's for a proportion."""
    rows = measures[measures["measure"] == measure]
    estimate = rows["estimate"].where(np.isfinite(rows["estimate"]))
    if measure in PROPORTIONS:
        low, high = wilson(estimate, rows["nsim"])
    else:
        low = estimate - Z * rows["mcse"]
        high = estimate + Z * rows["mcse"]
    return rows.assign(estimate=estimate, low=low, high=high)


def ranked_intervals(estimates: pd.DataFrame, most: int) -> pd.DataFrame:
    """For a zip plot: intervals less the truth, at `most` evenly spaced ranks of their errors.

    An error is measured in lengths of the arm of its interval that points to the truth, so over 1 is a miss.
    """
    rows = estimates.dropna(subset=["estimate", "low", "high", "truth"])
    error, low, high = ((rows[name] - rows["truth"]).to_numpy() for name in ("estimate", "low", "high"))
    arm = np.where(error > 0, error - low, high - error)
    with np.errstate(all="ignore"):
        order = np.argsort(np.nan_to_num(np.abs(error / arm)))
    ranks = np.linspace(0, len(rows) - 1, min(len(rows), most)).round().astype(int)
    kept = order[ranks]
    table = pd.DataFrame({"low": low[kept], "high": high[kept], "centile": 100 * (ranks + 0.5) / len(rows)})
    return table.assign(covers=(table["low"] <= 0) & (table["high"] >= 0))
