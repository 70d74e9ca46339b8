"""The simulator of the joint model."""
