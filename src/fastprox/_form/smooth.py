"""The differentiable part of a potential, and the wrappers that keep it one."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, Self, TypeAlias

import numpy as np

from fastprox._form._affine import Affine
from fastprox._form._confined import Confined
from fastprox._form._link import Link
from fastprox._form._remainder import Remainder
from fastprox._form.cures import BUILT_IN
from fastprox._form.terms._guarded import Guarded
from fastprox._form.terms.coordinate import CoordinateTerms
from fastprox._form.terms.linear import Bounds
from fastprox._native.density import Density
from fastprox._numerics.coordinates import AffineMap, Subspace
from fastprox._numerics.operators import Operator
from fastprox._validation.checks import Array, Mask


class Separable(NamedTuple):
    """The sum over coordinates of the one-dimensional `marginal` at (x - loc) / scale."""

    marginal: "Smooth"
    loc: Array
    scale: Array


class RowLikelihood(Protocol):
    """A sum over rows of convex functions, each of its row's linear predictor: a product X x, plus the `offset`."""

    @property
    def offset(self) -> Array | None: ...

    @property
    def weight(self) -> Array:
        """Each row's function is proportional to this."""

    @property
    def is_quadratic(self) -> bool:
        """Each function is its weight times half its predictor's square."""

    @property
    def curvature_bound(self) -> float | None:
        """The most that a row's second derivative can be, per unit of weight."""

    def curvature(self, product: Array) -> Array:
        """Each row's second derivative, given X x of shape (..., rows)."""

    def shifted(self, offset: Array) -> Self: ...

    def take(self, index: Any) -> Self: ...

    def link(self) -> Link: ...


class Parts(NamedTuple):
    """slope . r + r^T precision r / 2 at r = x - centre, plus any `likelihood` at `design` x."""

    centre: Array
    precision: Operator
    slope: Array | None = None
    design: Operator | None = None
    likelihood: RowLikelihood | None = None

    def gradient(self, x: Array) -> Array:
        """Of the quadratic part."""
        return self.precision.apply(x - self.centre) + (0 if self.slope is None else self.slope)

    def mapped(self, map: AffineMap) -> "Parts":
        """The same function of the map's inner coordinates, up to a constant."""
        slope = map.matrix.adjoint(self.gradient(map.centre))
        parts = Parts(np.zeros(map.matrix.shape[1]), self.precision.congruent(map.matrix), slope)
        if self.design is None or self.likelihood is None:
            return parts
        likelihood = self.likelihood.shifted(self.design.apply(map.centre))
        return parts._replace(design=self.design.after(map.matrix), likelihood=likelihood)


class Surrogate(Protocol):
    """A cheap stand-in for a gradient."""

    def steering(self, density: Density) -> Density:
        """`density`, with this gradient in place of its own."""

    def rounded(self, exact: Density) -> tuple[Density, Remainder | None]:
        """The same with a cheaper value too, if there is one, and then the test that keeps the accept step exact."""


class Expansion(Protocol):
    """V as a cheap `stand_in`, plus a remainder that an accept step can test on a few random rows."""

    @property
    def map(self) -> AffineMap:
        """From the stand-in's coordinates, in which the target is near N(0, I), to V's."""

    @property
    def stand_in(self) -> "Smooth": ...

    @property
    def radius(self) -> float:
        """Beyond this distance from the stand-in's origin, the accept step reads every row."""

    def pays(self) -> bool:
        """Whether a move is much cheaper than one on V."""

    def split(self, map: AffineMap, exact: Density) -> "tuple[Smooth, Remainder]":
        """The stand-in and the remainder in the inner coordinates of `map`, in which V is `exact`."""


# Given y, a guess at the mode of x given y, and a seed: an exact draw of that x, or None if it gave up.
FarOracle: TypeAlias = Callable[[Array, Array, int], Array | None]


class Shortcuts(Protocol):
    """What a V whose `parts` have a likelihood offers to warm-up and the samplers. None changes the law sampled."""

    def with_parts(self, parts: Parts) -> "Smooth":
        """The V of the same kind that has these parts, and so has shortcuts too."""

    def subspace(self, kept: Mask) -> "tuple[Subspace, Smooth, Mask] | None":
        """A subspace across which V is a standard normal's, V along it, and the coordinates that are its first axes.

        Those include every coordinate marked in `kept`.
        """

    def rough_mode(self) -> Array | None:
        """A point near the minimiser, if one costs much less than the search for that."""

    def may_subsample(self) -> bool:
        """Whether an expansion is likely to pay. This costs far less than making one."""

    def expansion(self, laplace_map: Callable[[], AffineMap]) -> Expansion | None:
        """`laplace_map` searches for the mode and whitens V there. It is called only if nothing cheaper will do."""

    def far_oracle(self, terms: CoordinateTerms | None, step_size: float) -> FarOracle | None:
        """The proximal oracle of V plus `terms`, for points at which rejection from a tangent plane fails."""


