"""Readers of tabular data: data frames, Parquet, Delta and CSV."""
