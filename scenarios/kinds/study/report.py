"""A study's report: its aims, data, estimands, methods and performance measures (ADEMP), then its results."""

import inspect
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from scenarios.checks.measures import BUILT_IN
from scenarios.execution.software import Software, in_words, software
from scenarios.kinds.study import charts
from scenarios.kinds.study.experiment import Method, StudyExperiment
from scenarios.report.numbers import number, percent, span
from scenarios.report.outcome import Figure, Grid, KeyFigure, Outcome, Section
from scenarios.report.paper import USUAL, as_latex, as_markdown, paper_table
from scenarios.report.performance import failure_grid, performance_grid
from scenarios.report.prose import Prose
from scenarios.studies.design import StudyDesign
from scenarios.studies.grid import as_changes, describe, name_of
from scenarios.studies.precision import ReplicationRule
from scenarios.studies.results import ExperimentResults, combined, coverage_margin
from sim.core.errors import Option

MAX_FIGURES = 6
MAX_ROWS = 400
MAX_UNFOLDED_ROWS = 16
MAIN = (
    "bias", "relative_bias", "empirical_se", "model_se", "coverage", "rejection_rate", "failure_rate",
    "no_interval_rate",
)  # fmt: skip
FURTHER = (
    "mean", "mse", "model_se_error", "bias_eliminated_coverage", "interval_width", "power",
    "relative_precision",
)  # fmt: skip

prose = Prose(__file__)


def _function_in_words(function: Any) -> str:
    """The first line of its docstring, or else its name."""
    docstring = inspect.getdoc(function) if inspect.isfunction(function) else None
    return docstring.splitlines()[0].rstrip(".") if docstring else f"the function {name_of(function)}"


def _method_in_words(method: Any) -> str:
    if not isinstance(method, Method):
        return _function_in_words(method)
    return method.description.rstrip(".") or prose(
        "estimator", options=describe(method.fit), drop=method.drop
    )


def _source_in_words(experiment: StudyExperiment) -> str:
    if experiment.base is None:
        return _function_in_words(experiment.generate)
    changes = {key: value for key, value in as_changes(experiment.base).items() if np.isscalar(value)}
    preset = changes.pop("preset", None)
    if not preset:
        return str(changes.get("description", "")).rstrip(". \n") or prose("own_base")
    # A file's path is left out of the report.
    names_a_file = "file" in describe(changes)
    return prose("preset", name=preset, changes="" if names_a_file else describe(changes))


def _estimand_in_words(name: str, lowest: float, highest: float) -> str:
    if math.isnan(lowest):
        return name
    if number(lowest, ".4g") == number(highest, ".4g"):
        return f"{name} ({number(lowest, '.4g')})"
    return f"{name} ({span(lowest, highest, '.4g')})"


def design_grid(experiment: StudyExperiment, design: StudyDesign, replications: Sequence[int]) -> Grid:
    """The design in words, under the five headings of ADEMP."""
    estimands = [_estimand_in_words(name, *ends) for name, ends in design.truth_ranges().items()]
    has_truth = any(setting.known_estimands() for setting in design.settings)
    methods = {name: _method_in_words(method) for name, method in experiment.compared().items()}
    source = _source_in_words(experiment)
    fewest, most = min(replications), max(replications)
    margin = coverage_margin(fewest, design.level)
    steps = {
        "Aims": experiment.aims or prose("aims"),
        "Data": prose("data", fewest=fewest, most=most, source=source, levels=design.levels()),
        "Estimands": prose("estimands", names=estimands, has_truth=has_truth),
        "Methods": prose("methods", descriptions=methods),
        "Performance": prose(
            "performance", has_truth=has_truth, level=f"{100 * design.level:g}%", margin=margin
        ),
    }
    table = pd.DataFrame(steps.items(), columns=["Step", "In this study"])
    return Grid("The design, by the steps of ADEMP.", table)


class _StudyHeadline(NamedTuple):
    """What stands out in an experiment, and the `row` of its measures where it does."""

    sentence: str
    brief: str
    key_figures: list[KeyFigure]
    row: pd.Series


def _setting_of(results: ExperimentResults, row: pd.Series) -> str:
    return describe({factor: row[factor] for factor in results.factors})


