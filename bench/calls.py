"""Time every public call, through arrays, DataFrames, formulas and callbacks, on a small or a large input.

Each time is also given in fits: the time of a default `sample` on a logistic regression of the same size.
"""

import tempfile
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, special
from scipy.optimize import LinearConstraint

import fastprox as fp
from bench import console
from bench.timing import median_of

SIZES = {"small": (200, 5), "large": (10_000, 60)}  # rows and columns; other targets have as many dimensions as columns
WIDE = (50, 1000)
GROUPS, CHAINS, STEPS = 20, 256, 20
FAMILIES = ("logistic", "probit", "poisson", "gaussian", "negative_binomial")

Calls = Iterator[tuple[str, Callable[[], Any]]]


class Inputs:
    """Simulated data of one size. One generator serves every call, so that each has a new seed."""

    def __init__(self, rows: int, dim: int) -> None:
        self.dim, self.rng = dim, np.random.default_rng(0)
        self.X = self.rng.normal(size=(rows, dim))
        predictor = self.X @ self.rng.normal(0, dim**-0.5, dim)
        self.y = self.rng.binomial(1, special.expit(predictor))
        self.counts = self.rng.negative_binomial(5, 5 / (5 + np.exp(predictor / 2)))
        self.table = pd.DataFrame(self.X, columns=[f"x{column}" for column in range(dim)])
        self.formula = "y ~ " + " + ".join(self.table.columns)
        self.data = self.table.assign(y=self.y, g=pd.Categorical(self.rng.integers(GROUPS, size=rows)))
        self.covariance = (np.eye(dim) + 1) / 2

    def glm(self, X: Any = None, family: str = "logistic") -> fp.GLM:
        y = self.y if family in ("logistic", "probit") else self.counts
        return fp.GLM(self.X if X is None else X, y, family=family, prior_scale=2.5)

    def sample(self, build: Callable[[], fp.Target], *sampler: fp.Sampler, **options: Any) -> Callable[[], fp.Fit]:
        return lambda: fp.sample(build(), *sampler, rng=self.rng, progress=False, **options)

    @cached_property
    def fit(self) -> fp.Fit:
        return self.sample(self.glm)()


def fits(inputs: Inputs) -> Calls:
    """Each builds its target too."""
    sample, dim = inputs.sample, inputs.dim
    for family in FAMILIES:
        yield f"GLM {family}", sample(partial(inputs.glm, family=family))
    yield "GLM, DataFrame", sample(partial(inputs.glm, inputs.table))
    yield "GLM, sparse", sample(partial(inputs.glm, sparse.csr_array(inputs.X * (abs(inputs.X) > 1.5))))
    yield "keep='moments'", sample(inputs.glm, keep="moments")
    for name, effects in (("formula", ""), ("formula with groups", " + (1|g)")):
        yield name, sample(partial(fp.Regression, inputs.formula + effects, inputs.data, family="logistic"))
    gaussian = partial(fp.Gaussian, np.zeros(dim), inputs.covariance)
    yield "Gaussian", sample(gaussian)
    yield "Product", sample(partial(fp.Product, "logistic", dim))
    yield "Radial", sample(partial(fp.Radial, dim, 4))
    yield "Composite, l1", sample(lambda: fp.Composite(inputs.glm(), l1=1))
    yield "Composite, orthant", sample(lambda: fp.Composite(gaussian(), lower=0))
    yield "Polytope", sample(partial(fp.Polytope, LinearConstraint(np.ones(dim), 1, 1), lower=0))
    value, gradient = lambda x: np.logaddexp(x, -x).sum(-1), np.tanh
    yield "Potential, batched", sample(partial(fp.Potential, value, gradient, dim=dim, vectorized=True))
    yield "Potential, by point", sample(partial(fp.Potential, value, gradient, dim=dim))
    yield "Potential, traced", sample(partial(fp.Potential, value, dim=dim))
    yield "Proximal()", sample(gaussian, fp.Proximal())
    yield "MALA()", sample(gaussian, fp.MALA())


def constructors(inputs: Inputs) -> Calls:
    yield "GLM", partial(fp.GLM, inputs.X, inputs.y, family="logistic", prior_scale=2.5)
    yield "GLM, DataFrame", partial(fp.GLM, inputs.table, inputs.data.y, family="logistic", prior_scale=2.5)
    yield "Regression", partial(fp.Regression, inputs.formula + " + (1|g)", inputs.data, family="logistic")
    yield "Gaussian", partial(fp.Gaussian, np.zeros(inputs.dim), inputs.covariance)
    yield "Polytope", partial(fp.Polytope, LinearConstraint(inputs.X[: 4 * inputs.dim], -1, 1))
    yield "Potential, traced", partial(fp.Potential, lambda x: np.logaddexp(x, -x).sum(), dim=inputs.dim)
    yield "GLM and its mode", lambda: inputs.glm().mode()


def chains(inputs: Inputs) -> Calls:
    target, points = inputs.glm(), inputs.fit.draws.reshape(-1, inputs.dim)[:CHAINS]
    evolve = partial(fp.evolve, target, steps=STEPS, start=points, rng=inputs.rng, progress=False)
    for sampler in (fp.LMC(), fp.MALA(), fp.Proximal(), fp.Hamiltonian()):
        yield f"evolve, {type(sampler).__name__}", partial(evolve, sampler)
    yield "resume a run", partial(fp.resume, target, evolve(fp.MALA()), steps=STEPS, progress=False)
    yield "resume a fit", partial(fp.resume, target, inputs.fit, ess=8000, progress=False)
    yield "rgo", partial(fp.rgo, target, points, step_size=1 / inputs.X.size, rng=inputs.rng)
    yield "potential", partial(target.potential, points)
    yield "gradient", partial(target.gradient, points)


