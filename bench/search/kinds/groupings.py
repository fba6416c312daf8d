"""Two groupings of many levels and very uneven sizes, crossed or nested, under a Gaussian outcome with known noise.

Given the two sds all else is normal, so the reference draws those by importance sampling and the rest exactly.
"""

import numpy as np
from scipy import stats

import fastprox as fp
from bench.search.problem import DRAWS, Array, Generator, Problem, Weighted, log_uniform, pick

_CELLS = 96  # of the grid of each log sd, from which they are proposed
_LOG_RANGE = -14.0, 4.0  # about the prior's mean. The prior has under a millionth of its mass outside
_AT_ONCE = 1000


def problem(rng: Generator) -> Problem:
    few = int(log_uniform(rng, 2, 100))
    many = int(rng.integers(few + 1, 160))
    rows = int(many * log_uniform(rng, 1.5, 8))
    b = _levels(rng, many, rows)
    is_nested = rng.random() < 0.4
    a = _levels(rng, few, many)[b] if is_nested else _levels(rng, few, rows)
    x = rng.normal(size=rows) * pick(rng, [1, 1, 0.01]) + pick(rng, [0, 3]) * rng.normal(size=few)[a]
    sds = [pick(rng, [0, 0.3, 1, 3]) for _ in "ab"]
    noise = log_uniform(rng, 0.03, 3) * np.exp(pick(rng, [0, 1.5]) * rng.normal(size=few))[a]
    y = x + rng.normal(0, sds[0], few)[a] + rng.normal(0, sds[1], many)[b] + noise * rng.normal(size=rows)
    scale = pick(rng, [0.5, 2])
    names = ["sd(Intercept|a)", "sd(Intercept|b)", "Intercept", "x"]
    names += [f"Intercept|{group}[{level}]" for group, levels in (("a", few), ("b", many)) for level in range(levels)]

    # The effects of b are eliminated first, since their block of the precision is diagonal.
    design = np.column_stack([np.ones(rows), x, np.eye(few)[a]]) / noise[:, None]
    members = np.eye(many)[b] / noise[:, None]
    mixed = members.T @ design
    products = (mixed[:, :, None] * mixed[:, None]).reshape(many, -1)
    pull = members.T @ (y / noise)

    def given(logs: Array, rng: Generator) -> tuple[Array, Array]:
        """The log density of these log sds, and a draw of the named quantities at each."""
        sd = np.exp(logs)
        variances = 1 / (np.sum(members**2, axis=0) + sd[:, 1:] ** -2)
        prior = np.column_stack([np.full((len(sd), 2), 1 / 25), np.tile(sd[:, :1] ** -2, few)])
        precision = design.T @ design - (variances @ products).reshape(len(sd), few + 2, few + 2)
        root = np.linalg.cholesky(precision + prior[:, None] * np.eye(few + 2))
        white = np.linalg.solve(root, (design.T @ (y / noise) - (variances * pull) @ mixed)[..., None])
        log_density = (np.sum(white**2, axis=(1, 2)) + variances @ pull**2 + np.log(variances).sum(axis=1)) / 2
        log_density -= np.log(np.einsum("nii->ni", root)).sum(axis=1) + logs @ [few - 1, many - 1] + sd.sum(1) / scale
        first = np.linalg.solve(root.mT, white + rng.normal(size=white.shape))[..., 0]
        second = variances * (pull - first @ mixed.T) + np.sqrt(variances) * rng.normal(size=variances.shape)
        return log_density, np.column_stack([sd, first, second])

    def in_parts(logs: Array, rng: Generator) -> list[Array]:
        parts = [given(some, rng) for some in np.array_split(logs, len(logs) // _AT_ONCE)]
        return list(map(np.concatenate, zip(*parts, strict=True)))

    def reference(rng: Generator) -> Weighted:
        knots, width = np.linspace(*_LOG_RANGE + np.log(scale), _CELLS, retstep=True)
        grid = np.stack(np.meshgrid(knots, knots), axis=-1).reshape(-1, 2)
        log_chances = 0.7 * in_parts(grid, rng)[0]  # flattened, since a cell is wide beside a well-known sd
        chances = np.exp(log_chances - log_chances.max())
        cells = rng.choice(len(grid), DRAWS, p=chances / chances.sum())
        log_density, values = in_parts(grid[cells] + width * rng.uniform(-0.5, 0.5, (DRAWS, 2)), rng)
        return Weighted(values, log_density - log_chances[cells])

    def build() -> fp.Regression:
        priors = {"coefficients": stats.norm(0, 5), "sd": stats.expon(0, scale)}
        table = {"y": y, "x": x, "a": a, "b": b}
        return fp.Regression("y ~ x + (1 | a) + (1 | b)", table, noise_scale=noise, priors=priors)

    about = f"{few} {'nesting' if is_nested else 'crossing'} {many} levels, {rows} rows, sds {sds}"
    return Problem(f"{about}, noise {np.median(noise):.2g}", build, reference, names=names)


def _levels(rng: Generator, levels: int, count: int) -> Array:
    """Each level at least once, and some far more often than others."""
    shares = rng.dirichlet(np.full(levels, pick(rng, [0.2, 1, 10])))
    return rng.permutation(np.append(np.arange(levels), rng.choice(levels, count - levels, p=shares)))
