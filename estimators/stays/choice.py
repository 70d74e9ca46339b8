"""The choice among families by BIC, and the chosen model's maximum on all the stays."""

from collections.abc import Collection
from functools import cached_property

import numpy as np
import pandas as pd

from estimators.core.formulas import Design
from estimators.core.optimiser import (
    Optimum,
    Score,
    ZeroLikelihood,
    local_maximum,
    maximise,
    observed_information,
)
from estimators.core.stay_observations import Observations
from estimators.core.stay_records import StayRecords
from estimators.phase_type.kernel import group_starts
from estimators.stays.candidates import CandidateSearch, StayCandidate
from estimators.stays.kernel import FAMILY_KERNELS
from sim.core.spec import Array

# Candidates are compared on at most this many distinct stays. The finalists, which are those within a margin
# of the lowest BIC, are then compared on a larger sample.
SCREENING_ROWS = 3000
FINALISTS = 3
MARGIN = 20
LARGER_SAMPLE = 20_000
# Beyond this many distinct stays, that sample also corrects the outer products to the observed information.
LARGE = 50_000
DISAGREEMENT = 0.1
# A Coxian costs a matrix exponential for each kind of patient, so with more it must be asked for alone.
MOST_KINDS_FOR_COXIANS = 5000


def _repeats_often(data: Observations) -> bool:
    """Whether merging equal rows is worth its sorting, judged on an even spread of them."""
    if len(data.time) <= SCREENING_ROWS:
        return True
    probe = data.take(np.arange(0, len(data.time), 1 + len(data.time) // LARGER_SAMPLE))
    sums = probe.time + probe.covariates @ _irrational(probe.covariates.shape[1])
    return len(pd.unique(sums)) < 0.9 * len(sums)


def _irrational(count: int) -> Array:
    """Weights under which different rows have different sums."""
    return np.sqrt(np.arange(2, count + 2) / 7.3)


class FamilyChoice:
    """The candidates of some families for one set of stays."""

    def __init__(
        self, records: StayRecords, design: Design, families: Collection[str], max_phases: int
    ) -> None:
        self.records = records
        self.design = design
        self.notes: list[str] = []
        data = records.observations(design.matrix)
        # Without covariates, a Coxian gains from sorted stays even where none are equal.
        self._is_merged = ("coxian" in families and not design.terms) or _repeats_often(data)
        self.data = data.merged() if self._is_merged else data
        self.screening = self._screening()
        search = CandidateSearch(records, design, self.screening)
        self.candidates: list[StayCandidate] = []
        for family in FAMILY_KERNELS:
            if family in families:
                is_mixture = family == "erlang_mixture"
                self.candidates += search.erlang_mixtures() if is_mixture else search.single_family(family)
        if "coxian" in families and self.candidates and len(group_starts(self.data)) > MOST_KINDS_FOR_COXIANS:
            self.notes.append("Coxians were not tried, since they are slow for so many kinds of patient.")
        elif "coxian" in families:
            best = min((candidate.bic for candidate in self.candidates), default=np.inf)
            self.candidates += search.coxians(max_phases, to_beat=best)
        if len(self.candidates) > 1 and self._is_sampled:
            self.notes.append(
                f"The models were compared on an even spread of {SCREENING_ROWS:,} stays, the best few on "
                f"{min(len(records), LARGER_SAMPLE):,}. The chosen one was fitted to all."
            )

    @cached_property
    def _order(self) -> Array:
        """The stays by length and then by everything else, so that the rows' order is of no account."""
        tie_breaker = self.records.outcome + self.design.matrix @ _irrational(len(self.design.terms))
        for limit in (self.records.entry, self.records.max_los):
            if limit is not None:
                tie_breaker += limit / (1 + limit.max())
        return np.argsort(self.records.los * (1 + 1e-9 * tie_breaker) + 1e-12 * tie_breaker)

    def _sample(self, stays: int) -> Observations:
        """That many stays, at even quantiles of their length."""
        rows = self._order[((np.arange(stays) + 0.5) * len(self.records) / stays).astype(int)]
        sample = (
            self.records.take(rows).observations(self.design.matrix[rows])._replace(width=self.data.width)
        )
        return sample.merged() if self._is_merged else sample

    @cached_property
    def _larger_sample(self) -> Observations:
        return self._sample(LARGER_SAMPLE) if len(self.records) > LARGER_SAMPLE else self.data

    def _screening(self) -> Observations:
        """All the stays, if few are distinct; or all in narrow bins, if those are few; or a sample."""
        rows = len(self.data.time)
        if rows <= SCREENING_ROWS / 3:
            return self.data
        if self._is_merged or rows <= LARGER_SAMPLE or not self.design.terms:
            binned = self.data.binned(0.02)
            if len(binned.time) <= min(SCREENING_ROWS, rows / 2):
                return binned
        return self.data if min(rows, len(self.records)) <= SCREENING_ROWS else self._sample(SCREENING_ROWS)

    @property
    def _is_sampled(self) -> bool:
        return self.screening.stays() < len(self.records) - 0.5

    def _refitted(self, candidate: StayCandidate, data: Observations) -> StayCandidate:
        """A candidate carried on from the stays that it was last fitted to, to more or finer ones."""
        layout = candidate.layout
        curvature = candidate.point.curvature * (data.stays() / candidate.stays)
        point = local_maximum(
            layout.objective(data),
            candidate.point.x,
            layout.bounds,
            tolerance=1e-2,
            steps=30,
            curvature=curvature,
        )
        return candidate._replace(point=point, stays=data.stays())

    def ranked(self) -> list[StayCandidate]:
        """The candidates, the best first."""
        ranked = sorted(self.candidates, key=lambda candidate: candidate.bic)
        finalists = [candidate for candidate in ranked[:FINALISTS] if candidate.bic < ranked[0].bic + MARGIN]
        learns_more = self.screening is not self.data and (
            self._is_sampled or len(self.records) <= LARGER_SAMPLE
        )
        if learns_more and len(finalists) > 1:
            refitted = [self._refitted(candidate, self._larger_sample) for candidate in finalists]
            ranked[: len(finalists)] = sorted(refitted, key=lambda candidate: candidate.bic)
        return ranked

    def _information_correction(self, candidate: StayCandidate) -> Array:
        """The observed information less the outer products of scores, estimated from the larger sample.

        A parameter on which its two halves disagree, as that of a rare level does, keeps the outer products.
        """
        layout = candidate.layout
        # Its differences should cost no more than one or two evaluations on all the stays.
        stride = 2 if len(self.data.time) > 10 * LARGER_SAMPLE else 4
        halves = []
        for start in (0, 1):
            half = self._larger_sample.take(np.arange(start, len(self._larger_sample.time), stride))
            objective = layout.objective(half)
            point = candidate.point._replace(score=objective(candidate.point.x))
            difference = observed_information(objective, point, layout.bounds) - point.score.information
            halves.append(difference * stride / 2)
        disagreement = np.abs(halves[0] - halves[1]).diagonal()
        agreed = disagreement < DISAGREEMENT * candidate.point.score.information.diagonal()
        correction = np.where(np.outer(agreed, agreed), halves[0] + halves[1], 0)
        return np.asarray(correction * (len(self.records) / candidate.stays))

    def maximum(self, candidate: StayCandidate) -> Optimum | None:
        """A candidate's maximum on all the stays. None if it gives one of them no chance."""
        objective = candidate.layout.objective(self.data)
        bounds = candidate.layout.bounds
        try:
            if len(self.data.time) <= LARGE:
                curvature = candidate.point.curvature * (len(self.records) / candidate.stays)
                return maximise(objective, candidate.point.x, bounds, curvature=curvature)
            candidate = self._refitted(candidate, self._larger_sample)
            correction = self._information_correction(candidate)

            def corrected(x: Array) -> Score:
                value, gradient, outer_products = objective(x)
                information = outer_products + correction
                # Flat directions are 0 to rounding. Far from the maximum, others may be negative.
                is_usable = np.isfinite(information).all() and np.linalg.eigvalsh(information)[0] > -1e-6
                return Score(value, gradient, information if is_usable else outer_products)

            return maximise(
                corrected, candidate.point.x, bounds, information=lambda point: point.score.information
            )
        except ZeroLikelihood:
            return None

    def table(self, chosen: StayCandidate) -> pd.DataFrame:
        """Every candidate, as it did on the stays on which all were compared."""
        rows = [
            (
                each.family,
                each.describe(),
                each.parameters,
                each.point.score.value,
                each.bic,
                each.layout is chosen.layout,
            )
            for each in sorted(self.candidates, key=lambda candidate: candidate.bic)
        ]
        return pd.DataFrame(rows, columns=["family", "model", "parameters", "llf", "bic", "chosen"])
