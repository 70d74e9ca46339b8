"""One data set, through the funnel and each learner."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse

from estimators.core.optimiser import Bounds
from estimators.mortality import funnel
from estimators.mortality.cohort import DataSet, PeopleAtRisk, StudyCohort
from estimators.mortality.learners import Labelled, Learner, Tuner, name_of, raw_score
from estimators.mortality.metrics import Predictions, logistic
from estimators.mortality.options import Training
from estimators.mortality.predictor import Inputs, MortalityFit, RiskPredictor
from sim.core.errors import InputError, suggest
from sim.core.spec import Array
from sim.core.streams import Streams
from sim.core.terms import columns_of
from sim.core.uncertainty import interval_table

# Survivors beyond this many for each death add next to nothing to a comparison of the two.
SURVIVORS_PER_DEATH = 4


@dataclass(frozen=True, eq=False, repr=False)
class DataSetFits:
    """Every learner's fit to one data set, and its predictions for the test people."""

    data: DataSet
    fits: dict[str, MortalityFit]
    predictions: dict[str, Predictions]

    def best(self) -> MortalityFit:
        """The fit that did best on the validation people. Choosing on the test people would flatter it."""
        return max(self.fits.values(), key=lambda fit: fit.search.query("chosen")["validation_auc"].item())

    def importances(self) -> pd.DataFrame:
        """A column per learner, with the features that matter most on average first."""
        table = pd.DataFrame({name: fit.importances for name, fit in self.fits.items()})
        return table.loc[table.mean(axis=1).sort_values(ascending=False, kind="stable").index]

    def agreement(self, top: int = 10) -> pd.DataFrame:
        """For each pair of learners: the rank correlation of importances, and the top features shared."""
        table = self.importances()
        ranks, best = table.corr("spearman"), {name: set(table[name].nlargest(top).index) for name in table}
        pairs = [(a, b) for i, a in enumerate(table) for b in table.columns[i + 1 :]]
        rows = [(a, b, ranks[a][b], len(best[a] & best[b])) for a, b in pairs]
        return pd.DataFrame(rows, columns=["learner", "other", "rank_correlation", "shared"])


def _select(
    cohort: StudyCohort, data: DataSet, sample: PeopleAtRisk, options: Training, rng: np.random.Generator
) -> tuple[Inputs, pd.DataFrame]:
    """Run the funnel on `sample` alone."""
    history, years, terms = cohort.history, data.period.follow_up, cohort.covariates.terms
    listed = np.zeros(len(history.kinds), bool)
    for name in options.shortlist:
        named = (history.codes == name) | ((history.kinds == name) & (history.codes == ""))
        if not named.any():
            raise InputError(
                f"shortlist: no kind or code is '{name}'. {suggest(name, set(history.kinds[1:]))}"
            )
        listed |= named

    claims = history.windows(sample.rows, sample.ends, years)
    columns = np.flatnonzero(np.bincount(claims.indices) >= funnel.MIN_PEOPLE)
    claims = claims[:, columns].tocsc().astype(float)
    # Like a logarithm: without it a few very costly people would decide what the lasso keeps.
    np.arcsinh(claims.data, out=claims.data)
    covariates = cohort.covariates.at(cohort.people, sample.rows, data.index_time).astype(float)
    matrix = sparse.hstack([sparse.csc_array(covariates - covariates.min(axis=0)), claims], format="csc")
    items = history.items_of(columns, years)
    stage = np.append(np.zeros(len(terms)), np.select([listed[items], items < history.first_code], [0, 1], 2))
    pools = {name: np.flatnonzero(stage == i) for i, name in enumerate(("shortlist", "kinds", "codes"))}
    kept, stages = funnel.select(matrix, sample.died, pools, options.features, rng)
    if not len(kept):
        raise InputError(
            "No covariate or claim differs between the deaths and the survivors, so there is nothing to "
            "learn from. Check that the windows hold claims."
        )
    chosen = tuple(terms[j] for j in kept[kept < len(terms)])
    levels = {name: known for name, known in cohort.covariates.levels.items() if name in columns_of(chosen)}
    features = tuple(history.feature(j, years) for j in columns[kept[kept >= len(terms)] - len(terms)])
    return Inputs(replace(cohort.covariates, terms=chosen, levels=levels), features), stages


