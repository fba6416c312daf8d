"""What each oracle costs per unit of Langevin time (steps x step size) on a product of logistics.

Chains start from the target, and each oracle takes the step size that fastprox chooses for it.
"""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import fastprox
from bench import console
from bench.timing import median_of, timed

DIMENSIONS = (10, 30, 100, 300, 1000, 3000, 10_000)
# How evaluations should grow with the dimension; the square roots hold up to logarithms.
THEORY = {"rejection": 1.0, "approximate": 0.5, "inner": 0.5, "metropolis": None, "direct": 0.0}
CHAINS = 32
LEAST_SECONDS = 0.03  # a hundred times the fixed cost of a call
PICTURE = Path(__file__).parents[1] / "docs" / "images" / "oracles.png"


@dataclass(frozen=True)
class Cost:
    """Values plus gradients, and wall seconds, per chain and unit of Langevin time."""

    evaluations: float
    seconds: float


def measure(oracle: str, dim: int, calls: int) -> Cost:
    """Run long enough that the call's fixed cost is lost in the time."""
    target, sampler = fastprox.Product("logistic", dim), fastprox.Proximal(oracle=oracle)
    rng = np.random.default_rng(0)
    evolve = partial(fastprox.evolve, target, sampler, start=rng.logistic(size=(CHAINS, dim)), rng=rng, progress=False)
    steps = 1
    evolve(steps=steps)  # a first call may import modules
    while timed(partial(evolve, steps=steps)).seconds < LEAST_SECONDS:
        steps *= 2
    seconds, run = median_of(partial(evolve, steps=steps), calls)
    step_size = run.sampler.step_size
    assert step_size is not None
    # A rejected Metropolis step leaves the chain where it was, so it earns no time.
    time = CHAINS * steps * step_size * (run.stats.acceptance if oracle == "metropolis" else 1)
    # The direct oracle evaluates one coordinate at a time, and counts each.
    evaluations = (run.stats.values + run.stats.gradients) / (dim if oracle == "direct" else 1)
    return Cost(evaluations / time, seconds / time)


def exponent(costs: list[Cost], quantity: str) -> float:
    """Fit the power of the dimension by which a quantity grows."""
    return np.polyfit(np.log(DIMENSIONS), np.log([getattr(cost, quantity) for cost in costs]), 1)[0]


def plot(costs: dict[str, list[Cost]], path: Path) -> None:
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    for axes, quantity in zip(figure.subplots(1, 2), ("evaluations", "seconds"), strict=True):
        for oracle, line in costs.items():
            label = f"{oracle}: $d^{{{exponent(line, quantity):z.2f}}}$"
            if quantity == "evaluations" and THEORY[oracle] is not None:
                label += f", theory $d^{{{THEORY[oracle]:g}}}$"
            axes.loglog(DIMENSIONS, [getattr(cost, quantity) for cost in line], "o-", markersize=4, label=label)
        axes.set(xlabel="dimension $d$", title=f"{quantity.capitalize()} per chain and unit of Langevin time")
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False, fontsize="small", loc="upper left")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = console.parser(__doc__)
    parser.add_argument("--picture", type=Path, default=PICTURE, help="where to save the plot")
    console.add_calls(parser)
    options = parser.parse_args()
    console.table(
        "Oracle", "Power of evaluations", "Theory", "Power of seconds", "Evaluations at $d = 100$", "at 10,000"
    )
    costs: dict[str, list[Cost]] = {}
    for oracle, theory in THEORY.items():
        line = [measure(oracle, dim, options.calls) for dim in DIMENSIONS]
        costs[oracle] = line
        evaluations, seconds = (f"{exponent(line, quantity):z.2f}" for quantity in ("evaluations", "seconds"))
        counts = (console.figure(line[DIMENSIONS.index(dim)].evaluations) for dim in (100, 10_000))
        console.cells(f"`{oracle}`", evaluations, "" if theory is None else f"{theory:g}", seconds, *counts)
    plot(costs, options.picture)


if __name__ == "__main__":
    main()
