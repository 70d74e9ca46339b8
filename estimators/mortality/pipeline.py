"""One run of the pipeline: undersample, select features, tune each learner, and calibrate it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from estimators.core.optimiser import Bounds
from estimators.mortality import funnel, learners
from estimators.mortality.cohort import DataSet, PeopleAtRisk, StudyCohort
from estimators.mortality.history import History
from estimators.mortality.learners import LabelledRows, Learner, TrainedLearner
from estimators.mortality.metrics import logistic
from estimators.mortality.options import Training
from estimators.mortality.predictor import CalibratedScorer, PredictorInputs
from sim.core.disclosure import smallest_cell
from sim.core.errors import InputError, suggest
from sim.core.spec import Array
from sim.core.streams import Streams

# Others beyond this many for each case add next to nothing to a comparison of the two.
OTHERS_PER_CASE = 4
# The precision of a prior that leaves a coefficient where it is.
FIXED = 1e9
STAGES = ("shortlist", "kinds", "codes")

Slopes = Mapping[str, Sequence[float]]
"""By learner, the slope of its calibration in each run of a cross-validation."""


def undersample(outcome: Array, among: Array, ratio: int, rng: np.random.Generator) -> Array:
    """Of the positions `among`: all with the rarer outcome, and up to `ratio` times as many of the others."""
    rare, common = sorted((among[outcome[among]], among[~outcome[among]]), key=len)
    return np.sort(np.concatenate([rare, rng.permutation(common)[: ratio * len(rare)]]))


def calibrate(
    scores: Array, people: PeopleAtRisk, rate: float, other_slopes: Sequence[float] = ()
) -> tuple[float, float]:
    """The intercept and slope that turn scores into log-odds of the outcome, where a share `rate` have it.

    other_slopes: those of like runs. The slope is the mean of all, since a few dozen cases make a poor one.
    """
    own_rate = people.rate()
    weights = people.weights * np.where(people.outcome, rate / own_rate, (1 - rate) / (1 - own_rate))
    # The slope stays positive, so that calibration never changes who ranks above whom.
    rising = Bounds(low=np.array([-np.inf, 0.01]))
    centre = scores.mean()
    (level, slope), _ = logistic(scores - centre, people.outcome, weights, np.ones(1), 1.0, rising)
    if len(other_slopes):
        slope = np.mean([slope, *other_slopes])
        (level, _), _ = logistic(scores - centre, people.outcome, weights, np.array([slope]), FIXED)
    return float(level - slope * centre), float(slope)


def _shortlisted(history: History, names: Sequence[str]) -> Array:
    """Which items are among the named kinds and codes."""
    listed = np.zeros(len(history.kinds), bool)
    for name in names:
        named = (history.codes == name) | ((history.kinds == name) & (history.codes == ""))
        if not named.any():
            remedy = suggest(name, set(history.kinds[1:]))
            raise InputError(f"no kind or code is '{name}'.", remedy, key="shortlist")
        listed |= named
    return listed


def _select(
    cohort: StudyCohort, data: DataSet, people: PeopleAtRisk, options: Training, rng: np.random.Generator
) -> tuple[PredictorInputs, pd.DataFrame]:
    """Run the funnel on these people alone."""
    history = cohort.history
    years = data.period.follow_up
    terms = cohort.covariates.terms
    claims = history.windows(people.rows, people.ends, years)
    columns = np.flatnonzero(np.bincount(claims.indices) >= max(funnel.MIN_PEOPLE, smallest_cell()))
    claims = claims[:, columns].tocsc().astype(float)
    # Like a logarithm: without it a few very costly people would decide what the lasso keeps.
    np.arcsinh(claims.data, out=claims.data)
    covariates = cohort.covariates.at(cohort.members.people, people.rows, data.index_time).astype(float)
    matrix = sparse.hstack([sparse.csc_array(covariates - covariates.min(axis=0)), claims], format="csc")

    items = history.items_of(columns, years)
    listed = _shortlisted(history, options.shortlist)[items]
    stage = np.append(np.zeros(len(terms)), np.select([listed, items < history.first_code], [0, 1], 2))
    pools = {name: np.flatnonzero(stage == number) for number, name in enumerate(STAGES)}
    kept, stages = funnel.select(matrix, people.outcome, pools, options.features, rng)
    if not len(kept):
        raise InputError(
            "No covariate or claim differs between those with the outcome and the others, so there is "
            "nothing to learn from.",
            "Check that the windows hold claims.",
        )
    chosen_terms = [terms[j] for j in kept[kept < len(terms)]]
    features = tuple(history.feature(j, years) for j in columns[kept[kept >= len(terms)] - len(terms)])
    return PredictorInputs(cohort.covariates.only(chosen_terms), features), stages


class TunedLearner(NamedTuple):
    """A learner as it was trained, its calibrated form, and the table of its candidates."""

    trained: TrainedLearner
    model: CalibratedScorer
    search: pd.DataFrame


@dataclass(frozen=True, eq=False)
class PipelineRun:
    """What one run made. `x` has the chosen inputs of all the data set's people."""

    inputs: PredictorInputs
    stages: pd.DataFrame
    x: Array
    rate: float
    """The share with the outcome, among the people whom the run saw."""
    tuning: LabelledRows
    learners: dict[str, TunedLearner]


@dataclass(frozen=True, eq=False)
class Pipeline:
    """The steps from a data set's people to calibrated learners.

    With `use_everyone`, learners train on four others to a case in place of the paper's one, and once
    tuned are trained again on the training and validation people together.
    """

    cohort: StudyCohort
    data: DataSet
    learners: Sequence[Learner]
    options: Training
    use_everyone: bool

    def run(
        self, training: Array, validation: Array, streams: Streams, slopes: Slopes | None = None
    ) -> PipelineRun:
        """Select and train on the people at the positions `training`; tune and calibrate on `validation`."""
        people = self.data.people
        ratio = OTHERS_PER_CASE if self.use_everyone else 1
        sampled = undersample(people.outcome, training, ratio, streams("undersampling"))
        tuning = undersample(people.outcome, validation, OTHERS_PER_CASE, streams("thinning"))
        inputs, stages = _select(
            self.cohort, self.data, people.take(sampled), self.options, streams("funnel")
        )
        x = inputs.values(
            self.cohort.members, self.cohort.history, people.rows, people.ends, self.data.index_time
        )
        training_rows, tuning_rows = (LabelledRows(x[who], people.outcome[who]) for who in (sampled, tuning))
        rate = people.take(np.concatenate([training, validation])).rate()
        if self.use_everyone:
            both = np.concatenate([sampled, tuning])
            all_rows = LabelledRows(x[both], people.outcome[both])

        tuned = {}
        for learner in self.learners:
            name = learners.name_of(learner)
            rng = streams("search", name)
            trained, search = learners.tune(learner, training_rows, tuning_rows, self.options.search, rng)
            scores = trained.scorer.score(x[validation])
            line = calibrate(scores, people.take(validation), rate, slopes[name] if slopes else ())
            if self.use_everyone:
                # With the same settings and the same share of cases, the scores keep their scale.
                trained = learners.train(learner, all_rows, trained.settings, int(rng.integers(2**31)))
            tuned[name] = TunedLearner(trained, CalibratedScorer(trained.scorer, *line), search)
        return PipelineRun(inputs, stages, x, rate, tuning_rows, tuned)
