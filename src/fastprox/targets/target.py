"""What users see of any target. `Gaussian` is here too, since any target may turn out to be one."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastprox._form.form import NormalForm
from fastprox._form.quadratic import NormalPotential
from fastprox._form.terms.coordinate import CoordinateTerms
from fastprox._native.points import evaluate_points
from fastprox._numerics.coordinates import Coordinates
from fastprox._numerics.operators import Dense, Diagonal, Operator, Sparse, operator_of
from fastprox._prepare import geometry
from fastprox._validation import checks, tables
from fastprox._validation.checks import Array, Mask, Seed, frozen
from fastprox._validation.variables import Variable


class Factor(NamedTuple):
    """Independent coordinates x[coordinates] = loc + scale z, each z drawn from the 1-D `marginal`."""

    marginal: "Target"
    coordinates: NDArray[np.intp]
    loc: Array
    scale: Array


class Parameterisation(NamedTuple):
    """The fields of `Prepared` that a target supplies."""

    form: NormalForm
    coordinates: Coordinates | None
    arrays: Mapping[str, NDArray]


class NoExactDraws(ValueError):
    def __str__(self) -> str:
        return (
            f"{self.args[0]!r} has no closed-form sampler, so it has no exact draws. Use sample(target).draws, or pass "
            "that fit itself wherever reference= is asked for."
        )


class Target:
    """A distribution proportional to exp(-V), where V is called the potential. Targets are immutable.

    Attributes
    ----------
    dim : int
    names : tuple of str
        One per coordinate.
    log_concave : bool or None
        True if V is convex by construction, False if it is known not to be, and None for your own function.
    convexity, smoothness : float
        Bounds alpha I <= Hessian V <= beta I. `smoothness` is None where there is none.
    is_smooth : bool
        It has neither a penalty nor a constraint.
    traced : bool
        It is your own function or model, and runs as a trace: in compiled code, on all threads.
    lower, upper : (dim,) arrays
        The box outside which V is infinite.
    """

    dim: int
    form: NormalForm  # V, in the reported coordinates unless there are `coordinates`
    coordinates: Coordinates | None = None  # from the form's to the reported ones
    model: Any = None  # the target that is a model of data, if this is one or restricts one
    fit_class = "Fit"  # the name of the class of its fits
    variables: tuple[Variable, ...] | None = None  # how its coordinates group, if they are more than one vector

    def __init__(self, form: NormalForm, **attributes: Any) -> None:
        self.__setstate__({"form": form, "dim": form.dim} | attributes)

    @classmethod
    def _of(cls, form: NormalForm, **attributes: Any) -> Self:
        """One of this class, for a form that is already built and checked."""
        target = cls.__new__(cls)
        Target.__init__(target, form, **attributes)
        return target

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({key: frozen(item) if isinstance(item, np.ndarray) else item for key, item in state.items()})

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"targets are immutable; build a new {type(self).__name__} to change {name}.")

    def __delattr__(self, name: str) -> None:
        self.__setattr__(name, None)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(dim={self.dim})"

    @property
    def labels(self) -> tuple[str, ...] | None:
        """The names, unless they are the default x[0], x[1], ..."""
        return self.form.labels

    @property
    def names(self) -> tuple[str, ...]:
        return self.labels or checks.default_names(self.dim)

    @property
    def log_concave(self) -> bool | None:
        return self.form.smooth.log_concave

    @property
    def convexity(self) -> float:
        return check_target(self).form.smooth.convexity

    @property
    def smoothness(self) -> float | None:
        return check_target(self).form.smoothness

    @property
    def is_smooth(self) -> bool:
        return self.form.is_smooth

    @property
    def traced(self) -> bool:
        return self.form.smooth.gradient_from == "trace"

    @property
    def lower(self) -> Array:
        return np.full(self.dim, -np.inf) if self.coordinates else self.form.lower.copy()

    @property
    def upper(self) -> Array:
        return np.full(self.dim, np.inf) if self.coordinates else self.form.upper.copy()

    @property
    def fixed(self) -> Mask:
        """The coordinates that constraints hold constant."""
        return np.zeros(self.dim, bool)

    @property
    def is_reparameterised(self) -> bool:
        # Whether chains move in other coordinates than the reported ones.
        return self.coordinates is not None

    def parameterise(self, saved: Mapping[str, NDArray]) -> Parameterisation:
        # For `prepare`. A target that fits its chains' coordinates to data does so here, or takes the saved ones.
        return Parameterisation(self.form, self.coordinates, {})

    def constants(self, mean: Array, variance: Array) -> Mask:
        # The coordinates that have no error to judge, given the moments of a fit's draws so far.
        return self.fixed

    def potential(self, x: ArrayLike) -> Array:
        """V, which is minus the log density up to a constant, at x of shape (..., dim)."""
        points = as_points(check_target(self), x)
        rows = points.reshape(-1, self.dim)
        rows = np.ascontiguousarray(self.coordinates.enter(rows)) if self.coordinates else rows
        value = evaluate_points(self.form.compile(), rows, True, False)[0]
        return (value + self.form.smooth.constant).reshape(points.shape[:-1])[()]

    def gradient(self, x: ArrayLike) -> Array:
        """The gradient of V at x of shape (..., dim); at a kink, a subgradient."""
        points = as_points(check_target(self), x)
        return evaluate_points(self.form.compile(), points.reshape(-1, self.dim), False, True)[1].reshape(points.shape)

    def check_feasible(self, name: str, points: Array) -> None:
        """Raise if any of these points, the argument `name`, breaks a linear constraint."""

    @property
    def caption(self) -> str | None:
        # A sentence that a summary adds, such as which of two labels is the success.
        return None

    @property
    def description(self) -> dict[str, Any] | None:
        # JSON values that a saved fit keeps for its own class to read. They hold no data and no code.
        return None

    def marks(self, points: Array) -> dict[str, Array]:
        # Numbers that a result saves beside V at these points, to know its target by what V there cannot show.
        return {}

    def mismatch(self, marks: Mapping[str, Array], potential_differs: bool) -> str | None:
        # What a result's marks show to be different about this target, if anything.
        return "its constraints differ" if "rows" in marks else None

    def mode(self) -> Array:
        """A minimiser of V. Raises `ConvergenceError` if the target is improper."""
        form, coordinates, _ = check_target(self).parameterise({})
        mode = geometry.mode(form)
        return coordinates.leave(mode[None])[0].clip(self.lower, self.upper) if coordinates else mode.copy()

    def as_gaussian(self) -> "Gaussian | None":
        """This target as a `Gaussian`, if it is exactly one."""
        if self.form.normal is None or self.is_reparameterised:
            return None
        return Gaussian._of(NormalForm(self.form.normal, labels=self.labels), normal=self.form.normal)

    def as_product(self) -> list[Factor] | None:
        """This target's independent coordinates, grouped by law, if it is known to be a product."""
        parts = self.form.separable
        if parts is None or self.is_reparameterised:
            return None
        if self.form.terms is None:
            return [Factor(Target(NormalForm(parts.marginal)), np.arange(self.dim), parts.loc, parts.scale)]
        terms = self.form.terms.in_terms_of(parts.loc, parts.scale)
        rows = np.column_stack([terms.l1, np.where(terms.l1 > 0, terms.kink, 0), terms.lower, terms.upper])
        kinds, kind = np.unique(rows, axis=0, return_inverse=True)
        members = np.split(np.argsort(kind, kind="stable"), np.cumsum(np.bincount(kind))[:-1])
        marginals = [Target(NormalForm(parts.marginal, CoordinateTerms(*row[:, None]))) for row in kinds]
        return [Factor(law, at, parts.loc[at], parts.scale[at]) for law, at in zip(marginals, members, strict=True)]

    def exact_draws(self, count: int, rng: Seed = None) -> Array:
        """(count, dim) independent draws of a normal law, a `Radial`, or a `Product` of a named or normal marginal.

        Any other target has no closed-form sampler, and raises `ValueError`.
        """
        if self.form.normal is None:
            raise NoExactDraws(self)
        draws = self.form.normal.draws(checks.count("count", count), checks.generator(rng))
        return self.coordinates.leave(draws) if self.coordinates else draws


