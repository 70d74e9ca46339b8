"""The reports of fitted and of simulated stays."""
