"""A user's convex function: independent skewed or long-tailed variables, which are mixed, shifted and scaled."""

import ctypes
from collections.abc import Callable

import numpy as np
from scipy import LowLevelCallable

import fastprox as fp
from bench.search.problem import Array, Generator, Problem, Units, pick, rotation
from bench.search.shapes import Shape
from bench.search.smooth import Smooth

Function = Callable[[Array], tuple[Array, Array]]  # V and its gradient, at (..., dim) points
_DOUBLES = ctypes.POINTER(ctypes.c_double)
_C_FUNCTION = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_size_t, _DOUBLES, _DOUBLES, _DOUBLES, ctypes.c_void_p)


def _compiled(both: Function, dim: int) -> fp.Potential:
    def log_density(size, x, gradient, value, _):
        potential, slope = both(np.array(x[:size]))
        value[0] = -potential
        for at in range(size):
            gradient[at] = -slope[at]
        return 0

    return fp.Potential.from_log_density(LowLevelCallable(_C_FUNCTION(log_density)), dim=dim)


_FORMS = {
    "one function": lambda both, dim: fp.Potential(both, True, dim=dim, vectorized=True),
    "two functions": lambda both, dim: fp.Potential(
        lambda x: both(x)[0], lambda x: both(x)[1], dim=dim, vectorized=True
    ),
    "point by point": lambda both, dim: fp.Potential(both, True, dim=dim),
    "through C": _compiled,
}


def stated(rng: Generator, tame: Function, units: Units, form: str = "one function") -> tuple[str, Callable]:
    """A description and a builder of the `Potential` in the user's units, at times with a large constant in V."""
    constant = pick(rng, [0, 0, 0, -1e4, 1e7])

    def both(x: Array) -> tuple[Array, Array]:
        value, gradient = tame(units.enter(x))
        return value + constant, gradient / units.scale

    return f"Potential ({form}) plus {constant:g}", lambda: _FORMS[form](both, len(units.loc))


def smooth(rng: Generator, dim: int, form: str = "one function") -> Smooth:
    shape = Shape.random(rng)
    # A function that overflows at the origin needs a `start`, so an exponential stays near it.
    units = Units.random(rng, dim, furthest=1e4 if np.isfinite(shape.value(1e7)) else 3)
    mixing = rotation(rng, dim) * pick(rng, [1, 3, 30]) ** rng.random((dim, 1))

    def tame(u: Array) -> tuple[Array, Array]:
        t = u @ mixing.T
        return shape.value(t).sum(axis=-1), shape.slope(t) @ mixing

    about, build = stated(rng, tame, units, form)
    return Smooth(
        f"{about}, {shape.name} in {dim} dimensions",
        units,
        build,
        lambda u: -shape.value(u @ mixing.T).sum(axis=1),
        lambda rng, count: shape.draw(rng, (count, dim)) @ np.linalg.inv(mixing).T,
    )


def problem(rng: Generator) -> Problem:
    # The last two forms call Python for each point, so they are rare and small.
    if rng.random() < 0.1:
        part = smooth(rng, int(rng.integers(1, 3)), pick(rng, ["point by point", "through C"]))
        return part._replace(samplers=(fp.Hamiltonian(),)).alone()
    return smooth(rng, int(rng.integers(1, 9)), pick(rng, ["one function", "two functions"])).alone()
