"""Seconds for a mixing time and a window, from building the target on."""

from collections.abc import Callable
from functools import partial

import numpy as np

import fastprox as fp
from bench import console
from bench.data import breast_cancer
from bench.timing import isolated, median_of

DIM = 1_000_000
RADIAL_DIM = 100_000  # the most that has an exact curve


def gaussian(rng: np.random.Generator) -> fp.Mixing:
    return fp.mixing(fp.Gaussian(np.zeros(DIM), 1), fp.Proximal(1e-3), start=np.ones(DIM))


def variances(rng: np.random.Generator) -> fp.Mixing:
    return fp.mixing(fp.Gaussian(np.zeros(DIM), rng.uniform(1, 10, DIM)), fp.Proximal(0.1), start=np.ones(DIM))


def product(rng: np.random.Generator) -> fp.Mixing:
    return fp.mixing(fp.Product("logistic", DIM), fp.Proximal(1.0), start=np.ones(DIM), method="exact")


def radial(rng: np.random.Generator) -> fp.Mixing:
    return fp.mixing(fp.Radial(RADIAL_DIM, 4, RADIAL_DIM**0.25), fp.Proximal(0.05), start=None)


def posterior(rng: np.random.Generator) -> fp.Mixing:
    """Fit the breast-cancer data, and simulate that fit's own chain from the mode."""
    target = breast_cancer().target()
    fit = fp.sample(target, rng=rng, progress=False)
    return fp.mixing(target, fit.sampler, tuning=fit.tuning, start=None, rng=rng, progress=False)


WORKLOADS: dict[str, Callable[[np.random.Generator], fp.Mixing]] = {
    workload.__name__: workload for workload in (gaussian, variances, product, radial, posterior)
}


def answer(name: str, rng: np.random.Generator) -> tuple[str, str]:
    curve = WORKLOADS[name](rng)
    return str(curve.mixing_time(0.25)), str(curve.window(0.25))


def main() -> None:
    parser = console.parser(__doc__, WORKLOADS)
    console.add_calls(parser)
    options = parser.parse_args()
    console.table("Workload", "Mixing time", "Window", "Seconds")
    for name in options.workloads:
        seconds, found = isolated(median_of, partial(answer, name, np.random.default_rng(0)), options.calls)
        console.cells(f"`{name}`", *found, console.figure(seconds))


if __name__ == "__main__":
    main()
