"""Posteriors with one long or lopsided quantity, whose law quadrature finds out to its far tails.

These are the fits whose Monte Carlo errors are scored, by `calibration`.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

import fastprox as fp
from bench.search.families import FAMILIES, LOG_CONCAVE, Outcomes
from bench.search.kinds.glms import design
from bench.search.problem import DRAWS, Array, Generator, Problem, Weighted, log_uniform, pick, rotation
from bench.search.quadrature import Marginal
from bench.search.shapes import Shape

DISCRETE = LOG_CONCAVE[:3]


def scored(about: str, build: Callable[[], fp.Target], contrast: Array, marginal: Callable[[], Marginal]) -> Problem:
    """The quantity `x @ contrast` has the law `marginal`."""
    marginal = cache(marginal)
    return Problem(
        about,
        build,
        lambda rng: Weighted.equally(marginal().quantile(1 - rng.random((DRAWS, 1)))),
        names=["the scored quantity"],
        read=lambda target, fit: fit.draws @ contrast[:, None],
        marginal=marginal,
    )


def glm(family: str, X: Array, y: Array, prior_scale: float, l1=0.0, lower=-np.inf, upper=np.inf) -> Problem:
    """The first of one or two coefficients is scored."""
    dim = X.shape[1]
    distinct, counts = np.unique(np.column_stack([X, y]), axis=0, return_counts=True)
    noise = {"noise_scale": np.ones(len(counts))} if family == "gaussian" else {}
    merged = Outcomes(family, distinct[:, -1], {"weights": counts * 1.0, **noise})

    def potential(x: Array) -> Array:
        log_likelihood = merged.log_likelihood(distinct[:, :-1] @ x.reshape(-1, dim).T).reshape(x.shape[:-1])
        return ((x / prior_scale) ** 2 / 2 + l1 * abs(x)).sum(axis=-1) - log_likelihood

    def build() -> fp.Target:
        model = fp.GLM(X, y, family=family, prior_scale=prior_scale, **dict.fromkeys(noise, 1))
        return fp.Composite(model, l1=l1, lower=lower, upper=upper) if l1 or np.isfinite(lower).any() else model

    about = (
        f"{family} with {y.sum():.3g} in {X.shape}, prior {prior_scale:.2g}, l1 {l1:.2g}, above {np.round(lower, 2)}"
    )
    box = np.full(dim, lower), np.full(dim, upper)
    return scored(about, build, np.eye(dim)[0], lambda: Marginal.of(potential, *box))


def _design(rng: Generator) -> Array:
    """20 to 200 rows and one or two columns, in either order. Rounding leaves few distinct rows to sum over."""
    X = design(rng, int(log_uniform(rng, 20, 200)), pick(rng, [1, 2, 2, 2]))
    return rng.permutation(np.round(2 * X) / 2, axis=1)


def _simulated(rng: Generator) -> Problem:
    """Outcomes from the model, with nothing more, or with an l1 term, or with bounds that may cut off the mode."""
    X = _design(rng)
    family = pick(rng, LOG_CONCAVE)
    y = FAMILIES[family].simulate(rng, np.minimum(X @ rng.normal(-0.5, 1, X.shape[1]), 2)).round()
    lower = rng.normal(-0.5, 1, X.shape[1])
    upper = lower + np.where(rng.random(len(lower)) < 0.5, np.inf, log_uniform(rng, 0.1, 5))
    terms = pick(rng, [{}, {}, {"l1": log_uniform(rng, 0.3, 30)}, {"lower": lower, "upper": upper}])
    return glm(family, X, y, log_uniform(rng, 1, 30), **terms)


def _rare_events(rng: Generator) -> Problem:
    """One to five events, under a flat prior wherever that is proper."""
    X = _design(rng)
    y = rng.permutation(len(X)) < rng.integers(1, 6)
    slope = X[:, X.std(axis=0).argmax()]
    overlap = slope[~y].min() < slope[y].max() and slope[y].min() < slope[~y].max()
    is_proper = X.shape[1] == 1 or (overlap and len(np.unique(slope[y])) > 1)
    return glm(pick(rng, DISCRETE), X, y, np.inf if is_proper else 10)


def _separation(rng: Generator) -> Problem:
    """A column that predicts the outcome perfectly, so that only the prior holds its coefficient."""
    x = rng.normal(size=int(log_uniform(rng, 20, 200))).round(1)
    X = rng.permutation(np.column_stack([np.ones(len(x)), x]), axis=1)
    return glm(pick(rng, DISCRETE[:2]), X, x > rng.normal(0, 0.5), log_uniform(rng, 2, 100))


def _empty_group(rng: Generator) -> Problem:
    """A group with no events, under a prior that may be very vague."""
    row = np.arange(int(log_uniform(rng, 30, 200)))
    member = row < rng.integers(2, 12)
    y = ~member & (row % rng.integers(2, 6) == 0)
    X = rng.permutation(np.column_stack([np.ones(len(row)), member if rng.random() < 0.7 else ~member]), axis=1)
    return glm(pick(rng, DISCRETE), X, y, log_uniform(rng, 3, 1e6))


def _many_groups(rng: Generator) -> Problem:
    """3 to 30 groups in rotated coordinates. Their effects are independent, and the scored one has few events."""
    sizes = rng.integers(20, 120, int(log_uniform(rng, 3, 31)))
    events = np.append(rng.integers(1, 5), rng.binomial(sizes[1:] - 2, 0.3) + 1)
    y = np.concatenate([np.arange(size) < number for size, number in zip(sizes, events, strict=True)])
    axes = rotation(rng, len(sizes))
    family = pick(rng, DISCRETE)
    prior_scale = pick(rng, [np.inf, 10])
    first = glm(family, np.ones((sizes[0], 1)), y[: sizes[0]], prior_scale)
    return scored(
        f"{first.about}, among {len(sizes)} groups",
        lambda: fp.GLM(np.repeat(axes, sizes, axis=0), y, family=family, prior_scale=prior_scale),
        axes[0],
        first.marginal,
    )


def _potential(rng: Generator) -> Problem:
    """A user's function of independent variables, which are mixed and scaled."""
    dim = int(rng.integers(1, 6))
    shape = Shape.random(rng)
    mixing = (np.eye(dim) + 0.3 * rng.normal(size=(dim, dim))) * log_uniform(rng, 0.01, 100)

    def both(x: Array) -> tuple[Array, Array]:
        return shape.value(x @ mixing.T).sum(axis=1), shape.slope(x @ mixing.T) @ mixing

    return scored(
        f"Potential, {shape.name} in {dim} dimensions",
        lambda: fp.Potential(both, True, dim=dim, vectorized=True),
        mixing[0],
        lambda: Marginal.of(lambda t: shape.value(t[..., 0]), np.array([-np.inf]), np.array([np.inf])),
    )


def problem(rng: Generator) -> Problem:
    return pick(rng, [_simulated, _simulated, _rare_events, _separation, _empty_group, _many_groups, _potential])(rng)
