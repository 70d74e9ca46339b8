"""The log-likelihood of a mixture of scaled laws with exits, and each stay's score, compiled.

The chance of a record is a difference of the survival function S, or of its integral R, over the record's
window. A family supplies only its density and the smaller of its two tails, from which those follow without
cancellation. A new family needs those two functions, and an entry in `FAMILY_KERNELS`.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from estimators.core.stay_observations import ENDED, RAMP, Observations
from sim.core.compiling import inline, kernel
from sim.core.spec import Array
from sim.models.stays.families import FamilyName

LOGNORMAL, GAMMA, LOG_LOGISTIC = range(3)
# The columns of a component's parameters. An exit's are its log odds, and then its effects.
LOCATION, LOG_SHAPE, LOG_WEIGHT, EFFECTS = range(4)
# A component's constants: its shape, its mean at scale 1, that mean's derivative, and two of the gamma's.
SHAPE, MEAN, MEAN_BY_SHAPE, LOG_GAMMA, DIGAMMA = range(5)
# A window that is this many widths from admission is taken as a point, before its differences lose digits.
FAR = 500
PRECISION = 1e-16

Chance = tuple[float, float, float]
"""A chance or density, and its derivatives by the log scale and by the shape."""
Constants = tuple[float, float, float, float, float]
Tail = tuple[float, float, float, float, float]
"""1 for the upper tail or -1 for the lower; its chance; the integral of t f(t) over it; and the derivatives
of those two by the shape."""


class FamilyKernel(NamedTuple):
    """What a fit needs to know of a family."""

    code: int
    shapes: tuple[float, float]
    """The least and greatest shape."""
    shape_for: Callable[[float], float]
    """About the shape that gives the logarithm of a stay this standard deviation."""
    constants: Callable[[Array], list[Array]]
    """From the shapes, the rows from MEAN on."""


def _lognormal_constants(sigma: Array) -> list[Array]:
    mean = np.exp(sigma**2 / 2)
    return [mean, sigma * mean]


def _gamma_constants(shape: Array) -> list[Array]:
    return [shape, np.ones(len(shape)), special.gammaln(shape), special.digamma(shape)]


def _log_logistic_constants(shape: Array) -> list[Array]:
    angle = np.pi / shape
    mean = angle / np.sin(angle)
    return [mean, mean * (angle / np.tan(angle) - 1) / shape]


FAMILY_KERNELS: dict[FamilyName, FamilyKernel] = {
    "lognormal": FamilyKernel(LOGNORMAL, (0.02, 5), lambda sd: sd, _lognormal_constants),
    "gamma": FamilyKernel(GAMMA, (0.02, 2500), lambda sd: 1 / sd**2, _gamma_constants),
    "log_logistic": FamilyKernel(LOG_LOGISTIC, (1.02, 100), lambda sd: 1.8 / sd, _log_logistic_constants),
    "erlang_mixture": FamilyKernel(GAMMA, (1, 200), lambda sd: 1 / sd**2, _gamma_constants),
}


@inline
def _density(family: int, log_u: float, constants: Constants) -> tuple[float, float, float]:
    """u f(u) at scale 1, and its logarithm's derivatives by the log scale and by the shape."""
    shape = constants[SHAPE]
    if family == LOGNORMAL:
        z = log_u / shape
        return math.exp(-z * z / 2) / (shape * math.sqrt(2 * math.pi)), z / shape, (z * z - 1) / shape
    if family == GAMMA:
        u = math.exp(log_u)
        return math.exp(shape * log_u - u - constants[LOG_GAMMA]), u - shape, log_u - constants[DIGAMMA]
    odds = math.exp(-shape * abs(log_u))
    lean = math.copysign((1 - odds) / (1 + odds), log_u)
    return shape * odds / (1 + odds) ** 2, shape * lean, 1 / shape - log_u * lean


@inline
def _lognormal_tail(u: float, density: float, sigma: float, mean: float) -> Tail:
    z = math.log(u) / sigma
    side = 1.0 if u > 1 else -1.0
    chance = math.erfc(side * z / math.sqrt(2)) / 2
    moment = mean * math.erfc(side * (z - sigma) / math.sqrt(2)) / 2
    return side, chance, moment, side * density * z, sigma * moment + side * u * density * (z + sigma)


@inline
def _gamma_lower_tail(u: float, density: float, log_slope: float, shape: float) -> Tail:
    """By the power series of the incomplete gamma function, differentiated term by term."""
    term = 1.0
    harmonic = total = slope = 0.0
    n = 1
    while term > PRECISION * total:
        reciprocal = 1 / (shape + n)
        term *= u * reciprocal
        harmonic += reciprocal
        total += term
        slope -= term * harmonic
        n += 1
    moment = density * total
    moment_slope = moment * log_slope + density * slope
    chance = (density + moment) / shape
    return -1.0, chance, moment, (density * log_slope + moment_slope - chance) / shape, moment_slope