class Smooth(ABC):
    """A differentiable V. A subclass needs `dim` and `compile`; all else is what it knows that saves work.

    Attributes
    ----------
    convexity, smoothness, log_concave
        As for `Target`.
    constant : float
        What the compiled V falls short of the reported one by.
    has_hessian : bool
        `hessian` works. Otherwise curvature is measured from gradients.
    is_whitened : bool
        Its own coordinates leave no direction far softer than the rest, so warm-up need not look for one.
    is_callback : bool
        It is the user's own code: its cost is unknown, and its gradient may be wrong.
    gradient_from : {"code", "trace", "differences"}
        Differences are good enough only to steer a move that has an accept step.
    batched : bool
        That code wants all chains at once, always in the same shape.
    cures : Cures
        Advice for the user if it is improper, or chains fail on it.
    """

    dim: int
    convexity: float = 0.0
    smoothness: float | None = None
    log_concave: bool | None = True
    constant: float = 0.0
    has_hessian = False
    is_whitened = False
    is_callback = False
    batched = False
    gradient_from = "code"
    cures = BUILT_IN

    @abstractmethod
    def compile(self) -> Density: ...

    def hessian(self, x: Array) -> Operator:
        """The Hessian at x, or its diagonal where the whole would cost too much."""
        raise NotImplementedError

    def mapped(self, map: AffineMap) -> "Smooth":
        """V as a function of the map's inner coordinates."""
        return Mapped(self, map)

    def as_normal(self) -> Any:
        """An equal `NormalPotential`, up to a constant, or None."""
        return None

    def parts(self) -> Parts | None:
        return None

    def surrogate(self, map: AffineMap | None) -> Surrogate | None:
        """For the inner coordinates of `map`, or else its own, in which the target must be near N(0, I)."""
        return None

    def shortcuts(self) -> Shortcuts | None:
        return None

    def separable(self) -> Separable | None:
        return Separable(self, np.zeros(1), np.ones(1)) if self.dim == 1 else None

    def far_points(self, count: int, rng: np.random.Generator) -> Array | None:
        """At least `count` points from which chains would find any other mode, for a V that may have one."""
        return None

    def fallback_start(self) -> Array | None:
        """A point at which V does not overflow, for a V that may do so."""
        return None


class Wrapper(Smooth):
    """A smooth part that is built on `inner`, and by default shares what is known of it."""

    def __init__(self, inner: Smooth) -> None:
        self.inner = inner
        self.dim = inner.dim
        self.log_concave = inner.log_concave
        self.constant = inner.constant
        self.is_callback = inner.is_callback
        self.gradient_from = inner.gradient_from
        self.batched = inner.batched
        self.cures = inner.cures

    def stretch(self) -> tuple[float, float]:
        """The least and the most that `inner`'s argument moves per unit of this one's."""
        return 1.0, 1.0

    @property
    def convexity(self) -> float:  # type: ignore[override]
        return self.inner.convexity and self.inner.convexity * self.stretch()[0] ** 2

    @property
    def smoothness(self) -> float | None:  # type: ignore[override]
        return self.inner.smoothness and self.inner.smoothness * self.stretch()[1] ** 2


class Mapped(Wrapper):
    """V(centre + A u), for a V that cannot absorb the map."""

    def __init__(self, inner: Smooth, map: AffineMap) -> None:
        super().__init__(inner)
        self.map = map
        self.dim = map.matrix.shape[1]

    def stretch(self) -> tuple[float, float]:
        return self.map.matrix.singular_range

    def compile(self) -> Density:
        return Affine(self.inner.compile(), self.map.matrix.compile(self.map.centre))

    def as_normal(self) -> Any:
        normal = self.inner.as_normal() if self.dim == self.inner.dim else None
        return normal and normal.mapped_normal(self.map)

    def separable(self) -> Separable | None:
        parts = self.inner.separable() if self.map.matrix.is_diagonal else None
        if parts is None:
            return super().separable()
        return Separable(parts.marginal, self.map.enter(parts.loc), self.map.matrix.solve(parts.scale))


class InBox(Wrapper):
    """A user's V that is called only strictly inside a box, since it may be undefined on a wall."""

    def __init__(self, inner: Smooth, lower: Array, upper: Array) -> None:
        super().__init__(inner)
        # Beside a wall at zero, the margin keeps the square of a barrier's slope finite.
        self.lower = np.nextafter(lower, upper) + 1e-100
        self.upper = np.nextafter(upper, lower) - 1e-100
        self.slack = 1e-12 * (1 + np.maximum(*np.nan_to_num([abs(lower), abs(upper)], posinf=0)))

    def compile(self) -> Density:
        return Confined(self.inner.compile(), self.lower, self.upper, self.slack)

    def separable(self) -> Separable | None:
        return super().separable() or self.inner.separable()

    def fallback_start(self) -> Array | None:
        return self.inner.fallback_start()


class InPolyhedron(Wrapper):
    """A user's V that is called only strictly inside `walls`, since it may be undefined elsewhere."""

    def __init__(self, inner: Smooth, walls: Bounds, interior: Array) -> None:
        super().__init__(inner)
        self.walls = walls
        self.interior = interior

    def compile(self) -> Density:
        rows = self.walls.matrix.compile(self.walls.offset)
        return Guarded(self.inner.compile(), rows, self.walls.lower, self.walls.upper, self.interior)
