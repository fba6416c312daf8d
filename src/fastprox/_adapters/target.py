"""A target from a probabilistic program: chains move on its unconstrained vector, and report its named variables."""

import math
import warnings
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from fastprox._form._affine import Affine
from fastprox._form.cures import PROGRAM
from fastprox._form.form import NormalForm
from fastprox._form.smooth import Mapped, Smooth
from fastprox._native import readout
from fastprox._native.density import Density
from fastprox._native.linear import Linear
from fastprox._numerics.coordinates import AffineMap, Coordinates
from fastprox._numerics.operators import Diagonal
from fastprox._tracing._interpreter import TracedReadout
from fastprox._tracing.array import GRAPH, Traced, traced
from fastprox._tracing.errors import OversizedTraceError, UntraceableError, for_library
from fastprox._tracing.program import Program
from fastprox._tracing.trace import agrees, tracing
from fastprox._validation import checks
from fastprox._validation.checks import Array, Mask
from fastprox._validation.variables import Axis, Variable
from fastprox.targets.potential import Callback
from fastprox.targets.target import Target

BATCH = 32  # points in one call of a program: the default number of chains
_JITTER = 2  # half the width of the box in which first points are tried, as in Stan
# Deterministic variables are stored with every draw, so in all they may have only so many entries.
_DETERMINISTIC_ENTRIES = 200
_DETERMINISTIC_PER_FREE = 4
_ROUNDING = 1e-13  # the relative error in a computed constant, such as the diagonal of a correlation matrix
# An entry that seems constant at the first points is tried again at these multiples of their distance.
_REACHES = (10, 1e2, 1e4, 1e6)
# Traces are checked this far from the initial point: near it, where V is surely finite, and as far as chains start.
_CHECKED_AT = (0.1, 0.5, _JITTER)
_AGREEMENT = 1e-7  # of a reported variable and its trace; an ill-conditioned factorisation can lose half the digits
_DISAGREES = "Its trace disagrees with the library's own value. Please report this model as a bug in fastprox."


class Site(NamedTuple):
    """A named array in a model."""

    name: str
    axes: tuple[Axis, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(axis.labels) for axis in self.axes)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def site(name: str, shape: Sequence[int], dimensions: dict[int, Axis]) -> Site:
    """A site of this shape. An axis with no entry of the right length in `dimensions` gets ArviZ's default."""
    defaults = [Axis(f"{name}_dim_{at}", tuple(range(length))) for at, length in enumerate(shape)]
    axes = [dimensions.get(at, default) for at, default in enumerate(defaults)]
    fitting = [a if len(a.labels) == len(b.labels) else b for a, b in zip(axes, defaults, strict=True)]
    return Site(name, tuple(fitting))


