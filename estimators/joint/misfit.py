"""Warnings about a marker: that it has the wrong family, or that people do not differ in it."""

import numpy as np
from scipy import special

from estimators.core.fit import Fit
from estimators.joint.problem import JointProblem
from estimators.joint.readings import are_counts
from estimators.joint.residuals import residuals_of
from estimators.joint.specification import MOST_NEGATIVE
from sim.models.joint.model import JointModel

SMALL_SD = 0.2
"""Assumed: a random intercept that is this share of the measurement error, or less, tells little."""
WIDEST_RESIDUALS = 1.1
"""Assumed: the standard deviation of a Poisson marker's quantile residuals beyond which it misleads."""


def negative_counts(problem: JointProblem, model: JointModel) -> list[str]:
    """A warning for each count that the fitted normal model would often make negative."""
    layout = problem.form.layout
    root = model.effects_root()
    effects = [effect for marker in model.all_markers.values() for effect in marker.effects.values()]
    warnings = []
    for number, (name, marker) in enumerate(model.all_markers.items()):
        readings = problem.data.readings[name]
        if marker.sd is None or not are_counts(readings):
            continue
        paths = (layout.row_of_term * effects) @ problem.sample.histories.loadings
        shapes = layout.shapes[number].at(readings.time)
        mean = (shapes * paths[layout.rows[number]][:, readings.person]).sum(axis=0) + readings.offset
        own = root[layout.effect_rows[number]]
        variance = ((own.T @ shapes[: len(own)]) ** 2).sum(axis=0) + marker.sd**2
        negative = special.ndtr(-mean / np.sqrt(variance)).mean()
        if negative > MOST_NEGATIVE:
            warnings.append(
                f"{name} is a count, and this normal model of it makes {negative:.0%} of its values "
                'negative. Give it the family "negative_binomial".'
            )
    return warnings


def uninformative_markers(fit: Fit[JointModel]) -> list[str]:
    """For a fit that failed, a warning for each marker in which people may not differ at all."""
    if fit.converged:
        return []
    model = fit.model
    slots = model.slots()
    warnings = []
    for name in dict.fromkeys(joins.marker for joins in model.associations().values()):
        place = ("random",) if model.marker else ("markers", name, "random")
        sds = [key for key, slot in slots.items() if slot.path[:-1] == place and slot.link == "log"]
        is_small = fit.params[sds[0]] < SMALL_SD * (model.all_markers[name].sd or 1)
        if is_small and not (fit.params[sds[1:]] > 3 * fit.bse[sds[1:]]).any():
            warnings.append(
                f"People hardly differ in {name}, so its association cannot be found. Take it out."
            )
    return warnings


def overdispersion(problem: JointProblem, model: JointModel) -> list[str]:
    """A warning for each Poisson marker that varies within people much more than its family allows."""
    families = {name: marker.family for name, marker in model.all_markers.items()}
    poisson = [name for name, family in families.items() if family.endswith("poisson")]
    if not poisson:
        return []
    residuals = residuals_of(model, problem.data).markers
    warnings = []
    for name in poisson:
        theirs = residuals.loc[residuals["marker"] == name, "quantile_residual"]
        four_errors = 4 / np.sqrt(2 * len(theirs))
        if theirs.std() > max(WIDEST_RESIDUALS, 1 + four_errors):
            better = families[name].replace("poisson", "negative_binomial")
            warnings.append(
                f"{name} varies more than a Poisson count: its residuals have a standard deviation of "
                f'{theirs.std():.2f}, not 1, so predictions are overconfident. Give it the family "{better}".'
            )
    return warnings
