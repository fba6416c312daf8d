"""The calls whose checkpoints, written by version 0.1.0, are in tests/format1."""

import numpy as np

import fastprox as fp


def regression(rows, dim):
    X = np.sin(np.arange(1, rows * dim + 1) ** 2).reshape(rows, dim)
    return fp.GLM(X, np.arange(rows) % 2, family="logistic", prior_scale=2)


def calls():
    """For each file, a target and the call on it, which takes `checkpoint`."""
    plain, wide = regression(30, 2), regression(3, 8)
    boxed, wide_boxed = fp.Composite(plain, l1=1, lower=[0, -np.inf]), fp.Composite(wide, upper=[0, *[np.inf] * 7])
    short = {"ess": 100, "keep": "moments", "rng": 0}
    return {
        "fixed_length": (plain, lambda **at: fp.sample(plain, draws=40, chains=4, rng=0, **at)),
        "wide": (wide, lambda **at: fp.sample(wide, **short, **at)),
        "boxed": (boxed, lambda **at: fp.sample(boxed, **short, **at)),
        "wide_boxed": (wide_boxed, lambda **at: fp.sample(wide_boxed, **short, **at)),
        "leaps": (plain, lambda **at: fp.evolve(plain, fp.Hamiltonian(), steps=9, chains=4, rng=0, **at)),
    }
