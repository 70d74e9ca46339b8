"""People who differ and never change, beside cohorts simulated from fits with and without frailty."""

import numpy as np
import pandas as pd

from estimators import fit_mmmpp
from scenarios.report.charts import INK, Chart, Line, Points
from sim import simulate_cohort
from sim.models import CohortModel


def by_fifth(cohort):
    """Mean contacts in each of two years, for each fifth of the people by their first year's."""
    counts = pd.crosstab(cohort.events["id"], cohort.events["time"] > 365)
    counts = counts.reindex(cohort.people["id"], fill_value=0).to_numpy()
    fifths = np.array_split(np.argsort(counts[:, 0], kind="stable"), 5)
    return np.array([counts[people].mean(axis=0) for people in fifths]).T


def chart() -> Chart:
    truth = CohortModel(states=["steady"], initial=[1], rates=[12], per=365.25, frailty=0.8)
    data = simulate_cohort(truth, people=600, follow_up=730, rng=1)
    fits = {
        "The default fit: frailty, and no states": fit_mmmpp(data.events, data.people),
        "Two states, and no frailty": fit_mmmpp(data.events, data.people, 2, frailty="none", starts=2),
    }
    marks = [Points(*by_fifth(data), colour=INK, size=6, label="Data, by fifth of the people")]
    for colour, (label, fit) in enumerate(fits.items()):
        simulated = simulate_cohort(fit.model, people=5000, rng=2)
        marks.append(Line(*by_fifth(simulated), colour=colour, label=label))
    return Chart("Who uses care next year?", "Contacts this year", "Contacts next year", marks)
