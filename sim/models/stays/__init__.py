"""Laws of a length of stay."""
