"""Targets with l1 penalties, bounds and linear constraints."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastprox._form.form import NormalForm
from fastprox._form.quadratic import Flat
from fastprox._form.smooth import InBox
from fastprox._form.terms.coordinate import CoordinateTerms
from fastprox._form.terms.linear import L1
from fastprox._native.threads import serial_blas
from fastprox._numerics.coordinates import AffineMap
from fastprox._numerics.operators import as_operator
from fastprox._prepare import geometry
from fastprox._prepare.conditioning import recentred
from fastprox._validation import checks, tables
from fastprox._validation.checks import Array, Mask
from fastprox.targets.target import Parameterisation, Target, as_points, check_target

_SAME_ROWS = 1e-9  # saved sums over the constraints' rows may differ by this share, as on another processor


class Restriction(NamedTuple):
    """What a `Composite` adds to its smooth target, once checked."""

    weights: Array
    terms: CoordinateTerms
    penalties: tuple[L1, ...]
    polyhedron: Any

    def of(self, smooth: Target) -> "Composite":
        """The same penalties, bounds and constraints on another target of the same coordinates."""
        composite = Composite.__new__(Composite)
        composite._restrict(smooth, self)
        return composite


class Composite(Target):
    """V(x) = smooth's potential + sum of l1_i |x_i|, on a box and under linear constraints. It is never smoothed.

    Parameters
    ----------
    smooth : Target
        Any target without a penalty or a constraint of its own. It may be improper by itself.
    l1 : number or array
        Non-negative weights, one per coordinate or per row of `l1_matrix`. A Laplace prior of scale b has weight 1 / b.
    l1_matrix : (rows, dim) array or sparse matrix, optional
        D, which makes the penalty the sum of l1_i |(D x)_i|. First differences give total variation.
    lower, upper : number or (dim,) array
        Where the two are equal, the coordinate is fixed. Either, or `l1`, may be a dict from some of the names,
        as in ``lower={"dose": 0}``.
    constraints : Constraint, scipy.optimize.LinearConstraint or a list of them, optional
        lb <= A x <= ub, where A may be sparse and lb == ub is an equality. Rows may repeat or imply each other.
        The law is then the target's own, conditioned on the set that they leave. `Constraint` matches a labelled
        A by name. SciPy's class drops the labels, so its columns must be in the order of `names`.

    Raises
    ------
    ValueError
        If no point meets the constraints. It names the rows and bounds that conflict.

    Attributes
    ----------
    smooth : Target
    l1 : array
        The weights, one per coordinate or per row of `l1_matrix`.

    Examples
    --------
    >>> from fastprox import Gaussian
    >>> Composite(Gaussian([3, -1]), l1=1, lower=0).mode()
    array([2., 0.])
    >>> from scipy.optimize import LinearConstraint
    >>> Composite(Gaussian([3, -1]), constraints=LinearConstraint([1, 1], 0, 0)).mode().round(6)
    array([ 2., -2.])
    """

    smooth: Target
    l1: Array
    _stated: NormalForm  # V in the user's coordinates, without the rows of the constraints
    _restriction: Restriction
    _fixed: Mask
    _polyhedron: Any = None  # those rows and the box, if there are rows or fixed coordinates

    def __init__(
        self,
        smooth: Target,
        *,
        l1: ArrayLike = 0,
        l1_matrix: Any = None,
        lower: ArrayLike = -np.inf,
        upper: ArrayLike = np.inf,
        constraints: Any = None,
    ) -> None:
        _check_smooth(smooth)
        names = checks.names_to_match(smooth.labels, smooth.dim, l1 if l1_matrix is None else l1_matrix, lower, upper)
        low, high = _check_box(lower, upper, smooth.dim, names)
        weights, penalties = _check_penalty(l1, l1_matrix, smooth.dim, names)
        zeros = np.zeros(smooth.dim)
        terms = CoordinateTerms(weights if l1_matrix is None else zeros, zeros, low, high)
        polyhedron = None
        if constraints is not None or not (low < high).all():
            from fastprox.targets.arguments import check_constraints

            polyhedron = check_constraints(constraints, low, high, smooth.names)
        self._restrict(smooth, Restriction(weights, terms, penalties, polyhedron))

    def _restrict(self, smooth: Target, restriction: Restriction) -> None:
        weights, terms, penalties, polyhedron = restriction
        part = smooth.form.smooth
        if part.is_callback and terms.bounded.any():
            part = InBox(part, terms.lower, terms.upper)
        stated = NormalForm(part, terms, penalties, labels=smooth.labels)
        attributes = {"smooth": smooth, "l1": weights, "model": smooth.model, "_stated": stated}
        attributes |= {"dim": smooth.dim, "variables": smooth.variables, "_restriction": restriction}
        if polyhedron is None:
            terms = terms.within_range()
            super().__init__(replace(stated, smooth=recentred(part, terms), terms=terms), **attributes)
            return
        from fastprox._prepare.polyhedra.constrained import constrained
        from fastprox._prepare.polyhedra.interior import check_bounded, find_interior

        with serial_blas():
            simplified = polyhedron.simplified()
            interior = find_interior(simplified, is_uniform=isinstance(self, Polytope))
            if isinstance(self, Polytope):
                check_bounded(simplified)
            low = simplified.lower[: smooth.dim]
            high = simplified.upper[: smooth.dim]
            if part.is_callback and np.isfinite([low, high]).any():
                part = InBox(smooth.form.smooth, low, high)
            stated = replace(stated, smooth=part, terms=replace(terms, lower=low, upper=high))
            form, hull, fixed = constrained(stated, simplified, interior)
        attributes |= {"_stated": stated, "_polyhedron": polyhedron, "_fixed": fixed}
        super().__init__(form, coordinates=hull, **attributes)

    def __repr__(self) -> str:
        return f"Composite({self.smooth!r})"

    @property
    def labels(self) -> tuple[str, ...] | None:
        return self._stated.labels

    @property
    def is_smooth(self) -> bool:
        return self.form.is_smooth and self.coordinates is None

    @property
    def lower(self) -> Array:
        return self._stated.lower.copy()

    @property
    def upper(self) -> Array:
        return self._stated.upper.copy()

    @property
    def fixed(self) -> Mask:
        return self._fixed.copy() if self.coordinates else super().fixed

    def potential(self, x: ArrayLike) -> Array:
        """V at x of shape (..., dim). It is infinite where a constraint fails by more than rounding."""
        if self._polyhedron is None:
            return super().potential(x)
        points = as_points(self, x)
        outside = self._polyhedron.violated(points.reshape(-1, self.dim)).any(axis=1).reshape(points.shape[:-1])
        return np.where(outside, np.inf, Target(self._stated).potential(self._inside(points, outside)))[()]

    def gradient(self, x: ArrayLike) -> Array:
        """The gradient of V at x of shape (..., dim), with no part from the constraints; at a kink, a subgradient."""
        return Target(self._stated).gradient(x)

    def check_feasible(self, name: str, points: Array) -> None:
        if self._polyhedron is not None:
            self._polyhedron.check_contains(name, points)

    def parameterise(self, saved: Mapping[str, NDArray]) -> Parameterisation:
        return Parameterisation(self.form, self.coordinates, self._hull_signature)

    @cached_property
    def _hull_signature(self) -> dict[str, Array]:
        """The map from the chains' coordinates, seen along a fixed direction. The whole of it may dwarf the draws."""
        hull = self.coordinates
        if not isinstance(hull, AffineMap):
            return {}
        probe = _probe(self.dim)
        # The added number makes a comparison of these absolute, since some are zero but for rounding.
        return {"hull": np.append(hull.matrix.adjoint(probe) + 4 * self.dim, abs(hull.centre[None]) @ probe)}

    @property
    def caption(self) -> str | None:
        return self.smooth.caption

    def marks(self, points: Array) -> dict[str, Array]:
        rows = self._rows_signature()
        return self.smooth.marks(points) | ({"rows": rows} if len(rows) else {})

    def mismatch(self, marks: Mapping[str, Array], potential_differs: bool) -> str | None:
        own = self._rows_signature()
        saved = marks.get("rows", np.empty(0))
        if own.shape != saved.shape or not np.allclose(own, saved, rtol=_SAME_ROWS, atol=0):
            return "its constraints differ, or are written differently"
        return self.smooth.mismatch({name: marks[name] for name in marks.keys() - {"rows"}}, potential_differs)

    def _rows_signature(self) -> Array:
        """Each row of the constraints at a fixed point, and their bounds."""
        rows = self._polyhedron
        if rows is None:
            return np.empty(0)
        return np.concatenate([rows.matrix @ _probe(self.dim), rows.lower[self.dim :], rows.upper[self.dim :]])

    def _inside(self, points: Array, outside: Any) -> Array:
        """With a feasible point in place of each that is outside, where a user's function may be undefined."""
        if not (self.form.smooth.is_callback and outside.any()):
            return points
        inner = geometry.inner_point(self.form)
        return np.where(outside[..., None], self.coordinates.leave(inner) if self.coordinates else inner, points)


