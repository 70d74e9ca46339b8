"""Hypothesis strategies for valid models, and for tables that an estimator must cope with.

Each shrinks towards one phase, state or ward, round numbers and few rows. Tables are drawn cell by cell,
not simulated, so that they shrink too, and hold the ties, zeros and gaps that a simulation rarely makes.
"""

from sim.strategies.claims import CohortTables, cohort_models, cohort_tables
from sim.strategies.joint import JointCohortTables, joint_models, joint_tables
from sim.strategies.stays import phase_types, stay_tables
from sim.strategies.values import rates
from sim.strategies.wards import arrival_tables, networks

__all__ = [
    "CohortTables",
    "JointCohortTables",
    "arrival_tables",
    "cohort_models",
    "cohort_tables",
    "joint_models",
    "joint_tables",
    "networks",
    "phase_types",
    "rates",
    "stay_tables",
]
