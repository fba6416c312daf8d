"""Time small fits from their data to their draws. Nearly all of that is the fixed cost of a fit."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.optimize import LinearConstraint

import fastprox as fp
from bench import console
from bench.timing import median_of

ROWS, COLUMNS = 200, 4
DIMENSIONS = (6, 10, 20)
CALLS = 101  # each takes milliseconds, and a fit's length varies with its seed


def milliseconds(build: Callable[[], fp.Target], ess: int, calls: int) -> tuple[float, float]:
    """The time to build the target, and that to build and sample it."""
    rng = np.random.default_rng(0)
    whole = median_of(lambda: fp.sample(build(), ess=ess, rng=rng, progress=False), calls).seconds
    return 1e3 * median_of(build, calls).seconds, 1e3 * whole


def logistic(calls: int) -> None:
    from statsmodels.discrete.discrete_model import Logit

    rng = np.random.default_rng(0)
    X = rng.normal(size=(ROWS, COLUMNS))
    y = (X[:, 0] + rng.logistic(size=ROWS) > 0).astype(float)
    building, whole = milliseconds(partial(fp.GLM, X, y, family="logistic", prior_scale=2.5), 400, calls)
    peer = 1e3 * median_of(lambda: Logit(y, X).fit(disp=0), calls).seconds
    figures = map(console.figure, (building, whole, peer))
    console.cells(f"a logistic `GLM`, {ROWS} x {COLUMNS}", 400, *figures, console.ratio(whole / peer))


def polytopes(calls: int) -> None:
    for dim in DIMENSIONS:
        walls = LinearConstraint(np.random.default_rng(dim).normal(size=(4 * dim, dim)), ub=1)
        builders = {
            f"{4 * dim} random walls in {dim} dimensions": partial(fp.Polytope, walls),
            f"a simplex of {dim} shares": partial(fp.Polytope, LinearConstraint(np.ones(dim), 1, 1), lower=0),
        }
        for name, build in builders.items():
            console.cells(name, 256, *map(console.figure, milliseconds(build, 256, calls)), "", "")


WORKLOADS = {"logistic": logistic, "polytopes": polytopes}


def main() -> None:
    parser = console.parser(__doc__, WORKLOADS)
    console.add_calls(parser)
    parser.set_defaults(calls=CALLS)
    options = parser.parse_args()
    console.table("Target", "`ess`", "Building, ms", "With sampling, ms", "statsmodels, ms", "Times as long")
    for name in options.workloads:
        WORKLOADS[name](options.calls)


if __name__ == "__main__":
    main()
