"""Whether chains agree with each other: R-hat in its plain and nested forms."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastprox._diagnostics._series import Floats, normal_scores, per_quantity, standardized
from fastprox._validation.draws import as_draws

_GROUPS = 4
_MANY_CHAINS = 64


def rhat(draws: ArrayLike) -> Floats:
    """Compute the rank-normalised split R-hat, the larger of its bulk and folded forms.

    It is near 1 only if every chain is long. On many short chains use `nested_rhat`.

    Parameters
    ----------
    draws : array_like, shape (chain, draw, ...)
        Draws from independent chains. A single chain is judged by its two halves.

    Returns
    -------
    ndarray, shape (...)
        Above 1.01 the chains disagree. Infinite where chains are stuck. NaN where the draws are
        constant or not finite, or a chain has under 4 of them.

    Examples
    --------
    >>> import numpy as np
    >>> from fastprox.diagnostics import rhat
    >>> draws = np.random.default_rng(0).normal(size=(4, 1000))
    >>> print(rhat(draws) < 1.01, rhat(draws + [[0], [0], [0], [1]]) < 1.01)
    True False
    """
    return per_quantity(lambda series: _on_ranks(_plain, _halves(series)), as_draws(draws), frozen=np.inf)


def nested_rhat(draws: ArrayLike, groups: ArrayLike | None = None) -> Floats:
    """Compute nested R-hat, which compares groups of chains and so needs no chain to be long.

    It is ``sqrt(1 + B / W)``, where B is the variance of the group means and W the mean variance
    within a group, between its chains plus within them (Margossian and others, 2024).

    Parameters
    ----------
    draws : array_like, shape (chain, draw, ...)
        One draw per chain is enough.
    groups : int or array_like of shape (chain,), optional
        The number of groups of consecutive chains, or each chain's label. The default is 4 groups,
        or 2 for under 8 chains. The test is strongest when the chains of a group share a start
        and the groups' starts are far apart; it cannot see a bias that all groups share.

    Returns
    -------
    ndarray, shape (...)
        Stationary chains give about ``sqrt(1 + groups / ess)``. Infinite where chains are stuck.
        NaN where the draws are constant or not finite.

    Examples
    --------
    >>> from fastprox.diagnostics import nested_rhat
    >>> print(f"{nested_rhat([[0], [1], [2], [3]], groups=[0, 0, 1, 1]):.3f}")
    2.236
    """
    array = as_draws(draws)
    labels = _labels(groups, len(array))
    if array.shape[1] == 1 and np.bincount(labels).min() == 1:
        raise ValueError(
            f"groups leaves one of the {len(array)} chains alone with a single draw, so that its group "
            "has no variance; pass fewer groups, more chains or more draws."
        )
    return per_quantity(lambda series: _nested(standardized(series), labels), array, frozen=np.inf)


def suitable_rhat(draws: NDArray) -> tuple[Floats, bool]:
    """Return the R-hat that suits these chains' number and length, and whether it is the nested one.

    The nested one keeps the safeguards of `rhat`: ranks, folding, and first halves set against
    second halves, which shows a drift that all chains share.
    """
    if len(draws) < _MANY_CHAINS or not _short(draws):
        return rhat(draws), False
    labels = _labels(None, len(draws))
    split = draws.shape[1] > 1
    if split:
        labels = np.concatenate([labels, labels + _GROUPS])

    def estimate(series: Floats) -> Floats:
        return _on_ranks(lambda scores: _nested(scores, labels), _halves(series) if split else series)

    return per_quantity(estimate, draws, frozen=np.inf), True


def _short(draws: NDArray) -> bool:
    """Tell whether plain R-hat would be too noisy, or read over 1.005, even on stationary chains."""
    length = draws.shape[1]
    # It reads sqrt(1 + 2 (time - 1) / length), for autocorrelation time `time`.
    return length < 100 or bool(np.any(per_quantity(_autocorrelation_time, draws) - 1 > length / 200))


def _autocorrelation_time(series: Floats) -> Floats:
    # From lag 1 about each chain's own mean: chains that sit apart must not pass for slow ones.
    series = standardized(series)
    return 4 * series.var(axis=2).mean(axis=1) / np.square(np.diff(series)).mean(axis=(1, 2)) - 1


def _labels(groups: ArrayLike | None, chains: int) -> NDArray[np.intp]:
    """Number each chain's group from 0."""
    if chains < 2:
        raise ValueError("draws holds 1 chain; pass at least 2, or call rhat, which splits a chain.")
    if groups is None:
        groups = _GROUPS if chains >= 2 * _GROUPS else 2
    given = np.asarray(groups)
    if given.ndim == 0:
        if given.dtype.kind not in "iu" or not 2 <= given <= chains:
            raise ValueError(f"groups is {groups!r}; pass a whole number from 2 to {chains}, or labels.")
        return np.arange(chains) * int(given) // chains
    if given.shape != (chains,):
        raise ValueError(f"groups has shape {given.shape}; pass one label per chain, shape ({chains},).")
    distinct, labels = np.unique(given, return_inverse=True)
    if len(distinct) < 2:
        raise ValueError(f"groups gives every chain the label {distinct[0]}; pass at least two labels.")
    return labels


def _halves(series: Floats) -> Floats:
    half = max(1, series.shape[2] // 2)
    return np.concatenate([series[..., :half], series[..., -half:]], axis=1)


def _on_ranks(statistic: Callable[[Floats], Floats], series: Floats) -> Floats:
    folded = np.abs(series - np.median(series, axis=(1, 2), keepdims=True))
    # Draws of two values can fold to a constant, which says nothing: hence fmax.
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.fmax(statistic(normal_scores(series)), statistic(normal_scores(folded)))


def _plain(series: Floats) -> Floats:
    length = series.shape[2]
    if length < 2:
        return np.full(len(series), np.nan)
    # Nested R-hat with one chain to a group, less the share that the chain means' noise explains.
    return np.sqrt(np.square(_nested(series, np.arange(series.shape[1]))) - 1 / length)


def _nested(series: Floats, labels: NDArray[np.intp]) -> Floats:
    sizes = np.bincount(labels)
    order = np.argsort(labels, kind="stable")

    def total(per_chain: Floats) -> Floats:
        return np.add.reduceat(per_chain[:, order], np.cumsum(sizes) - sizes, axis=1)

    chain_means = series.mean(axis=2)
    group_means = total(chain_means) / sizes
    within = total(np.square(chain_means - group_means[:, labels])) / np.maximum(sizes - 1, 1)
    if series.shape[2] > 1:
        within += total(series.var(axis=2, ddof=1)) / sizes
    with np.errstate(divide="ignore"):
        return np.sqrt(1 + group_means.var(axis=1, ddof=1) / within.mean(axis=1))
