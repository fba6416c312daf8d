"""The families of outcomes, from their definitions in the manual.

In every function `eta` is (row, draw), and what belongs to a row is (row, 1). For "categorical", `eta` has a first
axis for the levels after the first. A parameter is (draw,), or (row, draw) if it has a formula.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, special, stats

from bench.search.problem import Array, Generator, log_uniform, pick

LEVELS = 3  # of an ordinal or categorical outcome
# Values of the parameters at which the reference's proposal is shaped.
TYPICAL = {"cutpoints": np.array([[-0.7], [0.7]]), "nu": 30.0, "zero": 0.3, "precision": 5.0, "tilt": 0.5}


def softplus(t: Array) -> Array:
    return np.maximum(t, 0) + np.log1p(np.exp(-abs(t)))


def _negative_binomial(y: Array, eta: Array, shape: Array) -> Array:
    # As a product, the ratio of gamma functions stays precise at a huge shape.
    if np.ndim(shape) == 2:
        steps = [np.arange(count)[:, None] for count in y[:, 0]]
        rising = np.array([np.log1p(each / own).sum(axis=0) for each, own in zip(steps, shape, strict=True)])
    else:
        rising = np.cumsum(np.log1p(np.arange(y.max() + 1)[:, None] / shape), axis=0)
        rising = np.vstack([np.zeros_like(rising[0]), rising])[y[:, 0].astype(int)]
    return rising + y * eta - (y + shape) * softplus(eta - np.log(shape))


def _poisson(y: Array, eta: Array) -> Array:
    return y * eta - np.exp(eta)


def _normal(y: Array, eta: Array, sigma: Array) -> Array:
    return -(((y - eta) / sigma) ** 2) / 2 - np.log(sigma)


def _student(y: Array, eta: Array, sigma: Array, nu: Array) -> Array:
    constant = -special.betaln(nu / 2, 0.5) - np.log(nu) / 2 - np.log(sigma)
    return constant - (nu + 1) / 2 * np.log1p(((y - eta) / sigma) ** 2 / nu)


def _weibull(y: Array, eta: Array, shape: Array) -> Array:
    power = shape * (np.log(y) - eta)
    return np.log(shape) + power - np.exp(power)


def _beta(y: Array, eta: Array, precision: Array) -> Array:
    a, b = precision * special.expit(eta), precision * special.expit(-eta)
    return a * np.log(y) + b * np.log1p(-y) - special.betaln(a, b)


def _cloglog(y: Array, eta: Array, trials: Any = 1) -> Array:
    rate = np.exp(eta.clip(max=500))
    return special.xlogy(y, -np.expm1(-rate)) - (trials - y) * rate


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
    parameters: tuple[str, ...] = ()
    has_trials: bool = False
    law: Callable[..., Any] | None = None  # SciPy's, given eta and the parameters, if outcomes may be censored
    # These two only shape the reference's proposal, so poor ones cost time and never make the reference wrong.
    information: Callable[[Array], Any] = lambda first: 1.0  # about eta, over that at the parameter's TYPICAL value
    fitting: Callable[[Array], Array] = np.zeros_like  # the predictors at which a fit of these outcomes begins


def _with_zeros(count: Family, is_hurdle: bool) -> Family:
    """The log likelihoods of both counts are exact at zero, which is all that a mixture needs."""

    def log_likelihood(y: Array, eta: Array, zero: Array, **rest: Array) -> Array:
        counted = np.log1p(-zero) + count.log_likelihood(y, eta, **rest)
        if is_hurdle:
            log_positive = np.log(-np.expm1(count.log_likelihood(0 * y, eta, **rest)))
            return np.where(y == 0, np.log(zero), counted - log_positive)
        return np.where(y == 0, np.logaddexp(np.log(zero), counted), counted)

    def simulate(rng: Generator, eta: Array) -> Array:
        return count.simulate(rng, eta) * (rng.random(len(eta)) < pick(rng, [1, 0.7, 0.2]))

    return Family(log_likelihood, simulate, (*count.parameters, "zero"))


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
    "poisson": Family(_poisson, lambda rng, eta: rng.poisson(np.exp(eta)), law=lambda eta: stats.poisson(np.exp(eta))),
    "gaussian": Family(
        _normal,
        lambda rng, eta: rng.normal(eta),
        ("sigma",),
        law=lambda eta, sigma: stats.norm(eta, sigma),
        information=lambda sigma: sigma**-2,
        fitting=lambda y: y,
    ),
    "negative_binomial": Family(
        _negative_binomial,
        lambda rng, eta: rng.poisson(rng.gamma(2, np.exp(eta) / 2)),
        ("shape",),
        law=lambda eta, shape: stats.nbinom(shape, special.expit(np.log(shape) - eta)),
        information=lambda shape: 3 * shape / (shape + 2),
    ),
    "gamma": Family(
        _gamma,
        lambda rng, eta: rng.gamma(2, np.exp(eta) / 2),
        ("shape",),
        law=lambda eta, shape: stats.gamma(shape, 0, np.exp(eta) / shape),
        information=lambda shape: shape,
    ),
    "ordinal": Family(_ordinal, _three_levels, ("cutpoints",)),
    "categorical": Family(_categorical, _three_levels),
    "student": Family(
        _student,
        lambda rng, eta: eta + rng.standard_t(pick(rng, [2, 5, 30]), len(eta)),
        ("sigma", "nu"),
        law=lambda eta, sigma, nu: stats.t(nu, eta, sigma),
        information=lambda sigma: sigma**-2,
        fitting=lambda y: y,
    ),
    "lognormal": Family(
        lambda y, eta, sigma: _normal(np.log(y), eta, sigma),
        lambda rng, eta: rng.lognormal(eta),
        ("sigma",),
        law=lambda eta, sigma: stats.lognorm(sigma, 0, np.exp(eta)),
        information=lambda sigma: sigma**-2,
        fitting=np.log,
    ),
    "weibull": Family(
        _weibull,
        lambda rng, eta: np.exp(eta) * rng.weibull(pick(rng, [0.6, 1, 3]), len(eta)),
        ("shape",),
        law=lambda eta, shape: stats.weibull_min(shape, 0, np.exp(eta)),
        information=lambda shape: shape**2,
        fitting=np.log,
    ),
    "beta": Family(
        _beta,
        lambda rng, eta: rng.beta(5 * special.expit(eta), 5 * special.expit(-eta)).clip(1e-9, 1 - 1e-9),
        ("precision",),
        law=lambda eta, precision: stats.beta(precision * special.expit(eta), precision * special.expit(-eta)),
        information=lambda precision: (precision + 2) / 7,
    ),
    "cloglog": Family(
        _cloglog, lambda rng, eta, trials=1: rng.binomial(trials, -np.expm1(-np.exp(eta))), has_trials=True
    ),
}
FAMILIES |= {
    f"{kind}_{count}": _with_zeros(FAMILIES[count], kind == "hurdle")
    for kind in ("zero_inflated", "hurdle")
    for count in ("poisson", "negative_binomial")
}
LOG_CONCAVE = ("logistic", "probit", "poisson", "gaussian")  # the last with a known noise


class Outcomes(NamedTuple):
    """Outcomes, with `options` that are `GLM`'s arguments of one number for each row."""

    family: str
    y: Array
    options: dict[str, Array]
    own: Family | None = None  # a user's own family, in place of the named one

    @property
    def definition(self) -> Family:
        return self.own or FAMILIES[self.family]

    @property
    def parameters(self) -> tuple[str, ...]:
        """Those that are unknown."""
        return () if "noise_scale" in self.options else self.definition.parameters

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

    def censored(self, rng: Generator) -> "Outcomes":
        """The same outcomes cut off at a threshold on one side or both, or with random rows marked."""
        sides = pick(rng, [["right"], ["right"], ["left"], ["left", "right"]])
        share = pick(rng, [0.2, 0.5, 0.85]) / len(sides)
        if rng.random() < 0.5:
            marks = np.where(rng.random(len(self.y)) < share * len(sides), rng.choice(sides, len(self.y)), "none")
            return self._replace(options=self.options | {"censored": marks})
        low, high = np.quantile(self.y, [share * ("left" in sides), 1 - share * ("right" in sides)], method="nearest")
        marks = np.select([self.y < low, self.y > high], ["left", "right"], "none")
        return self._replace(y=self.y.clip(low, high), options=self.options | {"censored": marks})

    def __str__(self) -> str:
        return f"{self.family} on {len(self.y)} rows" + "".join(f", {name}" for name in self.options)

    def log_likelihood(self, eta: Array, **parameters: Any) -> Array:
        """One number for each draw."""
        return self._terms(eta, **parameters).sum(axis=0)

    def _terms(self, eta: Array, **parameters: Any) -> Array:
        known = {"sigma" if name == "noise_scale" else name: each[:, None] for name, each in self.options.items()}
        weights = known.pop("weights", None)
        eta = eta + known.pop("offset", 0)
        marks = known.pop("censored", None)
        parameters |= known
        terms = self.definition.log_likelihood(self.y[:, None], eta, **parameters)
        for side, tail in () if marks is None else (("left", "logcdf"), ("right", "logsf")):
            rows = marks[:, 0] == side
            own = {name: each[rows] if np.ndim(each) == 2 else each for name, each in parameters.items()}
            terms[rows] = getattr(self.definition.law(eta[rows], **own), tail)(self.y[rows, None])
        return terms if weights is None else np.where(weights > 0, weights * terms, 0)

    def against_first(self, level: int) -> "Outcomes":
        """The logistic regression that a categorical one implies between one level and the first."""
        weights = self.options.get("weights", 1.0) * np.isin(self.y, [0, level])
        return Outcomes("logistic", self.y == level, self.options | {"weights": weights})

    def stand_in(self, design: Array, is_loose: bool = False) -> tuple[Array, Array]:
        """Each row's estimate of eta and its precision, from a normal likelihood that fits near the best predictors."""
        typical = {name: TYPICAL.get(name, 1.0) for name in self.parameters}
        basis = linalg.orth(design / np.linalg.norm(design, axis=0))
        start = eta = self.definition.fitting(self.y * 1.0)
        for _ in range(12):
            below, at, above = self._terms(eta[:, None] + [-0.1, 0, 0.1], **typical).T
            precisions = 100 * (2 * at - below - above)
            # A row that is not log-concave here counts as a weak one.
            precisions = np.where(precisions < -1e-6, 0.1, precisions.clip(1e-9))
            estimates = eta + 5 * (above - below) / precisions
            # The ridge holds a level that is all zeros or all ones at a few units. A loose one lets it go.
            gram = basis.T * precisions @ basis + (1e-8 if is_loose else 0.02) * np.eye(basis.shape[1])
            best = start + basis @ np.linalg.solve(gram, basis.T @ (precisions * (estimates - start)))
            eta = eta + (best - eta) / max(1, abs(best - eta).max())
        # Except in the normal family the likelihood flattens far out, and too wide a proposal is the lesser evil.
        return estimates[:, None], precisions[:, None] * (1 if self.family == "gaussian" else 0.5)
