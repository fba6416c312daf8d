"""The law of a one-dimensional process on one grid, at any time."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastprox.theory import _line_kernels as kernels
from fastprox.theory._laws import OutOfReach, Process
from fastprox.theory._line import Cells, Line

_MOST_WORK = 2e10  # matrix entries used, which is about half a minute
_CACHED_VALUES = 1 << 21  # masses kept from earlier times, for the search to go on from


class LineProcess(NamedTuple):
    """A process on a line, started from N(mean, variance), which is a point if the variance is zero."""

    line: Line
    process: Process
    step_size: float
    mean: float
    variance: float


def base_cells(dynamics: LineProcess, horizon: float) -> Cells:
    """The coarsest grid. A finite `horizon` narrows it to where a diffusion from a point gets by then."""
    line, process, step_size, mean, variance = dynamics
    sd = math.sqrt(variance)
    spacing = min(line.scale / 8, sd / 2 if sd else math.inf)
    left, right = line.span(45 + 6 * math.sqrt(float(line.potential(mean))) + float(line.potential(mean)))
    margin = kernels.REACH * (sd + (math.sqrt(2 * step_size) if process == "lmc" else 0))
    if process == "lmc":
        # LMC's own limit is wider than the target.
        left, right = line.span(1.5 * float(max(line.potential(left), line.potential(right))))
    if margin:
        left, right = min(left, mean - margin), max(right, mean + margin)
    if process != "langevin":
        return line.cells(left, right, min(spacing, math.sqrt(step_size) / 1.5))
    drift = abs(float(line.slope(mean)))
    spacing = min(spacing, 0.5 / drift if drift else math.inf)
    if horizon < math.inf:
        reach = kernels.REACH * math.sqrt(2 * horizon) + drift * horizon
        left, right = max(left, mean - reach), min(right, mean + reach)
        spacing = min(spacing, math.sqrt(horizon) / 12)
    return line.cells(left, right, spacing, marks=[] if sd else [mean])


class LineChain:
    """Masses of `cells` over time. Long stretches are crossed by squaring the transition matrix.

    `entries` limits the size of those powers.
    """

    def __init__(self, dynamics: LineProcess, base: Cells, parts: int, entries: float) -> None:
        line, process, step_size, mean, variance = self.dynamics = dynamics
        self.cells = cells = base.split(parts)
        self.entries, self.tick = entries, 1.0
        centres = cells.centres
        rows = kernels.lmc_rows if process == "lmc" else kernels.proximal_rows
        if process == "langevin":
            self.rates = kernels.langevin_rates(line, cells)
            # The same multiple of the squared spacing on every grid, as extrapolation requires.
            self.tick = 1 / (3 * sum(rate.max() for rate in kernels.langevin_rates(line, base)) * parts**2)
            transition = kernels.langevin_rows(*self.rates, self.tick)
        else:
            transition = rows(line, cells, step_size, centres)
        self.powers = [transition]

        if variance:
            first, masses = 0, cells.widths * np.exp(-((centres - mean) ** 2) / (2 * variance))
        elif process == "langevin":
            # The start is a face: its two cells share the mass so that the mean is right.
            face = int(np.abs(cells.faces - mean).argmin())
            beside = slice(max(face - 1, 0), face + 1)
            first, masses = 0, np.zeros(len(centres))
            masses[beside] = 1 / cells.widths[beside]
        else:
            first, masses = 1, rows(line, cells, step_size, np.array([mean])).toarray()[0]
        self.known = {first: masses / masses.sum()}

    @cached_property
    def limit(self) -> np.ndarray:
        """The stationary masses of LMC: with one cell pinned, the others solve a linear system."""
        from scipy.sparse import eye_array
        from scipy.sparse.linalg import spsolve

        count = len(self.cells.widths)
        pin = int(np.abs(self.cells.centres - self.dynamics.line.mode).argmin())
        others = np.delete(np.arange(count), pin)
        inflow = self.powers[0].T.tocsr()[others]
        system = (eye_array(count - 1) - inflow[:, others]).tocsc()
        masses = spsolve(system, inflow[:, [pin]].toarray()[:, 0], permc_spec="NATURAL")
        masses = np.insert(np.maximum(masses, 0), pin, 1.0)
        return masses / masses.sum()

    def masses(self, time: float) -> np.ndarray:
        if time == math.inf:
            masses = self.limit
        else:
            ticks, rest = divmod(time, self.tick)
            masses = self._after(int(ticks))
            if rest:
                masses = masses @ kernels.langevin_rows(*self.rates, rest)
        if self.dynamics.process == "lmc" and max(masses[0], masses[-1]) > 1e-13:
            raise OutOfReach("LMC spreads far beyond the target at this step_size; take a smaller one")
        return masses

    def _after(self, ticks: int) -> np.ndarray:
        done = max(known for known in self.known if known <= ticks)
        masses, powers = self.known[done], self.powers
        count = len(masses)
        # A squaring costs about as much as a hundred products with a vector; a full matrix grows no more.
        while ticks - done > 32 << len(powers) and min(1.5 * powers[-1].nnz, count**2) <= self.entries:
            powers.append(kernels.compose(powers[-1], powers[-1]))
        if ((ticks - done) >> (len(powers) - 1)) * (powers[-1].nnz + 30_000) > _MOST_WORK:
            raise OutOfReach("the grid law would need too many steps; take a larger step_size or earlier times")
        for order in reversed(range(len(powers))):
            while ticks - done >= 1 << order:
                masses, done = masses @ powers[order], done + (1 << order)
                masses[masses < 1e-200] = 0
        if len(self.known) * count > _CACHED_VALUES:
            del self.known[list(self.known)[1]]
        self.known[ticks] = masses
        return masses
