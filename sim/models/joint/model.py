"""Markers that follow mixed models, joined to the proportional hazards of death or of competing events."""

from collections.abc import Mapping
from itertools import combinations
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from sim.core.errors import InputError, listing, suggest
from sim.core.expressions import quote
from sim.core.spec import Array, NonNegative
from sim.core.terms import Effects, columns_of, labels
from sim.models.joint.causes import Association, AssociationKind, Baseline, Cause, check_hazard_terms
from sim.models.joint.markers import DISPERSION, Marker, MixedMarker, RandomEffects, correlation_root
from sim.models.joint.schedule import Schedule
from sim.models.joint.shapes import TIME
from sim.models.model import Model, Slot

DEATH = "death"
"""The only cause of a model whose people have `died` in place of `cause`."""
MAX_EFFECTS = 12
MAX_CAUSES = 8
MAX_STRATA = 20
ROUNDED_CORRELATIONS = 1e-3
"""How far below zero an eigenvalue of the correlations may be, and still pass for rounding."""


class AssociationName(NamedTuple):
    """What one association parameter joins."""

    cause: str
    marker: str
    kind: AssociationKind


class JointModel(Model):
    """Each true marker is its mean path plus a person's random effects, and moves that person's hazards.

    One marker and death are written with `marker`, `random`, `hazard`, `association` and `baseline`.
    Anything more is written with `markers` and `causes`.
    """

    kind: Literal["joint"] = "joint"
    """The kind of model."""
    marker: Marker | None = None
    """The only marker."""
    random: RandomEffects | None = None
    """How people's own paths of the only marker differ from its mean path."""
    hazard: Effects = Field(default_factory=dict)
    """The log hazard ratio of death for each term in the covariates."""
    association: Association = Field(default_factory=Association)
    """How the only marker moves the hazard of death."""
    baseline: Baseline | None = None
    """The hazard of death, per unit of time, where the covariates and the marker are zero."""
    markers: dict[str, MixedMarker] = Field(default_factory=dict)
    """Several markers, by the name of a column or by an expression such as log(bili)."""
    correlations: dict[str, dict[str, float]] = Field(default_factory=dict)
    """Between markers' random effects, as `"a.intercept" = { "b.slope" = 0.3 }`. Others are 0."""
    causes: dict[str, Cause] = Field(default_factory=dict, max_length=MAX_CAUSES)
    """The events, by name, of which the first to happen ends a person's follow-up."""
    strata: str | None = None
    """The covariate whose levels each have their own baseline."""
    start: NonNegative = 0
    """When the hazards and the cumulative features begin. The random effects are normal at that time."""
    schedule: Schedule | None = None
    """How the data that it was fitted to were observed, roughly: the simulator's default."""

    @classmethod
    def of(cls, markers: Mapping[str, Any], causes: Mapping[str, Any], **keys: Any) -> Self:
        """The model with these `markers` and `causes`, in the short spelling if it has one."""
        if len(markers) > 1 or list(causes) != [DEATH] or keys.get("strata"):
            return cls.parse({"markers": markers, "causes": causes, **keys})
        ((name, marker),) = markers.items()
        law = {key: value for key, value in marker.items() if key != "random"}
        association = causes[DEATH]["association"].get(name, {})
        short = {"marker": {"name": name, **law}, "random": marker["random"], "association": association}
        return cls.parse({**causes[DEATH], **short, **keys})

    @model_validator(mode="after")
    def _usable(self) -> Self:
        self._check_spelling()
        markers = self.all_markers
        for name in markers:
            if name in ("id", TIME):
                raise InputError(f"'{name}' is another column of the measurements.", "Rename the marker.")
        if self.marker:
            check_hazard_terms(self.hazard)
            return self
        if len(self.effect_names) > MAX_EFFECTS:
            problem = f"{len(self.effect_names)} random effects are over the limit of {MAX_EFFECTS}."
            raise InputError(problem, "Take out a marker, or some random slopes.", key="markers")
        for name, cause in self.causes.items():
            self._check_cause(name, cause)
        self._complete_correlations()
        return self

    def _check_spelling(self) -> None:
        short = self.marker or self.random or self.baseline or self.hazard or self.association.kinds
        long = self.markers or self.causes or self.strata or self.correlations
        if short and long:
            raise InputError(
                "two ways to write a model are mixed.",
                "With `markers` and `causes`, put `random` in each marker, and `hazard`, `association` and "
                "`baseline` in each cause.",
            )
        for key in ("markers", "causes") if long else ("marker", "random", "baseline"):
            if not getattr(self, key):
                raise InputError("this key is missing.", "Add it.", key=key)

    def _check_cause(self, name: str, cause: Cause) -> None:
        if not name.strip():
            raise InputError("a cause has no name, which means censored.", "Name it.", key="causes")
        for marker in cause.association:
            if marker not in self.markers:
                remedy = suggest(marker, self.markers)
                raise InputError(f"there is no marker '{marker}'.", remedy, key=f"causes.{name}.association")
        if bool(self.strata) != bool(cause.baselines) or set(cause.all_baselines) != set(self.stratum_names):
            remedy = "With `strata`, give every cause `baselines` for the same levels; without, a `baseline`."
            raise InputError("the baselines do not match the strata.", remedy, key=f"causes.{name}")
        if len(cause.baselines) > MAX_STRATA:
            raise InputError(f"the limit is {MAX_STRATA} strata.", "Group them.", key=f"causes.{name}")

    def _complete_correlations(self) -> None:
        """Give every pair of effects of two markers one entry, so that each is a parameter."""
        effects = self.effect_names
        owner = {effect: effect.rpartition(".")[0] for effect in effects}
        given: dict[frozenset[str], float] = {}
        for first, row in self.correlations.items():
            for second, value in row.items():
                for effect in (first, second):
                    if effect not in owner:
                        problem = f"there is no random effect '{effect}'."
                        raise InputError(problem, suggest(effect, effects), key="correlations")
                if owner[first] == owner[second] or frozenset((first, second)) in given:
                    problem = f"that of {first} and {second} is given elsewhere."
                    remedy = "Give each pair once, and a marker's own in its `random`."
                    raise InputError(problem, remedy, key="correlations")
                given[frozenset((first, second))] = value
        self.correlations.clear()
        for first, second in combinations(effects, 2):
            if owner[first] != owner[second]:
                self.correlations.setdefault(first, {})[second] = given.get(frozenset((first, second)), 0.0)
        if np.linalg.eigvalsh(self.correlation_matrix())[0] < -ROUNDED_CORRELATIONS:
            problem = "no random effects can have all of these at once."
            raise InputError(problem, "Make some nearer to 0.", key="correlations")

    @property
    def all_markers(self) -> dict[str, MixedMarker]:
        """Every marker by name, however the model is written."""
        if self.marker is None:
            return self.markers
        keys = {key: value for key, value in self.marker if key != "name"}
        keys["random"] = self.random
        return {self.marker.name: MixedMarker.model_construct(**keys)}

    @property
    def all_causes(self) -> dict[str, Cause]:
        """Every cause by name, however the model is written."""
        if self.marker is None:
            return self.causes
        association = {self.marker.name: self.association}
        cause = Cause.model_construct(
            hazard=self.hazard, association=association, baseline=self.baseline, baselines={}
        )
        return {DEATH: cause}

    @property
    def stratum_names(self) -> list[str]:
        """The levels of `strata`. Without strata, there is one, named ''."""
        return list(next(iter(self.all_causes.values())).all_baselines)

    @property
    def effect_names(self) -> list[str]:
        """The random effects, such as `bili.intercept`, in order."""
        markers = self.all_markers.items()
        return [f"{name}.{effect}" for name, marker in markers for effect in marker.random.names]

    @property
    def marker_covariates(self) -> list[str]:
        """The covariates of the markers' mean paths."""
        terms = [term for marker in self.all_markers.values() for term in marker.effects]
        return [column for column in columns_of(terms) if column != TIME]

    @property
    def hazard_covariates(self) -> list[str]:
        """The covariates of the hazards."""
        return columns_of(term for cause in self.all_causes.values() for term in cause.hazard)

    @property
    def covariates(self) -> list[str]:
        """The columns of `people` that the model reads."""
        strata = [self.strata] if self.strata else []
        return list(dict.fromkeys([*self.marker_covariates, *self.hazard_covariates, *strata]))

    @property
    def may_change(self) -> list[str]:
        """The covariates that may change during follow-up: those of the hazards alone."""
        fixed = [*self.marker_covariates, self.strata]
        return [column for column in self.hazard_covariates if column not in fixed]

    def correlation_matrix(self) -> Array:
        """The correlations of the random effects, in the order of `effect_names`."""
        place = {effect: i for i, effect in enumerate(self.effect_names)}
        upper = np.zeros((len(place), len(place)))
        for name, marker in self.all_markers.items():
            if marker.random.slope is not None:
                upper[place[f"{name}.intercept"], place[f"{name}.slope"]] = marker.random.correlation
        for first, row in self.correlations.items():
            for second, value in row.items():
                upper[place[first], place[second]] = value
        return np.asarray(np.eye(len(place)) + upper + upper.T)

    def effects_root(self) -> Array:
        """The lower Cholesky factor of the random effects' covariance, in the order of `effect_names`."""
        randoms = [marker.random for marker in self.all_markers.values()]
        sds = np.array([getattr(random, effect) for random in randoms for effect in random.names])
        return np.asarray(sds[:, None] * correlation_root(self.correlation_matrix()))

    def _name(self, first: str, *, cause: str = "", marker: str = "", last: str = "") -> str:
        """A parameter's name, which says the cause or the marker only where there are several."""
        parts = [first, cause if len(self.causes) > 1 else "", marker if len(self.markers) > 1 else "", last]
        return ".".join(filter(None, parts))

    def associations(self) -> dict[str, AssociationName]:
        """What each association parameter joins, by its name."""
        return {
            self._name("association", cause=name, marker=marker, last=kind): AssociationName(
                name, marker, kind
            )
            for name, cause in self.all_causes.items()
            for marker, association in cause.association.items()
            for kind in association.kinds
        }

    def slots(self) -> dict[str, Slot]:
        markers = self.all_markers
        slots: dict[str, Slot] = {}
        for name, marker in markers.items():
            slots |= self._marker_slots(name, marker)
        for name, marker in markers.items():
            place = ("random",) if self.marker else ("markers", name, "random")
            for effect in marker.random.names:
                slots[self._name("sd", marker=name, last=effect)] = Slot((*place, effect), "log")
            if marker.random.slope is not None:
                slots[self._name("correlation", marker=name)] = Slot((*place, "correlation"), "atanh")
        for first, row in self.correlations.items():
            for second in row:
                slots[f"correlation.{first}:{second}"] = Slot(("correlations", first, second), "atanh")
        for name, cause in self.all_causes.items():
            slots |= self._cause_slots(name, cause)
        return slots

    def _marker_slots(self, name: str, marker: MixedMarker) -> dict[str, Slot]:
        place = ("marker",) if self.marker else ("markers", name)
        prefix = self._name("marker", marker=name)
        slots = {f"{prefix}.{term}": Slot((*place, "effects", term)) for term in marker.effects}
        for key in DISPERSION[marker.family]:
            parameter = self._name(key, marker=name, last="residual" if key == "sd" else "")
            slots[parameter] = Slot((*place, key), "logit" if key == "zero" else "log")
        return slots

    def _cause_slots(self, name: str, cause: Cause) -> dict[str, Slot]:
        place = () if self.marker else ("causes", name)
        prefix = self._name("hazard", cause=name)
        slots = {f"{prefix}.{term}": Slot((*place, "hazard", term)) for term in cause.hazard}
        for marker, association in cause.association.items():
            path = ("association",) if self.marker else (*place, "association", marker)
            for kind in association.kinds:
                slots[self._name("association", cause=name, marker=marker, last=kind)] = Slot((*path, kind))
            if association.decay_estimated:
                slots[self._name("decay", cause=name, marker=marker)] = Slot((*path, "decay"), "log")
        for stratum in self.stratum_names:
            path = (*place, "baselines", stratum) if self.strata else (*place, "baseline")
            slots |= cause.all_baselines[stratum].slots(
                self._name("baseline", cause=name, last=stratum), *path
            )
        return slots

    def observed(self, changes: Mapping[str, Any]) -> Schedule:
        """The model's schedule, with other values for some keys."""
        schedule = Schedule.parse(
            {**(self.schedule.to_data() if self.schedule else {}), **changes}, "schedule"
        )
        for name in schedule.missed:
            if name not in self.all_markers:
                remedy = suggest(name, self.all_markers)
                raise InputError(f"there is no marker '{name}'.", remedy, key="schedule.missed")
        for name in schedule.switches:
            self.check_may_change(name)
        return schedule

    def check_may_change(self, covariate: str) -> None:
        """Refuse a covariate that cannot change during follow-up."""
        if covariate not in self.may_change:
            problem = f"'{covariate}' cannot change with time: only a covariate of the hazards alone can."
            raise InputError(problem, suggest(covariate, self.may_change))

    def check_people(self, people: Any) -> None:
        """Refuse people whose covariates the model cannot read."""
        self.check_covariates(map(quote, self.covariates), people)

    def stratum_of(self, people: Any) -> Array:
        """Each person's position in `stratum_names`."""
        if not self.strata:
            return np.zeros(len(people), dtype=int)
        known = self.stratum_names
        codes, names = labels(people[self.strata])
        for name in names:
            if name not in known:
                problem = f"The model has no baseline for {self.strata} '{name}'."
                raise InputError(problem, f"Use one of: {listing(known, MAX_STRATA)}.")
        return np.array([known.index(name) for name in names], dtype=int)[codes]
