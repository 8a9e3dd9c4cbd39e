"""Compare kdask's time with other libraries, on the same Zarr store and cores."""
