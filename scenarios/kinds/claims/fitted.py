"""Kind `fit_claims`: hidden states from a user's claims."""

from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
import pandas as pd
from pydantic import Field
from scipy import special

from estimators.mmmpp.options import MmmppOptions
from scenarios.fit_scenario import FitScenario
from scenarios.kinds.claims.states import (
    Clock,
    group_grid,
    group_table,
    percent,
    plain,
    state_grid,
    state_table,
)
from scenarios.report.fits import fit_section
from scenarios.report.outcome import Grid, KeyFigure, Outcome, Section
from sim.core.clock import Clock as DataClock
from sim.core.streams import Streams
from sim.models.claims.chains import CONTACT
from sim.models.claims.cohort import CohortModel

if TYPE_CHECKING:
    from estimators.core.fit import Fit
    from scenarios.execution.runner import Runner

GAMMA, LOGNORMAL = "zero_adjusted_gamma", "zero_adjusted_lognormal"
MOST_KINDS = 20
FEW_COSTS = 10
"""So few different costs are a price list, which no continuous family describes."""


def _cost_family(costs: pd.Series, kinds: Any) -> str | None:
    """The likelier family within kinds; None if that is a lognormal which misses the total.

    Under a family whose tail is too short, the states would describe that tail rather than the use of care.
    """
    logs = np.log(costs)
    centres = logs.groupby(kinds, observed=True).transform("mean")
    variance = max(np.var(logs - centres), 1e-12)
    skew = np.mean(np.log(costs.groupby(kinds, observed=True).transform("mean")) - logs)
    shapes = np.geomspace(1e-3, 1e6, 2000)
    gamma = np.max(shapes * (np.log(shapes) - 1 - skew) - special.gammaln(shapes))
    if gamma > -(np.log(2 * np.pi * variance) + 1) / 2:
        return GAMMA
    # Assumed: a total within 5% is good enough.
    error = abs(np.exp(centres + variance / 2).mean() - costs.mean())
    return LOGNORMAL if error < 0.05 * costs.mean() else None


def _states_last(model: CohortModel) -> bool:
    """Whether a stay in each state holds more than one contact. One that describes a tail does not."""
    cases, weights = model.case_mix()
    rates = np.tensordot(weights, model.intensities(cases), 1)
    return bool(np.all(rates[:, CONTACT] > rates[:, :CONTACT].sum(axis=1)))


