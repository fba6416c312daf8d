"""Poincare constants of targets."""

import math

import numpy as np

from fastprox.targets.radial import radial_part
from fastprox.targets.target import Target, check_target
from fastprox.theory._laws import OutOfReach
from fastprox.theory._line import Line
from fastprox.theory._premises import false_constant, is_log_concave, why_not_log_concave
from fastprox.theory._spectral_gap import line_poincare
from fastprox.theory.bracket import Bracket

_MOST_FACTORS = 256  # each takes about a tenth of a second


def poincare_constant(target: Target) -> Bracket:
    """Bracket the least C with Var f <= C E|grad f|^2 under the target, for all f.

    For a Gaussian, C is the largest variance. In one dimension, or for a product of up to 256 different
    marginals, it comes from the spectral gap of each on a grid; the ends then allow for the change seen on
    refining and widening that grid. For a `Radial` it lies between E|x|^2 / dim and E|x|^2 / (dim - 1)
    (Bonnefont, Joulin and Ma).

    Elsewhere the ends are inequalities that assume a convex potential with the
    stated constants: C is at most 1/convexity (Bakry and Emery), at most (diameter/pi)^2 on a bounded
    box (Payne and Weinberger), and at least 1/smoothness.

    Parameters
    ----------
    target : Target

    Returns
    -------
    Bracket
        ``high`` is ``inf`` where no upper bound is known. `estimate_poincare_constant` can narrow a wide one.

    Raises
    ------
    ValueError
        If the target is not log-concave. A `Potential` is tested for that, and for the constants that it states.

    Examples
    --------
    >>> import fastprox as fp
    >>> from fastprox.theory import poincare_constant
    >>> poincare_constant(fp.Gaussian([0, 0], [1, 4]))
    Bracket(low=4.0, high=4.0)
    >>> round(poincare_constant(fp.Product("logistic", 100)).high, 3)
    4.0
    """
    if not is_log_concave(check_target(target)):
        raise ValueError(
            f"target is {why_not_log_concave(target)}. These bounds need it to be log-concave; "
            "estimate_poincare_constant(fit.draws) gives an estimate that does not."
        )
    if problem := false_constant(target):
        raise ValueError(f"target has a false constant, on which these bounds would rest: {problem}.")
    return poincare_bracket(target)


def poincare_bracket(target: Target) -> Bracket:
    """`poincare_constant` of a target whose premises have been tested."""
    if (gaussian := target.as_gaussian()) is not None:
        largest = float(gaussian.variances.max())
        return Bracket(largest, largest)
    if (radial := radial_part(target.form)) is not None and target.dim > 1:
        return Bracket(radial.moment(2) / target.dim, radial.moment(2) / (target.dim - 1))

    low = 1 / target.smoothness if target.is_smooth and target.smoothness else 0.0
    high = float(np.sum((target.upper - target.lower) ** 2)) / math.pi**2
    high = min(high, 1 / target.convexity if target.convexity else math.inf)
    if (factors := target.as_product()) is None or len(factors) > _MOST_FACTORS:
        return Bracket(low, high)
    try:
        ends = [np.multiply(_of_marginal(f.marginal), np.max(f.scale**2)) for f in factors]
    except OutOfReach:
        return Bracket(low, high)
    return Bracket(*np.clip(np.max(ends, axis=0), low, high).tolist())


def _of_marginal(marginal: Target) -> Bracket:
    if "poincare" not in marginal.form.cache:
        marginal.form.cache["poincare"] = line_poincare(Line(marginal))
    return marginal.form.cache["poincare"]
