"""The matrices that users pass as `constraints` and `l1_matrix`, checked."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import LinearConstraint

from fastprox._numerics.sparse_rows import csr_from_dense
from fastprox._prepare.polyhedra.polyhedron import Polyhedron
from fastprox._validation import checks, tables
from fastprox._validation.checks import Array
from fastprox.targets.constraint import Constraint, as_table


def check_rows(name: str, value: Any, dim: int, labels: tuple[str, ...] | None) -> Any:
    """A private CSR copy of a dense, sparse or labelled matrix with a column per coordinate."""
    if sparse.issparse(value):
        matrix = sparse.csr_array(value.reshape(1, -1) if value.ndim == 1 else value, copy=True)
        matrix.check_format(full_check=True)
        matrix.data = checks.finite(name, checks.floats(name, matrix.data))
    else:
        matrix = np.atleast_2d(checks.finite(name, checks.floats(name, checks.by_name(name, value, labels))))
    if matrix.ndim != 2 or matrix.shape[1] != dim:
        raise ValueError(f"{name} has shape {matrix.shape} but the target has dimension {dim}; pass {dim} columns.")
    if isinstance(matrix, np.ndarray):
        return csr_from_dense(matrix)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix


def listed(constraints: Any) -> list[Any]:
    parts = list(constraints) if isinstance(constraints, list | tuple) else [constraints]
    for part in parts:
        if not isinstance(part, Constraint | LinearConstraint):
            raise TypeError(
                f"constraints holds a {type(part).__name__}; pass fastprox.Constraint(A, lb, ub), SciPy's "
                "LinearConstraint, or a list of them. Bounds on single coordinates can go in lower and upper."
            )
    return parts


def polytope_coordinates(parts: list[Any], lower: Any, upper: Any, names: Any) -> tuple[int, tuple[str, ...] | None]:
    """The dimension, and the names if there are any. Without `names`, they are those that the arguments use."""
    named = [_named_columns(part.A) for part in parts]
    plain = [part.A for part, table in zip(parts, named, strict=True) if table is None]
    if len(plain) < len(parts):
        if names is None:
            names = _names_used([table for table in named if table is not None], lower, upper, bool(plain))
        names = tuple(names) if not isinstance(names, str) else (names,)
        dim = len(names)
    elif parts:
        dim = (plain[0] if sparse.issparse(plain[0]) else np.atleast_2d(checks.floats("A", plain[0]))).shape[-1]
    elif np.ndim(lower) or np.ndim(upper):
        dim = max(np.size(lower), np.size(upper))
    else:
        raise ValueError("constraints is empty, so the dimension is unknown; pass lower or upper as an array.")
    return dim, None if names is None else checks.labels(names, dim)


def _names_used(named: list[tables.Labelled], lower: Any, upper: Any, has_plain_rows: bool) -> tuple[str, ...]:
    """In order of first appearance. A plain array's order is known only if that is one table's order of columns."""
    ends = [end for end in (lower, upper) if not isinstance(end, Mapping)]
    names = checks.names_of(*ends) or tuple(dict.fromkeys(name for table in named for name in table.names))
    has_plain = has_plain_rows or any(np.ndim(end) and checks.names_of(end) is None for end in ends)
    if has_plain and any(table.rows is None or table.names != names for table in named):
        raise ValueError(
            "constraints has rows by name, but lower, upper or another constraint is a plain array, whose order is "
            f"unknown; pass names in that order. The rows use {names!r:.80}."
        )
    return names


def check_constraints(constraints: Any, lower: Array, upper: Array, names: tuple[str, ...]) -> Polyhedron:
    """All the rows, after the box."""
    matrices = []
    ends = [(lower, upper)]
    labels: list[tuple[str, int | str]] = []
    parts = [] if constraints is None else listed(constraints)
    for index, part in enumerate(parts):
        name = f"constraints[{index}]" if len(parts) > 1 else "constraints"
        matrix, row_names = _matrix_by_name(f"{name}.A", part.A, names)
        count = matrix.shape[0]
        low, high = (
            checks.vector(end, checks.by_name(end, value, row_names, default=none), count, infinite=True)
            for end, value, none in ((f"{name}.lb", part.lb, -np.inf), (f"{name}.ub", part.ub, np.inf))
        )
        rows: Any = range(count) if row_names in (None, tuple(map(str, range(count)))) else row_names
        is_empty = (low > high) | (low == np.inf) | (high == -np.inf)
        if is_empty.any():
            row = np.argmax(is_empty)
            raise ValueError(
                f"{name} has lb = {low[row]:.15g} and ub = {high[row]:.15g} in row {rows[row]!r}, which is infeasible, "
                "so the set is empty; pass lb <= ub, with lb = ub for an equality."
            )
        matrices.append(matrix)
        ends.append((low, high))
        labels += [(name, row) for row in rows]
    lower, upper = map(np.concatenate, zip(*ends, strict=True))
    matrix = matrices[0] if len(parts) == 1 else sparse.vstack([sparse.csr_array((0, len(names))), *matrices], "csr")
    return Polyhedron(matrix, lower, upper, names, np.array(labels, object).reshape(-1, 2))


def _named_columns(A: Any, names: tuple[str, ...] = ()) -> tables.Labelled | None:
    """None for a matrix whose columns have no labels, or are only numbered."""
    A = as_table(A)
    table = tables.read(A, names)
    if table is None or isinstance(A, Mapping) or set(table.names) & set(names):
        return table
    return None if checks.is_numbering(table.names) else table


def _matrix_by_name(name: str, A: Any, names: tuple[str, ...]) -> tuple[Any, tuple[str, ...] | None]:
    """A CSR matrix with a column for each of `names`, and any labels that its rows have."""
    table = _named_columns(A, names)
    if table is None:
        return check_rows(name, A, len(names), None), None
    places = {label: place for place, label in enumerate(names)}
    for label in table.names:
        if label not in places:
            cure = "Use those names"
            if names == checks.default_names(len(names)):
                cure += ", or name the target's coordinates, as a Gaussian does whose mean is a dict"
            raise ValueError(f"{name} has the name {label!r}, but the target's names are {names!r:.80}. {cure}.")
    if len(set(table.names)) < len(table.names):
        repeated = next(label for label in table.names if table.names.count(label) > 1)
        raise ValueError(f"{name} has two columns named {repeated!r}; keep one, or add them together.")
    given = check_rows(name, table, len(table.names), table.names)
    columns = np.array([places[label] for label in table.names], int)
    matrix = sparse.csr_array((given.data, columns[given.indices], given.indptr), (given.shape[0], len(names)))
    matrix.sort_indices()
    return matrix, None if table.rows is None else tuple(map(str, table.rows))
