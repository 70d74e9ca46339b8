"""Kind `fit_stays`: fit a file of stays, and report compliance and targets."""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, ClassVar, Literal

import numpy as np
import pandas as pd
from pydantic import Field

from estimators.core.fit import Fit
from estimators.core.tables import Table, is_whole
from estimators.evaluation.aalen_johansen import aalen_johansen
from estimators.phase_type.estimator import fit_phase_type
from estimators.phase_type.options import Options
from estimators.phase_type.stays import Stays
from scenarios.execution.runner import Runner
from scenarios.fit_scenario import FitScenario
from scenarios.kinds.stays.quantities import Targets, by_exit, percent
from scenarios.report.fits import fit_section
from scenarios.report.outcome import Chart, Figure, Grid, KeyFigure, Outcome, Section
from scenarios.report.style import GREY, colour
from sim.core.clock import Clock
from sim.core.spec import Array
from sim.core.uncertainty import Link, interval_table
from sim.models.stays.phase_type import PhaseType
from sim.models.stays.stay_law import StayLaw

if TYPE_CHECKING:
    from matplotlib.axes import Axes

USUAL_TARGETS = (7.0, 14.0, 21.0)
EVERYONE = "all exits"
# Estimates are averaged over at most this many patients' covariates, and their errors over fewer.
MIX_FOR_ESTIMATES, MIX_FOR_ERRORS = 5000, 150
# Assumed: a gap between the fitted and observed curves that matters, over what chance explains.
MISFIT = 0.02

# A quantity, its exit, and its target in days or its compliance.
Key = tuple[str, str, float]


