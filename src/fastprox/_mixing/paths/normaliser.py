"""The log of Z, the integral of exp(-V). Too small a value would void the path bound, so these err upwards."""

import math
from itertools import pairwise

import numpy as np

from fastprox._mixing.bands import lower_limit_of_mean
from fastprox._mixing.paths.linearisation import linearise, power, times
from fastprox._numerics.operators import Diagonal
from fastprox._validation.checks import Array
from fastprox.targets import Target
from fastprox.targets.form import NormalForm
from fastprox.targets.radial import radial_part
from fastprox.theory._laws import OutOfReach
from fastprox.theory._line import Line

_MOST_MARGINALS = 16  # each takes a few hundred evaluations
_RISE = 50.0  # of V, beyond which a convex one leaves out a negligible mass
_CAP = 30.0  # times the usual ratio; larger ones are cut, which loses a little of the mean and most of the variance


def known_log_normaliser(form: NormalForm) -> float | None:
    """For V as the form compiles it, if it is Gaussian, radial or a product, in any coordinates."""
    if form.normal is not None:
        level = form.evaluate(form.normal.centre[None])[0][0]
        return float(np.log(2 * np.pi * form.normal.eigen[0]).sum() / 2 - level)
    if (radial := radial_part(form)) is not None:
        return radial.log_normaliser()
    if form.origin is not None and (outer := known_log_normaliser(form.origin[0])) is not None:
        original, map = form.origin
        matrix = map.matrix
        volume = (
            np.log(matrix.row_norms).sum() if isinstance(matrix, Diagonal) else np.linalg.slogdet(matrix.toarray())[1]
        )
        return float(outer - volume + original.smooth.constant - form.smooth.constant)
    factors = Target(form).as_product()
    if factors is None or len(factors) > _MOST_MARGINALS or not form.log_concave:
        return None
    mode, total = np.empty(form.dim), 0.0
    for marginal, coordinates, loc, scale in factors:
        try:
            line = Line(marginal)
            total += len(coordinates) * _log_integral(line) + np.log(scale).sum()
        except OutOfReach:
            return None
        mode[coordinates] = loc + scale * line.mode
    return float(total - form.evaluate(np.clip(mode, form.lower, form.upper)[None])[0][0])


def _log_integral(line: Line) -> float:
    from scipy.integrate import quad

    left, right = line.span(_RISE)
    ends = sorted({left, right, line.mode, *(kink for kink in line.kinks if left < kink < right)})
    pieces = [quad(lambda x: math.exp(-line.potential(x)), *piece, full_output=True)[:2] for piece in pairwise(ends)]
    return math.log(np.sum(pieces))  # each integral, and its error


def log_normaliser_limit(
    form: NormalForm, design: Array, draws: Array, dense: bool, risk: float, error: float = 0
) -> float:
    """An upper confidence limit, from independent `draws` whose law is within `error` of the target.

    For any density q, the mean of q exp(V) under the target is at most 1 / Z. Here q is a normal law
    fitted to the `design` draws.
    """
    design_values, gradients = form.evaluate(design)
    fit = linearise(design, gradients, dense)
    mean, root = fit.centre - times(power(fit.slope, -1), fit.gradient), power(fit.slope, 0.5)
    constant = np.linalg.slogdet(root)[1].sum() - form.dim * math.log(2 * math.pi) / 2

    def log_ratios(x: Array, values: Array) -> Array:
        return values + constant - np.sum(times(root, x - mean) ** 2, axis=1) / 2

    of_design = log_ratios(design, design_values)
    usual, log_cap = float(np.quantile(of_design, 0.75)), math.log(_CAP)
    if error:  # the mean may then be too high by the cap times the error, and this quantile loses the least in all
        log_cap = min(log_cap, float(np.quantile(of_design, max(1 - error, 0))) - usual)
    ratios = np.exp(np.minimum(log_ratios(draws, form.evaluate(draws)[0]) - usual, log_cap))
    limit = lower_limit_of_mean(np.nan_to_num(ratios), risk) - error * math.exp(log_cap)
    return -usual - math.log(limit) if limit > 0 else math.inf