@inline
def _gamma_upper_tail(u: float, density: float, log_slope: float, shape: float) -> Tail:
    """By Legendre's continued fraction, evaluated from the bottom up with its derivative."""
    denominator = math.inf
    slope = 0.0
    for n in range(int(12 + 100 / u + math.sqrt(shape)), -1, -1):
        ratio = (n + 1) * (n + 1 - shape) / denominator
        slope = -1 + (n + 1 + ratio * slope) / denominator
        denominator = u + 2 * n + 1 - shape - ratio
    chance = density / denominator
    chance_slope = chance * (log_slope - slope / denominator)
    return (
        1.0,
        chance,
        shape * chance + density,
        chance_slope,
        chance + shape * chance_slope + density * log_slope,
    )


@inline
def _log_logistic_tail(u: float, density: float, shape: float) -> Tail:
    """By the hypergeometric series of the incomplete beta function, differentiated term by term."""
    side = 1.0 if u > 1 else -1.0
    distance = abs(math.log(u))
    chance = 1 / (1 + math.exp(shape * distance))
    power = 1 - side / shape
    power_slope = side / shape**2
    term = total = 1.0
    harmonic = slope = 0.0
    n = 1
    while term > PRECISION * total:
        reciprocal = 1 / (power + n)
        term *= chance * (n + 1) * reciprocal
        harmonic += reciprocal
        total += term
        slope -= term * (n * (1 - chance) * distance + power_slope * harmonic)
        n += 1
    front = u * density / (shape * power)
    front_log_slope = (2 * chance - 1) * distance - power_slope / power
    return side, chance, front * total, -distance * density / shape, front * (total * front_log_slope + slope)


@kernel
def _tail(family: int, u: float, constants: Constants) -> tuple[float, Tail]:
    """u f(u), and the tail at `u`."""
    shape = constants[SHAPE]
    density, _, log_slope = _density(family, math.log(u), constants)
    if family == LOGNORMAL:
        return density, _lognormal_tail(u, density, shape, constants[MEAN])
    if family == LOG_LOGISTIC:
        return density, _log_logistic_tail(u, density, shape)
    if u < shape + 3 * math.sqrt(shape) + 3:
        return density, _gamma_lower_tail(u, density, log_slope, shape)
    return density, _gamma_upper_tail(u, density, log_slope, shape)


@inline
def _over_window(
    family: int,
    time: float,
    differences: int,
    width: float,
    integrated: bool,
    scale: float,
    constants: Constants,
    known: Array,
) -> Chance:
    """A difference of S, or of R if `integrated`.

    `known` keeps the last three tails, since stays a night apart share two of theirs.
    """
    value = by_scale = by_shape = lower = lower_steps = 0.0
    for step in range(differences + 1):
        coefficient = -float(differences) if step == 1 else 1.0
        t = time + step * width
        side = -1.0
        if t > 0:
            slot = int(t) % 3
            if known[slot, 0] != t / scale:
                known[slot, 0] = t / scale
                known[slot, 1], tail = _tail(family, t / scale, constants)
                for i in range(5):
                    known[slot, 2 + i] = tail[i]
            density, side = known[slot, 1], known[slot, 2]
            chance, moment = known[slot, 3], known[slot, 4]
            chance_slope, moment_slope = known[slot, 5], known[slot, 6]
            signed = side * coefficient
            if integrated:
                value += signed * (scale * moment - t * chance)
                by_scale += signed * scale * moment
                by_shape += signed * (scale * moment_slope - t * chance_slope)
            else:
                value += signed * chance
                by_scale += coefficient * density
                by_shape += signed * chance_slope
        if side < 0:
            lower += coefficient
            lower_steps += coefficient * step
    # From a lower tail, S lacks 1 and R lacks (mean - t). These cancel exactly if the whole window is there.
    if not integrated:
        return value + lower, by_scale, by_shape
    mean = scale * constants[MEAN]
    if lower != 0 or lower_steps != 0:
        value += lower * (mean - time) - lower_steps * width
    return value, by_scale + lower * mean, by_shape + lower * scale * constants[MEAN_BY_SHAPE]


@inline
def _differences(time: float, window: int, width: float) -> tuple[float, int]:
    """The time from which a window's differences are taken, and how many."""
    differences = min(window, 2)
    if window == RAMP:
        return time - width, differences
    if time > FAR * width:
        return time + differences * width / 2, 0
    return time, differences


@inline
def _at_point(family: int, time: float, log_scale: float, constants: Constants) -> Chance:
    density, by_scale, by_shape = _density(family, math.log(time) - log_scale, constants)
    density /= time
    return density, density * by_scale, density * by_shape


@inline
def _part(family: int, record: Chance, outcome: int, share: float, constants: Constants) -> Chance:
    """A component's part of a record's chance, with its derivatives by the location and the log shape."""
    chance, by_scale, by_shape = record
    by_log_shape = by_shape * constants[SHAPE]
    if family == GAMMA:
        by_log_shape -= by_scale
    if outcome == ENDED:
        return share * (1 - chance), -share * by_scale, -share * by_log_shape
    return share * chance, share * by_scale, share * by_log_shape