def _case_mix(covariates: pd.DataFrame, most: int) -> tuple[pd.DataFrame, Array]:
    """The distinct rows with their shares, or an even spread of them."""
    if not len(covariates.columns):
        return covariates[:1], np.ones(1)
    counts = covariates.groupby(list(covariates), observed=True).size()
    if len(counts) > most:
        counts[:] = np.diff(np.cumsum(counts.to_numpy()) * most // counts.sum(), prepend=0)
        counts = counts[counts > 0]
    return counts.index.to_frame(index=False), counts.to_numpy() / counts.sum()


class FitStays(FitScenario):
    main_table: ClassVar[str] = "stays"
    kind: Literal["fit_stays"] = "fit_stays"
    title: str = "Length of stay"
    fit: Options = Options()
    targets: Targets | None = None
    compliance: float = Field(0.95, gt=0, lt=1)

    def columns(self) -> list[str]:
        return self.fit.columns()

    def _measure(self, law: StayLaw, near: Mapping[Key, float]) -> dict[Key, float]:
        shares = law.exit_shares()
        values: dict[Key, float] = {}
        own = by_exit(self.targets, law.exits) if self.targets else {}
        for exit in [EVERYONE, *(shares.index[shares > 0] if len(shares) > 1 else ())]:
            given, key = law if exit == EVERYONE else law.given(exit=exit), ("target", exit, self.compliance)
            values |= {
                ("mean_stay", exit, 0.0): given.mean(),
                key: given.quantile(self.compliance, near.get(key)),
            }
            if exit != EVERYONE:
                values["share", exit, 0.0] = shares[exit]
            asked = own.values() if exit == EVERYONE else [own[exit]] if exit in own else []
            days = sorted({*USUAL_TARGETS, *asked})
            values |= {("within", exit, day): p for day, p in zip(days, given.cdf(days), strict=True)}
        if own:
            table = law.compliance(own).loc[list(own)]
            values["meet_own_target", EVERYONE, 0.0] = table["met"].sum() / table["share"].sum()
        return values

    def _results(self, model: PhaseType, law: StayLaw, covariates: pd.DataFrame) -> pd.DataFrame:
        values, few = self._measure(law, {}), _case_mix(covariates, MIX_FOR_ERRORS)
        near = self._measure(model.law_over(*few), {})
        se = model.intervals(lambda moved: self._measure(moved.law_over(*few), near))["se"].reindex(
            list(values)
        )
        links: list[Link] = ["log" if key[0] in ("mean_stay", "target") else "logit" for key in values]
        return interval_table(pd.Series(values), se.to_numpy(), links).rename_axis(["quantity", "exit", "at"])

    def analyse(self, tables: Mapping[str, pd.DataFrame], clock: Clock, runner: Runner) -> Outcome:
        fit = fit_phase_type(tables["stays"], **dict(self.fit), rng=self.seed)
        stays = tables["stays"].dropna(subset=self.columns())
        law = fit.model.law_over(*_case_mix(stays[self.columns()], MIX_FOR_ESTIMATES))
        results = self._results(fit.model, law, stays[self.columns()])
        rows = dict(results.iterrows())
        most = percent(self.compliance)
        mean, target = rows["mean_stay", EVERYONE, 0.0], rows["target", EVERYONE, self.compliance]
        keys = [
            _key_figure("Mean stay", mean),
            _key_figure(f"{most} leave within", target),
        ]
        if (own := rows.get(("meet_own_target", EVERYONE, 0.0))) is not None:
            keys.append(_key_figure("Meet their target", own, ".1%", ""))
        keys += [
            _key_figure(f"Exit: {key[1]}", row, ".1%", "") for key, row in rows.items() if key[0] == "share"
        ][:3]
        answer = f"The mean stay is {_span(mean)} days, and {most} leave within {_span(target)} days."
        if own is not None:
            answer += f" {_span(own, '.1%')} meet their target."
        warnings = []
        if np.isnan(mean["se"]):
            answer = "These stays do not determine the mean stay: too few of the long ones have ended."
        elif mean["high"] > 2 * mean["low"]:
            warnings.append("The mean stay is poorly determined. Use more stays, or follow them for longer.")
        nights = Stays.read(Table("stays", stays), self.fit.recorded).recorded == "nights"
        if (beyond := law.sf(stays["los"].max() + nights)) > min(1 - self.compliance, 0.05):
            warnings.append(
                f"The model expects {beyond:.1%} of stays to outlast all of these. Its mean and target rest "
                "on that unseen tail, and their intervals do not allow for a tail of another shape."
            )
        comparison, misfit = _comparison(stays, law, nights)
        warnings += misfit
        sections = [self._targets_section(rows, nights), comparison, _size_section(fit)]
        tidy = results.reset_index()
        tidy["at"] = tidy["at"].where(tidy["at"] > 0)
        tables = {"parameters": fit.table().reset_index()}
        return Outcome(answer, tidy, sections, keys, warnings=warnings, tables=tables, fit=fit)

    def _targets_section(self, rows: Mapping[Key, pd.Series], nights: bool) -> Section:
        names = {"share": "Share of patients", "mean_stay": "Mean stay (days)"}
        names |= {"target": f"Target that {percent(self.compliance)} meet (days)"}
        table: dict[str, dict[str, str]] = {}
        for (quantity, exit, at), row in rows.items():
            if quantity != "meet_own_target":
                spec = ",.1f" if quantity in ("mean_stay", "target") else ".1%"
                table.setdefault(names.get(quantity, f"Leave within {at:g} days"), {})[exit] = _span(
                    row, spec
                )
        shown = pd.DataFrame(table).T.fillna("").rename_axis("").reset_index()
        text = "Each exit's column describes the patients who end there. Brackets hold 95% intervals."
        clock = " A target is time since admission: a stay of 7 nights lasted between 6 and 8 days." * nights
        return Section("Compliance and targets", [Grid(text + clock, shown)])


def _span(row: pd.Series, spec: str = ",.1f") -> str:
    return f"{row['estimate']:{spec}}" + (
        "" if np.isnan(row["low"]) else f" ({row['low']:{spec}} to {row['high']:{spec}})"
    )


def _key_figure(label: str, row: pd.Series, spec: str = ",.1f", unit: str = " days") -> KeyFigure:
    if np.isnan(row["low"]):
        return KeyFigure(label, "unknown", "the data do not determine it")
    return KeyFigure(
        label, f"{row['estimate']:{spec}}{unit}", f"95%: {row['low']:{spec}} to {row['high']:{spec}}"
    )


def _comparison(stays: pd.DataFrame, law: StayLaw, nights: bool) -> tuple[Section, list[str]]:
    """The fit over the Aalen-Johansen curves, on a grid so that no single stay shows, and any warning."""
    last = max(float(stays["los"].quantile(0.99)), float(stays["los"].mean()))
    days = np.linspace(0, last, 150)
    days = np.unique(np.ceil(days)) if is_whole(stays["los"].to_numpy(float)) else days
    observed = aalen_johansen(stays, days)
    # At most n nights means leaving before the next midnight, which is up to a day after day n.
    nodes, weights = np.polynomial.legendre.leggauss(6)
    elapsed = days[:, None] + nights * (nodes + 1) / 2
    seen = observed.index.unique("exit")
    fitted = {exit: law.cdf(elapsed, exit if exit in law.exits else None) @ weights / 2 for exit in seen}
    # An exact zero is read as a very short stay, so the curves are compared after it.
    gaps = (observed["estimate"] - np.concatenate(list(fitted.values()))).abs()
    gap = gaps[np.tile(nights | (days > 0), len(seen))].max()

    def draw(exit: str, axes: "Axes") -> None:
        share, reach = 100 * observed.loc[exit, "estimate"], 196 * observed.loc[exit, "se"]
        axes.fill_between(
            days, (share - reach).clip(0), (share + reach).clip(0, 100), color=GREY, alpha=0.25, linewidth=0
        )
        axes.step(days, share, where="mid", color="#444444", linewidth=1, label="Observed (Aalen-Johansen)")
        axes.plot(days, 100 * fitted[exit], color=colour(1), linewidth=1.8, label="Fitted model")
        axes.legend(loc="lower right")

    unit = "Recorded stay (nights)" if nights else "Stay (days)"
    charts = [
        Chart(f"Exit: {exit}", unit, "Have left by this exit (% of all)", partial(draw, exit))
        for exit in seen
    ]
    text = f"The fitted and observed curves are never more than {100 * gap:.1f} percentage points apart."
    caption = "The observed curves, with their 95% band, assume no model and allow for unfinished stays."
    misfit = (
        f"The model misses the observed stays by up to {100 * gap:.0f} percentage points. Do not rely on its "
        "compliance or targets. More phases may help."
    )
    is_poor = gap > MISFIT + 3 * observed["se"].max()
    return Section("How well the model fits", [text, Figure(caption, charts)]), [misfit] * int(is_poor)


def _size_section(fit: Fit[PhaseType]) -> Section:
    section, sizes = fit_section(fit), fit.tables["sizes"]
    table = sizes.set_axis(["Phases", "Parameters", "Log-likelihood", "BIC", "Chosen"], axis=1)
    tried = Grid(
        "The sizes that were tried; a lower BIC is better.", table, {"Log-likelihood": ",.2f", "BIC": ",.1f"}
    )
    return Section(section.title, [*section.blocks, *[tried] * (len(sizes) > 1)])
