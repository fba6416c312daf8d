"""JAX's `scan`. If each part of its state is constant, forgets its past or is affine in it, it runs as vectors.

That covers autoregressions, moving averages, GARCH and running totals. Any other scan is unrolled.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastprox._tracing._interpreter import TILE
from fastprox._tracing.array import Traced, traced
from fastprox._tracing.errors import MOST_ARRAY, check_size
from fastprox._tracing.graph import MOST_NODES
from fastprox._tracing.jax_idioms import is_literal
from fastprox._tracing.reductions import recurrence

MOST_STEPS = 2 * MOST_NODES  # equations that a trace may run; half of them only move entries
_SUMS = ("add", "add_any", "sub", "neg")


class _Sources(NamedTuple):
    """The places of the arguments that a variable depends on, and of those in which it is not affine entry by entry."""

    every: frozenset[int] = frozenset()
    bent: frozenset[int] = frozenset()


class Scan:
    """`run` evaluates a jaxpr. Its arguments are fixed values, the state, and a row of each series, in that order."""

    def __init__(self, run: Callable[..., list[Any]], operands: Sequence[Any], parameters: dict[str, Any]) -> None:
        self.run = run
        self.body = parameters["jaxpr"]
        self.length = parameters["length"]
        self.order = slice(None, None, -1 if parameters["reverse"] else 1)
        self.state = _state(parameters)
        self.operands = [each[self.order] if at >= self.state.stop else each for at, each in enumerate(operands)]
        self.histories: dict[int, Any] = {}  # of parts of the state, by their places, with a row more than the steps
        own = [_Sources(frozenset([at])) for at in range(len(operands))]
        self.sources = dict(zip(self.state, _sources(self.body.jaxpr, own), strict=False))

    def results(self) -> list[Any]:
        constant = self._constant_parts()
        others = self._in_order(constant)
        if others is None:
            last, rows = self._unrolled(self.body, self.state)
            empty = [np.empty((0, *aval.shape)) for aval in self.body.out_avals[len(last) :]]
            series = [np.stack(column) for column in zip(*rows, strict=True)] or empty
        else:
            self._find_histories(constant, others)
            last = [self.histories[at][-1] for at in self.state]
            series = self._at_every_step(lambda *arguments: self._step(*arguments)[len(last) :])
        return [*last, *[each[self.order] for each in series]]

    def _constant_parts(self) -> list[int]:
        varying = {at for at, operand in enumerate(self.operands) if isinstance(operand, Traced)}
        for _ in self.state:
            varying |= {at for at in self.state if self.sources[at].every & varying}
        return [at for at in self.state if at not in varying]

    def _in_order(self, constant: list[int]) -> list[int] | None:
        """The other parts of the state, each after those that it needs. None if the scan is to be unrolled."""
        avals = [variable.aval for equation in self.body.eqns for variable in equation.outvars] + self.body.in_avals
        if not all(isinstance(getattr(aval, "dtype", None), np.dtype) for aval in avals):  # such as a random key's
            return None
        if self.length <= TILE or any(self.length * aval.size > MOST_ARRAY // 10 for aval in avals):
            return None
        left = [at for at in self.state if at not in constant]
        ordered = []
        while left:
            ready = [at for at in left if at not in self.sources[at].bent and self.sources[at].every & {*left} <= {at}]
            if not ready:
                return None
            ordered += ready
            left = [at for at in left if at not in ready]
        return ordered

    def _unrolled(self, body: Any, parts: Sequence[int]) -> tuple[list[Any], list[list[Any]]]:
        """The last values of these parts of the state, which the body gives first, and what else each step gives."""
        check_size("operations", self.length * (1 + len(body.eqns) * (body is self.body)), MOST_STEPS)
        arguments = self.operands[: self.state.stop]
        rows = []
        for step in range(self.length):
            results = self.run(body, *arguments, *[each[step, ...] for each in self.operands[self.state.stop :]])
            for at, result in zip(parts, results, strict=False):
                arguments[at] = result
            rows.append(results[len(parts) :])
        return [arguments[at] for at in parts], rows

    def _find_histories(self, constant: list[int], others: list[int]) -> None:
        if constant:
            body = jaxpr_of(lambda *arguments: 2 * [self._next(at, arguments) for at in constant], self.body.in_avals)
            for at, column in zip(constant, zip(*self._unrolled(body, constant)[1], strict=True), strict=True):
                self.histories[at] = np.stack([self.operands[at], *column])
        for at in others:
            self.histories[at] = self._history(at)

    def _history(self, at: int) -> Any:
        import jax

        first = traced(self.operands[at]).reshape(1, *self.operands[at].shape)
        if at not in self.sources[at].every:
            return np.concatenate([first, *self._at_every_step(lambda *arguments: self._next(at, arguments))])

        def line(*arguments: Any) -> Any:
            zero = jax.numpy.zeros_like(arguments[at])
            return jax.jvp(lambda x: self._next(at, (*arguments[:at], x, *arguments[at + 1 :])), (zero,), (zero + 1,))

        terms, factors = self._at_every_step(line)
        factors = np.concatenate([traced(np.zeros(first.shape)), factors]).swapaxes(0, -1)
        return recurrence(np.concatenate([first, terms]), 0, lambda rows, is_first: (factors, rows))

    def _at_every_step(self, function: Callable[..., Any]) -> list[Any]:
        """A function of the body's arguments, that needs only the parts of the state whose histories are known."""
        import jax

        arguments = [self.histories[at][:-1] if at in self.histories else each for at, each in enumerate(self.operands)]
        axes = [0 if at in self.histories or at >= self.state.stop else None for at in range(len(arguments))]
        avals = [aval.update(shape=each.shape) for aval, each in zip(self.body.in_avals, arguments, strict=True)]
        return self.run(jaxpr_of(jax.vmap(function, axes, axis_size=self.length), avals), *arguments)

    def _step(self, *arguments: Any) -> list[Any]:
        from jax.extend.core import jaxpr_as_fun

        return jaxpr_as_fun(self.body)(*arguments)

    def _next(self, at: int, arguments: Sequence[Any]) -> Any:
        return self._step(*arguments)[at - self.state.start]


