"""Linear constraints: how closely floating point can state them, and what to say when they cannot be met."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from fastprox._numerics.sparse_rows import csr_of, entry_rows, linked_parts, row_counts, some_rows, under_identity
from fastprox._validation.checks import Array, Mask

# Scaling makes a typical bound this large, so that the solver's absolute tolerance of 1e-7 is a relative 1e-10.
TYPICAL_BOUND = 1024.0
ROUNDING = 4 * np.finfo(float).eps  # of the sum of a row's terms: the error of computing its value, or its bound
THIN = 1e-12  # of that sum: a gap which a few thousand roundings can leave where none was meant
OUT_OF_REACH = 1e15  # times the error to be corrected; a wall that is further still would only upset a solver
_NEVER_NEGLECTED = 1e-9  # a distance that counts even far from the origin, where it is a tiny share of the terms
_SCALING_PASSES = 8  # which are plenty, since each unit is then rounded to a power of two
_EXTREME = 1e60  # the most that a bound counts for in scaling, so that the squares of units do not overflow
_POINT_SHARE = 1e-9  # of a row's terms, by which it may fail at a point that a user printed with ten digits
_POINT_DISTANCE = 1e-6  # the most that this allows, which matters far from the origin
_SHARED_ROUNDING = 1e-14  # of the largest coordinate: fifty roundings, which a change of basis may pass to the others
_MOST_NAMED = 8  # rows, bounds or coordinates in a message


class Scaling(NamedTuple):
    """Each array is over the coordinates and then the rows."""

    unit: Array  # powers of two, in which the matrix's entries are of like size
    part: Any  # one number for all that the matrix links together

    def largest(self, values: Array) -> Array:
        """The largest in each one's part, of values for the first few."""
        found = np.zeros(self.part.max() + 1)
        np.maximum.at(found, self.part[: len(values)], values)
        return found[self.part]


