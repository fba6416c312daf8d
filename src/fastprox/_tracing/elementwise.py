"""NumPy's and `scipy.special`'s ufuncs, by name, as functions of nodes. A truth value is the number 0 or 1."""

import math
from collections.abc import Callable
from operator import add, mul, neg, sub, truediv

from fastprox._tracing._instructions import Op
from fastprox._tracing.errors import refuse
from fastprox._tracing.graph import Node, is_negated

_ROOT_TWO = math.sqrt(2)
_LOG_TWO = math.log(2)
_MOST_FREEDOM = 1e8  # here the t law is as near to the normal as its own rounding error
_MOST_MULTIPLIED = 64  # a higher power takes an exponential
_LOGARITHMS_ERROR = 1e-12  # relative; a binomial coefficient of some hundreds of items loses this much


def _primitive(op: Op) -> Callable[..., Node]:
    return lambda x, *others: x.graph.apply(op, x, *others)


exp = _primitive(Op.EXP)
sqrt = _primitive(Op.SQRT)
absolute = _primitive(Op.ABS)
floor = _primitive(Op.FLOOR)
gammaln = _primitive(Op.GAMMALN)
maximum = _primitive(Op.MAXIMUM)
minimum = _primitive(Op.MINIMUM)
less = _primitive(Op.LESS)
equal = _primitive(Op.EQUAL)
where = _primitive(Op.WHERE)
times = _primitive(Op.TIMES)


def log(x: Node) -> Node:
    """Where the argument is a function whose logarithm is known, that is used: it cannot overflow, and is cheaper."""
    if x.op is Op.EXP:
        return x.args[0]
    if x.op is Op.EXPIT or x.op is Op.EXPIT_COMPLEMENT:
        return -softplus(-x.args[0] if x.op is Op.EXPIT else x.args[0])
    if x.op is Op.COSH:
        return logaddexp(x.args[0], -x.args[0]) - _LOG_TWO
    if x.op is Op.NDTR:
        return x.args[0].apply(Op.LOG_NDTR)
    if x.op is Op.ADD and x.args[0].number == 1:
        return log1p(x.args[1]) if x.args[1].op is Op.EXP or is_negated(x.args[1]) else x.apply(Op.LOG)
    if x.op is Op.SUB and x.args[0].number == 1:
        return log1p(-x.args[1])
    return x.apply(Op.LOG)


def log1p(x: Node) -> Node:
    if x.op is Op.EXP:
        return softplus(x.args[0])
    if is_negated(x) and x.args[1].op is Op.EXPIT:
        return -softplus(x.args[1].args[0])
    return x.apply(Op.LOG1P)


def _logistic_tail(x: Node) -> Node:
    return (x.args[1] if is_negated(x) else x).apply(Op.LOGISTIC_TAIL)


def expit(x: Node) -> Node:
    return x.apply(Op.EXPIT, _logistic_tail(x))


def logaddexp(a: Node, b: Node) -> Node:
    return a.apply(Op.LOGADDEXP, b, _logistic_tail(a - b))


def softplus(x: Node) -> Node:
    return logaddexp(x, x.graph.number(0.0))


def divide(a: Node, b: Node) -> Node:
    if a.number == 1 and b.op is Op.ADD and b.args[0].number == 1 and b.args[1].op is Op.EXP:
        return expit(-b.args[1].args[0])
    return truediv(a, b)


def _keeping_whole(function: Callable[..., Node]) -> Callable[..., Node]:
    """For a function that goes through logarithms. Where the operands are counts, 2 ** 3 must not fall short of 8."""

    def rounded(*operands: Node) -> Node:
        result = function(*operands)
        if not all(operand.is_stepped for operand in operands):
            return result
        whole = result.apply(Op.RINT)
        is_whole = less(absolute(result - whole), _LOGARITHMS_ERROR * absolute(whole))
        for operand in operands:
            is_whole = times(is_whole, equal(operand, floor(operand)))
        return where(is_whole, whole, result)

    return rounded


@_keeping_whole
def power(base: Node, exponent: Node) -> Node:
    number = exponent.number
    if number is not None and abs(number) <= _MOST_MULTIPLIED and number.is_integer():
        return _repeated_product(base, int(number)) if number >= 0 else 1.0 / _repeated_product(base, -int(number))
    if number in (0.5, -0.5):
        return sqrt(base) if number == 0.5 else 1.0 / sqrt(base)
    if base.op is Op.EXP or (base.op is Op.CONSTANT and (base.detail > 0).all()):
        return exp(times(exponent, log(base)))
    return base.apply(Op.POWER, exponent, log(absolute(base)))


