"""The matrices that users pass as `constraints` and `l1_matrix`, checked."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import LinearConstraint

from fastprox._validation import checks
from fastprox._validation.checks import Array
from fastprox.targets.terms.polyhedron import Polyhedron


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
    matrix = sparse.csr_array(matrix)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix


def listed(constraints: Any) -> list[Any]:
    parts = list(constraints) if isinstance(constraints, list | tuple) else [constraints]
    for part in parts:
        if not isinstance(part, LinearConstraint):
            raise TypeError(
                f"constraints holds a {type(part).__name__}; pass scipy.optimize.LinearConstraint(A, lb, ub), or a "
                "list of them. Bounds on single coordinates can go in lower and upper."
            )
    return parts


def check_constraints(constraints: Any, lower: Array, upper: Array, names: tuple[str, ...]) -> Polyhedron:
    """All the rows, after the box."""
    matrices, ends, labels = [sparse.csr_array((0, len(names)))], [(lower, upper)], [np.empty((0, 2), object)]
    parts = [] if constraints is None else listed(constraints)
    for index, part in enumerate(parts):
        name = f"constraints[{index}]" if len(parts) > 1 else "constraints"
        matrices.append(check_rows(f"{name}.A", part.A, len(names), None))
        count = matrices[-1].shape[0]
        low = checks.vector(f"{name}.lb", part.lb, count, infinite=True)
        high = checks.vector(f"{name}.ub", part.ub, count, infinite=True)
        if (crossed := (low > high) | (low == np.inf) | (high == -np.inf)).any():
            row = np.argmax(crossed)
            raise ValueError(
                f"{name} has lb = {low[row]:g} and ub = {high[row]:g} in row {row}, which is infeasible, so the set "
                "is empty; pass lb <= ub, with lb = ub for an equality."
            )
        ends.append((low, high))
        labels.append(np.array([(name, row) for row in range(count)], object).reshape(count, 2))
    lower, upper = map(np.concatenate, zip(*ends, strict=True))
    return Polyhedron(sparse.vstack(matrices, format="csr"), lower, upper, names, np.vstack(labels))
