"""The edges of an extract: the days that it covers in full, and those on which each ward was open."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from estimators.core.tables import TableError
from estimators.network.episodes import NONE, Episodes
from sim.core.spec import Array

# A quiet stretch is told from an active one as if it had this share of the usual rate. The test then
# takes a stretch for quiet if it has under about a seventh of that rate.
STRAGGLERS = 1e-3
# The log-likelihood ratio that a quiet stretch needs: with no events, twelve were expected.
QUIET_EVIDENCE = 12
# A ward may take nobody over a long weekend and still be open.
SHORTEST_CLOSURE = 7
# The share of the census that may be missing on a day that counts as complete.
UNFILLED = 0.03
# Assumed: an unfinished stay this many times as long as any finished one in its ward was never closed.
STALE = 3
# The fewest finished stays from which a ward's longest says anything.
STALE_EVIDENCE = 30


@dataclass(frozen=True)
class Edges:
    """Arrivals are complete from the midnight `first` to the midnight `end`."""

    first: int
    end: int
    settled: int
    """The first midnight whose census is complete: later than `first` if nobody was present at the start."""
    followed: float
    """The time at which unfinished stays were still going on."""
    trimmed: int
    """The days dropped from the end because the extract holds only finished spells."""
    is_open: Array
    """Whether each ward (rows) was open on each day (columns)."""

    @cached_property
    def opens(self) -> Array:
        """The midnight at which each ward first opened."""
        return np.asarray(self.first + self.is_open.argmax(axis=1))

    @cached_property
    def closes(self) -> Array:
        """The midnight at which each ward last closed. It is `first` for one that took nobody."""
        return np.where(self.is_open.any(axis=1), self.end - self.is_open[:, ::-1].argmax(axis=1), self.first)

    @property
    def days(self) -> int:
        return self.end - self.first

    @property
    def open_at_end(self) -> Array:
        """Whether each ward is still open."""
        return self.is_open[:, -1]

    def changes(self) -> list[int]:
        """The midnights at which a ward opened or closed."""
        used = self.opens < self.closes
        days = {*self.opens[used].tolist(), *self.closes[used].tolist()}
        return sorted(days - {self.first, self.end})


def find_edges(episodes: Episodes, followed: float, end: int | None = None) -> Edges:
    """The edges of an extract. `end` is given for one that is known to have been cut at that midnight."""
    arrivals = np.sort(episodes.start[episodes.admitted])
    departures = np.sort(episodes.end[episodes.ends_spell & np.isfinite(episodes.end)])
    if not len(departures):
        raise TableError("visits", "no spell has ended.", "Give the discharge of each finished stay.")
    lengths = episodes.end[episodes.ends_spell] - episodes.start[episodes.admitted]
    filling = _filling_days(lengths[np.isfinite(lengths)])

    # An extract of all who were present in a period has earlier admissions, and no earlier discharges.
    first_departure = _active_from(departures, departures[0])
    first_arrival = _active_from(arrivals, arrivals[0])
    usual = _usual_census(arrivals, departures, first_departure, filling)
    starts_empty = _present(arrivals, departures, first_departure) < 0.7 * usual
    starts_empty |= arrivals[-1] < first_departure
    first = math.floor(first_arrival if starts_empty else first_departure)
    trimmed = 0
    if end is None:
        last = -_active_from(-arrivals[::-1], -arrivals[-1])
        end = math.floor(last) + (0 if episodes.timed and _day_was_cut_short(arrivals, last) else 1)
        usual = _usual_census(arrivals, departures, last, -filling)
        # In an extract that was chosen by date of discharge, the discharges stop with the admissions.
        all_ended = len(arrivals) == len(departures) and departures[-1] - last < filling / 2
        if all_ended and _nearly_empty(_present(arrivals, departures, last), usual):
            trimmed = min(filling, (end - first) // 2)
        end = max(end - trimmed, first + 1)
    settled = min(first + filling, (first + end) // 2) if starts_empty else first
    return Edges(first, end, settled, followed, trimmed, open_days(episodes, first, end))


def open_days(episodes: Episodes, first: int, end: int) -> Array:
    """Whether each ward (rows) was open on each day (columns): it is closed in a lull too long for chance."""
    entering = episodes.begins_stay & (episodes.start >= first) & (episodes.start < end)
    ward, start = episodes.ward[entering], episodes.start[entering] - first
    is_open = np.zeros((len(episodes.labels.wards), end - first), bool)
    for w in np.unique(ward):
        times = np.sort(start[ward == w])
        since = _active_from(times, 0)
        until = -_active_from(-times[::-1], first - end)
        is_open[w, math.floor(since) : math.floor(until) + 1] = True
        gaps = np.diff(times)
        # Of many gaps, the longest is long by chance.
        unlikely = _usual_rate(times) * gaps > QUIET_EVIDENCE + math.log(len(times))
        for gap in np.flatnonzero(unlikely & (gaps >= SHORTEST_CLOSURE) & (len(times) > 2 * QUIET_EVIDENCE)):
            is_open[w, math.floor(times[gap]) + 1 : math.floor(times[gap + 1])] = False
    return is_open


def _usual_rate(times: Array) -> float:
    """The events a day, without the first and last tenths."""
    tenth = len(times) // 10
    return float((len(times) - 1 - 2 * tenth) / max(times[-1 - tenth] - times[tenth], SHORTEST_CLOSURE))


def _active_from(times: Array, since: float) -> float:
    """The time from which events come at their usual rate: `since`, unless a quiet stretch follows it."""
    rate = _usual_rate(times)
    evidence = (1 - STRAGGLERS) * rate * (times - since) + np.arange(len(times)) * math.log(STRAGGLERS)
    best = int(np.argmax(evidence))
    # A rate from a few events that happen to lie close together proves nothing.
    sure = evidence[best] > QUIET_EVIDENCE and len(times) - best > QUIET_EVIDENCE
    return float(times[best]) if sure and times[best] - since >= SHORTEST_CLOSURE else since


def _filling_days(lengths: Array) -> int:
    """The days after which a hospital that began empty lacks only `UNFILLED` of its patients."""
    longest = np.sort(np.append(lengths, 0))[::-1]
    lacking = np.cumsum(longest) - np.arange(1, len(longest) + 1) * longest
    return max(math.ceil(np.interp(UNFILLED * longest.sum(), lacking, longest)), 1)


def _present(arrivals: Array, departures: Array, time: float | Array) -> Array:
    return np.asarray(np.searchsorted(arrivals, time) - np.searchsorted(departures, time))


def _usual_census(arrivals: Array, departures: Array, edge: float, inward: int) -> float:
    """The census over four weeks that lie so many days in from an edge, or as far in as the middle."""
    reach = (arrivals[-1] - arrivals[0]) / 2
    days = np.minimum(abs(inward) + np.arange(28), reach)
    return float(np.median(_present(arrivals, departures, edge + np.copysign(days, inward))))


def _nearly_empty(present: Array, usual: float) -> bool:
    return bool(present < usual / 2 and special.pdtr(present, usual) < 1e-3)


def _day_was_cut_short(arrivals: Array, last: float) -> bool:
    """Whether, on the same weekday of earlier weeks, many arrived later in the day than the last one did."""
    same_weekday = (np.floor(arrivals) - math.floor(last)) % 7 == 0
    later = np.sum(same_weekday & (arrivals % 1 > last % 1))
    weeks = max((last - arrivals[0]) / 7, 1)
    return bool(later / weeks > 5)


def followed_until(episodes: Episodes) -> float:
    """The last time recorded, unless the few discharges after the last arrival are likelier to be planned."""
    backwards = np.sort(-episodes.start[episodes.admitted])
    last_arrival = -_active_from(backwards, backwards[0])
    ends = episodes.end[np.isfinite(episodes.end)]
    day_end = math.floor(last_arrival) + 1
    if np.sum(ends >= day_end) < np.sum(np.isinf(episodes.end)):
        ends = ends[ends < day_end]
    return float(np.max(ends, initial=last_arrival))


def stale_after(episodes: Episodes, now: float) -> Array:
    """For each ward, the days after which an unfinished episode is likelier never to have been closed.

    The share that is never closed shows among the episodes that began too long ago to be going on.
    """
    limits = np.full(len(episodes.labels.wards), np.inf)
    unfinished = np.isinf(episodes.end)
    for w in np.unique(episodes.ward[unfinished]):
        here = episodes.ward == w
        lengths = (episodes.end - episodes.start)[here & ~unfinished]
        if len(lengths) < STALE_EVIDENCE:
            continue
        old = here & (now - episodes.start > STALE * (lengths.max() + 1))
        if unfinished[old].any():
            never_closed = unfinished[old].sum() / max(old.sum(), STALE_EVIDENCE)
            limits[w] = np.quantile(lengths, 1 - min(never_closed, 0.5))
    return limits


def close_stale(episodes: Episodes, now: float, limits: Array) -> Episodes:
    """Gives each episode that was never closed the mean length of those in its ward."""
    finished = np.isfinite(episodes.end)
    stale = ~finished & (now - episodes.start > limits[episodes.ward])
    if not stale.any():
        return episodes
    wards, lengths = episodes.ward[finished], (episodes.end - episodes.start)[finished]
    means = np.bincount(wards, lengths, len(limits)) / np.maximum(np.bincount(wards, None, len(limits)), 1)
    guess = np.minimum(episodes.start + means[episodes.ward], now)
    return replace(
        episodes,
        end=np.where(stale, guess, episodes.end),
        destination=np.where(stale, NONE, episodes.destination),
        guessed=stale,
    )
