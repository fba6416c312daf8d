"""The calls after a fit, beside the fit that they follow and beside ArviZ or NumPy. Times are medians."""

import subprocess
import sys
import tracemalloc
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import special

import fastprox as fp
from bench import console
from bench.timing import timed

ROWS, COLUMNS, REPEATS = 20_000, 20, 3
SUMMARY_SHAPES = [(50, 1000), (1000, 50)]
DRAW_SHAPES = [(32, 160, 50), (4, 250_000, 1), (4096, 20, 10)]
SUMMARY_GOAL, LOO_GOAL = 3, 10
_FIRST_SUMMARY = """
import time, fastprox as fp
fit = fp.sample(fp.Gaussian([0] * 50), rng=0)
began = time.perf_counter()
str(fit.summary())
print(time.perf_counter() - began)
"""
INVERSE_LINKS = {"logistic": special.expit, "probit": special.ndtr, "poisson": np.exp, "gaussian": np.asarray}


def median_seconds(call: Callable[[], object]) -> float:
    return float(np.median([timed(call)[0] for _ in range(REPEATS)]))


def peak_over_result(call: Callable[[], np.ndarray]) -> float:
    tracemalloc.start()
    size = call().nbytes
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / size


def predictions(family: str) -> None:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(ROWS, COLUMNS))
    mean = INVERSE_LINKS[family](X @ rng.normal(0, 0.3, COLUMNS))
    y = {"poisson": rng.poisson, "gaussian": rng.normal}.get(family, partial(rng.binomial, 1))(mean)
    build = partial(fp.GLM, X, y, family=family, prior_scale=2.5, noise_scale=1 if family == "gaussian" else None)
    target = build()
    fit = fp.sample(target, rng=0)
    fitting = median_seconds(lambda: fp.sample(build(), rng=rng))
    plain = median_seconds(lambda: INVERSE_LINKS[family](fit.draws.reshape(-1, COLUMNS) @ X.T))
    print(
        f"{family}: a fit of {fit.draws.size // COLUMNS} draws takes {fitting:.3f} s; NumPy predicts in {plain:.3f} s"
    )
    for method in (target.predict, target.log_likelihood):
        seconds, memory = median_seconds(partial(method, fit)), peak_over_result(partial(method, fit))
        print(f"  {method.__name__:15}{seconds:7.3f} s {seconds / fitting:6.1f} fits {memory:6.2f} times its result")


def summary() -> None:
    import arviz

    rng = np.random.default_rng(0)
    for rows, columns in SUMMARY_SHAPES:
        X = rng.normal(size=(rows, columns))
        y = rng.random(rows) < special.expit(X @ rng.normal(0, columns**-0.5, columns))
        build = partial(fp.GLM, X, y, family="logistic", prior_scale=1)
        fitting = median_seconds(lambda build=build: fp.sample(build(), rng=rng))
        seconds = median_seconds(fp.sample(build(), rng=0).summary)
        verdict = console.outcome(seconds <= SUMMARY_GOAL * fitting)
        print(
            f"summary, {rows:,} rows x {columns:,} columns: {seconds:.4f} s, {seconds / fitting:.2f} fits "
            f"(goal {SUMMARY_GOAL}: {verdict})"
        )
    for chains, draws, dim in DRAW_SHAPES:
        target = fp.Gaussian(np.zeros(dim))
        fit = fp.sample(target, chains=chains, draws=draws, rng=0)
        ours, theirs = median_seconds(fit.summary), median_seconds(partial(arviz.summary, fit.to_arviz()))
        print(f"summary, {chains:,} chains x {draws:,} draws x {dim}: {ours:.4f} s, {theirs / ours:.1f}x ArviZ")
    first = subprocess.run([sys.executable, "-c", _FIRST_SUMMARY], check=True, capture_output=True, text=True)
    print(f"the first summary of a new process, in 50 dimensions: {float(first.stdout):.4f} s")


def loo() -> None:
    """Fair's (1978) survey of affairs, from statsmodels, with the wife's and the husband's occupations as factors."""
    import arviz
    from statsmodels.datasets import fair

    table = fair.load_pandas().data.eval("any = affairs > 0")
    formula = "any ~ rate_marriage + age + yrs_married + religious + C(occupation) + C(occupation_husb)"
    build = partial(fp.Regression, formula, table, family="logistic")
    fitting, fit = median_seconds(lambda: fp.sample(build())), fp.sample(build(), rng=0)
    tree = fit.to_arviz(log_likelihood=True, posterior_predictive=False)  # which ArviZ's time leaves out
    ours, theirs = median_seconds(fit.loo), median_seconds(partial(arviz.loo, tree))
    print(
        f"loo, {len(table):,} x {len(fit.names)}: {ours:.3f} s, {ours / fitting:.1f} fits; ArviZ {arviz.__version__} "
        f"takes {theirs:.2f} s: {console.at_least(theirs / ours, LOO_GOAL)}"
    )


WORKLOADS = {"summary": summary, "loo": loo} | {family: partial(predictions, family) for family in INVERSE_LINKS}

if __name__ == "__main__":
    for name in console.parser(__doc__, WORKLOADS).parse_args().workloads:
        WORKLOADS[name]()
