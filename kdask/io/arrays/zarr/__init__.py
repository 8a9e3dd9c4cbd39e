"""Zarr input: `opening` resolves an array, `location` addresses it and `array` reads it."""
