"""One transition of each process on a grid, as a sparse stochastic matrix.

Every entry is positive and computed directly, so far tails keep their relative accuracy, which a
Fourier convolution or an eigenvector expansion would lose.
"""

import math
from typing import Any

import numpy as np

from fastprox.theory._laws import OutOfReach
from fastprox.theory._line import Cells, Line
from fastprox.theory._spectral_gap import jump_rates

Matrix = Any  # scipy.sparse.csr_array, which is imported on use

REACH = 12.0  # standard deviations, beyond which a normal density is below 1e-31
_NEGLIGIBLE = 1e-34  # smaller entries are dropped, to keep a product banded
_MOST_ENTRIES = 30_000_000  # about 1 GB, with the temporaries


def gaussian_rows(
    means: np.ndarray, variance: float, points: np.ndarray, log_weights: np.ndarray, peaks: np.ndarray
) -> Matrix:
    """Row i is proportional to weights x N(means[i], variance) on `points`, and peaks near ``peaks[i]``."""
    from scipy.sparse import csr_array

    reach = REACH * math.sqrt(variance)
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
    means = origins - step_size * line.slope(origins)
    if not np.all((cells.faces[0] < means) & (means < cells.faces[-1])):
        raise OutOfReach(f"LMC with step_size {step_size:g} is unstable in the tails; take a smaller one")
    return gaussian_rows(means, 2 * step_size, cells.centres, np.log(cells.widths), means)


def proximal_rows(line: Line, cells: Cells, step_size: float, origins: np.ndarray) -> Matrix:
    root, centres = math.sqrt(step_size), cells.centres
    spacing = min(root / 2, 4 * float(cells.widths.max()))
    noisy = np.arange(origins.min() - REACH * root, origins.max() + REACH * root, spacing)
    forward = gaussian_rows(origins, step_size, noisy, np.zeros(len(noisy)), origins)
    potential = np.minimum(line.potential(centres), 1e300)
    # The oracle's density peaks at the prox point, the x with x + h V'(x) = y.
    images = cells.faces[1:-1] + step_size * np.diff(potential) / np.diff(centres)
    peaks = centres[np.searchsorted(np.maximum.accumulate(images), noisy)]
    return compose(forward, gaussian_rows(noisy, step_size, centres, np.log(cells.widths) - potential, peaks))


def langevin_rates(line: Line, cells: Cells) -> tuple[np.ndarray, np.ndarray]:
    # Beyond this slope a cell holds no mass, and its exit rate would only shorten the tick.
    centres, faces = line.potential(cells.centres), line.potential(cells.faces[1:-1])
    with np.errstate(over="ignore", invalid="ignore"):
        right, left = jump_rates(cells, centres, faces)
    most = 1e3 / cells.widths.min() ** 2
    return np.fmin(right, most), np.fmin(left, most)


def langevin_rows(right: np.ndarray, left: np.ndarray, tick: float) -> Matrix:
    """One explicit step of the jump process. With `tick` of order spacing squared, so is its error."""
    from scipy.sparse import diags_array

    stay = 1 - tick * (np.append(right, 0) + np.append(0, left))
    return diags_array([tick * left, stay, tick * right], offsets=[-1, 0, 1], format="csr")