def _rejections_headline(results: ExperimentResults) -> _StudyHeadline:
    rates = results.of("rejection_rate")
    first = rates.iloc[0]
    each = [prose("rate_of", row=row) for row in results.beside(rates, first).itertuples()]
    sentence = prose("rejections", setting=_setting_of(results, first), each=each)
    key_figure = KeyFigure("Rejection rate", percent(first["estimate"]), str(first["method"]))
    return _StudyHeadline(sentence, prose("rejections_brief", each=each), [key_figure], first)


def _means_headline(results: ExperimentResults) -> _StudyHeadline:
    """With no truth, the methods' mean estimates of the first estimand, or else their rejection rates."""
    means = results.varying().query("measure == 'mean'").dropna(subset="estimate")
    if means.empty:
        return _rejections_headline(results)
    first = means.iloc[0]
    each = [prose("mean_of", row=row) for row in results.beside(means, first).itertuples()]
    sentence = prose("means", estimand=first["estimand"], setting=_setting_of(results, first), each=each)
    key_figure = KeyFigure(f"Mean {first['estimand']}", number(first["estimate"]), str(first["method"]))
    return _StudyHeadline(
        sentence, prose("means_brief", estimand=first["estimand"], each=each), [key_figure], first
    )


def _bias_in_words(row: pd.Series) -> str:
    if row["measure"] == "bias":
        return number(row["estimate"], "+.3g")
    return number(row["estimate"], "+,.0%" if abs(row["estimate"]) >= 0.1 else "+,.1%")


def _method_and_estimand(row: pd.Series) -> str:
    return f"{row['method']}, {row['estimand']}"


def _headline(results: ExperimentResults) -> _StudyHeadline:
    biases = results.of("bias").dropna(subset="estimate")
    if biases.empty:
        return _means_headline(results)

    lowest = results.lowest_coverage()
    coverage_figures = []
    if lowest is not None:
        label = f"Lowest coverage of {percent(results.level, 0)} intervals"
        coverage_figures.append(KeyFigure(label, percent(lowest["estimate"]), _method_and_estimand(lowest)))

    largest = results.largest_bias()
    if largest is None:
        row = biases.iloc[0] if lowest is None else lowest
        sentence = prose("no_bias", lowest=lowest, setting=_setting_of(results, row))
        key_figure = KeyFigure("Bias", "None seen", "beyond Monte Carlo error")
        return _StudyHeadline(sentence, "no bias seen", [key_figure, *coverage_figures], row)

    size = _bias_in_words(largest)
    coverage = None if math.isnan(largest["coverage"]) else largest["coverage"]
    sentence = prose("bias", row=largest, size=size, setting=_setting_of(results, largest), coverage=coverage)
    key_figure = KeyFigure("Largest bias", size, _method_and_estimand(largest))
    return _StudyHeadline(sentence, f"a bias of up to {size}", [key_figure, *coverage_figures], largest)


def _figures(results: ExperimentResults, worst: pd.Series) -> Iterator[str | Figure]:
    looped = charts.is_large(results)
    overviews = list(
        itertools.islice((charts.loops if looped else charts.overviews)(results), MAX_FIGURES + 1)
    )
    for estimand, labels, panels in overviews[:MAX_FIGURES]:
        if looped:
            yield Figure(prose("loop_caption", estimand=estimand), panels)
        else:
            yield Figure(prose("overview_caption", estimand=estimand, setting=describe(labels)), panels)
    if len(overviews) > MAX_FIGURES:
        yield prose("not_all_drawn", drawn=MAX_FIGURES)
    zip_plots = charts.zip_plots(results, worst)
    if zip_plots:
        caption = prose("zip_caption", estimand=worst["estimand"], setting=_setting_of(results, worst))
        yield Figure(caption, zip_plots[:MAX_FIGURES])


def _own_measures(measures: pd.DataFrame) -> list[str]:
    return [name for name in measures["measure"].unique() if name not in BUILT_IN]


def _paper_files(measures: pd.DataFrame) -> dict[str, str]:
    first = ("mean",) if measures["truth"].isna().any() else ()
    table = paper_table(measures, (*first, *USUAL, *_own_measures(measures)))
    return {"performance.tex": as_latex(table), "performance.md": as_markdown(table)}


