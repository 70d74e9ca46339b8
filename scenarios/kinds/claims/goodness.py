"""The part of a report that holds a fitted model against its data."""

import numpy as np
import pandas as pd
from scipy import special

from estimators.mmmpp.decoding import residuals_of
from estimators.mmmpp.records import Records
from scenarios.checks.check import FALSE_FAILURE
from scenarios.kinds.claims import charts
from scenarios.kinds.claims.comparison import Twin
from scenarios.kinds.claims.states import Clock, plain
from scenarios.report.outcome import Figure, Grid, Section
from sim.core.streams import Streams
from sim.models.claims.cohort import CohortModel

MOST_CONTACTS = 200_000
REPLICATIONS = 20


def goodness_of_fit(
    model: CohortModel, observed: Records, clock: Clock, streams: Streams
) -> tuple[Section, pd.DataFrame, list[str]]:
    """The section, its table of observed and simulated statistics, and a warning if they differ."""
    text = f"The fitted model was simulated {REPLICATIONS} times for the same people"
    if len(observed.time) > 2 * MOST_CONTACTS:
        draws = streams("sample").random(len(observed.people))
        observed = observed.where(
            draws <= max(draws[observed.person].min(), MOST_CONTACTS / len(observed.time))
        )
        text += f" (a sample of {len(observed.people):,})"
    twin = Twin(model, observed)
    table = twin.compare(REPLICATIONS, clock.length, streams).reset_index()
    # The statistics share one small chance of a false alarm. Assumed: under 5% is no matter, however sure.
    reach = (
        -special.stdtrit(REPLICATIONS - 1, FALSE_FAILURE / 2 / len(table))
        * (table["high"] - table["low"])
        / 4
    )
    beyond = np.abs(table["observed"] - table["simulated"]) > reach
    apart = beyond & ~np.isclose(table["simulated"], table["observed"], rtol=0.05, atol=0)
    misfit = f"The model does not reproduce: {', '.join(table['statistic'][apart])}."
    if (
        "dispersion between people"
        in table["statistic"][apart & (table["observed"] > table["high"])].tolist()
    ):
        misfit += (
            " People differ more than it allows, so its intervals are too narrow."
            " Covariates on the rates, or another state, may help."
        )
    text += f". {misfit}" if apart.any() else ", and reproduces the data."
    rates = table["statistic"].str.match("contact|deaths|total ")
    shown = {
        "Statistic": table["statistic"].where(~rates, table["statistic"] + f" per person and {clock.period}"),
        "Observed": table["observed"].map(plain),
        "Simulated": table["simulated"].map(plain),
        "Usual range": [
            f"{plain(low if mean < 0 else max(low, 0))} to {plain(high)}"
            for mean, low, high in table[["simulated", "low", "high"]].to_numpy()
        ],
    }
    caption = f"Waits are in {clock.units}. Dispersion is 1 if everyone has the same steady rate."
    blocks: list[str | Figure | Grid] = [
        text,
        Grid(caption, pd.DataFrame(shown)),
        charts.distributions(model, observed, *twin.simulate(streams.within("figure")), clock),
        charts.residual_figure(residuals_of(model, observed, streams("residuals"))),
    ]
    return Section("Does the model fit?", blocks), table, [misfit] if apart.any() else []
