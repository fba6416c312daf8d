"""A potential that the user supplies."""

import ctypes
import re
import warnings
from collections.abc import Callable, Iterable
from typing import Any, Literal

from fastprox._form.cures import FUNCTION
from fastprox._form.form import NormalForm
from fastprox._form.smooth import Smooth
from fastprox._native.density import Density
from fastprox._tracing.errors import UntraceableError
from fastprox._tracing.program import Program
from fastprox._tracing.trace import checked_program
from fastprox._validation import checks
from fastprox._validation.checks import Array
from fastprox.targets._callbacks import CDensity
from fastprox.targets.jax_code import JaxCode, gives_jax_array
from fastprox.targets.python_functions import python_density, value_at
from fastprox.targets.target import Target

_EXPECTED = "int (size_t dim, const double *x, double *grad, double *logp, void *user_data)"
_IN_JAX = "It is written in JAX. Pass it to Potential.from_jax, as a function of one point."

# Types are matched by how they are passed, not by how they are spelled.
_WORD = r"(?:s?size_t|Py_ssize_t|u?intptr_t|u?int64(?:_t)?|(?:unsigned)?longlong" + (
    r"|(?:unsigned)?long|ulong)" if ctypes.sizeof(ctypes.c_long) == 8 else r"|ulonglong)"
)
_STATUS = rf"(?:int|int32(?:_t)?|long|{_WORD})"
_SIGNATURE = re.compile(rf"{_STATUS}\({_WORD},double\*,double\*,double\*,\w+\*\)")


class Potential(Target):
    """The distribution proportional to exp(-V), for your own V.

    Without a `gradient`, V is traced: it is called once with a stand-in for x, differentiated, and from then on run in
    compiled code on all threads. Its data are copied then. If it cannot be traced, a warning says why, and central
    differences stand in for its gradient, under the samplers whose accept step keeps them exact.

    Parameters
    ----------
    value : callable
        V(x) for x of shape (dim,). It gets a copy of x.
    gradient : callable or True, optional
        The gradient of V. True means that `value` returns both. They are then called from Python, on one thread.
    dim : int
    convexity, smoothness : float
        Bounds alpha I <= Hessian V <= beta I, where you know them. They only make oracles cheaper,
        but `convexity` must be true: the rejection oracle raises if it finds otherwise.
    vectorized : bool
        Pass many chains at once, as (n, dim), and expect shapes (n,) and (n, dim). Within a run n is
        constant, so that `jax.jit(jax.vmap(...))` compiles once.
    names : sequence of str, optional

    Examples
    --------
    >>> quartic = Potential(lambda x: (x**4).sum(), dim=2)
    >>> quartic.traced, quartic.gradient([1, 2])
    (True, array([ 4., 32.]))
    """

    def __init__(
        self,
        value: Callable[[Array], Any],
        gradient: Callable[[Array], Any] | Literal[True] | None = None,
        *,
        dim: int,
        convexity: float = 0,
        smoothness: float | None = None,
        vectorized: bool = False,
        names: Iterable[str] | None = None,
    ) -> None:
        if not callable(value):
            raise TypeError(f"value is {value!r:.40}; pass a function of x.")
        if not (gradient is None or gradient is True or callable(gradient)):
            raise TypeError(f"gradient is {gradient!r:.40}; pass a function of x, or True if value returns both.")
        smooth: Callback = _PythonFunctions(value, gradient, bool(vectorized), dim, convexity, smoothness)
        if gradient is None:
            shape = (1, smooth.dim) if vectorized else (smooth.dim,)
            try:
                program = checked_program(value, shape, lambda x: value_at(value, x.reshape(shape)).item())
                smooth = TracedFunction(program, convexity, smoothness)
            except UntraceableError as error:
                reason = _IN_JAX if gives_jax_array(value, shape) else error
                _warn_untraced(reason, f"Each gradient will take {2 * smooth.dim} calls of it, on one thread")
        super().__init__(smooth.form(names))

    @staticmethod
    def from_jax(
        value: Callable[[Any], Any],
        *,
        dim: int,
        convexity: float = 0,
        smoothness: float | None = None,
        names: Iterable[str] | None = None,
    ) -> "Potential":
        """A V that is written in JAX. It is traced, and from then on runs in compiled code on all threads.

        It computes in float64, whatever JAX's own setting. If it cannot be traced, a warning says why, and JAX's own
        gradient is called from Python.

        Parameters
        ----------
        value : callable
            V(x) for x of shape (dim,).
        dim, convexity, smoothness, names
            As for `Potential`.
        """
        if not callable(value):
            raise TypeError(f"value is {value!r:.40}; pass a function of x.")
        code = JaxCode(value, checks.count("dim", dim))
        try:
            smooth: Callback = TracedFunction(code.checked_program(), convexity, smoothness)
        except UntraceableError as error:
            smooth = _PythonFunctions(code.value_and_gradient, True, code.is_jitted, dim, convexity, smoothness)
            _warn_untraced(error, code.cost)
        return Potential._of(smooth.form(names))

    @staticmethod
    def from_log_density(
        function: Any,
        *,
        dim: int,
        convexity: float = 0,
        smoothness: float | None = None,
        names: Iterable[str] | None = None,
    ) -> "Potential":
        """A compiled log density, run on all threads without the GIL.

        Parameters
        ----------
        function : scipy.LowLevelCallable or Numba cfunc
            Of C type `int (size_t dim, const double *x, double *grad, double *logp, void *user_data)`,
            and safe to call from several threads. It writes the log density, which is -V, and the log
            density's gradient. It returns 0 on success, a positive code at a bad point, which is
            outside the support, and a negative code to stop the run.
        dim, convexity, smoothness, names
            As for `Potential`.
        """
        return Potential._of(_CFunction(function, dim, convexity, smoothness).form(names))


