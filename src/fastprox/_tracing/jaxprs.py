"""Run a jaxpr on traced arrays. Calls are entered, loops are unrolled, and what is constant is computed at once."""

import inspect
import os
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from fastprox._tracing.array import Traced, plain
from fastprox._tracing.errors import UntraceableError, check_size, refuse
from fastprox._tracing.jax_idioms import Idioms, is_literal
from fastprox._tracing.jax_primitives import FACTORISING, FUNCTIONS, PRIMITIVES
from fastprox._tracing.jax_scans import MOST_STEPS, Scan, jaxpr_of

# The parameter that holds the body, for each primitive that only calls one.
CALLS = {
    **dict.fromkeys(["jit", "remat2", "checkpoint"], "jaxpr"),
    **dict.fromkeys(["closed_call", "call", "eval_jaxpr", "custom_jvp_call", "custom_vjp_call"], "call_jaxpr"),
}
_ABRUPT = frozenset(["eq", "ne", "lt", "le", "gt", "ge", "floor", "ceil", "round", "rem"])
_IN_JAX = os.path.join("", "jax", "_src", "")
# The custom rules in this folder only guard against NaN, as the tracer does itself, and a power law's is mistaken.
_IN_NUMPYRO = os.path.join("", "numpyro", "distributions", "")


class _Step(NamedTuple):
    rule: Callable[..., Any]
    operands: Sequence[Any]
    equation: Any


class Lowering:
    """One run of a jaxpr.

    Attributes
    ----------
    has_custom_rule : bool
        Whether it entered a function whose derivative JAX takes from a rule, which may not be that of its body.
    """

    def __init__(self) -> None:
        self.has_custom_rule = False
        self._plans: dict[Any, list[_Step]] = {}
        self._steps = 0

    def run(self, closed: Any, *arguments: Any) -> list[Any]:
        jaxpr = getattr(closed, "jaxpr", closed)
        if jaxpr not in self._plans:
            self._plans[jaxpr] = self._plan(jaxpr)
        values = dict(zip(jaxpr.invars, arguments, strict=True))
        for variable, value in zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=True):
            values[variable] = _held(value, variable.aval)

        def read(variables: Sequence[Any]) -> list[Any]:
            return [
                _held(np.asarray(each.val, each.aval.dtype), each.aval) if is_literal(each) else values[each]
                for each in variables
            ]

        self._count(len(self._plans[jaxpr]) + 1)
        for rule, operands, equation in self._plans[jaxpr]:
            try:
                results = rule(*read(operands))
            except UntraceableError as error:
                if not str(error).startswith("In "):
                    error.args = (_place(equation) + str(error),)
                raise
            results = results if isinstance(results, list | tuple) else [results]
            for variable, result in zip(equation.outvars, results, strict=True):
                values[variable] = _held(result, variable.aval)
        return read(jaxpr.outvars)

    def _count(self, steps: int) -> None:
        self._steps += steps
        check_size("operations", self._steps, MOST_STEPS)

    def _plan(self, jaxpr: Any) -> list[_Step]:
        """The steps that the results need."""
        idioms = Idioms(jaxpr)
        needed = {id(variable) for variable in jaxpr.outvars}
        steps = []
        for equation in reversed(jaxpr.eqns):
            if not needed.isdisjoint(map(id, equation.outvars)):
                rule, operands = idioms.ending_in(equation) or (self._rule(equation), equation.invars)
                steps.append(_Step(rule, operands, equation))
                needed.update(map(id, operands))
        return steps[::-1]

    def _rule(self, equation: Any) -> Callable[..., Any]:
        name = equation.primitive.name
        if name in CALLS:
            body = equation.params[CALLS[name]]
            function, _, path = getattr(body, "jaxpr", body).debug_info.func_src_info.partition(" at ")
            first = equation.params.get("num_consts", 0)
            if function in FACTORISING and _IN_JAX in path:
                return FACTORISING[function]
            is_known = function in FUNCTIONS and _IN_JAX in path and len(equation.outvars) == 1
            if is_known and _are_aligned(equation.invars[first:], equation.outvars[0]):
                return lambda *operands: FUNCTIONS[function](*operands[first:])
            return partial(self._custom if name.startswith("custom") and _IN_NUMPYRO not in path else self.run, body)
        if name == "call_hi_primitive":  # it stands for a function of other primitives, and has its own derivative
            expand = partial(equation.primitive.to_lojax, **equation.params)
            return partial(self._custom, jaxpr_of(expand, [each.aval for each in equation.invars]))
        if name == "scan":
            return lambda *operands: Scan(self.run, operands, equation.params).results()
        if name == "div" and equation.outvars[0].aval.dtype.kind in "iu":
            name = "integer_div"
        rule: Any = {"while": self._while, "cond": self._cond}.get(name) or PRIMITIVES.get(name)
        if rule is None or any(_is_opaque(each.aval) for each in [*equation.invars, *equation.outvars]):
            return partial(_by_jax, equation)
        rule = partial(rule, **{key: equation.params[key] for key in _parameters(rule)})
        return (lambda *operands: rule(*_narrowed(equation, operands))) if stays_narrow(equation) else rule

    def _custom(self, body: Any, *arguments: Any) -> list[Any]:
        self.has_custom_rule |= any(isinstance(argument, Traced) for argument in arguments)
        return self.run(body, *arguments)

    def _while(self, *operands: Any, cond_jaxpr: Any, cond_nconsts: int, body_jaxpr: Any, body_nconsts: int) -> Any:
        reason = "The length of a while_loop depends on x. Use scan, or fori_loop with fixed bounds."
        fixed = operands[cond_nconsts : cond_nconsts + body_nconsts]
        state = list(operands[cond_nconsts + body_nconsts :])
        while plain(self.run(cond_jaxpr, *operands[:cond_nconsts], *state)[0], reason):
            state = self.run(body_jaxpr, *fixed, *state)
        return state

    def _cond(self, which: Any, *operands: Any, branches: Sequence[Any]) -> list[Any]:
        if not isinstance(which, Traced):
            return self.run(branches[which], *operands)
        outcomes = [self.run(branch, *operands) for branch in branches]
        return [PRIMITIVES["select_n"](which, *cases) for cases in zip(*outcomes, strict=True)]