class Model(Callback):
    """Minus a model's log density on its unconstrained vector u, with the Jacobian. Points are rows.

    A subclass supplies the abstract methods, which all measure u from zero.

    Attributes
    ----------
    free, deterministic : list of Site
        What `constrain` gives, flattened and in this order.
    too_large : list of str
        The names of the model's other deterministic variables.
    initial : (dim,) array
        The model's own idea of a typical u.
    origin : (dim,) array
        The point of the model's own vector from which u is measured.
    is_transformed : bool
        Whether the free variables differ from u.
    potential, reported : Program or None
        The checked traces of V and of `constrain`. The library's own code stands in for one that is missing.
    cost : str
        A sentence on what the user loses if V has no trace.
    error : float
        The relative error of the library's own approximations.
    """

    free: list[Site]
    deterministic: list[Site]
    too_large: list[str]
    is_transformed: bool
    potential: Program | None = None
    reported: Program | None = None
    cost: str
    error = 0.0
    cures = PROGRAM

    def __init__(self, initial: Array) -> None:
        if not len(initial):
            raise empty_error()
        super().__init__(len(initial), 0, None)
        self.initial = initial
        self.origin = np.zeros(len(initial))

    def __getstate__(self) -> dict[str, Any]:
        """Private attributes are compiled functions, which each process makes again."""
        return {key: value for key, value in vars(self).items() if not key.startswith("_")}

    @property
    def free_size(self) -> int:
        return sum(each.size for each in self.free)

    @abstractmethod
    def lower_potential(self, u: Traced) -> Any:
        """V at a traced point. It calls `refuse` with the operation and the cure, where it meets one that it lacks."""

    @abstractmethod
    def lower_reported(self, u: Traced) -> Any:
        """The vector of the free and the deterministic variables at a traced point."""

    @abstractmethod
    def library_potential(self, point: Array) -> float:
        """V by the library's own code. It is called at only a few points, so it should not be compiled."""

    @abstractmethod
    def library_density(self) -> Density:
        """V and its gradient by the library's own code."""

    @abstractmethod
    def library_constrain(self, u: Array) -> Array:
        """The reported variables by the library's own code."""

    @abstractmethod
    def library_unconstrain(self, x: Array) -> Array:
        """The points u for rows x that hold the free variables alone."""

    @abstractmethod
    def library_reported(self, points: Array) -> Array:
        """As `library_constrain`, for the few points of the check."""

    def check_gradient(self, program: Program, points: Array) -> None:
        """Raise `UntraceableError` if the library has a rule for a derivative that the trace does not follow."""

    def trace(self) -> None:
        """Keep the traces that agree with the library, and warn once if either is missing."""
        rng = np.random.default_rng(0)
        points = self.initial + rng.uniform(-1, 1, (len(_CHECKED_AT), self.dim)) * np.array(_CHECKED_AT)[:, None]
        problems = []
        try:
            self.potential = self._traced_potential(points)
            self.gradient_from = "trace"
            self.batched = False
        except (UntraceableError, OversizedTraceError) as error:
            problems.append(f"model cannot be traced. {for_library(error)} {self.cost}")
        try:
            self.reported = self._traced_reported(points)
        except (UntraceableError, OversizedTraceError) as error:
            cost = "Python will be called to record each draw, which can take longer than making it."
            problems.append(f"model's reported variables cannot be traced. {for_library(error)} {cost}")
        if problems:
            warnings.warn(problems[0], stacklevel=4)

    def _traced_potential(self, points: Array) -> Program:
        with tracing(self.dim) as u:
            program = Program.of_model(traced(self.lower_potential(u)).node())
        if not self.agrees_with(program, points):
            raise UntraceableError(_DISAGREES)
        self.check_gradient(program, points)
        return program

    def agrees_with(self, program: Program, points: Array) -> bool:
        """Whether the program's V is the library's at these points."""
        return agrees(program, self.library_potential, points, self.initial, self.error)

    def _traced_reported(self, points: Array) -> Program:
        with tracing(self.dim) as u:
            program = Program.of(GRAPH.get(), traced(self.lower_reported(u)).slots.reshape(-1))
        with np.errstate(all="ignore"):
            theirs = self.library_reported(points)
            ours = program.routine(0)(points)
            allowed = _AGREEMENT + self.error
            # Where the library overflows, the trace may have a form that does not.
            if (np.isfinite(theirs) & ~np.isclose(ours, theirs, rtol=allowed, atol=allowed)).any():
                raise UntraceableError(_DISAGREES)
        return program

    def compile(self) -> Density:
        density = self.library_density() if self.potential is None else self.potential.density
        return Affine(density, self.shift()) if self.origin.any() else density

    def mapped(self, map: AffineMap) -> Smooth:
        """The map takes over the origin, which then costs nothing."""
        return Mapped(self.shifted(np.zeros(self.dim)), AffineMap(self.origin + map.centre, map.matrix))

    def shift(self) -> Linear:
        """The compiled map that adds the origin."""
        return Diagonal(np.ones(self.dim)).compile(self.origin)

    def constrain(self, u: Array) -> Array:
        constrain = self.library_constrain if self.reported is None else self.reported.routine(0)
        return constrain(np.ascontiguousarray(u + self.origin))

    def unconstrain(self, x: Array) -> Array:
        return self.library_unconstrain(x) - self.origin

    def report(self, deterministic: Sequence[Site]) -> None:
        """Choose the deterministic variables to report, smallest first, until their allowance of entries is spent."""
        allowance = max(_DETERMINISTIC_ENTRIES, _DETERMINISTIC_PER_FREE * self.free_size)
        by_size = sorted(deterministic, key=lambda each: each.size)
        totals = np.cumsum([each.size for each in by_size])
        self.too_large = [each.name for each, total in zip(by_size, totals, strict=True) if total > allowance]
        self.deterministic = [each for each in deterministic if each.size and each.name not in self.too_large]

    def shifted(self, origin: Array) -> Self:
        """The same model, traces and compiled functions, with u measured from `origin`."""
        shifted = object.__new__(type(self))
        vars(shifted).update(vars(self), origin=origin.copy())
        return shifted