class Gaussian(Target):
    """The normal distribution N(mean, cov).

    Parameters
    ----------
    mean : (dim,) array
        If it is labelled, or else if the matrix is, the labels become `names`.
    cov, precision : number, (dim,) array or (dim, dim) array
        Give at most one; the default is the identity. A vector is a diagonal. A `cov` with zero
        variances is allowed as the start of a run, and refused as a target. A SciPy sparse `precision` stays sparse.

    Attributes
    ----------
    mean : (dim,) array
    variances : (dim,) array
        The eigenvalues of the covariance.
    axes : (dim, dim) array or None
        Its eigenvectors, as columns; None if it is diagonal.

    Examples
    --------
    >>> Gaussian([0, 0], [1, 4]).gradient([1, 1])
    array([1.  , 0.25])
    """

    normal: NormalPotential

    def __init__(self, mean: ArrayLike, cov: ArrayLike | None = None, *, precision: ArrayLike | None = None):
        centre = checks.finite("mean", checks.floats("mean", mean))
        if centre.ndim != 1 or not centre.size:
            raise ValueError(f"mean has shape {centre.shape}; pass a vector with one entry per coordinate.")
        if cov is not None and precision is not None:
            raise ValueError("cov and precision were both given; pass only one.")
        name, given = ("precision", precision) if precision is not None else ("cov", 1 if cov is None else cov)
        labels = checks.names_of(mean, given)
        normal = NormalPotential.of(centre, _symmetric(name, given, len(centre), labels), name)
        super().__init__(NormalForm(normal, labels=labels and checks.labels(labels, len(centre))), normal=normal)

    @property
    def mean(self) -> Array:
        return frozen(self.normal.centre)

    @property
    def variances(self) -> Array:
        return frozen(self.normal.eigen[0])

    @property
    def axes(self) -> Array | None:
        return self.normal.eigen[1]

    def as_gaussian(self) -> "Gaussian":
        return self

    def exact_draws(self, count: int, rng: Seed = None) -> Array:
        return self.normal.draws(checks.count("count", count), checks.generator(rng))


