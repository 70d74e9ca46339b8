"""What a back-test's scores come to: for which wards, and how far ahead, the twin can be trusted."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from scenarios.checks.check import Check
from scenarios.planning.backtest.forecasts import ALL
from scenarios.planning.backtest.origins import HORIZONS, MODEL
from scenarios.planning.backtest.scores import LEVEL, coverage_interval, ratio_interval
from sim.core.errors import listing, plural

TRUSTED, FAILED, UNPROVEN = "trusted", "failed", "unproven"
# Assumed: a forecast is trusted if its 90% band surely covers this often, and its CRPS was no more than the
# last value's and is surely no more than this multiple of it.
TRUSTED_COVERAGE, TRUSTED_RATIO = 0.75, 1.25
# Assumed: it has failed if its band surely covers less than this, or a plain forecast is surely this much
# better.
FAILED_COVERAGE, FAILED_RATIO = 0.85, 1.05
COLUMNS = [
    *("ward", "horizon", "forecast", "coverage", "crps", "origins", "coverage_low", "coverage_high"),
    *("width", "bias", "model_ratio", "model_ratio_low", "model_ratio_high", "verdict"),
]


@dataclass(frozen=True)
class BackTest:
    """`scores` has a row for each origin, ward, horizon and forecast.

    It is empty if the extract is too short.
    """

    scores: pd.DataFrame

    @cached_property
    def _rows(self) -> list[dict[str, Any]]:
        rows = []
        for (ward, horizon), scores in self.scores.groupby(["ward", "horizon"], sort=False):
            forecasts = dict(list(scores.groupby("forecast", sort=False)))
            model = forecasts[MODEL]["crps"].to_numpy()
            found = {name: _summary(own, model, horizon) for name, own in forecasts.items()}
            found[MODEL] |= {"verdict": _verdict(found)}
            rows += [
                {"ward": ward, "horizon": horizon, "forecast": name, **row} for name, row in found.items()
            ]
        return sorted(rows, key=lambda row: (row["ward"] != ALL, row["ward"], row["horizon"]))

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each ward, horizon and forecast.

        `model_ratio` is the model's CRPS over this forecast's.
        """
        return pd.DataFrame(self._rows, columns=COLUMNS)

    @cached_property
    def verdicts(self) -> pd.DataFrame:
        """For each ward, the days ahead to which it is `trusted` (or 0), and from which it `failed`."""
        model = self.table[self.table["forecast"] == MODEL]
        rows = []
        for ward, own in model.groupby("ward", sort=False):
            verdicts = own.set_index("horizon")["verdict"].reindex(HORIZONS)
            failed = min(verdicts.index[verdicts == FAILED], default=math.nan)
            trusted = [horizon for horizon in verdicts.index[verdicts == TRUSTED] if not horizon > failed]
            rows.append((ward, max(trusted, default=0), failed))
        return pd.DataFrame(rows, columns=["ward", "trusted", "failed"]).set_index("ward")

    def checks(self) -> list[Check]:
        """Of the whole hospital, at each horizon at which the back-test could tell."""
        checks = []
        for horizon, rows in self.table[self.table["ward"] == ALL].groupby("horizon"):
            model = rows[rows["forecast"] == MODEL].iloc[0]
            if model["verdict"] == UNPROVEN:
                continue
            name = f"Back-test at {horizon} {plural('day', horizon)}"
            coverage = f"{name}: upper limit of the coverage"
            ratio = f"{name}: lower limit of the CRPS over a plain forecast's"
            worst = rows.loc[rows["forecast"] != MODEL, "model_ratio_low"].fillna(0).max()
            checks.append(Check.near(coverage, model["coverage_high"], FAILED_COVERAGE, side="at_least"))
            checks.append(Check.near(ratio, worst, FAILED_RATIO, side="at_most"))
        return checks

    def warnings(self) -> list[str]:
        """What the model must carry with it."""
        failed = self.verdicts["failed"].dropna()
        if failed.empty:
            return []
        wards = [
            f"{'the whole hospital' if ward == ALL else ward} (from day {day:.0f})"
            for ward, day in failed.items()
        ]
        return [
            f"The model failed its back-test for {listing(wards, 10)}: its {LEVEL:.0%} bands missed too "
            "often, or a plain forecast did better. Do not rely on it there."
        ]


def _summary(scores: pd.DataFrame, model_crps: Any, horizon: int) -> dict[str, Any]:
    origins, low, high, observed, crps = (
        scores[name].to_numpy() for name in ("origin", "low", "high", "observed", "crps")
    )
    coverage = coverage_interval((low <= observed) & (observed <= high), origins, horizon)
    ratio = ratio_interval(model_crps, crps, origins, horizon)
    return {
        "coverage": coverage.estimate,
        "crps": crps.mean(),
        "origins": len(origins),
        "coverage_low": coverage.low,
        "coverage_high": coverage.high,
        "width": (high - low).mean(),
        "bias": (scores["mean"].to_numpy() - observed).mean(),
        "model_ratio": ratio.estimate,
        "model_ratio_low": ratio.low,
        "model_ratio_high": ratio.high,
    }


def _verdict(forecasts: dict[str, dict[str, Any]]) -> str:
    model = forecasts[MODEL]
    beaten = any(row["model_ratio_low"] > FAILED_RATIO for row in forecasts.values())
    if beaten or model["coverage_high"] < FAILED_COVERAGE:
        return FAILED
    last_value = forecasts["last_value"]
    as_good = last_value["model_ratio"] <= 1 and last_value["model_ratio_high"] <= TRUSTED_RATIO
    return TRUSTED if as_good and model["coverage_low"] >= TRUSTED_COVERAGE else UNPROVEN
