"""A smooth target with an l1 term and a box."""

import numpy as np
from numpy.typing import ArrayLike

from fastprox._validation import checks
from fastprox.targets.form import NormalForm
from fastprox.targets.mode.precision import recentred
from fastprox.targets.smooth import InBox
from fastprox.targets.target import Target, check_target
from fastprox.targets.terms.coordinate import CoordinateTerms


class Composite(Target):
    """V(x) = smooth's potential + sum of l1_i |x_i|, on the box lower <= x <= upper. It is never smoothed.

    Parameters
    ----------
    smooth : Target
        Any target without an l1 term or a box of its own. It may be improper by itself.
    l1 : number or (dim,) array
        Non-negative weights. A Laplace prior of scale b has weight 1 / b.
    lower, upper : number or (dim,) array
        Each of the three may be a dict from some of the names, as in ``lower={"dose": 0}``.

    Examples
    --------
    >>> from fastprox import Gaussian
    >>> Composite(Gaussian([3, -1]), l1=1, lower=0).mode()
    array([2., 0.])
    """

    smooth: Target
    l1: checks.Array

    def __init__(
        self, smooth: Target, *, l1: ArrayLike = 0, lower: ArrayLike = -np.inf, upper: ArrayLike = np.inf
    ) -> None:
        if not check_target(smooth, "smooth").is_smooth or smooth.coordinates:
            raise ValueError(
                f"smooth is a {type(smooth).__name__} that already has a penalty or a constraint; "
                "give all of them to one Composite around a smooth target."
            )
        dim, names = smooth.dim, checks.names_to_match(smooth.labels, smooth.dim, l1, lower, upper)
        weights = checks.vector("l1", checks.by_name("l1", l1, names, default=0), dim)
        checks.require("l1", weights, weights >= 0, "a negative weight is not convex, so pass l1 >= 0")
        low = checks.vector("lower", checks.by_name("lower", lower, names, default=-np.inf), dim, infinite=True)
        high = checks.vector("upper", checks.by_name("upper", upper, names, default=np.inf), dim, infinite=True)
        if (low >= high).any():
            index = np.argmax(low >= high)
            raise ValueError(
                f"lower is {low[index]:g} but upper is {high[index]:g} at index {index}; "
                "lower must be below upper in every coordinate."
            )
        terms, part = CoordinateTerms(weights, np.zeros(dim), low, high), smooth.form.smooth
        if part.is_callback and terms.bounded.any():
            part = InBox(part, low, high)
        form = NormalForm(recentred(part, terms), terms, labels=smooth.labels)
        super().__init__(form, smooth=smooth, l1=weights, model=smooth.model)

    def __repr__(self) -> str:
        return f"Composite({self.smooth!r})"
