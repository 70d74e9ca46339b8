"""A network of wards, and its queueing theory."""
