"""The calls whose checkpoints, written by released versions, are in tests/format1."""

from functools import partial

import numpy as np
from scipy import stats
from scipy.optimize import LinearConstraint

import fastprox as fp


def regression(rows, dim):
    X = np.sin(np.arange(1, rows * dim + 1) ** 2).reshape(rows, dim)
    return fp.GLM(X, np.arange(rows) % 2, family="logistic", prior_scale=2)


def calls():
    """For each file of version 0.1.0, a target and the call on it, which takes `checkpoint`."""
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


def ambiguous_calls():
    """For each file of version 0.2.0, the call that wrote it. That version described each pair alike."""
    plain, orthant = regression(30, 2), fp.Composite(fp.Gaussian([0, 0]), lower=0)
    fixed = partial(fp.sample, plain, draws=30, chains=4, keep="moments", rng=0)
    boxed = partial(fp.sample, orthant, ess=100, keep="moments", rng=0)
    return {
        "default_ess": fixed,
        "given_ess": partial(fixed, ess=4000),
        "default_sampler": boxed,
        "given_sampler": partial(boxed, fp.Hamiltonian()),
    }


def unsaved_coordinates():
    """A regression whose pilot in version 0.2.0 was another, and for each of its files there the call that wrote it."""
    at = np.arange(12)
    data = {"x": np.cos(at**2), "g": at % 3, "y": np.sin(at**2) + at % 3}
    model = fp.Regression("y ~ x + (1 | g)", data, priors={"coefficients": stats.laplace(0, 0.5)})
    return model, {
        "fit": partial(fp.sample, model, draws=20, chains=16, ess=10, rng=0),
        "moments": partial(fp.sample, model, ess=100, chains=16, keep="moments", rng=0),
        "run": partial(fp.evolve, model, fp.MALA(1e-10), steps=3, chains=16, start=model.prior_draws(16, 0), rng=0),
    }


def predicting_models(rows=40):
    """For each fit that version 0.2.0 saved as predicts_NAME.npz, the target that it sampled."""
    at = np.arange(rows)
    data = {"x": 3 * at / 40, "t": at % 2, "g": at % 5, "y": 3 * at / 40 + np.sin(at**2) + at % 5 / 2}
    return {
        "scaled": fp.Regression("y ~ scale(x) + C(t) + (1 | g)", data),
        "interaction": fp.Regression("y ~ x * t + (x | g)", data),
        "lasso": fp.Composite(regression(rows, 3), l1=[0, 1, 2], lower=[0, -np.inf, -np.inf]),
    }


def misplaced_sets():
    """For each fit and run that version 0.2.0 saved as misplaced_NAME_KIND.npz, in coordinates that are not today's."""
    return {
        "huge": fp.Polytope(
            [LinearConstraint(np.ones(4), 1, 1), LinearConstraint([1, -1, 0, 0], 0, 0.1)], lower=0, upper=1e15
        ),
        "thin": fp.Polytope(LinearConstraint([1, -1, 0], 0, 1e-13), lower=0, upper=1),
        "far": fp.Polytope(LinearConstraint([1, -1, 0], 0, 1), lower=1.7e12, upper=1.7e12 + 10),
    }


def constrained_targets():
    """For each fit that version 0.2.0 saved as rows_NAME.npz, the target that it sampled."""
    normal = fp.Gaussian([0, 1, 2])
    return {
        "simplex": fp.Polytope(LinearConstraint(np.ones(4), 1, 1), lower=0, upper=1e6),
        "implied": fp.Polytope(LinearConstraint([[1, 1, 0, 0], [1, 0, 1, 2]], [2, 0], [9, 3]), lower=0, upper=1),
        "equality": fp.Composite(normal, lower=-1e15, upper=1e15, constraints=LinearConstraint([1, 2, 1], 1, 1)),
        "narrow": fp.Composite(normal, l1=1, constraints=LinearConstraint([1, 2, -1], 1 - 1e-6, 1 + 1e-6)),
    }


def formula_models(rows=48):
    """For each fit that version 0.3.0 saved as formula_NAME.npz: its model, some new rows, and any family to pass."""
    import pandas as pd

    at = np.arange(rows)
    data = pd.DataFrame({"x": 1 + at / 16, "z": np.cos(at**2), "y": at / 16 + np.sin(at**2), "n": 3 + at % 4})
    data["arm"] = pd.Categorical.from_codes(at % 3, ["none", "low", "high"], ordered=True)
    data["day"] = pd.Timestamp("2024-03-30", tz="Europe/Paris") + pd.to_timedelta(at // 24, "D")
    data["age band"] = pd.cut(at % 7, [-1, 2, 9])
    data["site"] = at % 5
    family = fp.Family(
        lambda y, eta, width: -(((y - eta) / width) ** 2) / 2 - np.log(width * np.sqrt(2 * np.pi)),
        parameters={"width": stats.expon()},
        mean=lambda eta, width: eta + 0 * width,
        draw=lambda rng, eta, width: rng.normal(eta, width),
    )
    formulas = {
        "terms": "y ~ C(arm, contr.sum) + C(day) + bs(x, knots=np.quantile(x, [0.5])) + poly(z, 2) + offset(log(n))",
        "groups": "y ~ s(z, by=`age band`, k=3) + cr(x, df=3, constraints='center') + (scale(x) | site/arm)",
    }
    models = {
        "terms": fp.Regression(formulas["terms"], data, family="student", parameters={"sigma": "~ I(arm > 'none')"}),
        "groups": fp.Regression(formulas["groups"], data, weights="n"),
        "labels": fp.Regression("arm ~ 2:x + (1 | site)", data, family="ordinal"),
        "family": fp.Regression("y ~ center(x)", data, family=family, priors={"coefficients": stats.norm(0, 3)}),
    }
    new = data[3::9].assign(z=0.25)
    return {name: (model, new, family if name == "family" else None) for name, model in models.items()}
