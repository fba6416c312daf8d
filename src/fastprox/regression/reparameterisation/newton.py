"""The pilot fit's two searches: for the coefficients and effects given the scales, and for the scales."""

import numpy as np

from fastprox._numerics.newton import Newton, Path, Point
from fastprox._validation.checks import Array
from fastprox.regression.joint import Smoothed
from fastprox.regression.reparameterisation import propriety
from fastprox.regression.reparameterisation.approximation import Approximation
from fastprox.regression.reparameterisation.least_squares import WeightedLeastSquares

_NEWTON_STEPS = 200  # separated outcomes gain one unit of the linear predictor a step
# After this many steps in the scales, a new approximation is worth more than further steps.
_OUTER_STEPS = 6
# A search stops within this squared distance of the mode, in posterior standard deviations. Warm-up does the rest.
_CLOSE = 0.5
# It goes on to this squared distance where its last step must show whether a flat prior leaves a direction unbounded.
_EXACT = 1e-8
_REACH = 1.0  # the longest step in a log scale
_TRUSTED = 2.5  # how far a log scale may move before the approximation is made again
_PROBE = 1e-4  # the step of finite differences


class _Fit(Newton):
    def __init__(self, potential: Smoothed) -> None:
        self.potential = potential

    def at(self, x: Array) -> Point:
        (value,), (gradient,) = self.potential.evaluate(x[None])
        is_finite = np.isfinite(value) and np.isfinite(gradient).all()
        return Point(x, value if is_finite else np.inf, gradient, gradient)


class _GivenScales(_Fit):
    approximation: Approximation  # the one that the last step was taken from

    def __init__(self, problem: WeightedLeastSquares, spread: Array, tolerance: float) -> None:
        super().__init__(Smoothed(problem.by_rows, spread))
        self.problem = problem
        self.tolerance = tolerance

    def step_from(self, point: Point) -> Array:
        curvature = self.problem.curvature(point.x + self.potential.offsets)
        self.approximation = Approximation(self.problem, point.x, point.gradient, curvature)
        return self.approximation.step


def fit_given_scales(
    problem: WeightedLeastSquares, x: Array, spread: Array, checks_propriety: bool = False
) -> Approximation:
    """The normal approximation about the mode of the free coefficients and the effects, sought from x.

    The potential is averaged over the rows of `spread`, which are moves in x.
    """
    model = problem.model
    has_other_check = model.family.is_squares or model.family.is_traced
    may_be_unbounded = checks_propriety and not has_other_check and model.priors.flat[problem.position].any()
    # With nothing else to fit, the mode is worth having exactly.
    is_exact = may_be_unbounded or model.population == len(problem.position) == model.dim
    search = _GivenScales(problem, spread, _EXACT if is_exact else _CLOSE)
    point = search.at(x)
    propriety.check_finite(point.value, point.gradient)
    laws = model.priors.laws[model.coefficients]
    is_quadratic = model.family.is_squares and all(law is None or law.name == "norm" for law in laws)
    x = x + search.step_from(point) if is_quadratic else search.minimise(point, _NEWTON_STEPS).x
    if may_be_unbounded:
        propriety.check_direction(problem, x, search.approximation.step)
    search.approximation.move_to(x)
    return search.approximation


class _Scales(_Fit):
    """The search for the scales. It moves only the `outer` entries, by a Hessian from differences of gradients."""

    def __init__(self, potential: Smoothed, start: Array, outer: slice, reach: Array) -> None:
        super().__init__(potential)
        self.start = start
        self.outer = outer
        self.reach = reach
        self.curvature = np.eye(len(reach))

    def step_from(self, point: Point) -> Array:
        step = np.zeros(len(point.x))
        slope = point.gradient[self.outer]
        probes = point.x + _PROBE * np.eye(len(slope), len(step), self.outer.start)
        differences = (self.potential.evaluate(probes)[1][:, self.outer] - slope) / _PROBE
        if not np.isfinite(differences).all():
            return step
        bends, axes = np.linalg.eigh((differences + differences.T) / 2)
        bends = np.maximum(abs(bends), 0.05)  # a log scale's standard deviation is seldom over four
        self.curvature = (axes * bends) @ axes.T
        newton = -axes @ (slope @ axes / bends)
        if -slope @ newton >= _CLOSE / 10:
            step[self.outer] = newton / max(1, (abs(newton) / self.reach).max())
        return step

    def path(self, point: Point, step: Array) -> Path:
        return super().path(point, step)._replace(limit=2)

    def goes_on(self, point: Point, moved: Point, decrement: float) -> bool:
        return bool((abs(moved.x - self.start)[self.outer] <= _TRUSTED * self.reach).all())


def fit_scales(potential: Smoothed, start: Array, outer: slice, coefficients: int) -> tuple[Array, Array, float]:
    """Newton's method in the outer entries of u, of which the first so many are `coefficients`.

    Returns the point, the Hessian in those entries, and how far the search went: under 1 if the start was already
    near, and infinity if it went further than the approximation is trusted.
    """
    count = outer.stop - outer.start
    reach = np.full(count, _REACH)
    reach[:coefficients] += abs(start[outer][:coefficients])  # far from any bound, a coefficient is linear in u
    search = _Scales(potential, start, outer, reach)
    u = search.minimise(search.at(start), _OUTER_STEPS).x if count else start
    move = (u - start)[outer]
    distance = move @ search.curvature @ move / (_CLOSE * max(1, count))
    reaches = (abs(move) / reach).max(initial=0)
    return u, search.curvature, float(max(distance, reaches)) if reaches <= _TRUSTED else np.inf