def _are_aligned(operands: Sequence[Any], result: Any) -> bool:
    """Whether NumPy would pair the entries as JAX does. After `vmap`, an operand may lack the last axis."""
    return all(each.aval.ndim in (0, result.aval.ndim) for each in operands)


@cache
def _keywords(function: Callable[..., Any]) -> list[str]:
    return inspect.getfullargspec(function).kwonlyargs


def _parameters(rule: Callable[..., Any]) -> list[str]:
    return [] if isinstance(rule, np.ufunc) else _keywords(getattr(rule, "__func__", rule))


def is_narrow(dtype: Any) -> bool:
    """Whether it is a float of less than 64 bits. NumPy does not know the kind of bfloat16."""
    return isinstance(dtype, np.dtype) and dtype.kind in "fV" and 0 < dtype.itemsize < 8


def stays_narrow(equation: Any) -> bool:
    """Whether it compares or rounds narrow floats. Widened, the float32 data 0.7 would fall short of a limit of 0.7."""
    if not any(is_narrow(getattr(operand.aval, "dtype", None)) for operand in equation.invars):
        return False
    name = equation.primitive.name
    return name in _ABRUPT or (name == "convert_element_type" and equation.outvars[0].aval.dtype.kind in "biu")


def _narrowed(equation: Any, operands: Sequence[Any]) -> list[Any]:
    """The operands in the equation's own types."""
    pairs = zip(operands, [variable.aval.dtype for variable in equation.invars], strict=True)
    return [x.astype(dtype) if is_narrow(dtype) and not isinstance(x, Traced) else x for x, dtype in pairs]


def _is_opaque(aval: Any) -> bool:
    """Whether it is something that a trace cannot hold, such as a random key or a complex number."""
    return not isinstance(getattr(aval, "dtype", None), np.dtype) or aval.dtype.kind == "c"


def _held(value: Any, aval: Any) -> Any:
    """A traced array if it depends on the input, and otherwise NumPy's, in which a float of any width is float64."""
    if isinstance(value, Traced):
        if not value.is_constant:
            return value if value.shape == aval.shape else np.broadcast_to(value, aval.shape)
        value = plain(value)
    if _is_opaque(aval):
        return value
    value = np.asarray(value).astype(aval.dtype if aval.dtype.kind in "biu" else float, copy=False)
    return value if value.shape == aval.shape else np.broadcast_to(value, aval.shape)


def _by_jax(equation: Any, *operands: Any) -> Any:
    """JAX itself computes an operation on constants that the table lacks. That takes a compilation."""
    import jax

    if any(isinstance(operand, Traced) for operand in operands):
        if any(getattr(result.aval.dtype, "kind", None) == "c" for result in equation.outvars):
            refuse("A complex number has no trace. Write it with real numbers, such as a Fourier basis's matrix.")
        refuse(f"JAX's {equation.primitive.name} has no trace. Write it with operations that have one.")
    with jax.enable_x64(True):
        return bound(equation, operands)


def bound(equation: Any, operands: Sequence[Any]) -> Any:
    """The equation's results by JAX, for operands that may have been widened."""
    parameters = equation.primitive.get_bind_params(equation.params)
    functions, parameters = parameters if type(parameters) is tuple else ((), parameters)  # a pair in older JAX
    return equation.primitive.bind(*functions, *_narrowed(equation, operands), **parameters)


def _place(equation: Any) -> str:
    from jax.extend import source_info_util

    place = source_info_util.summarize(equation.source_info)
    return f"In {place}: " if place else ""
