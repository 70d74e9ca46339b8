"""The joint model of a marker and survival."""