def _repeated_product(base: Node, count: int) -> Node:
    if count < 2:
        return base if count else base.graph.number(1.0)
    half = _repeated_product(base, count // 2)
    return half * half * base if count % 2 else half * half


def is_true(x: Node) -> Node:
    return 1.0 - equal(x, 0.0)


def _is_nan(x: Node) -> Node:
    return 1.0 - equal(x, x)


def _signs(x: Node) -> Node:
    """As the sign, but one at zero."""
    return 1.0 - 2.0 * less(x, 0.0)


def trunc(x: Node) -> Node:
    return _signs(x) * floor(absolute(x))


def _exact_quotient(a: Node, b: Node) -> Node:
    """The graph would multiply by 1 / b, which can leave a whole quotient just below its value."""
    size = max(a.size, b.size)
    return a / b if a.op is b.op is Op.CONSTANT else a.graph.node(Op.DIV, (a, b), size, size)


def _arctan2(y: Node, x: Node) -> Node:
    """Each half of the plane takes the quotient that stays small there, so that the gradient is finite on the axes."""
    flat = (y / x).apply(Op.ARCTAN) + math.pi * less(x, 0.0) * _signs(y)
    steep = math.pi / 2 * _signs(y) - (x / y).apply(Op.ARCTAN)
    return where(less(absolute(x), absolute(y)), steep, where(equal(x, 0.0), y, flat))


def _arcsinh(x: Node) -> Node:
    size = _signs(x) * x
    far = log(size) + _LOG_TWO  # beyond 1e8 the rest is lost to rounding, and the square may overflow
    near = log1p(size + size * size / (1.0 + sqrt(1.0 + size * size)))
    return _signs(x) * where(less(size, 1e8), near, far)


@_keeping_whole
def _hypot(a: Node, b: Node) -> Node:
    scale = maximum(absolute(a), absolute(b)).apply(Op.COPY)
    scale = where(less(scale, math.inf) * less(0.0 * scale, scale), scale, 1.0)
    return scale * sqrt((a / scale) * (a / scale) + (b / scale) * (b / scale))


def _gamma_sign(x: Node) -> Node:
    """Gamma is negative where x is, and has an odd floor. At its poles below zero it has no sign."""
    signs = where(equal(x, floor(x)), math.nan, 1.0 - 2.0 * (floor(x) - 2.0 * floor(0.5 * x)))
    return where(less(x, 0.0), signs, 1.0)


@_keeping_whole
def _binomial(n: Node, k: Node) -> Node:
    size = exp(gammaln(n + 1.0) - gammaln(k + 1.0) - gammaln(n - k + 1.0))
    return times(_gamma_sign(n + 1.0) * _gamma_sign(k + 1.0) * _gamma_sign(n - k + 1.0), size)


def _betaln(a: Node, b: Node) -> Node:
    return gammaln(a) + gammaln(b) - gammaln(a + b)


def _erfcinv(x: Node) -> Node:
    return (0.5 * x).apply(Op.NDTRI) / -_ROOT_TWO


def _erfinv(x: Node) -> Node:
    """Near zero, where 1 - x would lose x, it is Taylor's series."""
    near = math.sqrt(math.pi) / 2 * x
    near = near * (1.0 + near * near * (1 / 3 + 7 / 30 * near * near))
    return where(less(absolute(x), 3e-3), near, _signs(x) * _erfcinv(1.0 - _signs(x) * x))


def _relative_entropy(x: Node, y: Node) -> Node:
    outside = maximum(less(x, 0.0), less(y, 0.0))
    return where(outside, math.inf, times(x, log(x / y)))


def _huber(delta: Node, r: Node) -> Node:
    inside = where(less(delta, absolute(r)), delta * (absolute(r) - 0.5 * delta), 0.5 * (r * r))
    return where(less(delta, 0.0), math.inf, inside)


def _pseudo_huber(delta: Node, r: Node) -> Node:
    return where(less(delta, 0.0), math.inf, times(delta, r * (r / (_hypot(delta, r) + delta))))


def _exprel(x: Node) -> Node:
    """Near zero the quotient's derivative would cancel, so there it is Taylor's series."""
    series = 1.0 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120))))
    return where(less(absolute(x), 1e-3), series, x.apply(Op.EXPM1) / x)


def _boxcox(logarithm: Node, exponent: Node) -> Node:
    power = times(exponent, logarithm)
    return where(less(absolute(power), 1.0), logarithm * _exprel(power), power.apply(Op.EXPM1) / exponent)


