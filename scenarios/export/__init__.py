"""Simulated tables for other people's pipelines: with real dates, as CSV, Parquet, MEDS or OMOP."""
