"""Replace many distinct variances by a few weighted ones, on which every smooth sum comes out the same."""

import numpy as np

from fastprox.theory._blocks import group_coordinates

_NODES = 6  # of Gauss's rule in a bin, which is then exact for polynomials of degree 11
_BIN = 0.1  # in the log of the variance; exp(-2 t / v) is then summed to 1e-10 until it is as small as e^-30
_MOST_KEPT = 2048  # distinct variances; the rules for a spectrum of a few decades have half as many nodes


def merge_spectrum(
    variances: np.ndarray, mean: np.ndarray, spread: np.ndarray, pole: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Variances, lengths of the mean, starting variances and counts that have the same distances to the target.

    Every distance is a function of two sums over the coordinates, one plain and one weighted by the squared
    mean. Their terms are smooth in log(variance - `pole`) if the start's variances are linear in the target's.
    """
    order = np.argsort(variances, kind="stable" if np.ptp(variances) == 0 else None)
    variances, squares, spread = variances[order], mean[order] ** 2, spread[order]
    slope = (spread[-1] - spread[0]) / (variances[-1] - variances[0] or 1)
    level = spread[0] - slope * variances[0]
    many = np.count_nonzero(variances[1:] > variances[:-1]) >= _MOST_KEPT
    if not many or (spread.any() and not np.allclose(spread, level + slope * variances, rtol=1e-12, atol=0)):
        (variances, spread), (counts, squares) = group_coordinates([variances, spread], squares)
        return variances, np.sqrt(squares), spread, counts
    plain, counts = gauss_rule(variances - pole, np.ones(len(variances)))
    weighted, squares = gauss_rule(variances - pole, squares)
    # The two extremes have no weight, but they decide the Poincare constant and whether chi-squared is finite.
    variances = np.concatenate([plain + pole, weighted + pole, variances[[0, -1]]])
    mean = np.concatenate([0 * plain, np.sqrt(squares), [0, 0]])
    return variances, mean, np.maximum(level + slope * variances, 0), np.concatenate([counts, 0 * weighted, [0, 0]])


def gauss_rule(values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and positive weights that stand in for these, given positive `values` in increasing order.

    Each bin gets the Gauss rule of its own weights, from Stieltjes's recurrence for their orthogonal polynomials.
    """
    values, weights = values[weights > 0], weights[weights > 0]
    if not len(values):
        return values, weights
    logs = np.log(values / values[0]) / _BIN
    bins = np.floor(logs)
    firsts = np.flatnonzero(np.append(True, bins[1:] > bins[:-1]))
    sizes = np.diff(firsts, append=len(values))
    places = logs - bins
    totals = np.add.reduceat(weights, firsts)

    jacobi = np.zeros((len(firsts), _NODES, _NODES))
    earlier, current, link = 0 * places, np.sqrt(weights / totals.repeat(sizes)), 0 * totals
    for order in range(_NODES):
        following = places * current - link.repeat(sizes) * earlier
        jacobi[:, order, order] = np.add.reduceat(following * current, firsts)
        if order + 1 < _NODES:
            following -= jacobi[:, order, order].repeat(sizes) * current
            link = np.sqrt(np.add.reduceat(following * following, firsts))
            link[link < 1e-8] = 0  # the bin has no more distinct values, and further nodes get no weight
            jacobi[:, order + 1, order] = link
            earlier, current = current, following * np.divide(1, link, out=0 * link, where=link > 0).repeat(sizes)

    nodes, vectors = np.linalg.eigh(jacobi)
    shares = totals[:, None] * vectors[:, 0] ** 2
    nodes = np.clip(values[0] * np.exp(_BIN * (bins[firsts, None] + nodes)), values[0], values[-1])
    return nodes[shares > 0], shares[shares > 0]
