"""Laws of the three processes on a product target, computed factor by factor on grids.

Total variation comes from the log-likelihood ratio of each factor. With L the log ratio and nu the geometric mean of
the two laws, 1 - TV is the nu-integral of exp(-|L|/2). L is a sum over factors, so its Fourier transform under nu is a
product.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from fastprox.theory._laws import ExactLaws, Measures, OutOfReach, Process
from fastprox.theory._line import STENCIL, Cells, Line, inverse_gap, jump_rates
from fastprox.theory._line_chain import LineChain, LineProcess, base_cells

_FLOOR = 1e-60  # stands in for a mass that has underflowed
_TRUSTED = 1e-24  # smaller masses feel the cut-off tails of the transition matrix

_PERIOD = 64.0  # the log ratio L is taken modulo this; at half of it, exp(-|L|/2) is only 1e-7
_TERMS = 8  # the Taylor series in an atom's offset from its lattice point has this many terms

_TOLERANCE = 3e-6  # two successive extrapolations must agree to this; the later one is more accurate still
_MOST_LEVELS = 6  # each level of refinement halves the spacing, and costs at least four times as much
_POWER_ENTRIES = 6e6  # the most entries that one power of a transition matrix may have


@cache
def _stencils(parts: int) -> np.ndarray:
    """Lagrange weights, shape (place of the cell in its stencil, stencil, atom)."""
    nodes = np.arange(STENCIL) - (STENCIL - 1) / 2
    places = nodes[:, None] + (np.arange(parts) + 0.5) / parts - 0.5
    powers = places[..., None] ** np.arange(STENCIL)
    return (powers @ np.linalg.inv(np.vander(nodes, increasing=True))).transpose(0, 2, 1)


def _interpolate(cells: Cells, values: np.ndarray, parts: int) -> np.ndarray:
    """From one value for each cell to `parts` values for each. No stencil crosses the end of a segment."""
    weights = _stencils(parts)
    middle = STENCIL // 2
    pieces = []
    for segment in np.split(values, np.cumsum(cells.segments)[:-1]):
        windows = np.lib.stride_tricks.sliding_window_view(segment, STENCIL)
        pieces += [windows[0] @ weights[:middle], windows @ weights[middle], windows[-1] @ weights[middle + 1 :]]
    return np.concatenate(pieces).ravel()


def _normalise(logs: np.ndarray) -> np.ndarray:
    top = logs.max()
    return logs - top - math.log(np.exp(logs - top).sum())


class Atoms:
    """A finer grid to sum distances on: each of `cells` is cut into `parts` atoms. Both have the target's log masses.

    `whole` is another set of atoms, covering the target, where these cover only a part of it.
    """

    def __init__(self, line: Line, cells: Cells, parts: int, whole: "Atoms | None" = None) -> None:
        self.cells = cells
        self.parts = parts
        self.fine = cells.split(parts)
        self.whole = whole or self
        self.walls = (line.lower, line.upper)
        self.coarse_target = np.log(cells.widths) - np.minimum(line.potential(cells.centres), 1e6)
        logs = np.log(self.fine.widths) - np.minimum(line.potential(self.fine.centres), 1e6)
        self.log_normaliser: float = whole.log_normaliser if whole else float(np.logaddexp.reduce(logs))
        self.target = logs - self.log_normaliser

    def refine(self, masses: np.ndarray) -> np.ndarray:
        """Log masses of the atoms.

        The ratio to the target is what is interpolated, so the error shrinks as the law mixes and
        does not add up over many coordinates.
        """
        logs = np.log(np.maximum(masses, _FLOOR))
        fine = _interpolate(self.cells, logs - self.coarse_target, self.parts) + self.target
        # Where the law has underflowed there is nothing smooth to interpolate.
        return _normalise(np.minimum(fine, np.repeat(logs, self.parts) + 5))

    def kl(self, law: np.ndarray) -> float:
        ratio = law - self.target
        if self.whole is not self:
            return float(np.exp(law) @ ratio)
        # The added terms sum to zero and make every term positive, so nothing cancels near the target.
        close = np.abs(ratio) < 1
        surplus = np.exp(self.target) * np.expm1(np.where(close, ratio, 0))
        return float(np.sum(np.exp(law) * ratio - np.where(close, surplus, np.exp(law) - np.exp(self.target))))

    def log_chi2(self, law: np.ndarray) -> float:
        """log(1 + chi2), or NaN if it is decided in tails too thin for the grid to hold."""
        terms = 2 * law - self.target
        total = float(np.logaddexp.reduce(terms))
        trusted = np.flatnonzero(law > math.log(_TRUSTED))
        faces = self.fine.faces
        for end, wall in ((trusted[0], self.walls[0] == faces[0]), (trusted[-1], self.walls[1] == faces[-1])):
            if not (wall and end in (0, len(law) - 1)) and terms[end] > total - 20:
                return math.nan
        return max(0.0, float(np.logaddexp.reduce(terms[trusted])))

    def squared_wasserstein(self, law: np.ndarray) -> float:
        """The mean squared move of the monotone map to the target."""
        masses = np.exp(law)
        whole = self.whole
        levels = np.append(0, np.cumsum(np.exp(whole.target)))
        images = np.interp(np.cumsum(masses) - masses / 2, levels, whole.fine.faces)
        return float(masses @ (images - self.fine.centres) ** 2)

    def second_moment(self, point: float) -> float:
        """The mean squared distance from `point` under the target."""
        return float(np.exp(self.target) @ (self.fine.centres - point) ** 2)

    def poincare(self, law: np.ndarray) -> float:
        """The Poincare constant of the law, cut to the cells where it is resolved."""
        potential = (np.log(self.fine.widths) - law).reshape(-1, self.parts)
        kept = np.flatnonzero(law[:: self.parts] > math.log(_TRUSTED))
        potential = potential[kept[0] : kept[-1] + 1]
        centres = potential[:, self.parts // 2 - 1 : self.parts // 2 + 1].mean(axis=1)
        cells = Cells(self.cells.faces[kept[0] : kept[-1] + 2], ())
        return inverse_gap(*jump_rates(cells, centres, (potential[:-1, -1] + potential[1:, 0]) / 2))


class FactorPair(NamedTuple):
    """`copies` equal factors, each a law with ``exp(log_first)`` on some atoms against ``exp(log_second)``."""

    copies: float
    log_first: np.ndarray
    log_second: np.ndarray


def product_tv(factors: Sequence[FactorPair]) -> float:
    """The total variation between the product of the first laws and the product of the second."""
    if len(factors) == 1 and factors[0].copies == 1:
        return max(0.0, 1 - float(np.exp(np.minimum(*factors[0][1:])).sum()))
    log_affinity = sum(n * np.logaddexp.reduce((a + b) / 2) for n, a, b in factors)
    if log_affinity < -25:
        return 1.0
    distance = math.sqrt(sum(n * np.sum((np.exp(a / 2) - np.exp(b / 2)) ** 2) for n, a, b in factors))
    if distance < 1e-9 and log_affinity > -1e-9:
        return distance / math.sqrt(math.pi / 2)

    # When the laws are close, a factor far out in its tail settles the sign of L alone. Its excess
    # mass then adds to the distance directly, and the rest fits a short period at fine resolution.
    cap = 100 * distance if 600 * distance < _PERIOD and log_affinity > -1 else math.inf
    period = min(_PERIOD, 6 * cap)
    atoms = []
    log_mass = 0.0
    excess = 0.0
    for copies, log_first, log_second in factors:
        ratio = np.clip(log_first - log_second, -cap, cap)
        moved = np.exp(log_second + ratio) - np.exp(log_first)
        log_mass += copies * math.log1p(moved.sum())
        excess += copies * float(np.abs(moved).sum())
        weights = np.exp(log_second + ratio / 2)
        kept = weights > 1e-19
        atoms.append((copies, ratio[kept], weights[kept]))

    for size in (1 << 11, 1 << 13, 1 << 15, 1 << 17, 1 << 19):
        terms = _overlap_terms(atoms, period, size)
        partial = np.cumsum(terms[::-1][: size // 4])
        if np.abs(partial).max() < 2e-7:
            return min(1.0, max(0.0, (math.exp(log_mass) + 1 + excess) / 2 - float(terms.sum())))
    raise OutOfReach("the transform of the likelihood ratio does not die out on the grid")


def _overlap_terms(atoms: list[tuple[float, np.ndarray, np.ndarray]], period: float, size: int) -> np.ndarray:
    """The Fourier series of the integral of exp(-|L|/2), with L taken modulo `period`."""
    orders = np.arange(size // 2)
    u = 2 * math.pi / period * orders
    spacing = period / size
    transform = np.ones(len(u), dtype=complex)
    for copies, ratio, weights in atoms:
        # Each atom goes to its nearest lattice point, and a Taylor series restores its offset.
        nearest = np.rint(ratio / spacing)
        offset = ratio - nearest * spacing
        bins = nearest.astype(np.int64) % size
        moments = np.empty((_TERMS, size))
        for order in range(_TERMS):
            moments[order] = np.bincount(bins, weights, size)
            weights = weights * offset / (order + 1)
        factor = np.zeros_like(transform)
        for spectrum in np.fft.rfft(moments)[::-1, :-1]:
            factor = spectrum - 1j * u * factor
        transform *= factor**copies
    kernel = (1 - (-1.0) ** orders * math.exp(-period / 4)) / (period * (u * u + 0.25))
    kernel[1:] *= 2
    return kernel * transform.real


class EqualCoordinates(NamedTuple):
    """`copies` coordinates that are `scale` times the same standardised dynamics."""

    copies: float
    scale: float
    dynamics: LineProcess


class ProductLaws(ExactLaws):
    """Each value is computed on grids of halving spacing and extrapolated, until two answers agree."""

    basis = "the law of each coordinate on a grid, refined until the answer stops changing"

    def __init__(self, process: Process, blocks: Sequence[EqualCoordinates]) -> None:
        self.process = process
        self.blocks = blocks
        self.parts = 32 if sum(block.copies for block in blocks) == 1 else 8
        self.singular = any(block.dynamics.variance == 0 for block in blocks)
        self.time_scale = max(
            dynamics.line.scale**2 * (scale**2 if process == "langevin" else 1 / dynamics.step_size)
            for _, scale, dynamics in blocks
        )
        self._grids: dict[tuple[int, int, float], tuple[LineChain, Atoms]] = {}

    def __getstate__(self) -> dict:
        return {**self.__dict__, "_grids": {}}

    def tv(self, time: float, other: float | None = None) -> float:
        if time == 0 and self.singular:
            return 1.0

        def at(level: int) -> list[float]:
            factors = []
            for index, block in enumerate(self.blocks):
                atoms, law = self._law(index, level, time)
                second = atoms.target if other is None else self._law(index, level, other)[1]
                factors.append(FactorPair(block.copies, law, second))
            return [product_tv(factors)]

        return min(1.0, float(_extrapolate(at, [_TOLERANCE])[0]))

    def measures(self, time: float) -> Measures:
        def at(level: int) -> list[float]:
            totals = np.zeros(3)
            poincare = 0.0
            for index, (copies, scale, dynamics) in enumerate(self.blocks):
                if time == 0 and dynamics.variance == 0:
                    moment = self._grid(index, level, math.inf)[1].second_moment(dynamics.mean)
                    totals[0] += copies * scale**2 * moment
                    continue
                atoms, law = self._law(index, level, time)
                squared = scale**2 * atoms.squared_wasserstein(law)
                totals += copies * np.array([squared, atoms.kl(law), atoms.log_chi2(law)])
                poincare = max(poincare, scale**2 * (atoms.poincare(law) if time else dynamics.variance))
            return [totals[0] / unit, totals[1], totals[2], poincare / unit]

        unit = max((scale * dynamics.line.scale) ** 2 for _, scale, dynamics in self.blocks)
        squared, kl, log_chi2, poincare = _extrapolate(at, [1e-5, _TOLERANCE, 1e-4, 1e-2])
        if time == 0 and self.singular:
            kl = log_chi2 = math.inf
        chi2 = math.inf if log_chi2 > 709 else math.expm1(log_chi2)
        return Measures(self.tv(time), float(kl), math.sqrt(unit * squared), chi2, float(unit * poincare))

    def _law(self, index: int, level: int, time: float) -> tuple[Atoms, np.ndarray]:
        _, scale, dynamics = self.blocks[index]
        horizon = math.inf
        if self.process == "langevin":
            time /= scale**2
            # Soon after leaving a point the law is narrower than the cells that suit the target.
            if dynamics.variance == 0 and time < dynamics.line.scale**2 / 16:
                horizon = 4.0 ** math.ceil(math.log(time, 4))
        chain, atoms = self._grid(index, level, horizon)
        if time == math.inf and self.process != "lmc":
            return atoms, atoms.target
        return atoms, atoms.refine(chain.masses(time))

    def _grid(self, index: int, level: int, horizon: float) -> tuple[LineChain, Atoms]:
        key = index, level, horizon
        if key not in self._grids:
            dynamics = self.blocks[index].dynamics
            entries = _POWER_ENTRIES / math.sqrt(len(self.blocks))
            chain = LineChain(dynamics, base_cells(dynamics, horizon), 1 << level, entries)
            whole = None if horizon == math.inf else self._grid(index, level, math.inf)[1]
            self._grids[key] = chain, Atoms(dynamics.line, chain.cells, self.parts, whole)
        return self._grids[key]


def _extrapolate(at: Callable[[int], list[float]], tolerances: list[float]) -> np.ndarray:
    """Richardson's extrapolation of non-negative values whose error goes as the squared spacing."""
    coarse = previous = np.array(at(0))
    for level in range(1, _MOST_LEVELS):
        fine = np.array(at(level))
        value = (4 * fine - coarse) / 3
        change = np.minimum(np.abs(value - fine), np.abs(value - previous) / 4)
        if not np.any(change > np.multiply(tolerances, np.maximum(1, value))):
            return np.maximum(value, 0)
        coarse = fine
        previous = value
    raise OutOfReach("the grid law does not settle as the grid is refined; the potential may have a kink")
