"""Column roles, transforms and scaling: the map from input rows to the clustered features."""
