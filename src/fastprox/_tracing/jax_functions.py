"""A JAX function of one vector: its trace, and JAX's own float64 results to check that against."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from fastprox._tracing.array import Traced
from fastprox._tracing.errors import UntraceableError
from fastprox._tracing.jax_idioms import is_literal
from fastprox._tracing.jax_primitives import PRIMITIVES
from fastprox._tracing.jaxprs import CALLS, Lowering, bound, is_narrow, stays_narrow
from fastprox._tracing.program import Program
from fastprox._validation.checks import Array

# A check makes a few calls, so its time is that of compiling, which these cut to a third.
_UNOPTIMISED = {"xla_backend_optimization_level": 0, "xla_cpu_use_fusion_emitters": False}
ERROR = 2e-6  # of JAX's special functions, relative to their size; that of betaln reaches 1.2e-6


class JaxFunction:
    """It calls the function once, with JAX's stand-in for a vector of float64. Its errors come out as themselves."""

    def __init__(self, function: Callable[[Any], Any], dim: int) -> None:
        import jax

        # JAX would remember the jaxpr of a function that it has seen, and with that its old data.
        with jax.enable_x64(True):
            self.closed = jax.make_jaxpr(lambda x: function(x))(np.zeros(dim))
        self.dim = dim
        self._has_custom_rule = False

    def lower(self, x: Traced) -> Any:
        lowering = Lowering()
        (result,) = lowering.run(self.closed, x)
        self._has_custom_rule = lowering.has_custom_rule
        return result

    @cached_property
    def value(self) -> Callable[[Array], Array]:
        return self._compiled(self._evaluate)

    def check_gradient(self, program: Program, points: Array) -> None:
        """For the program of the last trace. Only a custom rule can make equal functions' gradients differ."""
        import jax

        if not self._has_custom_rule:
            return
        gradient = self._compiled(lambda consts, x: jax.grad(lambda x: self._evaluate(consts, x).sum())(x))
        for point, ours in zip(points, program.routine(1)(points), strict=True):
            theirs = gradient(point)
            is_finite = np.isfinite(theirs)
            allowed = ERROR * (1 + abs(theirs[is_finite]).max(initial=0))
            if np.isfinite(self.value(point)) and not (abs(ours[is_finite] - theirs[is_finite]) <= allowed).all():
                raise UntraceableError(
                    "A custom_jvp or custom_vjp rule in it is not the derivative of its function's body. Correct the "
                    "rule, or remove it and write a body that can be differentiated."
                )

    def _evaluate(self, consts: list[Any], x: Any) -> Any:
        return _widened(self.closed.jaxpr, consts, x)[0]

    def _compiled(self, function: Callable[..., Any]) -> Callable[[Array], Array]:
        """The data are arguments, since XLA takes long to fold large constants."""
        import jax

        with jax.enable_x64(True):
            lowered = jax.jit(function).lower(self.closed.consts, np.zeros(self.dim))
        try:
            compiled = lowered.compile(_UNOPTIMISED)
        except jax.errors.JaxRuntimeError:  # XLA drops its options without notice
            compiled = lowered.compile()

        def call(point: Array) -> Array:
            with jax.enable_x64(True):
                return np.asarray(compiled(self.closed.consts, point), float)

        return call


def _widened(jaxpr: Any, consts: Any, *arguments: Any) -> list[Any]:
    """JAX's evaluation, but all in float64. Even in its 64-bit mode, JAX takes the log of int32 data in float32."""
    import jax

    if not _has_narrow(jaxpr):
        return jax.core.eval_jaxpr(jaxpr, consts, *arguments)
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], map(_wide, [*consts, *arguments]), strict=True))

    def read(variables: list[Any]) -> list[Any]:
        return [
            _wide(np.asarray(each.val, each.aval.dtype)) if is_literal(each) else values[each] for each in variables
        ]

    for equation in jaxpr.eqns:
        results = _widened_equation(equation, read(equation.invars))
        results = results if equation.primitive.multiple_results else [results]
        values.update(zip(equation.outvars, map(_wide, results), strict=True))
    return read(jaxpr.outvars)


def _widened_equation(equation: Any, operands: list[Any]) -> Any:
    primitive = equation.primitive
    if primitive.name in CALLS:
        body = equation.params[CALLS[primitive.name]]
        jaxpr = getattr(body, "jaxpr", body)
        if _has_narrow(jaxpr):
            return _widened(jaxpr, getattr(body, "consts", ()), *operands)
    elif primitive.name in (*PRIMITIVES, "scan", "while", "cond") and not stays_narrow(equation):
        return primitive.bind(*operands, **{key: _wide_parameter(value) for key, value in equation.params.items()})
    return bound(equation, operands)


def _wide_parameter(value: Any) -> Any:
    import jax

    if isinstance(value, np.dtype):
        return np.dtype(float) if is_narrow(value) else value
    if type(value) is tuple:
        return tuple(map(_wide_parameter, value))
    if hasattr(value, "consts") and _has_narrow(value.jaxpr):
        arguments = [jax.ShapeDtypeStruct(aval.shape, _wide_parameter(aval.dtype)) for aval in value.in_avals]
        return jax.make_jaxpr(partial(_widened, value.jaxpr, value.consts))(*arguments)
    return value


def _wide(array: Any) -> Any:
    return array.astype(float) if is_narrow(getattr(array, "dtype", None)) else array


def _has_narrow(jaxpr: Any) -> bool:
    made = [variable for equation in jaxpr.eqns for variable in (*equation.invars, *equation.outvars)]
    dtypes = (getattr(variable.aval, "dtype", None) for variable in [*made, *jaxpr.outvars])
    parameters = [value for equation in jaxpr.eqns for value in equation.params.values()]
    parameters += [branch for equation in jaxpr.eqns for branch in equation.params.get("branches", ())]
    bodies = [getattr(value, "jaxpr", value) for value in parameters if hasattr(value, "eqns")]
    return any(map(is_narrow, dtypes)) or any(map(_has_narrow, bodies))
