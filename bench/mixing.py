"""The cost of mixing: exact curves, a coupled step beside a plain one, and curves of real posteriors.

Run as: python -m bench.mixing [parts] [--data FOLDER]
"""

import time
from functools import partial
from pathlib import Path

import numpy as np

import fastprox as fp
from bench import console, data
from bench.timing import median_of
from fastprox._engine.chains import Chains
from fastprox._inference.plan import make_plan
from fastprox._prepare.prepared import prepare

DIM = 1_000_000
CHAINS, STEPS = 2048, 8


def exact_answer(sampler: fp.Sampler, product: bool) -> tuple[object, object]:
    """Everything that a user waits for, from building the target on."""
    target = fp.Product("logistic", DIM) if product else fp.Gaussian(np.zeros(DIM), 1)
    curve = fp.mixing(target, sampler, start=np.ones(DIM), method="exact")
    return curve.mixing_time(0.25), curve.window(0.25)


def step_costs(target: fp.Target, sampler: fp.Sampler) -> list[float]:
    """Microseconds per step of one chain, and of one coupled pair."""
    engine, rng = make_plan(prepare(target), sampler).engine(), np.random.default_rng(0)
    spread = fp.evolve(target, fp.MALA(), steps=200, chains=2 * CHAINS, rng=rng).positions
    states = Chains.begin(spread[:CHAINS], rng), Chains.begin(spread, rng, coupled=True)
    return [1e6 * median_of(partial(engine.advance, state, STEPS))[0] / (CHAINS * STEPS) for state in states]


def seconds_of(function: partial) -> tuple[float, object]:
    began = time.perf_counter()
    answer = function()
    return time.perf_counter() - began, answer


def many_variances(dim: int) -> object:
    """From building the target on, as a user would wait for it."""
    variances = np.random.default_rng(0).uniform(1, 10, dim)
    curve = fp.mixing(fp.Gaussian(np.zeros(dim), variances), fp.Proximal(0.1), start=np.ones(dim))
    return curve.mixing_time(0.25), curve.window(0.25)


def exact(folder: Path | None) -> None:
    print(f"Exact mixing time and window at d = {DIM:,} (goal: under a second)")
    console.row("", "mixing time", "window", "seconds", "goal")
    for name, sampler, product in [
        ("Gaussian, Langevin", fp.Langevin(), False),
        ("Gaussian, Proximal", fp.Proximal(1e-3), False),
        ("Gaussian, LMC", fp.LMC(1e-3), False),
        ("logistic, Proximal", fp.Proximal(1.0), True),
    ]:
        seconds, _, answer = median_of(partial(exact_answer, sampler, product))
        console.row(name, *answer, f"{seconds:.3f}", console.outcome(seconds < 1))
    for name, sampler in [("quartic, Langevin", fp.Langevin()), ("quartic, Proximal", fp.Proximal(0.05))]:
        seconds, curve = median_of(partial(fp.mixing, fp.Radial(100_000, 4, 100_000**0.25), sampler, start=None))
        console.row(name, curve.mixing_time(), curve.window(), f"{seconds:.3f}", "d = 100,000")

    few, many = (median_of(partial(many_variances, dim))[0] for dim in (1000, DIM))
    print(f"\nA million distinct variances take {many:.2f} s, and a thousand {few:.2f} s (goal: at most 5 times)")
    console.row("ratio", f"{many / few:.1f}", console.outcome(many <= 5 * few))


def pairs(folder: Path | None) -> None:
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
            label = f"{name}, {make_plan(prepare(target), sampler).sampler.method}"
            console.row(label, f"{plain:.3f}", f"{pair:.3f}", f"{pair / plain:.2f}", console.outcome(pair <= 3 * plain))


def fitted(X: np.ndarray, y: np.ndarray, prior_scale: float, seed: int) -> tuple[fp.Target, fp.Fit]:
    target = fp.GLM(X, y, family="logistic", prior_scale=prior_scale)
    return target, fp.sample(target, rng=seed, progress=False)


def fit(folder: Path | None) -> None:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 200))
    y = rng.logistic(size=2000) < X @ rng.normal(size=200) / 200**0.5
    times = []
    for seed in range(3):
        sampling, (target, found) = seconds_of(partial(fitted, X, y, 2.5, seed))
        options = {"tuning": found.tuning, "start": None, "rng": seed, "progress": False}
        times.append((sampling, seconds_of(partial(fp.mixing, target, found.sampler, **options))[0]))
    sampling, mixing = np.median(times, axis=0)
    print("\nMixing of a fit's own chain from the mode, at 2,000 x 200 (medians of 3; goal: at most 10 fits)")
    console.row("", "fit, s", "mixing, s", "fits", "goal")
    console.row(
        "", f"{sampling:.2f}", f"{mixing:.2f}", f"{mixing / sampling:.1f}", console.outcome(mixing <= 10 * sampling)
    )


def posteriors(folder: Path | None) -> None:
    print("\nReal posteriors from the mode, under a fit's tuning: brackets, and after them estimates")
    console.row("", "sampler", "mixing time", "", "window", "", "Poincare", "seconds")
    for name in ("breast_cancer", *(("german_credit", "musk", "ovarian") if folder else ())):
        model = data.load(name, folder)
        target, found = fitted(model.X, model.y, model.prior_scale, 0)
        for sampler in (found.sampler, fp.Proximal()):
            options = {"tuning": found.tuning, "start": None, "rng": 0, "progress": False}
            seconds, curve = seconds_of(partial(fp.mixing, target, sampler, **options))
            cells = [cell for pair in (curve.mixing_time(), curve.window()) for cell in (pair.ends, pair.estimate)]
            poincare = "" if curve.poincare is None else f"{curve.poincare.estimate:.3g}"
            console.row(name, curve.sampler.method, *cells, poincare, f"{seconds:.1f}")


def main() -> None:
    parts = {part.__name__: part for part in (exact, pairs, fit, posteriors)}
    parser = console.parser(__doc__, parts)
    parser.add_argument("--data", type=Path, help="the folder of the data sets that scikit-learn does not have")
    options = parser.parse_args()
    for name in options.workloads:
        parts[name](options.data)


if __name__ == "__main__":
    main()