def logit(x: Node) -> Node:
    if x.op is Op.EXPIT or x.op is Op.EXPIT_COMPLEMENT:
        return x.args[0] if x.op is Op.EXPIT else -x.args[0]
    return log(x) - log1p(-x)


def _gammainc(a: Node, x: Node) -> Node:
    return expit(a.apply(Op.GAMMA_LOGIT, x))


def _gammaincc(a: Node, x: Node) -> Node:
    return expit(-a.apply(Op.GAMMA_LOGIT, x))


def _stdtr(df: Node, t: Node) -> Node:
    """Student's t is a smooth function of a symmetric beta variable."""
    df = minimum(df, _MOST_FREEDOM)
    return expit((0.5 * df).apply(Op.BETA_LOGIT, 0.5 * df, 2.0 * _arcsinh(t / sqrt(df))))


def _scaled_bessel(order: Node, x: Node) -> Node:
    if order.number not in (0, 1):
        refuse("iv and ive have a trace only for the orders 0 and 1. Pass the gradient.")
    return x.apply(Op.I1E if order.number else Op.I0E)


def polygamma(order: int, x: Node) -> Node:
    if order not in (0, 1):
        refuse(f"polygamma of order {order} has no trace. Pass the gradient.")
    return x.apply(Op.TRIGAMMA if order else Op.DIGAMMA)


# These give truth values.
PREDICATES: dict[str, Callable[..., Node]] = {
    "less": less,
    "greater": lambda a, b: less(b, a),
    "less_equal": _primitive(Op.AT_MOST),
    "greater_equal": lambda a, b: b.apply(Op.AT_MOST, a),
    "equal": equal,
    "not_equal": lambda a, b: 1.0 - equal(a, b),
    "isnan": _is_nan,
    "isinf": lambda x: equal(absolute(x), math.inf),
    "isfinite": lambda x: less(absolute(x), math.inf),
    "signbit": lambda x: less(x, 0.0),
    "logical_not": lambda x: equal(x, 0.0),
    "logical_and": lambda a, b: is_true(a) * is_true(b),
    "logical_or": lambda a, b: maximum(is_true(a), is_true(b)),
    "logical_xor": lambda a, b: 1.0 - equal(is_true(a), is_true(b)),
}

# What NumPy means by these when all their arguments are truth values.
ON_TRUTH_VALUES: dict[str, Callable[..., Node]] = {
    **dict.fromkeys(["add", "maximum", "fmax", "bitwise_or", "logical_or"], maximum),
    **dict.fromkeys(["multiply", "minimum", "fmin", "bitwise_and", "logical_and"], mul),
    **dict.fromkeys(["invert", "logical_not"], lambda x: 1.0 - x),
    "absolute": absolute,
    "bitwise_xor": PREDICATES["not_equal"],
}

