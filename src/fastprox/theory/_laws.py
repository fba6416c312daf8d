"""What every family of exactly computed laws starts from, and what it offers."""

from typing import Generic, Literal, NamedTuple, Protocol, TypeVar

import numpy as np

Process = Literal["langevin", "lmc", "proximal"]
Value = TypeVar("Value", float, np.ndarray)
LMC_SPREADS = "LMC spreads far beyond the target at this step_size; take a smaller one"


class OutOfReach(ValueError):
    """The exact law does not exist in computable form, or cannot be resolved with bounded work."""


class Measures(NamedTuple, Generic[Value]):
    """Distances from one law to the target, and the Poincare constant of that law."""

    tv: Value
    kl: Value
    wasserstein: Value
    chi2: Value
    poincare: Value


class ExactLaws(Protocol):
    """The laws of one process from one start. A time of ``inf`` means the stationary law."""

    process: Process
    basis: str
    time_scale: float

    def tv(self, time: float, other: float | None = None) -> float:
        """Total variation from the law at `time` to the target or, for LMC, to the law at time `other`."""

    def speed(self, step: int) -> float:
        """An upper bound on the total variation between the laws of LMC at `step` and ``step + 1``."""
        return 1.01 * self.tv(step, step + 1) + 1e-9  # the margins cover a grid's error

    def measures(self, time: float) -> Measures:
        """Every distance from the law at `time` to the target."""


class Start(NamedTuple):
    """A point or a Gaussian law to start from.

    `spread` is its covariance: a vector if that is diagonal, else a matrix. It is zero for a point.
    """

    mean: np.ndarray
    spread: np.ndarray

    @property
    def variances(self) -> np.ndarray:
        """The eigenvalues of the covariance."""
        return self.spread if self.spread.ndim == 1 else np.linalg.eigvalsh(self.spread)

    def turned(self, centre: np.ndarray, axes: np.ndarray | None) -> "Start":
        """The same start in the coordinates along orthonormal `axes` through `centre`."""
        mean = self.mean - centre
        spread = self.spread
        if axes is None:
            return Start(mean, spread)
        if spread.ndim == 2:
            spread = axes.T @ spread @ axes
        elif np.ptp(spread) > 0:
            spread = axes.T * spread @ axes
        return Start(mean @ axes, spread)

    def draws(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """(count, dim) independent draws. The covariance must be zero or positive definite."""
        if not self.spread.any():
            return np.broadcast_to(self.mean, (count, len(self.mean)))
        noise = rng.standard_normal((count, len(self.mean)))
        if self.spread.ndim == 1:
            return self.mean + noise * np.sqrt(self.spread)
        return self.mean + noise @ np.linalg.cholesky(self.spread).T

    def log_density(self, x: np.ndarray) -> np.ndarray:
        offsets = x - self.mean
        scaled = offsets / self.spread if self.spread.ndim == 1 else np.linalg.solve(self.spread, offsets.T).T
        return -(np.einsum("ij,ij->i", offsets, scaled) + np.log(2 * np.pi * self.variances).sum()) / 2
