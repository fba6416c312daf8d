"""The state of a run: all that is needed to go on from it, as plain data."""
