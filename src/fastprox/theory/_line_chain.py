"""The law of a one-dimensional process on one grid, at any time.

A transition is a sparse stochastic matrix. Every entry is positive and computed directly, so far tails keep their
relative accuracy, which a Fourier convolution or an eigenvector expansion would lose.
"""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fastprox.theory._laws import LMC_SPREADS, OutOfReach, Process
from fastprox.theory._line import Cells, Line, jump_rates

_MOST_WORK = 2e10  # using this many matrix entries takes about half a minute
# This many masses from earlier times are kept, so that a search for a mixing time need not begin again at time 0.
_CACHED_VALUES = 1 << 21

Matrix = Any  # scipy.sparse.csr_array, which is imported on use

_REACH = 12.0  # beyond this many standard deviations, a normal density is below 1e-31
_NEGLIGIBLE = 1e-34  # smaller entries are dropped, to keep a product banded
_MOST_ENTRIES = 30_000_000  # a transition matrix this large takes about 1 GB, with the temporaries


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
    margin = _REACH * (sd + (math.sqrt(2 * step_size) if process == "lmc" else 0))
    if process == "lmc":
        # LMC's own limit is wider than the target.
        left, right = line.span(1.5 * float(max(line.potential(left), line.potential(right))))
    if margin:
        left = min(left, mean - margin)
        right = max(right, mean + margin)
    if process != "langevin":
        return line.cells(left, right, min(spacing, math.sqrt(step_size) / 1.5))
    drift = abs(float(line.slope(mean)))
    spacing = min(spacing, 0.5 / drift if drift else math.inf)
    if horizon < math.inf:
        reach = _REACH * math.sqrt(2 * horizon) + drift * horizon
        left = max(left, mean - reach)
        right = min(right, mean + reach)
        spacing = min(spacing, math.sqrt(horizon) / 12)
    return line.cells(left, right, spacing, marks=[] if sd else [mean])


class LineChain:
    """Masses of `cells` over time. Long stretches are crossed by squaring the transition matrix.

    `entries` limits the size of those powers.
    """

    def __init__(self, dynamics: LineProcess, base: Cells, parts: int, entries: float) -> None:
        line, process, step_size, mean, variance = self.dynamics = dynamics
        self.cells = cells = base.split(parts)
        self.entries = entries
        self.tick = 1.0
        centres = cells.centres
        rows = lmc_rows if process == "lmc" else proximal_rows
        if process == "langevin":
            self.rates = langevin_rates(line, cells)
            # The time step is the same multiple of the squared spacing on every grid, as extrapolation requires.
            self.tick = 1 / (3 * sum(rate.max() for rate in langevin_rates(line, base)) * parts**2)
            transition = langevin_rows(*self.rates, self.tick)
        else:
            transition = rows(line, cells, step_size, centres)
        self.powers = [transition]

        if variance:
            first = 0
            masses = cells.widths * np.exp(-((centres - mean) ** 2) / (2 * variance))
        elif process == "langevin":
            # The start lies on the face between two cells, which share its mass so that the mean is right.
            face = int(np.abs(cells.faces - mean).argmin())
            beside = slice(max(face - 1, 0), face + 1)
            first = 0
            masses = np.zeros(len(centres))
            masses[beside] = 1 / cells.widths[beside]
        else:
            first = 1
            masses = rows(line, cells, step_size, np.array([mean])).toarray()[0]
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
                masses = masses @ langevin_rows(*self.rates, rest)
        if self.dynamics.process == "lmc" and max(masses[0], masses[-1]) > 1e-13:
            raise OutOfReach(LMC_SPREADS)
        return masses

    def _after(self, ticks: int) -> np.ndarray:
        """The masses after this many transitions, from the latest known ones. `powers[k]` makes 2^k transitions."""
        done = max(known for known in self.known if known <= ticks)
        masses = self.known[done]
        powers = self.powers
        count = len(masses)
        # A squaring costs about as much as a hundred products with a vector; a full matrix grows no more.
        while ticks - done > 32 << len(powers) and min(1.5 * powers[-1].nnz, count**2) <= self.entries:
            powers.append(compose(powers[-1], powers[-1]))
        if ((ticks - done) >> (len(powers) - 1)) * (powers[-1].nnz + 30_000) > _MOST_WORK:
            raise OutOfReach("the grid law would need too many steps; take a larger step_size or earlier times")
        for order in reversed(range(len(powers))):
            while ticks - done >= 1 << order:
                masses = masses @ powers[order]
                done += 1 << order
                masses[masses < 1e-200] = 0
        if len(self.known) * count > _CACHED_VALUES:
            del self.known[list(self.known)[1]]
        self.known[ticks] = masses
        return masses


