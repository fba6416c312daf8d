"""The law of the radius under LMC and the Proximal Sampler, from the centre."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fastprox.theory._laws import LMC_SPREADS, OutOfReach, Process
from fastprox.theory._radius import ORDER, RadialLaw, Radius, nodes_of, positive_part

LogKernel = Callable[[np.ndarray, np.ndarray], np.ndarray]

_DEBYE_FROM = 100.0  # from here on, Debye's expansion of the Bessel function has an error below 1e-10
_DEBYE = (  # the polynomials u_k(t) / t^k of Debye's expansion, in t^2, highest power first
    np.array([-5, 3]) / 24,
    np.array([385, -462, 81]) / 1152,
    np.array([-425425, 765765, -369603, 30375]) / 414720,
    np.array([185910725, -446185740, 349922430, -94121676, 4465125]) / 39813120,
)
_DROP = 42.0  # a kernel's row ends where its log density has fallen by this much
_NEGLIGIBLE = 1e-22  # a panel with less mass is dropped from a law
_SEGMENT = 16  # the kernel's rows are computed for this many panels at a time

# A panel spans this many standard deviations of the narrowest kernel. Sums are then right to about 1e-9.
_PANEL = 5.0
_MOST_PANELS = 300_000  # laying out more panels would take seconds
_MOST_WORK = 3e10  # using this many matrix entries takes about half a minute
_STEP_WORK = 5e4  # the fixed cost of a step, as a number of matrix entries
_SETTLED = 1e-13  # a step that moves less mass than this changes the law by rounding alone
# About this many laws are kept along the way, so that a search for a mixing time need not begin again at step 0.
_CHECKPOINTS = 512


def log_bessel(order: float, z: np.ndarray) -> np.ndarray:
    """log(I_order(z) e^-z / z^order), for z >= 0."""
    from scipy.special import gammaln, hyp0f1

    q = np.maximum(np.hypot(order, z), 1)
    series = np.zeros_like(q)
    for polynomial in reversed(_DEBYE):
        series = (series + np.polyval(polynomial, (order / q) ** 2)) / q
    result = order**2 / (q + z) - order * np.log(order + q) - np.log(2 * np.pi * q) / 2 + np.log1p(series)
    small = q < _DEBYE_FROM
    if small.any():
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
        low = max(first, self.first)
        high = min(end, self.end)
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
        self.origins = origins
        self.destinations = destinations
        self.log_kernel = log_kernel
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
        low = np.where(holds, low, middle + 1)
        high = np.where(holds, middle, high)
    return low


class RadialChain:
    """Each step is one or two banded Markov kernels, applied only where the law has mass."""

    def __init__(self, target: Radius, process: Process, step_size: float) -> None:
        self.target = target
        self.process = process
        self.step_size = step_size
        self._check_affordable()
        if process == "lmc":
            self.edges = self._grid(self._lmc_reach())
            self.kernels = [BandedKernel(self.edges, self.edges, self._lmc_kernel)]
        else:
            self.edges = self._grid(target.span[1])
            sd = math.sqrt(step_size)
            top = math.sqrt(self.edges[-1] ** 2 + step_size * target.dim) + 10 * sd
            noisy = np.linspace(0, top, math.ceil(top / (_PANEL * sd / math.sqrt(2))) + 1)
            self.kernels = [
                BandedKernel(self.edges, noisy, self._forward_kernel),
                BandedKernel(noisy, self.edges, self._backward_kernel),
            ]
        first = self.kernels[0].from_point(1e-300)
        self.known = {1: first if process == "lmc" else self.kernels[1].push(first)}
        self.settled: float = math.inf

    def law(self, step: float) -> RadialLaw:
        held = self._after(step)
        return RadialLaw(self.target, self.edges[held.first : held.end + 1], held.masses, 1e-17)

    def tv_between(self, step: float, other: float) -> float:
        held = self._after(step)
        return min(1.0, positive_part(held.masses - self._after(other).over(held.first, held.end)))

    def _forward_kernel(self, r: np.ndarray, noisy: np.ndarray) -> np.ndarray:
        return log_noise_kernel(self.target.dim, self.step_size, r, noisy)

    def _backward_kernel(self, noisy: np.ndarray, r: np.ndarray) -> np.ndarray:
        return log_noise_kernel(self.target.dim, self.step_size, noisy, r) - self.target.potential(r)

    def _lmc_kernel(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        return log_noise_kernel(self.target.dim, 2 * self.step_size, self._drifted(before), after)

    def _drifted(self, r: np.ndarray | float) -> np.ndarray:
        """|x - h grad V(x)|. The gradient at the centre itself is zero."""
        moved = np.abs(r - self.step_size * self.target.stiffness(r) * r)
        return np.where(np.less_equal(r, 1e-300), 0.0, np.minimum(moved, 1e100))

    def _after(self, step: float) -> Masses:
        step = min(step, self.settled)
        done = max(known for known in self.known if known <= step)
        law = self.known[done]
        allowed = self._work() + done * _STEP_WORK + _MOST_WORK
        while done < step:
            previous = law
            for kernel in self.kernels:
                law = kernel.push(law)
            done += 1
            if self.process == "lmc" and law.end == len(self.edges) - 1 and law.masses[-1] > 1e-13:
                raise OutOfReach(LMC_SPREADS)
            if done % self._stride == 0:
                self.known[done] = law
                if self._work() + done * _STEP_WORK > allowed:
                    raise OutOfReach("the law of the radius would need too many steps; take a larger step_size")
                if np.abs(law.masses - previous.over(law.first, law.end)).sum() < _SETTLED:
                    self.settled = step = done
        if len(self.known) < 4 * _CHECKPOINTS:
            self.known[done] = law
        return law

    def _work(self) -> float:
        return sum(kernel.work for kernel in self.kernels)

    @cached_property
    def _steps(self) -> float:
        """About how many steps the law takes to reach the target."""
        growth = 1 if self.target.is_ball else 1 + math.log(self.target.dim) / self.target.power
        return growth * (1 + self.target.variance / (2 * self.step_size))

    @cached_property
    def _stride(self) -> int:
        return math.ceil(4 * self._steps / _CHECKPOINTS)

    def _check_affordable(self) -> None:
        # The law covers some 20 of its own deviations, with about 1,000 entries for each deviation of the noise.
        entries = 2e4 * math.sqrt(self.target.variance / (2 * self.step_size))
        if self._steps * (entries + _STEP_WORK) > _MOST_WORK / 2:
            raise OutOfReach(f"the law of the radius needs about {self._steps:.2g} steps; take a larger step_size")

    def _lmc_reach(self) -> float:
        """A radius that LMC does not pass. Its own limit lies outside the target."""
        noise = 2 * self.step_size * self.target.dim
        r = top = math.sqrt(noise)
        for _ in range(math.ceil(4 * self._steps) + 100):
            r = math.sqrt(float(self._drifted(r)) ** 2 + noise)
            top = max(top, r)
            if top > 1e3 * self.target.span[1]:
                raise OutOfReach(LMC_SPREADS)
        typical = math.sqrt(self.target.moment(2))
        margin = 1.5 * (self.target.span[1] - typical) + 10 * math.sqrt(2 * self.step_size)
        return max(top, typical) + margin

    def _grid(self, top: float) -> np.ndarray:
        """The edges of panels from 0 to `top` that resolve both the noise and the target."""
        dim = self.target.dim
        power = self.target.power
        # No law lies nearer the centre than the first step's, so the curvature further in does not matter.
        nearest = min(math.sqrt(self.step_size * dim), math.sqrt(self.target.moment(2))) / 2
        furthest = self.target.span[1]

        def width(r: float) -> float:
            if self.target.is_ball:  # the density climbs towards the wall at a rate of about dim
                return min(_PANEL * math.sqrt(self.step_size), max((1 - r) / 2, 2 / dim), _PANEL / 2 / math.sqrt(dim))
            r = min(max(r, nearest), furthest)
            curvature = power * float(self.target.stiffness(r)) + dim / r**2
            return _PANEL / math.sqrt(1 / self.step_size + curvature)

        # |x|^power is not smooth at the centre, where a law in few dimensions has mass.
        edges = [0.0, *(min(width(nearest), nearest) * 4.0 ** np.arange(-5, 0)).tolist()]
        while edges[-1] < top:
            step = width(edges[-1])
            while step > 1.5 * width(min(edges[-1] + step, top)):
                step /= 1.5
            edges.append(min(edges[-1] + step, top))
            if len(edges) > _MOST_PANELS:
                raise OutOfReach("the grid of radii would be too large; take a larger step_size")
        return np.array(edges)
