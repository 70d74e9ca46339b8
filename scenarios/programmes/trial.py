"""One replication: the same cohort under each policy of enrolment, on common random numbers."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import simpy

from estimators.evaluation.scores import auc
from estimators.mortality.cohort import StudyCohort
from estimators.mortality.estimator import on_one_thread
from estimators.mortality.options import YEAR, PredictedOutcome, StudyPeriod
from estimators.mortality.outcomes import OutcomeRecords
from estimators.mortality.predictor import RiskPredictor
from estimators.mortality.trials import train_on_everyone
from scenarios.programmes import process
from scenarios.programmes.design import NOBODY, CountedClaims, Policy, Programme, ProgrammePredictor
from scenarios.programmes.process import ProgrammeProcess, Ranking
from sim.claims.design import CohortDesign
from sim.claims.process import Cohort, CohortProcess, simulate_cohort
from sim.core.clock import Clock
from sim.core.spec import Array
from sim.core.streams import Streams
from sim.models.claims.cohort import CohortModel

# Starting an intervention cuts a person's spell, which can move the last binary digit of their later times.
DIGITS_OF_A_DAY = 4


def train_predictor(
    model: CohortModel,
    design: CohortDesign,
    options: ProgrammePredictor,
    claims: CountedClaims,
    streams: Streams,
) -> RiskPredictor:
    """A predictor from another cohort, which is followed for its windows and its horizon."""
    start = options.follow_up * YEAR
    cohort = simulate_cohort(
        model, design, people=options.people, follow_up=start + options.horizon, rng=streams
    )
    period = StudyPeriod(
        index_time=start + design.is_dated(model),
        follow_up=options.follow_up,
        horizon=options.horizon,
        outcome=options.outcome or PredictedOutcome(kinds=claims.admission),
    )
    study = StudyCohort.read(cohort.events, cohort.people, options, streams, complete_until=np.inf)
    with on_one_thread(options):
        return train_on_everyone(study, study.data_set(period, streams), options.learner, options, streams)


@dataclass(frozen=True, eq=False)
class ProgrammeTrial:
    """A cohort that is followed for the predictor's years of claims, and then through the programme."""

    model: CohortModel
    design: CohortDesign
    programme: Programme
    claims: CountedClaims
    policies: tuple[Policy, ...]
    predictor: RiskPredictor

    @property
    def start(self) -> float:
        """The time of the first round."""
        return self.predictor.period.follow_up * YEAR

    @property
    def end(self) -> float:
        """The time at which the programme and its results end."""
        return self.start + self.programme.days

    def _cohort(self, streams: Streams) -> CohortProcess:
        # Followed far enough, also, to see whether the first round's risks come true.
        follow_up = max(self.end, self.start + self.predictor.period.horizon)
        return CohortProcess(simpy.Environment(), self.model, self.design, follow_up=follow_up, rng=streams)

    def _ranking(self, policy: Policy) -> Ranking:
        rankings = {
            "predictor": process.by_predictor(self.predictor),
            "random": process.at_random,
            "age": process.by_age,
            "cost": process.by_cost,
            "true_state": process.by_true_state(self.claims.admission_rates(self.model)),
        }
        return rankings[policy]

    def without_programme(self, streams: Streams) -> Cohort:
        """The cohort when nobody is enrolled."""
        cohort = self._cohort(streams)
        cohort.env.run(cohort.finished)
        return cohort.result()

    def under(self, policy: Policy, people: pd.DataFrame, streams: Streams) -> tuple[Cohort, pd.DataFrame]:
        """The same cohort under a policy, and its enrolments. Of `people`, it reads nothing of their fate."""
        cohort = self._cohort(streams)
        known = people.drop(columns=["exit", "died"])
        ranking = self._ranking(policy)
        programme = ProgrammeProcess(cohort, known, self.programme, ranking, self.start, streams("ties"))
        cohort.env.run(cohort.finished)
        return cohort.result(), programme.result()

    def _totals(self, cohort: Cohort, ids: Array, since: Array, until: Array) -> dict[str, float]:
        """The person-years and each measure of some people, each after `since` and up to `until`."""
        people = cohort.people.set_index("id").loc[ids]
        events = cohort.events
        whose = pd.Index(ids).get_indexer(events["id"])
        time = events["time"].to_numpy()
        inside = events[(np.append(since, np.inf)[whose] < time) & (time <= np.append(until, 0)[whose])]
        admissions = inside[inside["kind"].isin(self.claims.admission)]
        exit = people["exit"].to_numpy()
        days = np.maximum(np.minimum(exit, until) - since, 0).round(DIGITS_OF_A_DAY)
        totals = {"person_years": days.sum() / YEAR, "admissions": len(admissions)}
        if self.claims.bed_days:
            totals["bed_days"] = admissions[self.claims.bed_days].sum()
        totals["deaths"] = np.sum((people["died"] == 1) & (since < exit) & (exit <= until))
        if "cost" in inside:
            totals["cost"] = inside["cost"].sum()
        return totals

    def _of_everyone(self, cohort: Cohort) -> dict[str, float]:
        size = len(cohort.people)
        return self._totals(
            cohort, cohort.people["id"].to_numpy(), np.full(size, self.start), np.full(size, self.end)
        )

    def _of_policy(self, policy: Policy, untreated: Cohort, streams: Streams) -> dict[str, dict[str, float]]:
        """Totals by scope: everyone; and the enrolled in the year before, after, and after without it."""
        cohort, enrolments = self.under(policy, untreated.people, streams)
        exits = cohort.people.set_index("id")["exit"][enrolments["id"]].to_numpy()
        years_enrolled = (np.minimum(exits, enrolments["end"]) - enrolments["time"]).sum() / YEAR
        first = enrolments.drop_duplicates("id")
        ids = first["id"].to_numpy()
        time = first["time"].to_numpy(float)
        year_on = np.minimum(time + YEAR, self.end)
        use = {"enrolled": len(first), "programme_cost": years_enrolled * self.programme.yearly_cost}
        return {
            "everyone": self._of_everyone(cohort) | use,
            "before": self._totals(cohort, ids, time - YEAR, time),
            "after": self._totals(cohort, ids, time, year_on),
            "after_without": self._totals(untreated, ids, time, year_on),
        }

    def _accuracy(self, cohort: Cohort) -> dict[str, float]:
        """How the first round's risks compare with what happens when nobody is enrolled."""
        index = self.start + self.design.is_dated(self.model)
        new = self.predictor.read(cohort.events, cohort.people, index, Clock())
        risk = self.predictor.table(new)["risk"].to_numpy()
        records = OutcomeRecords(new.members, new.history, Clock())
        known = records.observe(self.predictor.period, index, ~np.isnan(risk))
        has_both = 0 < known.outcome.sum() < len(known.outcome)
        return {
            "auc": auc(risk[known.rows], known.outcome, known.weights).estimate if has_both else np.nan,
            "predicted": float(np.average(risk[known.rows], weights=known.weights)),
            "observed": float(np.average(known.outcome, weights=known.weights)),
        }

    def replication(self, streams: Streams) -> pd.DataFrame:
        """A row for each `policy`, `scope` and `measure`, with its `value`."""
        untreated = self.without_programme(streams)
        use = {"enrolled": 0.0, "programme_cost": 0.0}
        found = {
            NOBODY: {"everyone": self._of_everyone(untreated) | use, "accuracy": self._accuracy(untreated)}
        }
        for policy in self.policies:
            found[policy] = self._of_policy(policy, untreated, streams)
        rows = [
            (policy, scope, measure, float(value))
            for policy, scopes in found.items()
            for scope, totals in scopes.items()
            for measure, value in totals.items()
        ]
        return pd.DataFrame(rows, columns=["policy", "scope", "measure", "value"])
