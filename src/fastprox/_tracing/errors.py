"""The two reasons for which a function has no trace."""

import inspect
import re
import sys
import traceback
from collections.abc import Iterable
from contextvars import ContextVar
from types import FrameType
from typing import NoReturn

MOST_ARRAY = 30_000_000  # entries, whose slots take a quarter of a gigabyte
_LIBRARIES = {"fastprox", "numpy", "scipy", "pandas", "jax"}


class UntraceableError(TypeError):
    """The function does something that a graph cannot hold. The message says what, and the spelling that works."""


class OversizedTraceError(ValueError):
    """The program is past a stated size."""


# The errors of the trace in progress. The function may catch one and go on, down a branch that numbers would not take.
RAISED: ContextVar[list[Exception] | None] = ContextVar("raised", default=None)


def refuse(reason: str) -> NoReturn:
    frames = list(traceback.walk_stack(inspect.currentframe()))
    _raise(UntraceableError(at_line(frames[::-1], reason)))


def check_size(what: str, count: float, limit: int) -> None:
    if count > limit:
        cure = "Replace Python loops by operations on whole arrays, use fewer rows, or pass its gradient."
        _raise(OversizedTraceError(f"The function is too large to trace: it has more than {limit:,} {what}. {cure}"))


def check_entries(count: float) -> None:
    check_size("entries in one array", count, MOST_ARRAY)


def for_library(error: Exception) -> str:
    """Its message for the user of JAX, NumPyro or PyMC, who has no gradient to pass."""
    if isinstance(error, OversizedTraceError):
        return f"{str(error).partition('. ')[0].replace('The function', 'It')}. Use fewer rows, or a shorter scan."
    return re.sub(r"(, or p|\. P)ass the gradient\.", ".", str(error))


def _raise(error: Exception) -> NoReturn:
    raised = RAISED.get()
    if raised is not None:
        raised.append(error)
    raise error


def is_users(package: str, own: str | None) -> bool:
    """Of the installed packages, only that of the traced function, its `own`, can be the user's."""
    if package in _LIBRARIES or package in sys.stdlib_module_names:
        return False
    folder = getattr(sys.modules.get(package), "__file__", None) or ""
    return own in (package, None) or not ("site-packages" in folder or "dist-packages" in folder)


def at_line(frames: Iterable[tuple[FrameType, int]], reason: str) -> str:
    """The reason, after the last line of the user's own that the tracer called. The frames go from outer to inner."""
    place = ""
    is_traced = False
    own = None
    callee = None  # the module and name of the function that this line called
    for frame, number in frames:
        module = frame.f_globals.get("__name__", "")
        is_traced |= module == "fastprox._tracing.trace"
        package = module.partition(".")[0]
        if is_traced and is_users(package, own):
            own = own or package
            line = traceback.FrameSummary(frame.f_code.co_filename, number, frame.f_code.co_name).line
            place = f"In {frame.f_code.co_filename}, line {number}{f' ({line})' if line else ''}: "
            callee = None
        elif callee is None and place and not module.startswith("fastprox"):
            callee = module, frame.f_code.co_qualname.partition(".__")[0].rpartition(".")[2]
    if callee and callee[0].startswith("scipy.stats"):
        reason = "scipy.stats has no trace. Write the log density out with NumPy and scipy.special."
    elif callee and callee[0].startswith("scipy"):
        reason = f"SciPy's {callee[1]} has no trace. Write it with functions that have one, or pass the gradient."
    return place + reason
