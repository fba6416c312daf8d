"""What every target is."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastprox._native.density import Density
from fastprox._native.points import evaluate_points
from fastprox._native.threads import serial_blas
from fastprox._validation import checks
from fastprox._validation.checks import Array, Seed, frozen
from fastprox.targets.mode.curvature import secant_curvature, with_diagonal
from fastprox.targets.mode.search import find_mode
from fastprox.targets.terms._penalised import Penalised
from fastprox.targets.terms.coordinate import Terms

if TYPE_CHECKING:
    from fastprox.targets.gaussian import Gaussian


class Separable(NamedTuple):
    """A smooth potential that is the sum of `marginal` at (x - loc) / scale."""

    marginal: "Target"
    loc: Array
    scale: Array


class Factor(NamedTuple):
    """Independent coordinates x[coordinates] = loc + scale z, each z drawn from the 1-D `marginal`."""

    marginal: "Target"
    coordinates: NDArray[np.intp]
    loc: Array
    scale: Array


class Target(ABC):
    """A distribution proportional to exp(-V), with V convex. Targets are immutable.

    Attributes
    ----------
    dim : int
    names : tuple of str
        One per coordinate.
    convexity, smoothness : float
        Bounds alpha I <= Hessian V <= beta I. `smoothness` is None where there is none.
    lower, upper : (dim,) arrays
        The box outside which V is infinite.
    """

    dim: int
    _names: tuple[str, ...] | None = None
    _terms: Terms | None = None
    _exact_hessian = False
    _batched = False  # a user's function wants all chains at once, always in the same shape

    def _set(self, **attributes: Any) -> None:
        for value in attributes.values():
            if isinstance(value, np.ndarray):
                frozen(value)
        vars(self).update(attributes)

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"targets are immutable; build a new {type(self).__name__} to change {name}.")

    def __delattr__(self, name: str) -> None:
        self.__setattr__(name, None)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._set(**state)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(dim={self.dim})"

    @property
    def names(self) -> tuple[str, ...]:
        return self._names or tuple(f"x[{index}]" for index in range(self.dim))

    @property
    @abstractmethod
    def convexity(self) -> float: ...

    @property
    @abstractmethod
    def smoothness(self) -> float | None: ...

    @property
    def is_smooth(self) -> bool:
        """Whether it has neither an l1 term nor a box."""
        return self._terms is None

    @property
    def lower(self) -> Array:
        return np.full(self.dim, -np.inf) if self._terms is None else self._terms.lower.copy()

    @property
    def upper(self) -> Array:
        return np.full(self.dim, np.inf) if self._terms is None else self._terms.upper.copy()

    def potential(self, x: ArrayLike) -> Array:
        """V, which is minus the log density up to a constant, at x of shape (..., dim)."""
        points = self._points(x)
        value, _ = evaluate_points(self._compile(), points.reshape(-1, self.dim), True, False)
        return (value + self._constant).reshape(points.shape[:-1])[()]

    def gradient(self, x: ArrayLike) -> Array:
        """The gradient of V at x of shape (..., dim); at a kink, a subgradient."""
        points = self._points(x)
        return evaluate_points(self._compile(), points.reshape(-1, self.dim), False, True)[1].reshape(points.shape)

    def mode(self) -> Array:
        """A minimiser of V. Raises `ConvergenceError` if the target is improper."""
        return self._mode.copy()

    def as_gaussian(self) -> "Gaussian | None":
        """This target as a `Gaussian`, if it is exactly one."""
        return None

    def as_product(self) -> list[Factor] | None:
        """This target's independent coordinates, grouped by law, if it is known to be a product."""
        parts = self._separable()
        if parts is None:
            return None
        return [Factor(parts.marginal, np.arange(self.dim), parts.loc, parts.scale)]

    def exact_draws(self, count: int, rng: Seed = None) -> Array | None:
        """(count, dim) independent draws, for the targets that have a closed-form sampler."""
        gaussian = self.as_gaussian()
        return None if gaussian is None else gaussian.exact_draws(count, rng)

    @abstractmethod
    def _compile(self) -> Density:
        """V without `_constant`, with any terms folded in."""

    def _compile_for_leaps(self, step_size: float | Array) -> Density:
        """The same V, with a gradient that suits Hamiltonian leaps; their accept step allows any."""
        return self._compile()

    @property
    def _constant(self) -> float:
        return 0.0

    @property
    def _smooth(self) -> "Target":
        """The target without its `_terms`."""
        return self

    @property
    def _refuge(self) -> Array:
        """A point at which the smooth part should not overflow."""
        return np.zeros(self.dim)

    def _separable(self) -> Separable | None:
        """The smooth part as a sum over coordinates."""
        return Separable(self, np.zeros(1), np.ones(1)) if self.dim == 1 else None

    def _check_samplable(self) -> None:  # noqa: B027
        """Raise if this object may be a start but not a target."""

    def _evaluate(self, x: Array) -> tuple[Array, Array]:
        return evaluate_points(self._compile(), x, True, True)

    def _hessian(self, x: Array) -> Array:
        """The smooth part's curvature about x: a matrix, or a vector for its diagonal."""
        return secant_curvature(self, x)

    def _flat_hessian(self, x: Array, among: NDArray[np.bool_]) -> tuple[NDArray[np.bool_], Array] | None:
        """Those of the marked coordinates that have a flat prior, and their Hessian, if that is affordable."""
        return None

    def _find_mode(self, guess: Array | None = None) -> Array:
        return find_mode(self, guess)

    @cached_property
    def _mode(self) -> Array:
        self._check_samplable()
        with serial_blas():
            return frozen(self._find_mode())

    def _curvature_at(self, mode: Array) -> Array:
        """The precision of a Gaussian that resembles the target."""
        hessian = self._hessian(mode)
        if self._terms is None:
            return hessian
        return with_diagonal(hessian, self._terms.stiffness(mode, self._smooth._evaluate(mode[None])[1][0]))

    @cached_property
    def _spectrum(self) -> Array:
        """The eigenvalues of that precision."""
        with serial_blas():
            curvature = self._curvature_at(self._mode)
            values = curvature if curvature.ndim == 1 else np.linalg.eigvalsh(curvature)
        return frozen(np.maximum(values, self.convexity or 1e-32 * values.max()))

    @cached_property
    def _step_sizes(self) -> dict[str, float]:
        """Automatic step sizes that took a search, by method."""
        return {}

    def _points(self, x: ArrayLike, name: str = "x") -> Array:
        points = checks.floats(name, checks.by_name(name, x, self._names), copy=False)
        if points.shape[-1:] != (self.dim,):
            raise ValueError(
                f"{name} has shape {points.shape} but the target has dimension {self.dim}; "
                f"pass shape (..., {self.dim})."
            )
        return points


