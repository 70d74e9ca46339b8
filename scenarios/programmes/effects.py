"""From replications to a programme's true effects, and to what a before-and-after comparison would claim."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import special

from scenarios.checks.check import Check
from scenarios.programmes.design import NOBODY

OUTCOMES = ("admissions", "bed_days", "deaths", "cost")
# Assumed: a predictor that is trained on a few thousand cases has its mean risk this near the truth.
CALIBRATION_TOLERANCE = 0.1


def _means(values: pd.DataFrame) -> pd.DataFrame:
    """Each column's mean over the replications, with its Monte Carlo error and Student's 95% interval."""
    estimate = values.mean()
    mcse = values.sem()
    reach = special.stdtrit(values.count() - 1, 0.975) * mcse
    return pd.DataFrame(
        {"estimate": estimate, "mcse": mcse, "low": estimate - reach, "high": estimate + reach}
    )


@dataclass(frozen=True, eq=False)
class ProgrammeEffects:
    """The `rows` of `ProgrammeTrial.replication`, with a column `replication`."""

    rows: pd.DataFrame

    def _scope(self, scope: str) -> pd.DataFrame:
        """A row for each replication, and a column for each policy and measure."""
        rows = self.rows[self.rows["scope"] == scope].astype({"policy": object, "measure": object})
        return rows.pivot(index="replication", columns=["policy", "measure"], values="value")

    @cached_property
    def _totals(self) -> dict[str, pd.DataFrame]:
        everyone = self._scope("everyone")
        totals = {policy: everyone[policy] for policy in everyone.columns.unique("policy")}
        if "cost" in totals[NOBODY]:
            return {
                policy: own.assign(net_cost=own["cost"] + own["programme_cost"])
                for policy, own in totals.items()
            }
        return totals

    @cached_property
    def totals(self) -> pd.DataFrame:
        """By policy and measure, the whole cohort's total while the programme runs."""
        return pd.concat(
            {policy: _means(own) for policy, own in self._totals.items()}, names=["policy", "measure"]
        )

    def against(self, reference: str) -> pd.DataFrame:
        """By policy and measure, the total less that under the `reference` policy in the same replication."""
        others = {policy: own for policy, own in self._totals.items() if policy != reference}
        changes = {policy: _means(own - self._totals[reference]) for policy, own in others.items()}
        return pd.concat(changes, names=["policy", "measure"])

    def _rates(self, scope: str) -> pd.DataFrame:
        totals = self._scope(scope)
        rates = totals.div(totals.xs("person_years", axis=1, level="measure"), level="policy")
        # Nobody who is enrolled died in the year before, so no such comparison is made of deaths.
        return rates.drop(columns=["person_years", "deaths"], level="measure")

    @cached_property
    def before_and_after(self) -> pd.DataFrame:
        """By quantity, policy and measure: rates per person-year of the enrolled, and their differences.

        `claimed` is after less before. It is the sum of `true_effect` and `regression_to_mean`.
        """
        before, after, without = map(self._rates, ("before", "after", "after_without"))
        quantities = {
            "before": before,
            "after": after,
            "after_without": without,
            "claimed": after - before,
            "true_effect": after - without,
            "regression_to_mean": without - before,
        }
        return pd.concat({name: _means(values) for name, values in quantities.items()}, names=["quantity"])

    @cached_property
    def accuracy(self) -> pd.DataFrame:
        """The predictor's `auc`, and its mean `predicted` risk beside the `observed`, at the first round."""
        return _means(self._scope("accuracy")[NOBODY])

    def results(self) -> pd.DataFrame:
        """A row for each `quantity`, `policy` and `measure`: totals, effects, and the enrolled's rates."""
        whole = pd.concat({"total": self.totals, "effect": self.against(NOBODY)}, names=["quantity"])
        return pd.concat([whole, self.before_and_after]).reset_index()

    def calibration_check(self) -> Check:
        """The predictor's mean risk comes true in cohorts that it never saw."""
        found = self._scope("accuracy")[NOBODY]
        predicted = found["predicted"].mean()
        errors = (found["predicted"] - found["observed"]) / predicted
        name = "Predicted less observed risk, as a share of the predicted"
        return Check.near(
            name, errors.mean(), 0, errors.sem(), tolerance=CALIBRATION_TOLERANCE, df=len(errors) - 1
        )

    def placebo_check(self) -> Check:
        """For replications of a programme that does nothing: it changes no total at all."""
        totals = self._totals
        measures = [name for name in OUTCOMES if name in totals[NOBODY]]
        largest = max(
            np.abs(own[measures] - totals[NOBODY][measures]).to_numpy().max() for own in totals.values()
        )
        return Check.near("A programme that does nothing changes nothing", largest, 0)
