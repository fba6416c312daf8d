"""A small table for each family, with outcomes `y` that suit `y ~ x + (1 | g)`."""

import numpy as np
import pandas as pd
from scipy import special

FAMILIES = ["gaussian", "logistic", "probit", "poisson", "negative_binomial", "gamma", "ordinal", "categorical"]


def table_for(family, rows=120, labels=("low", "mid", "top")):
    rng = np.random.default_rng(0)
    x, g = rng.normal(size=rows), rng.integers(6, size=rows)
    eta = 0.3 + x + rng.normal(0, 0.5, 6)[g]
    ordered = np.digitize(eta + rng.logistic(size=rows), [-0.5, 1])
    unordered = (np.outer(eta, [0, 1, -1]) + rng.gumbel(size=(rows, 3))).argmax(axis=1)
    outcomes = {
        "gaussian": rng.normal(eta),
        "logistic": rng.random(rows) < special.expit(eta),
        "probit": rng.random(rows) < special.ndtr(eta),
        "poisson": rng.poisson(np.exp(eta)),
        "negative_binomial": rng.poisson(np.exp(2 + eta) * rng.gamma(2, 0.5, rows)),
        "gamma": np.exp(eta) * rng.gamma(2, 0.5, rows),
        "ordinal": pd.Categorical.from_codes(ordered, labels, ordered=True),
        "categorical": pd.Categorical.from_codes(unordered, labels),
    }
    return pd.DataFrame({"y": outcomes[family], "x": x, "g": g})
