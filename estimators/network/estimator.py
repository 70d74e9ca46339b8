"""`fit_network`: from a table of ward stays to a network that can be simulated."""

import datetime
from collections.abc import Iterable

import pandas as pd

from estimators.core.fit import NOT_CONVERGED, Fit
from estimators.network.findings import findings_table, routes_table
from estimators.network.hospital import Hospital, with_rare_labels_pooled
from estimators.network.options import NetworkOptions
from estimators.network.remarks import notes_of, warnings_of
from estimators.network.visits import read_visits
from sim.core.clock import Clock
from sim.models.wards.network import Network


def fit_network(
    visits: pd.DataFrame,
    *,
    holidays: str | Iterable[datetime.date] = (),
    drift: bool = True,
    clock: Clock | datetime.date | str | None = None,
) -> Fit[Network]:
    """Fit a hospital's arrivals, routes, stays and discharges. The beds of the model are unlimited.

    Day 0 of the model follows the extract's last day. `fit.tables` has the `findings`, `routes` and `stays`,
    and the rows with `faults`.

    Args:
        visits: A row for each stay in a ward, in any order: `admission` and `discharge` (empty: still in), as
            dates or days, and optionally `id` (the spell), `ward`, `class`, `destination` and `ready`.
            Or the table of `simulate_network`.
        holidays: Public holidays: a country's code, such as `"GB-ENG"`, or dates.
        drift: Whether to look for a level of demand that drifts.
        clock: For times that are numbers, the date of day 0. By default it is Monday 1 January 2024.
    """
    options = NetworkOptions.parse(
        {"holidays": holidays if isinstance(holidays, str) else list(holidays), "drift": drift}
    )
    extract = read_visits(visits, None if clock is None else Clock.parse(clock))
    return fit_of(Hospital.fit(with_rare_labels_pooled(extract), options))


def fit_of(hospital: Hospital) -> Fit[Network]:
    """What may be passed on of a fitted hospital."""
    demand, care, network = hospital.demand, hospital.care, hospital.network
    parameters = sum(stream.mean.parameters for stream in demand.streams) + 2 * len(demand.levels)
    faults = [(row, fault.problem) for fault in hospital.extract.faults for row in fault.rows]
    fit = Fit(
        network,
        title="A network of wards",
        llf=demand.llf + care.routes.llf + care.fitter.llf,
        nobs=len(care.stays),
        df_model=int(parameters + care.routes.parameters + care.fitter.parameters),
        converged=care.fitter.converged,
        left_out=hospital.extract.left_out,
        notes=tuple(notes_of(hospital)),
        tables={
            "findings": findings_table(hospital),
            "routes": routes_table(hospital),
            "stays": pd.DataFrame(care.fitter.rows).rename(columns={"group": "class"}),
            "faults": pd.DataFrame(faults, columns=["row", "problem"]),
        },
    )
    return fit.with_warnings(*([] if fit.converged else [NOT_CONVERGED]), *warnings_of(hospital))