class Restricted(Target):
    """A target made of a smooth `_base` and, unless they are None, `_terms`."""

    _base: Target

    def __init__(self, base: Target, terms: Terms | None) -> None:
        self._set(
            _base=base,
            _terms=terms if terms is not None and terms.restricted.any() else None,
            dim=base.dim,
            _names=base._names,
            _batched=base._batched,
            _exact_hessian=base._exact_hessian,
        )

    @property
    def convexity(self) -> float:
        return self._base.convexity

    @property
    def smoothness(self) -> float | None:
        return self._base.smoothness if self._terms is None else None

    @property
    def _smooth(self) -> Target:
        return self._base

    @property
    def _constant(self) -> float:
        return self._base._constant

    def _compile(self) -> Density:
        smooth = self._base._compile()
        return smooth if self._terms is None else Penalised(smooth, self._terms.compile())

    def _compile_for_leaps(self, step_size: float | Array) -> Density:
        if self._terms is None:
            return self._compile()
        return Penalised(self._base._compile(), self._terms.compile(), self._terms.ramps(step_size))

    def _separable(self) -> Separable | None:
        return self._base._separable()

    def _hessian(self, x: Array) -> Array:
        return self._base._hessian(x) if self._exact_hessian else secant_curvature(self, x)

    def as_gaussian(self) -> "Gaussian | None":
        return self._base.as_gaussian() if self._terms is None else None

    def as_product(self) -> list[Factor] | None:
        parts = self._separable()
        if parts is None or self._terms is None:
            return super().as_product()
        terms = self._terms.in_terms_of(parts.loc, parts.scale)
        rows = np.column_stack([terms.l1, np.where(terms.l1 > 0, terms.kink, 0), terms.lower, terms.upper])
        kinds, kind = np.unique(rows, axis=0, return_inverse=True)
        members = np.split(np.argsort(kind, kind="stable"), np.cumsum(np.bincount(kind))[:-1])
        return [
            Factor(Restricted(parts.marginal, Terms(*row[:, None])), index, parts.loc[index], parts.scale[index])
            for row, index in zip(kinds, members, strict=True)
        ]


def check_target(target: Any, name: str = "target") -> Target:
    if not isinstance(target, Target):
        raise TypeError(f"{name} is a {type(target).__name__}; pass a Gaussian, Product, GLM, Potential or Composite.")
    target._check_samplable()
    return target
