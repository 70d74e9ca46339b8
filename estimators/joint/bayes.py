"""The Bayesian fit: an independence sampler on the likelihood with the random effects integrated out."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from estimators.core.fit import Fit, Summary
from estimators.core.optimiser import Bounds, Score, maximise
from estimators.joint.chains import effective_size, r_hat
from estimators.joint.estimator import Refined, Search, fit_problem
from estimators.joint.likelihood import Likelihood
from estimators.joint.problem import Problem
from sim.core.errors import InputError
from sim.core.spec import Array
from sim.core.streams import RngLike, as_streams
from sim.core.uncertainty import Uncertainty
from sim.models.joint.model import JointModel

CHAINS = 4
ROUND = 250
"""Steps of each chain between looks at the diagnostics."""
PILOT = 1000
TAILS = 12
"""The degrees of freedom of the Student proposal."""
MAX_R_HAT = 1.01
MAX_DRAWS = 1_000_000
PRIORS = (
    "Priors, assumed, on standardised coordinates: normal with SD {coefficient:g} for every coefficient and "
    "for the log residual SD; normal with SD {root:g} for the Cholesky factor of the random effects' "
    "covariance (half-normal on its diagonal); normal with SD {decay:g} for an estimated log decay."
)
PRIOR_SD = {"coefficient": 5.0, "root": 2.5, "decay": 1.5}


@dataclass(frozen=True, eq=False, repr=False)
class Posterior:
    """`draws` has a row per chain and step. `model` is their centre, with their covariance."""

    draws: pd.DataFrame
    diagnostics: pd.DataFrame
    acceptance: float
    converged: bool
    priors: str
    model: JointModel
    fit: Fit[JointModel]
    """The maximum-likelihood fit of the same model."""

    def table(self, level: float = 0.95) -> pd.DataFrame:
        """Each parameter's `mean`, `sd`, `median`, credible interval, `r_hat` and `ess`."""
        shares = {"median": 0.5, "low": (1 - level) / 2, "high": (1 + level) / 2}
        columns = {"mean": self.draws.mean(), "sd": self.draws.std()}
        columns |= {name: self.draws.quantile(share) for name, share in shares.items()}
        return pd.DataFrame(columns).join(self.diagnostics).rename_axis("parameter")

    def remarks(self) -> list[str]:
        warning = [] if self.converged else ["THE CHAINS DID NOT CONVERGE. Do not rely on these figures."]
        return [
            *warning,
            f"{CHAINS} chains, {len(self.draws):,} draws, {self.acceptance:.0%} accepted.",
            self.priors,
        ]

    def summary(self) -> Summary:
        table = self.table().rename_axis(None).to_string(float_format="{:.4g}".format)
        return Summary("\n".join([f"{self.fit.title}, Bayesian", "", table, "", *self.remarks()]))

    def __repr__(self) -> str:
        state = "" if self.converged else "; NOT CONVERGED"
        return f"<Posterior: {self.fit.title}; {len(self.draws):,} draws{state}>"