FUNCTIONS: dict[str, Callable[..., Node]] = {
    "add": add,
    "subtract": sub,
    "multiply": mul,
    "divide": divide,
    "negative": neg,
    "positive": lambda x: x,
    "conjugate": lambda x: x,
    "reciprocal": lambda x: 1.0 / x,
    "square": lambda x: x * x,
    "sqrt": sqrt,
    "cbrt": _keeping_whole(lambda x: _signs(x) * power(absolute(x), x.graph.number(1 / 3))),
    "power": power,
    "float_power": power,
    "hypot": _hypot,
    "absolute": absolute,
    "fabs": absolute,
    "sign": _primitive(Op.SIGN),
    "copysign": lambda a, b: absolute(a) * _signs(b),
    "heaviside": lambda x, middle: where(equal(x, 0.0), middle, maximum(x.apply(Op.SIGN), 0.0)),
    "maximum": maximum,
    "minimum": minimum,
    "fmax": lambda a, b: where(_is_nan(a), b, where(_is_nan(b), a, maximum(a, b))),
    "fmin": lambda a, b: where(_is_nan(a), b, where(_is_nan(b), a, minimum(a, b))),
    "clip": lambda x, low, high: minimum(maximum(x, low), high),
    "floor": floor,
    "ceil": lambda x: -floor(-x),
    "trunc": trunc,
    "rint": _primitive(Op.RINT),
    "floor_divide": lambda a, b: floor(_exact_quotient(a, b)),
    "remainder": lambda a, b: a - b * floor(_exact_quotient(a, b)),
    "fmod": lambda a, b: a - b * trunc(_exact_quotient(a, b)),
    "exp": exp,
    "exp2": lambda x: power(x.graph.number(2.0), x),
    "exp10": lambda x: power(x.graph.number(10.0), x),
    "expm1": _primitive(Op.EXPM1),
    "exprel": _exprel,
    "log": log,
    "log2": _keeping_whole(lambda x: log(x) / _LOG_TWO),
    "log10": _keeping_whole(lambda x: log(x) / math.log(10)),
    "log1p": log1p,
    "logaddexp": logaddexp,
    "logaddexp2": lambda a, b: logaddexp(_LOG_TWO * a, _LOG_TWO * b) / _LOG_TWO,
    "sin": _primitive(Op.SIN),
    "cos": _primitive(Op.COS),
    "tan": lambda x: x.apply(Op.SIN) / x.apply(Op.COS),
    "arcsin": lambda x: _arctan2(x, sqrt((1.0 - x) * (1.0 + x))),
    "arccos": lambda x: _arctan2(sqrt((1.0 - x) * (1.0 + x)), x),
    "arctan": _primitive(Op.ARCTAN),
    "arctan2": _arctan2,
    **dict.fromkeys(["deg2rad", "radians"], lambda x: math.pi / 180 * x),
    **dict.fromkeys(["rad2deg", "degrees"], lambda x: 180 / math.pi * x),
    "sinh": _primitive(Op.SINH),
    "cosh": _primitive(Op.COSH),
    "tanh": _primitive(Op.TANH),
    "arcsinh": _arcsinh,
    "arccosh": lambda x: _arcsinh(sqrt(x - 1.0) * sqrt(x + 1.0)),
    "arctanh": lambda x: 0.5 * (log1p(x) - log1p(-x)),
    "expit": expit,
    "log_expit": lambda x: -softplus(-x),
    "logit": logit,
    "xlogy": lambda x, y: times(x, log(y)),
    "xlog1py": lambda x, y: times(x, log1p(y)),
    "entr": lambda x: where(less(x, 0.0), -math.inf, -times(x, log(x))),
    "rel_entr": _relative_entropy,
    "kl_div": lambda x, y: _relative_entropy(x, y) - x + y,
    "huber": _huber,
    "pseudo_huber": _pseudo_huber,
    "boxcox": lambda x, exponent: _boxcox(log(x), exponent),
    "boxcox1p": lambda x, exponent: _boxcox(log1p(x), exponent),
    "gammaln": gammaln,
    "loggamma": lambda x: where(less(x, 0.0), math.nan, gammaln(x)),
    "gamma": _keeping_whole(lambda x: _gamma_sign(x) * exp(gammaln(x))),
    "binom": _binomial,
    "psi": _primitive(Op.DIGAMMA),
    "betaln": _betaln,
    "beta": lambda a, b: _gamma_sign(a) * _gamma_sign(b) * _gamma_sign(a + b) * exp(_betaln(a, b)),
    "gammainc": _gammainc,
    "gammaincc": _gammaincc,
    "chdtr": lambda df, x: _gammainc(0.5 * df, 0.5 * x),
    "chdtrc": lambda df, x: _gammaincc(0.5 * df, 0.5 * x),
    "pdtr": lambda count, mean: _gammaincc(floor(count) + 1.0, mean),
    "pdtrc": lambda count, mean: _gammainc(floor(count) + 1.0, mean),
    "betainc": lambda a, b, x: expit(a.apply(Op.BETA_LOGIT, b, logit(x))),
    "betaincc": lambda a, b, x: expit(-a.apply(Op.BETA_LOGIT, b, logit(x))),
    "stdtr": _stdtr,
    "i0e": _primitive(Op.I0E),
    "i1e": _primitive(Op.I1E),
    "ive": _scaled_bessel,
    "iv": lambda order, x: exp(absolute(x)) * _scaled_bessel(order, x),
    "i0": lambda x: exp(absolute(x)) * x.apply(Op.I0E),
    "i1": lambda x: exp(absolute(x)) * x.apply(Op.I1E),
    "erf": _primitive(Op.ERF),
    "erfc": lambda x: 2.0 * (-_ROOT_TWO * x).apply(Op.NDTR),
    "erfcx": lambda x: math.sqrt(2 / math.pi) / (-_ROOT_TWO * x).apply(Op.INVERSE_MILLS),
    "erfinv": _erfinv,
    "erfcinv": _erfcinv,
    "ndtr": _primitive(Op.NDTR),
    "log_ndtr": _primitive(Op.LOG_NDTR),
    "ndtri": _primitive(Op.NDTRI),
}
