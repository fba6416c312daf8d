"""Compare a fit with weighted independent draws, in standard errors.

A converged fit promises `ess` effective draws of each quantity, and half as many of its square. Its errors are taken
from the lower promise, and never from the fit's own diagnostics, which a wrong fit may get wrong too.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from bench.search.problem import Array, Generator, Weighted

FALSE_ALARM = 1e-3  # of one comparison, over all of its quantities and levels, by the normal approximation
FIT_SIZE = 2000  # half of the default `ess`
LEVELS = np.array([0.01, 0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95, 0.99])
_MOST_COORDINATES = 16  # that are compared one by one; the others count in the combinations
_ROUNDING = 1e-12  # of a quantity's size; a difference below it is none, so that constants can be compared too


class Gap(NamedTuple):
    """The largest difference, as a multiple of the limit that FALSE_ALARM gives."""

    ratio: float
    about: str

    @classmethod
    def of(cls, errors: Array, about: str) -> "Gap":
        limit = -special.ndtri(FALSE_ALARM / (2 * errors.size))
        return cls(float(np.nan_to_num(errors, nan=np.inf).max() / limit), about)


def compare_draws(draws: Array, reference: Weighted, names: Sequence[str], rng: Generator) -> Gap:
    """Compare the mass below the reference's quantiles, for coordinates, combinations and a distance from the centre.

    `draws` is (draw, quantity). The combinations come from a part of the reference that is not used again.
    """
    if not np.isfinite(draws).all():
        return Gap(np.inf, "some draws are not finite")
    cut = len(reference.values) // 8
    pilot = Weighted(reference.values[:cut], reference.log_weights[:cut])
    values, weights = Weighted(reference.values[cut:], reference.log_weights[cut:]).normalised()
    points, pilot_weights = pilot.normalised()
    points = points[rng.choice(len(points), 1000, p=pilot_weights)]
    low, centre, high = np.quantile(points, [0.16, 0.5, 0.84], axis=0)
    sizes = abs(centre) + high - low
    # A constant's spread is rounding, which must not be magnified.
    spread = np.where(high - low > _ROUNDING * sizes, high - low, np.inf)
    chosen = np.sort(rng.permutation(len(names))[:_MOST_COORDINATES])
    lines = {names[at]: np.arange(len(names)) == at for at in chosen}
    lines |= {label: line / spread for label, line in _combinations((points - centre) / spread, rng).items()}
    directions = np.column_stack(list(lines.values())).astype(float)
    rounding = _rounding(sizes) @ abs(directions)

    def quantities(x: Array) -> Array:
        x = x - centre
        return np.vstack([directions.T @ x.T, np.sqrt(x**2 @ spread**-2.0)])

    rows = zip(quantities(draws), quantities(values), [*rounding, 0], strict=True)
    errors, found = np.array([_errors(ours, theirs, weights, slack) for ours, theirs, slack in rows]).transpose(1, 0, 2)
    quantity, level = np.unravel_index(errors.argmax(), errors.shape)
    label = [*lines, "the distance from the centre"][quantity]
    return Gap.of(errors, f"{label} has {found[quantity, level]:.3f} of its draws below its {LEVELS[level]} quantile")


def _rounding(sizes: Array) -> Array:
    """Under equalities chains move in rotated coordinates, so the largest coordinate's rounding reaches all."""
    return _ROUNDING * (sizes + sizes.max() / 100)


def _combinations(points: Array, rng: Generator) -> dict[str, Array]:
    """A frozen direction is seldom a coordinate. There are several narrow axes, since equalities take the first."""
    dim = points.shape[1]
    if dim == 1:
        return {}
    axes = np.linalg.svd(points - points.mean(axis=0), full_matrices=False)[2]
    narrow = {f"narrow axis {rank}": axis for rank, axis in enumerate(axes[:0:-1][:3], 1)}
    return narrow | {"the widest axis": axes[0], "the sum": np.ones(dim), "a random sum": rng.normal(size=dim)}


def _errors(ours: Array, theirs: Array, weights: Array, rounding: float) -> tuple[Array, Array]:
    """At each of LEVELS, the error of the mass below the true quantile in standard errors, and that mass."""
    order = np.argsort(theirs)
    squares = np.cumsum(weights[order] ** 2)
    places = np.searchsorted(np.cumsum(weights[order]), LEVELS)
    quantiles = theirs[order[places]]
    ours = np.sort(ours)
    fewest = np.searchsorted(ours, quantiles - rounding) / len(ours)
    most = np.searchsorted(ours, quantiles + rounding, side="right") / len(ours)
    found = np.clip(LEVELS, fewest, most)
    # The variance of a weighted share, over that of one draw. It is larger where the heavy weights lie in the tail.
    # The draw at the quantile counts on both sides of it.
    above = squares[-1] - squares[places] + weights[order[places]] ** 2
    uneven = squares[places] * (1 - LEVELS) / LEVELS + above * LEVELS / (1 - LEVELS)
    variance = 1 / FIT_SIZE + np.maximum(uneven, squares[-1])
    # Twice the arcsine of its root gives a share the variance 1 / size at every level.
    return 2 * abs(np.arcsin(np.sqrt(found)) - np.arcsin(np.sqrt(LEVELS))) / np.sqrt(variance), found


def compare_moments(mean: Array, variance: Array, reference: Weighted, names: Sequence[str]) -> Gap:
    """For a fit that kept no draws. The law must have light tails."""
    values, weights = reference.normalised()
    centre = weights @ values
    squares = (values - centre) ** 2
    rounding = _rounding(abs(centre))
    errors = []
    for ours, terms, slack in [(mean - centre, values - centre, rounding), (variance, squares, rounding**2)]:
        theirs = weights @ terms
        error = np.sqrt((weights / FIT_SIZE + weights**2) @ (terms - theirs) ** 2)
        errors.append(abs(ours - theirs) / (error + slack))
    at = np.max(errors, axis=0).argmax()
    truth = f"{centre[at]:.6g} and {weights @ squares[:, at]:.4g}"
    return Gap.of(np.array(errors), f"{names[at]} has mean {mean[at]:.6g} and variance {variance[at]:.4g}, for {truth}")