def _state(parameters: dict[str, Any]) -> range:
    """The places of the state among a scan's operands."""
    if "ft_in" in parameters:
        fixed, carried, _ = map(len, parameters["ft_in"].unpack())
    else:  # older JAX gives counts in place of a tree
        fixed = parameters["num_consts"]
        carried = parameters["num_carry"]
    return range(fixed, fixed + carried)


def jaxpr_of(function: Callable[..., Any], avals: Sequence[Any]) -> Any:
    import jax

    with jax.enable_x64(True):
        return jax.make_jaxpr(function)(*[jax.ShapeDtypeStruct(aval.shape, aval.dtype) for aval in avals])


def _sources(jaxpr: Any, of_arguments: Sequence[_Sources]) -> list[_Sources]:
    """Of each of the jaxpr's results."""
    known = dict(zip(jaxpr.invars, of_arguments, strict=True))

    def read(variables: Sequence[Any]) -> list[_Sources]:
        return [_Sources() if is_literal(each) else known.get(each, _Sources()) for each in variables]

    for equation in jaxpr.eqns:
        operands = read(equation.invars)
        every = frozenset().union(*[operand.every for operand in operands])
        bent = _bent(equation, operands, every).union(*[operand.bent for operand in operands])
        known.update(dict.fromkeys(equation.outvars, _Sources(every, bent)))
    return read(jaxpr.outvars)


def _bent(equation: Any, operands: list[_Sources], every: frozenset[int]) -> frozenset[int]:
    """The arguments in which this equation is not affine."""
    name = equation.primitive.name
    if name == "jit":
        return frozenset().union(*[result.bent for result in _sources(equation.params["jaxpr"].jaxpr, operands)])
    if not equation.outvars or getattr(equation.outvars[0].aval.dtype, "kind", None) != "f":
        return every
    if name in _SUMS or name == "convert_element_type":
        return frozenset()
    if name == "mul":
        return operands[0].every & operands[1].every
    return operands[name == "div"].every if name in ("div", "select_n") else every
