"""Checking that two contestants gave the same answer, up to Monte Carlo error."""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

FALSE_ALARM = 1e-4


@dataclass(frozen=True)
class Estimates:
    """Estimates of several expectations, with their standard errors."""

    values: np.ndarray
    errors: np.ndarray

    @classmethod
    def from_chains(cls, positions: np.ndarray, potentials: np.ndarray) -> "Estimates":
        """Take means, variances and the mean potential, which shows an error that all coordinates share."""
        terms = np.column_stack([positions, (positions - positions.mean(axis=0)) ** 2, potentials])
        return cls(terms.mean(axis=0), terms.std(axis=0, ddof=1) / np.sqrt(len(terms)))

    @classmethod
    def from_draws(cls, draws: np.ndarray) -> "Estimates":
        """Take the means and variances of correlated (chain, draw, dim) draws."""
        from fastprox.diagnostics import mcse

        mean = draws.mean(axis=(0, 1), dtype=float)
        squares = (draws - mean) ** 2
        errors = np.concatenate([mcse(draws), mcse(squares)])
        # A constant coordinate has no Monte Carlo error, and need only agree to rounding.
        return cls(np.concatenate([mean, squares.mean(axis=(0, 1))]), np.nan_to_num(errors) + 1e-9)

    def agree_with(self, other: "Estimates") -> bool:
        """Compare all estimates, with probability `FALSE_ALARM` of failing two right answers."""
        limit = -NormalDist().inv_cdf(FALSE_ALARM / (2 * self.values.size))
        return bool(np.all(np.abs(self.values - other.values) < limit * np.hypot(self.errors, other.errors)))


def verdict(agreed: bool) -> str:
    """Word the outcome."""
    return "agrees" if agreed else "DISAGREES"
