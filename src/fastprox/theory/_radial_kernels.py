"""How adding Gaussian noise moves the radius, and banded transitions between grids of radii."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastprox.theory._panels import ORDER, nodes_of

LogKernel = Callable[[np.ndarray, np.ndarray], np.ndarray]

_DEBYE_FROM = 100.0  # here the first term that is left out of the expansion is below 1e-10
_DEBYE = (  # the polynomials u_k(t) / t^k of Debye's expansion, in t^2, highest power first
    np.array([-5, 3]) / 24,
    np.array([385, -462, 81]) / 1152,
    np.array([-425425, 765765, -369603, 30375]) / 414720,
    np.array([185910725, -446185740, 349922430, -94121676, 4465125]) / 39813120,
)
_DROP = 42.0  # a row is cut where its log density has fallen by this much
_NEGLIGIBLE = 1e-22  # a panel with less mass is dropped from a law
_SEGMENT = 16  # panels whose rows are computed together


def log_bessel(order: float, z: np.ndarray) -> np.ndarray:
    """log(I_order(z) e^-z / z^order), for z >= 0."""
    from scipy.special import gammaln, hyp0f1

    q = np.maximum(np.hypot(order, z), 1)
    series = np.zeros_like(q)
    for polynomial in reversed(_DEBYE):
        series = (series + np.polyval(polynomial, (order / q) ** 2)) / q
    result = order**2 / (q + z) - order * np.log(order + q) - np.log(2 * np.pi * q) / 2 + np.log1p(series)
    if (small := q < _DEBYE_FROM).any():
        near = z[small]
        result[small] = np.log(hyp0f1(order + 1, near**2 / 4)) - near - order * np.log(2) - gammaln(order + 1)
    return result


def log_noise_kernel(dim: int, variance: float, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """The log density of |x + noise| at `after` given |x| = `before`, up to a constant: a noncentral chi law."""
    bessel = log_bessel(dim / 2 - 1, before * after / variance)
    return (dim - 1) * np.log(after) - (after - before) ** 2 / (2 * variance) + bessel


class Masses(NamedTuple):
    """The `masses` at the nodes of consecutive panels, from panel `first` on. The other panels hold nothing."""

    first: int
    masses: np.ndarray

    @property
    def end(self) -> int:
        return self.first + len(self.masses) // ORDER

    def over(self, first: int, end: int) -> np.ndarray:
        """The masses of another range of panels."""
        masses = np.zeros((end - first) * ORDER)
        low, high = max(first, self.first), min(end, self.end)
        if low < high:
            own = self.masses[(low - self.first) * ORDER : (high - self.first) * ORDER]
            masses[(low - first) * ORDER : (high - first) * ORDER] = own
        return masses


class BandedKernel:
    """A Markov kernel from the nodes of one grid to those of another.

    `log_kernel(origin, destination)` is its log density up to a function of the origin, and has one peak
    in the destination. Rows are computed when mass first reaches them. `work` counts the entries used.
    """

    def __init__(self, origins: np.ndarray, destinations: np.ndarray, log_kernel: LogKernel) -> None:
        self.origins, self.destinations, self.log_kernel = origins, destinations, log_kernel
        self.centres = (destinations[1:] + destinations[:-1]) / 2
        self.segments: dict[int, tuple[int, Any]] = {}
        self.work = 0

    def from_point(self, origin: float) -> Masses:
        first, matrix = self._rows(np.array([origin]))
        return Masses(first, matrix @ np.ones(1))

    def push(self, law: Masses) -> Masses:
        wanted = range(law.first // _SEGMENT, (law.end - 1) // _SEGMENT + 1)
        if not self.segments.keys() >= set(wanted):
            # A law travels far, so the rows that it has left behind are let go.
            self.segments = {index: self.segments.get(index) or self._segment(index) for index in wanted}
        masses = law.over(wanted.start * _SEGMENT, wanted.stop * _SEGMENT).reshape(len(wanted), -1)
        parts = []
        for index, piece in zip(wanted, masses, strict=True):
            first, matrix = self.segments[index]
            parts.append(Masses(first, matrix @ piece[: matrix.shape[1]]))
            self.work += matrix.nnz
        first = min(part.first for part in parts)
        total = np.zeros((max(part.end for part in parts) - first, ORDER))
        for part in parts:
            total[part.first - first : part.end - first] += part.masses.reshape(-1, ORDER)
        held = np.flatnonzero(total.max(axis=1) > _NEGLIGIBLE)
        return Masses(first + int(held[0]), total[held[0] : held[-1] + 1].ravel())

    def _segment(self, index: int) -> tuple[int, Any]:
        return self._rows(nodes_of(self.origins[index * _SEGMENT : (index + 1) * _SEGMENT + 1])[0])

    def _rows(self, origins: np.ndarray) -> tuple[int, Any]:
        """The first panel that these origins reach, and the matrix from their masses to those from there on."""
        from scipy.sparse import csc_array

        low, high = self._reach(origins)
        width = int((high - low).max())
        low = np.minimum(low, len(self.centres) - width)
        first = int(low.min())
        nodes, weights = nodes_of(self.destinations[first : low.max() + width + 1])
        columns = ORDER * (low - first)[:, None] + np.arange(ORDER * width)
        logs = self.log_kernel(origins[:, None], nodes[columns])
        values = weights[columns] * np.exp(np.maximum(logs - logs.max(axis=1, keepdims=True), -200))
        values /= values.sum(axis=1, keepdims=True)
        offsets = ORDER * width * np.arange(len(origins) + 1)
        return first, csc_array((values.ravel(), columns.ravel(), offsets), shape=(len(nodes), len(origins)))

    def _reach(self, origins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each origin, the range of panels on which its density is not negligible."""
        last = np.full(len(origins), len(self.centres) - 1)

        def at(panel: np.ndarray) -> np.ndarray:
            return self.log_kernel(origins, self.centres[np.minimum(panel, last)])

        peak = _first_true(lambda panel: at(panel) >= at(panel + 1), 0 * last, last)
        floor = at(peak) - _DROP
        low = _first_true(lambda panel: at(panel) > floor, 0 * last, peak)
        high = _first_true(lambda panel: at(panel) < floor, peak, last)
        return np.maximum(low - 1, 0), high + 1


def _first_true(test: Callable[[np.ndarray], np.ndarray], low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """By bisection, the first index from `low` at which `test` holds, or `high`."""
    while (low < high).any():
        middle = (low + high) // 2
        holds = test(middle) | (low == high)
        low, high = np.where(holds, low, middle + 1), np.where(holds, middle, high)
    return low
