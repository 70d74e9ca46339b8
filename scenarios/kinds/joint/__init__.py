"""Scenarios of the joint model: recovery from a known truth, and the fit of a user's files."""

from scenarios.kinds.joint.fitted import JointFitScenario
from scenarios.kinds.joint.simulated import JointScenario

SCENARIOS = {"joint": JointScenario, "fit_joint": JointFitScenario}
