"""Laws on a grid, refined to finer atoms so that distances between them can be summed."""

import math
from functools import cache

import numpy as np

from fastprox.theory._line import STENCIL, Cells, Line
from fastprox.theory._spectral_gap import inverse_gap, jump_rates

_FLOOR = 1e-60  # stands in for a mass that has underflowed
_TRUSTED = 1e-24  # smaller masses feel the cut-off tails of the transition matrix


@cache
def _stencils(parts: int) -> np.ndarray:
    """Lagrange weights, shape (place of the cell in its stencil, stencil, atom)."""
    nodes = np.arange(STENCIL) - (STENCIL - 1) / 2
    places = nodes[:, None] + (np.arange(parts) + 0.5) / parts - 0.5
    powers = places[..., None] ** np.arange(STENCIL)
    return (powers @ np.linalg.inv(np.vander(nodes, increasing=True))).transpose(0, 2, 1)


def _interpolate(cells: Cells, values: np.ndarray, parts: int) -> np.ndarray:
    weights, middle, pieces = _stencils(parts), STENCIL // 2, []
    for segment in np.split(values, np.cumsum(cells.segments)[:-1]):
        windows = np.lib.stride_tricks.sliding_window_view(segment, STENCIL)
        pieces += [windows[0] @ weights[:middle], windows @ weights[middle], windows[-1] @ weights[middle + 1 :]]
    return np.concatenate(pieces).ravel()


def _normalise(logs: np.ndarray) -> np.ndarray:
    top = logs.max()
    return logs - top - math.log(np.exp(logs - top).sum())


class Atoms:
    """`cells`, each cut into `parts` atoms, with the log masses of the target on both.

    `whole` is another set of atoms, covering the target, where these cover only a part of it.
    """

    def __init__(self, line: Line, cells: Cells, parts: int, whole: "Atoms | None" = None) -> None:
        self.cells, self.parts, self.fine = cells, parts, cells.split(parts)
        self.whole, self.walls = whole or self, (line.lower, line.upper)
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
        masses, whole = np.exp(law), self.whole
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
