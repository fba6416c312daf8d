"""The cost of an exact mixing time in a million dimensions, and of a coupled step beside a plain one.

Run as: python -m bench.mixing
"""

from functools import partial

import numpy as np

import fastprox as fp
from bench import console
from bench.timing import best_of
from fastprox._engine.chains import Chains
from fastprox._inference.plan import make_plan

DIM = 1_000_000
CHAINS, STEPS = 2048, 8


def exact_answer(sampler: fp.Sampler, product: bool) -> tuple[object, object]:
    """Everything that a user waits for, from building the target on."""
    target = fp.Product("logistic", DIM) if product else fp.Gaussian(np.zeros(DIM), 1)
    curve = fp.mixing(target, sampler, start=np.ones(DIM), method="exact")
    return curve.mixing_time(0.25), curve.window(0.25)


def step_costs(target: fp.Target, sampler: fp.Sampler) -> list[float]:
    """Microseconds per step of one chain, and of one coupled pair."""
    engine, rng = make_plan(target, sampler).engine(), np.random.default_rng(0)
    spread = fp.evolve(target, fp.MALA(), steps=200, chains=2 * CHAINS, rng=rng).positions
    states = Chains.begin(spread[:CHAINS], rng), Chains.begin(spread, rng, coupled=True)
    return [1e6 * best_of(partial(engine.advance, state, STEPS))[0] / (CHAINS * STEPS) for state in states]


def main() -> None:
    console.parser(__doc__).parse_args()
    print(f"Exact mixing time and window at d = {DIM:,} (goal: under a second)")
    console.row("", "mixing time", "window", "seconds", "goal")
    for name, sampler, product in [
        ("Gaussian, Langevin", fp.Langevin(), False),
        ("Gaussian, Proximal", fp.Proximal(1e-3), False),
        ("Gaussian, LMC", fp.LMC(1e-3), False),
        ("logistic, Proximal", fp.Proximal(1.0), True),
    ]:
        seconds, answer = best_of(partial(exact_answer, sampler, product))
        console.row(name, *answer, f"{seconds:.3f}", console.outcome(seconds < 1))

    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 30))
    targets = {
        "Gaussian": fp.Gaussian(np.zeros(256), 1),
        "GLM": fp.GLM(X, rng.logistic(size=500) < X[:, 0], family="logistic", prior_scale=2.5),
    }
    print("\nMicroseconds per step (goal: a coupled pair at no more than 3 times one chain)")
    console.row("", "one chain", "coupled pair", "ratio", "goal")
    for name, target in targets.items():
        for sampler in (fp.LMC(), fp.MALA(), fp.Proximal(), fp.Proximal(oracle="metropolis")):
            plain, pair = step_costs(target, sampler)
            label = f"{name}, {make_plan(target, sampler).sampler.method}"
            console.row(label, f"{plain:.3f}", f"{pair:.3f}", f"{pair / plain:.2f}", console.outcome(pair <= 3 * plain))


if __name__ == "__main__":
    main()
