"""The families of outcomes that have a density."""

import math
from typing import Any

import numpy as np

from fastprox._validation.checks import Array
from fastprox.regression.families.definition import BuiltIn, Fixed, Parameter
from fastprox.regression.families.response import Response
from fastprox.regression.families.special import (
    STIRLING,
    beta_logit,
    exp,
    expit,
    gamma_logit,
    gammaln,
    log_any_event,
    log_ndtr,
    log_rising,
    stirling,
)
from fastprox.regression.families.supports import Measurements, Positive, Shares, Times
from fastprox.regression.priors import Law

_ROOT_TWO_PI = math.sqrt(2 * math.pi)
_TINY = np.finfo(float).tiny  # a draw that underflows is raised to this, so that it stays in the support
_SIGMA = Parameter(lambda response: Law("expon", 0, Measurements().typical(response)[1]))


def _normal(y: Any, eta: Any, sigma: Any) -> Any:
    return -0.5 * ((y - eta) / sigma) ** 2 - (np.log(sigma) + math.log(_ROOT_TWO_PI))


GAUSSIAN = BuiltIn(
    "gaussian",
    _normal,
    support=Measurements(),
    parameters={"sigma": _SIGMA},
    dispersion_power=2,
    options={"noise_scale": "sigma"},
    is_log_concave=True,
    mean=lambda eta, sigma=None: eta,
    draw=lambda rng, eta, sigma: eta + sigma * rng.standard_normal(out=np.empty_like(eta)),
    log_cdf=lambda y, eta, sigma: log_ndtr((y - eta) / sigma),
    log_survival=lambda y, eta, sigma: log_ndtr((eta - y) / sigma),
)


def _student(y: Any, eta: Any, sigma: Any, nu: Any) -> Any:
    constant = log_rising(nu / 2, 0.5) - np.log(sigma) - math.log(_ROOT_TWO_PI)
    return constant - (nu + 1) / 2 * np.log1p((y - eta) ** 2 / (nu * sigma**2))


BuiltIn(
    "student",
    _student,
    support=Measurements(),
    # Below a df of one there is no mean, and a few tied outcomes could make the posterior improper.
    parameters={"sigma": _SIGMA, "nu": Parameter(Fixed(Law("gamma", 1, 10, 2)))},
    dispersion_power=2,
    has_outliers=True,
    mean=lambda eta, sigma, nu: eta,
    draw=lambda rng, eta, sigma, nu: eta + sigma * rng.standard_t(nu, eta.shape),
    tail_logit=lambda y, eta, sigma, nu: beta_logit(nu / 2, nu / 2, 2 * np.arcsinh((y - eta) / (sigma * np.sqrt(nu)))),
)

BuiltIn(
    "lognormal",
    lambda y, eta, sigma: _normal(np.log(y), eta, sigma) - np.log(y),
    support=Times(),
    parameters={"sigma": Parameter(lambda response: Law("expon", 0, Times().typical(response)[1]))},
    dispersion_power=2,
    is_log_concave=True,
    mean=lambda eta, sigma: exp(eta + sigma**2 / 2),
    draw=lambda rng, eta, sigma: exp(eta + sigma * rng.standard_normal(eta.shape)).clip(_TINY),
    log_cdf=lambda y, eta, sigma: log_ndtr((np.log(y) - eta) / sigma),
    log_survival=lambda y, eta, sigma: log_ndtr((eta - np.log(y)) / sigma),
)


def _weibull(y: Any, eta: Any, shape: Any) -> Any:
    log_hazard = shape * (np.log(y) - eta)
    return log_hazard - exp(log_hazard) + np.log(shape) - np.log(y)


def _weibull_shape(response: Response) -> Law:
    """The sd of log y is 1.28 / shape, so this is centred on the shape that leaves all their spread to the noise.

    Censoring hides that spread, so it moves the centre towards a constant hazard.
    """
    return Law("lognorm", 0, (1.28 / Times().moments(response)[1]) ** response.uncensored_share, 1.5)


BuiltIn(
    "weibull",
    _weibull,
    support=Times(),
    parameters={"shape": Parameter(_weibull_shape)},
    dispersion_power=-2,
    is_log_concave=True,
    mean=lambda eta, shape: exp(eta + gammaln(1 + 1 / shape)),
    draw=lambda rng, eta, shape: exp(eta + np.log(rng.standard_exponential(eta.shape)) / shape).clip(_TINY),
    log_cdf=lambda y, eta, shape: log_any_event(shape * (np.log(y) - eta)),
    log_survival=lambda y, eta, shape: -exp(shape * (np.log(y) - eta)),
)


def _gamma(y: Any, eta: Any, shape: Any) -> Any:
    small = np.minimum(shape, STIRLING)
    large = np.maximum(shape, STIRLING)
    direct = small * np.log(small) - small - gammaln(small)
    constant = np.where(shape < STIRLING, direct, np.log(large / (2 * np.pi)) / 2 - stirling(large))
    excess = np.log(y) - eta
    return constant - np.log(y) - shape * (np.expm1(excess) - excess)


def gamma_draws(rng: np.random.Generator, eta: Array, shape: Array) -> Array:
    return exp(eta) * (rng.standard_gamma(shape, eta.shape) / shape)


GAMMA = BuiltIn(
    "gamma",
    _gamma,
    support=Positive(),
    # The shape is one over the squared coefficient of variation, which may be anything from 10 to 0.001.
    parameters={"shape": Parameter(Fixed(Law("halfcauchy", 0, 10)))},
    dispersion_power=-1,
    is_log_concave=True,
    mean=lambda eta, shape: exp(eta),
    draw=lambda rng, eta, shape: gamma_draws(rng, eta, shape).clip(_TINY),
    tail_logit=lambda y, eta, shape: gamma_logit(shape, shape * exp(np.log(y) - eta)),
)


def _beta(y: Any, eta: Any, precision: Any) -> Any:
    a = precision * expit(eta)
    b = precision * expit(-eta)
    return a * np.log(y) + b * np.log1p(-y) - gammaln(a) - gammaln(b) + gammaln(precision) - np.log(y * (1 - y))


def _beta_precision(response: Response) -> Law:
    """It is centred a little above the precision that leaves all the outcomes' variance to the noise."""
    mean = response.average(response.y)
    variance = response.average((response.y - mean) ** 2)
    return Law("lognorm", 0, 2 * mean * (1 - mean) / variance if variance > 1e-28 * mean**2 else 10.0, 2)


def _beta_draws(rng: np.random.Generator, eta: Array, precision: Array) -> Array:
    a, b = ((precision * expit(side)).clip(_TINY) for side in (eta, -eta))
    return rng.beta(a, b).clip(_TINY, np.nextafter(1, 0))


BuiltIn(
    "beta",
    _beta,
    support=Shares(),
    parameters={"precision": Parameter(_beta_precision)},
    dispersion_power=-1,
    mean=lambda eta, precision: expit(eta),
    draw=_beta_draws,
    tail_logit=lambda y, eta, precision: beta_logit(
        precision * expit(eta), precision * expit(-eta), np.log(y) - np.log1p(-y)
    ),
)
