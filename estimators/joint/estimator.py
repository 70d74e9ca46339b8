"""Maximum likelihood for the joint model, and for the separate analyses."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd

from estimators.core.fit import Fit
from estimators.joint.description import describe
from estimators.joint.misfit import negative_counts, overdispersion, uninformative_markers
from estimators.joint.problem import JointProblem
from estimators.joint.refinement import SETTLED, Refined, WorkingSpace, refine
from sim.core.clock import Clock
from sim.core.errors import plural
from sim.core.spec import Array
from sim.models.joint.model import DEATH, JointModel

FEATURES = {
    "value": "current value",
    "slope": "slope",
    "cumulative": "cumulative effect",
    "weighted": "recency-weighted cumulative effect",
}


def _title(model: JointModel) -> str:
    markers = " and ".join(model.all_markers)
    events = "survival" if list(model.all_causes) == [DEATH] else f"the risks of {' and '.join(model.causes)}"
    kinds = dict.fromkeys(association.kind for association in model.associations().values())
    if not kinds:
        return f"Separate analyses of {markers} and of {events}"
    return f"Joint model of {events} and the {' and '.join(FEATURES[kind] for kind in kinds)} of {markers}"


def _notes(problem: JointProblem) -> tuple[str, ...]:
    chosen = problem.specification
    events = np.bincount(chosen.cause[chosen.cause >= 0], minlength=len(chosen.causes))
    if chosen.causes == [DEATH]:
        counted = f"{events[0]:,} {plural('death', events[0])}"
    else:
        counted = ", ".join(
            f"{n:,} events of '{name}'" for name, n in zip(chosen.causes, events, strict=True)
        )
    measurements = sum(len(readings.time) for readings in problem.data.readings.values())
    notes = [f"{counted} and {measurements:,} measurements.", *chosen.notes]
    if problem.sample.entry.any():
        notes.append("The likelihood is conditioned on each person's survival to entry.")
    return tuple(dict.fromkeys(notes))


def _quadrature_table(refined: Refined, effects: int) -> pd.DataFrame:
    fineness = refined.fineness
    row = {
        "order": fineness.order,
        "across": fineness.across,
        "along": fineness.along,
        "moved": refined.moved,
    }
    return pd.DataFrame([row | {"nodes": fineness.nodes(effects), "by_axis": fineness.sizes(effects)}])


def fit_problem(problem: JointProblem, clock: Clock | None = None) -> tuple[Fit[JointModel], Refined]:
    """The maximum-likelihood fit, and the search that found it."""
    space = WorkingSpace(problem)
    refined = refine(space)
    fit = Fit.at(
        refined.optimum,
        space.model,
        parameters=space.parameters,
        extras=describe(problem),
        title=_title(problem.form.template),
        nobs=len(problem.data.people),
        left_out=problem.data.left_out,
        notes=_notes(problem),
        tables={"quadrature": _quadrature_table(refined, problem.form.layout.effects)},
    )
    warnings = [*negative_counts(problem, fit.model), *overdispersion(problem, fit.model)]
    warnings += uninformative_markers(fit)
    if refined.moved >= SETTLED:
        warnings.append(
            f"A finer quadrature would move the estimates by {refined.moved:.2g} standard errors."
        )
    return fit.with_warnings(*warnings).with_clock(clock), refined


def fit_joint(
    measurements: pd.DataFrame,
    people: pd.DataFrame,
    *,
    marker: str | Sequence[str] | None = None,
    family: str | Mapping[str, str] | None = None,
    offset: str | Mapping[str, str] | None = None,
    random: str | Mapping[str, str] | None = None,
    hazard: str | Mapping[str, str] | None = None,
    association: str | Sequence[str] | Mapping[str, Any] | None = None,
    decay: float | Literal["estimate"] | None = None,
    weight: Callable[[Array], Any] | Mapping[str, Sequence[float]] | None = None,
    baseline: str | Mapping[str, str] | None = None,
    knots: int | Sequence[float] | Mapping[str, Any] | None = None,
    strata: str | None = None,
    start: float | None = None,
    like: JointModel | None = None,
    clock: Clock | None = None,
) -> Fit[JointModel]:
    """Fit mixed models for markers jointly with the proportional hazards of death or of competing events.

    An option of markers or of causes takes one value for all, or a dict by name.

    measurements: `id`, `time`, the markers, and any covariate of the hazards that changes with time.
    people: `id`, `exit`, `died` or `cause`, and optionally `entry` and covariates.
    marker: such as "log(bili) ~ time * drug", or a list. By default the only further column, on time.
    family: "normal", "bernoulli", "poisson", "negative_binomial", or "zero_inflated_" before a count's.
    offset: such as "log(years)", for a count's exposure. A formula may have `offset(log(years))` instead.
    random: "time" (the default) for a correlated intercept and slope, or "1" for an intercept.
    hazard: a formula in covariates. By default none.
    association: "value" (the default), "slope", "cumulative", "weighted", a list of them, or "none".
    decay: the rate at which "weighted" forgets, or "estimate". By default 1 / the usual measurement gap.
    weight: instead of `decay`, a function of the lag, or a table of `lags` and `values`.
    baseline: "spline" (the default), "weibull" or "piecewise".
    knots: how many inner knots to put at quantiles of a cause's times of events, or the knots themselves.
    strata: a covariate whose levels each have their own baseline.
    start: when the hazards and the cumulative features begin. By default 0, or a late earliest entry.
    like: a model whose form replaces all these defaults. Its estimates are not used.
    clock: what the times count, which the fitted model keeps.
    """
    problem = JointProblem(
        measurements,
        people,
        like,
        weight,
        marker=marker,
        family=family,
        offset=offset,
        random=random,
        hazard=hazard,
        association=association,
        decay=decay,
        baseline=baseline,
        knots=knots,
        strata=strata,
        start=start,
    )
    return fit_problem(problem, clock)[0]


def fit_separate(measurements: pd.DataFrame, people: pd.DataFrame, **options: Any) -> Fit[JointModel]:
    """The mixed models alone and survival alone. The arguments are those of `fit_joint`.

    They are the joint model without its associations, so one fit holds both and is nested in the joint one.
    """
    options.update(association="none", decay=None, weight=None)
    return fit_joint(measurements, people, **options)


def compare_associations(
    measurements: pd.DataFrame,
    people: pd.DataFrame,
    alternatives: Mapping[str, Mapping[str, Any]] | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Rank ways of joining the markers to the hazards by AIC, and test each against the separate analyses.

    measurements, people, options: as for `fit_joint`.
    alternatives: by name, keywords of `fit_joint` that replace those in `options`. By default each feature.
    """
    fading = {key: options.pop(key, None) for key in ("decay", "weight")}
    if alternatives is None:
        alternatives = {
            **{name: {"association": name} for name in ("value", "slope", "value + slope", "cumulative")},
            "weighted": {"association": "weighted", **fading},
            "weighted, decay estimated": {"association": "weighted", "decay": "estimate"},
        }
    separate = fit_separate(measurements, people, **options)
    rows = {"none": (separate.df_model, separate.llf, separate.aic, np.nan, separate.converged)}
    for name, changes in alternatives.items():
        fit = fit_joint(measurements, people, **{**options, **changes})
        nested = fit.converged and fit.nobs == separate.nobs and fit.df_model > separate.df_model
        p_value = fit.compare_lr_test(separate)[1] if nested and fit.llf > separate.llf - 0.005 else np.nan
        rows[name] = (fit.df_model, fit.llf, fit.aic, p_value, fit.converged)
    table = pd.DataFrame(rows.values(), rows.keys(), ["parameters", "llf", "aic", "p_value", "converged"])
    table.insert(3, "delta_aic", table["aic"] - table["aic"].min())
    return table.sort_values("aic").rename_axis("association")
