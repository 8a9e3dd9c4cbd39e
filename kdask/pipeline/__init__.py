"""The stages of a run as task graphs, and the `Pipeline` that owns their state."""
