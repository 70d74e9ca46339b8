"""Maximum likelihood for the joint model, and for the separate analyses."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from estimators.core.fit import Fit
from estimators.core.optimiser import Bounds, Objective, Optimum, Score, climb, maximise
from estimators.joint.grid import Fineness
from estimators.joint.likelihood import Likelihood
from estimators.joint.problem import Problem
from sim.core.spec import Array
from sim.models.joint.model import JointModel

LADDER = tuple(
    Fineness(*sizes)
    for sizes in [(5, 3, 2), (7, 5, 3), (9, 9, 5), (11, 15, 7), (14, 25, 11), (17, 41, 17), (20, 61, 25)]
)
SETTLED = 0.01
"""The quadrature is fine enough once the next would move no estimate by this many standard errors."""
LEAST_VARIANCE = 1e-9
WORDS = {
    "value": "current value",
    "slope": "slope",
    "cumulative": "cumulative effect",
    "weighted": "recency-weighted cumulative effect",
}


class Search:
    """The problem's coordinates with the root's diagonal squared, so that a zero variance is a bound."""

    def __init__(self, problem: Problem) -> None:
        self.problem, parts = problem, problem.form.parts
        self.squared = np.arange(problem.form.size)[parts.root][::2]
        low, high = problem.limits()
        low[self.squared] = LEAST_VARIANCE
        reach = np.full(len(low), 2.0)
        reach[parts.root], reach[parts.log_sd], reach[parts.log_decay] = 0.3, 0.5, 1
        self.bounds = Bounds(low, high, reach)

    def start(self) -> Array:
        parts, people = self.problem.form.parts, self.problem.sample.histories
        # The share of the marker's variance that lies within people.
        within = people.square.sum() / max(np.sum(people.count[people.count > 0] - 1), 1)
        share = np.clip(within / np.exp(2 * self.problem.origin[parts.log_sd][0]) or 0.5, 0.02, 0.9)
        x = np.zeros(self.problem.form.size)
        x[parts.log_sd] = np.log(0.8 * share) / 2
        x[self.squared] = [1 - share, 0.15 * share][: len(self.squared)]
        return x

    def coordinates(self, x: Array) -> Array:
        roots = x.copy()
        roots[self.squared] = np.sqrt(np.maximum(x[self.squared], 0))
        return roots

    def model(self, x: Array) -> JointModel:
        least = np.isin(np.arange(len(x)), self.squared) & (x <= LEAST_VARIANCE)
        return self.problem.model(self.coordinates(np.where(least, 0, x)))

    def objective(self, fineness: Fineness, around: Array, selected: bool = True) -> Objective:
        problem = self.problem

        def vector(x: Array) -> Array:
            return np.asarray(problem.origin + problem.scaling @ self.coordinates(x))

        likelihood = Likelihood(problem.form, problem.sample, fineness, vector(around), selected)

        def score(x: Array) -> Score:
            chain = problem.scaling.copy()
            chain[:, self.squared] /= 2 * np.sqrt(x[self.squared])
            value, gradient, information = likelihood(vector(x))
            with np.errstate(all="ignore"):
                return Score(value, gradient @ chain, chain.T @ information @ chain)

        return score


class Refined(NamedTuple):
    """The top, the quadrature that found it, and how far the next would move it, in standard errors."""

    optimum: Optimum
    fineness: Fineness
    moved: float


def refine(search: Search) -> Refined:
    """Climb under ever finer quadrature, until the next leaves the top where it is."""
    bounds, x = search.bounds, search.start()
    # A first, rough climb. Far from the top, the selection of late entrants would lead it up a long ridge.
    x, _, curvature, _ = climb(
        search.objective(LADDER[0], x, selected=False), x, bounds, tolerance=3, steps=60
    )
    objective = search.objective(LADDER[0], x)
    reached = objective(x).value if search.problem.sample.entry.any() else -np.inf
    slack = 0.005 * max(1, len(search.problem.sample.exit) / 300)
    for fineness, following in pairwise(LADDER):
        point, last = climb(objective, x, bounds, curvature=curvature, steps=100), following == LADDER[-1]
        finer = search.objective(following, point.x)
        check = finer(point.x)
        if not check.value > reached - 1000 * slack and not last:
            # A coarse grid can understate the chance of living to entry, and the climb went up that error.
            objective = search.objective(following, x)
            reached = objective(x).value
            continue
        x, curvature, reached = point.x, point.curvature, check.value
        free = (x > bounds.low) & (x < bounds.high)
        change = np.nan_to_num(check.gradient - point.score.gradient)[free]
        guess = change @ np.linalg.lstsq(curvature[free][:, free], change, rcond=1e-12)[0]
        if last or (guess < SETTLED**2 and abs(check.value - point.score.value) < slack):
            optimum = maximise(objective, x, bounds, curvature=curvature)
            if not np.array_equal(optimum.x, x):
                x, check = optimum.x, finer(optimum.x)
            moved = float(np.linalg.norm(optimum.axes @ check.gradient))
            if last or moved < SETTLED or not optimum.converged:
                converged = optimum.converged and moved < SETTLED
                return Refined(replace(optimum, value=check.value, converged=converged), fineness, moved)
        objective = finer
    raise AssertionError("the last rung always returns")


def fit_problem(problem: Problem) -> tuple[Fit[JointModel], Refined]:
    search, template = Search(problem), problem.form.template
    refined, people = refine(search), problem.data.people
    features = " and ".join(WORDS[kind] for kind in template.association.kinds)
    name, deaths = template.marker.name, int(people.died.sum())
    notes = [
        f"{deaths:,} death{'s' * (deaths > 1)} and {len(problem.data.rows):,} measurements.",
        *problem.notes,
    ]
    if people.entry.any():
        notes.append("The likelihood is conditioned on each person's survival to entry.")
    if refined.moved >= SETTLED:
        notes.append(f"A finer quadrature would move the estimates by {refined.moved:.2g} standard errors.")
    fit = Fit.at(
        refined.optimum,
        search.model,
        extras=problem.description(),
        title=f"Joint model of survival and the {features} of {name}"
        if features
        else f"Separate analyses of {name} and of survival",
        nobs=len(people),
        left_out=problem.data.left_out,
        notes=tuple(notes),
        tables={"quadrature": pd.DataFrame([refined.fineness._asdict() | {"moved": refined.moved}])},
    )
    return fit, refined


def fit_joint(
    measurements: pd.DataFrame,
    people: pd.DataFrame,
    *,
    marker: str | None = None,
    random: str | None = None,
    hazard: str | None = None,
    association: str | Sequence[str] | None = None,
    decay: float | Literal["estimate"] | None = None,
    weight: Callable[[Array], Any] | Mapping[str, Sequence[float]] | None = None,
    baseline: str | None = None,
    knots: int | Sequence[float] | None = None,
    start: float | None = None,
    like: JointModel | None = None,
) -> Fit[JointModel]:
    """Fit a mixed model for a marker jointly with a proportional hazard of death.

    marker: such as "log(bili) ~ time * drug". By default the only further column of `measurements`, on time.
    random: "time" (the default) for a correlated intercept and slope, or "1" for an intercept.
    hazard: a formula in columns of `people`. By default none.
    association: "value" (the default), "slope", "cumulative", "weighted", a list of them, or "none".
    decay: the rate at which "weighted" forgets, or "estimate". By default 1 / the usual measurement gap.
    weight: instead of `decay`, a function of the lag, or a table of `lags` and `values`.
    baseline: "spline" (the default), "weibull" or "piecewise".
    knots: how many inner knots to put at quantiles of the times of death, or the knots themselves.
    start: when the hazard and the cumulative features begin. By default 0, or a late earliest entry.
    like: a model whose form replaces all these defaults. Its estimates are not used.
    """
    options = {"marker": marker, "random": random, "hazard": hazard, "association": association}
    problem = Problem(
        measurements,
        people,
        like,
        weight,
        decay=decay,
        baseline=baseline,
        knots=knots,
        start=start,
        **options,
    )
    return fit_problem(problem)[0]


def fit_separate(measurements: pd.DataFrame, people: pd.DataFrame, **options: Any) -> Fit[JointModel]:
    """The mixed model alone and survival alone, for the keywords of `fit_joint`.

    They are the joint model without its association, so one fit holds both and is nested in the joint one.
    """
    options.update(association="none", decay=None, weight=None)
    return fit_joint(measurements, people, **options)


def compare_associations(
    measurements: pd.DataFrame,
    people: pd.DataFrame,
    alternatives: Mapping[str, Mapping[str, Any]] | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Rank ways of joining the marker to the hazard by AIC, and test each against the separate analyses.

    `alternatives` maps names to keywords of `fit_joint`, which replace those in `options`.
    """
    fading = {key: options.pop(key, None) for key in ("decay", "weight")}
    if alternatives is None:
        alternatives = {
            name: {"association": name} for name in ("value", "slope", "value + slope", "cumulative")
        }
        alternatives["weighted"] = {"association": "weighted", **fading}
        alternatives["weighted, decay estimated"] = {"association": "weighted", "decay": "estimate"}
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
