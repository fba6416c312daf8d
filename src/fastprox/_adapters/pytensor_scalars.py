"""PyTensor's scalar operations on nodes.

PyMC writes its densities plainly, and leaves it to PyTensor's rewrites to make them stable. Those rewrites take longer
than a whole fit, so the stable forms are chosen here. So are the outcomes of the checks that a transform makes true.
"""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from fastprox._tracing import elementwise
from fastprox._tracing._instructions import Op
from fastprox._tracing.elementwise import expit, less, softplus, times, where
from fastprox._tracing.graph import Node
from fastprox._tracing.signs import is_positive
from fastprox._tracing.stable import add, gammaln, is_at_most, is_equal, is_less, log, log1mexp, log1p, power, subtract


def _product(a: Node, b: Node) -> Node:
    """The logarithm of a positive number is finite, even if the number underflows, so zero times it is zero."""
    is_finite = any(each.op is Op.LOG and is_positive(each.args[0]) for each in (a, b))
    return a.apply(Op.TIMES if is_finite else Op.MUL, b)


def divide(a: Node, b: Node) -> Node:
    mean = _negative_binomial_mean(a, b)
    if mean is not None:
        return mean
    if b.op is Op.ADD and b.args[0].number == 1 and b.args[1].op is Op.EXP and a is b.args[1]:
        return expit(a.args[0])
    if b.op is Op.EXP and (a.op is Op.EXP or a.number == 1):
        return elementwise.exp(log(a) - b.args[0])
    if a.number == 1 and b.op is Op.DIV and b.args[0].number == 1:  # PyMC turns a rate into a scale, and back
        return b.args[1]
    return elementwise.divide(a, b)


def _negative_binomial_mean(a: Node, p: Node) -> Node | None:
    """PyMC turns a mean into p = n / (mean + n), and back by n (1 - p) / p, which loses a small mean's digits."""
    if p.op is not Op.DIV or p.args[1].op is not Op.ADD or p.args[0] not in p.args[1].args:
        return None
    n, total = p.args
    return total.args[total.args[0] is n] if a is n * (1.0 - p) else None


def _upper_gamma(shape: Node, x: Node) -> Node:
    """At a shape of one it is a Poisson law's chance of zero, by which hurdle models divide."""
    if shape.number == 1 and is_positive(x, or_zero=True):
        return elementwise.exp(-x)
    return elementwise.FUNCTIONS["gammaincc"](shape, x)


def _either(a: Node, b: Node) -> Node:
    if b.number is not None:
        a, b = b, a
    if a.number is not None:
        return a if a.number else b
    return elementwise.maximum(a, b)


def _chained(function: Callable[[Any, Any], Any], *operands: Any) -> Any:
    return reduce(function, operands)


# By the name of the operation's class. Any other is traced as the NumPy or SciPy function that it names.
FUNCTIONS: dict[str, Callable[..., Node]] = {
    "Add": partial(_chained, add),
    "Mul": partial(_chained, _product),
    "Sub": subtract,
    "TrueDiv": divide,
    "Reciprocal": lambda x: divide(x.graph.number(1.0), x),
    "Pow": power,
    "Mod": elementwise.FUNCTIONS["remainder"],
    "Abs": lambda x: x if is_positive(x, or_zero=True) else elementwise.absolute(x),
    "Sign": lambda x: x.graph.number(1.0) if is_positive(x) else x.apply(Op.SIGN),
    "Clip": lambda x, low, high: where(less(x, low), low, where(less(high, x), high, x)),
    "RoundHalfToEven": lambda x: x.apply(Op.RINT),
    "RoundHalfAwayFromZero": lambda x: x.apply(Op.SIGN) * elementwise.floor(elementwise.absolute(x) + 0.5),
    "Log": log,
    "Log1p": log1p,
    "Log1mexp": log1mexp,
    "Softplus": softplus,
    "XlogX": lambda x: times(x, log(x)),
    "XlogY0": lambda x, y: times(x, log(y)),
    "GammaLn": gammaln,
    "GammaIncC": _upper_gamma,
    "TriGamma": lambda x: x.apply(Op.TRIGAMMA),
    "LT": is_less,
    "GT": lambda a, b: is_less(b, a),
    "LE": is_at_most,
    "GE": lambda a, b: is_at_most(b, a),
    "EQ": is_equal,
    "NEQ": lambda a, b: 1.0 - is_equal(a, b),
}

# What these mean where the result is a truth value.
ON_TRUTH_VALUES: dict[str, Callable[..., Node]] = {
    **dict.fromkeys(["AND", "Mul", "Minimum"], partial(_chained, times)),
    **dict.fromkeys(["OR", "Add", "Maximum"], partial(_chained, _either)),
}

# On numbers, PyTensor's own Python code calls these once for each entry, which takes seconds on large data.
ON_NUMBERS: dict[str, Callable[..., np.ndarray]] = {
    "Add": partial(_chained, np.add),
    "Mul": partial(_chained, np.multiply),
    "Clip": lambda x, low, high: np.where(x < low, low, np.where(x > high, high, x)),
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Log1mexp": lambda x: np.where(x < -math.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x))),
    "Second": lambda like, x: np.broadcast_arrays(like, x)[1],
    "Cast": lambda x: x,
    "Identity": lambda x: x,
}
