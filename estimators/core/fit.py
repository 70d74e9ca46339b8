"""The result of a likelihood fit."""

import html
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Generic, TypeVar

import numpy as np
import pandas as pd
from scipy import special

from estimators.core.covariance import natural_uncertainty
from estimators.core.optimiser import Optimum
from sim.core.clock import Clock
from sim.core.disclosure import POOLED, TOO_FEW_PEOPLE, smallest_cell
from sim.core.disclosure import min_cell as min_cell
from sim.core.errors import InputError
from sim.core.spec import Array
from sim.core.uncertainty import Link, Uncertainty, drifts, interval_table
from sim.models.model import Model

M = TypeVar("M", bound=Model)

NOT_CONVERGED = "THE FIT DID NOT CONVERGE. Do not rely on these estimates."
POOLED_LEVELS = (
    "Values of {column} that very few people have are pooled, so that the fit tells of no one person. "
    "If they are too few even together, they count with the reference level."
)


class Summary(str):
    """Text that shows as itself at a prompt."""

    __repr__ = str.__str__


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Generic[M]):
    """A fitted model, in statsmodels' words. It holds none of the data.

    A parameter on the boundary, or one that the data do not identify, has NaN for its standard error.
    """

    model: M
    title: str
    llf: float
    nobs: int
    df_model: int
    converged: bool
    left_out: Mapping[str, int] = field(default_factory=dict)
    """How many rows were left out, by reason."""
    notes: tuple[str, ...] = ()
    """The conventions under which it was fitted."""
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    """What else the method found, such as the BIC of each size that it tried."""

    @classmethod
    def at(
        cls,
        optimum: Optimum,
        build: Callable[[Array], M],
        *,
        parameters: Callable[[Array], Array] | None = None,
        extras: Mapping[str, Any] | None = None,
        **details: Any,
    ) -> "Fit[M]":
        """The fit at `optimum`.

        build: makes a model from working parameters.
        parameters: gives the values of that model's parameters, if that is quicker than building it.
        extras: further keys of the model, such as its case mix.
        details: the other fields of the fit.
        """
        model = build(optimum.x)
        uncertainty = natural_uncertainty(optimum, build, parameters)
        details = {"llf": optimum.value, "df_model": len(optimum.x), "converged": optimum.converged} | details
        details["left_out"] = {reason: int(n) for reason, n in details.get("left_out", {}).items() if n}
        fit = cls(model.replace(uncertainty=uncertainty, **(extras or {})), **details)
        if not fit.converged:
            fit = fit.with_warnings(NOT_CONVERGED)
        return fit.with_warnings(TOO_FEW_PEOPLE) if fit.nobs < smallest_cell() else fit

    @property
    def warnings(self) -> tuple[str, ...]:
        """What is known against this fit. The model keeps it, so it goes wherever the model does."""
        return self.model.warnings

    def with_warnings(self, *warnings: str) -> "Fit[M]":
        """A copy that has these warnings too."""
        every = tuple(dict.fromkeys((*self.warnings, *warnings)))
        return replace(self, model=self.model.model_copy(update={"warnings": every}))

    def with_clock(self, clock: Clock | None) -> "Fit[M]":
        """A copy whose model says what its times count."""
        return replace(self, model=self.model.model_copy(update={"clock": clock}))

    @property
    def _uncertainty(self) -> Uncertainty:
        assert self.model.uncertainty is not None
        return self.model.uncertainty

    @cached_property
    def params(self) -> pd.Series:
        """The estimates, on their natural scale."""
        return pd.Series(self.model.parameters(), dtype=float)

    @property
    def boundary(self) -> tuple[str, ...]:
        """The parameters that lie on the edge of their range."""
        return self._uncertainty.boundary

    @cached_property
    def unidentified(self) -> tuple[str, ...]:
        """The parameters that can change without changing the likelihood."""
        se = np.sqrt(np.diag(self._uncertainty.covariance))
        moves = drifts(np.reshape(self._uncertainty.flat, (-1, len(se))), se, self.params.to_numpy())
        return tuple(name for name in self.params.index[moves.any(axis=0)] if name not in self.boundary)

    def cov_params(self) -> pd.DataFrame:
        """The covariance of the estimates, on their natural scale."""
        names = self.params.index
        blank = np.where(names.isin(self.boundary + self.unidentified), np.nan, 0)
        return pd.DataFrame(np.array(self._uncertainty.covariance) + blank + blank[:, None], names, names)

    @cached_property
    def bse(self) -> pd.Series:
        """The standard errors."""
        return pd.Series(np.sqrt(np.diag(self.cov_params())), self.params.index)

    def table(self, level: float = 0.95) -> pd.DataFrame:
        """`estimate`, `se`, `low` and `high` of each parameter."""
        links = [slot.link for slot in self.model.slots().values()]
        return interval_table(self.params, self.bse.to_numpy(), links, level).rename_axis("parameter")

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Intervals, in columns 0 and 1. Those of rates and probabilities stay in range."""
        return self.table(1 - alpha)[["low", "high"]].set_axis([0, 1], axis=1)

    def intervals(
        self, quantities: Callable[[M], Any], link: Link | list[Link] = "identity", level: float = 0.95
    ) -> pd.DataFrame:
        """Intervals for anything that follows from the model; see `Model.intervals`."""
        return self.model.intervals(quantities, link, level)

    @property
    def aic(self) -> float:
        """Akaike's information criterion."""
        return 2 * self.df_model - 2 * self.llf

    @property
    def bic(self) -> float:
        """Schwarz's Bayesian information criterion."""
        return float(np.log(self.nobs) * self.df_model - 2 * self.llf)

    def compare_lr_test(self, restricted: "Fit[M]") -> tuple[float, float, int]:
        """The likelihood-ratio statistic, p-value and degrees of freedom against a fit nested in this one.

        Conservative where the restriction puts a parameter on its boundary, as a zero variance does.
        """
        df, statistic = self.df_model - restricted.df_model, 2 * (self.llf - restricted.llf)
        if restricted.nobs != self.nobs or df < 1 or statistic < -0.01:
            raise InputError(
                "These fits are not nested.", "Pass a simpler model that was fitted to the same data."
            )
        return max(statistic, 0), float(special.chdtrc(df, max(statistic, 0))), df

    def remarks(self) -> list[str]:
        """All that a reader of the estimates should be told."""
        remarks = list(self.warnings)
        if not self.converged and NOT_CONVERGED not in remarks:
            remarks.insert(0, NOT_CONVERGED)
        remarks += [f"Left out: {count:,} {reason}." for reason, count in self.left_out.items()]
        if self.boundary:
            remarks.append(f"On the boundary, so without a standard error: {', '.join(self.boundary)}.")
        if self.unidentified:
            remarks.append(f"Not identified by these data: {', '.join(self.unidentified)}.")
        for column, levels in self.model.levels.items():
            if POOLED in levels:
                remarks.append(POOLED_LEVELS.format(column=column))
        return [*remarks, *self.notes]

    def heading(self) -> str:
        """The size of the data, and the measures of fit."""
        return f"n = {self.nobs:,}, log-likelihood {self.llf:.3f}, AIC {self.aic:.1f}, BIC {self.bic:.1f}"

    def summary(self) -> Summary:
        """The fit as text."""
        table = self.table().rename_axis(None).to_string(float_format="{:.4g}".format, na_rep="-")
        return Summary("\n".join([self.title, self.heading(), "", table, "", *self.remarks()]).strip())

    def __repr__(self) -> str:
        return f"<Fit: {self.title}; {self.heading()}{'' if self.converged else '; NOT CONVERGED'}>"

    def _repr_html_(self) -> str:
        table = self.table().to_html(float_format="{:.4g}".format, na_rep="-")
        remarks = "".join(f"<p>{html.escape(remark)}</p>" for remark in self.remarks())
        return f"<p><b>{html.escape(self.title)}</b><br>{self.heading()}</p>{table}{remarks}"


def model_of(source: M | Fit[M]) -> M:
    """For the functions that take a true model or a fit alike."""
    return source.model if isinstance(source, Fit) else source
