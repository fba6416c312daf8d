"""Time and peak memory as a logistic regression grows, and a tall one beside scikit-learn's point estimate."""

import resource
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse, special

import fastprox
from bench import console
from bench.timing import isolated, median_of, timed

SHAPES = {
    "rows": [(10_000, 50), (100_000, 50), (1_000_000, 50)],
    "columns": [(10_000, 5), (10_000, 50), (10_000, 500)],
}
TALL_SHAPE, TALL_GOAL = (1_000_000, 50), 2
WIDE_SHAPES, WIDE_GOAL = [(1_000, 100), (10_000, 1_000)], 150
SOLVERS = ("lbfgs", "newton-cg", "newton-cholesky")  # scikit-learn's others take many times as long on dense rows
SPARSE_SHAPE = (100_000, 2_000)
SPARSE_ROW = 10
SPARSE_CHAINS = 256
SPARSE_GOAL = 1.3  # the peak, over the draws
SPARSE_CALLS = {
    "evolve, 20 steps": partial(fastprox.evolve, sampler=fastprox.MALA(), steps=20, chains=SPARSE_CHAINS),
    "sample, moments": partial(fastprox.sample, keep="moments"),
    "sample": fastprox.sample,
    f"sample, {SPARSE_CHAINS} chains": partial(fastprox.sample, chains=SPARSE_CHAINS),
}


def peak_megabytes() -> float:
    """Return the most memory that this process has held."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def labels(X: Any, row_size: int, rng: np.random.Generator) -> np.ndarray:
    """Draw them from a linear predictor of unit variance."""
    return rng.random(X.shape[0]) < special.expit(X @ rng.normal(0, row_size**-0.5, X.shape[1]))


def dense_data(rows: int, columns: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, columns))
    return X, labels(X, columns, rng)


def target(X: Any, y: np.ndarray) -> fastprox.GLM:
    return fastprox.GLM(X, y, family="logistic", prior_scale=1)


def posterior_mean(X: Any, y: np.ndarray, seed: int) -> np.ndarray:
    fit = fastprox.sample(target(X, y), rng=seed, progress=False)
    assert fit.converged
    return fit.mean


def point_estimate(solver: str, X: Any, y: np.ndarray, seed: int) -> np.ndarray:
    """With the same prior, and scikit-learn's default tolerance."""
    from sklearn.linear_model import LogisticRegression

    return LogisticRegression(solver=solver, fit_intercept=False, random_state=seed).fit(X, y).coef_[0]


def median_times(contestant: Callable[..., np.ndarray], shape: tuple[int, int], calls: int) -> tuple[Any, ...]:
    """Return the median seconds and processor seconds of `calls` calls after a first, and the last estimate."""
    data, clock = dense_data(*shape), []

    def call() -> np.ndarray:
        estimate = contestant(*data, len(clock))
        clock.append(time.process_time())
        return estimate

    seconds, _, estimate = median_of(call, calls)
    return seconds, np.median(np.diff(clock)), estimate


def measure_dense(rows: int, columns: int) -> tuple[float, float]:
    """Return the seconds of a default fit, and the megabytes it adds to a process that holds the data."""
    data = dense_data(rows, columns)
    before = peak_megabytes()
    seconds, _ = timed(partial(posterior_mean, *data, 0))
    return seconds, peak_megabytes() - before


def measure_sparse(call: str) -> tuple[float, float, float, float]:
    """Return the seconds of one of SPARSE_CALLS, and the megabytes of its draws and of the peak before and after it."""
    rng = np.random.default_rng(0)
    rows, columns = SPARSE_SHAPE
    # One entry in each band of columns keeps a row's entries distinct.
    band = columns // SPARSE_ROW
    indices = rng.integers(band, size=(rows, SPARSE_ROW)) + band * np.arange(SPARSE_ROW)
    X = sparse.csr_array(
        (rng.normal(size=indices.size), indices.ravel(), SPARSE_ROW * np.arange(rows + 1)), SPARSE_SHAPE
    )
    y = labels(X, SPARSE_ROW, rng)
    before = peak_megabytes()
    seconds, result = timed(lambda: SPARSE_CALLS[call](target(X, y), rng=0, progress=False))
    return seconds, 0 if result.draws is None else result.draws.nbytes / 1e6, before, peak_megabytes()


