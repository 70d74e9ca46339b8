"""A programme for the people at highest risk, inside a simulated cohort."""

from scenarios.kinds.programme.simulated import ProgrammeScenario

SCENARIOS = {"programme": ProgrammeScenario}
