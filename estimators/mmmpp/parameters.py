"""The working parameters: where each acts, how far it may go, and the model that they stand for."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from estimators.core.formulas import Covariates, Design
from estimators.core.tables import Table, TableError
from estimators.mmmpp.blocks import Marked
from estimators.mmmpp.families import Range
from estimators.mmmpp.options import GROUPS, MmmppOptions
from estimators.mmmpp.timeline import CONTACT, DEATH, Timeline
from sim.core.errors import InputError
from sim.core.spec import Array
from sim.core.terms import columns_of
from sim.models.claims.chains import has_one_stationary_law
from sim.models.claims.cohort import CohortModel
from sim.models.claims.marks import ALL, parent_of

MAX_PARAMETERS = 1000
EFFECT = Range(0, -15, 15)
"""Of a covariate, per standard deviation."""
# Days cannot tell faster rates from these.
DAILY_LIMITS = {"transitions": 5, "death": 5, "rates": 15}


@dataclass(frozen=True)
class Regression:
    """Predictors, by state and column, that are linear in the working parameters."""

    design: Design
    own: int
    """How many of the terms have an effect for each state. The rest are shared."""
    matrix: Array
    """The intercept and the terms, by pattern of covariates."""
    index: Array
    """The parameter of each term, state and column; -1 where there is none."""
    slots: Array

    def predictors(self, x: Array, patterns: Array) -> Array:
        coefficients = np.append(x, 0)[self.index]
        return np.asarray(self.matrix[patterns] @ coefficients.reshape(len(self.index), -1)).reshape(
            len(patterns), *self.index.shape[1:]
        )

    def natural(self, x: Array) -> tuple[Array, Array]:
        """The predictors at covariates of zero, and the effects of the raw terms."""
        coefficients = np.append(x, 0)[self.index]
        effects = coefficients[1:] / self.design.scale[:, None, None]
        return coefficients[0] - np.einsum("t,tik->ik", self.design.centre, effects), effects

    def named(self, effects: Array, shared: bool = False) -> dict[str, float]:
        """One predictor's own effects, or its shared ones, by term."""
        part = slice(self.own, None) if shared else slice(self.own)
        return dict(zip(self.design.terms[part], effects[part].tolist(), strict=True))


def _design(covariates: tuple[Covariates, Covariates], table: Table) -> tuple[Design, int]:
    """The terms with an effect for each state, and then the shared ones; and how many the first are."""
    own, shared = (Design.from_formula(each, table) for each in covariates)
    both = (
        Design.from_terms(own.terms + shared.terms, table, own.levels | shared.levels)
        if shared.terms
        else own
    )
    return both, len(own.terms)


