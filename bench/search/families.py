"""The families of outcomes, from their definitions in the manual.

In every function `eta` is (row, draw), and what belongs to a row is (row, 1). For "categorical", `eta` has a first
axis for the levels after the first.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, special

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
    log_likelihood: Callable[..., Array]  # of each row, up to a constant, given y, eta and the further arguments
    simulate: Callable[..., Array]  # any outcomes would do, since the priors are proper, but these are plausible
    parameter: str | None = None
    has_trials: bool = False
    # These two only shape the reference's proposal, so poor ones cost time and never make the reference wrong.
    typical: Any = 1.0  # a value of the parameter
    information: Callable[[Array], Any] = lambda parameter: 1.0  # about eta, over that at the typical value


FAMILIES = {
    "logistic": Family(
        lambda y, eta, trials=1: y * eta - trials * softplus(eta),
        lambda rng, eta, trials=1: rng.binomial(trials, special.expit(eta)),
        has_trials=True,
    ),
    "probit": Family(
        lambda y, eta, trials=1: y * special.log_ndtr(eta) + (trials - y) * special.log_ndtr(-eta),
        lambda rng, eta, trials=1: rng.binomial(trials, special.ndtr(eta)),
        has_trials=True,
    ),
    "poisson": Family(lambda y, eta: y * eta - np.exp(eta), lambda rng, eta: rng.poisson(np.exp(eta))),
    "gaussian": Family(
        lambda y, eta, sigma: -(((y - eta) / sigma) ** 2) / 2 - np.log(sigma),
        lambda rng, eta: rng.normal(eta),
        "sigma",
        information=lambda sigma: sigma**-2,
    ),
    "negative_binomial": Family(
        _negative_binomial,
        lambda rng, eta: rng.poisson(rng.gamma(2, np.exp(eta) / 2)),
        "shape",
        information=lambda shape: 3 * shape / (shape + 2),
    ),
    "gamma": Family(_gamma, lambda rng, eta: rng.gamma(2, np.exp(eta) / 2), "shape", information=lambda shape: shape),
    "ordinal": Family(_ordinal, _three_levels, "cutpoints", typical=np.array([[-0.7], [0.7]])),
    "categorical": Family(_categorical, _three_levels),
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
        return self._terms(eta, **parameters).sum(axis=0)

    def _terms(self, eta: Array, **parameters: Any) -> Array:
        known = {"sigma" if name == "noise_scale" else name: each[:, None] for name, each in self.options.items()}
        weights = known.pop("weights", None)
        eta = eta + known.pop("offset", 0)
        terms = FAMILIES[self.family].log_likelihood(self.y[:, None], eta, **parameters | known)
        return terms if weights is None else np.where(weights > 0, weights * terms, 0)

    def against_first(self, level: int) -> "Outcomes":
        """The logistic regression that a categorical one implies between one level and the first."""
        weights = self.options.get("weights", 1.0) * np.isin(self.y, [0, level])
        return Outcomes("logistic", self.y == level, self.options | {"weights": weights})

    def stand_in(self, design: Array) -> tuple[Array, Array]:
        """Each row's estimate of eta and its precision, from a normal likelihood that fits near the best predictors."""
        family = FAMILIES[self.family]
        typical = {family.parameter: family.typical} if family.parameter else {}
        basis = linalg.orth(design / np.linalg.norm(design, axis=0))
        start = eta = self.y * (self.family == "gaussian") * 1.0
        for _ in range(12):
            below, at, above = self._terms(eta[:, None] + [-0.1, 0, 0.1], **typical).T
            precisions = np.maximum(100 * (2 * at - below - above), 1e-9)
            estimates = eta + 5 * (above - below) / precisions
            # The ridge holds a level that is all zeros or all ones at a few units.
            gram = basis.T * precisions @ basis + 0.02 * np.eye(basis.shape[1])
            best = start + basis @ np.linalg.solve(gram, basis.T @ (precisions * (estimates - start)))
            eta = eta + (best - eta) / max(1, abs(best - eta).max())
        # Except in the normal family the likelihood flattens far out, and too wide a proposal is the lesser evil.
        return estimates[:, None], precisions[:, None] * (1 if self.family == "gaussian" else 0.5)
