"""Time every input format and feature, on small and large data."""