def results(inputs: Inputs) -> Calls:
    fit, target = inputs.fit, inputs.glm()
    with tempfile.TemporaryDirectory() as folder:
        yield "save", partial(fit.save, Path(folder, "fit.npz"))
        yield "load", partial(fp.load, Path(folder, "fit.npz"))
    yield "summary", lambda: str(fit.summary())
    yield "to_arviz", fit.to_arviz
    yield "loo", fit.loo
    yield "kfold", partial(fit.kfold, progress=False)
    yield "kfold, by level", partial(fit.kfold, by=inputs.data.g, progress=False)
    X = np.column_stack([inputs.X, np.arange(len(inputs.X)) == 0])  # one row alone fixes the last coefficient
    lone = inputs.sample(partial(inputs.glm, X, "poisson"))()
    yield "loo, with one refit", partial(lone.loo, refit=True, progress=False)
    yield "compare", partial(fp.compare, dict.fromkeys("ab", fit.loo()))
    for method in (target.predict, target.log_likelihood, target.simulate):
        yield method.__name__, partial(method, fit)
    model = fp.Regression(inputs.formula, inputs.data, family="logistic")
    yield "predict, DataFrame", partial(model.predict, inputs.sample(lambda: model)(), inputs.data[:1000])
    yield "plot", fit.plot
    yield "plot_predictive", fit.plot_predictive
    for diagnostic in (fp.diagnostics.ess, fp.diagnostics.rhat, fp.diagnostics.mcse):
        yield diagnostic.__name__, partial(diagnostic, fit.draws)


def reports(inputs: Inputs) -> Calls:
    """What is asked of a formula with groups, and of its fit."""
    data = inputs.data.assign(arm=inputs.data.x0 > 0)
    model = fp.Regression(inputs.formula + " + arm + (1|g)", data, family="logistic")
    fit = inputs.sample(lambda: model)()
    yield "fit.predict", partial(fit.predict, data[:1000])
    yield "fit.predict, by level", partial(fit.predict, data, by="g")
    yield "fit.predict, averaged over groups", partial(fit.predict, data[:1000], groups="average")
    yield "contrast", partial(fit.contrast, "arm")
    yield "slope", partial(fit.slope, "x1")
    yield "plot_effects", partial(fit.plot_effects, "x1")
    yield "plot_forest", partial(fit.plot_forest, "Intercept|g")
    yield "plot_predictive, of the prior", model.plot_predictive


def mixing(inputs: Inputs) -> Calls:
    dim, fit, points = inputs.dim, inputs.fit, inputs.fit.draws.reshape(-1, inputs.dim)
    gaussian, far = fp.Gaussian(np.zeros(dim), inputs.covariance), np.full(dim, 3.0)
    curve = partial(fp.mixing, start=far, rng=inputs.rng, progress=False)
    yield "exact, Gaussian", lambda: curve(gaussian, fp.Proximal(0.5)).mixing_time(0.25)
    yield "exact, Product", lambda: curve(fp.Product("logistic", dim), fp.Proximal(0.5)).mixing_time(0.25)
    yield "coupled, Gaussian", partial(curve, gaussian, fp.MALA(), method="coupling")
    yield "a fit's own chain", partial(curve, inputs.glm(), fit.sampler, tuning=fit.tuning, start=fit.mean)
    yield "distances", lambda: fp.distances(gaussian, fp.Langevin(), start=far, times=np.arange(1, 51)).tv
    distances = partial(fp.distances, start=far, times=np.arange(0, 51, 5), rng=inputs.rng, progress=False)
    yield "distances, by coupling", partial(distances, gaussian, fp.LMC(), method="coupling")
    yield "cutoff", partial(fp.cutoff, lambda d: (fp.Gaussian(np.zeros(d)), fp.Langevin(), np.ones(d)), [dim, 10 * dim])
    yield "tv_lower", partial(fp.diagnostics.tv_lower, *np.array_split(points, 2))
    draws = fp.evolve(gaussian, fp.Proximal(0.5), steps=20, chains=1000, start=far, every=1, rng=0).draws
    reference = inputs.rng.multivariate_normal(np.zeros(dim), inputs.covariance, 1000)
    yield "mixing_from_draws", partial(fp.diagnostics.mixing_from_draws, draws, reference)
    yield "Poincare constant", partial(fp.theory.estimate_poincare_constant, fit.draws)


def bound(inputs: Inputs) -> Calls:
    """A bound on one coefficient must not cost a wide regression its shortcut."""
    wide = Inputs(*WIDE)
    lower = np.where(np.arange(wide.dim) == 0, 0, -np.inf)
    yield "a wide GLM", wide.sample(wide.glm)
    yield "a wide GLM with one bound", wide.sample(lambda: fp.Composite(wide.glm(), lower=lower))


SECTIONS = {section.__name__: section for section in (fits, constructors, chains, results, reports, mixing, bound)}


def main() -> None:
    parser = console.parser(__doc__, SECTIONS)
    parser.add_argument("--size", choices=SIZES, default="large")
    console.add_calls(parser)
    options = parser.parse_args()
    inputs = Inputs(*SIZES[options.size])
    fit_seconds = median_of(inputs.sample(inputs.glm), options.calls).seconds
    console.table("Call", "Milliseconds", "Fits")
    for section in options.workloads:
        for name, call in SECTIONS[section](inputs):
            seconds = median_of(call, options.calls).seconds
            console.cells(name, console.figure(1e3 * seconds), console.ratio(seconds / fit_seconds))


if __name__ == "__main__":
    main()
