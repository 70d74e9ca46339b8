"""Predicting death with the joint model, from claims that the hidden-state model made."""

from scenarios.kinds.prediction.scenario import PredictionScenario

SCENARIOS = {"prediction": PredictionScenario}