class _Target:
    """The log posterior, in the problem's coordinates with the logarithm of the root's diagonal."""

    def __init__(self, problem: Problem, refined: Refined, prior_scale: float) -> None:
        search, parts = Search(problem), problem.form.parts
        self.problem, self.logged = problem, search.squared
        top = search.coordinates(refined.optimum.x)
        around = problem.origin + problem.scaling @ top
        self.likelihood = Likelihood(problem.form, problem.sample, refined.fineness, around)
        self.prior_sd = np.full(len(top), prior_scale * PRIOR_SD["coefficient"])
        self.prior_sd[parts.root] = prior_scale * PRIOR_SD["root"]
        self.prior_sd[parts.log_decay] = prior_scale * PRIOR_SD["decay"]
        self.bounds = Bounds(*problem.limits(), reach=1)
        self.start = top
        self.start[self.logged] = np.log(np.maximum(top[self.logged], 0.02))

    def coordinates(self, x: Array) -> Array:
        coordinates = x.copy()
        coordinates[self.logged] = np.exp(x[self.logged])
        return coordinates

    def vector(self, x: Array) -> Array:
        return np.asarray(self.problem.origin + self.problem.scaling @ self.coordinates(x))

    def __call__(self, x: Array, scored: bool = True) -> Score:
        value, gradient, information = self.likelihood(self.vector(x), scored)
        coordinates, stretch, jacobian = self.coordinates(x), np.ones(len(x)), np.zeros(len(x))
        stretch[self.logged], jacobian[self.logged] = coordinates[self.logged], 1
        chain, prior = self.problem.scaling * stretch, coordinates / self.prior_sd
        return Score(
            value - prior @ prior / 2 + jacobian @ x,
            gradient @ chain - prior * stretch / self.prior_sd + jacobian,
            chain.T @ information @ chain + np.diag((stretch / self.prior_sd) ** 2 + jacobian),
        )

    def propose(
        self, centre: Array, axes: Array, count: int, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Student proposals, and the log of each one's posterior density over its proposal density."""
        steps = rng.normal(size=(count, len(axes))) / np.sqrt(rng.chisquare(TAILS, (count, 1)) / TAILS)
        points = centre + steps @ axes
        inside = np.all((points >= self.bounds.low) & (points <= self.bounds.high), axis=1)
        values = np.full(count, -np.inf)
        values[inside] = [self(x, scored=False).value for x in points[inside]]
        values[~np.isfinite(values)] = -np.inf
        return points, values + (TAILS + len(axes)) / 2 * np.log1p((steps**2).sum(axis=1) / TAILS)


def _adapted(centre: Array, axes: Array, points: Array, log_weights: Array) -> tuple[Array, Array]:
    """The proposal moved towards the pilot's weighted moments, as far as their precision warrants."""
    weights = np.exp(log_weights - log_weights.max())
    weights /= weights.sum()
    trust = 1 / (1 + 4 * len(centre) * (weights @ weights))
    mean = weights @ points
    covariance = trust * (points - mean).T * weights @ (points - mean) + (1 - trust) * axes.T @ axes
    return centre + trust * (mean - centre), np.linalg.cholesky(covariance).T


def metropolis(log_weights: Array, rng: np.random.Generator) -> Array:
    """For each step of a chain, which of its proposals it is at."""
    places = np.zeros(len(log_weights), dtype=int)
    for step, luck in enumerate(rng.exponential(size=len(places) - 1), 1):
        accepted = log_weights[step] + luck > log_weights[places[step - 1]]
        places[step] = step if accepted else places[step - 1]
    return places


def fit_joint_bayes(
    measurements: pd.DataFrame,
    people: pd.DataFrame,
    *,
    ess: int = 1000,
    max_draws: int = 60_000,
    prior_scale: float = 1,
    rng: RngLike = None,
    **options: Any,
) -> Posterior:
    """The posterior of the model that `fit_joint` would fit with the same keywords.

    The chains run until every parameter has R-hat under 1.01 and an effective sample size of `ess`, or
    until `max_draws`. `prior_scale` multiplies the SD of every prior.
    """
    if not (0 < ess <= max_draws <= MAX_DRAWS and 0 < prior_scale < np.inf):
        raise InputError(f"Give 0 < `ess` <= `max_draws` <= {MAX_DRAWS:,}, and a positive `prior_scale`.")
    problem, streams = Problem(measurements, people, **options), as_streams(rng).within("joint", "posterior")
    fit, refined = fit_problem(problem)
    target, form = _Target(problem, refined, prior_scale), problem.form
    mode = maximise(target, target.start, target.bounds)
    axes = np.vstack([mode.axes, mode.flat, np.diag(0.1 * mode.at_bound)[mode.at_bound]])
    centre, axes = _adapted(mode.x, axes, *target.propose(mode.x, axes, PILOT, streams("pilot")))
    points, log_weights = np.empty((CHAINS, 0, form.size)), np.empty((CHAINS, 0))
    values, warm_up, converged = points, ROUND // 5, False
    while not converged and log_weights.size < max_draws:
        done = log_weights.shape[1]
        steps = min(max(ROUND, done // 4), max(-(-max_draws // CHAINS) - done, 2 * warm_up))
        proposed, logs = target.propose(centre, axes, CHAINS * steps, streams("proposals", done))
        natural = np.zeros_like(proposed)
        natural[logs > -np.inf] = [form.parameters(target.vector(x)) for x in proposed[logs > -np.inf]]
        points, values, log_weights = (
            np.concatenate([old, new.reshape(CHAINS, steps, *new.shape[1:])], axis=1)
            for old, new in ((points, proposed), (values, natural), (log_weights, logs))
        )
        walks = [metropolis(row, streams("accept", chain)) for chain, row in enumerate(log_weights)]
        places = np.array(walks)[:, warm_up:]
        chains = np.take_along_axis(values, places[..., None], axis=1)
        diagnostics = pd.DataFrame(
            [(r_hat(one), effective_size(one)) for one in np.moveaxis(chains, -1, 0)],
            fit.params.index,
            ["r_hat", "ess"],
        )
        converged = bool(diagnostics["r_hat"].max() < MAX_R_HAT and diagnostics["ess"].min() >= ess)
    index = pd.MultiIndex.from_product(map(range, places.shape), names=["chain", "draw"])
    draws = pd.DataFrame(chains.reshape(-1, form.size), index, fit.params.index)
    middle = np.take_along_axis(points, places[..., None], axis=1).mean(axis=(0, 1))
    uncertainty = Uncertainty(names=tuple(draws), covariance=draws.cov().to_numpy().tolist())
    return Posterior(
        draws,
        diagnostics,
        acceptance=float(np.mean(np.diff(places) != 0)),
        converged=converged and refined.optimum.converged,
        priors=PRIORS.format(**{name: prior_scale * sd for name, sd in PRIOR_SD.items()}),
        model=problem.model(target.coordinates(middle)).replace(
            uncertainty=uncertainty, **problem.description()
        ),
        fit=fit,
    )
