"""People who move between hidden states, make contacts at a rate that depends on the state, and may die."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import pandas as pd
from pydantic import Field, model_validator

from sim.core.clock import YEAR as YEAR
from sim.core.errors import InputError
from sim.core.spec import Array, Positive, Shares, Spec
from sim.core.terms import Effects, columns_of, design
from sim.models.claims import chains
from sim.models.claims.calendar import ContactCalendar, OperationalTime
from sim.models.claims.chains import CONTACT, DEATH
from sim.models.claims.frailty import GammaFrailty
from sim.models.claims.marks import ALL, MarkLaw, by_state, check_dependence, check_states, parent_of
from sim.models.model import Model, Rate, Slot
from sim.models.population import Population

MAX_STATES = 20
Recorded = Literal["exact", "contact_days"]
Ties = Literal["keep", "merge"]


class SharedEffects(Spec):
    """Effects that are the same in every state."""

    transitions: Effects = Field(default_factory=dict)
    """By term, the effect on the log of every rate of moving."""
    rates: Effects = Field(default_factory=dict)
    """By term, the effect on the log of every contact rate."""
    death: Effects = Field(default_factory=dict)
    """By term, the effect on the log of every death rate."""


class _PlacedRate(NamedTuple):
    """A rate with its name as a parameter, its keys in the model, and its cell in `intensities`."""

    name: str
    path: tuple[str, ...]
    row: int
    column: int
    rate: Rate


class CohortModel(Model):
    """A Markov-modulated marked Poisson process. A rate that is not given is a structural zero."""

    kind: Literal["cohort"] = "cohort"
    """The kind of model."""
    states: tuple[str, ...] = Field(min_length=1, max_length=MAX_STATES)
    """The names of the hidden states."""
    initial: Shares | Literal["stationary"]
    """The chance of each state at entry; or the long-run law of each person's transitions at entry."""
    per: Positive = 1
    """Rates are per this many units of time: 365.25 for yearly rates with times in days."""
    transitions: dict[str, dict[str, Rate]] = Field(default_factory=dict)
    """The rate of moving from each state to each other."""
    rates: dict[str, Rate]
    """By state, the rate of contacts; or the name of a categorical mark, whose weights add up to it."""
    death: dict[str, Rate] = Field(default_factory=dict)
    """By state, the rate of death."""
    shared: SharedEffects = Field(default_factory=SharedEffects)
    """Effects of covariates that are the same in every state."""
    frailty: GammaFrailty | None = None
    """How people's own levels of use differ. The contact rates are those of a person of level 1."""
    calendar: ContactCalendar | None = None
    """Factors on the contact rates by weekday, month and holiday. `clock` gives the date of time 0."""
    marks: dict[str, MarkLaw] = Field(default_factory=dict)
    """By name, what each contact carries, such as its kind or cost."""
    steps: dict[str, Positive] = Field(default_factory=dict)
    """Covariates that rise by 1 each time that this long has passed since entry, as an age in years does."""
    recorded: Recorded = "exact"
    """With `contact_days`, times are days and the marks are those of a whole day with contact."""
    ties: Ties = "keep"
    """With `merge`, lines at one exact time are read as one contact."""
    follow_up: Positive | None = None
    """The mean follow-up of the data that it was fitted to, which a simulation takes by default."""

    @classmethod
    def from_shorthand(cls, data: Any) -> Any:
        data = super().from_shorthand(data)
        if not isinstance(data, dict) or not isinstance(data.get("states"), list | tuple):
            return data
        data = dict(data)
        states = data["states"]
        for key in ("initial", "rates", "death"):
            if key in data:
                data[key] = by_state(data[key], states, key)
        if isinstance(data.get("marks"), dict):
            marks = {name: MarkLaw.expand(m, states, f"marks.{name}") for name, m in data["marks"].items()}
            data["marks"] = marks
            if isinstance(data.get("rates"), str) and data["rates"] in marks:
                kinds = MarkLaw.parse(marks[data["rates"]], f"marks.{data['rates']}")
                data["rates"] = dict(zip(states, kinds.weights(states).sum(axis=1).tolist(), strict=True))
        if isinstance(data.get("initial"), dict):
            given = data["initial"]
            rest = max(0, 1 - sum(p for p in given.values() if isinstance(p, int | float)))
            data["initial"] = {state: rest if p == "rest" else p for state, p in given.items()}
        return data

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(set(self.states)) < len(self.states) or ALL in self.states:
            remedy = f"Give each state a name of its own, other than '{ALL}'."
            raise InputError("a name cannot be used.", remedy, key="states")
        check_states(self._given_initial, self.states, "initial")
        for key in ("transitions", "rates", "death"):
            check_states(getattr(self, key), self.states, key)
        for origin, row in self.transitions.items():
            key = f"transitions.{origin}"
            check_states(row, self.states, key)
            if origin in row:
                raise InputError("a state does not move to itself.", "Remove that rate.", key=key)
        if self.initial == "stationary" and not chains.has_one_stationary_law(self._possible_moves()):
            problem = "these transitions have no one stationary law."
            raise InputError(problem, "Give the probabilities.", key="initial")
        if self.calendar and self.clock and self.clock.unit not in (None, "day"):
            problem = f"a calendar needs times in days, and these are {self.clock.units}."
            raise InputError(problem, "Convert them, or remove it.", key="calendar")
        if self.calendar and self.calendar.holidays and not (self.clock and self.clock.origin):
            raise InputError("holidays need the date of time 0.", "Give it as `clock`.", key="calendar")
        with_contacts = [state for state, rate in self.rates.items() if rate.base]
        for name, mark in self.marks.items():
            mark.check_by_state(self.states, with_contacts, f"marks.{name}")
            check_dependence(name, self.marks)
        return self

    @property
    def _given_initial(self) -> dict[str, float]:
        return {} if isinstance(self.initial, str) else self.initial

    def _possible_moves(self) -> Array:
        possible = np.zeros((len(self.states), len(self.states) + 2), bool)
        for placed in self._placed_rates():
            possible[placed.row, placed.column] = placed.rate.base > 0
        return possible[:, :DEATH]

    def _placed_rates(self) -> Iterator[_PlacedRate]:
        index = self.states.index
        for state, rate in self.rates.items():
            yield _PlacedRate(f"rate.{state}", ("rates", state), index(state), CONTACT, rate)
        for state, row in self.transitions.items():
            for to, rate in row.items():
                path = ("transitions", state, to)
                yield _PlacedRate(f"transition.{state}.{to}", path, index(state), index(to), rate)
        for state, rate in self.death.items():
            yield _PlacedRate(f"death.{state}", ("death", state), index(state), DEATH, rate)

    def slots(self) -> dict[str, Slot]:
        slots = {}
        for state in list(self._given_initial)[:-1]:
            slots[f"initial.{state}"] = Slot(("initial", state), "logit")
        for placed in self._placed_rates():
            slots |= placed.rate.slots(placed.name, *placed.path)
        for name, key in (("rate", "rates"), ("transition", "transitions"), ("death", "death")):
            for term in getattr(self.shared, key):
                slots[f"{name}.{ALL}.{term}"] = Slot(("shared", key, term))
        for part in (self.frailty, self.calendar):
            if part:
                slots |= part.slots()
        for name, mark in self.marks.items():
            slots |= mark.slots(name)
        return slots

    def _own_data(self) -> dict[str, Any]:
        data = super()._own_data()
        if self._given_initial:
            # The last initial probability is no parameter: it follows from the others.
            data["initial"][list(self._given_initial)[-1]] = "rest"
        return data

    def rate_terms(self) -> list[str]:
        """The terms that act on transitions, contact rates or death."""
        own = [placed.rate.effects for placed in self._placed_rates()]
        shared = [effects for _, effects in self.shared]
        return list(dict.fromkeys(term for effects in own + shared for term in effects))

    def terms(self) -> list[str]:
        """Every term that reads people's covariates."""
        of_marks = [term for mark in self.marks.values() for term in mark.terms()]
        of_people = [term for term in of_marks if not parent_of(term, self.marks)]
        return list(dict.fromkeys(self.rate_terms() + of_people))

    def columns(self) -> list[str]:
        """The covariates that it reads or steps."""
        return list(dict.fromkeys([*columns_of(self.terms()), *self.steps]))

    def case_mix(self) -> tuple[pd.DataFrame, Array]:
        """Rows of covariates that stand for the model's population, and their weights."""
        return (self.population or Population()).cases(points=12)

    def start(self, intensities: Array) -> Array:
        """The initial probabilities of people who have these intensities at entry."""
        if isinstance(self.initial, str):
            return chains.stationary(intensities)
        chances = [self.initial.get(state, 0.0) for state in self.states]
        return np.broadcast_to(chances, intensities.shape[:-1])

    def intensities(self, table: Any) -> Array:
        """Rates per unit of time, by row of `table` and state: to each state, then `DEATH` and `CONTACT`."""
        terms = self.rate_terms()
        n = len(self.states)
        base = np.zeros((n, n + 2))
        slopes = np.zeros((len(terms), n, n + 2))
        for _, path, row, column, rate in self._placed_rates():
            shared = getattr(self.shared, path[0])
            base[row, column] = rate.base / self.per
            slopes[:, row, column] = [rate.effects.get(term, 0.0) + shared.get(term, 0.0) for term in terms]
        matrix = design(terms, table)
        used = base > 0
        rates = np.zeros((len(matrix), n, n + 2))
        with np.errstate(over="ignore"):
            rates[:, used] = np.exp(np.log(base[used]) + matrix @ slopes[:, used])
        if not np.isfinite(rates).all():
            remedy = "Check their units against the model's."
            raise InputError("A rate is not finite at these covariates.", remedy)
        return rates

    def operational_time(self, start: float, end: float, dated: bool) -> OperationalTime | None:
        """The calendar's clock from `start` to `end`, if there is one. With `dated`, times are whole days."""
        if self.calendar is None:
            return None
        return self.calendar.operational_time(start, end, self.clock.origin if self.clock else None, dated)

    def _intensities_at(self, covariates: Mapping[str, Any]) -> Array:
        table = {name: [value] for name, value in covariates.items()}
        self.check_covariates(self.rate_terms(), table)
        return np.asarray(self.intensities(table)[0])

    def durations(self, /, **covariates: Any) -> pd.Series:
        """The mean length of a stay in each state, which a move or death ends, at these covariates."""
        leaving = self._intensities_at(covariates)[:, :CONTACT].sum(axis=1)
        with np.errstate(divide="ignore"):
            return pd.Series(1 / leaving, self.states)

    def time_shares(self, horizon: float | None = None, /, **covariates: Any) -> pd.Series:
        """The share of time alive that is spent in each state.

        Args:
            horizon: how long after entry to look. By default a whole life, or the long run if nobody dies.
            covariates: their values, which are held fixed.
        """
        rates = self._intensities_at(covariates)
        time = chains.time_in_states(rates, self.start(rates), horizon)
        return pd.Series(time / time.sum(), self.states)

    def death_risk(
        self,
        people: pd.DataFrame,
        states: Any,
        at: float,
        horizons: Sequence[float],
        multipliers: Array | None = None,
    ) -> Array:
        """The chance of death within each horizon (columns), for people (rows) who are alive at some time.

        Args:
            people: `id`, and the covariates at `entry`, which go on stepping from then.
            states: each person's chance of each state at that time.
            at: the time.
            horizons: lengths of time from then.
            multipliers: each person's own factors on the rates, laid out as `intensities` are.
                By default everyone is of level 1; `estimators.predict_claims` allows for their own.
        """
        self.check_covariates(self.rate_terms(), people)
        if not np.isfinite(horizons).all():
            raise InputError("one is not finite.", "Give finite lengths of time.", key="horizons")
        alive = np.array(states, float)
        risks = np.empty((len(people), len(horizons)))
        since_entry = np.maximum(at - np.asarray(people.get("entry", np.zeros(len(people))), float), 0)
        reached = 0.0
        for h in np.argsort(horizons):
            for rates, length in self.constant_stretches(
                people, since_entry + reached, horizons[h] - reached
            ):
                generators = chains.generators(rates if multipliers is None else rates * multipliers)
                survival = chains.exponentials(generators * length[:, None, None])
                alive = np.einsum("pi,pij->pj", alive, survival)
            reached = max(horizons[h], 0.0)
            risks[:, h] = np.clip(1 - alive.sum(axis=1), 0, 1)
        return risks

    def constant_stretches(
        self, people: pd.DataFrame, since_entry: Array, length: float
    ) -> Iterator[tuple[Array, Array]]:
        """Cut the time ahead at each step of a covariate: everyone's intensities, and how long they hold."""
        table = {name: people[name].to_numpy() for name in ["id", *columns_of(self.rate_terms())]}
        periods = {name: period for name, period in self.steps.items() if name in table}
        taken = {name: since_entry // period for name, period in periods.items()}
        clock = since_entry
        end = since_entry + length
        while (clock < end).any():
            due = {name: (taken[name] + 1) * period for name, period in periods.items()}
            stop = np.min([end, *due.values()], axis=0)
            stepped = {name: table[name] + taken[name] for name in periods}
            yield self.intensities(table | stepped), stop - clock
            clock = stop
            taken = {name: taken[name] + (stop >= due[name]) for name in periods}
