"""Choosing the model: frailty first, and then as many states as the data still ask for."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from estimators.mmmpp.blocks import LaidOutClaims
from estimators.mmmpp.frailty_evidence import VarianceScore, has_excess_zeros, variance_score
from estimators.mmmpp.frailty_search import SearchGoal, frailty_fit, with_levels_fixed
from estimators.mmmpp.likelihood import MmmppLikelihood
from estimators.mmmpp.objections import COLLAPSED, objection_to
from estimators.mmmpp.options import MmmppOptions
from estimators.mmmpp.parameters import MmmppParameters, TermsOfClaims
from estimators.mmmpp.search import RoughFit, fit_from, screen, thorough_fit
from estimators.mmmpp.starts import split_starts, spread_starts
from sim.core.errors import plural
from sim.core.spec import Array

CRITICAL_Z = float(special.ndtri(0.99))
"""Frailty, and a share of non-users, are each kept if a one-sided test at 1% asks for them."""
FEWEST_PEOPLE = 5
"""Assumed: fewer people cannot show a law of frailty."""
SPREAD_STARTS = 4
SCREENING_STEPS = 15
FIXED_LEVEL_STEPS = 12


@dataclass(frozen=True)
class StateCandidate:
    """The fit of one number of states, and why it may not be chosen even if its BIC is the least."""

    fit: RoughFit
    bic: float
    objection: str = ""


class StateSelection:
    """Fits each number of states that the options allow, with or without frailty."""

    def __init__(
        self, options: MmmppOptions, claims: LaidOutClaims, on_step: Callable[[str], object]
    ) -> None:
        self.options = options
        self.claims = claims
        self.terms = TermsOfClaims(options, claims)
        self.on_step = on_step
        self.sizes = options.candidates()
        self._penalty = float(np.log(len(claims.timeline.records.time)))
        self._one_state: RoughFit | None = None

    def candidates(self) -> list[StateCandidate]:
        """From the fewest states up. Where the data choose, that ends where BIC stops falling."""
        found: list[StateCandidate] = []
        best = None
        for states in self.sizes:
            self.on_step(f"Fitting {len(states)} {plural('state', len(states))}")
            if len(states) == 1:
                fit = self.one_state()
            else:
                fit = self._several_states(states, found[-1].fit if found else None, best)
            found.append(self._judged(fit, best))
            if best is None or (found[-1].bic < best.bic and not found[-1].objection):
                best = found[-1]
            # A model that is passed over may only have too few states, so the search goes on past it.
            rose = len(found) > 1 and found[-1].bic >= found[-2].bic
            if self.options.chooses_states and (rose or found[-1].objection == COLLAPSED):
                break
        return found

    def one_state(self) -> RoughFit:
        """The model without hidden states."""
        if self._one_state is None:
            names = self.sizes[0] if len(self.sizes[0]) == 1 else ("1",)
            fit = thorough_fit(MmmppParameters(self.terms, names))
            score = self._evidence_of_frailty(fit)
            if score:
                parameters = fit.parameters.with_frailty(self._parts_asked_for(fit.parameters))
                start = self._with_variance(parameters, fit, score.variance)
                fit = self._non_users_settled(frailty_fit(MmmppLikelihood(parameters, self.claims), [start]))
            self._one_state = fit
        return self._one_state

    def _bic(self, parameters: MmmppParameters, value: float) -> float:
        return self._penalty * len(parameters) - 2 * value

    def _judged(self, fit: RoughFit, best: StateCandidate | None) -> StateCandidate:
        bic = self._bic(fit.parameters, fit.value)
        if best is None or bic >= best.bic:
            return StateCandidate(fit, bic)
        return StateCandidate(fit, bic, objection_to(fit, best.fit, best.bic - bic))

    def _several_states(
        self, states: tuple[str, ...], previous: RoughFit | None, best: StateCandidate | None
    ) -> RoughFit:
        """Frailty that one state needed may be the states' own doing, so two states begin without it."""
        plain = MmmppParameters(self.terms, states)
        if previous is not None and previous.posteriors and len(previous.parameters.states) > 1:
            return self._with_frailty_inherited(plain, previous, best)
        if len(self.sizes) == 1:
            without = thorough_fit(plain)
        else:
            without = fit_from(
                MmmppLikelihood(plain, self.claims), self._screened(plain, self.claims, previous)
            )
        score = self._evidence_of_frailty(without)
        if not score:
            return without
        one_state = self.one_state()
        parameters = plain.with_frailty(tuple(one_state.parameters.frailty) or self._parts_asked_for(plain))
        starts = [self._with_variance(parameters, without, score.variance)]
        if one_state.posteriors:
            starts.append(self._start_after(one_state, plain, parameters))
        needed = self._needed(parameters, best)
        fit = frailty_fit(MmmppLikelihood(parameters, self.claims), starts, SearchGoal(needed))
        return self._non_users_settled(fit) if fit.value > needed else fit

    def _with_frailty_inherited(
        self, plain: MmmppParameters, previous: RoughFit, best: StateCandidate | None
    ) -> RoughFit:
        """Only a fit that would be chosen is asked whether it still needs the frailty."""
        parameters = plain.with_frailty(tuple(previous.parameters.frailty))
        needed = self._needed(parameters, best)
        start = self._start_after(previous, plain, parameters)
        fit = frailty_fit(
            MmmppLikelihood(parameters, self.claims), [start], SearchGoal(needed, previous.value)
        )
        if fit.value <= needed:
            return fit
        if not self._frailty_is_asked_for():
            without = fit_from(MmmppLikelihood(plain, self.claims), plain.carried(fit.x, parameters))
            if not self._evidence_of_frailty(without):
                return without
        return self._non_users_settled(fit)

    def _needed(self, parameters: MmmppParameters, best: StateCandidate | None) -> float:
        """The log-likelihood at which a model would tie with the best so far."""
        return -np.inf if best is None else (self._bic(parameters, 0) - best.bic) / 2

    def _screened(self, plain: MmmppParameters, claims: LaidOutClaims, previous: RoughFit | None) -> Array:
        """The best start: from a few that are spread out, and from splitting the states of a smaller fit."""
        further_states = len(plain.states) - 1
        if previous is None or further_states == 1 or len(previous.parameters.states) != further_states:
            starts = spread_starts(plain, self.options.starts or SPREAD_STARTS * further_states)
        else:
            starts = split_starts(plain, previous.parameters, previous.x)
            starts += spread_starts(plain, self.options.starts or 1)
        return screen(plain, claims, starts, steps=SCREENING_STEPS)[0]

    def _start_after(self, previous: RoughFit, plain: MmmppParameters, parameters: MmmppParameters) -> Array:
        """A start with the frailty of a smaller fit, and with states that suit the levels which it gave."""
        claims = with_levels_fixed(previous)
        x = self._screened(plain, claims, previous)
        if len(plain.states) > 2:
            # With many states a sample is overfitted, and it is cheaper to undo that with the levels fixed.
            x = fit_from(MmmppLikelihood(plain, claims), x, steps=FIXED_LEVEL_STEPS).x
        x = parameters.carried(x, plain)
        for name, position in parameters.frailty.items():
            x[position] = previous.x[previous.parameters.frailty[name]]
        return x

    @staticmethod
    def _with_variance(parameters: MmmppParameters, without: RoughFit, variance: float) -> Array:
        x = parameters.carried(without.x, without.parameters)
        x[parameters.frailty["variance"]] = np.log(np.clip(variance, 0.003, 2))
        return x

    def _frailty_is_asked_for(self) -> bool:
        return self.options.frailty == "gamma" or bool(self.options.non_users) or self.options.death_link

    def _parts_asked_for(self, parameters: MmmppParameters) -> tuple[str, ...]:
        parts = ["variance"]
        if self.options.death_link and parameters.allowed["death"].any():
            parts.append("death_link")
        if self.options.non_users:
            parts.append("non_users")
        return tuple(parts)

    def _evidence_of_frailty(self, without: RoughFit) -> VarianceScore | None:
        """The score test of a fit without frailty, if the model is to have it."""
        if self._frailty_is_asked_for():
            return variance_score(without)
        if self.options.frailty == "none" or len(self.claims.timeline.records.people) < FEWEST_PEOPLE:
            return None
        score = variance_score(without)
        return score if score.z > CRITICAL_Z else None

    def _non_users_settled(self, fit: RoughFit) -> RoughFit:
        """The fit with a share of non-users or without, as a likelihood-ratio test decides."""
        if self.options.non_users is not None or self.options.frailty != "auto":
            return fit
        parts = [name for name in fit.parameters.frailty if name != "non_users"]
        has_them = "non_users" in fit.parameters.frailty
        if not has_them and not has_excess_zeros(fit):
            return fit
        parameters = fit.parameters.with_frailty(parts if has_them else [*parts, "non_users"])
        start = parameters.carried(fit.x, fit.parameters)
        if not has_them:
            silent = np.mean(self.claims.timeline.records.counts() == 0)
            start[parameters.frailty["non_users"]] = special.logit(silent / 3)
        least_gain = CRITICAL_Z**2 / 2
        needed = fit.value - least_gain if has_them else fit.value + least_gain
        other = frailty_fit(MmmppLikelihood(parameters, self.claims), [start], SearchGoal(needed))
        return other if other.value > needed else fit
