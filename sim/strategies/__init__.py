"""Hypothesis strategies for valid models, and for tables that an estimator must cope with.

Each shrinks towards one phase, state or ward, round numbers and few rows. Most tables are drawn cell by
cell, so that they shrink too, and hold the ties, zeros and gaps that a simulation rarely makes.
"""

from sim.strategies.claims import CohortTables, cohort_models, cohort_tables
from sim.strategies.dated_claims import ClaimsExtract, claims_extracts
from sim.strategies.dated_visits import hospital_extracts
from sim.strategies.joint import JointCohortTables, joint_models, joint_tables
from sim.strategies.simulated import (
    Simulated,
    simulated_cohorts,
    simulated_joint_cohorts,
    simulated_networks,
    simulated_stays,
)
from sim.strategies.stays import phase_types, stay_tables
from sim.strategies.values import rates
from sim.strategies.wards import arrival_tables, networks

__all__ = [
    "ClaimsExtract",
    "CohortTables",
    "JointCohortTables",
    "Simulated",
    "arrival_tables",
    "claims_extracts",
    "cohort_models",
    "cohort_tables",
    "hospital_extracts",
    "joint_models",
    "joint_tables",
    "networks",
    "phase_types",
    "rates",
    "simulated_cohorts",
    "simulated_joint_cohorts",
    "simulated_networks",
    "simulated_stays",
    "stay_tables",
]
