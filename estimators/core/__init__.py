"""What the estimators share: the fit, the optimiser, formulas and the checks on tables."""
