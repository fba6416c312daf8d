"""Whether chains agree with each other: R-hat in its plain and nested forms."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastprox._diagnostics._passes import chain_moments
from fastprox._diagnostics._series import Series, halves, per_quantity
from fastprox._validation.checks import Array, as_draws

_GROUPS = 4  # nested R-hat compares this many groups of chains by default
_MANY_CHAINS = 64  # with fewer chains, a summary always shows plain R-hat
_SHORTEST = 100  # with fewer draws than this in each of many chains, plain R-hat is too noisy


def rhat(draws: ArrayLike) -> Array:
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
    return per_quantity(_plain, as_draws(draws))


def nested_rhat(draws: ArrayLike, groups: ArrayLike | None = None) -> Array:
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
    return per_quantity(lambda series: series.judged(_nested(series.scaled, labels), np.inf), array)


def rhat_candidates(series: Series) -> list[Array]:
    """Plain R-hat, the nested one, and the autocorrelation time, from which `suitable_rhat` chooses.

    The nested one keeps the safeguards of `rhat`: ranks, folding, and first halves set against
    second halves, which shows a drift that all chains share.
    """
    count, chains, length = series.values.shape
    unneeded = np.full(count, np.nan)
    if chains < _MANY_CHAINS:
        return [_plain(series), unneeded, unneeded]
    labels = _labels(None, chains)
    nested = _on_ranks(series, labels if length == 1 else np.add.outer(labels, [0, _GROUPS]).ravel())
    if length < _SHORTEST:
        return [unneeded, nested, unneeded]
    # The time comes from the lag-1 correlation about each chain's own mean, so that chains which sit apart do not pass
    # for slow ones.
    variance = chain_moments(series.scaled)[1].mean(axis=1) / length
    time = 4 * variance / np.square(np.diff(series.scaled)).mean(axis=(1, 2)) - 1
    return [_plain(series), nested, series.judged(time)]


def suitable_rhat(candidates: Array, chains: int, length: int) -> tuple[Array, bool]:
    """Return the R-hat that suits these chains' number and length, and whether it is the nested one."""
    plain, nested, time = candidates
    # On stationary chains plain R-hat reads sqrt(1 + 2 (time - 1) / length), which must stay under 1.005.
    is_nested = chains >= _MANY_CHAINS and (length < _SHORTEST or bool(np.any(time - 1 > length / 200)))
    return nested if is_nested else plain, is_nested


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


def _on_ranks(series: Series, labels: NDArray[np.intp]) -> Array:
    """The larger of the bulk and folded nested R-hats. `labels` are for the chains' halves, if they have any."""
    kept = series.without_middle()
    split = halves if series.values.shape[2] > 1 else np.asarray
    # Draws of just two values can fold to a constant, whose R-hat is NaN. `fmax` ignores that.
    found = np.fmax(_nested(split(kept.scores), labels), _nested(split(kept.folded_scores), labels))
    return series.judged(found, np.inf)


def _plain(series: Series) -> Array:
    count, chains, length = series.values.shape
    if length < 4:
        return series.judged(np.full(count, np.nan), np.inf)
    # This is nested R-hat with each half as its own group, less the part that noise in the halves' means explains.
    return np.sqrt(np.square(_on_ranks(series, np.arange(2 * chains))) - 1 / (length // 2))


def _nested(values: Array, labels: NDArray[np.intp]) -> Array:
    sizes = np.bincount(labels)
    order = np.argsort(labels, kind="stable")

    def total(per_chain: Array) -> Array:
        return np.add.reduceat(per_chain[:, order], np.cumsum(sizes) - sizes, axis=1)

    chain_means, squares = chain_moments(values)
    group_means = total(chain_means) / sizes
    within = total(np.square(chain_means - group_means[:, labels])) / np.maximum(sizes - 1, 1)
    within += total(squares) / (sizes * max(values.shape[2] - 1, 1))
    return np.sqrt(1 + group_means.var(axis=1, ddof=1) / within.mean(axis=1))