class Polytope(Composite):
    """The uniform law on a bounded set that linear constraints and a box describe.

    Parameters
    ----------
    constraints : Constraint, scipy.optimize.LinearConstraint or a list of them
        As for `Composite`. With equalities, stated or implied, the law is uniform on the flat set that they leave.
    lower, upper : number or (dim,) array
    names : sequence of str, optional
        One per coordinate. By default, the names that any `Constraint` uses, in order of first appearance.

    Raises
    ------
    ValueError
        If the set is empty or unbounded. It names the rows and bounds that conflict, or the endless direction.

    Examples
    --------
    >>> from scipy.optimize import LinearConstraint
    >>> simplex = Polytope(LinearConstraint([1, 1, 1, 1], 1, 1), lower=0)
    >>> simplex.mode().round(2)  # every point is one, so this is the centre
    array([0.25, 0.25, 0.25, 0.25])
    """

    def __init__(
        self, constraints: Any, *, lower: ArrayLike = -np.inf, upper: ArrayLike = np.inf, names: Any = None
    ) -> None:
        from fastprox.targets.arguments import listed, polytope_coordinates

        parts = listed(constraints)
        dim, labels = polytope_coordinates(parts, lower, upper, names)
        flat = NormalForm(Flat(dim), labels=labels)
        super().__init__(Target(flat), lower=lower, upper=upper, constraints=parts)

    def __repr__(self) -> str:
        return f"Polytope(dim={self.dim})"


