"""The hidden truth of a cohort: each person's paths, and the event that ends their follow-up."""

import numpy as np
import pandas as pd

from sim.core.errors import InputError
from sim.core.spec import Array
from sim.core.streams import Streams
from sim.core.terms import linear
from sim.joint.hazards import CauseHazard
from sim.models.joint.markers import PathLayout
from sim.models.joint.model import JointModel

MAX_CANDIDATES = 2000
"""How many people may die before entry for each who is enrolled."""


def numbered(*name: str | int, number: int) -> tuple[str | int, ...]:
    """The name of a marker's or a cause's random stream. Adding another leaves the first one's as it is."""
    return (*name, number) if number else name


class Lives:
    """People's true paths, and their events up to the time `reached`.

    Each cause has a latent time of its own, and the earliest is the event. `log_scale` is added to each
    cause's log hazard for each person.
    """

    def __init__(self, model: JointModel, people: pd.DataFrame, entry: Array, streams: Streams) -> None:
        self.model = model
        self.layout = PathLayout(model.all_markers.values())
        self.stratum = model.stratum_of(people)
        self.hazards = [
            [CauseHazard(model, cause, stratum) for stratum in model.stratum_names]
            for cause in model.all_causes
        ]
        self.log_scale = np.zeros((len(self.hazards), len(people)))
        self.event_time = np.full(len(people), np.inf)
        self.cause = np.zeros(len(people), dtype=int)
        self.reached = 0.0
        self.read_covariates(people)
        mean = self.layout.mean(people)
        _check_finite(mean)
        self.paths = mean.copy()
        self._thresholds = np.empty_like(self.log_scale)
        self._enrol(mean, entry, streams)
        self.effects = (self.paths - mean)[: self.layout.effects]

    def read_covariates(self, people: pd.DataFrame) -> None:
        """From now on, the hazards have these covariates."""
        self._log_ratio = np.array([linear(cause.hazard, people) for cause in self.model.all_causes.values()])
        _check_finite(self._log_ratio)

    def _enrol(self, mean: Array, entry: Array, streams: Streams) -> None:
        """Draw each person's effects and thresholds, again until they live to their entry."""
        root = self.model.effects_root()
        effects = len(root)
        waiting = np.arange(len(entry))
        for attempt in range(MAX_CANDIDATES):
            # Two at least, so that adding a random slope leaves each person's intercept as it is.
            normals = streams("joint", "effects", attempt).normal(size=(len(waiting), max(effects, 2)))
            self.paths[:effects, waiting] = mean[:effects, waiting] + root @ normals.T[:effects]
            for cause, thresholds in enumerate(self._thresholds):
                rng = streams(*numbered("joint", "deaths", attempt, number=cause))
                thresholds[waiting] = rng.exponential(size=len(waiting))
            times, _ = self._latent_times(0, entry[waiting].max(), waiting)
            waiting = waiting[times.min(axis=0) <= entry[waiting]]
            if not len(waiting):
                return
        raise InputError("Hardly anyone lives to their entry.", "Make `entry` earlier, or the hazard lower.")

    def _latent_times(self, start: float, end: float, who: Array) -> tuple[Array, Array]:
        """By cause and person: the time of event from `start` to `end`, and the remaining threshold."""
        times = np.empty((len(self.hazards), len(who)))
        remaining = np.empty_like(times)
        for cause, by_stratum in enumerate(self.hazards):
            log_ratio = self._log_ratio[cause] + self.log_scale[cause]
            for stratum, hazard in enumerate(by_stratum):
                inside = self.stratum[who] == stratum
                theirs = who[inside]
                times[cause, inside], remaining[cause, inside] = hazard.advance(
                    start, end, self.paths[:, theirs], log_ratio[theirs], self._thresholds[cause, theirs]
                )
        return times, remaining

    def advance(self, now: float, leaving: Array) -> None:
        """Find the events up to `now` of those who have had none, and have not left."""
        if now <= self.reached:
            return
        who = np.flatnonzero(np.isinf(self.event_time) & (leaving > self.reached))
        times, self._thresholds[:, who] = self._latent_times(self.reached, now, who)
        self.event_time[who] = times.min(axis=0)
        self.cause[who] = times.argmin(axis=0)
        self.reached = now

    def predictor(self, marker: int, time: float) -> Array:
        """Each person's true value of a marker at `time`, on the scale of its linear predictor."""
        shapes = self.layout.shapes[marker].at(np.array([time]))[:, 0]
        return np.asarray(shapes @ self.paths[self.layout.rows[marker]])


def _check_finite(values: Array) -> None:
    if not np.isfinite(values).all():
        raise InputError("A term of the model has no finite value for some people.", "Correct the term.")
