"""Options, errors, array types, seeds and the row batch: what every other package shares."""
