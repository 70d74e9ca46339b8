"""The choice among families by BIC, and the chosen model's maximum on all the stays."""

from collections.abc import Collection
from functools import cached_property

import numpy as np
import pandas as pd

from estimators.core.distinct import distinct_rows
from estimators.core.formulas import Design
from estimators.core.optimiser import Optimum, Point, ZeroLikelihood, maximise, observed_information
from estimators.core.stay_observations import Observations
from estimators.core.stay_records import StayRecords
from estimators.phase_type.layout import PhaseTypeLayout
from estimators.stays.candidates import CandidateSearch, StayCandidate
from estimators.stays.kernel import FAMILY_KERNELS
from sim.core.spec import Array

# Candidates are compared on at most this many distinct stays. The finalists, which are those within a margin
# of the lowest BIC, are then compared on all.
SCREENING_ROWS = 3000
FINALISTS = 3
MARGIN = 20
# Beyond this many distinct stays, a sample corrects the outer products to the observed information.
LARGE = 50_000
INFORMATION_ROWS = 20_000


def _repeats_often(data: Observations) -> bool:
    """Whether merging equal rows is worth its sorting, judged on an even spread of them."""
    probe = data.take(np.arange(0, len(data.time), 1 + len(data.time) // 20_000))
    distinct = distinct_rows(len(probe.time), [probe.time, *probe.covariates.T]).example
    return len(data.time) <= SCREENING_ROWS or len(distinct) < 0.9 * len(probe.time)


class FamilyChoice:
    """The candidates of some families for one set of stays."""

    def __init__(
        self, records: StayRecords, design: Design, families: Collection[str], max_phases: int
    ) -> None:
        self.records = records
        self.design = design
        data = records.observations(design.matrix)
        self._is_merged = _repeats_often(data)
        self.data = data.merged() if self._is_merged else data
        self.screening = self._screening()
        search = CandidateSearch(records, design, self.screening)
        self.candidates: list[StayCandidate] = []
        for family in FAMILY_KERNELS:
            if family in families:
                is_mixture = family == "erlang_mixture"
                self.candidates += search.erlang_mixtures() if is_mixture else search.single_family(family)
        if "coxian" in families:
            best = min((candidate.bic for candidate in self.candidates), default=np.inf)
            self.candidates += search.coxians(max_phases, to_beat=best)

    @cached_property
    def _order(self) -> Array:
        """The stays by length and then by everything else, so that the rows' order is of no account."""
        others = np.column_stack([self.records.outcome, self.design.matrix])
        tie_breaker = others @ np.sqrt(np.arange(2, others.shape[1] + 2) / 7)
        for limit in (self.records.entry, self.records.max_los):
            if limit is not None:
                tie_breaker += limit / (1 + limit.max())
        return np.argsort(self.records.los * (1 + 1e-9 * tie_breaker) + 1e-12 * tie_breaker)

    def _sample(self, stays: int) -> Observations:
        """That many stays, at even quantiles of their length."""
        if stays >= len(self.records):
            return self.data
        rows = self._order[((np.arange(stays) + 0.5) * len(self.records) / stays).astype(int)]
        return self.records.take(rows).observations(self.design.matrix[rows]).merged()

    def _screening(self) -> Observations:
        """All the stays, if few are distinct; or all in narrow bins, if those are few; or a sample."""
        if len(self.data.time) <= SCREENING_ROWS / 3:
            return self.data
        if self._is_merged or len(self.data.time) <= LARGE or not self.design.terms:
            binned = self.data.binned(0.02)
            if len(binned.time) <= min(SCREENING_ROWS, len(self.data.time) / 2):
                return binned
        return self.data if len(self.data.time) <= SCREENING_ROWS else self._sample(SCREENING_ROWS)

    @cached_property
    def _merged(self) -> Observations:
        return self.data if self._is_merged else self.data.merged()

    def _data_for(self, candidate: StayCandidate) -> Observations:
        """A Coxian gains from sorted stays even where none are equal."""
        gains = isinstance(candidate.layout, PhaseTypeLayout) and not self.design.terms
        return self._merged if gains else self.data

    def _curvature(self, candidate: StayCandidate) -> Array:
        return candidate.point.curvature * (len(self.records) / self.screening.stays())

    def _bic_on_all(self, candidate: StayCandidate) -> float:
        """From the log-likelihood at the screened point, and what one Newton step would add to it."""
        x, bounds = candidate.point.x, candidate.layout.bounds
        value, gradient, information = candidate.layout.objective(self._data_for(candidate))(x)
        if not np.isfinite(value):
            return np.inf
        free = (x > bounds.low) & (x < bounds.high)
        step = np.linalg.lstsq(information[np.ix_(free, free)], gradient[free], rcond=1e-8)[0]
        return float(candidate.parameters * np.log(len(self.records)) - 2 * value - gradient[free] @ step)

    def ranked(self) -> list[StayCandidate]:
        """The candidates, the best first."""
        ranked = sorted(self.candidates, key=lambda candidate: candidate.bic)
        finalists = [candidate for candidate in ranked[:FINALISTS] if candidate.bic < ranked[0].bic + MARGIN]
        if self.screening is not self.data and len(finalists) > 1:
            ranked[: len(finalists)] = sorted(finalists, key=self._bic_on_all)
        return ranked

    def maximum(self, candidate: StayCandidate) -> Optimum | None:
        """A candidate's maximum on all the stays. None if it gives one of them no chance."""
        layout = candidate.layout
        data = self._data_for(candidate)
        objective = layout.objective(data)

        def corrected_outer_products(point: Point) -> Array:
            sample = self._sample(INFORMATION_ROWS)
            on_sample = layout.objective(sample)
            there = point._replace(score=on_sample(point.x))
            correction = observed_information(on_sample, there, layout.bounds) - there.score.information
            return np.asarray(point.score.information + correction * (len(self.records) / sample.stays()))

        information = corrected_outer_products if len(data.time) > LARGE else None
        try:
            return maximise(
                objective,
                candidate.point.x,
                layout.bounds,
                curvature=self._curvature(candidate),
                information=information,
            )
        except ZeroLikelihood:
            return None

    def table(self, chosen: StayCandidate) -> pd.DataFrame:
        """Every candidate, as it did on the stays on which all were compared."""
        rows = [
            (each.family, each.describe(), each.parameters, each.point.score.value, each.bic, each is chosen)
            for each in sorted(self.candidates, key=lambda candidate: candidate.bic)
        ]
        return pd.DataFrame(rows, columns=["family", "model", "parameters", "llf", "bic", "chosen"])
