"""The report of a file of stays: the data's own figures first, and the model beside them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from estimators.core.fit import Fit
from estimators.core.stay_records import Recorded, StayRecords
from estimators.core.tables import Table
from estimators.evaluation.stay_agreement import stay_curves
from estimators.evaluation.stay_figures import EVERYONE, IN_DAYS, without_longest
from estimators.stays.ratios import effect_ratios
from scenarios.kinds.stays.charts import fit_chart
from scenarios.report.fits import fit_section
from scenarios.report.numbers import interval, number, span
from scenarios.report.outcome import Figure, Grid, KeyFigure, Outcome, Section
from scenarios.report.prose import Prose

prose = Prose(__file__)

MOST_EXITS_SHOWN = 3
BIC_FORMATS = {"Log-likelihood": ",.2f", "BIC": ",.1f"}


def _format(row: Any) -> str:
    """A target has three figures, or is whole."""
    return {"mean_stay": ",.1f", "target": ""}.get(row.quantity.removesuffix("_model"), ".1%")


@dataclass(frozen=True)
class FitReport:
    """`figures` are those of `summarise_stays`. Without a `fit`, `no_model` says why."""

    stays: pd.DataFrame
    recorded: Recorded | None
    figures: pd.DataFrame
    compliance: float
    fit: Fit[Any] | None
    no_model: str

    @cached_property
    def _records(self) -> StayRecords:
        return StayRecords.read(Table("stays", self.stays), self.recorded)

    @property
    def in_nights(self) -> bool:
        """Whether the stays are counted in nights."""
        return self._records.recorded == "nights"

    @property
    def finished_only(self) -> bool:
        """Whether the extract leaves out the stays that had not ended."""
        return self._records.max_los is not None

    @cached_property
    def _rows(self) -> list[Any]:
        return list(self.figures.assign(at=self.figures["at"].fillna(0)).itertuples())

    def _row(self, quantity: str, exit: str = EVERYONE) -> Any:
        return next((row for row in self._rows if (row.quantity, row.exit) == (quantity, exit)), None)

    def _say(self, macro: str, **values: Any) -> str:
        return prose(macro, nights=self.in_nights, **values)

    def outcome(self) -> Outcome:
        """The answer, tables and sections."""
        answer = self._say(
            "answer",
            mean=self._row("mean_stay"),
            whole_mean=self._row("mean_stay_model"),
            target=self._row("target"),
            meeting=self._row("meet_own_target"),
            no_model=self.no_model,
            finished_only=self.finished_only,
        )
        sections = [self._figures_section(), self._curves_section()]
        tables = {}
        if self.fit:
            tables["parameters"] = self.fit.table().reset_index()
            effects = self.fit.tables["effects"] if "effects" in self.fit.tables else effect_ratios(self.fit)
            if len(effects):
                tables["effects"] = effects
                sections.insert(1, _effects_section(effects))
            sections.append(_model_section(self.fit))
        return Outcome(
            answer,
            self.figures.drop(columns="people"),
            sections,
            self._key_figures(),
            tables=tables,
            fit=self.fit,
            people={"results": self.figures["people"].to_numpy()},
        )

    def _key_figures(self) -> list[KeyFigure]:
        rows = [self._row(quantity) for quantity in ("mean_stay", "target", "meet_own_target")]
        rows += [row for row in self._rows if row.quantity == "share"][:MOST_EXITS_SHOWN]
        figures = []
        for row in filter(None, rows):
            value = number(row.estimate, _format(row))
            if row.quantity in IN_DAYS:
                value += " nights" if self.in_nights else " days"
            detail = prose("key_detail", row=row, ends=span(row.low, row.high, _format(row)))
            figures.append(KeyFigure(self._say("key_label", row=row), value, detail))
        return figures

    def _figures_table(self, exit: str) -> Grid:
        """One exit's figures from the data, beside the model's."""
        cells: dict[str, dict[str, str]] = {}
        rows = [row for row in self._rows if row.exit == exit]
        for row in rows:
            label = self._say("figure_label", quantity=row.quantity.removesuffix("_model"), at=row.at)
            text = interval(row, _format(row)) + (", extrapolated" if row.source == "extrapolated" else "")
            cells.setdefault(label, {})["From the data" if row.source == "data" else "From the model"] = text
        table = pd.DataFrame.from_dict(cells, orient="index").fillna("").rename_axis("").reset_index()
        caption = prose("figures_caption", exit=None if exit == EVERYONE else exit)
        return Grid(caption, table, folded=exit != EVERYONE, people=rows[0].people)

    def _figures_section(self) -> Section:
        blocks: list[str | Grid] = [
            self._say(
                "figures",
                mean=self._row("mean_stay"),
                has_model=bool(self.fit),
                finished_only=self.finished_only,
            )
        ]
        shorter = without_longest(self.stays, self.recorded)
        if shorter:
            longest, mean = shorter
            blocks.append(self._say("longest", count=longest, without=mean, mean=self._row("mean_stay")))
        blocks += [self._figures_table(exit) for exit in self.figures["exit"].unique()]
        return Section("Compliance and targets", blocks)

    def _curves_section(self) -> Section:
        curves = stay_curves(self.stays, self.fit.model if self.fit else None, recorded=self.recorded)
        charts = [fit_chart(exit, curves.loc[exit], self.in_nights) for exit in curves.index.unique("exit")]
        title = "How well the model fits" if self.fit else "How long patients stay"
        return Section(title, [Figure(prose("observed_caption"), charts)])


def _effects_section(effects: pd.DataFrame) -> Section:
    table = pd.DataFrame(
        {
            "Term": effects["term"],
            "Multiplies": [
                prose("multiplies", measure=row.measure, of=row.of) for row in effects.itertuples()
            ],
            "By": [
                interval(row, ".3f") for row in effects.rename(columns={"ratio": "estimate"}).itertuples()
            ],
        }
    )
    return Section("What stays depend on", [prose("effects"), Grid("Brackets hold 95% intervals.", table)])


def _model_section(fit: Fit[Any]) -> Section:
    section = fit_section(fit, folded=True)
    if "families" in fit.tables:
        tried = fit.tables["families"].drop(columns="family")
        first = "Model"
    else:
        tried = fit.tables["sizes"]
        first = "Phases"
    if len(tried) == 1:
        return section
    table = tried.set_axis([first, "Parameters", "Log-likelihood", "BIC", "Chosen"], axis=1)
    return Section(section.title, [*section.blocks, Grid(prose("tried_caption"), table, BIC_FORMATS)])
