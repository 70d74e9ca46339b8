"""Predicting death with the joint model, from claims that the hidden-state model made."""

from scenarios.kinds.prediction.simulated import PredictionScenario

SCENARIOS = {"prediction": PredictionScenario}
