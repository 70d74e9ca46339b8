"""Risks for the people in a user's files, from a saved predictor or model."""

from scenarios.kinds.predict.fitted import PredictScenario

SCENARIOS = {"predict": PredictScenario}