class Callback(Smooth):
    """The user's own code, with what they say of its curvature."""

    is_callback = True
    log_concave = None
    cures = FUNCTION

    def __init__(self, dim: int, convexity: float, smoothness: float | None) -> None:
        self.dim = checks.count("dim", dim)
        self.convexity = checks.positive("convexity", convexity, zero=True)
        checks.fits_in_memory(f"dim={self.dim}", 8.0 * self.dim, "lower dim")
        self.smoothness = None if smoothness is None else checks.positive("smoothness", smoothness, zero=True)
        if self.smoothness is not None and self.smoothness < self.convexity:
            raise ValueError(
                f"smoothness is {smoothness:g}, below convexity {convexity:g}; it bounds the Hessian from above."
            )

    def form(self, names: Iterable[str] | None) -> NormalForm:
        return NormalForm(self, labels=None if names is None else checks.labels(names, self.dim))


class TracedFunction(Callback):
    gradient_from = "trace"

    def __init__(self, program: Program, *curvature: Any) -> None:
        super().__init__(program.dim, *curvature)
        self.program = program

    def compile(self) -> Density:
        return self.program.density


def _warn_untraced(error: Exception | str, cost: str) -> None:
    """For the public function that calls this one."""
    warnings.warn(f"value cannot be traced. {error} {cost}, which is far slower than a trace.", stacklevel=3)


class _PythonFunctions(Callback):
    def __init__(self, value: Any, gradient: Any, vectorized: bool, *curvature: Any) -> None:
        super().__init__(*curvature)
        self.value = value
        self.gradient = gradient
        self.batched = vectorized
        self.gradient_from = "differences" if gradient is None else "code"

    def compile(self) -> Density:
        return python_density(self.value, self.gradient, self.dim, self.batched)


class _CFunction(Callback):
    def __init__(self, function: Any, *curvature: Any) -> None:
        super().__init__(*curvature)
        self.function = function
        self.addresses = _addresses(function)

    def __getstate__(self) -> None:
        raise TypeError("cannot pickle a compiled log density: its address means nothing in another process")

    def compile(self) -> Density:
        return CDensity(self.function, *self.addresses, self.dim)


def _addresses(function: Any) -> tuple[int, int]:
    """The addresses of the function and of its user data."""
    from scipy import LowLevelCallable

    if hasattr(function, "address") and hasattr(function, "ctypes"):  # a Numba cfunc
        function = LowLevelCallable(function.ctypes)
    if not isinstance(function, LowLevelCallable):
        raise TypeError(
            f"function is a {type(function).__name__}; pass a scipy.LowLevelCallable or a Numba cfunc of C type "
            f"{_EXPECTED}. For a Python function use Potential(value, gradient, dim=...)."
        )
    if not _SIGNATURE.fullmatch(re.sub(r"\bconst\b|\s", "", function.signature)):
        raise SignatureError(f"function has the C type {function.signature}; it must have the signature {_EXPECTED}.")
    capsule = ctypes.py_object(tuple.__getitem__(function, 0))
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    context = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object)(("PyCapsule_GetContext", ctypes.pythonapi))
    return pointer(capsule, function.signature.encode()), context(capsule) or 0


class SignatureError(TypeError, ValueError):
    """A compiled function has the wrong C type."""
