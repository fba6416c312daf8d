"""A potential that is written in JAX: its checked trace, or JAX's own gradient where it has none."""

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from fastprox._tracing.array import GRAPH
from fastprox._tracing.errors import OversizedTraceError, UntraceableError, for_library
from fastprox._tracing.program import Program
from fastprox._tracing.trace import agrees, potential_program, telling_points, tracing, trial_points
from fastprox._validation.checks import Array


def gives_jax_array(function: Callable[[Array], Any], shape: tuple[int, ...]) -> bool:
    if "jax" in sys.modules:
        with suppress(Exception):  # the point may be outside its domain
            return isinstance(function(trial_points(shape[-1])[-2].reshape(shape)), sys.modules["jax"].Array)
    return False


class JaxCode:
    """`is_jitted` turns False if tracing finds that the function needs numbers, so that JAX cannot compile it."""

    def __init__(self, function: Callable[[Any], Any], dim: int) -> None:
        self.function = function
        self.dim = dim
        self.is_jitted = True

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_both"}

    @property
    def cost(self) -> str:
        how = "" if self.is_jitted else " and not compiled, a point at a time"
        return f"JAX's own gradient will be called from Python{how}"

    def checked_program(self) -> Program:
        import jax

        from fastprox._tracing.jax_functions import ERROR, JaxFunction

        try:
            function = JaxFunction(self._number, self.dim)
        except (jax.errors.ConcretizationTypeError, jax.errors.NonConcreteBooleanIndexError) as error:
            self.is_jitted = False
            self.value_and_gradient(trial_points(self.dim)[-2])  # if JAX cannot differentiate it either, it says so
            raise UntraceableError(
                "It branches or indexes on a value that depends on x. Write jnp.where(condition, a, b); for a "
                "support, use Composite(target, lower=..., upper=...)."
            ) from error
        try:
            with tracing(self.dim) as x:
                graph = GRAPH.get()
                program = potential_program(function.lower(x))
        except (UntraceableError, OversizedTraceError) as error:
            raise UntraceableError(for_library(error)) from error
        points = telling_points(graph, program)
        if not agrees(program, lambda point: function.value(point).item(), points, np.zeros(self.dim), ERROR):
            raise UntraceableError("Its trace disagrees with JAX. Please report it as a bug in fastprox.")
        function.check_gradient(program, points)
        return program

    def value_and_gradient(self, x: Array) -> Any:
        import jax

        with jax.enable_x64(True):  # this changes JAX's setting only in this thread and this block
            return self._both(x if self.is_jitted else jax.numpy.asarray(x))

    @cached_property
    def _both(self) -> Callable[[Any], Any]:
        import jax

        both = jax.value_and_grad(self._number)
        return jax.jit(jax.vmap(both)) if self.is_jitted else both

    def _number(self, x: Any) -> Any:
        import jax.numpy as jnp

        returned = self.function(x)
        if returned is None or isinstance(returned, tuple | list | dict):
            raise ValueError(f"value returned a {type(returned).__name__}; it must return V(x) alone, as one number.")
        if jnp.size(returned) != 1 or jnp.iscomplexobj(returned):
            raise ValueError(f"value returned a {jnp.asarray(returned).aval}; it must return one real number.")
        return jnp.asarray(returned, float).reshape(())
