"""A potential that is evaluated by calling Python: with the user's own gradient, or with differences in its place."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from fastprox._native.batches import batch_rows
from fastprox._native.density import Density
from fastprox._validation.checks import Array
from fastprox.targets._callbacks import PythonDensity

# A difference's step is this share of |x| + _SMALL. That balances its rounding error against its curvature's.
_STEP = 2e-6
_SMALL = 0.1
# A second difference above this, and above V's own rounding, means a step of over a hundredth of a standard deviation.
_BEND = 1e-4
_ROUNDING = 1e-12
_SHRINK = 0.01
_MOST_SHRINKS = 7  # so many bring a step down to the spacing of floats


def python_density(value: Any, gradient: Any, dim: int, vectorized: bool) -> Density:
    """The arguments are those of `Potential`, but a `gradient` of None stands for central differences."""
    if gradient is None and not vectorized:  # an error in a batch does not say whose it is
        value = _nan_for_errors(value)
    return PythonDensity(_Caller(value, gradient, dim, vectorized), dim)


def value_at(value: Callable[[Array], Any], x: Array) -> Array:
    """V at a point, or at each row of x."""
    returned = value(x.copy())
    if isinstance(returned, tuple) and len(returned) == 2 and np.ndim(returned[0]) < np.ndim(returned[1]):
        raise ValueError("value returned a pair. If that is V and its gradient, pass gradient=True.")
    return np.array(_shaped("value", returned, x.shape[:-1]), float)


def _differences(value: Callable[[Array], Any], x: Array) -> Array:
    middle = value_at(value, x)
    if not np.isfinite(middle).any():
        return np.full(x.shape, np.nan)
    return np.stack([_difference(value, x, j, middle) for j in range(x.shape[-1])], axis=-1)


def _difference(value: Callable[[Array], Any], x: Array, j: int, middle: Array) -> Array:
    """The step shrinks until V is nearly straight along it. At the very edge of V's domain it is one-sided."""
    place = x[..., j]
    step = _STEP * (abs(place) + _SMALL)
    moved = x.copy()
    for _ in range(_MOST_SHRINKS):
        step = (place + np.maximum(step, np.spacing(abs(place)))) - place  # so that x moves by exactly this
        moved[..., j] = place + step
        above = value_at(value, moved) - middle
        moved[..., j] = place - step
        below = middle - value_at(value, moved)
        rise = np.where(np.isfinite(above + below), (above + below) / 2, np.where(np.isfinite(above), above, below))
        slope = rise / step
        is_bent = np.isfinite(middle) & ~(abs(above - below) <= _BEND + _ROUNDING * abs(middle))
        if not is_bent.any():
            break
        step = np.where(is_bent, step * _SHRINK, step)
    return slope


def _nan_for_errors(value: Callable[[Array], Any]) -> Callable[[Array], Any]:
    """Where NumPy would overflow or give NaN, the `math` module raises, and warm-up does visit such points."""

    def function(x: Array) -> Any:
        try:
            return value(x)
        except (ArithmeticError, ValueError):
            return np.nan

    return function


class _Caller:
    """Calls the user's functions on rows of points, and checks the shapes that come back."""

    def __init__(self, value: Any, gradient: Any, dim: int, vectorized: bool) -> None:
        self.value = value
        self.gradient = gradient
        self.dim = dim
        self.vectorized = vectorized
        self.rows = 0  # a run's first call has every chain, and later ones are padded to match

    def __call__(self, x: Array, value_wanted: bool, gradient_wanted: bool) -> tuple[Array | None, Array | None]:
        places: Iterable[Any] = range(len(x))
        if self.vectorized:
            self.rows = max(self.rows, len(x))
            rows = batch_rows(self.dim) or self.rows
            padding = -len(x) % rows
            if padding:
                x = np.concatenate([x, np.broadcast_to(x[0], (padding, self.dim))])
            places = (slice(first, first + rows) for first in range(0, len(x), rows))
        values = np.empty((len(x), 1)) if value_wanted else None
        gradients = np.empty(x.shape) if gradient_wanted else None
        for at in places:
            point = x[at]
            if self.gradient is True:
                value, gradient = _pair(self.value(point))
                if values is not None:
                    values[at, 0] = _shaped("value", value, point.shape[:-1])
            else:
                if values is not None:  # stored at once: the two functions may share a buffer
                    values[at, 0] = _shaped("value", self.value(point.copy()), point.shape[:-1])
                gradient = self._gradient(point) if gradient_wanted else None
            if gradients is not None:
                gradients[at] = _shaped("gradient", gradient, point.shape)
        return values, gradients

    def _gradient(self, x: Array) -> Any:
        if self.gradient is not None:
            return self.gradient(x)
        with np.errstate(all="ignore"):
            return _differences(self.value, x)


def _pair(returned: Any) -> Any:
    if not isinstance(returned, tuple | list) or len(returned) != 2:
        raise ValueError(f"value returned a {type(returned).__name__}; with gradient=True return (value, gradient).")
    return returned


def _shaped(name: str, returned: Any, shape: tuple[int, ...]) -> Any:
    array = np.asarray(returned)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} returned {returned!r:.40}; it must return real numbers of shape {shape}.")
    if array.shape == shape:
        return array
    if array.shape in ((*shape, 1), shape[:-1] if shape[-1:] == (1,) else shape):
        return array.reshape(shape)
    raise ValueError(f"{name} returned shape {array.shape}; it must return shape {shape}.")
