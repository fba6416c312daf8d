"""A one-dimensional log-concave target: where its mass lies, grids that cover it, and its spectral gap."""

import math
from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fastprox.targets import Target
from fastprox.theory._laws import OutOfReach
from fastprox.theory.bracket import Bracket

STENCIL = 6  # an interpolation uses this many cells, so no segment may have fewer
_MOST_CELLS = 400_000  # with more cells than this, the refined grids would not fit in memory
_FEWEST_ROUNDINGS = 1e4  # cells this many rounding errors wide keep the error in total variation near 1e-6


class Cells(NamedTuple):
    """Consecutive cells, equal within each segment. The potential is smooth inside a segment."""

    faces: np.ndarray
    segments: tuple[int, ...]

    @property
    def centres(self) -> np.ndarray:
        return (self.faces[1:] + self.faces[:-1]) / 2

    @property
    def widths(self) -> np.ndarray:
        return np.diff(self.faces)

    def split(self, parts: int) -> "Cells":
        """The same cells, each cut into equal parts."""
        count = len(self.faces) - 1
        faces = np.interp(np.arange(count * parts + 1) / parts, np.arange(count + 1), self.faces)
        if np.diff(faces).max() < _FEWEST_ROUNDINGS * np.spacing(abs(faces).max()):
            raise OutOfReach("the law is too narrow, for its distance from the origin, to be held on a grid")
        return Cells(faces, tuple(parts * size for size in self.segments))


class Line:
    """A target of dimension 1, with its potential shifted to be zero at the mode."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.lower = float(target.lower[0])
        self.upper = float(target.upper[0])
        self.mode = float(target.mode()[0])
        self.floor = float(target.potential(np.array([self.mode])))
        left, right = self.span(0.5)
        self.scale = (right - left) / 2
        terms = target.form.terms
        self.kinks = [float(terms.kink[0])] if terms is not None and terms.l1[0] > 0 else []
        if target.form.smooth.smoothness is None:  # a user's function may hide a kink, most likely at its mode
            self.kinks.append(self.mode)

    def potential(self, x: np.ndarray | float) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.asarray(self.target.potential(np.asarray(x, dtype=float)[..., None])) - self.floor

    def slope(self, x: np.ndarray | float) -> np.ndarray:
        return np.asarray(self.target.gradient(np.asarray(x, dtype=float)[..., None]))[..., 0]

    def span(self, rise: float) -> tuple[float, float]:
        """The interval on which the potential is at most `rise`."""
        return self._reach(rise, self.lower), self._reach(rise, self.upper)

    def _reach(self, rise: float, end: float) -> float:
        """The furthest point from the mode towards `end` at which the potential is at most `rise`."""

        def inside(x: float) -> bool:
            return bool(self.potential(x) <= rise)

        if end == self.mode or (math.isfinite(end) and inside(end)):
            return end
        sign = math.copysign(1, end - self.mode)
        room = abs(end - self.mode)
        near = 0.0
        far = min(1.0, room)
        while far < room and inside(self.mode + sign * far):
            near = far
            far = min(2 * far, room)
            if far > 1e150:
                raise ValueError(
                    "target has a potential that does not grow in one direction, so it is no probability "
                    "distribution; add a prior or a bound."
                )
        while far - near > 1e-9 * far and far > 1e-300:
            middle = (near + far) / 2
            near, far = (middle, far) if inside(self.mode + sign * middle) else (near, middle)
        if far < room and not np.isfinite(self.potential(self.mode + sign * far)):
            raise OutOfReach(
                f"the potential stops being finite near {self.mode + sign * far:.6g}, inside the declared "
                "support; state that bound with Composite(lower=..., upper=...)"
            )
        return self.mode + sign * near

    def cells(self, left: float, right: float, spacing: float, marks: Iterable[float] = ()) -> Cells:
        """Cover [left, right], cut to the support, with a face at each kink and each of `marks`."""
        left = max(left, self.lower)
        right = min(right, self.upper)
        if not right - left < _MOST_CELLS * spacing:
            raise OutOfReach(
                f"a grid from {left:.6g} to {right:.6g} at spacing {spacing:.3g} is too large; "
                "take a larger step_size or a start nearer the mode"
            )
        ends = [end for end in (left, right) if end in (self.lower, self.upper)]
        for mark in (*marks, *self.kinks):
            if left < mark < right and all(abs(mark - end) > 1e-6 * spacing for end in ends):
                ends.append(mark)
        ends = sorted(ends) or [left]
        # Open ends move outwards by whole cells: on an even grid, sums of smooth functions converge
        # faster than any power of the spacing.
        if left > self.lower:
            count = max(STENCIL, math.ceil((ends[0] - left) / spacing))
            ends.insert(0, max(self.lower, ends[0] - count * spacing))
        if right < self.upper:
            count = max(STENCIL, math.ceil((right - ends[-1]) / spacing))
            ends.append(min(self.upper, ends[-1] + count * spacing))
        sizes = tuple(max(STENCIL, math.ceil((b - a) / spacing - 1e-6)) for a, b in pairwise(ends))
        pieces = [np.linspace(a, b, n + 1)[1:] for (a, b), n in zip(pairwise(ends), sizes, strict=True)]
        return Cells(np.concatenate([ends[:1], *pieces]), sizes)


def jump_rates(cells: Cells, at_centres: np.ndarray, at_faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rates of jumping right and left across each inner face, given the potential there and at centres."""
    gaps = np.diff(cells.centres)
    widths = cells.widths
    return (
        np.exp(at_centres[:-1] - at_faces) / (gaps * widths[:-1]),
        np.exp(at_centres[1:] - at_faces) / (gaps * widths[1:]),
    )


def inverse_gap(right: np.ndarray, left: np.ndarray) -> float:
    """One over the spectral gap of the birth-and-death process with these rates."""
    from scipy.linalg import eigvalsh_tridiagonal

    # The generator acting on differences has the same spectrum without the zero.
    beside = np.sqrt(left[:-1]) * np.sqrt(right[1:])
    gap = eigvalsh_tridiagonal(right + left, -beside, select="i", select_range=(0, 0), tol=1e-300)
    return float(1 / gap[0])


def line_poincare(line: Line) -> Bracket:
    """Bracket the Poincare constant, by how much it changes with a finer grid and with longer tails."""

    def solve(rise: float, parts: int) -> float:
        spacing = line.scale / 16
        ends = []
        for near, far in zip(line.span(40), line.span(rise), strict=True):
            # Only a tail that stays gentle, an exponential one, still matters beyond a rise of 40.
            gentle = abs(far - near) * 0.25 > (rise - 40) * spacing
            ends.append(far if gentle else near)
        cells = line.cells(ends[0], ends[1], spacing).split(parts)
        centres = line.potential(cells.centres)
        faces = line.potential(cells.faces[1:-1])
        kept = np.flatnonzero(centres < 2 * rise)
        cells = Cells(cells.faces[kept[0] : kept[-1] + 2], ())
        return inverse_gap(*jump_rates(cells, centres[kept], faces[kept[:-1]]))

    short = solve(400, 1)
    coarse = solve(800, 1)
    middle = solve(800, 2)
    fine = solve(800, 4)
    value = (4 * fine - middle) / 3
    error = abs(value - (4 * middle - coarse) / 3) + 1e-8 * value
    # Cutting a tail off can only lower the constant.
    return Bracket(value - error, value + error + abs(coarse - short))
