"""Linear constraints, reduced to a set with an interior: their implied equalities, and a point strictly inside.

SciPy is imported with this module, so `Composite` imports it only when it has constraints.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.sparse.csgraph import connected_components

from fastprox._validation.checks import Array, Mask

# Scaling makes a typical bound this large, so that the solver's absolute tolerance of 1e-7 is a relative 1e-10.
_TYPICAL_BOUND = 1024.0
_SCALING_PASSES = 8
_TIGHT, _TIGHT_SHARE = 1e-9, 1e-14  # a slack under the first, plus the second times its row's terms, counts as zero
_FEASIBLE = 1e-9  # the share of its terms by which a row may fail at a point that a user gives
_SAME_BOUND = 1e-12  # the relative gap that rounding in a user's rows can leave between two bounds
_MOST_NAMED = 8


class Interior(NamedTuple):
    """`vertex` is in the set, and `vertex + step` is strictly inside every row that is not `flat`."""

    vertex: Array
    step: Array
    flat: Mask  # over the coordinates and then the rows: those that take one value throughout the set
    unit: Array  # a scale for each coordinate, under which the matrix's entries are of like size


@dataclass(frozen=True, eq=False)
class Polyhedron:
    """lower <= (x, matrix x) <= upper: a box, followed by rows. `labels` says what to call each row."""

    matrix: Any  # csr_array
    lower: Array
    upper: Array
    names: tuple[str, ...]
    labels: Array

    @property
    def dim(self) -> int:
        return int(self.matrix.shape[1])

    def heights(self, x: Array) -> Array:
        return np.append(x, self.matrix @ x)

    def violated(self, points: Array) -> Mask:
        """For each point and each row of the matrix, whether it fails by more than rounding."""
        heights, sizes = points @ self.matrix.T, abs(points) @ abs(self.matrix).T
        slack = _FEASIBLE * sizes + _TIGHT_SHARE * abs(points).max(axis=1, keepdims=True) * abs(self.matrix).sum(axis=1)
        return np.asarray((heights < self.lower[self.dim :] - slack) | (heights > self.upper[self.dim :] + slack))

    def check_contains(self, name: str, points: Array) -> None:
        if (failed := self.violated(np.atleast_2d(points))).any():
            point, row = np.argwhere(failed)[0]
            height = self.heights(np.atleast_2d(points)[point])[self.dim + row]
            raise ValueError(
                f"{name}{f' (row {point})' if len(failed) > 1 else ''} is outside the constraints: "
                f"{self._row_name(row)} is {height:.10g} there, and must be in [{self.lower[self.dim + row]:.10g}, "
                f"{self.upper[self.dim + row]:.10g}]. Pass a feasible point, or None."
            )

    def simplified(self) -> Self:
        """With rows of one entry moved into the box, and without rows that say nothing."""
        dim, entries = self.dim, np.diff(self.matrix.indptr)
        lower, upper = self.lower.copy(), self.upper.copy()
        if (impossible := (entries == 0) & ((lower[dim:] > 0) | (upper[dim:] < 0))).any():
            raise self._empty(np.append(np.zeros(dim, bool), np.arange(len(entries)) == np.argmax(impossible)))
        single = np.flatnonzero(entries == 1)
        column, weight = self.matrix.indices[self.matrix.indptr[single]], self.matrix.data[self.matrix.indptr[single]]
        ends = np.sort([lower[dim + single] / weight, upper[dim + single] / weight], axis=0)
        np.maximum.at(lower, column, ends[0])
        np.minimum.at(upper, column, ends[1])
        # Rounding may have parted or crossed two bounds that are meant to be equal.
        with np.errstate(invalid="ignore"):
            equal = np.isfinite(lower) & (abs(upper - lower) <= _SAME_BOUND * abs(lower))
        equal &= (lower != self.lower) | (upper != self.upper)
        lower[equal] = upper[equal] = np.clip(lower, self.lower, self.upper)[equal]
        if (lower > upper).any():
            worst = np.argmax(lower > upper)
            involved = np.arange(len(lower)) == worst
            involved[dim + single[column == worst]] = True
            raise self._empty(involved)
        rows = (entries > 1) & (np.isfinite(lower) | np.isfinite(upper))[dim:]
        kept = np.append(np.ones(dim, bool), rows)
        return replace(self, matrix=self.matrix[rows], lower=lower[kept], upper=upper[kept], labels=self.labels[rows])

    def scaled(self) -> tuple[Self, Array]:
        """The same set in the coordinates x / unit, with its rows rescaled too; and `unit`, in powers of two."""
        coo, dim = self.matrix.tocoo(), self.dim
        sizes, rows, columns = np.log2(abs(coo.data)), np.zeros(coo.shape[0]), np.zeros(dim)
        for _ in range(_SCALING_PASSES):  # least squares for the logarithms: entry = row / column
            rows = _means(coo.row, sizes + columns[coo.col], len(rows))
            columns = _means(coo.col, rows[coo.row] - sizes, dim)
        # That leaves one factor free in each connected part, which its bounds settle.
        logs = np.append(columns, rows)
        links = sparse.coo_array((np.ones(coo.nnz), (coo.col, dim + coo.row)), shape=(len(logs), len(logs)))
        parts, part = connected_components(links, directed=False)
        ends = abs(np.array([self.lower, self.upper]))
        telling = (ends > 0) & np.isfinite(ends)
        place = np.nonzero(telling)[1]
        typical = _medians(part[place], np.log2(ends[telling] / _TYPICAL_BOUND) - logs[place], parts)
        factor = 2 ** np.round(logs + typical[part])
        matrix = sparse.csr_array(self.matrix * factor[:dim] / factor[dim:, None])
        return replace(self, matrix=matrix, lower=self.lower / factor, upper=self.upper / factor), factor[:dim]

    def interior(self) -> Interior:
        """Two linear programs: one finds a point, and one a direction that frees all the rows that can be freed."""
        scaled, unit = self.scaled()
        vertex = scaled._nearest_point()
        heights = scaled.heights(vertex)
        tolerance = _TIGHT + _TIGHT_SHARE * np.append(abs(vertex), abs(scaled.matrix) @ abs(vertex))
        below, above = heights - scaled.lower, scaled.upper - heights
        direction, flat = scaled._freeing_direction(below <= tolerance, above <= tolerance)
        speed = scaled.heights(direction)
        gap = np.where(speed > 0, above, below)
        limiting = ~flat & (gap > tolerance) & (speed != 0)
        length = min(_TYPICAL_BOUND, 0.5 * (gap[limiting] / abs(speed[limiting])).min(initial=np.inf))
        return Interior(unit * vertex, unit * length * direction, flat, unit)

    def check_bounded(self) -> None:
        """A cone other than the origin has a point on one side or the other of a generic hyperplane."""
        dim = self.dim
        if np.isfinite(self.lower[:dim]).all() and np.isfinite(self.upper[:dim]).all():
            return
        scaled, unit = self.scaled()
        lower, upper = (np.where(np.isfinite(end), 0, end) for end in (self.lower, self.upper))
        lower[:dim], upper[:dim] = lower[:dim].clip(-1), upper[:dim].clip(None, 1)
        generic = np.random.default_rng(0).uniform(1, 2, dim)
        for sign in (-1, 1):
            ray = _solve(sign * generic, scaled.matrix, lower, upper)
            if ray is not None and abs(ray).max() > 0.5:
                ray = np.where(abs(ray) > 1e-9, ray * unit, 0)
                steps = [f"{self.names[j]!r} by {ray[j] / abs(ray).max():+.3g}" for j in np.flatnonzero(ray)]
                raise ValueError(
                    "The constraints leave an unbounded set, which has no uniform law: it goes on for ever in the "
                    f"direction that changes {_listed(steps)}. Bound it with lower= and upper=, or put the "
                    "constraints on a proper law, as in Composite(Gaussian(...), constraints=...)."
                )

    def _nearest_point(self) -> Array:
        """The point nearest the origin in the l1 norm. Any other vertex might lie at a huge bound, and lose digits."""
        dim = self.dim
        origin = np.clip(0, self.lower[:dim], self.upper[:dim])
        lower, upper = self.lower - self.heights(origin), self.upper - self.heights(origin)
        if (lower <= 0).all() and (upper >= 0).all():
            return origin
        least, most = (
            np.append(np.zeros(2 * dim), lower[dim:]),
            np.concatenate([upper[:dim], -lower[:dim], upper[dim:]]),
        )
        parts = _solve(np.ones(2 * dim), sparse.hstack([self.matrix, -self.matrix]), least, most)
        if parts is None:
            raise self._empty(self._conflict())
        return np.clip(origin + (parts[:dim] - parts[dim:]), self.lower[:dim], self.upper[:dim])

    def _freeing_direction(self, at_lower: Mask, at_upper: Mask) -> tuple[Array, Mask]:
        """Maximise the sum of t in [0, 1], where each tight row moves inwards by at least its own t.

        The directions form a cone, so every row that can move at all reaches t = 1. The others are flat.
        """
        dim, flat = self.dim, at_lower & at_upper
        tight = np.flatnonzero(at_lower ^ at_upper)
        if not len(tight):
            return np.zeros(dim), flat
        rows = sparse.vstack([sparse.eye_array(dim), self.matrix], format="csr")
        inwards = rows[tight] * np.where(at_lower[tight], 1.0, -1.0)[:, None]
        held = self.matrix[flat[dim:]]
        matrix = sparse.block_array([[inwards, -sparse.eye_array(len(tight))], [held, None]])
        free = np.where(flat[:dim], 0, np.inf)
        lower = np.append(-free, np.zeros(2 * len(tight) + held.shape[0]))
        upper = np.concatenate([free, np.ones(len(tight)), np.full(len(tight), np.inf), np.zeros(held.shape[0])])
        found = _solve(np.append(np.zeros(dim), -np.ones(len(tight))), matrix, lower, upper)
        if found is None:
            raise ill_conditioned("the solver found no point in a set that contains the origin")
        flat[tight] = found[dim:] < 0.5
        return found[:dim], flat

    def _conflict(self) -> Mask:
        """The rows and bounds with a multiplier in a proof, by Farkas's lemma, that the set is empty."""
        sides = [np.flatnonzero(np.isfinite(end)) for end in (self.lower, self.upper)]
        rows = sparse.vstack([sparse.eye_array(self.dim), self.matrix], format="csr")
        margins = np.append(self.lower[sides[0]], -self.upper[sides[1]])
        matrix = sparse.vstack([sparse.vstack([rows[sides[0]], -rows[sides[1]]]).T, sparse.csr_array(margins[None])])
        sums = np.append(np.zeros(self.dim), 1.0)
        lower, upper = np.append(np.zeros(len(margins)), sums), np.append(np.full(len(margins), np.inf), sums)
        involved = np.zeros(len(self.lower), bool)
        if (weights := _solve(np.ones(len(margins)), matrix, lower, upper, strict=False)) is not None:
            involved[np.concatenate(sides)[weights > 1e-9 * weights.max()]] = True
        return involved

    def _row_name(self, index: int) -> str:
        part, row = self.labels[index]
        return f"row {row} of constraints{'' if part < 0 else f'[{part}]'}"

    def _empty(self, involved: Mask) -> ValueError:
        causes = [self._row_name(row) for row in np.flatnonzero(involved[self.dim :]).tolist()]
        causes += [f"the bounds on {self.names[j]!r}" for j in np.flatnonzero(involved[: self.dim])]
        return ValueError(
            f"The constraints are infeasible, so the set is empty: no point meets {_listed(causes) or 'them all'}. "
            "Check their signs, or loosen one."
        )


