"""Column moments, priority samples, PCA and outlier detection."""
