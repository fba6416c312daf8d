"""The uniform law on a box or a simplex, which further constraints may cut."""

import numpy as np

import fastprox as fp
from bench.search.kinds.constraints import Terms
from bench.search.problem import Generator, Problem, Units, rotation
from bench.search.smooth import WITH_GIBBS


def problem(rng: Generator) -> Problem:
    dim = int(rng.integers(2, 8))
    terms = Terms(rng, Units.random(rng, dim))
    if rng.random() < 0.6:
        terms.box(open_share=0)
        terms.inequalities()
    else:
        faces = np.vstack([-np.eye(dim), np.ones(dim)]) @ rotation(rng, dim)
        terms.constrain(faces, np.inf, rng.uniform(0.3, 1, dim + 1))
        terms.about.append("a simplex")
        terms.box(open_share=0.9)
    terms.cut()
    return Problem(
        f"Polytope in {dim} dimensions, {', '.join(terms.about)}, {terms.units}",
        lambda: fp.Polytope(**terms.arguments),
        lambda rng: terms.reference(lambda u: np.zeros(len(u)), rng),
        WITH_GIBBS,
    )
