"""Minimise a potential."""

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from fastprox._numerics.limits import DENSE_LIMIT
from fastprox._numerics.operators import Dense, Diagonal, Operator
from fastprox._validation.checks import Array
from fastprox.errors import ConvergenceError
from fastprox.targets.mode.curvature import has_hessian, hessian_of
from fastprox.targets.mode.propriety import check_proper, improper
from fastprox.targets.objective import Objective

_ITERATIONS = 2000  # besides two per coordinate, since each may have to land on a wall or kink
_LOCAL_ITERATIONS = 100  # for a V that is not convex, which down a funnel's neck falls for ever
_TOLERANCE = 1e-14  # on the Newton decrement, which is in units of V whatever the scale of x
_LAST = 1e-7  # a decrement that one more Newton step squares to that tolerance
_SETTLED = 1e-10  # a decrement that a new Hessian would hardly improve on
_FAR_UP = 1e12  # a V too large to be sampled, so no mode
_REFRESH = 40  # iterations between estimates of the curvature


class _Point(NamedTuple):
    x: Array
    value: float  # of the whole potential
    gradient: Array  # of the smooth part


def find_mode(target: Objective, guess: Array | None = None) -> Array:
    """A minimiser of V. Raises `ConvergenceError` if the target is improper."""
    with np.errstate(all="ignore"):
        try:
            x, last_step = _minimise(target, guess)
            if target.smooth.convexity == 0:
                check_proper(target, x, last_step, lambda start: _minimise(target, start)[0])
        except np.linalg.LinAlgError:
            raise ConvergenceError(
                "The potential has no mode: its curvature became singular, as it does at the end of a funnel. "
                "sample needs none unless the potential is convex, and then needs a start near the mass. Give evolve a "
                "start and a sampler with no setting left None."
            ) from None
    return x


def local_mode(target: Objective, guess: Array) -> Array:
    """Where a short search from `guess` ends. It may be no minimum. Raises if V falls all the way to infinity."""
    with np.errstate(all="ignore"):
        return _minimise(target, guess, _LOCAL_ITERATIONS)[0]


def _minimise(target: Objective, guess: Array | None, iterations: int | None = None) -> tuple[Array, Array]:
    """Newton's method where the Hessian is known, and L-BFGS on an estimate of it elsewhere.

    With an l1 term or a box, each step stays in a cell on which those terms are linear. Returns the last step too.
    """
    point = first_point(target, guess)
    history: deque[tuple[Array, Array]] = deque(maxlen=20)
    terms, last_step, age = target.terms, np.zeros(target.dim), _REFRESH
    previous = 0.0
    # A large Hessian costs as much as dozens of gradients. Without a prior, only a fresh one shows an endless slope.
    reuses = has_hessian(target) and target.dim > DENSE_LIMIT and terms is None and target.smooth.convexity > 0
    for _ in range(iterations or _ITERATIONS + 2 * target.dim):
        if age >= _REFRESH:
            curvature, age = _damped(target, point), 0
            history.clear()
        slope = point.gradient if terms is None else terms.steepest_slope(point.x, point.gradient)
        cell = (target.lower, target.upper) if terms is None else terms.cell(point.x, slope)
        is_far_up = point.value > _FAR_UP and not has_hessian(target)
        try:
            step = _direction(curvature, history, point.x, slope, cell)
        except np.linalg.LinAlgError:
            if not is_far_up:
                raise
            step = np.zeros(target.dim)
        decrement = float(-slope @ step)
        moved = None if decrement < _TOLERANCE else _line_search(target, point, step, slope, cell)
        if moved is None and age == 0 and is_far_up:
            moved = _line_search(target, point, _down_an_exponential(point.value, slope), slope, cell)
        if moved is None:
            if age == 0 or (reuses and isinstance(curvature, Dense) and decrement < _SETTLED):
                break
            age = _REFRESH
            continue
        last_step = moved.x - point.x
        history.append((last_step, moved.gradient - point.gradient))
        point = moved
        is_newton = has_hessian(target) and isinstance(curvature, Dense) and not reuses
        if is_newton and terms is None and decrement < min(_LAST, 1e-3 * previous):  # convergence is quadratic
            break
        previous = decrement
        age += _REFRESH if is_newton or (has_hessian(target) and decrement > 1e8) else 1
        if abs(point.x).max() > 1e150:
            raise improper(target, np.nan_to_num(last_step) / abs(point.x).max(), "falls without end")
    return point.x, last_step


def _down_an_exponential(value: float, slope: Array) -> Array:
    """The step of steepest descent that divides an exponential by e. Secants across one say nothing of its bend."""
    size = abs(slope).max()
    return -slope / size * (value / size) / np.sum((slope / size) ** 2)


def _evaluate(target: Objective, x: Array) -> _Point:
    values, gradients = target.evaluate(x[None], terms=False)
    value = values[0] if np.isfinite(gradients).all() and not np.isnan(values[0]) else np.inf
    if target.terms is not None:
        value += target.terms.l1 @ abs(x - target.terms.kink)
    return _Point(x, value, gradients[0])


