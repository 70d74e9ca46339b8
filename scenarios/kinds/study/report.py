"""A study's report: its aims, data, estimands, methods and performance measures (ADEMP), then its results."""

import inspect
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from scenarios.checks.check import FALSE_FAILURE, Check
from scenarios.kinds.study.design import Experiment, Method, Setting, describe, dotted, name_of
from scenarios.report.outcome import Figure, Grid, KeyFigure, Outcome, Section
from scenarios.report.performance import (
    LABELS,
    failure_grid,
    lollipop_chart,
    performance_grid,
    trend_chart,
    zip_chart,
)
from sim.core.errors import listing

MAX_FIGURES = 6
MAX_ROWS = 400
MAIN = ("bias", "relative_bias", "empirical_se", "model_se", "coverage", "failure_rate", "no_interval_rate")
FURTHER = ("mean", "mse", "model_se_error", "bias_eliminated_coverage", "power", "relative_precision")


@dataclass(frozen=True)
class Findings:
    """One experiment's results. Each table starts with the columns `factors`."""

    title: str
    factors: Sequence[str]
    estimates: pd.DataFrame
    measures: pd.DataFrame
    failures: pd.DataFrame = field(default_factory=pd.DataFrame)
    timings: pd.DataFrame = field(default_factory=pd.DataFrame)
    design: Mapping[str, str] = field(default_factory=dict)
    tests: Sequence[Check] = ()
    level: float = 0.95

    def of(self, measure: str) -> pd.DataFrame:
        """One measure's rows, which line up with any other's."""
        return self.measures[self.measures["measure"] == measure].reset_index(drop=True)


def _first_line(function: Any) -> str:
    own = inspect.isfunction(function) and inspect.getdoc(function)
    return own.splitlines()[0].rstrip(".") if own else f"the function {name_of(function)}"


def _method(method: Any) -> str:
    if not isinstance(method, Method):
        return _first_line(method)
    changes = [describe(method.fit), method.drop and f"no {listing(method.drop)}"]
    options = " and ".join(str(change) for change in changes if change) or "its own options"
    return method.description.rstrip(".") or f"the scenario's estimator, with {options}"


def ademp(experiment: Experiment, settings: Sequence[Setting], replications: int) -> dict[str, str]:
    """The design in words, under the five headings."""
    base = experiment.base or {}
    changes = describe({key: value for key, value in dotted(base) if key != "preset" and np.isscalar(value)})
    source = (
        _first_line(experiment.generate)
        if experiment.generate
        else f"the preset {base['preset']}{f', with {changes}' if changes and 'file' not in changes else ''}"
        if "preset" in base
        else base.get("description", "").rstrip(". \n")
        or "the scenario under `base`, at the end of this page"
    )
    levels = {factor: dict.fromkeys(s.labels[factor] for s in settings) for factor in experiment.grid}
    varied = "".join(f" {factor}: {listing(labels, 12)}." for factor, labels in levels.items())
    truths = pd.DataFrame([setting.truth for setting in settings])
    estimands = [
        f"{name} ({' to '.join(dict.fromkeys(f'{x:.4g}' for x in (true.min(), true.max())))})"
        if true.notna().any()
        else str(name)
        for name, true in truths.items()
    ]
    with_truth = truths.notna().any(axis=None)
    measures = (
        "Bias, empirical and model standard error, mean squared error, coverage of 95% intervals, power and "
        "relative precision. A coverage near 95% is known to within "
        f"{196 * (0.95 * 0.05 / replications) ** 0.5:.1f} points."
        if with_truth
        else "The mean and spread of each estimand over the replications."
    )
    return {
        "Aims": experiment.aims or "To measure how well each method estimates the truth.",
        "Data": f"{replications:,} replications{' of each setting' * bool(levels)}. "
        f"Source: {source}.{varied} Every method gets the same data.",
        "Estimands": f"{listing(estimands, 20)}.{' True values are in brackets.' if with_truth else ''}",
        "Methods": " ".join(
            f"“{name}”: {_method(method)}." for name, method in experiment.compared().items()
        ),
        "Performance": f"{measures} Failed fits are counted, and never redrawn.",
    }


