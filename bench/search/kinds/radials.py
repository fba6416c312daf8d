"""Powers of the distance from the origin, up to the uniform law on a ball."""

import numpy as np

import fastprox as fp
from bench.search.problem import Array, Generator, Problem, Units, log_uniform, pick
from bench.search.smooth import Smooth


def smooth(rng: Generator, dim: int, power: float | None = None) -> Smooth:
    power = power or rng.uniform(1.5, 6)
    scale = pick(rng, [1, log_uniform(rng, 1e-6, 1e6)])

    def draw(rng: Generator, count: int) -> Array:
        normal = rng.standard_normal((count, dim))
        # This form of a gamma variable's root does not underflow, and at an infinite power it fills the ball.
        radius = rng.random(count) ** (1 / dim) * (power * rng.gamma(1 + dim / power, size=count)) ** (1 / power)
        return normal * (radius / np.linalg.norm(normal, axis=1))[:, None]

    return Smooth(
        f"Radial of power {power:.3g} in {dim} dimensions",
        Units(np.zeros(dim), np.full(dim, scale)),
        lambda: fp.Radial(dim, power, scale),
        lambda u: -(np.linalg.norm(u, axis=1) ** power) / power,
        draw,
    )


def problem(rng: Generator) -> Problem:
    return smooth(rng, int(log_uniform(rng, 1, 40)), pick(rng, [1, np.inf, None, log_uniform(rng, 1, 100)])).alone()