def _probe(dim: int) -> Array:
    return 2 + np.sin(np.arange(dim))


def _check_smooth(smooth: Target) -> None:
    if not check_target(smooth, "smooth").is_smooth:
        raise ValueError(
            f"smooth is a {type(smooth).__name__} that already has a penalty or a constraint; "
            "give all of them to one Composite around a smooth target."
        )
    if smooth.is_reparameterised and smooth.model is smooth:
        raise ValueError(
            f"smooth is {smooth!r}, but Composite takes only regressions with normal priors and no quantity but "
            "their coefficients, in the logistic, probit, poisson or gaussian family and without censoring. Use "
            "priors instead: laplace for an l1 term, or halfnorm for a lower bound."
        )
    if smooth.is_reparameterised:
        raise ValueError(
            f"smooth is {smooth!r}, whose chains move in other coordinates than it reports, as with a transformed or "
            "deterministic variable. Use priors in the model instead: Laplace for an l1 term, or truncated for a bound."
        )


def _check_box(lower: ArrayLike, upper: ArrayLike, dim: int, names: Any) -> tuple[Array, Array]:
    low = checks.vector("lower", checks.by_name("lower", lower, names, default=-np.inf), dim, infinite=True)
    high = checks.vector("upper", checks.by_name("upper", upper, names, default=np.inf), dim, infinite=True)
    is_empty = (low > high) | (low == np.inf) | (high == -np.inf)
    if is_empty.any():
        index = np.argmax(is_empty)
        raise ValueError(
            f"lower is {low[index]:.15g} but upper is {high[index]:.15g} at index {index} ({names[index]!r}), so the "
            "set is empty; lower must be below upper in every coordinate, or equal to it to fix that coordinate."
        )
    return low, high


def _check_penalty(l1: ArrayLike, l1_matrix: Any, dim: int, names: Any) -> tuple[Array, tuple[L1, ...]]:
    """The weights, and the penalty if it acts through a matrix."""
    if l1_matrix is None:
        weights = checks.vector("l1", checks.by_name("l1", l1, names, default=0), dim)
    else:
        from fastprox.targets.arguments import check_rows

        matrix = check_rows("l1_matrix", l1_matrix, dim, names)
        if np.ndim(l1) and np.shape(l1) != matrix.shape[:1]:
            raise ValueError(
                f"l1 has shape {np.shape(l1)} but l1_matrix has {matrix.shape[0]} rows; pass a number or one per row."
            )
        table = tables.read(l1_matrix, names)
        if table is not None and table.rows is not None:
            l1 = checks.by_name("l1", l1, tuple(map(str, table.rows)), default=0)
        weights = checks.vector("l1", l1, matrix.shape[0])
    checks.require("l1", weights, weights >= 0, "a negative weight is not convex, so pass l1 >= 0")
    if l1_matrix is None:
        return weights, ()
    rows = (weights > 0) & (np.diff(matrix.indptr) > 0)
    return weights, (L1(as_operator(matrix[rows]), np.zeros(rows.sum()), weights[rows]),) if rows.any() else ()
