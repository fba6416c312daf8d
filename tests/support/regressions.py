"""Simulated tables, and a regression's log density written out with SciPy."""

import numpy as np
import pandas as pd
from scipy import special, stats

import fastprox as fp

OUTCOMES = {
    "gaussian": "y",
    "logistic": "success",
    "probit": "success",
    "poisson": "count",
    "negative_binomial": "count",
    "gamma": "size",
    "ordinal": "grade",
    "categorical": "grade",
}


def table(rows=60, levels=5, seed=0, noise=1.0):
    """x is continuous, `dose` has few values, `age` lies far from zero, and `room` is nested in g."""
    rng = np.random.default_rng(seed)
    g, x = np.arange(rows) % levels, rng.standard_normal(rows)
    eta = 0.5 * x + rng.standard_normal(levels)[g]
    return pd.DataFrame(
        {
            "x": x,
            "dose": rng.integers(2, size=rows),
            "age": rng.uniform(40, 60, rows),
            "g": g,
            "room": np.arange(rows) // levels % 2,
            "h": rng.permutation(np.arange(rows) % 3),
            "w": rng.integers(1, 4, rows),
            "y": eta + noise * rng.standard_normal(rows),
            "success": rng.random(rows) < special.expit(eta),
            "count": rng.poisson(np.exp(2 + eta)),
            "size": rng.gamma(3, np.exp(eta) / 3),
            "grade": np.digitize(eta + rng.logistic(size=rows), [-1, 0, 1]),
        }
    )


def model_of(family, terms, data=None, **options):
    return fp.Regression(f"{OUTCOMES[family]} ~ {terms}", table() if data is None else data, family=family, **options)


def fitted(model, **options):
    return fp.sample(model, **{"rng": 0, "progress": False, "threads": 1} | options)


def log_probabilities(family, y, eta, own):
    """For one draw. `own` holds the family's parameters, and a softmax has a row of eta for each later level."""
    y, rows = np.asarray(y, float), np.arange(len(y))
    if family == "categorical":
        return special.log_softmax(np.vstack([0 * y, eta]), axis=0)[y.astype(int), rows]
    if family == "ordinal":
        below = special.expit(np.r_[-np.inf, own, np.inf][:, None] - eta)
        return np.log(np.diff(below, axis=0)[y.astype(int), rows])
    laws = {
        "gaussian": lambda: stats.norm.logpdf(y, eta, own[0]),
        "logistic": lambda: stats.bernoulli.logpmf(y, special.expit(eta)),
        "probit": lambda: special.log_ndtr((2 * y - 1) * eta),
        "poisson": lambda: stats.poisson.logpmf(y, np.exp(eta)),
        "negative_binomial": lambda: stats.nbinom.logpmf(y, own[0], own[0] / (own[0] + np.exp(eta))),
        "gamma": lambda: stats.gamma.logpdf(y, own[0], scale=np.exp(eta) / own[0]),
    }
    return laws[family]()
