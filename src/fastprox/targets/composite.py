"""A smooth target with an l1 term and a box."""

import numpy as np
from numpy.typing import ArrayLike

from fastprox._validation import checks
from fastprox.targets.base import Restricted, Target, check_target
from fastprox.targets.terms.coordinate import Terms


class Composite(Restricted):
    """V(x) = smooth's potential + sum of l1_i |x_i|, on the box lower <= x <= upper. It is never smoothed.

    Parameters
    ----------
    smooth : Target
        Any target without an l1 term or a box of its own. It may be improper by itself.
    l1 : number or (dim,) array
        Non-negative weights. A Laplace prior of scale b has weight 1 / b.
    lower, upper : number or (dim,) array

    Examples
    --------
    >>> from fastprox import Gaussian
    >>> Composite(Gaussian([3, -1]), l1=1, lower=0).mode()
    array([2., 0.])
    """

    def __init__(
        self, smooth: Target, *, l1: ArrayLike = 0, lower: ArrayLike = -np.inf, upper: ArrayLike = np.inf
    ) -> None:
        if not check_target(smooth, "smooth").is_smooth:
            raise ValueError(
                f"smooth is a {type(smooth).__name__} that already has an l1 term or a box; "
                "give all of them to one Composite around a smooth target."
            )
        dim = smooth.dim
        weights = checks.vector("l1", checks.by_name("l1", l1, smooth._names), dim)
        checks.require("l1", weights, weights >= 0, "a negative weight is not convex, so pass l1 >= 0")
        low = checks.vector("lower", checks.by_name("lower", lower, smooth._names), dim, infinite=True)
        high = checks.vector("upper", checks.by_name("upper", upper, smooth._names), dim, infinite=True)
        if (low >= high).any():
            index = np.argmax(low >= high)
            raise ValueError(
                f"lower is {low[index]:g} but upper is {high[index]:g} at index {index}; "
                "lower must be below upper in every coordinate."
            )
        super().__init__(smooth._smooth, Terms(weights, np.zeros(dim), low, high))

    def __repr__(self) -> str:
        return f"Composite({self._base!r})"

    @property
    def smooth(self) -> Target:
        return self._base

    @property
    def l1(self) -> checks.Array:
        return np.zeros(self.dim) if self._terms is None else self._terms.l1.copy()
