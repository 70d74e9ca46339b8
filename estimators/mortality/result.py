"""The result of a fit: a predictor, how well it did, and the ways to use it, save it and load it."""

import datetime
import html
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import NamedTuple
from warnings import warn

import pandas as pd

from estimators.core.fit import Summary
from estimators.mortality.options import DESIGNS, YEAR, StudyPeriod, day_text
from estimators.mortality.predictor import NewPeople, RiskPredictor
from estimators.mortality.saving import FIT_AGAIN, PredictorFile, SavedPredictor, SavedTable, file_in
from estimators.mortality.validation import RiskValidation
from sim.core.clock import Clock
from sim.core.errors import InputError
from sim.core.toml_files import atomically

FEW_TEST_CASES = 30
# Assumed: risks that are this many times too high, or too low, should not be taken at face value.
MISCALIBRATED = 1.2
OWN_TABLES = ("odds_ratios", "funnel", "search", "sizes")
VALIDATION_TABLES = tuple(field.name for field in fields(RiskValidation))


def is_near_one(measure: pd.Series, factor: float) -> bool | None:
    """True if the whole interval is within `factor` of 1; False if it is clearly not 1, and further out."""
    if 1 / factor <= measure["low"] and measure["high"] <= factor:
        return True
    too_high = measure["estimate"] > factor and measure["low"] > 1
    too_low = measure["estimate"] < 1 / factor and measure["high"] < 1
    return False if too_high or too_low else None


def is_miscalibrated(table: pd.DataFrame) -> bool:
    """Whether a table of measures shows the mean risk to be clearly and materially wrong."""
    return is_near_one(table.loc["calibration_ratio"], MISCALIBRATED) is False


def beats_chance(table: pd.DataFrame) -> bool:
    """Whether a table of measures shows the AUC to be clearly above a half."""
    auc = table.loc["auc"]
    return bool(auc["low"] > 0.5 or auc["estimate"] == 1)


class LaterYear(NamedTuple):
    """The measures at the index date `tested_at` of a predictor that was trained at `trained_at`."""

    trained_at: float
    tested_at: float
    table: pd.DataFrame


