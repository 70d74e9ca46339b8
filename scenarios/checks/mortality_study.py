"""The study of Krasowski et al. (2022) on a simulated cohort, with its results beside the truth."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from pydantic import Field

from estimators.mmmpp.options import MAX_FITTED_STATES
from estimators.mortality.cohort import TEST, TRAINING, StudyCohort
from estimators.mortality.estimator import MortalityComparison, compare, paper_periods
from estimators.mortality.metrics import Predictions
from estimators.mortality.options import DESIGNS, PAPER_SPLIT, Key, Learning
from scenarios.checks import mortality, mortality_truth
from scenarios.checks.check import Check
from scenarios.checks.mortality import PaperPattern
from sim.claims.design import CohortDesign
from sim.claims.process import Cohort
from sim.core.clock import YEAR
from sim.core.errors import InputError
from sim.core.spec import Spec
from sim.core.streams import Streams
from sim.models.claims.cohort import CohortModel

# Further states are often close to one another, and take several times as long to fit.
USUAL_STATES = 4
KEY_COLUMNS = ["design", "follow_up", "distance"]


class HiddenStates(Spec):
    """The hidden-state model that is fitted as a further predictor."""

    states: int | None = Field(None, ge=1, le=MAX_FITTED_STATES)
    """How many states it has. By default as many as the true model, up to 4."""
    people: int = Field(1500, ge=1)
    """How many of the training people it is fitted to."""

    @classmethod
    def from_shorthand(cls, data: Any) -> Any:
        return {} if data is True else data


@dataclass(frozen=True)
class HiddenStatesFitted:
    """How the fit of the hidden-state model went. `failure` is its error, if it had one."""

    states: int
    people: int
    converged: bool = False
    failure: str = ""


@dataclass
class MortalityStudy:
    """Every learner on every data set of one simulated cohort, and the models that they are compared with."""

    model: CohortModel
    design: CohortDesign
    simulated: Cohort
    comparison: MortalityComparison
    hidden_states: HiddenStatesFitted | None = None
    of_models: dict[str, dict[Key, Predictions]] = field(default_factory=dict)

    @classmethod
    def run(
        cls,
        model: CohortModel,
        design: CohortDesign,
        simulated: Cohort,
        options: Learning,
        years: int | None,
        hidden_states: HiddenStates | None,
        streams: Streams,
        workers: int | None,
        on_step: Callable[[str], object],
    ) -> "MortalityStudy":
        """Train and score every predictor. Those of `simulated` beyond `design.people` are tested."""
        share = design.people / len(simulated.people)
        training, validation, _ = (share * part for part in options.split or PAPER_SPLIT)
        options = options.replace(split=(training, validation, 1 - training - validation))
        # Every simulated death is reported at once.
        cohort = StudyCohort.read(simulated.events, simulated.people, options, streams, complete_until=np.inf)
        periods = paper_periods(cohort, years, list(DESIGNS))
        comparison = compare(cohort, periods, options.learner, options, streams, workers, on_step)
        study = cls(model, design, simulated, comparison)
        if hidden_states:
            on_step("Fitting the hidden-state model")
            study._add_hidden_states(hidden_states, streams("hidden"))
        on_step("Working out the ceiling")
        study._add_ceiling()
        return study

    @property
    def ceiling(self) -> str:
        """The name of the predictor that no method can beat."""
        return "true_model" if mortality_truth.filter_is_exact(self.design) else "true_state"

    @property
    def _years(self) -> int:
        return max(follow_up for _, follow_up, _ in self.comparison.trials)

    def _add_hidden_states(self, settings: HiddenStates, rng: np.random.Generator) -> None:
        cohort = self.comparison.cohort
        states = settings.states or min(len(self.model.states), USUAL_STATES)
        chosen = np.zeros(len(cohort.part), bool)
        chosen[rng.permutation(np.flatnonzero(cohort.part == TRAINING))[: settings.people]] = True
        terms = cohort.covariates.terms
        try:
            fit = mortality_truth.fit_hidden_states(self.simulated, chosen, terms, self.model, states)
            others = cohort.part != TRAINING
            risks = mortality_truth.FilteredRisks(fit.model, self.simulated, others, self._years)
            self.of_models["hidden_states"] = mortality_truth.model_predictions(self.comparison, risks, True)
        except InputError as error:
            # The user gave neither its tables nor its rates, and the other predictors' results stand.
            self.hidden_states = HiddenStatesFitted(states, int(chosen.sum()), failure=str(error))
        else:
            self.hidden_states = HiddenStatesFitted(states, int(chosen.sum()), fit.converged)

    def _add_ceiling(self) -> None:
        tested = self.comparison.cohort.part == TEST
        if self.ceiling == "true_model":
            risks = mortality_truth.FilteredRisks(self.model, self.simulated, tested, self._years)
        else:
            risks = mortality_truth.TrueStateRisks(
                self.design, self.model, self.simulated, tested, self._years
            )
        self.of_models[self.ceiling] = mortality_truth.model_predictions(self.comparison, risks)

    @cached_property
    def scored(self) -> mortality.Scored:
        """By data set, the predictions of the learners and of the models."""
        scored = {key: dict(trial.predictions) for key, trial in self.comparison.trials.items()}
        for name, by_data_set in self.of_models.items():
            for key, predictions in by_data_set.items():
                scored[key][name] = predictions
        return scored

    @cached_property
    def results(self) -> pd.DataFrame:
        """A row for each design, follow-up, distance, predictor and measure."""
        tables = {}
        for name, by_data_set in self.of_models.items():
            for key, predictions in by_data_set.items():
                tables[*key, name] = predictions.metrics()
        of_models = pd.concat(tables, names=[*KEY_COLUMNS, "learner"]).reset_index()
        return pd.concat([self.comparison.table(), of_models], ignore_index=True)

    def checks(self, pattern: PaperPattern | None) -> list[Check]:
        """Calibration, the ceiling and, if the cohort was tuned to it, the paper's pattern."""
        checks = mortality.calibrated_and_below_ceiling(self.comparison, self.scored, self.ceiling)
        checks.append(mortality.ceiling_comes_true(self.results, self.ceiling))
        if pattern:
            checks += mortality.paper_pattern(self.results, pattern)
            checks += mortality.trees_lead(self.scored)
        return checks

    def calibration(self) -> dict[str, pd.DataFrame]:
        """The calibration table of each fitted predictor, a year ahead from a year of claims."""
        first = self.scored["prospective", 1, 0]
        return {name: found.calibration() for name, found in first.items() if name != self.ceiling}

    def best_possible(self) -> float:
        """The ceiling's balanced accuracy, a year ahead from a year of claims."""
        return self.scored["prospective", 1, 0][self.ceiling].influence("balanced_accuracy").estimate

    def death_rate(self) -> float:
        """The cohort's deaths per person-year."""
        people = self.simulated.people
        return float(people["died"].sum() / ((people["exit"] - people["entry"]).sum() / YEAR))

    def codes(self) -> "CodesFound":
        """Which of the informative codes the selection kept."""
        informative = mortality_truth.informative_codes(self.model)
        rows = []
        for key, trial in self.comparison.trials.items():
            chosen = {feature.code for feature in trial.best().predictor.inputs.features} - {""}
            found = [code for code in informative if code in chosen]
            rows.append((*key, len(found), len(chosen) - len(found), found))
        table = pd.DataFrame(rows, columns=[*KEY_COLUMNS, "informative", "other", "found"])
        prospective = table[table["design"] == "prospective"]
        times_kept = prospective["found"].explode().value_counts().reindex(informative, fill_value=0)
        return CodesFound(
            table=table.assign(found=table["found"].str.join(" ")),
            times_kept=times_kept,
            all_codes=len(set(self.comparison.cohort.history.codes) - {""}),
            data_sets=len(prospective),
            mean_informative=prospective["informative"].mean(),
            mean_other=prospective["other"].mean(),
            ever_found=int(np.count_nonzero(times_kept)),
        )


@dataclass(frozen=True)
class CodesFound:
    """The codes among each data set's features, and a summary of the prospective data sets."""

    table: pd.DataFrame
    times_kept: pd.Series
    all_codes: int
    data_sets: int
    mean_informative: float
    mean_other: float
    ever_found: int
