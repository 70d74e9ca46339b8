"""Maximum likelihood for phase-type stays."""
