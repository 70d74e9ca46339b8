"""The Bayesian fit: an independence sampler on the likelihood with the random effects integrated out."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from estimators.core.fit import Fit, Summary
from estimators.core.optimiser import Bounds, Score, maximise
from estimators.joint.chains import diagnose
from estimators.joint.description import describe
from estimators.joint.estimator import fit_problem
from estimators.joint.likelihood import JointLikelihood
from estimators.joint.problem import JointProblem
from estimators.joint.refinement import Refined, WorkingSpace
from sim.core.clock import Clock
from sim.core.errors import InputError
from sim.core.spec import Array
from sim.core.streams import RngLike, Streams, as_streams
from sim.core.uncertainty import Uncertainty
from sim.models.joint.model import JointModel

CHAINS = 4
ROUND = 250
"""Steps of each chain between looks at the diagnostics."""
WARM_UP = 50
PILOT = 1000
TAILS = 12
"""The degrees of freedom of the Student proposal."""
MAX_R_HAT = 1.01
MAX_DRAWS = 1_000_000
CHAINS_FAILED = "THE CHAINS DID NOT CONVERGE. Do not rely on these figures."
PRIORS = (
    "Priors, assumed, on standardised coordinates: normal with SD {coefficient:g} for every coefficient and "
    "for a log residual SD; normal with SD {root:g} for the Cholesky factor of the random effects' "
    "covariance (half-normal on its diagonal); normal with SD {shape:g} for an estimated log decay, "
    "a log size, and the log odds of an extra zero."
)
PRIOR_SD = {"coefficient": 5.0, "root": 2.5, "shape": 1.5}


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
        """Each parameter's `mean`, `sd`, `median`, credible interval at `level`, `r_hat` and `ess`."""
        shares = {"median": 0.5, "low": (1 - level) / 2, "high": (1 + level) / 2}
        columns = {"mean": self.draws.mean(), "sd": self.draws.std()}
        columns |= {name: self.draws.quantile(share) for name, share in shares.items()}
        return pd.DataFrame(columns).join(self.diagnostics).rename_axis("parameter")

    def remarks(self) -> list[str]:
        """All that a reader of the posterior should be told."""
        sampling = f"{CHAINS} chains, {len(self.draws):,} draws, {self.acceptance:.0%} accepted."
        return [*self.model.warnings, sampling, self.priors]

    def summary(self) -> Summary:
        """The posterior as text."""
        table = self.table().rename_axis(None).to_string(float_format="{:.4g}".format)
        return Summary("\n".join([f"{self.fit.title}, Bayesian", "", table, "", *self.remarks()]))

    def __repr__(self) -> str:
        state = "" if self.converged else "; NOT CONVERGED"
        return f"<Posterior: {self.fit.title}; {len(self.draws):,} draws{state}>"


class _LogPosterior:
    """The log posterior density, in the problem's coordinates with the logarithm of the root's diagonal."""

    def __init__(self, problem: JointProblem, refined: Refined, prior_scale: float) -> None:
        form = problem.form
        self.problem = problem
        self.logged = form.diagonal
        maximum = WorkingSpace(problem).coordinates(refined.optimum.x)
        self.likelihood = JointLikelihood(form, problem.sample, refined.fineness, problem.vector(maximum))
        self.prior_sd = np.full(form.size, PRIOR_SD["coefficient"])
        self.prior_sd[form.root] = PRIOR_SD["root"]
        self.prior_sd[[position for position, key in form.dispersions() if key != "sd"]] = PRIOR_SD["shape"]
        for part in form.associations:
            self.prior_sd[part.log_decay] = PRIOR_SD["shape"]
        self.prior_sd *= prior_scale
        self.bounds = Bounds(*problem.limits(), reach=1)
        # A column of the root may change sign without changing the covariance.
        signs = np.ones(form.layout.effects)
        signs[form.root_columns[form.diagonal - form.root.start]] = np.copysign(1, maximum[form.diagonal])
        self.start = maximum.copy()
        self.start[form.root] *= signs[form.root_columns]
        self.start[self.logged] = np.log(np.maximum(self.start[self.logged], 0.02))

    def coordinates(self, x: Array) -> Array:
        coordinates = x.copy()
        coordinates[self.logged] = np.exp(x[self.logged])
        return coordinates

    def parameters(self, x: Array) -> Array:
        return self.problem.form.parameters(self.problem.vector(self.coordinates(x)))

    def __call__(self, x: Array, scored: bool = True) -> Score:
        coordinates = self.coordinates(x)
        value, gradient, information = self.likelihood(self.problem.vector(coordinates), scored)
        is_logged = np.zeros(len(x))
        is_logged[self.logged] = 1
        stretch = np.where(is_logged, coordinates, 1)
        chain = self.problem.scaling * stretch
        prior = coordinates / self.prior_sd
        return Score(
            value - prior @ prior / 2 + is_logged @ x,
            gradient @ chain - prior * stretch / self.prior_sd + is_logged,
            chain.T @ information @ chain + np.diag((stretch / self.prior_sd) ** 2 + is_logged),
        )


