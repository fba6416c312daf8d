"""An intercept and two slopes that vary together, on a factor's levels or on columns that lie off zero."""

import numpy as np

from bench.search.families import Outcomes
from bench.search.laws import Law
from bench.search.multilevel import Grouping, Multilevel, regression
from bench.search.problem import Generator, Problem, pick

_TERMS = ("Intercept", "x", "z")
_FORMULA = "y ~ x + z + (x + z | g)"
_SCALES = (Law("halfnorm"), Law("expon", 0.6), Law("expon", 3), Law("gamma", 0.4, shape=(2,)))


def problem(rng: Generator) -> Problem:
    levels = int(rng.integers(3, 7))
    g, place = np.divmod(np.arange(6 * levels), 6)
    is_factor = rng.random() < 0.5
    design = np.eye(3)[place % 3] if is_factor else rng.normal(size=(len(g), 3))
    design[:, 0] = 1
    sds = [pick(rng, [0, 0, 0.5, 1.5]) for _ in _TERMS]
    eta = np.sum(design * rng.normal(rng.normal(0, 0.5, 3), sds, (levels, 3))[g], axis=1)
    family = pick(rng, ["gaussian", "gaussian", "logistic", "poisson"])
    outcomes = Outcomes.random(rng, family, eta, known_noise=True)
    origins = [0 if is_factor else pick(rng, [0, 1, 3, 10]) for _ in "xz"]
    data = {"x": design[:, 1] + origins[0], "z": design[:, 2] + origins[1], "g": g}
    sd = pick(rng, _SCALES)
    coefficient = Law("norm", pick(rng, [1, 5]))
    shape = pick(rng, [1, 2])
    laws = dict.fromkeys(_TERMS, coefficient) | {f"sd({term}|g)": sd for term in _TERMS}
    model = Multilevel(data, outcomes, _TERMS, (Grouping("g", _TERMS, True),), laws.__getitem__, {}, shape)
    priors = {"coefficients": coefficient.frozen(), "sd": sd.frozen(), "cor": shape}
    columns = "a factor" if is_factor else f"columns about {origins}"
    about = f"{_FORMULA}, {outcomes}, {levels} levels, {columns}, sds {sds} under {sd}, cor {shape}"
    return Problem(about, lambda: regression(_FORMULA, data, outcomes, priors), model.reference, names=model.names())
