"""A network of wards as a process in the user's own SimPy environment."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import simpy

from sim.core.errors import InputError, suggest
from sim.core.streams import RngLike, as_streams
from sim.models.wards.network import Pathway
from sim.models.wards.routes import check_pathway, require
from sim.wards.arrivals import AtStart, Intake, days_column
from sim.wards.engine import Engine
from sim.wards.flow import Flow
from sim.wards.live import PatientVisit, RunningList, RunningWard, WardWatch
from sim.wards.patients import draw_patients, patients_of
from sim.wards.plan import Plan
from sim.wards.tables import escalation_table, referrals_table, visits_table
from sim.wards.timers import TICKS_A_DAY


class NetworkProcess(WardWatch):
    """Joins `env` and never runs it: call `env.run(process.finished)`, and then `process.result()`.

    A unit of the environment's time is a day, and its present time is day `-warm_up`. The state and events
    of the whole network are on this object, and those of each ward in `wards`.

    Args:
        env: The environment, which other processes may share.
        network: The wards and the classes of patients.
        days: The day on which the run ends.
        warm_up: The days that are run before day 0.
        arrivals: For some classes, a table in place of the rate: `time`, and optionally `los` and covariates.
        census: A row for each patient on day 0: `ward`, `class`, `days` so far, and optionally `waiting`.
        rng: A seed, a NumPy generator or `Streams`.
    """

    def __init__(
        self,
        env: simpy.Environment,
        network: Pathway,
        *,
        days: float,
        warm_up: float = 0,
        arrivals: Mapping[str, pd.DataFrame] | None = None,
        census: pd.DataFrame | None = None,
        rng: RngLike = None,
    ) -> None:
        self.env = env
        self.network = network
        self._plan = Plan(network, days, warm_up)
        self._streams = as_streams(rng)
        self._added = 0
        engine = Engine(env, self._plan, draw_patients(self._plan, self._streams, arrivals, census))
        super().__init__(engine, engine.units, engine.units[: len(network.wards)])
        self.finished = engine.agenda.finished
        """The event of the run's end."""
        self.wards = {name: RunningWard(engine, name) for name in network.wards}
        self.pools = {name: RunningWard(engine, name) for name in network.pools}
        self.waiting_lists = {name: RunningList(engine, name) for name in network.waiting_lists}

    @property
    def day(self) -> float:
        """The present, in days from day 0. It stops at the end of the run."""
        return self._engine.agenda.now() / TICKS_A_DAY

    def add_patient(
        self,
        patient_class: str | None = None,
        *,
        ward: str | None = None,
        stay: float | None = None,
        covariates: Mapping[str, Any] | None = None,
    ) -> PatientVisit:
        """Have one more patient arrive at this instant, after its discharges. Nobody else's draws change.

        Args:
            patient_class: Their class, which can be left out if there is only one.
            ward: Their first ward, in place of one drawn from the class's `to`.
            stay: The days of their first stay, in place of a draw. The ward's `stay_scale` applies.
            covariates: Values in place of those drawn from the class's case mix.
        """
        plan = self._plan
        if self._engine.agenda.now() >= self._engine.agenda.end:
            raise InputError(
                f"The run ended on day {plan.days:g}.", "Add patients before then, or raise `days`."
            )
        if patient_class is None and len(plan.classes) == 1:
            patient_class = plan.classes[0]
        if patient_class not in plan.classes:
            problem = f"{patient_class!r} is not a class."
            raise InputError(problem, suggest(str(patient_class), plan.classes), key="patient_class")
        if ward is not None:
            require("ward", [ward], plan.wards, "a ward")
            check_pathway(patient_class, [ward], self.network.wards)
        intake = Intake(
            group=plan.classes.index(patient_class),
            streams=self._streams.within("added", self._added),
            arrived=np.array([self.day]),
            status=np.array([AtStart.TO_COME]),
            given=pd.DataFrame([covariates]) if covariates else None,
            ward=None if ward is None else np.array([plan.wards.index(ward)]),
            los=None if stay is None else days_column(pd.DataFrame({"stay": [stay]}), "stay", "add_patient"),
        )
        patient = patients_of(plan, self._streams, [intake])
        known = [name for _, table in patient.covariates for name in table]
        require("covariates", covariates or (), known, f"a covariate of '{patient_class}' patients")
        visit = self._engine.add_patient(patient)
        self._added += 1
        return PatientVisit(self._engine, visit)

    def result(self) -> pd.DataFrame:
        """A row for each visit so far, those that are unfinished included."""
        return visits_table(self._plan, self.flow())

    def referrals(self) -> pd.DataFrame:
        """A row for each patient who has joined a waiting list so far."""
        return referrals_table(self._plan, self.flow())

    def escalations(self) -> pd.DataFrame:
        """The openings, days, bed-days and cost of each ward's escalation beds, from day 0 until now."""
        return escalation_table(self.flow())

    def flow(self) -> Flow:
        """All that has happened so far, as arrays."""
        return self._engine.flow()