class Parameters:
    """The structure that `options` asks for, with these states, on these data."""

    def __init__(
        self,
        options: MmmppOptions,
        states: tuple[str, ...],
        timeline: Timeline,
        patterns: Table,
        marks: Mapping[str, Marked],
    ) -> None:
        self.options, self.states, self.records, self.marks = options, states, timeline.records, marks
        n, self._ranges = len(states), list[Range]()
        self.regressions: dict[str, Regression] = {}
        exposure = float(np.sum(self.records.exit - self.records.entry))
        contacts, deaths = int(np.sum(timeline.code & CONTACT > 0)), int(np.sum(timeline.code >= DEATH))
        if not contacts:
            raise TableError(
                "events", "nobody has an event after their entry or first event. Give more follow-up."
            )
        exits = options.allowed
        moves = np.array(
            [
                [to != state if exits is None else to in exits.get(state, ()) for to in states]
                for state in states
            ]
        )
        dying = np.array([["death" in (exits or {}).get(state, ())] for state in states])
        self.allowed = {
            "transitions": moves,
            "death": (dying if dying.any() else ~dying) & (deaths > 0),
            "rates": np.ones((n, 1), bool),
        }
        self.stationary = options.initial == "stationary"
        if self.stationary and not has_one_stationary_law(moves):
            raise InputError('initial: with these transitions there is no one stationary law. Use "free".')
        self.entered = np.array(
            [isinstance(options.initial, str) or state in options.initial for state in states]
        )
        free = self.entered & (np.arange(n) > self.entered.argmax()) & (not self.stationary)
        self.initial = self._add(_design(("1", "1"), patterns), None, free[:, None], [Range.logit(0.5)])
        for name, count in zip(GROUPS, (contacts, max(deaths, 1), contacts), strict=True):
            span = Range.around(np.log(count / exposure), 25, 10)
            if self.records.dated:
                span = span._replace(high=min(span.high, np.log(DAILY_LIMITS[name])))
            elif (
                name == "rates"
                and self.records.ties == "keep"
                and not timeline.gap[timeline.code == CONTACT].all()
            ):
                span = span._replace(collapse=1)
            allowed = self.allowed[name]
            covariates = options.covariates(name) if allowed.any() else ("1", "1")
            design = _design(covariates, timeline.spells)
            self.regressions[name] = self._add(design, patterns, allowed, [span] * allowed.shape[1])
        for name, mark in marks.items():
            spans = mark.law.ranges(name, self.records.marks[name])
            first = np.tile(np.arange(len(spans)) == 0, (n, 1))
            design = _design(options.covariates(name), mark.contexts)
            for term in design[0].terms:
                if parent_of(term, marks) and len(columns_of([term])) > 1:
                    raise InputError(f"marks.{name}: make '{term}' read covariates alone, or one mark alone.")
            # The commonest level of a categorical mark is its reference.
            fitted, affected = (~first, ~first) if mark.law.family == "categorical" else (first | True, first)
            self.regressions[name] = self._add(design, mark.contexts, fitted, spans, affected)
        if len(self._ranges) > MAX_PARAMETERS:
            raise InputError(
                f"This model has {len(self._ranges):,} parameters, over the limit of {MAX_PARAMETERS:,}. "
                "Use fewer states, or share effects between them."
            )
        self.pooled, self.low, self.high, self.collapse = np.array(self._ranges, float).T

    def _add(
        self,
        terms: tuple[Design, int],
        table: Table | None,
        fitted: Array,
        spans: Sequence[Range],
        affected: Array | None = None,
    ) -> Regression:
        design, own = terms
        index = np.full((1 + len(design.terms), *fitted.shape), -1)
        for t, layer in enumerate(index):
            places = np.argwhere(fitted if t == 0 or affected is None else affected)
            numbers: dict[Any, int] = {}
            for i, k in places:
                # Shared by the states; and by the destinations of transitions, but not by a mark's levels.
                key = (i, k) if t <= own else None if affected is None else k
                if key not in numbers:
                    numbers[key] = len(self._ranges)
                    self._ranges.append(EFFECT if t else spans[k])
                layer[i, k] = numbers[key]
        matrix = np.ones((1, 1)) if table is None else np.insert(design.apply(table.frame), 0, 1, axis=1)
        flat = index.reshape(len(index), -1)
        slots = np.column_stack([np.argwhere(flat >= 0), flat[flat >= 0]])
        return Regression(
            design, own, np.ascontiguousarray(matrix), index, np.array(slots, np.uint32, order="C")
        )

    def collapsed(self, x: Array) -> bool:
        """Whether a state has narrowed onto a tariff, or onto tied times: the likelihood has no top there."""
        return bool(np.any(np.where(self.collapse > 0, self.high - x, x - self.low)[self.collapse != 0] < 1))

    def rates(self, x: Array, patterns: Array) -> Array:
        """By pattern, laid out as `CohortModel.intensities` are."""
        parts = [
            np.exp(self.regressions[name].predictors(x, patterns)) * self.allowed[name] for name in GROUPS
        ]
        return np.concatenate(parts, axis=2)

    def start(self, x: Array) -> Array:
        """The free initial probabilities."""
        weights = np.exp(self.initial.natural(x)[0][:, 0]) * self.entered
        return np.asarray(weights / weights.sum())

    def order(self, x: Array) -> list[int]:
        """The states by falling contact rate, as far as the structural zeros let them change places."""
        ranked = np.argsort(-x[self.regressions["rates"].index[0, :, 0]], kind="stable").tolist()
        moves, kinds = self.allowed["transitions"], self.entered + 2 * self.allowed["death"][:, 0]

        def extend(order: list[int]) -> Iterator[list[int]]:
            size = len(order)
            if (moves[np.ix_(order, order)] == moves[:size, :size]).all() and (
                kinds[order] == kinds[:size]
            ).all():
                yield from [order] if size == len(ranked) else ()
                for state in ranked:
                    yield from extend([*order, state]) if state not in order else ()

        return next(extend([]))

    def levels(self) -> dict[str, tuple[str, ...]]:
        """Those of the categorical covariates."""
        found = [regression.design.levels for regression in self.regressions.values()]
        return {name: levels for each in found for name, levels in each.items() if name not in self.marks}

    def model(self, x: Array, order: Sequence[int]) -> CohortModel:
        """The model at `x`, in which working state `order[i]` has the i-th name."""
        states, per = self.states, self.options.per
        shares = dict(zip(states, self.start(x)[list(order)].tolist(), strict=True))
        data: dict[str, Any] = {name: {} for name in (*GROUPS, "shared", "marks")}
        for name in GROUPS:
            regression = self.regressions[name]
            base, effects = regression.natural(x)
            if np.abs(base).max() > 600:
                raise InputError(
                    f"{name}: covariates of zero lie far from the data. Centre them, as in I(year - 2010)."
                )
            for i, j in np.argwhere(self.allowed[name]):
                place = order[i], order[j] if name == "transitions" else 0
                rate = {
                    "base": per * float(np.exp(base[place])),
                    "effects": regression.named(effects[:, *place]),
                }
                data["shared"][name] = regression.named(effects[:, *place], shared=True)
                if name == "transitions":
                    data[name].setdefault(states[i], {})[states[j]] = rate
                else:
                    data[name][states[i]] = rate
        data["marks"] = {name: self._mark(name, x, list(order)) for name in self.marks}
        data["initial"] = (
            "stationary"
            if self.stationary
            else {s: shares[s] for s in np.array(states)[self.entered].tolist()}
        )
        conventions = {
            "recorded": self.records.recorded,
            "ties": self.records.ties,
            "steps": self.options.steps,
        }
        return CohortModel.parse(data | conventions | {"states": states, "per": per})

    def _mark(self, name: str, x: Array, order: list[int]) -> dict[str, Any]:
        regression, law, levels = (
            self.regressions[name],
            self.marks[name].law,
            self.records.marks[name].levels,
        )
        base, effects = regression.natural(x)
        effects = effects[:, order] * law.scale

        def of_column(k: int) -> dict[str, dict[str, float]]:
            own = {state: regression.named(effects[:, i, k]) for i, state in enumerate(self.states)}
            found = own | {ALL: regression.named(effects[:, 0, k], shared=True)}
            return {state: terms for state, terms in found.items() if terms}

        data = {"family": law.family, **law.natural(base[order], levels)}
        if len(effects) and levels:
            return data | {"level_effects": {level: of_column(k) for k, level in enumerate(levels) if k}}
        return data | {"effects": of_column(0)}
