"""Regressions stated by a formula and a table."""