@dataclass(frozen=True, eq=False)
class Constrained(Coordinates):
    """x is the `columns` of what the model's `constrain` gives."""

    model: Model
    columns: Mask

    def enter(self, x: Array) -> Array:
        with np.errstate(all="ignore"):
            return self.model.unconstrain(x[:, : self.model.free_size])

    def leave(self, u: Array) -> Array:
        return np.ascontiguousarray(self.model.constrain(u)[:, self.columns])

    def readout(self) -> readout.Readout:
        program = self.model.reported
        if program is None:
            return readout.Called(self.leave, self.model.dim, int(self.columns.sum()))
        kept = replace(program, outputs=(program.outputs[0][self.columns],))
        return readout.Chained(readout.Mapped(self.model.shift()), TracedReadout(kept.routine(0)))


class ModelTarget(Target):
    """What `from_pymc` and `from_numpyro` return."""

    _names: tuple[str, ...]
    _free: int  # the entries of the unobserved variables, which come first
    _fixed: Mask
    _is_plain: bool  # it reports the model's own vector, though chains may measure that from another origin

    def __init__(self, model: Model) -> None:
        model.trace()
        is_plain = not model.is_transformed and not model.deterministic
        points = _finite_points(model, prefers_zero=is_plain)
        sites = [*model.free, *model.deterministic]
        reported = model.constrain(points)
        # A deterministic variable that is not finite somewhere in the support could never be judged converged.
        finite = [np.isfinite(part).all() for part in _by_site(reported, sites)]
        is_kept = [each.size > 0 and (each in model.free or ok) for each, ok in zip(sites, finite, strict=True)]
        undefined = [each.name for each, kept in zip(sites, is_kept, strict=True) if each.size and not kept]
        _warn_of_omission(model.too_large, "would take too much room beside the unobserved variables")
        _warn_of_omission(undefined, "are not finite at some trial points")
        columns = np.repeat(np.array(is_kept, bool), [each.size for each in sites])
        variables: list[Variable] = []
        for each in (each for each, kept in zip(sites, is_kept, strict=True) if kept):
            variables.append(Variable(each.name, variables[-1].places.stop if variables else 0, each.axes))
        names = checks.labels([name for variable in variables for name in variable.names], int(columns.sum()))
        attributes = {"variables": tuple(variables), "_names": names, "dim": len(names), "_free": model.free_size}
        attributes["_is_plain"] = is_plain
        attributes["_fixed"] = _constant_by_construction(model, points, reported)[columns]
        if is_plain and not points[0].any():
            super().__init__(model.form(names), **attributes)
        else:
            model = model.shifted(points[0])
            super().__init__(NormalForm(model), coordinates=Constrained(model, columns), **attributes)

    def __repr__(self) -> str:
        return f"Target({', '.join(variable.name for variable in self.variables or ())}; dim={self.dim})"

    @property
    def labels(self) -> tuple[str, ...]:
        return self._names

    @property
    def log_concave(self) -> bool | None:
        return super().log_concave if self._is_plain else False

    @property
    def fixed(self) -> Mask:
        return self._fixed.copy()

    def constants(self, mean: Array, variance: Array) -> Mask:
        """The entries that did not vary in a run and need not have, such as the indicator of a rare event."""
        is_derived = np.arange(self.dim) >= self._free
        return (self._fixed | is_derived) & (np.sqrt(variance) <= _ROUNDING * abs(mean))

    def gradient(self, x: ArrayLike) -> Array:
        if self.coordinates:
            raise ValueError("This target has no gradient in its reported variables; take it from the model itself.")
        return super().gradient(x)

    def check_feasible(self, name: str, points: Array) -> None:
        if self.coordinates:
            again = self.coordinates.leave(self.coordinates.enter(np.atleast_2d(points))).reshape(points.shape)
            is_inside = np.isclose(again, points, rtol=1e-6, atol=1e-9) | (np.arange(self.dim) >= self._free)
            checks.require(name, points, is_inside, "that is outside its variable's support")