class _Sampler:
    """Chains that propose from one Student law, and keep every proposal."""

    def __init__(self, target: _LogPosterior, streams: Streams) -> None:
        self.target = target
        self.streams = streams
        mode = maximise(target, target.start, target.bounds)
        self.centre = mode.x
        self.axes = np.vstack([mode.axes, mode.flat, np.diag(0.1 * mode.at_bound)[mode.at_bound]])
        self._adapt(*self._propose(PILOT, streams("pilot")))
        self.points = np.empty((CHAINS, 0, len(mode.x)))
        self.parameters = np.empty_like(self.points)
        self.log_weights = np.empty((CHAINS, 0))

    def _propose(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Proposals, and the log of each one's posterior density over its proposal density."""
        size = len(self.axes)
        steps = rng.normal(size=(count, size)) / np.sqrt(rng.chisquare(TAILS, (count, 1)) / TAILS)
        points = self.centre + steps @ self.axes
        inside = np.all((points >= self.target.bounds.low) & (points <= self.target.bounds.high), axis=1)
        values = np.full(count, -np.inf)
        values[inside] = [self.target(x, scored=False).value for x in points[inside]]
        values[~np.isfinite(values)] = -np.inf
        return points, values + (TAILS + size) / 2 * np.log1p((steps**2).sum(axis=1) / TAILS)

    def _adapt(self, points: Array, log_weights: Array) -> None:
        """Move the proposal towards the points' weighted moments, as far as their precision warrants."""
        weights = np.exp(log_weights - log_weights.max())
        weights /= weights.sum()
        trust = 1 / (1 + 4 * len(self.centre) * (weights @ weights))
        mean = weights @ points
        covariance = (
            trust * (points - mean).T * weights @ (points - mean) + (1 - trust) * self.axes.T @ self.axes
        )
        self.centre = self.centre + trust * (mean - self.centre)
        self.axes = np.linalg.cholesky(covariance).T

    @property
    def steps(self) -> int:
        return int(self.log_weights.shape[1])

    def extend(self, steps: int) -> Array:
        """Lengthen each chain. For each step after the warm-up, give which of its proposals it is at."""
        points, log_weights = self._propose(CHAINS * steps, self.streams("proposals", self.steps))
        possible = log_weights > -np.inf
        parameters = np.zeros_like(points)
        parameters[possible] = [self.target.parameters(x) for x in points[possible]]
        self.points = np.concatenate([self.points, points.reshape(CHAINS, steps, -1)], axis=1)
        self.parameters = np.concatenate([self.parameters, parameters.reshape(CHAINS, steps, -1)], axis=1)
        self.log_weights = np.hstack([self.log_weights, log_weights.reshape(CHAINS, steps)])
        walks = [metropolis(row, self.streams("accept", chain)) for chain, row in enumerate(self.log_weights)]
        return np.array(walks)[:, WARM_UP:]


def metropolis(log_weights: Array, rng: np.random.Generator) -> Array:
    """For each step of a chain, which of its proposals it is at."""
    places = np.zeros(len(log_weights), dtype=int)
    for step, minus_log_uniform in enumerate(rng.exponential(size=len(places) - 1), 1):
        accepted = log_weights[step] + minus_log_uniform > log_weights[places[step - 1]]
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
    clock: Clock | None = None,
    **options: Any,
) -> Posterior:
    """The posterior of the model that `fit_joint` would fit.

    measurements, people, clock, options: as for `fit_joint`.
    ess: the chains run until every parameter has this effective sample size, and R-hat under 1.01.
    max_draws: or until they have this many draws, and then they have not converged.
    prior_scale: multiplies the SD of every prior.
    rng: a seed, a generator or streams.
    """
    if not (0 < ess <= max_draws <= MAX_DRAWS and 0 < prior_scale < np.inf):
        remedy = f"Give 0 < `ess` <= `max_draws` <= {MAX_DRAWS:,}, and a positive `prior_scale`."
        raise InputError("A setting of the chains is out of range.", remedy)
    problem = JointProblem(measurements, people, **options)
    fit, refined = fit_problem(problem, clock)
    target = _LogPosterior(problem, refined, prior_scale)
    sampler = _Sampler(target, as_streams(rng).within("joint", "posterior"))
    converged = False
    while not converged and CHAINS * sampler.steps < max_draws:
        allowed = max(math.ceil(max_draws / CHAINS) - sampler.steps, 2 * WARM_UP)
        places = sampler.extend(min(max(ROUND, sampler.steps // 4), allowed))
        chains = np.take_along_axis(sampler.parameters, places[..., None], axis=1)
        diagnostics = diagnose(chains).set_axis(fit.params.index)
        converged = bool(diagnostics["r_hat"].max() < MAX_R_HAT and diagnostics["ess"].min() >= ess)
    converged = converged and refined.optimum.converged
    index = pd.MultiIndex.from_product(map(range, places.shape), names=["chain", "draw"])
    draws = pd.DataFrame(chains.reshape(-1, problem.form.size), index, fit.params.index)
    middle = np.take_along_axis(sampler.points, places[..., None], axis=1).mean(axis=(0, 1))
    model = problem.form.model(target.parameters(middle)).replace(
        uncertainty=Uncertainty(names=tuple(draws), covariance=draws.cov().to_numpy().tolist()),
        warnings=fit.warnings if converged else (CHAINS_FAILED, *fit.warnings),
        clock=clock,
        **describe(problem),
    )
    priors = PRIORS.format(**{name: prior_scale * sd for name, sd in PRIOR_SD.items()})
    return Posterior(draws, diagnostics, float(np.mean(np.diff(places) != 0)), converged, priors, model, fit)
