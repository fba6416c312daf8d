"""Stable forms of what libraries' densities write plainly, and the outcomes of checks that a transform makes true."""

import math
from collections.abc import Callable

import numpy as np

from fastprox._tracing import elementwise
from fastprox._tracing._instructions import Op
from fastprox._tracing.elementwise import expit, less, where
from fastprox._tracing.graph import PLACE, Node, is_negated
from fastprox._tracing.signs import QUOTIENTS_AND_PRODUCTS, VIEWS, is_positive, is_share

_WITH_LOGARITHM = frozenset([Op.EXP, Op.EXPIT, Op.EXPIT_COMPLEMENT, Op.NDTR])
_DEPTH = 4  # products and views that a logarithm is taken through


def _has_logarithm(x: Node, depth: int = _DEPTH) -> bool:
    """Whether it has a factor whose logarithm is known without computing the factor."""
    if depth and (x.op in QUOTIENTS_AND_PRODUCTS or x.op in VIEWS):
        return any(_has_logarithm(arg, depth - 1) for arg in x.args)
    return x.op in _WITH_LOGARITHM


def _on_owners(function: Callable[[Node], Node], view: Node) -> Node:
    """A function of a slice or a gather, applied to the nodes that its entries come from."""
    slots = view.slots()
    for owner, at in view.graph.by_owner(view.slots()):
        slots[at] = function(owner).slots(owner.size)[slots[at] & PLACE]
    return view.graph.select(slots)


def log(x: Node) -> Node:
    if x.op in VIEWS and _has_logarithm(x):
        return _on_owners(log, x)
    if x.op in QUOTIENTS_AND_PRODUCTS and _has_logarithm(x) and all(map(is_positive, x.args)):
        a, b = map(log, x.args)
        return a - b if x.op is Op.DIV else a + b
    if x.op is Op.SUB and x.args[0].number == 1:
        return log1p(-x.args[1])
    if x.op is Op.ADD and x.args[0].number == 1:
        return log1p(x.args[1])
    return elementwise.log(x)


def log1p(x: Node) -> Node:
    if is_negated(x) and x.args[1].op is Op.EXP:
        return log1mexp(x.args[1].args[0])
    if is_negated(x) and _has_complement(x.args[1]):
        return log(_complement(x.args[1]))
    return elementwise.log1p(x)


def log1mexp(x: Node) -> Node:
    """log(1 - exp(x)). PyMC gets an upper tail by applying it to the lower one, which has then lost its digits."""
    if x.op in VIEWS and any(owner.op in (Op.WHERE, Op.LOG, Op.LOG_NDTR) for owner in x.args):
        return _on_owners(log1mexp, x)
    if x.op is Op.WHERE:
        test, yes, no = x.args
        if test.op is Op.LESS and x is _plain_log1mexp(test.args[0]):
            return test.args[0]
        if yes.number is not None or no.number is not None:
            return where(test, log1mexp(yes), log1mexp(no))
    if x.op is Op.LOG_NDTR:
        return (-x.args[0]).apply(Op.LOG_NDTR)
    if is_negated(x) and x.args[1].op is Op.LOGADDEXP and x.args[1].args[1].number == 0:
        return -elementwise.softplus(-x.args[1].args[0])
    return log1p(-x.args[0]) if x.op is Op.LOG else _plain_log1mexp(x)


def _plain_log1mexp(x: Node) -> Node:
    """Each form is exact on its own side of log(1/2)."""
    return where(less(x, -math.log(2)), (-x.apply(Op.EXP)).apply(Op.LOG1P), (-x.apply(Op.EXPM1)).apply(Op.LOG))


def _has_complement(x: Node) -> bool:
    if x.op in VIEWS:
        return all(owner.op is Op.CONSTANT or _has_complement(owner) for owner in x.args)
    return x.op in (Op.EXPIT, Op.EXPIT_COMPLEMENT, Op.NDTR)


