"""Training of the model that selects k: `python -m benchmarks.training --help`."""
