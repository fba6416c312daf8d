"""Trace a function into a program, and check the program against the function."""

import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from fastprox._tracing import functions, linalg, series  # noqa: F401  (they fill the table of handlers)
from fastprox._tracing._instructions import Op
from fastprox._tracing._interpreter import Routine
from fastprox._tracing.array import GRAPH, Traced, traced
from fastprox._tracing.errors import RAISED, OversizedTraceError, UntraceableError, at_line
from fastprox._tracing.graph import Graph
from fastprox._tracing.namespace import rebound
from fastprox._tracing.program import Program
from fastprox._validation.checks import Array

_AGREEMENT = 1e-9  # of two values, relative to their size; the same sums in another order agree far better
# A relative nudge this large crosses a step of log(1 - p) even where 1 - p has a single digit left. A gap between two
# formulas then moves by a few thousandths of itself, which the margin leaves far short of the gap.
_NUDGE = 1e-3
_NUDGES = 8
_MARGIN = 5
_RETREAT = 4  # a logistic function rounds to one at 37, and at a quarter of that its complement has twelve digits
_RETREATS = 10  # enough for predictors in the millions
_NO_MASS = 1e6  # a V this far above its value elsewhere is as good as infinite


@contextmanager
def tracing(dim: int) -> Iterator[Traced]:
    """The input of a new graph. Whatever goes wrong in the block comes out as an error of `errors`."""
    graph = Graph(dim)
    raised: list[Exception] = []
    tokens = GRAPH.set(graph), RAISED.set(raised)
    try:
        with np.errstate(all="ignore"):
            yield Traced(graph.input.slots())
    except Exception as error:
        first_line = str(error).strip().partition("\n")[0].rstrip(".")
        reason = (
            f"On a traced array it raised {type(error).__name__}: {first_line:.200}. Write that step with "
            "NumPy's functions on plain arrays, without rare options, or pass the gradient."
        )
        if not raised:
            raise UntraceableError(at_line(traceback.walk_tb(error.__traceback__), reason)) from error
    finally:
        GRAPH.reset(tokens[0])
        RAISED.reset(tokens[1])
    if raised:
        raise raised[0] from None


def potential_program(value: Any) -> Program:
    """Of V and its gradient, where V is one traced number."""
    value = traced(value)
    if value.size != 1:
        raise ValueError(f"it returned shape {value.shape}, and not one number")
    return Program.of_potential(value.node())


def checked_program(function: Callable[[Any], Any], shape: tuple[int, ...], at: Callable[[Array], float]) -> Program:
    """For a NumPy function of an array of this shape. `at` gives its value at a flat point."""
    failures: list[UntraceableError] = []
    for fills in (False, True):  # most functions write only into arrays of their own, and are traced sooner for it
        try:
            with tracing(shape[-1]) as x:
                graph = GRAPH.get()
                program = potential_program(rebound(function, fills=fills)(x.reshape(shape)))
            check_potential(program, at, telling_points(graph, program))
            return program
        except UntraceableError as error:
            failures.append(error)
        except OversizedTraceError:
            if not failures:  # otherwise it may be only the traced data that are too large
                raise
    # A refusal says more than an error from within NumPy does.
    failure = min(reversed(failures), key=lambda error: error.__cause__ is not None)
    with np.errstate(all="ignore"):
        _check_function(at, trial_points(shape[-1]), is_suspect=failure.__cause__ is not None)
    raise failure


def trial_points(dim: int) -> Array:
    """Points at several scales. Some are positive, ordered or on the simplex, since V may be finite only there."""
    rng = np.random.default_rng(0)
    normal = rng.standard_normal((3, dim)) * [[0.1], [1], [3]]
    shares = np.sort(rng.uniform(size=dim))
    return np.vstack([normal, shares, shares[::-1] / (1 + shares.sum()), 1 + 10 * shares])


def telling_points(graph: Graph, program: Program) -> Array:
    """The trial points. If V is finite at none, a few more are sought at other scales and within x's own bounds."""
    points = trial_points(program.dim)
    points = np.vstack([points, 1e-7 * points[1]])  # with unscaled data the function may overflow at all the others
    value = program.routine(0)
    if np.isfinite(value(points)).any():
        return points
    low, high = _thresholds(graph)
    others = np.vstack([points * scale for scale in (1, -1, 1e-3, 1e3, -1e3, 1e6)])
    others = np.where(low < high, low + (high - low) * (abs(others) % 1), np.where(low == high, low, 0) + others)
    return np.vstack([points, others[np.isfinite(value(others)[:, 0])][:3]])


