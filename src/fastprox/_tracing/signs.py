"""What is known of a node's sign from the way in which it was computed, as it would be with exact arithmetic."""

from fastprox._tracing._instructions import Op
from fastprox._tracing.graph import Node

_DEPTH = 8  # operations that are looked through; a density's checks need no more, and a long loop then costs little
_SHARES = frozenset([Op.EXPIT, Op.EXPIT_COMPLEMENT, Op.NDTR])
VIEWS = frozenset([Op.SLICE, Op.GATHER])
QUOTIENTS_AND_PRODUCTS = frozenset([Op.MUL, Op.TIMES, Op.DIV])
_KEEPING_SIGN = VIEWS | QUOTIENTS_AND_PRODUCTS | {Op.SQRT, Op.SIGN, Op.SUM}


def is_positive(node: Node, depth: int = _DEPTH, or_zero: bool = False) -> bool:
    """Whether every entry is known to be above zero, or else at least zero, unless it is NaN."""
    op = node.op
    args = node.args
    if op is Op.CONSTANT:
        return bool((node.detail >= 0 if or_zero else node.detail > 0).all())
    if op is Op.EXP or op in _SHARES:
        return True
    if or_zero and (op in (Op.ABS, Op.SQRT) or (op is Op.MUL and args[0] is args[1])):
        return True
    if not depth:
        return False
    if op in _KEEPING_SIGN:
        return all(is_positive(arg, depth - 1, or_zero and op is not Op.DIV) for arg in args)
    if op is Op.ADD:
        return all(is_positive(arg, depth - 1, True) for arg in args) and (
            or_zero or any(is_positive(arg, depth - 1) for arg in args)
        )
    if op is Op.LOGADDEXP:
        return any(is_positive(arg, depth - 1, True) for arg in args[:2])
    return op in (Op.POWER, Op.ABS) and is_positive(args[0], depth - 1)


def is_share(node: Node, depth: int = _DEPTH) -> bool:
    """Whether every entry is known to be from zero to one, unless it is NaN."""
    if node.op is Op.CONSTANT:
        return bool(((node.detail >= 0) & (node.detail <= 1)).all())
    if depth and (node.op in VIEWS or node.op is Op.MUL):
        return all(is_share(arg, depth - 1) for arg in node.args)
    return node.op in _SHARES
