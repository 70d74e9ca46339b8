"""The form of each cause's hazard: its covariates, its associations, and a baseline for each stratum."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from estimators.core.formulas import Covariates, Design
from estimators.core.tables import Table, TableError
from estimators.joint.data import JointData
from estimators.joint.defaults import choose_knots, default_decay
from estimators.joint.options import JointOptions, Kinds, by_name
from sim.core.disclosure import smallest_cell
from sim.core.errors import InputError, Option, plural
from sim.core.spec import Array
from sim.core.terms import columns_of, labels
from sim.models.joint.causes import Association, Baseline, Cause
from sim.models.joint.model import MAX_STRATA, JointModel

Part = TypeVar("Part")

FEWEST_EVENTS = 5
"""Of each of several causes, in each stratum."""
EVENTS_FOR_SPLINE = 15
TIMES_FOR_SPLINE = 3
"""With fewer distinct times of events, a cubic could peak at each without limit."""


def counterparts(names: Sequence[str], parts: Mapping[str, Part]) -> dict[str, Part]:
    """The part of another model for each name: its namesake or, if both are alone, the only one."""
    if len(names) == len(parts) == 1:
        return dict(zip(names, parts.values(), strict=True))
    return {name: parts[name] for name in names if name in parts}


def design_like(formula: Covariates, table: Table, like: JointModel | None) -> Design:
    """The design of a formula, or of terms that come from the model `like`."""
    if isinstance(formula, str):
        return Design.from_formula(formula, table)
    assert like
    like.check_covariates(formula, table.frame)
    used = columns_of(formula)
    levels = {column: names for column, names in like.levels.items() if column in used}
    return Design.from_terms(formula, table, levels)


class CauseBuilder:
    """Makes the `causes` of a template, with every coefficient zero, and adds to `notes` what it chose.

    gap: the usual time between measurements.
    """

    def __init__(
        self,
        data: JointData,
        options: JointOptions,
        strata: str | None,
        start: float,
        gap: float,
        notes: list[str],
    ) -> None:
        self.data = data
        self.options = options
        self.strata = strata
        self.start = start
        self.gap = gap
        self.notes = notes
        self.designs: list[Design] = []
        self.stratum = self._read_strata()
        self._covariates = Table(data.people.table.name, data.episodes(data.exit)[2])

    def causes(
        self,
        cause: Array,
        formulas: Mapping[str, Covariates],
        like: JointModel | None,
        markers: Mapping[str, str],
    ) -> dict[str, Any]:
        """Each cause's keys, by name.

        cause: the position of each person's cause among `formulas`, which has each one's hazard.
        like: a model whose form replaces the defaults.
        markers: the name in `like` of each marker that has a counterpart there.
        """
        options = self.options
        names = list(formulas)
        kinds = options.kinds(names, list(self.data.readings))
        forms = by_name(options.baseline, names, "baseline")
        knots = by_name(options.knots, names, "knots")
        like_causes = counterparts(names, like.all_causes if like else {})
        causes = {}
        for number, name in enumerate(names):
            theirs = like_causes.get(name)
            had_it = cause == number
            hazard = self._hazard(formulas[name], like)
            associations = self._associations(kinds[name], theirs, markers)
            if len(names) > 1 or self.strata:
                self._check_events(name, had_it, len(hazard) + len(associations))
            baselines = {}
            for position, level in enumerate(self.stratum_names):
                their_baseline = theirs.all_baselines.get(level) if theirs else None
                events = had_it & (self.stratum == position)
                baselines[level] = self._baseline(name, events, forms[name], knots[name], their_baseline)
            stratified = {"baselines": baselines} if self.strata else {"baseline": baselines[""]}
            causes[name] = {"hazard": hazard, "association": associations, **stratified}
        every = [one for keys in causes.values() for one in keys["association"].values()]
        if (options.decay or options.weight) and not any("weighted" in one for one in every):
            raise InputError(
                '`decay` and `weight` go with association="weighted".', "Add it, or remove them."
            )
        return causes

    def _hazard(self, formula: Covariates, like: JointModel | None) -> dict[str, float]:
        design = design_like(formula, self._covariates, like)
        if any(columns_of([term]) == [self.strata] for term in design.terms):
            problem = f"'{self.strata}' is in the hazard too, where the baselines already hold its effect."
            raise InputError(problem, "Take it out of one.", key="strata")
        self.designs.append(design)
        return dict.fromkeys(design.terms, 0)

    def _associations(
        self, asked: Mapping[str, Kinds | None], like: Cause | None, markers: Mapping[str, str]
    ) -> dict[str, Any]:
        associations = {}
        for marker, kinds in asked.items():
            theirs = None
            if like and marker in markers:
                theirs = like.association.get(markers[marker], Association())
            associations[marker] = self._association(kinds, theirs)
        return {marker: keys for marker, keys in associations.items() if keys}

    def _read_strata(self) -> Array:
        if not self.strata:
            self.stratum_names = [""]
            return np.zeros(len(self.data.people), dtype=int)
        stratum, self.stratum_names = labels(self.data.people.table.column(self.strata))
        if len(self.stratum_names) > MAX_STRATA:
            problem = (
                f"'{self.strata}' has {len(self.stratum_names):,} levels, over the limit of {MAX_STRATA}."
            )
            raise TableError("people", problem, "Group them.")
        return stratum

    def _check_events(self, name: str, had_it: Array, coefficients: int) -> None:
        """Refuse one of several causes, or strata, that has too few events to be fitted."""
        events = np.bincount(self.stratum[had_it], minlength=len(self.stratum_names))
        fewest = max(FEWEST_EVENTS, smallest_cell())
        needed = max(fewest, coefficients + len(events) + 1)
        if events.sum() < needed:
            problem = f"the cause '{name}' has too few events: its hazard needs {needed}."
            remedy = "Merge it with another cause, count it as censored, or give it fewer covariates."
            raise TableError("people", problem, remedy)
        if events.min() < fewest:
            where = f"{self.strata} is '{self.stratum_names[events.argmin()]}'"
            problem = f"the cause '{name}' has too few events where {where}: a baseline needs {fewest}."
            raise TableError("people", problem, "Merge that stratum with another.")

    def _association(self, asked: Kinds | None, theirs: Association | None) -> dict[str, Any]:
        decay = self.options.decay
        default: Kinds = ("weighted",) if decay or self.options.weight else ("value",)
        if theirs:
            default = theirs.kinds
        kinds = default if asked is None else asked
        association: dict[str, Any] = dict.fromkeys(kinds, 0)
        if "weighted" not in kinds:
            return association
        if self.options.weight:
            return association | {"weight": self.options.weight}
        if theirs and theirs.weighted is not None and not decay:
            return association | theirs.model_dump(include={"decay", "decay_estimated", "weight"})
        rate = decay if isinstance(decay, float) else default_decay(self.gap)
        if not decay:
            self.notes.append(
                f"The weight is exp(-lag / {1 / rate:.5g}), from the usual gap between measurements. "
                'Set `decay` to choose another rate, or to "estimate".'
            )
        return association | {"decay": rate, "decay_estimated": decay == "estimate"}

    def _baseline(self, cause: str, had_it: Array, kind: Any, knots: Any, like: Baseline | None) -> Any:
        """The baseline of one cause in one stratum, with its knots where `had_it` says that it has events."""
        exit = self.data.exit
        kind = kind or (like.kind if like else "spline")
        events = exit[had_it]
        moments = len(np.unique(events))
        if moments < EVENTS_FOR_SPLINE <= len(events):
            self.notes.append(
                f"The events of '{cause}' fall on only {moments} distinct {plural('time', moments)}, taken "
                "as exact. If each stands for a whole period, such as a year, give its middle as the exit."
            )
        if kind == "weibull":
            problem = "this person has an event at time 0, which a Weibull baseline rules out."
            self.data.people.table.refuse(
                had_it & (exit == 0), problem, f"Use {Option('baseline', 'spline')}."
            )
            return {kind: {"log_rate": 0, "shape": 1}}
        if like and like.kind == kind and knots is None:
            return like.to_data()
        too_few = len(events) < EVENTS_FOR_SPLINE or moments < TIMES_FOR_SPLINE
        if kind == "spline" and knots is None and too_few:
            self.notes.append(f"With so few times of '{cause}', the baseline is a constant.")
            return {"piecewise": {"log_rates": [0]}}
        chosen = choose_knots(kind, knots, events, exit.max(), self.start).tolist()
        if kind == "spline":
            return {kind: {"knots": chosen, "coefficients": np.zeros(len(chosen) + 2).tolist()}}
        return {kind: {"knots": chosen, "log_rates": np.zeros(len(chosen) + 1).tolist()}}
