"""Laws of the three processes on a product target, computed factor by factor on grids."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fastprox.theory._atoms import Atoms
from fastprox.theory._laws import Measures, OutOfReach, Process
from fastprox.theory._line_chain import LineChain, LineProcess, base_cells
from fastprox.theory._product_tv import FactorPair, product_tv

_TOLERANCE = 3e-6  # between two extrapolations; the later one is nearer still
_MOST_LEVELS = 6  # each halves the spacing and costs at least four times as much
_POWER_ENTRIES = 6e6  # in one power of a transition matrix


class EqualCoordinates(NamedTuple):
    """`copies` coordinates that are `scale` times the same standardised dynamics."""

    copies: float
    scale: float
    dynamics: LineProcess


class ProductLaws:
    """Each value is computed on grids of halving spacing and extrapolated, until two answers agree."""

    basis = "the law of each coordinate on a grid, refined until the answer stops changing"

    def __init__(self, process: Process, blocks: Sequence[EqualCoordinates]) -> None:
        self.process, self.blocks = process, blocks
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

    def speed(self, step: int) -> float:
        return 1.01 * self.tv(step, step + 1) + 1e-9

    def measures(self, time: float) -> Measures:
        def at(level: int) -> list[float]:
            totals, poincare = np.zeros(3), 0.0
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
        coarse, previous = fine, value
    raise OutOfReach("the grid law does not settle as the grid is refined; the potential may have a kink")
