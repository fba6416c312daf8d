"""Functions that leave no name in a jaxpr, such as `logsumexp`. Each is known by the equations that JAX makes of it."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from fastprox._tracing import reductions
from fastprox._tracing.array import Traced

_SHAPING = ("broadcast_in_dim", "convert_element_type")  # JAX adds these or not, as shapes and types need


class _Idiom(NamedTuple):
    """`spelling` takes the module `jax` and vectors. It is looked for only in a jaxpr that has the primitive `sign`."""

    sign: str
    spelling: Callable[..., Any]
    rule: Callable[..., Any]


def _softplus(jax: Any, x: Any) -> Any:
    return jax.numpy.clip(x, 0) + jax.numpy.log1p(jax.numpy.exp(-abs(x)))


def _scaled_softplus(jax: Any, x: Any, n: Any, m: Any) -> Any:
    return n * jax.numpy.clip(x, 0) + jax.scipy.special.xlog1py(m, jax.numpy.exp(-abs(x)))


def _scaled_softplus_rule(x: Any, n: Any, m: Any) -> Any:
    """The two factors are one array of counts, before and after it was converted to floats."""
    return m * np.logaddexp(x, 0.0) + (0.0 if _is_zero(n - m) else (n - m) * np.maximum(x, 0.0))


def _is_zero(array: Any) -> bool:
    return not isinstance(array, Traced) and not array.any()


def _cross_entropy(jax: Any, x: Any, y: Any, infinite: Any) -> Any:
    is_finite = jax.numpy.isfinite(x)
    x = jax.numpy.where(is_finite, x, 0.0)
    return jax.numpy.where(is_finite, _softplus(jax, x) - x * y, infinite)


def _cross_entropy_rule(x: Any, y: Any, infinite: Any) -> Any:
    if isinstance(y, np.ndarray) and np.isin(y, (0, 1)).all():
        return np.logaddexp((1 - 2 * y) * x, 0.0)
    return np.where(np.isfinite(x), np.logaddexp(x, 0.0) - x * y, infinite)


# From the fourth on, they are NumPyro's: its Bernoulli and binomial laws, a mixture's guard, and a real number's check.
_IDIOMS = [
    _Idiom("reduce_max", lambda jax, a: jax.nn.logsumexp(a), lambda a, axes: reductions.logsumexp(a, axes, None, True)),
    _Idiom("lgamma", lambda jax, a, b: jax.scipy.special.betaln(a, b), special.betaln),
    _Idiom("erfc", lambda jax, x: jax.scipy.special.ndtr(x), special.ndtr),
    _Idiom("log1p", _softplus, lambda x: np.logaddexp(x, 0.0)),
    _Idiom("log1p", _cross_entropy, _cross_entropy_rule),
    _Idiom("abs", _scaled_softplus, _scaled_softplus_rule),
    _Idiom("reduce_max", lambda jax, x: jax.numpy.where(jax.numpy.isneginf(x), -np.inf, x), lambda x: x),
    _Idiom("ne", lambda jax, x: (x == x) & (x != np.inf) & (x != -np.inf), np.isfinite),
]


class Idioms:
    """Those of one jaxpr."""

    def __init__(self, jaxpr: Any) -> None:
        self.makers = _makers(jaxpr)
        present = {equation.primitive.name for equation in jaxpr.eqns}
        self.idioms = [idiom for idiom in _IDIOMS if idiom.sign in present]

    def ending_in(self, equation: Any) -> tuple[Callable[..., Any], list[Any]] | None:
        """The rule and the operands of an idiom whose last equation this is."""
        if equation.primitive.name in _SHAPING or not equation.outvars:
            return None
        for idiom in self.idioms:
            pattern, makers = _pattern(idiom)
            found: dict[Any, Any] = {}
            if self._matches(equation.outvars[0], pattern.outvars[0], makers, found):
                operands = [found[variable] for variable in pattern.invars]
                if "axes" not in found:
                    return idiom.rule, operands
                shape = equation.outvars[0].aval.shape
                return lambda a: idiom.rule(a, found["axes"]).reshape(shape), operands  # noqa: B023
        return None

    def _matches(self, ours: Any, theirs: Any, makers: dict[Any, Any], found: dict[Any, Any]) -> bool:
        """Whether our variable is made as the pattern's is. `found` gathers what each of the pattern's stands for."""
        theirs = _source(theirs, makers)
        source = _source(ours, self.makers)
        if is_literal(theirs):
            return is_literal(source) and bool(np.all(source.val == theirs.val))
        if theirs in found:
            earlier = _source(found[theirs], self.makers)
            return earlier is source or (is_literal(earlier) and is_literal(source) and earlier.val == source.val)
        found[theirs] = ours
        if theirs not in makers:
            return True
        if is_literal(source) or source not in self.makers:
            return False
        mine = self.makers[source]
        other = makers[theirs]
        if _kind(mine) != _kind(other):
            return False
        if "axes" in mine.params and found.setdefault("axes", mine.params["axes"]) != mine.params["axes"]:
            return False
        return all(self._matches(a, b, makers, found) for a, b in zip(mine.invars, other.invars, strict=True))


@cache
def _pattern(idiom: _Idiom) -> tuple[Any, dict[Any, Any]]:
    import jax

    vectors = [np.zeros(2)] * (idiom.spelling.__code__.co_argcount - 1)
    with jax.enable_x64(True):
        jaxpr = jax.make_jaxpr(lambda *args: idiom.spelling(jax, *args))(*vectors).jaxpr
    return jaxpr, _makers(jaxpr)


def is_literal(variable: Any) -> bool:
    return hasattr(variable, "val")


def _makers(jaxpr: Any) -> dict[Any, Any]:
    return {variable: equation for equation in jaxpr.eqns for variable in equation.outvars}


def _source(variable: Any, makers: dict[Any, Any]) -> Any:
    while not is_literal(variable) and variable in makers and makers[variable].primitive.name in _SHAPING:
        variable = makers[variable].invars[0]
    return variable


def _kind(equation: Any) -> tuple[Any, ...]:
    return equation.primitive, len(equation.invars), equation.params.get("name"), equation.params.get("y")
