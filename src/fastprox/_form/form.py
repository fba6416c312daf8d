"""The one form that every target is held in, and the only view of a target that samplers have."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, wraps
from typing import Any, TypeVar

import numpy as np

from fastprox._form.quadratic import NormalPotential
from fastprox._form.smooth import Mapped, Parts, Separable, Smooth, Surrogate
from fastprox._form.terms._penalised import Penalised
from fastprox._form.terms.coordinate import CoordinateTerms
from fastprox._form.terms.linear import Bounds, Term
from fastprox._native.density import Density, Terms
from fastprox._native.points import evaluate_points
from fastprox._native.threads import serial_blas
from fastprox._numerics.coordinates import AffineMap
from fastprox._numerics.operators import Operator
from fastprox._validation.checks import Array, Mask, default_names

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class NormalForm:
    """V = smooth + terms + penalties + constraints.

    `terms` is an l1 term and a box on the coordinates themselves, which a kernel can draw from exactly. The
    penalties and constraints act through a matrix, so most kernels see them only as part of V.
    """

    smooth: Smooth
    terms: CoordinateTerms | None = None
    penalties: tuple[Term, ...] = ()
    constraints: tuple[Bounds, ...] = ()
    labels: tuple[str, ...] | None = None
    interior: Array | None = None  # strictly inside the constraints that the user stated, and the box
    own_oracle: Any = None  # another package's, which holds for this very V
    origin: "tuple[NormalForm, AffineMap] | None" = None  # the form and the map that `mapped` made this one from

    def __post_init__(self) -> None:
        if self.terms is not None and not self.terms.restricted.any():
            object.__setattr__(self, "terms", None)

    @property
    def dim(self) -> int:
        return self.smooth.dim

    @property
    def names(self) -> tuple[str, ...]:
        return self.labels or default_names(self.dim)

    @property
    def lower(self) -> Array:
        return np.full(self.dim, -np.inf) if self.terms is None else self.terms.lower

    @property
    def upper(self) -> Array:
        return np.full(self.dim, np.inf) if self.terms is None else self.terms.upper

    @property
    def restricted(self) -> Mask:
        """The coordinates that have an l1 term or a bound."""
        return np.zeros(self.dim, bool) if self.terms is None else self.terms.restricted

    @property
    def matrix_terms(self) -> tuple[Term, ...]:
        return (*self.penalties, *self.constraints)

    @property
    def is_smooth(self) -> bool:
        return self.terms is None and not self.matrix_terms

    @property
    def has_walls(self) -> bool:
        return bool(self.constraints or (self.terms is not None and self.terms.bounded.any()))

    @property
    def has_curved_penalty(self) -> bool:
        return not all(penalty.is_piecewise_linear for penalty in self.penalties)

    @property
    def smoothness(self) -> float | None:
        return self.smooth.smoothness if self.is_smooth else None

    @property
    def parts(self) -> Parts | None:
        return self.smooth.parts()

    @cached_property
    def normal(self) -> NormalPotential | None:
        """The whole target as a normal law, if it is one."""
        return self.smooth.as_normal() if self.is_smooth else None

    @property
    def separable(self) -> Separable | None:
        """All of V but `terms`, as a sum over coordinates."""
        return None if self.matrix_terms else self.smooth.separable()

    def known_mode(self) -> Array | None:
        """The mode, for a subclass that needs no search in `dim` dimensions. It may raise if V is improper."""
        return None

    def known_curvature(self) -> Operator | None:
        """The precision of a normal law that resembles the target, for a subclass that need not measure it."""
        return None

    def mapped(self, map: AffineMap) -> "NormalForm":
        """V as a function of the map's inner coordinates. `terms` stay such if the map does not mix them."""
        penalties = [penalty.mapped(map) for penalty in self.penalties]
        constraints = [bounds.mapped(map) for bounds in self.constraints]
        terms = None
        if self.terms is not None:
            diagonal = map.matrix.diagonal_in(self.terms.restricted)
            if diagonal is None:
                penalties += self.terms.as_penalties(map)
                constraints += self.terms.as_constraints(map)
            else:
                terms = self.terms.in_terms_of(map.centre, diagonal)
        return NormalForm(self.smooth.mapped(map), terms, tuple(penalties), tuple(constraints), origin=(self, map))

    def require_piecewise_linear(self, subject: str, cure: str) -> None:
        """For whatever takes `RowTerms` to be the penalties themselves."""
        for penalty in self.penalties:
            if not penalty.is_piecewise_linear:
                raise ValueError(
                    f"{subject} needs penalties that are piecewise linear, and {type(penalty).__name__} is not. {cure}"
                )

    @cached_property
    def surrogate(self) -> Surrogate | None:
        smooth = self.smooth
        with serial_blas():
            return smooth.inner.surrogate(smooth.map) if isinstance(smooth, Mapped) else smooth.surrogate(None)

    def compile_terms(self) -> Terms | None:
        return None if self.terms is None else self.terms.compile()

    def compile(self, *, terms: bool = True, leap_size: float | None = None, guided: bool = False) -> Density:
        """V without its constant, and with or without `terms`.

        With a `leap_size`, or `guided` by the surrogate, the gradient only suits steering Hamiltonian leaps.
        """
        density = self.smooth.compile()
        if guided and self.surrogate is not None:
            density = self.surrogate.steering(density)
        for term in self.matrix_terms:
            density = term.added_to(density, leap_size)
        if self.terms is None or not terms:
            return density
        return Penalised(density, self.terms.compile(), None if leap_size is None else self.terms.ramps(leap_size))

    def evaluate(self, x: Array, *, terms: bool = True) -> tuple[Array, Array]:
        """V and its gradient at the rows of x."""
        return evaluate_points(self.compile(terms=terms), x, True, True)

    def values(self, x: Array) -> Array:
        """V at the rows of x, with NaN read as outside its domain."""
        with np.errstate(all="ignore"):
            values = evaluate_points(self.compile(), x, True, False)[0]
        return np.where(np.isnan(values), np.inf, values)

    def is_finite_at(self, x: Array) -> Mask:
        return np.isfinite(self.values(x))

    def reflected(self, x: Array) -> Array:
        """Points outside the box, mirrored into it."""
        if self.terms is None:
            return np.array(x)
        with np.errstate(invalid="ignore"):
            x = np.where(x < self.lower, 2 * self.lower - x, np.where(x > self.upper, 2 * self.upper - x, x))
        return np.clip(x, self.lower, self.upper)


def memoised(function: Callable[[NormalForm], T]) -> Callable[[NormalForm], T]:
    """For a costly function of a form alone, which short runs on one target would otherwise compute again and again.

    As with `cached_property`, the value lives as long as the form, and goes with it to an executor's workers.
    """
    key = f"{function.__module__}.{function.__qualname__}"

    @wraps(function)
    def remembering(form: NormalForm) -> T:
        if key not in vars(form):
            vars(form)[key] = function(form)
        return vars(form)[key]

    return remembering