def unmet_targets(experiments: Sequence[ExperimentResults], rule: ReplicationRule) -> Iterator[str]:
    """A warning for each target that no measure bears on, or that the most replications did not meet."""
    for results in experiments:
        shortfall = rule.shortfall(results.measures)
        rows = results.measures.loc[shortfall.index]
        for name, target in rule.targets.items():
            ratios = shortfall[rows["measure"] == name]
            if ratios.empty:
                yield prose("idle_target", measure=name)
            elif ratios.max() > 1:
                row = rows.loc[ratios.idxmax()]
                where = _setting_of(results, row)
                mcse = target * ratios.max()
                yield prose("unmet_target", row=row, setting=where, mcse=mcse, target=target)


def provenance_warnings(made_by: Sequence[Software], unsure: Sequence[str]) -> list[str]:
    """What made a stored study's replications, and which of its keys could not be compared."""
    others = [in_words(versions) for versions in made_by if versions != software()]
    if software() in made_by:
        return [prose("extended", makers=others, today=in_words(software()))]
    return [prose("as_stored", makers=others, unsure=unsure, option=Option("overwrite", True))]


def _tables(results: ExperimentResults) -> Iterator[str | Grid]:
    keys = [*results.factors, "estimand", "method"]
    table_rows = results.measures.groupby(keys, sort=False)
    shown = results.measures[table_rows.ngroup() < MAX_ROWS]
    cut = f" (the first {MAX_ROWS} rows)" if table_rows.ngroups > MAX_ROWS else ""
    main: Sequence[str] = MAIN if shown["truth"].notna().any() else ("mean", *MAIN)
    main = (*main, *_own_measures(shown))
    yield performance_grid(f"Performance{cut}.", shown, keys, main, table_rows.ngroups > MAX_UNFOLDED_ROWS)
    yield performance_grid(f"Further measures{cut}.", shown, keys, FURTHER, folded=True)
    yield prose("paper_files")
    if len(results.timings):
        timings = results.timings.drop(columns="mcse").rename(
            columns={"method": "Method", "seconds": "Seconds"}
        )
        yield Grid("Mean run time of one fit.", timings.head(MAX_ROWS), folded=True)
    if len(results.failures):
        yield failure_grid(results.failures, ["part", "method"])


def outcome_of(
    experiments: Sequence[ExperimentResults], plans: Mapping[str, Grid], aims: str = ""
) -> Outcome:
    """The tables and the report of a study. `plans` has each experiment's `design_grid`, by its title."""
    sections = [Section("Aims", [aims])] if aims else []
    answers = []
    key_figures = []
    warnings = []
    for results in experiments:
        title = results.title
        headline = _headline(results)
        blocks: list[str | Figure | Grid] = [*_figures(results, headline.row), *_tables(results)]
        if title:
            sections.append(Section(title, [headline.sentence, plans[title], *blocks]))
            answers.append(f"{title}: {headline.brief}.")
            first = headline.key_figures[0]
            key_figures.append(KeyFigure(title, first.value, f"{first.label}: {first.detail}"))
        else:
            if plans:
                sections.append(Section("Design", [plans[title]]))
            sections.append(Section("Results", blocks))
            answers.append(headline.sentence)
            key_figures.extend(headline.key_figures)
        several = results.measures["estimand"].nunique() > 1
        for row in results.frequent_failures():
            warnings.append(
                prose("often_failed", row=row, setting=_setting_of(results, row), several=several)
            )
        for method, (low, high) in results.unread_intervals.items():
            warnings.append(prose("unread_interval", method=method, low=low, high=high))

    measures = combined(experiments, "measures")
    tables = {name: combined(experiments, name) for name in ("estimates", "failures", "timings")}
    return Outcome(
        answer=" ".join(answers),
        results=measures,
        sections=sections,
        key_figures=key_figures,
        tests=[check for results in experiments for check in results.checks],
        warnings=warnings,
        tables={name: table for name, table in tables.items() if len(table.columns)},
        files=_paper_files(measures),
    )
