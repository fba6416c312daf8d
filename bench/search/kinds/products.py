"""Independent coordinates with one marginal, which is named or is a target itself."""

from collections.abc import Callable

import numpy as np
from scipy import special

import fastprox as fp
from bench.search.families import softplus
from bench.search.problem import Generator, Problem, Units, log_uniform, pick
from bench.search.shapes import Shape
from bench.search.smooth import Smooth


def smooth(rng: Generator, dim: int) -> Smooth:
    shape = Shape.random(rng)
    own = fp.Potential(lambda x: shape.value(x[:, 0]), shape.slope, dim=1, vectorized=True)
    logistic = ("logistic", "logistic", lambda t: 2 * softplus(t) - t, lambda rng, size: rng.logistic(size=size))
    return _product(rng, dim, *pick(rng, [logistic, (shape.name, own, shape.value, shape.draw)]))


def _product(rng: Generator, dim: int, name: str, marginal: str | fp.Target, value: Callable, draw: Callable) -> Smooth:
    units = Units.random(rng, dim)
    return Smooth(
        f"Product of {name} in {dim} dimensions",
        units,
        lambda: fp.Product(marginal, dim, loc=units.loc, scale=units.scale),
        lambda u: -value(u).sum(axis=1),
        lambda rng, count: draw(rng, (count, dim)),
    )


def problem(rng: Generator) -> Problem:
    dim = int(log_uniform(rng, 1, 40))
    if rng.random() < 0.4:
        return smooth(rng, dim).alone()
    cut = pick(rng, [-1, 0, 2, 8])
    with_corners = [
        ("laplace", "laplace", lambda rng, size: rng.laplace(size=size)),
        ("uniform", "uniform", lambda rng, size: rng.random(size)),
        ("exponential", "exponential", lambda rng, size: rng.exponential(size=size)),
        (
            f"a normal law above {cut}",
            fp.Composite(fp.Gaussian([0]), lower=cut),
            lambda rng, size: -special.ndtri(special.ndtr(-cut) * (1 - rng.random(size))),
        ),
    ]
    name, marginal, draw = pick(rng, with_corners)
    return _product(rng, dim, name, marginal, np.zeros_like, draw).alone()
