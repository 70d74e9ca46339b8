"""The performance measures of Morris, White and Crowther (2019), each with its Monte Carlo error."""

from typing import NamedTuple

import numpy as np

from sim.core.spec import Array

PROPORTIONS = (
    "coverage", "bias_eliminated_coverage", "power", "rejection_rate", "failure_rate", "no_interval_rate",
)  # fmt: skip
BUILT_IN = (
    "mean", "median", "bias", "relative_bias", "empirical_se", "mse", "model_se", "model_se_error",
    "interval_width", "relative_precision", *PROPORTIONS,
)  # fmt: skip


class PerformanceMeasure(NamedTuple):
    """A measure's value, its Monte Carlo standard error, and how many replications it rests on."""

    name: str
    value: float
    mcse: float
    nsim: int


class MethodSample(NamedTuple):
    """One method's results for one estimand, a value for each replication. NaN is a value not given."""

    replication: Array
    truth: Array
    estimate: Array
    se: Array
    low: Array
    high: Array
    p_value: Array
    row: Array
    """Where it stands in the table that it came from."""

    def where(self, kept: Array) -> "MethodSample":
        """Some of the replications."""
        return self if kept.all() else MethodSample(*(values[kept] for values in self))

    def has_interval(self) -> Array:
        """Which replications gave an estimate and both ends of an interval."""
        return np.asarray(~np.isnan(self.estimate) & ~np.isnan(self.low) & ~np.isnan(self.high))

    def usable(self, need_interval: bool) -> "MethodSample":
        """The replications with an estimate; or with an interval, if that is asked for and any has one."""
        if need_interval and self.has_interval().any():
            return self.where(self.has_interval())
        return self.where(~np.isnan(self.estimate))

    def varying_part(self) -> Array:
        """What the method's spread is that of: its errors if the truth varies, or else its estimates."""
        if np.isnan(self.truth).any() or np.all(self.truth == self.truth[:1]):
            return self.estimate
        return np.asarray(self.estimate - self.truth)

    def common_truth(self) -> float:
        """The true value, if all replications have the same."""
        return float(self.truth[0]) if np.all(self.truth == self.truth[0]) else np.nan


def _mean(name: str, values: Array) -> PerformanceMeasure:
    n = len(values)
    mean = values.mean() if n else np.nan
    mcse = values.std(ddof=1) / np.sqrt(n) if n > 1 else np.nan
    return PerformanceMeasure(name, mean, mcse, n)


def _share(name: str, hits: Array) -> PerformanceMeasure:
    n = len(hits)
    share = hits.mean() if n else np.nan
    return PerformanceMeasure(name, share, np.sqrt(np.divide(share * (1 - share), n)), n)


def _empirical_se(estimates: Array) -> PerformanceMeasure:
    n = len(estimates)
    spread = estimates.std(ddof=1) if n > 1 else np.nan
    return PerformanceMeasure("empirical_se", spread, spread / np.sqrt(2 * n - 2), n)


def _of_estimates(sample: MethodSample) -> list[PerformanceMeasure]:
    n = len(sample.estimate)
    error = sample.estimate - sample.truth
    return [
        _mean("mean", sample.estimate),
        PerformanceMeasure("median", float(np.median(sample.estimate)) if n else np.nan, np.nan, n),
        _mean("bias", error),
        _mean("relative_bias", error / np.where(sample.truth == 0, np.nan, sample.truth)),
        _empirical_se(sample.varying_part()),
        _mean("mse", error**2),
    ]


def _of_standard_errors(sample: MethodSample) -> list[PerformanceMeasure]:
    n = len(sample.se)
    variance = _mean("variance", sample.se**2)
    model_se = np.sqrt(variance.value)
    ratio = model_se / _empirical_se(sample.varying_part()).value
    ratio_mcse = ratio * np.sqrt((variance.mcse / (2 * variance.value)) ** 2 + np.divide(1, 2 * n - 2))
    return [
        PerformanceMeasure("model_se", model_se, variance.mcse / (2 * model_se), n),
        PerformanceMeasure("model_se_error", ratio - 1, ratio_mcse, n),
    ]


def _coverage(name: str, sample: MethodSample, target: Array) -> PerformanceMeasure:
    covered = (sample.low <= target) & (target <= sample.high)
    return _share(name, np.where(np.isnan(target), np.nan, covered))


def _of_intervals(sample: MethodSample, null: float) -> list[PerformanceMeasure]:
    bias = _mean("bias", sample.estimate - sample.truth).value
    return [
        _coverage("coverage", sample, sample.truth),
        _coverage("bias_eliminated_coverage", sample, sample.truth + bias),
        _share("power", (sample.low > null) | (sample.high < null)),
        _mean("interval_width", sample.high - sample.low),
    ]


def _of_p_values(sample: MethodSample, level: float) -> list[PerformanceMeasure]:
    given = sample.p_value[~np.isnan(sample.p_value)]
    # Rounded, as 1 - 0.9 falls short of a p-value of 0.1.
    return [_share("rejection_rate", given <= round(1 - level, 12))] if len(given) else []


def all_measures(
    sample: MethodSample, used: MethodSample, null: float, level: float
) -> list[PerformanceMeasure]:
    """Every measure of one method alone.

    sample: all of its replications, from which failures are counted.
    used: those whose estimates are measured.
    null: the value that an interval must exclude to count towards power.
    level: a p-value of at most 1 less this is a rejection.
    """
    no_estimate = np.isnan(sample.estimate)
    has_interval = sample.has_interval()
    return [
        *_of_estimates(used),
        *_of_standard_errors(used.where(~np.isnan(used.se))),
        *_of_intervals(sample.where(has_interval), null),
        *_of_p_values(sample, level),
        _share("failure_rate", no_estimate & np.isnan(sample.p_value)),
        _share("no_interval_rate", ~has_interval[~no_estimate]),
    ]


def relative_precision(sample: MethodSample, reference: MethodSample) -> PerformanceMeasure:
    """The gain in precision over another method. Estimates of the same replication are paired."""
    name = "relative_precision"
    n = len(sample.estimate)
    if sample is reference:
        return PerformanceMeasure(name, 0.0, 0.0, n)
    if min(n, len(reference.estimate)) < 2:
        return PerformanceMeasure(name, np.nan, np.nan, n)
    ratio = reference.varying_part().var(ddof=1) / sample.varying_part().var(ddof=1)
    shared, ours, theirs = np.intersect1d(
        sample.replication, reference.replication, assume_unique=True, return_indices=True
    )
    correlation = np.nan
    if len(shared) > 2:
        correlation = np.corrcoef(sample.varying_part()[ours], reference.varying_part()[theirs])[0, 1]
    return PerformanceMeasure(name, ratio - 1, 2 * ratio * np.sqrt((1 - correlation**2) / (n - 1)), n)