def _thresholds(graph: Graph) -> Array:
    """The least and the greatest number that each coordinate is compared with, or NaN."""
    ends = np.full((2, graph.input.size), np.nan)
    for node in graph.nodes:
        for bound, other in (node.args, node.args[::-1]) if node.op in (Op.LESS, Op.AT_MOST) else ():
            slots = other.slots(node.size)
            if bound.op is Op.CONSTANT and slots.max() < graph.input.size:
                finite = np.where(np.isfinite(bound.detail), bound.detail, np.nan)
                np.fmin.at(ends[0], slots, finite)
                np.fmax.at(ends[1], slots, finite)
    return ends


def check_potential(program: Program, function: Callable[[Array], float], points: Array, error: float = 0) -> None:
    """Raise unless the program's V is the function's at these points, as far as the function's own rounding tells.

    `error` is the relative error of any approximations in the function.
    """
    value = program.routine(0)
    with np.errstate(all="ignore"):
        found: list[Any] = [_value_at(function, point) for point in points]
        if all(theirs is None for theirs in found):
            _check_function(function, points, is_suspect=True)
        trials = [trial for trial in zip(points, value(points)[:, 0], found, strict=True) if trial[2] is not None]
        agreed = [ours for _, ours, theirs in trials if _are_close(ours, theirs, error)]
        for point, ours, theirs in trials:
            if _are_close(ours, theirs, error) or not (np.isfinite(ours) or np.isfinite(theirs)):
                continue
            _check_function(function, point[None], is_suspect=False)
            if agreed and not np.isfinite(theirs) and _leaves_range(function, point):
                continue
            if agreed and not np.isfinite(ours) and theirs > min(agreed) + _NO_MASS:
                continue
            if not _is_rounding(value, function, point):
                raise UntraceableError(
                    f"Its trace gives {ours:.10g} where it gives {theirs:.10g}, so it does something that a trace "
                    "cannot see, such as catching an error, testing a type, or letting pandas skip or align rows. "
                    "Write that step with plain arrays and np.where, or pass the gradient."
                )


def agrees(program: Program, function: Callable[[Array], float], points: Array, centre: Array, error: float) -> bool:
    """As `check_potential`, for a library's V. That loses digits before it overflows, where a trace may not.

    So a point near that edge is moved toward the centre.
    """

    def agrees_at(points: Array) -> bool:
        with suppress(UntraceableError):
            check_potential(program, function, points, error)
            return True
        return False

    def agrees_toward(step: Array) -> bool:
        for _ in range(_RETREATS):
            if agrees_at((centre + step)[None]):
                return True
            with suppress(ArithmeticError, np.linalg.LinAlgError), np.errstate(all="ignore"):
                if np.isfinite(function(centre + _RETREAT * step)):
                    return False
            step = step / _RETREAT
        return False

    return agrees_at(points) or all(map(agrees_toward, points - centre))


def _check_function(function: Callable[[Array], float], points: Array, is_suspect: bool) -> None:
    """Raise if it is no function of x alone. A suspect that raises at every point has a mistake, which is raised."""
    for point in points:
        value = _value_at(function, point)
        if value is not None and (np.isfinite(value) or len(points) == 1):
            again = _value_at(function, point)
            if again is None or not (_are_close(value, again) or not np.isfinite([value, again]).any()):
                raise ValueError("value gives different results at the same x. Remove its randomness or state.")
            return
        is_suspect &= value is None
    if is_suspect:
        with suppress(ArithmeticError, np.linalg.LinAlgError):
            function(points[-1].copy())


def _value_at(function: Callable[[Array], float], point: Array) -> float | None:
    """None where the function refuses the point, as a Cholesky factorisation or a check of its argument may."""
    try:
        return function(point.copy())
    except Exception:
        return None


def _are_close(ours: float, theirs: Any, error: float = 0) -> bool:
    return bool(abs(ours - theirs) <= max(error, _AGREEMENT) * (1 + min(abs(ours), abs(theirs))))


def _is_rounding(value: Routine, function: Callable[[Array], float], point: Array) -> bool:
    """A gap that rounding has made changes wildly when x is nudged, and one between two formulas hardly at all."""
    nudges = np.random.default_rng(0).standard_normal((_NUDGES, len(point)))
    points = np.vstack([point, point * (1 + _NUDGE * nudges)])
    theirs = np.array([_value_at(function, each) for each in points], float)
    ours = value(points)[:, 0]
    if np.isfinite(ours[0] - theirs[0]):
        gaps = (ours - theirs)[np.isfinite(ours - theirs)]
        return bool(abs(gaps[0]) <= _MARGIN * np.ptp(gaps))
    return bool((np.isfinite(ours) == np.isfinite(theirs)).any())


def _leaves_range(function: Callable[[Array], float], point: Array) -> bool:
    """Whether a step overflows or underflows. The trace may use a form that does not."""
    with np.errstate(over="raise", under="raise", divide="raise"):
        return _value_at(function, point) is None
