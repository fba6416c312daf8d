"""`predict` and `log_likelihood`, beside the fit that they follow and beside NumPy."""

import tracemalloc
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import special

import fastprox as fp
from bench import console
from bench.timing import timed

ROWS, COLUMNS, REPEATS = 20_000, 20, 3
INVERSE_LINKS = {"logistic": special.expit, "probit": special.ndtr, "poisson": np.exp, "gaussian": np.asarray}


def median_seconds(call: Callable[[], object]) -> float:
    return float(np.median([timed(call)[0] for _ in range(REPEATS)]))


def peak_over_result(call: Callable[[], np.ndarray]) -> float:
    tracemalloc.start()
    size = call().nbytes
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / size


def report(family: str) -> None:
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


if __name__ == "__main__":
    for name in console.parser(__doc__, INVERSE_LINKS).parse_args().workloads:
        report(name)
