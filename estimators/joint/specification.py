"""From tables and options to the form of a joint model, with each default chosen and each choice checked."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from estimators.core.formulas import Covariates, Design, formula_columns
from estimators.core.tables import People, Table, TableError
from estimators.joint.cause_builder import CauseBuilder, counterparts, design_like
from estimators.joint.data import JointData, only_marker, read_causes
from estimators.joint.defaults import default_start, tabulate, usual_gap
from estimators.joint.options import JointOptions, MarkerFormula, by_name
from estimators.joint.readings import Readings, are_counts, check_family
from sim.core.errors import InputError, Option, listing
from sim.core.spec import Array
from sim.core.terms import INTERCEPT
from sim.models.joint.markers import DISPERSION, MarkerFamily, MixedMarker
from sim.models.joint.model import MAX_EFFECTS, JointModel
from sim.models.joint.shapes import TIME

MAX_NON_NORMAL_EFFECTS = 6
MAX_BERNOULLI_EFFECTS = 4
MOST_NEGATIVE = 0.05
"""The largest share of a count that a normal model may put below zero, unless it was asked for."""


class MarkerChoice(NamedTuple):
    """What was asked of one marker, by the options or else by `like`."""

    mean: Covariates
    offset: str | None
    family: MarkerFamily | None
    has_slope: bool


class Specification:
    """The `data`, and a `template` model of the right form with a design for each marker and cause.

    like: a model whose form replaces the defaults.
    weight: a function of the lag, in place of the options' decay or table.
    """

    def __init__(
        self,
        table: Table,
        people: People,
        options: JointOptions,
        like: JointModel | None = None,
        weight: Callable[[Array], Any] | None = None,
    ) -> None:
        self.options = options
        self.like = like
        self.notes: list[str] = []
        self.means: list[Design] = []
        self.strata = options.strata or (like.strata if like else None)
        self.choices = self._marker_choices(table)
        self._read(table, people)
        self.gap = usual_gap(next(iter(self.data.readings.values())), self.data.exit)
        self.start = self._start()
        self.span = self.data.exit.max() - self.start
        markers = {name: self._marker(name, choice) for name, choice in self.choices.items()}
        self._check_effects(markers)
        if weight:
            options = options.model_copy(update={"weight": tabulate(weight, 2 * self.span)})
        builder = CauseBuilder(self.data, options, self.strata, self.start, self.gap, self.notes)
        causes = builder.causes(self.cause, self._formulas, like, self._like_markers)
        self.hazards = builder.designs
        levels = {key: value for one in (*self.means, *self.hazards) for key, value in one.levels.items()}
        if self.strata:
            levels.setdefault(self.strata, tuple(builder.stratum_names))
        self.template = JointModel.of(markers, causes, strata=self.strata, start=self.start, levels=levels)

    def _marker_choices(self, table: Table) -> dict[str, MarkerChoice]:
        options = self.options
        theirs = self.like.all_markers if self.like else {}
        formulas = options.formulas or [MarkerFormula("", None, None)]
        if not options.names_markers:
            names = list(theirs) or [only_marker(table, options.columns())]
            formulas = [formulas[0]._replace(name=name) for name in names]
        names = [formula.name for formula in formulas]
        self._like_markers = counterparts(names, {name: name for name in theirs})
        given = {key: by_name(getattr(options, key), names, key) for key in ("family", "offset", "random")}
        choices = {}
        for name, mean, offset in formulas:
            default = MarkerChoice(TIME, None, None, True)
            if name in self._like_markers:
                default = _choice_like(theirs[self._like_markers[name]], same_values=name in theirs)
            random = given["random"][name]
            choices[name] = MarkerChoice(
                default.mean if mean is None else mean,
                offset or given["offset"][name] or default.offset,
                given["family"][name] or default.family,
                random == TIME if random else default.has_slope,
            )
        return choices

    def _read(self, table: Table, people: People) -> None:
        """Set `data`, each person's `cause`, and the formula of each cause's hazard."""
        theirs = self.like.all_causes if self.like else {}
        self.causes = read_causes(people, list(theirs) if len(theirs) > 1 else [])[1]
        if "died" in people.table and "cause" in people.table and len(self.causes) == 1:
            self.notes.append(
                "The event is `died`. To fit each `cause` as a competing risk, leave `died` out."
            )
        like_causes = counterparts(self.causes, theirs)
        self._formulas: dict[str, Covariates] = {}
        for name, given in by_name(self.options.hazard, self.causes, "hazard").items():
            inherited = given is None and name in like_causes
            self._formulas[name] = tuple(like_causes[name].hazard) if inherited else given or ""
        fixed = formula_columns(*(choice.mean for choice in self.choices.values()))
        in_hazards = formula_columns(*self._formulas.values())
        strata = [self.strata] if self.strata else []
        covariates = [one for one in dict.fromkeys([*fixed, *in_hazards, *strata]) if one != TIME]
        may_change = [column for column in in_hazards if column not in (*fixed, *strata)]
        offsets = {name: choice.offset for name, choice in self.choices.items()}
        self.data = JointData.read(table, people, offsets, covariates, may_change).complete(covariates)
        self.data.check_for_fitting()
        self.cause = read_causes(self.data.people, self.causes)[0]
        if self.cause.max() < 0:
            column = "died" if "died" in people.table else "cause"
            raise TableError(
                "people", "there are no deaths, so no hazard can be fitted.", f"Check '{column}'."
            )
        if self.data.changes is not None:
            changing = listing(self.data.changes.columns.drop(TIME))
            self.notes.append(f"Changing with time, each value holding until the next: {changing}.")

    def _start(self) -> float:
        earliest = self.data.people.entry.min()
        start = self.options.start
        if start is None and self.like:
            start = self.like.start
        if start is None:
            start = default_start(earliest, self.data.exit.max())
            if start:
                self.notes.append(
                    f"Nobody was followed before time {start:g}, so the hazard starts there, and the random "
                    "effects are those of people alive then. Set `start` to choose another time."
                )
        if start > earliest:
            raise InputError(f"some people enter from time {earliest:g}.", "Make it no later.", key="start")
        return start

    def _marker(self, name: str, choice: MarkerChoice) -> dict[str, Any]:
        data = self.data
        readings = data.readings[name]
        family = choice.family or self._default_family(name, readings)
        check_family(data.table, name, readings, family)
        if choice.has_slope and not np.ptp(readings.time):
            problem = f"all of '{name}' are at one time, so they show no slope."
            raise TableError(data.table.name, problem, f"Use {Option('random', '1')}.")
        frame = data.people.table.frame
        used = [column for column in formula_columns(choice.mean) if column != TIME]
        columns = {column: frame[column].array.take(readings.person) for column in used}
        columns |= {"id": readings.person, TIME: readings.time}
        rows = pd.DataFrame(columns, data.table.frame.index[readings.row], copy=False)
        self.means.append(design_like(choice.mean, Table(data.table.name, rows), self.like))
        marker: dict[str, Any] = {
            "effects": dict.fromkeys((INTERCEPT, *self.means[-1].terms), 0),
            "family": family,
            "offset": choice.offset,
            "random": {"intercept": 1, "slope": 1 if choice.has_slope else None},
        }
        if readings.below.any():
            marker["limit"] = float(pd.Series(readings.value[readings.below]).mode()[0])
            self.notes.append(
                f"Below a limit of detection: {readings.below.sum():,} of the values of {name}."
            )
        return marker | dict.fromkeys(DISPERSION[family], 0.5)

    def _default_family(self, name: str, readings: Readings) -> MarkerFamily:
        """Normal, unless the marker is a count so small that a normal model would often make it negative."""
        if not are_counts(readings):
            return "normal"
        negative = special.ndtr(-readings.value.mean() / readings.value.std())
        if readings.value.max() > 1 and negative <= MOST_NEGATIVE:
            return "normal"
        family: MarkerFamily = "bernoulli" if readings.value.max() == 1 else "negative_binomial"
        self.notes.append(
            f"{name} has the family {family}: it holds whole numbers, and a normal model would make "
            f"{negative:.0%} of them negative. Set `family` to choose another."
        )
        return family

    def _check_effects(self, markers: Mapping[str, Any]) -> None:
        counts = {name: 1 + choice.has_slope for name, choice in self.choices.items()}
        non_normal = [
            name
            for name, marker in markers.items()
            if marker["family"] != "normal" or self.data.readings[name].below.any()
        ]
        bernoulli = [name for name, marker in markers.items() if marker["family"] == "bernoulli"]
        limits = [
            (list(markers), MAX_EFFECTS, "in all"),
            (
                non_normal,
                MAX_NON_NORMAL_EFFECTS,
                "for markers that are not normal or have a limit of detection",
            ),
            (bernoulli, MAX_BERNOULLI_EFFECTS, "for yes-or-no markers"),
        ]
        for names, limit, which in limits:
            total = sum(counts[name] for name in names)
            if total > limit:
                raise InputError(
                    f"Too many random effects: {listing(names, 12)} have {total}, and the limit {which} is "
                    f"{limit}.",
                    f"Take out a marker, or give some {Option('random', '1')}.",
                )


def _choice_like(marker: MixedMarker, same_values: bool) -> MarkerChoice:
    """The choices that give a marker's form. Its family and offset do not carry over to another column."""
    terms = tuple(term for term in marker.effects if term != INTERCEPT)
    has_slope = marker.random.slope is not None
    if same_values:
        return MarkerChoice(terms, marker.offset, marker.family, has_slope)
    return MarkerChoice(terms, None, None, has_slope)
