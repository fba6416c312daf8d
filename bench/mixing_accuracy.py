"""How sharp simulated mixing curves are, with default settings, on problems whose answers are known exactly.

Run as: python -m bench.mixing_accuracy [problems] [--runs N]

One step's error is always allowed. With several runs, each figure is that of the worst run.
"""

import functools
import math
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import fastprox as fp
from bench import console


class Problem(NamedTuple):
    """`tight` problems have the goal of an upper end within 1.3 times the truth."""

    target: fp.Target
    sampler: fp.Sampler
    start: np.ndarray | None
    tight: bool


def normal(dim: int, sampler: fp.Sampler, offset: float) -> Problem:
    return Problem(fp.Gaussian(np.zeros(dim)), sampler, np.full(dim, offset), True)


def correlated(dim: int, offset: float) -> Problem:
    """Variances from 1 to 30, along random axes."""
    axes = np.linalg.qr(np.random.default_rng(0).normal(size=(dim, dim)))[0]
    target = fp.Gaussian(np.zeros(dim), axes * np.geomspace(1, 30, dim) @ axes.T)
    return Problem(target, fp.Proximal(0.5), np.full(dim, offset), True)


def radial(dim: int, power: float, sampler: fp.Sampler) -> Problem:
    """Each coordinate has a variance near 1."""
    return Problem(fp.Radial(dim, power, dim ** (1 / 2 - 1 / power)), sampler, None, True)


def product(marginal: str, dim: int, step_size: float, start: float) -> Problem:
    return Problem(fp.Product(marginal, dim), fp.Proximal(step_size), np.full(dim, start), False)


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
    """One row of the table, ending with the goals that were missed."""
    target, sampler, start, tight = problem
    exact = fp.mixing(target, sampler, start=start, method="exact")
    truth, true_window = exact.mixing_time().high, exact.window().high
    began = time.process_time()
    curves = [
        fp.mixing(target, sampler, start=start, method="coupling", rng=seed, progress=False) for seed in range(runs)
    ]
    seconds = (time.process_time() - began) / runs

    true_distance = functools.cache(exact._laws.tv)
    held = sum(holds(curve, np.array([true_distance(step) for step in curve.times.tolist()])) for curve in curves)
    low, high = min(c.mixing_time().low for c in curves), max(c.mixing_time().high for c in curves)
    estimate = max((c.mixing_time().estimate for c in curves), key=lambda value: abs(value - truth))
    window = max((c.window().estimate for c in curves), key=lambda value: abs(value - true_window))
    goals = {
        "estimate": abs(estimate - truth) <= max(0.1 * truth, 1),
        "window": abs(window - true_window) <= max(0.2 * true_window, 1),
        "lower": low >= min(0.85 * truth, truth - 1),
        "upper": not tight or high <= max(1.3 * truth, truth + 1),
    }
    missed = ", ".join(name for name, met in goals.items() if not met)
    cells = [truth, estimate, f"{low} ({low / truth:.2f})", f"{high} ({high / truth:.2f})"]
    return [*cells, true_window, window, f"{held}/{runs}", f"{seconds:.2f}", f"  MISSED {missed}" if missed else "met"]


def holds(curve: fp.Mixing, tv: np.ndarray) -> bool:
    return bool(np.all((curve.lower <= tv + 1e-5) & (tv <= curve.upper + 1e-5)))


def main() -> None:
    parser = console.parser(__doc__, PROBLEMS)
    parser.add_argument("--runs", type=int, default=1, help="repeat each problem with this many seeds")
    options = parser.parse_args()
    print("Mixing time at 0.25 (goals: estimate within 10%, lower end at least 0.85, upper end at most 1.3 on")
    print("Gaussian and radial targets), window (goal: within 20%), and the runs whose 95% band held the true curve")
    console.row("", "truth", "estimate", "lower", "upper", "window", "estimate", "held", "CPU seconds", "")
    for name in options.workloads:
        console.row(name, *measure(PROBLEMS[name](), options.runs))


if __name__ == "__main__":
    main()