def ill_conditioned(found: str) -> ValueError:
    return ValueError(
        f"The constraints are too ill-conditioned to reduce: {found}. Rescale the coordinates to similar sizes, "
        "and state a range that is narrower than 1e-9 of its size as an equality."
    )


def _solve(cost: Array, matrix: Any, lower: Array, upper: Array, *, strict: bool = True) -> Array | None:
    """Minimise cost . v where lower <= (v, matrix v) <= upper, with HiGHS. None if there is no such v."""
    size = len(cost)
    rows = [LinearConstraint(matrix, lower[size:], upper[size:])] if matrix.shape[0] else []
    for presolve in (True, False):  # its presolver can misjudge a degenerate problem, so a failure is checked
        result = milp(cost, constraints=rows, bounds=Bounds(lower[:size], upper[:size]), options={"presolve": presolve})
        if result.status == 0:
            return np.asarray(result.x)
    if strict and result.status != 2:
        raise ill_conditioned(f"the solver says {result.message!r}")
    return None


def _means(group: Any, values: Array, count: int) -> Array:
    return np.bincount(group, values, count) / np.bincount(group, minlength=count).clip(1)


def _medians(group: Any, values: Array, count: int) -> Array:
    """The lower median of each group, and 0 for an empty one."""
    sizes = np.bincount(group, minlength=count)
    ordered = np.append(values[np.lexsort([values, group])], 0)
    return ordered[np.where(sizes > 0, np.cumsum(sizes) - 1 - sizes // 2, -1)]


def _listed(items: list[str]) -> str:
    if len(items) > _MOST_NAMED:
        items = [*items[:_MOST_NAMED], f"{len(items) - _MOST_NAMED} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))
