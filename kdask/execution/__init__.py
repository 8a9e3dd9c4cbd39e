"""Execution of task graphs and data passes, on a Dask cluster or on local threads."""