def _odds_ratios(names: list[str], x: Array, died: Array) -> pd.DataFrame:
    """Each feature's odds ratio for an increase of `per`: 1 for a yes or no, else a standard deviation."""
    x = x.astype(float)
    sd = x.std(axis=0)
    per = np.where(np.isin(x, (0, 1)).all(axis=0), 1, sd)
    unit = np.where(sd > 0, sd, np.inf)
    slopes, errors = logistic((x - x.mean(axis=0)) / unit, died, np.ones(len(x)), np.zeros(len(names)), 0.1)
    ratios = pd.Series(np.where(sd > 0, np.exp(slopes[1:] * per / unit), np.nan), names)
    table = interval_table(ratios, ratios.to_numpy() * errors[1:] * per / unit, "log")
    return table.drop(columns="se").assign(per=per).rename_axis("feature")


def calibrate(scores: Array, sample: PeopleAtRisk, rate: float) -> tuple[float, float]:
    """The intercept and slope that turn scores into log-odds of death, where a share `rate` die."""
    here = np.average(sample.died, weights=sample.weights)
    weights = sample.weights * np.where(sample.died, rate / here, (1 - rate) / (1 - here))
    # The slope stays positive, so that calibration never changes who ranks above whom.
    rising = Bounds(low=np.array([-np.inf, 0.01]))
    centre = scores.mean()
    (level, slope), _ = logistic(scores - centre, sample.died, weights, np.ones(1), 1.0, rising)
    return float(level - slope * centre), float(slope)


def run_trial(
    cohort: StudyCohort, data: DataSet, learners: Sequence[Learner], options: Training, streams: Streams
) -> DataSetFits:
    """Select and train on the training people, tune and calibrate on the validation people, and test."""
    balanced = data.training.take(data.training.undersample(1, streams("undersampling")))
    inputs, stages = _select(cohort, data, balanced, options, streams("funnel"))
    training, validation, test = (
        Labelled(
            inputs.values(cohort.people, cohort.history, part.rows, part.ends, data.index_time), part.died
        )
        for part in (balanced, data.validation, data.test)
    )
    tuning, checking = (
        part.undersample(SURVIVORS_PER_DEATH, streams("thinning")) for part in (data.validation, data.test)
    )
    tuner = Tuner(training, Labelled(validation.x[tuning], validation.died[tuning]))
    # On people whom the funnel never saw: on its own, whatever it chose would look too strong.
    odds_ratios = _odds_ratios(
        inputs.names,
        np.vstack([validation.x[tuning], test.x[checking]]),
        np.append(validation.died[tuning], test.died[checking]),
    )
    seen = (data.training, data.validation)
    rate = float(sum(part.weights @ part.died for part in seen) / sum(part.weights.sum() for part in seen))

    fits, predictions = {}, {}
    for learner in learners:
        name = name_of(learner)
        classifier, search = tuner.tune(learner, options.search, streams("search", name))
        line = calibrate(raw_score(classifier, validation.x), data.validation, rate)
        predictor = RiskPredictor(inputs, classifier, *line)
        predictions[name] = Predictions(predictor.risk(test.x), test.died, data.test.weights, rate)
        importances = pd.Series(tuner.importance(learner, classifier, streams("shuffling")), inputs.names)
        fits[name] = MortalityFit(
            learner=name,
            period=data.period,
            index_time=data.index_time,
            predictor=predictor,
            threshold=rate,
            table=predictions[name].metrics(),
            calibration=predictions[name].calibration(),
            importances=importances.sort_values(ascending=False, kind="stable").rename_axis("feature"),
            odds_ratios=odds_ratios,
            funnel=stages,
            search=search,
            sizes=data.sizes(),
            left_out=data.left_out,
            notes=cohort.covariates.notes,
        )
    return DataSetFits(data, fits, predictions)
