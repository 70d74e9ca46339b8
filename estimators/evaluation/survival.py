"""Model-free estimates of risk from censored follow-up, and the weights that allow for censoring."""

import numpy as np

from sim.core.spec import Array

CENSORED = -1
"""The cause of someone whose follow-up ended without an event."""


def risk_sets(exit: Array, cause: Array, entry: Array | None, causes: int) -> tuple[Array, Array, Array]:
    """The times of events, the events at each by cause, and how many were at risk then."""
    had_event = cause != CENSORED
    event_times, position = np.unique(exit[had_event], return_inverse=True)
    cells = position * causes + cause[had_event]
    events = np.bincount(cells, minlength=len(event_times) * causes).reshape(len(event_times), causes)
    entered = len(exit) if entry is None else np.searchsorted(np.sort(entry), event_times, "right")
    return event_times, events, entered - np.searchsorted(np.sort(exit), event_times)


def cumulative_incidence(
    exit: Array, cause: Array, times: Array, entry: Array | None = None, causes: int | None = None
) -> tuple[Array, Array]:
    """The Aalen-Johansen risk of each cause by each time, and Greenwood's standard error, by time and cause.

    exit: when each person's follow-up ended.
    cause: what ended it, numbered from 0, or `CENSORED`.
    times: when to give the risks.
    entry: when each person's follow-up began, if not all at the start.
    causes: how many causes there are. By default, as many as `cause` has.
    """
    causes = int(cause.max()) + 1 if causes is None else causes
    event_times, events, counts = risk_sets(exit, cause, entry, causes)
    at_risk = counts[:, None].astype(float)
    all_events = events.sum(axis=1, keepdims=True)
    event_free = np.cumprod(np.vstack([[1], 1 - all_events / at_risk]), axis=0)[:-1]
    incidence = np.cumsum(event_free * events / at_risk, axis=0)

    # The variance's squares are multiplied out, so that running sums serve every time.
    greenwood = all_events / (at_risk * np.maximum(at_risk - all_events, 1))
    cross = event_free * events / at_risk**2
    own = event_free**2 * events * (at_risk - events) / at_risk**3
    constant = np.cumsum(own + incidence * (incidence * greenwood + 2 * cross), axis=0)
    linear = np.cumsum(incidence * greenwood + cross, axis=0)
    variance = constant - 2 * incidence * linear + incidence**2 * np.cumsum(greenwood, axis=0)

    reached = np.searchsorted(event_times, times, side="right")
    at_start = np.zeros((1, causes))
    se = np.sqrt(np.maximum(variance, 0))
    return np.vstack([at_start, incidence])[reached], np.vstack([at_start, se])[reached]


def kaplan_meier(exit: Array, died: Array, times: Array, entry: Array | None = None) -> tuple[Array, Array]:
    """The risk of death by each time, and Greenwood's standard error: `cumulative_incidence` of one cause."""
    risk, se = cumulative_incidence(exit, np.where(died, 0, CENSORED), times, entry, causes=1)
    return risk[..., 0], se[..., 0]


def _losses(exit: Array, lost: Array) -> tuple[Array, Array, Array]:
    """The times at which people were lost, how many were, and how many were followed beyond each."""
    times, leaving = np.unique(exit[lost], return_counts=True)
    staying = len(exit) - np.searchsorted(np.sort(exit), times, "right")
    return times, leaving, staying


def censoring_weights(exit: Array, lost: Array) -> Array:
    """One over the Kaplan-Meier chance of being followed until one's exit, and 0 for those who were lost.

    Dropping the lost while keeping every death would overstate the risk. At a tie, a death comes first.

    exit: when each person's follow-up ended.
    lost: who left alive before their outcome was known.
    """
    times, leaving, staying = _losses(exit, lost)
    followed = np.append(1, np.cumprod(staying / (staying + leaving)))
    chances = followed[np.searchsorted(times, exit)]
    return np.asarray(np.divide(1, chances, out=np.zeros(len(exit)), where=~lost))


def with_estimated_weights(influence: Array, exit: Array, lost: Array) -> Array:
    """Each person's influence on a weighted score, allowing for `censoring_weights` being estimates.

    influence: each person's influence if the weights were known.
    exit, lost: as for `censoring_weights`.
    """
    times, leaving, staying = _losses(exit, lost)
    order = np.argsort(exit)
    from_the_end = np.append(0, np.cumsum(influence[order][::-1]))
    # Someone who is lost stands for the mean influence of those who were followed further.
    mean_later = from_the_end[staying] / (staying + leaving)
    expected = np.append(0, np.cumsum(mean_later * leaving / (staying + leaving)))
    earlier_losses = np.searchsorted(times, exit)
    adjusted = influence - expected[earlier_losses + lost]
    adjusted[lost] += mean_later[earlier_losses[lost]]
    return np.asarray(adjusted)
