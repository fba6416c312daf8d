"""How sharp simulated mixing curves are, with default settings, on problems whose answers are known exactly.

With several runs, each figure is that of the worst run.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import fastprox as fp
from bench import console


class Problem(NamedTuple):
    target: fp.Target
    sampler: fp.Sampler
    start: np.ndarray | None


def normal(dim: int, sampler: fp.Sampler, offset: float) -> Problem:
    return Problem(fp.Gaussian(np.zeros(dim)), sampler, np.full(dim, offset))


def correlated(dim: int, offset: float) -> Problem:
    """Variances from 1 to 30, along random axes."""
    axes = np.linalg.qr(np.random.default_rng(0).normal(size=(dim, dim)))[0]
    target = fp.Gaussian(np.zeros(dim), axes * np.geomspace(1, 30, dim) @ axes.T)
    return Problem(target, fp.Proximal(0.5), np.full(dim, offset))


def radial(dim: int, power: float, sampler: fp.Sampler) -> Problem:
    """Each coordinate has a variance near 1."""
    return Problem(fp.Radial(dim, power, dim ** (1 / 2 - 1 / power)), sampler, None)


def product(marginal: str, dim: int, step_size: float, start: float) -> Problem:
    return Problem(fp.Product(marginal, dim), fp.Proximal(step_size), np.full(dim, start))


PROBLEMS: dict[str, Callable[[], Problem]] = {
    "normal-8-mode": lambda: normal(8, fp.Proximal(0.02), 0),
    "normal-8-afar": lambda: normal(8, fp.Proximal(0.05), 3),
    "normal-256-mode": lambda: normal(256, fp.Proximal(1 / 16), 0),
    "normal-256-afar": lambda: normal(256, fp.Proximal(1 / 16), 1),
    "normal-64-afar-lmc": lambda: normal(64, fp.LMC(0.03), 2),
    "correlated-64-mode": lambda: correlated(64, 0),
    "correlated-64-afar": lambda: correlated(64, 5),
    "quartic-8": lambda: radial(8, 4, fp.Proximal(0.05)),
    "quartic-32": lambda: radial(32, 4, fp.Proximal(0.5 / 32)),
    "quartic-256": lambda: radial(256, 4, fp.Proximal(0.05)),
    "quartic-32-lmc": lambda: radial(32, 4, fp.LMC(0.01)),
    "cone-64": lambda: radial(64, 1, fp.Proximal(0.05)),
    "power10-32": lambda: radial(32, 10, fp.Proximal(0.02)),
    "ball-32": lambda: radial(32, math.inf, fp.Proximal(0.02)),
    "logistic-64-mode": lambda: product("logistic", 64, 0.2, 0),
    "logistic-64-afar": lambda: product("logistic", 64, 0.5, 2),
    "laplace-16-afar": lambda: product("laplace", 16, 0.2, 3),
    "cube-64-centre": lambda: product("uniform", 64, 0.003, 0.5),
    "cube-16-corner": lambda: product("uniform", 16, 0.005, 0),
}


def measure(problem: Problem, runs: int) -> list[object]:
    """Return one row of the table."""
    target, sampler, start = problem
    exact = fp.mixing(target, sampler, start=start, method="exact")
    truth, true_window = exact.mixing_time().high, exact.window().high
    curves = [
        fp.mixing(target, sampler, start=start, method="coupling", rng=seed, progress=False) for seed in range(runs)
    ]

    true_distance = functools.cache(exact._laws.tv)
    held = sum(holds(curve, np.array([true_distance(step) for step in curve.times.tolist()])) for curve in curves)
    low, high = min(c.mixing_time().low for c in curves), max(c.mixing_time().high for c in curves)
    estimate = max((c.mixing_time().estimate for c in curves), key=lambda value: abs(value - truth))
    window = max((c.window().estimate for c in curves), key=lambda value: abs(value - true_window))
    return [truth, estimate, low, high, true_window, window, f"{held} of {runs}"]


def holds(curve: fp.Mixing, tv: np.ndarray) -> bool:
    return bool(np.all((curve.lower <= tv + 1e-5) & (tv <= curve.upper + 1e-5)))


def main() -> None:
    parser = console.parser(__doc__, PROBLEMS)
    parser.add_argument("--runs", type=int, default=1, help="repeat each problem with this many seeds")
    options = parser.parse_args()
    console.table("Problem", "Mixing time", "Estimate", "Lower end", "Upper end", "Window", "Estimate", "Band held")
    for name in options.workloads:
        console.cells(f"`{name}`", *measure(PROBLEMS[name](), options.runs))


if __name__ == "__main__":
    main()
