"""Regressions stated by a formula and a table. It is a client of the other layers, which know nothing of it."""

from fastprox.regression.model import Regression

__all__ = ["Regression"]
