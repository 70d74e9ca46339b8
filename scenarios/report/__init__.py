"""The report: one HTML file, which needs no network."""