def _complement(x: Node) -> Node:
    """1 - x, without cancelling, for a chance that is close to one."""
    if x.op in VIEWS:
        return _on_owners(_complement, x)
    if x.op is Op.CONSTANT:
        return 1.0 - x
    if x.op is Op.NDTR:
        return (-x.args[0]).apply(Op.NDTR)
    return expit(-x.args[0] if x.op is Op.EXPIT else x.args[0])


def add(a: Node, b: Node) -> Node:
    for shift, other in ((a, b), (b, a)):  # one plus or minus the error function is a normal tail
        scale, rest = (other.args[0].number, other.args[1]) if other.op is Op.MUL else (1.0, other)
        if rest.op is Op.ERF and scale and shift.number == abs(scale):
            return 2 * abs(scale) * (math.copysign(math.sqrt(2), scale) * rest.args[0]).apply(Op.NDTR)
    if a.op is b.op is Op.MUL:  # a beta law's two shapes, made from its mean, add up to its precision
        for share, whole in (a.args, a.args[::-1]):
            if share.op is Op.EXPIT and b is _complement(share) * whole:
                return whole
    return a + b


def subtract(a: Node, b: Node) -> Node:
    if a.number == 1 and _has_complement(b):
        return _complement(b)
    if a.number == 1 and b.op is Op.EXP:
        return -b.args[0].apply(Op.EXPM1)
    if a.op is Op.EXP and b.number == 1:
        return a.args[0].apply(Op.EXPM1)
    return add(a, -b) if b.op is Op.ERF else a - b


def gammaln(x: Node) -> Node:
    """Counts take few values, so the log gamma of each count plus one parameter is computed once for each value."""
    data, shift = _data_and_shift(x, _DEPTH)
    if data is not None and x.size > 1:
        values, places = np.unique(np.broadcast_to(data.detail, x.size), return_inverse=True)
        if 2 * len(values) <= x.size:
            few = elementwise.gammaln(x.graph.constant(values) + shift)
            return x.graph.select(few.slots(len(values))[places])
    return elementwise.gammaln(x)


def _data_and_shift(x: Node, depth: int) -> tuple[Node | None, Node]:
    """x as a constant plus a node of size 1. The constant is None if x is not known to be such a sum."""
    zero = x.graph.number(0.0)
    if x.op is Op.CONSTANT:
        return x, zero
    if x.size == 1:
        return zero, x
    if x.op is Op.ADD and depth:
        (data, shift), (more_data, more_shift) = (_data_and_shift(arg, depth - 1) for arg in x.args)
        if data is not None and more_data is not None:
            return data + more_data, shift + more_shift
    return None, zero


def power(base: Node, exponent: Node) -> Node:
    if exponent.number is None and is_positive(base) and not (base.is_stepped and exponent.is_stepped):
        return elementwise.exp(exponent.apply(Op.TIMES, log(base)))
    return elementwise.power(base, exponent)


def _always_below(a: Node, b: Node) -> bool:
    """Whether a < b is known."""
    return a.number is not None and a.number <= 0 and is_positive(b, or_zero=a.number < 0)


def _never_above(a: Node, b: Node) -> bool:
    """Whether a <= b is known."""
    if a.number is not None:
        return a.number == -math.inf or (a.number <= 0 and is_positive(b, or_zero=True))
    return b.number is not None and (b.number == math.inf or (b.number >= 1 and is_share(a)))


def is_less(a: Node, b: Node) -> Node:
    if _always_below(a, b) or _never_above(b, a):
        return a.graph.number(float(_always_below(a, b)))
    return less(a, b)


def is_at_most(a: Node, b: Node) -> Node:
    if _never_above(a, b) or _always_below(b, a):
        return a.graph.number(float(_never_above(a, b)))
    return a.apply(Op.AT_MOST, b)


def is_equal(a: Node, b: Node) -> Node:
    return a.graph.number(0.0) if _always_below(a, b) or _always_below(b, a) else elementwise.equal(a, b)