def gaussian_rows(
    means: np.ndarray, variance: float, points: np.ndarray, log_weights: np.ndarray, peaks: np.ndarray
) -> Matrix:
    """Row i is proportional to weights x N(means[i], variance) on `points`, and peaks near ``peaks[i]``."""
    from scipy.sparse import csr_array

    reach = _REACH * math.sqrt(variance)
    firsts = np.searchsorted(points, peaks - reach)
    width = max(1, int((np.searchsorted(points, peaks + reach) - firsts).max()))
    if width * len(means) > _MOST_ENTRIES:
        raise OutOfReach("the transition matrix on the grid is too large")
    columns = np.minimum(firsts, len(points) - width)[:, None] + np.arange(width)
    logs = log_weights[columns] - (points[columns] - means[:, None]) ** 2 / (2 * variance)
    values = np.exp(np.maximum(logs - logs.max(axis=1, keepdims=True), -200))
    values /= values.sum(axis=1, keepdims=True)
    offsets = width * np.arange(len(means) + 1)
    return csr_array((values.ravel(), columns.ravel(), offsets), shape=(len(means), len(points)))


def compose(first: Matrix, second: Matrix) -> Matrix:
    """The product of two banded stochastic matrices, by dense blocks."""
    from scipy.sparse import csr_array, vstack

    blocks = []
    height = max(128, first.nnz // first.shape[0])
    for top in range(0, first.shape[0], height):
        rows = first[top : top + height]
        inner = slice(rows.indices.min(), rows.indices.max() + 1)
        right = second[inner]
        outer = slice(right.indices.min(), right.indices.max() + 1)
        dense = rows[:, inner].toarray() @ right[:, outer].toarray()
        dense[dense < _NEGLIGIBLE] = 0
        block = csr_array(dense / dense.sum(axis=1, keepdims=True))
        parts = (block.data, block.indices + outer.start, block.indptr)
        blocks.append(csr_array(parts, shape=(len(dense), second.shape[1])))
    return vstack(blocks, format="csr")


def lmc_rows(line: Line, cells: Cells, step_size: float, origins: np.ndarray) -> Matrix:
    """The (origin, cell) chances of one step of LMC."""
    means = origins - step_size * line.slope(origins)
    if not np.all((cells.faces[0] < means) & (means < cells.faces[-1])):
        raise OutOfReach(f"LMC with step_size {step_size:g} is unstable in the tails; take a smaller one")
    return gaussian_rows(means, 2 * step_size, cells.centres, np.log(cells.widths), means)


def proximal_rows(line: Line, cells: Cells, step_size: float, origins: np.ndarray) -> Matrix:
    """The (origin, cell) chances of one step of the Proximal Sampler: forward to a grid of y, and then back."""
    root = math.sqrt(step_size)
    centres = cells.centres
    spacing = min(root / 2, 4 * float(cells.widths.max()))
    noisy = np.arange(origins.min() - _REACH * root, origins.max() + _REACH * root, spacing)
    forward = gaussian_rows(origins, step_size, noisy, np.zeros(len(noisy)), origins)
    potential = np.minimum(line.potential(centres), 1e300)
    # The oracle's density peaks at the prox point, the x with x + h V'(x) = y.
    images = cells.faces[1:-1] + step_size * np.diff(potential) / np.diff(centres)
    peaks = centres[np.searchsorted(np.maximum.accumulate(images), noisy)]
    return compose(forward, gaussian_rows(noisy, step_size, centres, np.log(cells.widths) - potential, peaks))


def langevin_rates(line: Line, cells: Cells) -> tuple[np.ndarray, np.ndarray]:
    # The rates are capped: a cell where V is so steep holds no mass, and its rate would only shorten the time step.
    centres = line.potential(cells.centres)
    faces = line.potential(cells.faces[1:-1])
    with np.errstate(over="ignore", invalid="ignore"):
        right, left = jump_rates(cells, centres, faces)
    most = 1e3 / cells.widths.min() ** 2
    return np.fmin(right, most), np.fmin(left, most)


def langevin_rows(right: np.ndarray, left: np.ndarray, tick: float) -> Matrix:
    """One explicit step of the jump process. With `tick` of order spacing squared, so is its error."""
    from scipy.sparse import diags_array

    stay = 1 - tick * (np.append(right, 0) + np.append(0, left))
    return diags_array([tick * left, stay, tick * right], offsets=[-1, 0, 1], format="csr")
