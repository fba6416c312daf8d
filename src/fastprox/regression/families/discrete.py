"""The families of counts."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastprox._validation.checks import Array
from fastprox.regression.families.continuous import gamma_draws
from fastprox.regression.families.definition import BuiltIn, Fixed, Parameter
from fastprox.regression.families.special import (
    VANISHING,
    beta_logit,
    exp,
    gamma_logit,
    gammaln,
    log_any_event,
    log_expit,
    log_rising,
    special,
)
from fastprox.regression.families.supports import Counts, CountsWithExtraZeros, Events, InflatedCounts
from fastprox.regression.priors import Law

_LARGEST_RATE = 1e15  # NumPy draws no Poisson count above this, where its noise is under a part in 1e7 anyway
_ZERO = Parameter(Fixed(Law("uniform", 0, 1)), 0, 1)


def log_ways(y: Array, trials: Any) -> Array:
    """The log of the binomial coefficient."""
    return -special().betaln(y + 1, trials - y + 1) - np.log1p(trials)


def _cloglog(y: Array, eta: Any, trials: Any = None) -> Any:
    if trials is None:
        return np.where(y > 0, log_any_event(eta), -exp(eta))
    successes = np.where(y > 0, y * log_any_event(eta), 0)
    return successes - np.where(y < trials, (trials - y) * exp(eta), 0) + log_ways(y, trials)


def _cloglog_draws(rng: np.random.Generator, eta: Array, trials: Any = 1) -> Array:
    return rng.binomial(np.asarray(trials, np.int64), -np.expm1(-exp(eta))).astype(float)


BuiltIn(
    "cloglog",
    _cloglog,
    support=Events(),
    options={"trials": "trials"},
    is_log_concave=True,
    mean=lambda eta, trials=None: -np.expm1(-exp(eta)),
    draw=_cloglog_draws,
)


def _poisson_draws(rng: np.random.Generator, rate: Array) -> Array:
    return np.where(rate < _LARGEST_RATE, rng.poisson(np.fmin(rate, _LARGEST_RATE)), rate)


def _poisson(y: Array, eta: Any) -> Any:
    return y * eta - exp(eta) - gammaln(y + 1)


def _positive_poisson_draws(rng: np.random.Generator, eta: Array) -> Array:
    """The first event, given that there is one, and then those of the time that is left."""
    rate = exp(eta)
    spent = -np.log1p(rng.random(eta.shape) * np.expm1(-rate))
    return 1 + _poisson_draws(rng, (rate - spent).clip(0))


POISSON = BuiltIn(
    "poisson",
    _poisson,
    support=Counts(),
    is_log_concave=True,
    mean=exp,
    draw=lambda rng, eta: _poisson_draws(rng, exp(eta)),
    tail_logit=lambda y, eta: -gamma_logit(y + 1, exp(eta)),
)


def _negative_binomial(y: Array, eta: Any, shape: Any) -> Any:
    if np.shape(shape)[-1:] == y.shape:
        constant = log_rising(shape, y) - gammaln(y + 1)
    else:  # the rows share their shape, so each distinct count is taken once
        counts, which = np.unique(y, return_inverse=True)
        constant = (log_rising(shape, counts) - gammaln(counts + 1))[..., which]
    return constant + y * eta + (y + shape) * log_expit(np.log(shape) - eta)


def _log_positive_negative_binomial(eta: Any, shape: Any) -> Any:
    return np.where(eta < VANISHING, eta, np.log(-np.expm1(shape * log_expit(np.log(shape) - eta))))


def _positive_negative_binomial_draws(rng: np.random.Generator, eta: Array, shape: Array) -> Array:
    """As for a Poisson count, with the rate drawn given the time of the first event."""
    chance = rng.random(eta.shape) * exp(_log_positive_negative_binomial(eta, shape))
    spent = shape * np.expm1(-np.log1p(-chance) / shape)
    rate = rng.standard_gamma(shape + 1, eta.shape) * (exp(eta) - spent).clip(0) / (shape + spent)
    return 1 + _poisson_draws(rng, rate)


def _shape(support: Counts) -> Parameter:
    """A shape near the mean count doubles the Poisson variance."""

    def prior(response: Any) -> Law:
        telling = support.telling(response)
        return Law("expon", 0, max(5.0, float(telling.average(telling.y))))

    return Parameter(prior)


NEGATIVE_BINOMIAL = BuiltIn(
    "negative_binomial",
    _negative_binomial,
    support=Counts(),
    parameters={"shape": _shape(Counts())},
    dispersion_power=-1,
    is_log_concave=True,
    mean=lambda eta, shape: exp(eta),
    draw=lambda rng, eta, shape: _poisson_draws(rng, gamma_draws(rng, eta, shape)),
    tail_logit=lambda y, eta, shape: beta_logit(shape, y + 1, np.log(shape) - eta),
)


def _with_extra_zeros(
    name: str, count: BuiltIn, support: Counts, log_probability: Callable[..., Any], **functions: Any
) -> None:
    """Define the family that is 0 with chance `zero`, and otherwise has the law that these functions give."""

    def log_survival(y: Array, eta: Any, zero: Any, **rest: Any) -> Any:
        return np.log1p(-zero) + functions["log_survival"](y, eta, **rest)

    def draw(rng: np.random.Generator, eta: Array, zero: Array, **rest: Any) -> Array:
        return np.where(rng.random(eta.shape) < zero, 0.0, functions["draw"](rng, eta, **rest))

    BuiltIn(
        name,
        log_probability,
        support=support,
        parameters=dict.fromkeys(count._parameters, _shape(support)) | {"zero": _ZERO},
        dispersion_power=count._dispersion_power,
        mean=lambda eta, zero, **rest: (1 - zero) * functions["mean"](eta, **rest),
        draw=draw,
        log_cdf=lambda y, eta, **rest: np.log(-np.expm1(log_survival(y, eta, **rest))),
        log_survival=log_survival,
    )


def _define_zero_inflated(count: BuiltIn) -> None:
    functions = dict(count._functions)
    of_count = functions.pop("log_probability")

    def log_probability(y: Array, eta: Any, zero: Any, **rest: Any) -> Any:
        counted = np.log1p(-zero) + of_count(y, eta, **rest)
        return np.where(y == 0, np.logaddexp(np.log(zero), counted), counted)

    _with_extra_zeros(f"zero_inflated_{count._name}", count, InflatedCounts(), log_probability, **functions)


def _define_hurdle(count: BuiltIn, log_positive: Callable[..., Any], draw: Callable[..., Array]) -> None:
    """`log_positive` gives the log of the chance that the count is positive, and `draw` a count given that it is."""
    functions = count._functions

    def log_probability(y: Array, eta: Any, zero: Any, **rest: Any) -> Any:
        truncated = functions["log_probability"](y, eta, **rest) - log_positive(eta, **rest)
        return np.where(y == 0, np.log(zero), np.log1p(-zero) + truncated)

    _with_extra_zeros(
        f"hurdle_{count._name}",
        count,
        CountsWithExtraZeros(),
        log_probability,
        mean=lambda eta, **rest: exp(eta - log_positive(eta, **rest)),
        draw=draw,
        log_survival=lambda y, eta, **rest: functions["log_survival"](y, eta, **rest) - log_positive(eta, **rest),
    )


_define_zero_inflated(POISSON)
_define_zero_inflated(NEGATIVE_BINOMIAL)
_define_hurdle(POISSON, log_any_event, _positive_poisson_draws)
_define_hurdle(NEGATIVE_BINOMIAL, _log_positive_negative_binomial, _positive_negative_binomial_draws)