def _finite_points(model: Model, prefers_zero: bool) -> Array:
    """Points at which the density and its gradient are finite. The search for the mode begins at the first."""
    points = model.initial + np.random.default_rng(0).uniform(-_JITTER, _JITTER, (BATCH, model.dim))
    points[:2] = model.initial
    if prefers_zero:
        points[0] *= 0
    with np.errstate(all="ignore"):
        value, gradient = NormalForm(model).evaluate(points)
    is_finite = np.isfinite(value) & np.isfinite(gradient).all(axis=1)
    if not is_finite.any():
        raise ValueError(
            "model has no finite log density and gradient at its initial point or near it. Check that the data "
            "hold no NaN, and lie in the support of their distribution."
        )
    return points[is_finite]


def _by_site(reported: Array, sites: Sequence[Site]) -> list[Array]:
    return np.split(reported, np.cumsum([each.size for each in sites])[:-1], axis=1)


def _constant_by_construction(model: Model, points: Array, reported: Array) -> Mask:
    """The entries that cannot vary, such as a Cholesky factor's zeros. `reported` is the model's at `points`.

    An indicator can look constant in any number of trials, so a deterministic variable counts only if another of its
    entries varies smoothly.
    """
    first = reported[0]
    is_constant = np.isclose(reported, first, rtol=_ROUNDING, atol=0).all(axis=0)
    sites = [*model.free, *model.deterministic]
    varies_smoothly = ~is_constant & (reported != reported.round())
    is_smooth = [
        each in model.free or part.any() for each, part in zip(sites, _by_site(varies_smoothly, sites), strict=True)
    ]
    is_constant &= np.repeat(np.array(is_smooth, bool), [each.size for each in sites])
    is_derived = np.arange(len(first)) >= model.free_size
    for reach in _REACHES if (is_constant & is_derived).any() else ():
        # Far out, a model's own arithmetic may overflow or fail, which shows nothing.
        with suppress(ArithmeticError, ValueError), np.errstate(all="ignore"):
            far = model.constrain(model.initial + reach * (points - model.initial))
            is_constant &= ~is_derived | ~(np.isfinite(far) & ~np.isclose(far, first, atol=0)).any(axis=0)
    return is_constant


def _warn_of_omission(names: Sequence[str], reason: str) -> None:
    if names:
        warnings.warn(
            f"Fits will leave out the deterministic variables that {reason}: {', '.join(map(repr, names))}. Compute "
            "them from the draws, with pymc.compute_deterministics or NumPyro's Predictive.",
            stacklevel=4,
        )


def empty_error() -> ValueError:
    return ValueError("model has no unobserved random variable, so there is nothing to sample.")


def discrete_error(names: Sequence[str]) -> ValueError:
    return ValueError(
        f"model has the discrete unobserved variable {', '.join(map(repr, names))}, but only continuous ones can be "
        "sampled. Sum it out, for instance with a mixture distribution, or pass its observed values."
    )
