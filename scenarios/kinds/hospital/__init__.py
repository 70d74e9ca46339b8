"""A whole hospital: fitted to an extract and tested against its own past, or simulated and recovered."""

from scenarios.kinds.hospital.fitted import FitHospital
from scenarios.kinds.hospital.simulated import HospitalScenario

SCENARIOS = {"hospital": HospitalScenario, "fit_hospital": FitHospital}
