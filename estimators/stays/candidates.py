"""The models among which BIC chooses, each brought near its maximum. No start depends on a seed."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from estimators.core.formulas import Design
from estimators.core.optimiser import Point, local_maximum
from estimators.core.stay_observations import Observations
from estimators.core.stay_records import StayRecords
from estimators.phase_type.layout import PhaseTypeLayout
from estimators.phase_type.search import PhaseTypeSearch, refine
from estimators.stays.kernel import EFFECTS, FAMILY_KERNELS, GAMMA, LOCATION, LOG_SHAPE, LOG_WEIGHT
from estimators.stays.layout import MixtureForm, MixtureValues, ParametricLayout
from sim.core.disclosure import smallest_cell
from sim.core.errors import plural
from sim.core.spec import Array
from sim.core.streams import Streams
from sim.models.stays.families import FamilyName

# All assumed: the stays that an exit needs for a law of its own, how many exits may have one, the stays that
# a component needs for each of its own effects, and the most components of a mixture.
FEWEST_FOR_OWN_LAW = 20
MOST_LAWS = 5
FEWEST_PER_EFFECT = 10
MOST_COMPONENTS = 8
# A length is a spike if its count is this many standard errors above those of both its neighbours.
SPIKE_ERRORS = 3


class StayCandidate(NamedTuple):
    """One model, near its maximum on the stays on which the candidates are compared."""

    family: str
    layout: ParametricLayout | PhaseTypeLayout
    point: Point
    parameters: int
    stays: float
    """How many stays `point` is for."""
    is_rich: bool
    """Whether covariates have more effects than one ratio of stays and an odds ratio for each exit."""

    @property
    def bic(self) -> float:
        """Infinite, if the model gives a stay no chance."""
        return float(self.parameters * np.log(self.stays) - 2 * self.point.score.value)

    def describe(self) -> str:
        """Its family, size and effects in a few words."""
        if isinstance(self.layout, PhaseTypeLayout):
            phases = len(self.layout.phases)
            words = f"Coxian with {phases} {plural('phase', phases)}"
            return words + (", and effects on each rate of exit" if self.is_rich else "")
        form = self.layout.form
        words = form.family.replace("_", "-").capitalize()
        if form.family == "erlang_mixture":
            words = f"Mixture of {len(form.law_of_component)} {plural('Erlang', len(form.law_of_component))}"
        if max(form.law_of_exit) > 0:
            words += " by exit"
        return words + (", each with its own effects" if self.is_rich else "")


class _Mixture(NamedTuple):
    layout: ParametricLayout
    point: Point

    def values(self) -> MixtureValues:
        return self.layout.values(self.point.x)


@dataclass
class CandidateSearch:
    """The search of `data`, which are all of `records` or stand for them."""

    records: StayRecords
    design: Design
    data: Observations

    def _fit(
        self, form: MixtureForm, values: MixtureValues, steps: int = 100, tolerance: float = 1e-3
    ) -> _Mixture:
        layout = ParametricLayout(form, values, self.records, self.design)
        objective = layout.objective(self.data)
        return _Mixture(
            layout, local_maximum(objective, layout.start, layout.bounds, tolerance=tolerance, steps=steps)
        )

    def _candidate(self, mixture: _Mixture) -> StayCandidate:
        layout, point = mixture
        form = layout.form
        return StayCandidate(
            form.family, layout, point, layout.parameters, self.data.stays(), form.own_effects
        )

    def _best(self, mixtures: Iterable[_Mixture]) -> _Mixture:
        return min(mixtures, key=lambda mixture: self._candidate(mixture).bic)

    @cached_property
    def _least_squares(self) -> tuple[Array, float]:
        """The regression of a stay's logarithm on its covariates, and the residual standard deviation."""
        data = self.data
        middle = np.maximum(data.time + np.minimum(data.window, 2) * data.width / 2, data.width / 2)
        root_weight = np.sqrt(np.maximum(data.weight, 0))
        predictors = np.column_stack([np.ones(len(middle)), data.covariates]) * root_weight[:, None]
        response = np.log(middle) * root_weight
        coefficients = np.linalg.lstsq(predictors, response)[0]
        variance = np.sum((response - predictors @ coefficients) ** 2) / data.stays()
        return coefficients, max(float(np.sqrt(variance)), 0.1)

    @cached_property
    def _spikes(self) -> Array:
        """The lengths far commoner than their neighbours, such as whole weeks; the sharpest first."""
        lengths, counts = np.unique(self.records.los[self.records.ended], return_counts=True)
        neighbours = np.maximum(counts[:-2], counts[2:])
        excess = (counts[1:-1] - neighbours) / np.sqrt(counts[1:-1] + neighbours)
        sharp = np.flatnonzero(excess > SPIKE_ERRORS)
        return np.asarray(lengths[1:-1][sharp[np.argsort(-excess[sharp])]])

    def _one_law(self, family: FamilyName) -> _Mixture:
        """One component for all exits, from least squares or, if a stay is out of reach, a wider start."""
        coefficients, sd = self._least_squares
        counts = self.records.exit_counts
        exits = np.zeros((len(counts), len(coefficients)))
        exits[:, 0] = np.log(counts / counts.max())
        kernel = FAMILY_KERNELS[family]
        for spread in (sd, 2 * sd + 1):
            location = coefficients[0] + (min(spread**2 / 2, 3) if kernel.code == GAMMA else 0)
            component = [location, np.log(kernel.shape_for(spread)), 0, *coefficients[1:]]
            mixture = self._fit(
                MixtureForm(family, (0,) * len(counts), (0,)), MixtureValues(np.array([component]), exits)
            )
            if np.isfinite(mixture.point.score.value):
                break
        return mixture

    def _by_exit(self, one_law: _Mixture) -> list[_Mixture]:
        """With a law of its own for each common exit, if there are several."""
        counts = self.records.exit_counts
        common = [
            j for j in np.argsort(-counts, kind="stable")[:MOST_LAWS] if counts[j] >= FEWEST_FOR_OWN_LAW
        ]
        if len(common) < 2:
            return []
        law_of_exit = tuple(common.index(j) if j in common else 0 for j in range(len(counts)))
        components, exits = one_law.values()
        form = MixtureForm(one_law.layout.form.family, law_of_exit, tuple(range(len(common))))
        return [self._fit(form, MixtureValues(np.repeat(components, len(common), axis=0), exits))]

    def _with_own_effects(self, mixture: _Mixture) -> list[_Mixture]:
        """With effects for each component, if it has several and each has stays enough."""
        terms = len(self.design.terms)
        people = mixture.layout.people(mixture.point.x)
        if not terms or len(people) == 1 or people.min() < FEWEST_PER_EFFECT * terms:
            return []
        richer = self._fit(mixture.layout.form._replace(own_effects=True), mixture.values())
        return [richer] if self._is_sound(richer) else []

    def single_family(self, family: FamilyName) -> list[StayCandidate]:
        """One law for all exits, a law for each, and those with their own effects."""
        mixtures = [self._one_law(family)]
        for by_exit in self._by_exit(mixtures[0]):
            mixtures += [by_exit, *self._with_own_effects(by_exit)]
        return [self._candidate(mixture) for mixture in mixtures if np.isfinite(mixture.point.score.value)]

    def _is_sound(self, mixture: _Mixture) -> bool:
        """Whether every component rests on enough stays to say something, and to tell of no one person."""
        people = mixture.layout.people(mixture.point.x)
        return bool(np.isfinite(mixture.point.score.value) and people.min() >= max(smallest_cell(), 5))

    def _grown(self, mixture: _Mixture) -> _Mixture | None:
        """The best with one more component. Every start takes a few steps, and the best two go on."""
        starts = [self._fit(form, values, steps=6) for form, values in _larger_starts(mixture, self._spikes)]
        starts.sort(key=lambda start: -np.nan_to_num(start.point.score.value, nan=-np.inf))
        finished = [self._fit(start.layout.form, start.values(), 60, 1e-2) for start in starts[:2]]
        sound = [each for each in finished if self._is_sound(each)]
        return self._best(sound) if sound else None

    def _with_whole_shapes(self, mixture: _Mixture) -> _Mixture:
        """Each shape rounded; and the other way, if it is small enough for that to matter and fits better."""
        components, exits = mixture.values()
        shapes = np.exp(components[:, LOG_SHAPE])
        form = mixture.layout.form._replace(whole_shapes=True)
        components[:, LOG_SHAPE] = np.log(np.round(shapes))
        best = self._fit(form, MixtureValues(components, exits))
        for c in np.flatnonzero((shapes < 8) & (np.abs(shapes - np.round(shapes)) > 0.2)):
            other = best.values()
            other.components[c, LOG_SHAPE] = np.log(
                np.round(shapes[c]) + np.sign(shapes[c] - np.round(shapes[c]))
            )
            best = self._best([best, self._fit(form, other)])
        return best

    def erlang_mixtures(self) -> list[StayCandidate]:
        """A mixture of gammas is grown while BIC improves, or nearly does. Its shapes are then made whole."""
        one_law = self._one_law("erlang_mixture")
        if not np.isfinite(one_law.point.score.value):
            return []
        tried = []
        for mixture in [one_law, *self._by_exit(one_law)]:
            sizes = [mixture]
            while len(sizes[-1].layout.form.law_of_component) < MOST_COMPONENTS:
                larger = self._grown(sizes[-1])
                best_bic = self._candidate(self._best(sizes)).bic
                if larger is None or self._candidate(larger).bic > best_bic + np.log(self.data.stays()):
                    break
                sizes.append(larger)
            tried += sizes
        plain = self._best(tried)
        whole = [self._with_whole_shapes(each) for each in [plain, *self._with_own_effects(plain)]]
        return [self._candidate(mixture) for mixture in whole if self._is_sound(mixture)]

    def coxians(self, most: int, to_beat: float) -> Iterator[StayCandidate]:
        """Coxians of rising size, while they gain fast enough to have a hope of a BIC below `to_beat`.

        Covariates rescale a Coxian with one exit. With several, they act on each exit's rates.
        """
        is_rich = len(self.records.exits) > 1 and bool(self.design.terms)
        designs = {
            self.design.terms: self.design,
            "1": Design((), self.design.matrix[:, :0], np.zeros(0), np.ones(0), {}),
        }
        search = PhaseTypeSearch(self.records, self.data, designs.__getitem__, Streams(0)("Coxian starts"))
        previous = np.inf
        for screened in search.coxians(most, self.design.terms, "exit" if is_rich else "shared"):
            layout = screened.layout
            point = refine(screened, self.data)
            candidate = StayCandidate("coxian", layout, point, layout.size, self.data.stays(), is_rich)
            in_last_phase = _share_in_last_phase(layout, point.x) * self.records.people.sum()
            if not layout.dead_ends(point.x) and in_last_phase >= smallest_cell():
                yield candidate
            bic = candidate.bic
            to_beat = min(to_beat, bic)
            if bic > previous or bic - to_beat > 2 * (previous - bic):
                return
            previous = bic


