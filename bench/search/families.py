"""The families of outcomes, from their definitions in the manual.

In every function `eta` is (row, draw), and what belongs to a row is (row, 1). For "categorical", `eta` has a first
axis for the levels after the first.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from bench.search.problem import Array, Generator, log_uniform, pick

LEVELS = 3  # of an ordinal or categorical outcome


def softplus(t: Array) -> Array:
    return np.maximum(t, 0) + np.log1p(np.exp(-abs(t)))


def _negative_binomial(y: Array, eta: Array, shape: Array) -> Array:
    # As a product, the ratio of gamma functions stays precise at a huge shape.
    rising = np.cumsum(np.log1p(np.arange(y.max() + 1)[:, None] / shape), axis=0)
    rising = np.vstack([np.zeros_like(rising[0]), rising])[y[:, 0].astype(int)]
    return rising + y * eta - (y + shape) * softplus(eta - np.log(shape))


def _gamma(y: Array, eta: Array, shape: Array) -> Array:
    return shape * (np.log(shape * y) - eta - y * np.exp(-eta)) - special.gammaln(shape)


def _ordinal(y: Array, eta: Array, cutpoints: Array) -> Array:
    edges = np.pad(cutpoints, [(1, 1), (0, 0)], constant_values=[(-np.inf, np.inf), (0, 0)])
    low, high = edges[y[:, 0].astype(int)], edges[y[:, 0].astype(int) + 1]
    return np.log(-np.expm1(low - high)) - softplus(eta - high) - softplus(low - eta)


def _categorical(y: Array, eta: Array) -> Array:
    chosen = sum((y == level) * each for level, each in enumerate(eta, 1))
    highest = eta.max(axis=0).clip(0)
    return chosen - highest - np.log(np.exp(-highest) + np.exp(eta - highest).sum(axis=0))


def _three_levels(rng: Generator, eta: Array) -> Array:
    return np.digitize(rng.logistic(eta), [-0.7, 0.7])


class Family(NamedTuple):
    """`rough` only shapes the reference's proposal, so a poor one costs time and never makes the reference wrong.

    It gives a normal stand-in for the likelihood: each row's estimate of eta, that estimate's precision, and a factor
    on all the precisions for each draw.
    """

    log_likelihood: Callable[..., Array]  # of each row, up to a constant, given y, eta and the further arguments
    simulate: Callable[..., Array]  # any outcomes would do, since the priors are proper, but these are plausible
    rough: Callable[..., tuple[Any, Any, Any]]
    parameter: str | None = None
    has_trials: bool = False


FAMILIES = {
    "logistic": Family(
        lambda y, eta, trials=1: y * eta - trials * softplus(eta),
        lambda rng, eta, trials=1: rng.binomial(trials, special.expit(eta)),
        lambda y, trials=1: (8 * (y / trials - 0.5), 0.08 * trials, 1),
        has_trials=True,
    ),
    "probit": Family(
        lambda y, eta, trials=1: y * special.log_ndtr(eta) + (trials - y) * special.log_ndtr(-eta),
        lambda rng, eta, trials=1: rng.binomial(trials, special.ndtr(eta)),
        lambda y, trials=1: (5 * (y / trials - 0.5), 0.2 * trials, 1),
        has_trials=True,
    ),
    "poisson": Family(
        lambda y, eta: y * eta - np.exp(eta),
        lambda rng, eta: rng.poisson(np.exp(eta)),
        lambda y: (np.log(y + 0.1) - 0.4 / (y + 0.4), y + 0.1, 1),
    ),
    "gaussian": Family(
        lambda y, eta, sigma: -(((y - eta) / sigma) ** 2) / 2 - np.log(sigma),
        lambda rng, eta: rng.normal(eta),
        lambda y, sigma: (y, sigma**-2, 1) if sigma.ndim == 2 else (y, 1, sigma**-2),
        "sigma",
    ),
    "negative_binomial": Family(
        _negative_binomial,
        lambda rng, eta: rng.poisson(rng.gamma(2, np.exp(eta) / 2)),
        lambda y, shape: (np.log(y + 0.1) - 0.4 / (y + 0.4), (y + 0.1) / (1 + y / 4), shape / (shape + 1)),
        "shape",
    ),
    "gamma": Family(
        _gamma,
        lambda rng, eta: rng.gamma(2, np.exp(eta) / 2),
        lambda y, shape: (np.log(y) + 0.3, 1, shape),
        "shape",
    ),
    "ordinal": Family(
        _ordinal,
        _three_levels,
        lambda y, cutpoints: (3.5 * (y - 1) + cutpoints.mean(axis=0), 0.13, 1),
        "cutpoints",
    ),
    "categorical": Family(
        _categorical, _three_levels, lambda y, level: (8 * (y == level) - 4, 0.08 * np.isin(y, [0, level]), 1)
    ),
}
LOG_CONCAVE = ("logistic", "probit", "poisson", "gaussian")  # the last with a known noise


class Outcomes(NamedTuple):
    """Outcomes, with `options` that are `GLM`'s arguments of one number for each row."""

    family: str
    y: Array
    options: dict[str, Array]

    @classmethod
    def random(cls, rng: Generator, family: str, eta: Array, known_noise: bool = True) -> "Outcomes":
        """Outcomes about the predictors `eta`, at times with weights, trials or an offset."""
        rows = len(eta)
        options = {}
        if rng.random() < 0.25:
            options["weights"] = pick(rng, [rng.integers(1, 4, rows), rng.uniform(0.2, 2, rows)]) * 1.0
            options["weights"] *= pick(rng, [1, 1, 30])
            options["weights"][-1] *= rng.integers(2)
        if rng.random() < 0.25:
            options["offset"] = rng.normal(0, 0.5, rows)
        if family == "gaussian" and known_noise:
            options["noise_scale"] = log_uniform(rng, 0.5, 2) * rng.lognormal(0, pick(rng, [0, 0.5]), rows)
        most = pick(rng, [6, 6, 200])
        trials = {"trials": rng.integers(1, most, rows)} if FAMILIES[family].has_trials and rng.random() < 0.3 else {}
        y = FAMILIES[family].simulate(rng, np.clip(eta + options.get("offset", 0), -6, 3), **trials)
        if family in ("ordinal", "categorical"):
            y[:LEVELS] = range(LEVELS)
        return cls(family, y, options | trials)

    def __str__(self) -> str:
        return f"{self.family} on {len(self.y)} rows" + "".join(f", {name}" for name in self.options)

    def log_likelihood(self, eta: Array, **parameters: Any) -> Array:
        """One number for each draw."""
        weights, offset, known = self._columns()
        terms = FAMILIES[self.family].log_likelihood(self.y[:, None], eta + offset, **known, **parameters)
        return weights[weights > 0] @ terms[weights > 0]

    def rough(self, **parameters: Any) -> tuple[Array, Array, Any]:
        """The family's normal stand-in, with the weights and the offset."""
        weights, offset, known = self._columns()
        estimates, precisions, factor = FAMILIES[self.family].rough(self.y[:, None], **known, **parameters)
        return estimates - offset, weights[:, None] * precisions, factor

    def _columns(self) -> tuple[Array, Any, dict[str, Array]]:
        """The weights, the offset, and the family's further arguments that are known."""
        known = {"sigma" if name == "noise_scale" else name: each[:, None] for name, each in self.options.items()}
        return known.pop("weights", np.ones((len(self.y), 1)))[:, 0], known.pop("offset", 0), known
