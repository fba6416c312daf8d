"""Dozens of walls or kinks, in the few shapes that have exact draws."""

from collections.abc import Callable

import numpy as np
from scipy import sparse, special
from scipy.optimize import LinearConstraint

import fastprox as fp
from bench.search.problem import DRAWS, Array, Generator, Problem, Weighted, log_uniform, pick, rotation

Parts = tuple[str, Callable[[], fp.Target], Callable[[Generator], Array]]


def _simplex(rng: Generator, dim: int) -> Parts:
    prices = pick(rng, [1, 1e3]) ** rng.random(dim)
    upper = pick(rng, [np.inf, 1, 1e6, 1e20])
    return (
        f"a simplex with prices up to {prices.max():.0f}, below {upper:g}",
        lambda: fp.Polytope(LinearConstraint(prices, 1, 1), lower=0, upper=upper),
        lambda rng: rng.dirichlet(np.ones(dim), DRAWS) / prices,
    )


def _ordered(rng: Generator, dim: int) -> Parts:
    layout = pick(rng, [np.asarray, sparse.csr_array])
    rising = LinearConstraint(layout(np.diff(np.eye(dim), axis=0)), 0)
    loc = pick(rng, [0, 1e3, 1e7])
    if rng.random() < 0.5:
        return (
            f"ordered uniform points from {loc:g}",
            lambda: fp.Polytope(rising, lower=loc, upper=loc + 1),
            lambda rng: loc + np.sort(rng.random((DRAWS, dim))),
        )
    return (
        f"ordered normal points about {loc:g}",
        lambda: fp.Composite(fp.Gaussian(np.full(dim, loc)), constraints=rising),
        lambda rng: loc + np.sort(rng.standard_normal((DRAWS, dim))),
    )


def _slanted_box(rng: Generator, dim: int) -> Parts:
    """A normal or uniform law in a rotated box, whose sides may differ greatly and may lie far out in a tail."""
    axes = rotation(rng, dim)
    low = rng.normal(pick(rng, [0, 4]), 1, dim)
    high = low + 3 * pick(rng, [1, 1e-2, 1e-5]) ** rng.random(dim)
    box = LinearConstraint(axes, low, high)
    about = f"a slanted box with sides from {(high - low).min():.0e}"
    if rng.random() < 0.5:
        return about, lambda: fp.Polytope(box), lambda rng: rng.uniform(low, high, (DRAWS, dim)) @ axes
    return (
        f"a normal law in {about}",
        lambda: fp.Composite(fp.Gaussian(np.zeros(dim)), constraints=box),
        lambda rng: -special.ndtri(rng.uniform(special.ndtr(-high), special.ndtr(-low), (DRAWS, dim))) @ axes,
    )


def _walk(rng: Generator, dim: int) -> Parts:
    """Steps that are each a normal law times a Laplace one, as under a total variation penalty."""
    weight = log_uniform(rng, 0.3, 30)
    steps = sparse.csr_array(np.eye(dim) - np.eye(dim, k=-1))

    def draw(rng: Generator) -> Array:
        sizes = -special.ndtri(special.ndtr(-weight) * (1 - rng.random((DRAWS, dim)))) - weight
        return np.cumsum(sizes * rng.choice([-1, 1], sizes.shape), axis=1)

    return (
        f"a walk with l1 of {weight:.2g} on its steps",
        lambda: fp.Composite(fp.Gaussian(np.zeros(dim), precision=steps.T @ steps), l1=weight, l1_matrix=steps),
        draw,
    )


def problem(rng: Generator) -> Problem:
    dim = int(log_uniform(rng, 4, 40))
    about, build, draw = pick(rng, [_simplex, _ordered, _slanted_box, _walk])(rng, dim)
    samplers = (fp.Hamiltonian(), fp.Gibbs())
    return Problem(f"{about}, in {dim} dimensions", build, lambda rng: Weighted.equally(draw(rng)), samplers)