def _at(found: Findings, row: pd.Series) -> str:
    return f" at {describe({factor: row[factor] for factor in found.factors})}" if found.factors else ""


def _headline(found: Findings) -> tuple[str, str, list[KeyFigure], pd.Series]:
    """What stands out, in a sentence, a few words and key figures; and the row where it does."""
    bias, coverage, mean = found.of("bias"), found.of("coverage")["estimate"], found.of("mean")
    if bias["estimate"].isna().all():
        first = mean.iloc[0]
        rows = _matching(mean, first, [*found.factors, "estimand"])
        means = listing((f"{row.estimate:.3g} for “{row.method}”" for row in rows.itertuples()), 6)
        key = KeyFigure(f"Mean {first['estimand']}", f"{first['estimate']:.3g}", str(first["method"]))
        brief = f"mean {first['estimand']} {means}"
        return f"The mean {first['estimand']}{_at(found, first)} was {means}.", brief, [key], first
    with np.errstate(all="ignore"):
        df = np.maximum(bias["nsim"] - 1, 1)
        clear = bias["estimate"].abs() > -special.stdtrit(df, FALSE_FAILURE / 2 / len(bias)) * bias["mcse"]
    relative = found.of("relative_bias")["estimate"]
    covered, keys, worst = "", [], bias.loc[bias["estimate"].first_valid_index()]
    if coverage.notna().any():
        worst = bias.loc[coverage.idxmin()]
        covered = f" Coverage was lowest for “{worst['method']}”{_at(found, worst)}: {coverage.min():.1%}."
        detail = f"{worst['method']}, {worst['estimand']}"
        keys = [KeyFigure(f"Lowest coverage of {found.level:.0%} intervals", f"{coverage.min():.1%}", detail)]
    if not clear.any():
        key = KeyFigure("Bias", "None seen", "beyond Monte Carlo error")
        return (
            f"No method showed a bias beyond Monte Carlo error.{covered}",
            "no bias seen",
            [key, *keys],
            worst,
        )
    scaled = relative[clear].notna().all()
    i = (relative if scaled else bias["estimate"] / bias["mcse"])[clear].abs().idxmax()
    worst, size = (
        bias.loc[i],
        f"{relative[i]:+,.{0 if abs(relative[i]) >= 0.1 else 1}%}"
        if scaled
        else f"{bias['estimate'][i]:+.3g}",
    )
    sentence = f"“{worst['method']}” was off by {size} on average in {worst['estimand']}{_at(found, worst)}"
    if np.isfinite(coverage[i]):
        sentence += f", where its intervals covered the truth {coverage[i]:.0%} of the time"
    key = KeyFigure("Largest bias", size, f"{worst['method']}, {worst['estimand']}")
    return f"{sentence}.", f"a bias of up to {size}", [key, *keys], worst


def _matching(table: pd.DataFrame, row: pd.Series, keys: Sequence[str]) -> pd.DataFrame:
    return table[(table[list(keys)] == row[list(keys)]).all(axis=1)]


def _shown(rows: pd.DataFrame) -> list[str]:
    """The three measures to draw: of those that exist here, the most telling."""
    known = set(rows.loc[rows["estimate"].notna(), "measure"])
    centre = "mean" if "bias" not in known else "bias" if (rows["truth"] == 0).any() else "relative_bias"
    return [measure for measure in (centre, "coverage", "empirical_se") if measure in known]


def _overview(found: Findings) -> Iterator[Figure]:
    """Trends along the factor with most levels, or else lollipops, for each estimand."""
    sizes = {factor: found.measures[factor].nunique() for factor in found.factors}
    along = max(sizes, key=lambda factor: sizes[factor]) if max(sizes.values(), default=0) > 1 else None
    others = [factor for factor in found.factors if factor != along]
    for (estimand, *labels), rows in found.measures.groupby(["estimand", *others], sort=False):
        titles = {measure: f"{estimand}: {LABELS[measure]}" for measure in _shown(rows)}
        charts = [
            trend_chart(rows, measure, along, title, found.level)
            if along
            else lollipop_chart(rows, measure, ["method"], title, found.level)
            for measure, title in titles.items()
        ]
        where = f", at {describe(dict(zip(others, labels, strict=True)))}" if others else ""
        yield Figure(
            f"Each method's estimates of {estimand}{where}. Bars are 95% Monte Carlo intervals.", charts
        )


