"""The joint model of a marker and survival: fits, dynamic predictions and their accuracy."""
