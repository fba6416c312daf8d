"""Time and memory of default fits of large simulated regressions, and a tall one beside scikit-learn's point estimate.

The predictors are standard normal. The memory is the rise in the process's peak during a first fit, with its draws.
"""

import resource
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, special

import fastprox as fp
from bench import console
from bench.timing import Timing, isolated, median_of

TALL_SHAPE = (1_000_000, 50)
SOLVERS = ("lbfgs", "newton-cg", "newton-cholesky")  # scikit-learn's others take many times as long on dense rows
SPARSE_ROW = 10  # non-zeros

Build = Callable[[], fp.Target]


def logistic(X: Any, row_size: int, rng: np.random.Generator) -> partial[fp.GLM]:
    """Draw the labels from a linear predictor of unit variance."""
    y = rng.random(X.shape[0]) < special.expit(X @ rng.normal(0, row_size**-0.5, X.shape[1]))
    return partial(fp.GLM, X, y, family="logistic", prior_scale=1)


def dense(rows: int, columns: int) -> partial[fp.GLM]:
    rng = np.random.default_rng(0)
    return logistic(rng.normal(size=(rows, columns)), columns, rng)


def scattered(rows: int, columns: int) -> Build:
    rng = np.random.default_rng(0)
    # One entry in each band of columns keeps a row's entries distinct.
    band = columns // SPARSE_ROW
    indices = rng.integers(band, size=(rows, SPARSE_ROW)) + band * np.arange(SPARSE_ROW)
    row_starts = SPARSE_ROW * np.arange(rows + 1)
    X = sparse.csr_array((rng.normal(size=indices.size), indices.ravel(), row_starts), (rows, columns))
    return logistic(X, SPARSE_ROW, rng)


def grouped(family: str, rows: int, groups: int) -> Build:
    rng = np.random.default_rng(0)
    group = rng.integers(groups, size=rows)
    x = rng.standard_normal(rows)
    eta = 0.5 * x + 0.7 * rng.standard_normal(groups)[group]
    y = eta + rng.standard_normal(rows) if family == "gaussian" else eta + rng.logistic(size=rows) > 0
    table = pd.DataFrame({"y": y, "x": x, "group": group})
    return partial(fp.Regression, "y ~ x + (1 | group)", table, family=family)


KINDS: dict[str, Callable[[int, int], Build]] = {
    "dense": dense,
    "sparse": scattered,
    "gaussian": partial(grouped, "gaussian"),
    "logistic": partial(grouped, "logistic"),
}
# A workload is kind:rows:columns, or for the two kinds with groups, kind:rows:groups.
WORKLOADS = (
    "dense:1000:100",
    "dense:10000:500",
    "dense:10000:1000",
    "sparse:100000:2000",
    "gaussian:100000:300",
    "gaussian:1000000:3000",
    "gaussian:1000000:30000",
    "logistic:10000:300",
    "logistic:100000:3000",
)


def peak_megabytes() -> float:
    """Return the most memory that this process has held."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def measure(kind: str, rows: int, width: int, calls: int) -> tuple[float, float, float]:
    """Return the seconds of a fit, the megabytes that a first one adds, and those of its draws."""
    rng = np.random.default_rng(0)
    fp.sample(KINDS[kind](200, SPARSE_ROW)(), rng=rng, progress=False)  # This finishes the imports.
    build = KINDS[kind](rows, width)
    before = peak_megabytes()
    sizes = []

    def fit() -> None:
        draws = fp.sample(build(), rng=rng, progress=False).draws
        sizes.append((peak_megabytes() - before, draws.nbytes / 1e6))

    return median_of(fit, calls).seconds, *sizes[0]


def time_tall(contestant: str, calls: int) -> Timing[np.ndarray]:
    """Time our posterior mean, or a solver's mode under the same prior and scikit-learn's default tolerance."""
    from sklearn.linear_model import LogisticRegression

    build = dense(*TALL_SHAPE)
    if contestant == "fastprox":
        rng = np.random.default_rng(0)
        return median_of(lambda: fp.sample(build(), rng=rng, progress=False).mean, calls)
    return median_of(
        lambda: LogisticRegression(solver=contestant, fit_intercept=False).fit(*build.args).coef_[0], calls
    )


def show_tall(calls: int) -> None:
    console.table("Result", "Seconds", "Ratio", "Largest gap to our means")
    ours, mean = isolated(time_tall, "fastprox", calls)
    console.cells("fastprox's posterior", console.figure(ours), "", "")
    for solver in SOLVERS:
        seconds, estimate = isolated(time_tall, solver, calls)
        gap = f"{abs(estimate - mean).max():.4f}"
        console.cells(
            f"scikit-learn's mode, by `{solver}`", console.figure(seconds), console.ratio(seconds / ours), gap
        )


def main() -> None:
    parser = console.parser(__doc__, ["tall", *WORKLOADS])
    console.add_calls(parser)
    options = parser.parse_args()
    if "tall" in options.workloads:
        show_tall(options.calls)
    names = [name for name in options.workloads if name != "tall"]
    if names:
        console.table("Workload", "Seconds", "Added memory, MB", "Of which draws")
    for name in names:
        kind, rows, width = name.split(":")
        seconds, added, draws = isolated(measure, kind, int(rows), int(width), options.calls)
        console.cells(f"`{name}`", console.figure(seconds), f"{added:,.0f}", f"{draws:,.0f}")


if __name__ == "__main__":
    main()
