"""The normalised log density of a regression's prior."""

import numpy as np

from fastprox._validation.checks import Array
from fastprox.regression.model import EffectsBlock, Model
from fastprox.regression.reparameterisation import recentring

_QUANTILES = 2**14  # of each cutpoint's law; the chance of their order is then good to about six digits


def log_prior_terms(model: Model, draws: Array, lower: Array, upper: Array) -> Array:
    """(..., population) terms whose sum is the log prior of the population's quantities, each cut to its bounds.

    A term is the density of what its law is stated for, which may be a centred sum. A flat prior's is zero. Cutpoints,
    and correlations, share equally what belongs to them together. The varying effects' own laws are no part of it.
    """
    x = recentring.moved(model, draws.reshape(-1, model.dim), to_centred=True)
    values = model.priors.centred(x[:, : model.population].T)
    cutpoints = range(model.population)[model.parameters] if model.family.has_cutpoints else range(0)
    terms = np.zeros(values.shape)
    for at, law in enumerate(model.priors.laws):
        if law is not None:
            ends = (-np.inf, np.inf) if at in cutpoints else (lower[at], upper[at])
            terms[at] = law.log_density(values[at], *ends)
    if len(cutpoints) > 1:
        terms[cutpoints] -= _log_chance_of_order(model, cutpoints) / len(cutpoints)
    for block in model.blocks:
        for first in np.unique(block.first):
            places = [at for at, (a, _) in enumerate(block.pairs, block.sds.stop) if block.first[a] == first]
            if places:
                terms[places] = _log_lkj(block, first, x, model.priors.correlation_shape) / len(places)
    return terms.T.reshape(*draws.shape[:-1], model.population)


def _log_chance_of_order(model: Model, cutpoints: range) -> float:
    """That independent cutpoints come out in order. If a prior is flat there is no such chance, and this is zero."""
    laws = [law for at in cutpoints if (law := model.priors.laws[at]) is not None]
    if len(laws) < len(cutpoints):
        return 0
    if len({at in model.priors.centring for at in cutpoints}) > 1:
        raise ValueError(
            "log_prior cannot be normalised, since some cutpoints have your priors and others the default, which is at "
            "centred predictors; give the others one too, as in priors={'cutpoints': scipy.stats.norm(0, 5)}."
        )
    if len(set(laws)) == 1:
        return -np.log(np.arange(1, len(laws) + 1)).sum()
    levels = (np.arange(_QUANTILES) + 0.5) / _QUANTILES
    grid = np.unique([[-np.inf, *law.frozen.ppf(levels), np.inf] for law in set(laws)])
    chance = np.ones(len(grid))  # that the cutpoints so far are in order, and below each point of the grid
    for law in laws:
        chance = np.append(0, np.cumsum(np.diff(law.frozen.cdf(grid)) * (chance[:-1] + chance[1:]) / 2))
    return np.log(chance[-1])


def _log_lkj(block: EffectsBlock, first: int, x: Array, shape: float) -> Array:
    """Of the correlations among the effects from `first` on (Lewandowski, Kurowicka and Joe, 2009)."""
    from scipy.special import betaln

    own = np.flatnonzero(block.first == first)
    sizes = np.arange(1, len(own))
    halves = shape + (sizes - 1) / 2
    volume = sizes @ ((2 * halves - 1) * np.log(2) + betaln(halves, halves))
    return (shape - 1) * np.linalg.slogdet(block.correlation(x)[:, own[:, None], own])[1] - volume