@inline
def _constants_of(rows: Array, c: int) -> Constants:
    return rows[0, c], rows[1, c], rows[2, c], rows[3, c], rows[4, c]


class MixtureWiring(NamedTuple):
    """Each exit has a law of length, and each law has components. Indices are -1 for fixed parameters."""

    family: int
    size: int
    law_of_exit: Array
    law_of_component: Array
    component_index: Array
    """By component and column, the working parameter's position."""
    exit_index: Array


@inline
def _predictor(parameters: Array, i: int, first_effect: int, covariates: Array, row: int) -> float:
    total = float(parameters[i, 0])
    for k in range(covariates.shape[1]):
        total += parameters[i, first_effect + k] * covariates[row, k]
    return total


@inline
def _spread(
    own: Array, index: Array, i: int, first_effect: int, covariates: Array, row: int, score: float
) -> None:
    """Adds the score of a linear predictor to those of its intercept and effects."""
    own[index[i, 0]] += score
    for k in range(covariates.shape[1]):
        own[index[i, first_effect + k]] += score * covariates[row, k]


@inline
def _exit_chances(chances: Array, exits: Array, covariates: Array, row: int) -> None:
    total = 0.0
    for j in range(len(chances)):
        chances[j] = math.exp(_predictor(exits, j, 1, covariates, row))
        total += chances[j]
    for j in range(len(chances)):
        chances[j] /= total


@kernel
def score(
    components: Array,
    exits: Array,
    shares: Array,
    constants: Array,
    data: Observations,
    wiring: MixtureWiring,
) -> tuple[float, Array, Array]:
    """The log-likelihood, its gradient, and the summed outer products of the stays' scores.

    A gamma's location is the logarithm of its mean, and any other's that of its scale.
    """
    time, window, outcome, weight, _, covariates, width = data
    family, size, law_of_exit, law_of_component, component_index, exit_index = wiring
    laws = law_of_exit.max() + 1
    known = np.zeros((len(components), 3, 7))
    parts = np.zeros((len(components), 3))
    exit_chance = np.ones(len(exits))
    law_chance = np.zeros(laws)
    length_chance = np.zeros(laws)
    # The scores of fixed parameters fall in the last place, and are not used.
    own = np.zeros(size + 1)
    value = 0.0
    gradient = np.zeros(size)
    information = np.zeros((size, size))
    for row in range(len(time)):
        ended = outcome[row] >= 0
        start, differences = _differences(time[row], window[row], width)
        integrated = differences == (2 if ended else 1)
        if len(exits) > 1:
            _exit_chances(exit_chance, exits, covariates, row)
        for law in range(laws):
            law_chance[law] = 0
            length_chance[law] = 0
        for j in range(len(exits)):
            if not ended or outcome[row] == j:
                law_chance[law_of_exit[j]] += exit_chance[j]

        chance = 0.0
        for c in range(len(components)):
            law = law_of_component[c]
            if law_chance[law] > 0:
                own_constants = _constants_of(constants, c)
                log_scale = _predictor(components, c, EFFECTS, covariates, row)
                if family == GAMMA:
                    log_scale -= components[c, LOG_SHAPE]
                if ended and differences == 0:
                    record = _at_point(family, start, log_scale, own_constants)
                else:
                    scale = math.exp(log_scale)
                    record = _over_window(
                        family, start, differences, width, integrated, scale, own_constants, known[c]
                    )
                parts[c, 0], parts[c, 1], parts[c, 2] = _part(
                    family, record, outcome[row], shares[c], own_constants
                )
                length_chance[law] += parts[c, 0]
                chance += law_chance[law] * parts[c, 0]
        if not chance > 1e-300:
            return -math.inf, gradient, information

        for i in range(size + 1):
            own[i] = 0
        for c in range(len(components)):
            law = law_of_component[c]
            if law_chance[law] > 0:
                factor = law_chance[law] / chance
                _spread(own, component_index, c, EFFECTS, covariates, row, factor * parts[c, 1])
                own[component_index[c, LOG_SHAPE]] += factor * parts[c, 2]
                own[component_index[c, LOG_WEIGHT]] += factor * (parts[c, 0] - shares[c] * length_chance[law])
        for j in range(len(exits) if len(exits) > 1 else 0):
            possible = not ended or outcome[row] == j
            posterior = exit_chance[j] * length_chance[law_of_exit[j]] / chance if possible else 0.0
            _spread(own, exit_index, j, 1, covariates, row, posterior - exit_chance[j])
        value += weight[row] * math.log(chance)
        for i in range(size):
            gradient[i] += weight[row] * own[i]
            weighted = abs(weight[row]) * own[i]
            for other in range(i + 1):
                information[i, other] += weighted * own[other]
    for i in range(size):
        for other in range(i):
            information[other, i] = information[i, other]
    return value, gradient, information
