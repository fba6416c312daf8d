"""Independent draws from a regression's prior."""

from collections.abc import Callable

import numpy as np

from fastprox._validation import checks
from fastprox._validation.checks import Array
from fastprox.regression.model import EffectsBlock, Index, Model
from fastprox.regression.reparameterisation import recentring

_ORDERING_TRIES = 2000  # redraws of cutpoints whose priors differ, until they come out in order


def prior_draws(model: Model, count: int, rng: np.random.Generator, bounds: tuple[Array, Array] | None = None) -> Array:
    """(count, dim) independent draws from the prior, with each law cut to the model's own bounds or to those given."""
    lower, upper = bounds or (model.lower, model.upper)
    checks.fits_in_memory(f"{count} draws in {model.dim} dimensions", 3.0 * count * model.dim, "pass fewer draws")
    x = np.zeros((count, model.dim))
    laws = model.priors.laws
    correlations = {at for block in model.blocks for at in block.correlations}

    def draw(at: int, rows: Index) -> None:
        law = laws[at]
        if law is None:
            raise ValueError(
                f"This needs draws from the prior, but {model.names[at]!r} has a flat prior, which has none; build the "
                "model with a proper one for it in priors."
            )
        x[rows, at] = law.draw(len(rows), lower[at], upper[at], rng)
        if at in model.priors.centring:
            places, factors = model.priors.centring[at]
            x[rows, at] -= x[np.ix_(rows, places)] @ factors

    order = [*sorted(set(range(model.population)) - correlations - set(model.priors.centring)), *model.priors.centring]
    for at in order:
        draw(at, np.arange(count))
    if model.family.has_cutpoints:
        _put_in_order(model, x, draw, order)
    for block in model.blocks:
        _draw_correlations(block, model.priors.correlation_shape, x, rng)
        x[:, block.effects] = scaled_effects(block, x, rng.standard_normal((count, block.levels, block.q)))
    return recentring.moved(model, x, to_centred=False)


def _put_in_order(model: Model, x: Array, draw: Callable[[int, Index], None], order: list[int]) -> None:
    """Sort or redraw the cutpoints in x. Their prior is that of independent ones, restricted to those in order."""
    places = range(model.parameters.start, model.parameters.stop)
    priors = model.priors
    if len({(priors.laws[at], at in priors.centring) for at in places}) == 1:
        x[:, model.parameters].sort(axis=1)
    for _ in range(_ORDERING_TRIES):
        rows = np.flatnonzero((np.diff(x[:, model.parameters]) < 0).any(axis=1))
        if not len(rows):
            return
        for at in [at for at in order if at < places.stop]:
            draw(at, rows)
    raise ValueError("The cutpoints' priors seldom put them in order; give them one law, or laws further apart.")


def _draw_correlations(block: EffectsBlock, shape: float, x: Array, rng: np.random.Generator) -> None:
    """A Wishart matrix of side k, with 2 shape + k - 1 degrees of freedom, has LKJ correlations. This is its root."""
    own = np.arange(block.q)
    freedom = 2 * shape - 1 + np.bincount(block.first)[block.first] - (own - block.first)
    vectors = np.tril(rng.standard_normal((len(x), block.q, block.q)), -1) * (own >= block.first[:, None])
    vectors[:, own, own] = np.sqrt(rng.chisquare(freedom, (len(x), block.q)))
    vectors /= np.linalg.norm(vectors, axis=2, keepdims=True)
    for at, (a, b) in enumerate(block.pairs, block.sds.stop):
        x[:, at] = np.einsum("nk,nk->n", vectors[:, a], vectors[:, b])


def scaled_effects(block: EffectsBlock, draws: Array, noise: Array) -> Array:
    """One grouping's effects under each draw's scales, (draws, levels q), from (draws, levels, q) standard normals."""
    sds = draws[:, block.sds]
    if not block.pairs:
        return (noise * sds[:, None]).reshape(len(draws), -1)
    values, vectors = np.linalg.eigh(block.correlation(draws))
    root = sds[..., None] * vectors * np.sqrt(values.clip(0))[:, None]
    return np.einsum("nab,njb->nja", root, noise).reshape(len(draws), -1)