def first_point(target: Objective, guess: Array | None = None) -> _Point:
    """A point of the box at which V and its gradient are finite."""
    lower, upper = target.lower, target.upper
    margin = np.minimum(1, (upper - lower) / 2)
    inside = [np.clip(np.full(target.dim, x), lower + margin, upper - margin) for x in (0, 1, -1, 0.5 / target.dim)]
    fallback = target.smooth.fallback_start()
    nearest = np.clip(np.zeros(target.dim) if fallback is None else fallback, lower, upper)
    # A user's potential often has a barrier at a wall, which is a poor place to begin.
    candidates = [*inside, nearest] if target.smooth.is_callback else [nearest, *inside]
    candidates = candidates if target.interior is None else [target.interior, *candidates]
    for x in candidates if guess is None else [guess, *candidates]:
        point = _evaluate(target, x)
        if np.isfinite(point.value):
            return point
    raise ConvergenceError(
        "The potential or its gradient is NaN or infinite at the origin and the other points tried, so the "
        "search for its mode cannot begin. State the support with Composite. Otherwise sample needs start=, "
        "and evolve needs start= and a sampler with no setting left None."
    )


def _damped(target: Objective, point: _Point) -> Operator:
    """The curvature, made positive definite with a share of the terms' own and a trace of ridge."""
    curvature = hessian_of(target, point.x).finite()
    diagonal = curvature.diagonal()
    extra = 1e-13 * diagonal
    if target.terms is not None:
        extra = extra + 1e-6 * np.minimum(target.terms.stiffness(point.x, point.gradient), diagonal)
    flat = diagonal <= 1e-300
    return curvature.plus(Diagonal(np.where(flat, np.maximum(point.gradient**2, 1e-300), extra)))


def _direction(
    curvature: Operator, history: deque[tuple[Array, Array]], x: Array, slope: Array, cell: tuple[Array, Array]
) -> Array:
    """The quasi-Newton step on the coordinates that are free to move."""
    at_lower, at_upper = x <= cell[0], x >= cell[1]
    free = ~((at_lower | at_upper) & (slope == 0))
    while True:
        step = np.zeros_like(x)
        if free.any():
            pairs = [(s[free], y[free]) for s, y in history]
            is_inverted = free.all() and isinstance(curvature, Dense) and len(x) > DENSE_LIMIT and pairs
            solve = curvature.solve if is_inverted else partial(curvature.solve_among, free)
            step[free] = -_two_loops(solve, pairs, slope[free])
        blocked = (at_lower & (step < 0)) | (at_upper & (step > 0))
        if not blocked.any():
            return step
        free &= ~blocked


def _two_loops(solve: Callable[[Array], Array], pairs: list[tuple[Array, Array]], slope: Array) -> Array:
    """The L-BFGS recursion: `solve`, corrected by these pairs of a move and its change of gradient."""
    pairs = [(s, y) for s, y in pairs if s @ y > 0]
    weights = []
    for s, y in reversed(pairs):
        weights.append(s @ slope / (s @ y))
        slope = slope - weights[-1] * y
    step = solve(slope)
    if pairs:
        s, y = pairs[-1]
        step *= s @ y / (y @ solve(y))
    for (s, y), weight in zip(pairs, reversed(weights), strict=True):
        step += (weight - y @ step / (s @ y)) * s
    return step


def _line_search(
    target: Objective, point: _Point, step: Array, slope: Array, cell: tuple[Array, Array]
) -> _Point | None:
    """A lower point along the step, or None if rounding hides any."""
    step = np.nan_to_num(step)
    end = np.where(step > 0, cell[1], cell[0])
    room = np.where(step == 0, np.inf, (end - point.x) / step)

    def at(length: float) -> _Point:
        return _evaluate(target, np.where(length >= room, end, point.x + length * step))

    length, decrement = 1.0, float(-slope @ step)
    for attempt in range(120):
        trial = at(length)
        if trial.value < point.value + 1e-4 * min(float(slope @ (trial.x - point.x)), 0):
            break
        if length * decrement < 1e-14 * abs(point.value) or np.array_equal(trial.x, point.x):
            # V cannot resolve so small a gain, but the gradient still can.
            close = attempt == 0 and abs((slope + trial.gradient - point.gradient) @ step) < 0.1 * decrement
            return trial if close and np.isfinite(trial.value) and decrement > 1e-12 else None
        shorter = length * (0.5 if attempt < 8 else 0.1 if attempt < 30 else 1e-4)
        length = max(shorter, room.min()) if length > room.min() else shorter
    else:
        return None
    # Where V is nearly linear or exponential, a Newton step falls far short.
    while length >= 1 and point.value - trial.value > max(0.6 * decrement, 0.5) and length < 1e150:
        length *= max(2, length**0.5)
        further = at(length)
        if not further.value < trial.value:
            break
        trial = further
    return trial
