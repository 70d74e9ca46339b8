"""The working parameters: where each acts, and how far it may go."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from estimators.core.formulas import Design, formula_columns
from estimators.core.optimiser import Bounds
from estimators.core.tables import Table, TableError
from estimators.mmmpp import kernels
from estimators.mmmpp.blocks import ClaimsBlock, LaidOutClaims
from estimators.mmmpp.families import WorkingRange
from estimators.mmmpp.options import GROUPS, MmmppOptions
from estimators.mmmpp.quadrature import FrailtyLaw
from estimators.mmmpp.sweeps import BlockParameters
from sim.core.errors import InputError, Option
from sim.core.spec import Array
from sim.core.terms import columns_of
from sim.models.claims.chains import has_one_stationary_law, stationary
from sim.models.claims.marks import parent_of

MAX_PARAMETERS = 1000
EFFECT = WorkingRange(0, -15, 15)
"""Of a covariate, per standard deviation."""
DAILY_LIMITS = {"transitions": 5, "death": 5, "rates": 15}
"""Days cannot tell faster rates from these."""
FRAILTY_RANGES = {
    "variance": WorkingRange(np.log(0.3), np.log(1e-4), np.log(20)),
    "non_users": WorkingRange(-3, -15, 5),
    "death_link": WorkingRange(0, -4, 4),
}
"""Of the log of the variance, the logit of the share of non-users, and the power."""


class PredictorTerms(NamedTuple):
    """The terms of some rates or a mark: those with an effect for each state, then the shared ones."""

    design: Design
    own: int
    """How many the first are."""
    matrix: Array
    """The intercept and the terms, for each distinct row of covariates."""


NO_TERMS = PredictorTerms(Design((), np.zeros((1, 0)), np.zeros(0), np.ones(0), {}), 0, np.ones((1, 1)))


class TermsOfClaims:
    """Expands each formula once, however many numbers of states are tried."""

    def __init__(self, options: MmmppOptions, claims: LaidOutClaims) -> None:
        self.options = options
        self.claims = claims
        self._expanded: dict[str, PredictorTerms] = {}

    def __getitem__(self, name: str) -> PredictorTerms:
        if name not in self._expanded:
            self._expanded[name] = self._expand(name)
        return self._expanded[name]

    def intercept(self) -> PredictorTerms:
        """For a group of rates that the model does not have."""
        return NO_TERMS._replace(matrix=np.ones((len(self.claims.patterns.covariates), 1)))

    def _expand(self, name: str) -> PredictorTerms:
        claims = self.claims
        formulas = self.options.covariates(name)
        distinct = claims.marks[name].contexts if name in claims.marks else claims.patterns.covariates
        if not formula_columns(*formulas):
            return NO_TERMS._replace(matrix=np.ones((len(distinct), 1)))
        table: Table = claims.timeline.spells.covariates
        if name in claims.marks:
            table = claims.marks[name].contexts_by_person(claims.timeline)
        own, shared = (Design.from_formula(formula, table) for formula in formulas)
        design = Design.from_terms(own.terms + shared.terms, table, own.levels | shared.levels)
        for term in design.terms:
            if parent_of(term, claims.marks) and len(columns_of([term])) > 1:
                remedy = "Make it read covariates alone, or one mark alone."
                raise InputError(f"'{term}' cannot act on this mark.", remedy, key=f"marks.{name}")
        matrix = np.insert(design.apply(distinct.frame), 0, 1, axis=1)
        return PredictorTerms(design, len(own.terms), np.ascontiguousarray(matrix))


@dataclass(frozen=True)
class StateRegression:
    """Predictors, by state and column, that are linear in the working parameters."""

    terms: PredictorTerms
    index: Array
    """The parameter of each term (the intercept first), state and column; -1 where there is none."""
    slots: Array
    """The same as rows of a term, a predictor and a parameter."""

    def coefficients(self, x: Array) -> Array:
        """Laid out as `index` is."""
        return np.asarray(np.append(x, 0)[self.index])

    def predictors(self, x: Array, rows: Array) -> Array:
        """By row of covariates, state and column."""
        flat = self.terms.matrix[rows] @ self.coefficients(x).reshape(len(self.index), -1)
        return np.asarray(flat).reshape(len(rows), *self.index.shape[1:])


def _used(index: Array) -> Array:
    return np.asarray(index[index >= 0])


class MmmppParameters:
    """The structure that the options ask for, with these states and these parts of frailty."""

    def __init__(self, terms: TermsOfClaims, states: tuple[str, ...], frailty: Sequence[str] = ()) -> None:
        self.terms = terms
        self.options = terms.options
        self.claims = terms.claims
        self.states = states
        self._ranges: list[WorkingRange] = []
        self.allowed = self._allowed()
        self.stationary = self.options.initial == "stationary"
        if self.stationary and not has_one_stationary_law(self.allowed["transitions"]):
            problem = "with these transitions there is no one stationary law."
            raise InputError(problem, f"Give {Option('initial', 'free')}.", key="initial")
        self.entered = np.ones(len(states), bool)
        if isinstance(self.options.initial, tuple) and len(states) > 1:
            self.entered = np.isin(states, self.options.initial)
        # The first state in which people can enter is the reference.
        free = self.entered & (np.arange(len(states)) > self.entered.argmax()) & (not self.stationary)
        self.initial = self._add(NO_TERMS, free[:, None], [WorkingRange.logit(0.5)])
        self.regressions = {name: self._add_rates(name) for name in GROUPS}
        self.regressions |= {name: self._add_mark(name) for name in self.claims.marks}
        self.frailty = {name: len(self._ranges) + i for i, name in enumerate(frailty)}
        """The position of each parameter of frailty. They come last."""
        self._ranges += [FRAILTY_RANGES[name] for name in frailty]
        if len(self) > MAX_PARAMETERS:
            problem = f"This model has {len(self):,} parameters, over the limit of {MAX_PARAMETERS:,}."
            raise InputError(problem, "Use fewer states, or share effects between them.")
        self.pooled, low, high, self.collapse = np.array(self._ranges, float).T
        self.bounds = Bounds(low, high)

    def __len__(self) -> int:
        return len(self._ranges)

    def _allowed(self) -> dict[str, Array]:
        """For each group of rates, which of them the model has, by state and column."""
        n = len(self.states)
        moves = ~np.eye(n, dtype=bool)
        can_die = np.ones(n, bool)
        if self.options.allowed is not None and n > 1:
            targets = [self.options.allowed.get(state, ()) for state in self.states]
            moves = np.array([[to in each for to in self.states] for each in targets])
            if any("death" in each for each in targets):
                can_die = np.array(["death" in each for each in targets])
        can_die &= bool(np.any(self.claims.timeline.code >= kernels.DEATH))
        return {"transitions": moves, "death": can_die[:, None], "rates": np.ones((n, 1), bool)}

    def _add_rates(self, name: str) -> StateRegression:
        timeline = self.claims.timeline
        records = timeline.records
        count = np.count_nonzero(timeline.code >= kernels.DEATH if name == "death" else records.counted)
        span = WorkingRange.around(np.log(max(count, 1) / records.exposure().sum()), 25, 10)
        if records.dated:
            span = span._replace(high=min(span.high, np.log(DAILY_LIMITS[name])))
        elif (
            name == "rates"
            and records.ties == "keep"
            and not timeline.wait[timeline.code == kernels.CONTACT].all()
        ):
            span = span._replace(collapse=1)
        allowed = self.allowed[name]
        terms = self.terms[name] if allowed.any() else self.terms.intercept()
        return self._add(terms, allowed, [span] * allowed.shape[1])

    def _add_mark(self, name: str) -> StateRegression:
        values = self.claims.timeline.records.marks[name]
        family = self.claims.marks[name].family
        y = values.y[~np.isnan(values.y)]
        varying = family.varying(y)
        if not len(varying) or np.ptp(varying) == 0:
            problem = f"'{name}' has too few different values to fit."
            raise TableError("events", problem, "Take it out of the marks.", key=name)
        spans = family.ranges(y)
        is_first = np.tile(np.arange(len(spans)) == 0, (len(self.states), 1))
        if values.levels:
            # The commonest level is the reference, and covariates act on all the others.
            return self._add(self.terms[name], ~is_first, spans, affected=~is_first)
        return self._add(self.terms[name], np.ones_like(is_first), spans, affected=is_first)

    def _add(
        self,
        terms: PredictorTerms,
        fitted: Array,
        spans: Sequence[WorkingRange],
        affected: Array | None = None,
    ) -> StateRegression:
        """Intercepts where `fitted`, by state and column. A mark's covariates act only where `affected`."""
        index = np.full((terms.matrix.shape[1], *fitted.shape), -1)
        for state, column in np.argwhere(fitted):
            index[0, state, column] = self._new(spans[column])
        places = fitted if affected is None else affected
        for term in range(1, len(index)):
            if term <= terms.own:
                index[term][places] = [self._new(EFFECT) for _ in range(places.sum())]
            elif affected is None:
                index[term][places] = self._new(EFFECT)
            else:
                # Shared by the states, but not by a mark's levels.
                for column in np.flatnonzero(places[0]):
                    index[term, :, column] = self._new(EFFECT)
        flat = index.reshape(len(index), -1)
        slots = np.column_stack([np.argwhere(flat >= 0), _used(flat)])
        return StateRegression(terms, index, np.array(slots, np.uint32, order="C"))

    def _new(self, span: WorkingRange) -> int:
        self._ranges.append(span)
        return len(self._ranges) - 1

    def intercepts(self, name: str) -> Array:
        """The positions of the intercepts of a group of rates, or of a mark."""
        return _used(self.regressions[name].index[0])

    def effects(self) -> Array:
        """The positions of all the effects of covariates."""
        return np.concatenate([_used(regression.index[1:]) for regression in self.regressions.values()])

    def with_frailty(self, frailty: Sequence[str]) -> "MmmppParameters":
        """The same states, with other parts of frailty."""
        return MmmppParameters(self.terms, self.states, frailty)

    def carried(self, x: Array, source: "MmmppParameters") -> Array:
        """Values here for those of `source`, which has the same states and other parts of frailty."""
        carried = np.array(self.pooled)
        common = len(self) - len(self.frailty)
        carried[:common] = x[:common]
        for name in self.frailty.keys() & source.frailty:
            carried[self.frailty[name]] = x[source.frailty[name]]
        return carried

    def collapsed(self, x: Array) -> bool:
        """Whether a state has narrowed onto a tariff or onto tied times, where no maximum exists."""
        room = np.where(self.collapse > 0, self.bounds.high - x, x - self.bounds.low)
        return bool(np.any(room[self.collapse != 0] < 1))

    def rates(self, x: Array, rows: Array) -> Array:
        """By row of covariates, laid out as `CohortModel.intensities` are."""
        parts = [np.exp(self.regressions[name].predictors(x, rows)) * self.allowed[name] for name in GROUPS]
        return np.concatenate(parts, axis=2)

    def start(self, x: Array) -> Array:
        """The free initial probabilities."""
        weights = np.exp(self.initial.coefficients(x)[0, :, 0]) * self.entered
        return np.asarray(weights / weights.sum())

    def frailty_law(self, x: Array) -> FrailtyLaw:
        """The law of people's levels."""
        non_users = special.expit(x[self.frailty["non_users"]]) if "non_users" in self.frailty else 0.0
        return FrailtyLaw(float(np.exp(x[self.frailty["variance"]])), float(non_users))

    def for_block(self, x: Array, block: ClaimsBlock) -> BlockParameters:
        """The model at `x`, as a block meets it."""
        rates = self.rates(x, block.covariate_rows)
        predictors = {
            name: self.regressions[name].predictors(x, c.context) for name, c in block.cells.items()
        }
        if self.stationary:
            initial = stationary(rates)[block.entry_patterns()]
        else:
            initial = np.tile(self.start(x), (len(block.people), 1))
        death_link = x[self.frailty["death_link"]] if "death_link" in self.frailty else 0.0
        return BlockParameters(rates, predictors, initial, float(death_link))