def _results(found: Findings, worst: pd.Series) -> Iterator[str | Figure | Grid]:
    figures = list(
        itertools.islice((figure for figure in _overview(found) if figure.charts), MAX_FIGURES + 1)
    )
    yield from figures[:MAX_FIGURES]
    if len(figures) > MAX_FIGURES:
        yield f"Only the first {MAX_FIGURES} estimands or settings are drawn; results.csv has them all."
    rows = _matching(found.estimates, worst, [*found.factors, "estimand"]).dropna(
        subset=["low", "high", "truth"]
    )
    zips = [zip_chart(part, str(method), found.level) for method, part in rows.groupby("method", sort=False)]
    if zips:
        yield Figure(
            f"Zip plots of {worst['estimand']}{_at(found, worst)}. Each line is one replication's interval. "
            "For a right method, those that miss lie above the dashed line, and on both sides.",
            zips[:MAX_FIGURES],
        )
    keys = [*found.factors, "estimand", "method"]
    cells = found.measures.groupby(keys, sort=False).ngroup()
    shown, long = found.measures[cells < MAX_ROWS], cells.max() >= 16
    cut = f" (the first {MAX_ROWS} rows)" if cells.max() >= MAX_ROWS else ""
    main = MAIN if shown["truth"].notna().any() else ("mean", *MAIN)
    yield performance_grid(f"Performance{cut}.", shown, keys, main, folded=long)
    yield performance_grid(f"Further measures{cut}.", shown, keys, FURTHER, folded=True)
    if len(found.timings):
        timings = found.timings.drop(columns="mcse").rename(
            columns={"method": "Method", "seconds": "Seconds"}
        )
        yield Grid("Mean run time of one fit.", timings.head(MAX_ROWS), folded=True)
    if len(found.failures):
        yield failure_grid(found.failures, ["part", "method"])


def _warnings(found: Findings) -> Iterator[str]:
    rates = found.of("failure_rate")
    for method, rows in rates[rates["estimate"] > 0.02].groupby("method", sort=False):
        row = rows.loc[rows["estimate"].idxmax()]
        yield (
            f"“{method}” gave no estimate in {row['estimate']:.0%} of replications{_at(found, row)}. "
            "Its measures describe the rest, which may not be typical."
        )


def outcome_of(findings: Sequence[Findings], aims: str = "") -> Outcome:
    """The tables and the report of a study's experiments."""
    sections, answers, keys = [Section("Aims", [aims])] if aims else [], [], list[KeyFigure]()
    for found in findings:
        sentence, brief, figures, worst = _headline(found)
        design = pd.DataFrame(found.design.items(), columns=["Step", "In this study"])
        plan = [Grid("The design, by the steps of ADEMP.", design)] if found.design else []
        if found.title:
            sections.append(Section(found.title, [sentence, *plan, *_results(found, worst)]))
            answers.append(f"{found.title}: {brief}")
            keys.append(KeyFigure(found.title, figures[0].value, f"{figures[0].label}: {figures[0].detail}"))
        else:
            sections += [
                *[Section("Design", plan)] * len(plan),
                Section("Results", list(_results(found, worst))),
            ]
            answers.append(sentence.removesuffix("."))
            keys += figures

    def together(name: str) -> pd.DataFrame:
        if not findings[0].title:
            return getattr(findings[0], name)
        # As objects, so that a factor which another experiment lacks keeps its whole numbers.
        parts = [
            getattr(found, name).astype(dict.fromkeys(found.factors, object)).assign(experiment=found.title)
            for found in findings
        ]
        table = pd.concat(parts, ignore_index=True)
        factors = [factor for found in findings for factor in found.factors]
        return table[list(dict.fromkeys(["experiment", *factors, *table]))]

    tables = {name: together(name) for name in ("estimates", "failures", "timings")}
    return Outcome(
        ". ".join(answers) + ".",
        together("measures"),
        sections,
        keys,
        [test for found in findings for test in found.tests],
        [warning for found in findings for warning in _warnings(found)],
        {name: table for name, table in tables.items() if len(table.columns)},
    )