def _share_in_last_phase(layout: PhaseTypeLayout, x: Array) -> float:
    """The share of stays that reach a Coxian's last phase, at the mean covariates."""
    rates = layout.natural(x)
    onward = layout.wiring.internal
    totals = np.bincount(layout.wiring.routes[:, 0], rates)
    # A phase with no open route passes nobody on.
    return float(np.prod(rates[:onward] / np.maximum(totals[:onward], 1e-300)))


def _larger_starts(mixture: _Mixture, spikes: Array) -> Iterator[tuple[MixtureForm, MixtureValues]]:
    """Each component split in two; and for each law, a new one for day cases, a long tail or a spike."""
    form = mixture.layout.form
    components, exits = mixture.values()
    laws = np.array(form.law_of_component)

    def with_added(old: Array, new: Array, law: int) -> tuple[MixtureForm, MixtureValues]:
        larger = form._replace(law_of_component=(*form.law_of_component, int(law)))
        return larger, MixtureValues(np.vstack([old, new]), exits)

    for c, law in enumerate(laws):
        halves = components.copy()
        halves[c, LOG_WEIGHT] -= np.log(2)
        halves[c, LOG_SHAPE] += np.log(2)
        shorter = halves[c].copy()
        variation = np.exp(-components[c, LOG_SHAPE] / 2)
        shorter[LOCATION] += np.log1p(-0.6 * variation)
        halves[c, LOCATION] += np.log1p(0.6 * variation)
        yield with_added(halves, shorter, law)
    for law in np.unique(laws):
        own = components[laws == law]
        total_weight = np.logaddexp.reduce(own[:, LOG_WEIGHT])
        effects = own[0, EFFECTS:]
        day_cases = [own[:, LOCATION].min() - np.log(4), np.log(4), total_weight + np.log(0.1), *effects]
        long_tail = [own[:, LOCATION].max() + np.log(2.5), np.log(2), total_weight + np.log(0.04), *effects]
        yield with_added(components, np.array(day_cases), law)
        yield with_added(components, np.array(long_tail), law)
        narrow = own[own[:, LOG_SHAPE] > np.log(50), LOCATION]
        unmatched = [days for days in spikes if np.all(np.abs(narrow - np.log(days)) > 0.1)]
        for days in unmatched[:1]:
            spike = [np.log(days), np.log(150), total_weight + np.log(0.03), *effects]
            yield with_added(components, np.array(spike), law)
