"""Convex functions of one variable, from which products and users' potentials are made."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from bench.search.problem import Array, Generator, log_uniform, pick


class Shape(NamedTuple):
    name: str
    value: Callable[[Array], Array]
    slope: Callable[[Array], Array]
    draw: Callable[[Generator, tuple[int, ...]], Array]

    @classmethod
    def random(cls, rng: Generator) -> "Shape":
        a = log_uniform(rng, 0.5, 8)
        power = rng.uniform(1.2, 6)
        log_gamma = cls(
            f"the log of gamma({a:.2g})",
            lambda t: np.exp(t) - a * t,
            lambda t: np.exp(t) - a,
            lambda rng, size: np.log(rng.gamma(a, size=size)),
        )
        logit_beta = cls(
            f"the logit of beta(1, {a:.2g})",
            lambda t: (a + 1) * np.logaddexp(0, t) - t,
            lambda t: (a + 1) * special.expit(t) - 1,
            lambda rng, size: np.log(rng.exponential(size=size) / rng.gamma(a, size=size)),
        )
        powered = cls(
            f"the power {power:.2g}",
            lambda t: abs(t) ** power / power,
            lambda t: np.sign(t) * abs(t) ** (power - 1),
            lambda rng, size: rng.choice([-1, 1], size) * (power * rng.gamma(1 / power, size=size)) ** (1 / power),
        )
        return pick(rng, [log_gamma, logit_beta, powered])
