"""A lower confidence bound on the total variation between the laws behind two samples."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np
from numpy.typing import ArrayLike

from fastprox._mixing.bands import dkw_margin
from fastprox._mixing.features import Statistic, checked_statistics
from fastprox._mixing.given import as_independent_points, reference_points
from fastprox._results import Fit
from fastprox._validation import checks

_FEWEST_TO_FIT = 64  # a quarter of fewer draws than this would fit only noise


def tv_lower(
    points: ArrayLike,
    reference: ArrayLike | Fit,
    *,
    statistics: Mapping[str, Statistic] | None = None,
    confidence: float = 0.95,
) -> float:
    """Bound from below the total variation between the law of `points` and the law of `reference`.

    Total variation is at least the Kolmogorov distance between the laws of any statistic. This takes
    the largest such distance and subtracts what chance could explain, by the Dvoretzky-Kiefer-Wolfowitz
    inequality. The statistics are each coordinate, the sum and the sum of squares of a point, those in
    `statistics`, and a few that are fitted to a quarter of both samples and tested on the rest.

    A result of zero means that no difference was found, not that there is none.

    Parameters
    ----------
    points, reference : array_like, shape (count, dim) or (count,)
        The rows of each must be independent draws from one law: the last states of many chains, not
        successive states of one. The two counts may differ. `reference` may be a converged `Fit`, of which
        draws far enough apart are taken; the confidence is then only approximate.
    statistics : dict of str to callable, optional
        Further functions from (count, dim) to (count,), chosen without looking at the samples. The
        target's ``potential`` is a good one.
    confidence : float, default 0.95
        The probability, at these sample sizes, that the result is at most the true distance.

    Returns
    -------
    float

    Examples
    --------
    >>> import numpy as np
    >>> from fastprox.diagnostics import tv_lower
    >>> rng = np.random.default_rng(0)
    >>> reference = rng.normal(size=(4000, 10))
    >>> tv_lower(rng.normal(size=(4000, 10)), reference)
    0.0
    >>> tv_lower(1.3 * rng.normal(size=(4000, 10)), reference) > 0.3
    True
    """
    first = as_independent_points("points", points)
    second = reference_points(reference, checks.names_of(points), None)
    if first.shape[1] != second.shape[1]:
        raise ValueError(
            f"points has {first.shape[1]} coordinates but reference has {second.shape[1]}; "
            "pass draws of the same quantities."
        )
    risk = 1 - checks.level("confidence", confidence)
    fixed: list[Statistic] = [*checked_statistics(statistics).values()]
    if first.shape[1] > 1:
        fixed += [lambda x: x.sum(axis=1), lambda x: np.einsum("ij,ij->i", x, x)]
    families = [
        list(zip(first.T, second.T, strict=True)),
        [(np.asarray(function(first)), np.asarray(function(second))) for function in fixed],
    ]
    if min(len(first), len(second)) >= _FEWEST_TO_FIT:
        rest = [np.delete(sample, np.s_[::4], axis=0) for sample in (first, second)]
        families.append([(f(rest[0]), f(rest[1])) for f in _fitted_statistics(first[::4], second[::4])])
    families = [family for family in families if family]

    best = 0.0
    for family in families:
        share = risk / (2 * len(families) * len(family))
        for values, others in family:
            margin = dkw_margin(len(values), share) + dkw_margin(len(others), share)
            best = max(best, kolmogorov_distance(values, np.sort(others)) - margin)
    return best


def kolmogorov_distance(values: np.ndarray, sorted_reference: np.ndarray) -> float:
    """The largest gap between two empirical distribution functions. Ties are allowed."""
    values = np.sort(values)
    steps = np.arange(len(values) + 1) / len(values)
    above = steps[1:] - np.searchsorted(sorted_reference, values, "right") / len(sorted_reference)
    below = np.searchsorted(sorted_reference, values, "left") / len(sorted_reference) - steps[:-1]
    return float(max(above.max(), below.max()))


def _fitted_statistics(first: np.ndarray, second: np.ndarray) -> Iterator[Callable[[np.ndarray], np.ndarray]]:
    """Statistics that would tell the samples apart if they were Gaussian."""
    centre = second.mean(axis=0)
    scale = second.std(axis=0)
    scale[scale == 0] = 1
    first = (first - centre) / scale
    second = (second - centre) / scale
    shift = first.mean(axis=0)
    dim = first.shape[1]
    yield lambda x: (x - centre) / scale @ shift
    yield lambda x: np.sum(((x - centre) / scale) ** 2, axis=1)
    if min(len(first), len(second)) >= 4 * dim:
        # The ridge keeps a frozen coordinate from making a covariance singular.
        covariances = (np.atleast_2d(np.cov(sample.T)) + 1e-9 * np.eye(dim) for sample in (first, second))
        own, other = (np.linalg.pinv(matrix, hermitian=True) for matrix in covariances)

        def log_ratio(x: np.ndarray) -> np.ndarray:
            z = (x - centre) / scale
            return np.sum(z @ other * z - (z - shift) @ own * (z - shift), axis=1)

        yield log_ratio
