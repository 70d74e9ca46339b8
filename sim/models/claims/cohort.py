"""People who move between hidden states, make contacts at a rate that depends on the state, and may die."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from pydantic import Field, model_validator

from sim.core.errors import InputError, suggest
from sim.core.spec import Array, Positive, Shares, Spec
from sim.core.terms import Effects, columns_of, design
from sim.models.claims.chains import (
    CONTACT,
    DEATH,
    exponentials,
    generators,
    has_one_long_run,
    stationary,
    time_in_states,
)
from sim.models.claims.marks import ALL, PARAMETERS, Mark, by_state, parent_of
from sim.models.model import Model, Rate, Slot
from sim.models.population import Population

MAX_STATES = 20
YEAR = 365.25
Recorded = Literal["exact", "contact_days"]
Ties = Literal["keep", "merge"]


class Shared(Spec):
    """Effects on every transition, every contact rate or every death rate alike."""

    transitions: Effects = Field(default_factory=dict)
    rates: Effects = Field(default_factory=dict)
    death: Effects = Field(default_factory=dict)


class CohortModel(Model):
    """A Markov-modulated marked Poisson process. A rate that is not given is a structural zero."""

    kind: Literal["cohort"] = "cohort"
    states: tuple[str, ...] = Field(min_length=1, max_length=MAX_STATES)
    initial: Shares | Literal["stationary"]
    """The chance of each state at entry; or the long-run law of each person's transitions at entry."""
    per: Positive = 1
    """Rates are per this many units of time: 365.25 for yearly rates with times in days."""
    transitions: dict[str, dict[str, Rate]] = Field(default_factory=dict)
    rates: dict[str, Rate]
    death: dict[str, Rate] = Field(default_factory=dict)
    shared: Shared = Field(default_factory=Shared)
    marks: dict[str, Mark] = Field(default_factory=dict)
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
        if not isinstance(data, dict) or not isinstance(states := data.get("states"), list | tuple):
            return data
        data = data | {
            key: by_state(data[key], states, key) for key in ("initial", "rates", "death") if key in data
        }
        if isinstance(marks := data.get("marks"), dict):
            data["marks"] = {name: Mark.expand(mark, states, f"marks.{name}") for name, mark in marks.items()}
            if isinstance(name := data.get("rates"), str) and name in marks:
                totals = Mark.parse(data["marks"][name], f"marks.{name}").weights(states).sum(axis=1)
                data["rates"] = dict(zip(states, totals.tolist(), strict=True))
        if isinstance(initial := data.get("initial"), dict):
            rest = max(0, 1 - sum(p for p in initial.values() if isinstance(p, int | float)))
            data["initial"] = {state: rest if p == "rest" else p for state, p in initial.items()}
        return data

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(set(self.states)) < len(self.states) or ALL in self.states:
            raise ValueError(f"states: give each state a name of its own, other than '{ALL}'.")
        self.check_states(self._free_start, "initial")
        for key in ("transitions", "rates", "death"):
            self.check_states(getattr(self, key), key)
        for origin, row in self.transitions.items():
            self.check_states(row, f"transitions.{origin}")
            if origin in row:
                raise ValueError(f"transitions.{origin}: a state does not move to itself. Remove that rate.")
        if self.initial == "stationary":
            moves = np.zeros((len(self.states), len(self.states) + 2), bool)
            for _, _, i, j, rate in self._rates():
                moves[i, j] = rate.base > 0
            if not has_one_long_run(moves[:, :DEATH]):
                raise ValueError(
                    "initial: these transitions have no one stationary law. Give the probabilities."
                )
        for position, name in enumerate(self.marks):
            self._check_mark(name, list(self.marks)[:position])
        return self

    def _check_mark(self, name: str, above: list[str]) -> None:
        mark, key = self.marks[name], f"marks.{name}"
        if (mark.column or name) in ("id", "time"):
            raise ValueError(f"{key}: the events table has that column already. Rename the mark.")
        for parameter in PARAMETERS[mark.family]:
            self.check_states(values := getattr(mark, parameter), f"{key}.{parameter}")
            if len(values) < len(self.states):
                raise ValueError(f"{key}.{parameter}: give a value for each of {', '.join(self.states)}.")
        for level, values in (mark.probabilities or {}).items():
            self.check_states(values, f"{key}.probabilities.{level}")
        for group in (mark.effects, *mark.level_effects.values()):
            self.check_states(set(group) - {ALL}, f"{key}.effects")
        if mark.probabilities:
            active = [state for state, rate in self.rates.items() if rate.base]
            for state, total in zip(self.states, mark.weights(self.states).sum(axis=1), strict=True):
                if total > 1 + 1e-9 if mark.background else total == 0 and state in active:
                    raise ValueError(f"{key}: the probabilities sum to {total:g} in '{state}'. Correct them.")
        for given, levels in mark.only.items():
            if (
                given not in above
                or self.marks[given].only
                or not set(levels) <= set(self.marks[given].levels())
            ):
                raise ValueError(
                    f"{key}.only: name a categorical mark above it, and some of that mark's levels."
                )
        for other in above:
            first = self.marks[other]
            apart = any(
                set(mark.only[parent]).isdisjoint(first.only[parent])
                for parent in mark.only.keys() & first.only
            )
            shared = (first.column or other) == (mark.column or name)
            if shared and not (apart and mark.probabilities and first.probabilities):
                raise ValueError(
                    f"{key}: to share a column with '{other}', make both categorical and part them by `only`."
                )
        for term in mark.terms():
            parent = parent_of(term, self.marks)
            if parent and not (
                parent in above
                and self.marks[parent].probabilities
                and not self.marks[parent].only
                and len(columns_of([term])) == 1
            ):
                raise ValueError(
                    f"{key}: make '{term}' read covariates alone, or one categorical mark above it."
                )

    @property
    def _free_start(self) -> dict[str, float]:
        return {} if isinstance(self.initial, str) else self.initial

    def check_states(self, names: Iterable[str], key: str) -> None:
        """Refuse a name that is not a state's."""
        for name in names:
            if name not in self.states:
                raise InputError(f"{key}: there is no state '{name}'. {suggest(name, self.states)}")

    def _rates(self) -> Iterator[tuple[str, tuple[str, ...], int, int, Rate]]:
        """Each rate's name, its place in the model, and its row and column in `intensities`."""
        index = self.states.index
        for state, rate in self.rates.items():
            yield f"rate.{state}", ("rates", state), index(state), CONTACT, rate
        for state, row in self.transitions.items():
            for to, rate in row.items():
                yield f"transition.{state}.{to}", ("transitions", state, to), index(state), index(to), rate
        for state, rate in self.death.items():
            yield f"death.{state}", ("death", state), index(state), DEATH, rate

    def slots(self) -> dict[str, Slot]:
        slots = {
            f"initial.{state}": Slot(("initial", state), "logit") for state in list(self._free_start)[:-1]
        }
        for name, path, _, _, rate in self._rates():
            slots |= rate.slots(name, *path)
        for name, key in (("rate", "rates"), ("transition", "transitions"), ("death", "death")):
            slots |= {
                f"{name}.{ALL}.{term}": Slot(("shared", key, term)) for term in getattr(self.shared, key)
            }
        for name, mark in self.marks.items():
            slots |= mark.slots(name)
        return slots

    def _own_data(self) -> dict[str, Any]:
        # The last initial probability is no parameter: it follows the others.
        data = super()._own_data()
        for state in list(self._free_start)[-1:]:
            data["initial"][state] = "rest"
        return data

    def rate_terms(self) -> list[str]:
        """The terms that act on transitions, contact rates or death."""
        groups = [rate.effects for *_, rate in self._rates()] + [effects for _, effects in self.shared]
        return list(dict.fromkeys(term for effects in groups for term in effects))

    def terms(self) -> list[str]:
        """Every term that reads people's covariates."""
        of_marks = [term for mark in self.marks.values() for term in mark.terms()]
        return list(dict.fromkeys(self.rate_terms() + [t for t in of_marks if not parent_of(t, self.marks)]))

    def columns(self) -> list[str]:
        """The covariates that it reads or steps."""
        return list(dict.fromkeys([*columns_of(self.terms()), *self.steps]))

    def case_mix(self) -> tuple[pd.DataFrame, Array]:
        """Weighted rows of covariates that stand for the model's population."""
        return (self.population or Population()).cases(points=12)

    def start(self, intensities: Array) -> Array:
        """The initial probabilities of people with these intensities at entry."""
        if isinstance(self.initial, str):
            return stationary(intensities)
        return np.broadcast_to(
            [self.initial.get(state, 0.0) for state in self.states], intensities.shape[:-1]
        )

    def intensities(self, table: Any) -> Array:
        """Rates per unit of time, by row of `table` and state: to each state, then `DEATH` and `CONTACT`."""
        terms, n = self.rate_terms(), len(self.states)
        base, slopes = np.zeros((n, n + 2)), np.zeros((len(terms), n, n + 2))
        for _, path, i, j, rate in self._rates():
            shared = getattr(self.shared, path[0])
            base[i, j] = rate.base / self.per
            slopes[:, i, j] = [rate.effects.get(term, 0.0) + shared.get(term, 0.0) for term in terms]
        matrix, used = design(terms, table), base > 0
        result = np.zeros((len(matrix), n, n + 2))
        with np.errstate(over="ignore"):
            result[:, used] = np.exp(np.log(base[used]) + matrix @ slopes[:, used])
        if not np.isfinite(result).all():
            raise InputError(
                "A rate is not finite at these covariates. Check their units against the model's."
            )
        return result

    def _at(self, covariates: Mapping[str, Any]) -> Array:
        table = {name: [value] for name, value in covariates.items()}
        self.check_covariates(self.rate_terms(), table)
        return np.asarray(self.intensities(table)[0])

    def durations(self, /, **covariates: Any) -> pd.Series:
        """The mean length of a stay in each state, which a move or death ends."""
        with np.errstate(divide="ignore"):
            return pd.Series(1 / self._at(covariates)[:, :CONTACT].sum(axis=1), self.states)

    def time_shares(self, horizon: float | None = None, /, **covariates: Any) -> pd.Series:
        """The share of time alive that is spent in each state, from entry to `horizon`.

        Without a horizon: over a whole life, or in the long run where nobody dies. Covariates are held fixed.
        """
        rates = self._at(covariates)
        time = time_in_states(rates, self.start(rates), horizon)
        return pd.Series(time / time.sum(), self.states)

    def death_risk(
        self,
        people: pd.DataFrame,
        states: Any,
        at: float,
        horizons: Sequence[float],
        multipliers: Array | None = None,
    ) -> Array:
        """The chance of death within each of `horizons` (columns) for people who are alive `at` a time.

        `states` has each person's chance of each state then. Their covariates go on stepping from `entry`.
        `multipliers`, laid out as `intensities` are, holds their frailties.
        """
        self.check_covariates(self.rate_terms(), people)
        if not np.isfinite(horizons).all():
            raise InputError("horizons: give finite lengths of time.")
        table = {name: people[name].to_numpy() for name in ["id", *columns_of(self.rate_terms())]}
        steps = {name: period for name, period in self.steps.items() if name in table}
        alive, risks = np.array(states, float), np.empty((len(people), len(horizons)))
        since = np.maximum(at - np.asarray(people.get("entry", np.zeros(len(people))), float), 0)
        clock, taken = since, {name: since // period for name, period in steps.items()}
        for h in np.argsort(horizons):
            while (clock < since + horizons[h]).any():
                due = {name: (taken[name] + 1) * period for name, period in steps.items()}
                stop = np.min([since + horizons[h], *due.values()], axis=0)
                rates = self.intensities(table | {name: table[name] + taken[name] for name in steps})
                spans = (
                    generators(rates if multipliers is None else rates * multipliers)
                    * (stop - clock)[:, None, None]
                )
                alive = np.einsum("pi,pij->pj", alive, exponentials(spans))
                clock, taken = stop, {name: taken[name] + (stop >= due[name]) for name in steps}
            risks[:, h] = np.clip(1 - alive.sum(axis=1), 0, 1)
        return risks