def check_target(target: Any, name: str = "target") -> Target:
    if not isinstance(target, Target):
        raise TypeError(f"{name} is a {type(target).__name__}; pass a target, such as a Gaussian, GLM or Potential.")
    if isinstance(target, Gaussian) and target.normal.is_singular:
        raise ValueError(
            "cov is singular, not positive definite, so this Gaussian has no density. It can be a start; "
            "as a target, every variance must be positive."
        )
    return target


def as_points(target: Target, x: ArrayLike, name: str = "x") -> Array:
    """Checked points of shape (..., dim), with any labelled columns in the target's order."""
    points = checks.floats(name, checks.by_name(name, x, target.labels), copy=False)
    dim = target.dim
    if points.shape[-1:] != (dim,):
        raise ValueError(
            f"{name} has shape {points.shape} but the target has dimension {dim}; pass shape (..., {dim})."
        )
    return points


def _symmetric(name: str, value: Any, dim: int, names: tuple[str, ...] | None) -> Operator:
    """The user's covariance or precision, checked, and with any labelled axes in the order of `names`."""
    is_sparse = hasattr(value, "tocsr")
    matrix = value if is_sparse else checks.finite(name, _aligned(name, value, names))
    if matrix.shape != (dim, dim) and (is_sparse or matrix.shape not in ((), (dim,))):
        raise ValueError(
            f"{name} has shape {matrix.shape} but mean has {dim} entries; "
            f"pass shape ({dim}, {dim}), or a diagonal as a number or a dense array of shape ({dim},)."
        )
    if matrix.ndim < 2:
        return Diagonal(np.broadcast_to(matrix, dim).copy())
    if is_sparse:
        from fastprox.targets.arguments import check_rows

        matrix = check_rows(name, matrix, dim, None)
    # Entries may differ by the rounding of single precision, beside the diagonal entries of their row and column.
    unit = np.sqrt(abs(matrix.diagonal()))
    gaps = matrix - matrix.T
    rows, columns = gaps.nonzero()
    is_uneven = len(rows) and abs(gaps[rows, columns]) > 1e-6 * unit[rows] * unit[columns]
    if np.any(is_uneven):
        i = rows[is_uneven][0]
        j = columns[is_uneven][0]
        raise ValueError(
            f"{name} is {matrix[i, j]:g} in row {i}, column {j}, but {matrix[j, i]:g} across the diagonal; "
            "it must be symmetric."
        )
    spread = operator_of((matrix + matrix.T) / 2 if len(rows) else matrix).simplified()
    if name == "cov" and isinstance(spread, Sparse):  # its inverse, which is what a chain uses, is dense
        checks.fits_in_memory("the inverse of cov", 6.0 * dim**2, "pass a sparse precision")
        return Dense(spread.toarray())
    return spread


def _aligned(name: str, value: Any, names: tuple[str, ...] | None) -> Array:
    """Both axes of a labelled matrix in the order of `names`."""
    value = checks.by_name(name, value, names)
    array = checks.floats(name, value)
    rows = getattr(value, "rows", None)
    if array.ndim == 2 and rows is not None:
        return checks.floats(name, checks.by_name(name, tables.Labelled(rows, array), names).columns)
    return array
