"""The stored record of a run: its schema, profiles, prediction and export."""
