"""A normal regression whose data contradict the intercept's prior, so that it may have several modes.

The noise or the groups may take up the misfit, or the intercept may follow the data. With the effects integrated out,
three quantities remain, and a grid of them is fine enough to serve as the proposal.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import fastprox as fp
from bench.search.laws import Law
from bench.search.problem import DRAWS, Array, Generator, Problem, Weighted, log_uniform, pick

_CELLS = 40  # along each axis of the grid
_FREE_SCALES = np.linspace(-12, 9, _CELLS + 1)  # the logarithm of a scale over that of its prior


def problem(rng: Generator) -> Problem:
    sizes = np.append(3, rng.integers(1, 4, rng.integers(1, 5)))
    g = np.repeat(np.arange(len(sizes)), sizes)
    y = log_uniform(rng, 3, 100) + rng.normal(size=len(sizes))[g] + rng.normal(size=len(g))
    means = np.bincount(g, y) / sizes
    within = np.sum((y - means[g]) ** 2)
    intercept = pick(rng, [Law("t", 0.5, shape=(3,)), Law("cauchy", 0.5), Law("norm", 2), Law("laplace")])
    scales = [pick(rng, [Law("expon"), Law("halfcauchy"), Law("halfnorm", 3)]) for _ in range(2)]
    priors = dict(zip(["Intercept", "sigma", "sd(Intercept|g)"], [intercept, *scales], strict=True))

    def evaluate(free: Array) -> tuple[list[Array], Array]:
        (level, sigma, sd), log_priors = zip(*map(Law.at, priors.values(), free), strict=True)
        variances = sd**2 + sigma**2 / sizes[:, None]
        between = np.sum(np.log(variances) + (means[:, None] - level) ** 2 / variances, axis=0)
        return [level, sigma, sd], sum(log_priors) - (len(g) - len(sizes)) * np.log(sigma) - (
            within / sigma**2 + between
        ) / 2

    def reference(rng: Generator) -> Weighted:
        steps = np.sinh(np.linspace(-8, 8, _CELLS)) / 5
        levels = np.unique([*steps, *y.mean() + steps, *np.linspace(0, y.mean(), _CELLS // 2)]) / intercept.scale
        edges = [np.arcsinh(levels) if intercept.is_heavy else levels, _FREE_SCALES, _FREE_SCALES]
        corners = np.reshape(np.meshgrid(*(each[:-1] for each in edges), indexing="ij"), (3, -1))
        widths = np.reshape(np.meshgrid(*map(np.diff, edges), indexing="ij"), (3, -1))
        nodes = np.array(np.meshgrid(*edges, indexing="ij"))
        heights = evaluate(nodes.reshape(3, -1))[1].reshape(nodes.shape[1:])
        # A cell counts as high as its highest corner, and tempering gives a share to those that hold a higher peak.
        heights = sliding_window_view(heights, (2, 2, 2)).max(axis=(3, 4, 5)).ravel()
        heights = 0.6 * (heights - heights.max())
        masses = np.exp(heights) * widths.prod(axis=0)
        cells = rng.choice(len(masses), 3 * DRAWS, p=masses / masses.sum())
        values, log_density = evaluate(corners[:, cells] + widths[:, cells] * rng.random((3, len(cells))))
        return Weighted(np.column_stack(values), log_density - heights[cells])

    return Problem(
        f"y ~ 1 + (1 | g), y about {y.mean():.0f}, groups of {sizes}, priors {', '.join(map(str, priors.values()))}",
        lambda: fp.Regression("y ~ 1 + (1 | g)", {"y": y, "g": g}, priors={k: v.frozen() for k, v in priors.items()}),
        reference,
        names=list(priors),
        read=lambda target, fit: np.stack([fit[name] for name in priors], axis=-1),
        light_tails=False,
        may_refuse=True,
    )
