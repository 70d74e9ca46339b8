"""Risks for new people from a saved predictor, joint model or claims model."""