class FitClaims(FitScenario):
    """`fit` holds the keywords of `fit_mmmpp`."""

    main_table: ClassVar[str] = "events"
    optional_columns: ClassVar[tuple[str, ...]] = ("cost", "kind")
    kind: Literal["fit_claims"] = "fit_claims"
    title: str = "Hidden health states in claims"
    fit: MmmppOptions = Field(default_factory=MmmppOptions)
    groups: dict[str, dict[str, float | str]] = Field(default_factory=dict)
    """Covariates, by a name for each group whose stays and shares of time are wanted."""
    cost_mark: bool = True
    """Whether `cost`, and with it `kind`, is a mark when `fit` names none."""
    time_unit: str | None = None

    def columns(self) -> list[str]:
        return [*self.fit.columns(), *self.fit.marks]

    def _fitted(self, tables: Mapping[str, pd.DataFrame], data_clock: DataClock) -> "Fit[CohortModel]":
        """Unless told otherwise, a `cost` is a mark, and its reversals, or a dated file's, net out."""
        from estimators.mmmpp.estimator import fit_with

        options, events, people = self.fit, tables["events"], tables.get("people")
        costs = pd.to_numeric(events.get("cost", pd.Series(0, events.index)), errors="coerce")
        costed = self.cost_mark and not options.marks and costs[costs > 0].nunique() > FEW_COSTS
        if options.negative is None and (costed or data_clock.origin):
            options = options.replace(negative="net")
        if not costed:
            return fit_with(options, events, people, None)
        # The kind keeps a few admissions from taking a state to themselves.
        kinds, paid = events.get("kind", pd.Series("", events.index)), costs > 0
        alone = paid & ~events.duplicated(["id", "time"], keep=False)
        by_kind = kinds.notna().all() and kinds.nunique() <= MOST_KINDS and kinds[alone].nunique() > 1

        @cache
        def fit(family: str | None) -> "Fit[CohortModel]":
            marks, shared = {"cost": family} if family else {}, options.shared
            if by_kind:
                marks, shared = {"kind": "categorical", **marks}, shared | {"cost": "C(kind)"}
            return fit_with(options.replace(marks=marks, shared=shared), events, people, None)

        family = _cost_family(costs[paid], kinds[paid] if by_kind else np.zeros(paid.sum()))
        if family == GAMMA or (by_kind and not family):
            return fit(GAMMA)
        # Gammas that differ by state also make a long tail when pooled. Only the fits can tell.
        if _states_last(fit(GAMMA).model) and fit(GAMMA).bic < fit(LOGNORMAL).bic:
            return fit(GAMMA)
        return fit(family)

    def analyse(self, tables: Mapping[str, pd.DataFrame], data_clock: DataClock, runner: "Runner") -> Outcome:
        from estimators.mmmpp.decoding import records_under
        from scenarios.kinds.claims.goodness import goodness_of_fit

        events, people = tables["events"], tables.get("people")
        fit = self._fitted(tables, data_clock)
        model, observed = fit.model, records_under(fit.model, events, people, None, self.fit.quiet_time)
        clock = Clock(self.time_unit or ("day" if observed.dated or data_clock.origin else "unit of time"))
        states = state_table(model, clock, model.follow_up or 1)
        caption = (
            "Averaged over the people in the data, with 95% intervals. A stay ends with a move or a death."
        )
        blocks: list[str | Grid] = [
            "The states are patterns of use that the data suggest. They need not be clinical stages.",
            state_grid(caption, states, clock),
        ]
        extra = {"states": states.reset_index()}
        if self.groups:
            groups = group_table(model, self.groups)
            blocks.append(group_grid("Mean stays and long-run shares of time, by group.", groups, clock))
            extra["groups"] = groups.reset_index()
        if len(compared := fit.tables["states"]) > 1:
            names = ["States", "Parameters", "Log-likelihood", "AIC", "BIC", "Converged"]
            advice = (
                "The least BIC was chosen. On real claims it tends to favour more states than are useful."
            )
            blocks.append(Grid(advice, compared.set_axis(names, axis=1)))
            extra["numbers_of_states"] = compared
        goodness, extra["observed_and_simulated"], misfit = goodness_of_fit(
            model, observed, clock, Streams(self.seed)
        )
        if self.cost_mark and "cost" in events and not model.marks:
            misfit.append(
                "The cost is left out: neither a gamma nor a lognormal suits it. A `kind` column may help."
            )
        estimates, unit = states["estimate"], f"contacts per {clock.period}"
        parts = [
            f"{plain(estimates['contacts', s])} for {percent(estimates['share', s])} of the time"
            for s in model.states
        ]
        answer = f"One steady rate describes these data: {plain(estimates['contacts'].iloc[0])} {unit}."
        if len(parts) > 1:
            answer = f"In {len(parts)} hidden states, {unit} run at {', and at '.join(parts)}."
        figures = [
            KeyFigure(
                f"State {state}",
                plain(estimates["contacts", state]),
                f"{unit}; {percent(estimates['share', state])} of the time",
            )
            for state in model.states[:3]
        ]
        counted = f"with {len(observed.time):,} contact{' days' if observed.dated else 's'}"
        return Outcome(
            answer,
            fit.table().reset_index(),
            [Section("The hidden states", blocks), goodness, fit_section(fit)],
            [KeyFigure("People", f"{len(observed.people):,}", counted), *figures],
            warnings=misfit,
            tables=extra,
            fit=fit,
        )