@dataclass(frozen=True, eq=False)
class Polyhedron:
    """lower <= (x, matrix x) <= upper: a box, followed by rows. The entries of (x, matrix x) are called heights.

    Attributes
    ----------
    labels : (rows, 2) array of objects
        For each row, the argument that it came from and its label there.
    stated : Polyhedron or None
        The one that this was simplified from.
    """

    matrix: Any  # csr_array
    lower: Array
    upper: Array
    names: tuple[str, ...]
    labels: Any
    stated: "Polyhedron | None" = None

    @property
    def dim(self) -> int:
        return int(self.matrix.shape[1])

    @cached_property
    def normals(self) -> Any:
        """The matrix under an identity, so that it has a row for each bound."""
        return under_identity(self.matrix)

    def heights(self, x: Array) -> Array:
        return np.concatenate([x, self.matrix @ x])

    def magnitudes(self, x: Array) -> Array:
        """For each height, the sum of the sizes of its terms, to which its rounding is proportional."""
        terms = abs(self.matrix.data * x[self.matrix.indices])
        return np.concatenate([abs(x), np.bincount(entry_rows(self.matrix), terms, self.matrix.shape[0])])

    def tolerance(self, x: Array, doubt: Array) -> Array:
        """The slack in each height at x that counts as none: its own rounding, and `doubt` up to a fixed distance."""
        return ROUNDING * self.magnitudes(x) + np.minimum(doubt, _NEVER_NEGLECTED * self.magnitudes(np.ones(self.dim)))

    def violated(self, points: Array) -> Mask:
        """For each point and each row of the matrix, whether it fails by more than rounding."""
        heights = (self.matrix @ points.T).T
        absolute = abs(self.matrix)
        norms = absolute @ np.ones(self.dim)
        terms = (absolute @ abs(points).T).T
        lower = self.lower[self.dim :]
        upper = self.upper[self.dim :]
        # A basis of the equalities' solutions spreads the rounding of the largest coordinate over the others.
        shared = _SHARED_ROUNDING * abs(points).max(axis=1, keepdims=True) * norms
        slack = 2 * ROUNDING * terms + np.minimum(_POINT_SHARE * terms + shared, _POINT_DISTANCE * norms)
        slack += (lower == upper) * shared
        return np.asarray((heights + slack < lower) | (heights - slack > upper))

    def check_contains(self, name: str, points: Array) -> None:
        failed = self.violated(np.atleast_2d(points))
        if failed.any():
            point, row = np.argwhere(failed)[0]
            height = self.heights(np.atleast_2d(points)[point])[self.dim + row]
            raise ValueError(
                f"{name}{f' (row {point})' if len(failed) > 1 else ''} is outside the constraints: "
                f"{self._row_name(row)} is {height:.15g} there, and must be in [{self.lower[self.dim + row]:.15g}, "
                f"{self.upper[self.dim + row]:.15g}]. Pass a feasible point, or None."
            )

    def simplified(self) -> Self:
        """With rows of one entry moved into the box, and without rows that say nothing."""
        dim = self.dim
        entries = row_counts(self.matrix)
        lower = self.lower.copy()
        upper = self.upper.copy()
        impossible = (entries == 0) & ((lower[dim:] > 0) | (upper[dim:] < 0))
        if impossible.any():
            raise self.empty(1.0 * (np.arange(len(lower)) == dim + np.argmax(impossible)))
        _, column, ends = self._single_rows()
        np.maximum.at(lower, column, ends[0])
        np.minimum.at(upper, column, ends[1])
        # Rounding may have parted or crossed two bounds that are meant to be equal.
        x = np.where(np.isfinite(lower[:dim]), lower[:dim], 0)
        equal = (lower != self.lower) | (upper != self.upper)
        if equal.any():
            with np.errstate(over="ignore"):
                equal &= abs(upper - lower) <= self.tolerance(x, THIN * self.magnitudes(x))
            lower[equal] = upper[equal] = np.clip(lower, self.lower, self.upper)[equal]
        rows = (entries > 1) & (np.isfinite(lower) | np.isfinite(upper))[dim:]
        kept = np.append(np.ones(dim, bool), rows)
        matrix = some_rows(self.matrix, rows)
        simple = replace(
            self, matrix=matrix, lower=lower[kept], upper=upper[kept], labels=self.labels[rows], stated=self
        )
        crossed = simple.lower > simple.upper
        if crossed.any():
            weights = 1.0 * (np.arange(len(crossed)) == np.argmax(crossed))
            raise simple.empty(weights, weights)
        return simple

    def _single_rows(self) -> tuple[Any, Any, Array]:
        """The rows of one entry, their columns, and the lower and upper bounds that they put on those."""
        single = np.flatnonzero(row_counts(self.matrix) == 1)
        places = self.matrix.indptr[single]
        with np.errstate(over="ignore"):
            ends = np.array([self.lower[self.dim + single], self.upper[self.dim + single]]) / self.matrix.data[places]
        return single, self.matrix.indices[places], np.sort(ends, axis=0)

    @cached_property
    def scaling(self) -> Scaling:
        row = entry_rows(self.matrix)
        column = self.matrix.indices.astype(np.intp)
        in_row = np.maximum(row_counts(self.matrix), 1)
        in_column = np.maximum(np.bincount(column, minlength=self.dim), 1)
        sizes = np.log2(abs(self.matrix.data))
        columns = np.zeros(self.dim)
        for _ in range(_SCALING_PASSES):  # least squares for the logarithms: entry = row / column
            rows = np.bincount(row, sizes + columns[column], len(in_row)) / in_row
            columns = np.bincount(column, rows[row] - sizes, self.dim) / in_column
        # That leaves one factor free in each connected part, which its bounds settle.
        logs = np.append(columns, rows)
        part = linked_parts(self.matrix)
        ends = abs(np.array([self.lower, self.upper]))
        telling = (ends > 0) & np.isfinite(ends)
        place = np.nonzero(telling)[1]
        bounds = ends[telling].clip(1 / _EXTREME, _EXTREME)
        typical = _medians(part[place], np.log2(bounds / TYPICAL_BOUND) - logs[place], part.max() + 1)
        return Scaling(2 ** np.round(logs + typical[part]), part)

    @cached_property
    def scaled_matrix(self) -> Any:
        """The matrix in the units of `scaling`."""
        unit = self.scaling.unit
        matrix = self.matrix
        data = matrix.data * (unit[matrix.indices] / unit[self.dim + entry_rows(matrix)])
        return csr_of(data, matrix.indices, row_counts(matrix), self.dim)

    def empty(self, lower_blame: Array, upper_blame: Array | None = None) -> ValueError:
        """The error for a conflict among the bounds that have any blame. Those with the most are named first."""
        dim = self.dim
        stated = self.stated or self
        blame = np.array([lower_blame, lower_blame if upper_blame is None else upper_blame])
        is_equality = {
            self._row_name(row): self.lower[dim + row] == self.upper[dim + row]
            for row in np.flatnonzero(blame[:, dim:].any(axis=0)).tolist()
        }
        single, column, ends = stated._single_rows()
        limits: dict[str, str] = {}
        sides, coordinates = np.nonzero(blame[:, :dim])
        for place in np.argsort(-blame[sides, coordinates], kind="stable"):
            side = sides[place]
            j = coordinates[place]
            bound = (self.lower, self.upper)[side][j]
            if bound == (stated.lower, stated.upper)[side][j]:
                limits[f"{self.names[j]!r} {('>=', '<=')[side]} {bound:.15g}"] = f"the bounds on {self.names[j]!r}"
            else:
                row = single[np.argmin(np.where(column == j, abs(ends[side] - bound), np.inf))]
                is_equality[stated._row_name(row)] = stated.lower[dim + row] == stated.upper[dim + row]
        # Equalities are seldom what a user can loosen, so they come after the other rows.
        rows = sorted(is_equality, key=is_equality.__getitem__)
        causes = shortened(rows, "rows") + shortened(list(dict.fromkeys(limits.values())), "bounds")
        example = f", such as {' or '.join(list(limits)[:3])}" if limits else ""
        return ValueError(
            f"The constraints are infeasible, so the set is empty: no point meets {joined(causes) or 'them all'}. "
            f"Check their signs, or loosen one{example}."
        )

    def _row_name(self, index: int) -> str:
        argument, label = self.labels[index]
        return f"row {label!r} of {argument}"


def ill_conditioned(found: str) -> ValueError:
    return ValueError(
        f"The constraints are too ill-conditioned to reduce: {found}. Rescale the coordinates to similar sizes, "
        "drop rows that nearly repeat others, and state a range that is meant as an equality with lb = ub."
    )


def shortened(items: list[str], plural: str) -> list[str]:
    return items if len(items) <= _MOST_NAMED else [*items[:_MOST_NAMED], f"{len(items) - _MOST_NAMED} more {plural}"]


def joined(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def _medians(group: Any, values: Array, count: int) -> Array:
    """The lower median of each group, and 0 for an empty one."""
    sizes = np.bincount(group, minlength=count)
    ordered = np.append(values[np.lexsort([values, group])], 0)
    return ordered[np.where(sizes > 0, np.cumsum(sizes) - 1 - sizes // 2, -1)]