def show_dense(name: str) -> None:
    print(f"\nsample at ten times the {name}; growth is over the line above")
    console.row("", "data, MB", "seconds", "added MB", "time growth", "memory growth")
    last: tuple[float, float] | None = None
    for rows, columns in SHAPES[name]:
        seconds, added = isolated(measure_dense, rows, columns)
        growth = [f"{seconds / last[0]:.1f}x", f"{added / max(last[1], 1):.1f}x"] if last else []
        console.row(f"{rows:,} x {columns}", f"{8e-6 * rows * columns:.1f}", f"{seconds:.3f}", f"{added:.0f}", *growth)
        last = seconds, added


def show_sparse() -> None:
    print(
        f"\nSparse {SPARSE_SHAPE[0]:,} x {SPARSE_SHAPE[1]:,}, {SPARSE_ROW} non-zeros a row, "
        f"in MB (goal: a peak of {SPARSE_GOAL} times the draws)"
    )
    console.row("", "seconds", "draws", "peak before", "peak", "peak / draws", "added / draws")
    for call in SPARSE_CALLS:
        seconds, draws, before, peak = isolated(measure_sparse, call)
        ratios = [f"{peak / draws:.2f}", f"{(peak - before) / draws:.2f}"] if draws else []
        console.row(call, f"{seconds:.2f}", f"{draws:.0f}", f"{before:.0f}", f"{peak:.0f}", *ratios)


def show_ratio(ratio: float, goal: float) -> None:
    print(f"  Ratio: {ratio:.2f} (goal: at most {goal}; {console.outcome(ratio <= goal)})")


def show_tall(calls: int) -> None:
    print(f"\nLogistic {TALL_SHAPE[0]:,} x {TALL_SHAPE[1]}, from the arrays; medians of {calls} calls")
    console.row("", "seconds", "CPU seconds", "largest gap")
    own, processor, mean = isolated(median_times, posterior_mean, TALL_SHAPE, calls)
    console.row("fastprox, posterior", f"{own:.3f}", f"{processor:.3f}")
    times = []
    for solver in SOLVERS:
        seconds, processor, estimate = isolated(median_times, partial(point_estimate, solver), TALL_SHAPE, calls)
        console.row(solver, f"{seconds:.3f}", f"{processor:.3f}", f"{abs(estimate - mean).max():.1e}")
        times.append(seconds)
    show_ratio(own / min(times), TALL_GOAL)


def show_wide(calls: int) -> None:
    print(f"\nsample at ten times the rows and the columns; medians of {calls} calls")
    console.row("", "seconds", "CPU seconds")
    times = []
    for rows, columns in WIDE_SHAPES:
        seconds, processor, _ = isolated(median_times, posterior_mean, (rows, columns), calls)
        console.row(f"{rows:,} x {columns:,}", f"{seconds:.3f}", f"{processor:.3f}")
        times.append(seconds)
    show_ratio(times[1] / times[0], WIDE_GOAL)


def main() -> None:
    parser = console.parser(__doc__, ["tall", "wide", *SHAPES, "sparse"])
    parser.add_argument("--calls", type=int, default=5, help="timed calls of each contestant in tall and wide")
    arguments = parser.parse_args()
    for name in arguments.workloads:
        if name == "tall":
            show_tall(arguments.calls)
        elif name == "wide":
            show_wide(arguments.calls)
        elif name == "sparse":
            show_sparse()
        else:
            show_dense(name)


if __name__ == "__main__":
    main()