@dataclass(frozen=True, eq=False, repr=False)
class MortalityFit:
    """A predictor of death or of another outcome, and how its pipeline did on people whom it had not seen."""

    learner: str
    index_time: float
    clock: Clock
    predictor: RiskPredictor
    threshold: float
    """The risk from which a person is flagged: the rate of the outcome, as 0.5 is after balancing."""
    validation: RiskValidation
    folds: int
    repeats: int
    """Of the cross-validation. Both are 0 if the predictor was tested on a split."""
    odds_ratios: pd.DataFrame
    funnel: pd.DataFrame
    search: pd.DataFrame
    sizes: pd.DataFrame
    left_out: Mapping[str, int]
    notes: tuple[str, ...]
    later_year: LaterYear | None = None
    prospective: "MortalityFit | None" = None
    """Beside a death-anchored fit: the same learner on what is known in advance."""

    @property
    def period(self) -> StudyPeriod:
        """What is predicted, and from how many years of claims."""
        return self.predictor.period

    @property
    def table(self) -> pd.DataFrame:
        """`estimate`, `se`, `low` and `high` of each measure."""
        return self.validation.table

    @property
    def calibration(self) -> pd.DataFrame:
        """Predicted and observed risk in up to ten groups."""
        return self.validation.calibration

    @property
    def metrics(self) -> dict[str, float]:
        """Each measure, such as `auc`, `balanced_accuracy` and `brier`."""
        return {str(name): float(value) for name, value in self.table["estimate"].items()}

    @property
    def importances(self) -> pd.Series:
        """Each input's share of the importance, the largest first."""
        shares = pd.Series(self.predictor.importances, self.predictor.inputs.names)
        return shares.sort_values(ascending=False, kind="stable").rename_axis("feature")

    @property
    def warnings(self) -> list[str]:
        """What is known against the predictor."""
        found = []
        if not beats_chance(self.table):
            found.append(f"The predictor's AUC of {self.metrics['auc']:.2f} is no clear gain on chance.")
        if self.later_year and is_miscalibrated(self.later_year.table):
            ratio = self.later_year.table["estimate"]["calibration_ratio"]
            found.append(
                f"On a later year of the training files, the mean risk was {ratio:.2f} times the observed."
            )
        return found

    def _read(
        self,
        events: pd.DataFrame,
        people: pd.DataFrame,
        index_time: float | datetime.date | None,
        accept_differences: bool,
        clock: Clock | None,
    ) -> NewPeople:
        clock = clock or self.clock
        index = self.index_time if index_time is None else clock.time_of(index_time)
        StudyPeriod.parse({"index_time": index})
        new = self.predictor.read(events, people, index, clock)
        for warning in self.predictor.compare_with_training(new, accept_differences):
            warn(warning, stacklevel=3)
        return new

    def predict(
        self,
        events: pd.DataFrame,
        people: pd.DataFrame,
        index_time: float | datetime.date | None = None,
        *,
        accept_differences: bool = False,
        clock: Clock | None = None,
    ) -> pd.Series:
        """Each person's risk of the outcome in the target period, if alive at its start, by id.

        The risk is NaN for whoever lacks a covariate, was not covered through the windows, or has died.

        Args:
            events: the claims, with the columns and the kinds of training.
            people: `id` and the covariates; optionally `entry`, `exit`, and `died` or `death`.
            index_time: the day or date on which the windows end. By default that of the fit.
            accept_differences: score data that are so unlike training's that the risks may be wrong.
            clock: the clock of these tables, if it is not that of the fit.
        """
        return self.predictor.table(self._read(events, people, index_time, accept_differences, clock))["risk"]

    def explain(
        self,
        events: pd.DataFrame,
        people: pd.DataFrame,
        index_time: float | datetime.date | None = None,
        *,
        reasons: int = 3,
        accept_differences: bool = False,
        clock: Clock | None = None,
    ) -> pd.DataFrame:
        """As `predict`, with the inputs that most raise each `risk`: `reason_1`, its `value_1`, and so on.

        Args:
            reasons: how many to give for each person. The other arguments are those of `predict`.
        """
        return self.predictor.table(
            self._read(events, people, index_time, accept_differences, clock), reasons
        )

    def to_json(self) -> str:
        """The text of the predictor's file."""
        predictor = SavedPredictor.of(self.predictor)
        tables = {name: getattr(self, name) for name in OWN_TABLES} | vars(self.validation)
        if self.later_year:
            tables["later_year"] = self.later_year.table
        data = {
            "kind": "predictor",
            "learner": self.learner,
            "index_time": self.index_time,
            "clock": self.clock,
            "threshold": self.threshold,
            "folds": self.folds,
            "repeats": self.repeats,
            "later_times": self.later_year[:2] if self.later_year else None,
            "left_out": self.left_out,
            "notes": self.notes,
            "tables": {name: SavedTable.of(table) for name, table in tables.items()},
            "predictor": predictor,
        }
        return PredictorFile.parse(data).text()

    def save(self, path: str | Path) -> None:
        """Write the fit as data: to a `.json` file, or to `predictor.json` in a folder."""
        text = self.to_json()
        file = file_in(path)
        file.parent.mkdir(parents=True, exist_ok=True)
        with atomically(file) as draft:
            draft.write_text(text, "utf-8")

    @classmethod
    def load(cls, path: str | Path) -> "MortalityFit":
        """The fit in a file that `save` wrote, or in the folder of `truthbed fit mortality`."""
        file = file_in(path)
        saved = PredictorFile.read(file)
        tables = {name: table.frame() for name, table in saved.tables.items()}
        for name in (*OWN_TABLES, *VALIDATION_TABLES):
            if name not in tables:
                raise InputError("this table is missing.", FIT_AGAIN, file=str(file), key=f"tables.{name}")
        later_year = None
        if saved.later_times and "later_year" in tables:
            later_year = LaterYear(*saved.later_times, tables["later_year"])
        return cls(
            learner=saved.learner,
            index_time=saved.index_time,
            clock=saved.clock,
            predictor=saved.predictor.predictor(),
            threshold=saved.threshold,
            validation=RiskValidation(*(tables[name] for name in VALIDATION_TABLES)),
            folds=saved.folds,
            repeats=saved.repeats,
            left_out=saved.left_out,
            notes=saved.notes,
            later_year=later_year,
            **{name: tables[name] for name in OWN_TABLES},
        )

    def remarks(self) -> list[str]:
        """All that a reader of the measures should be told, besides the `warnings`."""
        remarks = [f"Left out: {count:,} {reason}." for reason, count in self.left_out.items()]
        cases = self.sizes["deaths"]["test"]
        if cases < FEW_TEST_CASES:
            remarks.append(
                f"The test people had only {cases} {self.period.outcome.cases}, so the measures are rough."
            )
        if self.period.design == "death_anchored":
            remarks.append("DEATH-ANCHORED windows use the date of death. No real prediction can do as well.")
        return [*remarks, *self.notes]

    def how_tested(self) -> str:
        """On whom the measures rest, such as `tested on 600 people (54 deaths)`."""
        test = self.sizes.loc["test"]
        people = f"{test['people']:,} people ({test['deaths']:,} {self.period.outcome.cases})"
        if not self.folds:
            return f"tested on {people}"
        times = f" {self.repeats} times" if self.repeats > 1 else ""
        return f"cross-validated{times} in {self.folds} folds of {people}"

    def heading(self) -> str:
        """What was predicted, from what, and how it was tested."""
        start, end = (day_text(self.clock, time) for time in self.period.target(self.index_time))
        return (
            f"{DESIGNS[self.period.design]} {self.learner}: {self.period.outcome.describe()} from {start} to "
            f"{end}, from {self.period.follow_up * YEAR:,} days of claims, {self.how_tested()}"
        )

    def summary(self) -> Summary:
        """The fit as text."""
        shown = self.table.rename_axis(None)
        if self.prospective:
            shown = shown.assign(prospective=self.prospective.table["estimate"])
        if self.later_year:
            shown = shown.assign(later_year=self.later_year.table["estimate"])
        lines = [self.heading(), "", shown.to_string(float_format="{:.3f}".format, na_rep="-"), ""]
        if len(self.validation.gain):
            lines.append(
                f"Age and sex alone give an AUC of {self.validation.gain['age_and_sex']['auc']:.3f}."
            )
        warnings = [f"Warning: {warning}" for warning in self.warnings]
        return Summary("\n".join([*lines, *warnings, *self.remarks()]))

    def __repr__(self) -> str:
        return f"<MortalityFit: {self.heading()}; AUC {self.metrics['auc']:.3f}>"

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(self.summary())}</pre>"
