"""Test what the theory assumes of a user's potential: that it is convex, and curved as its author says.

A test can refute a premise, and cannot prove one. The probes are fixed, so no result depends on a seed.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

import numpy as np

from fastprox._inference.warmup.convexity import is_refuted_about, is_refuted_at
from fastprox._native.batches import one_batch_shape
from fastprox._native.threads import serial_blas
from fastprox._numerics.coordinates import AffineMap
from fastprox._numerics.operators import Diagonal
from fastprox._validation.checks import Array
from fastprox.targets import Potential, Target
from fastprox.targets.form import NormalForm
from fastprox.targets.mode.precision import COARSEST_ROUNDING, check_precision
from fastprox.targets.mode.search import first_point

_BATCH = 32  # points that `is_refuted_at` takes at a time
_MOST_FACTORS = 16  # of a product, beyond which the whole is quicker to test than each
_BULK, _BULK_POINTS = 5, 256  # standard deviations that hold the mass, and the most that `is_refuted_about` takes
# In standard deviations, up to a million. They overlap, since a far mode shows only beside the slope that hides it.
_SHELLS = [(4.0**power / 2, 4.0 ** (power + 1)) for power in range(10)]
_MOST_FOR_SHELLS = 100  # dimensions, beyond which they cost seconds and a few rays would meet nothing
_SLACK = 0.05  # of a stated curvature, so that an exact one is not refuted by rounding


def is_log_concave(target: Target, points: Array | None = None) -> bool:
    """False if the target is known not to be, or is found not to be: about its mode, or at these points of its own."""
    if target.log_concave is not None:
        return target.log_concave
    if points is not None and target.coordinates is not None:
        points = target.coordinates.enter(points)
    if (factors := target.as_product()) is not None and target.dim > 1 and len(factors) <= _MOST_FACTORS:
        holds = all(
            is_log_concave(marginal, None if points is None else ((points[:, at] - loc) / scale).reshape(-1, 1))
            for marginal, at, loc, scale in factors
        )
    else:
        holds = not _has_counterexample(target.form, points)
    if not holds:
        target.form.cache["log_concave"] = False
    return holds


def is_refuted(target: Target) -> bool:
    """Whether a test, and not the target's construction, says that it is not log-concave."""
    return target.log_concave is False and target.declared_log_concave is None


def why_not_log_concave(target: Target) -> str:
    return "not log-concave, or its gradient is wrong" if is_refuted(target) else "not log-concave"


def false_constant(target: Target) -> str | None:
    """What is wrong with the `convexity` or `smoothness` that a user has stated, if anything is found to be."""
    smooth = target.form.smooth
    if not smooth.is_callback:
        return None
    if (factors := target.as_product()) is not None and target.dim > 1:
        return next(filter(None, (false_constant(factor.marginal) for factor in factors[:_MOST_FACTORS])), None)
    if smooth.convexity and _is_refuted_beside(target.form, 1, (1 - _SLACK) * smooth.convexity):
        return "the potential curves less than its stated convexity; lower that, or leave it out"
    if smooth.smoothness is not None and _is_refuted_beside(target.form, -1, (1 + _SLACK) * smooth.smoothness):
        return "the potential curves more than its stated smoothness; raise that, or leave it out"
    return None


@contextmanager
def _probing(form: NormalForm) -> Iterator[None]:
    """A user's function may fail far from its mass, and may have no mode. Neither refutes anything."""
    batches = one_batch_shape(_BATCH, form.dim)
    with suppress(ArithmeticError, ValueError), np.errstate(all="ignore"), serial_blas(), batches:
        yield


def _refutes(form: NormalForm, test: Callable[[], bool]) -> bool:
    with _probing(form):
        return test()
    return False


def _maps(form: NormalForm, points: Array | None = None) -> list[tuple[AffineMap, float]]:
    """Unit scales about a first point, and the normal law at a mode. Each has V's rounding error there."""
    found = form.cache.get("probes", [])
    for guess in (
        [None] if points is None else [None, points[0].copy()]
    ):  # V may be undefined where a search would begin
        if not found:
            with _probing(form):
                found.append((AffineMap(first_point(form, guess).x, Diagonal(np.ones(form.dim))), COARSEST_ROUNDING))
                laplace = form.laplace_map(form.mode_near(guess))
                found.append((laplace, check_precision(form, laplace)))
    form.cache["probes"] = found
    return found


def _rays(form: NormalForm, map: AffineMap, near: float, far: float, count: int) -> Array:
    """Pairs of opposite points at even distances from the map's centre. In one dimension they are a grid."""
    directions = np.random.default_rng(0).choice([-1.0, 1.0], (count // 2, form.dim))
    moves = np.linspace(near, far, count // 2)[:, None] * directions
    return form.reflected(map.leave(np.concatenate([moves, -moves])))


def _has_counterexample(form: NormalForm, points: Array | None) -> bool:
    if not (maps := _maps(form, points)):
        return False
    map, rounding = maps[-1]
    tests: list[Callable[[], bool]] = []
    if "probed" not in form.cache:
        count = _BULK_POINTS if form.dim == 1 else _BATCH
        tests += [partial(is_refuted_about, form, *each, _rays(form, each[0], 0, _BULK, count)) for each in maps]
        for shell in _SHELLS if form.dim <= _MOST_FOR_SHELLS else ():
            tests.append(partial(is_refuted_at, form, _rays(form, map, *shell, _BATCH), map, rounding))
    if points is not None:
        points = np.ascontiguousarray(points[:: -(-len(points) // _BULK_POINTS)])
        tests.append(partial(is_refuted_at, form, points, map, rounding))
        tests.append(partial(is_refuted_about, form, map, rounding, points))
    found = any(_refutes(form, test) for test in tests)
    form.cache["probed"] = True
    return found


def _is_refuted_beside(form: NormalForm, sign: int, curvature: float) -> bool:
    """Whether `sign` (V - curvature |x|^2 / 2) is found not convex, where V is the smooth part."""
    if not (maps := _maps(form)):
        return False
    map, rounding = maps[-1]

    def difference(x: Array) -> tuple[Array, Array]:
        value, gradient = NormalForm(form.smooth).evaluate(np.ascontiguousarray(x))
        offset = x - map.centre
        return sign * (value - curvature / 2 * np.sum(offset**2, axis=1)), sign * (gradient - curvature * offset)

    smooth = Potential(difference, True, dim=form.dim, vectorized=True).form.smooth
    rest = replace(form, smooth=smooth, penalties=(), origin=None)
    return _refutes(rest, partial(is_refuted_about, rest, map, rounding, _rays(rest, map, 0, _BULK, _BATCH)))
