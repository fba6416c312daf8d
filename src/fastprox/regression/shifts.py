"""Averages over rows whose predictors all move by the same amount, for many amounts at the cost of a few."""

from collections.abc import Callable

import numpy as np
from numpy.polynomial.chebyshev import chebval

from fastprox._validation.checks import Array
from fastprox.regression.population import LAST_TERMS, chebyshev_points, chebyshev_transform

_DEGREES = (4, 16, 32, 64)  # the first serves an identity or a log link
FEWEST_SHIFTS = 128  # about as many as the points of all those degrees
_ROUNDING = 1e-13


def interpolated_averages(averages: Callable[[Array], Array], shifts: Array) -> Array | None:
    """(draws, shifts, items) for (draws, shifts), or None if no series settles.

    `averages` gives the (draws, items) for one shift in each draw. It must be linear in that, or else positive.
    """
    radius = np.ptp(shifts, axis=1) / 2
    centre = shifts.min(axis=1) + radius
    places = ((shifts - centre[:, None]) / np.where(radius > 0, radius, 1)[:, None])[..., None]
    for degree in _DEGREES:
        values = np.array([averages(centre + radius * point) for point in chebyshev_points(degree)])[:, :, None]
        if not np.isfinite(values).all():
            return None
        series = np.tensordot(chebyshev_transform(degree), values, 1)
        if (abs(series[2:]) <= _ROUNDING * abs(values).max(axis=0)).all():
            return series[0] + series[1] * places
        if not (values > 0).all():
            return None
        series = np.tensordot(chebyshev_transform(degree), np.log(values), 1)
        if (abs(series[-2:]) < LAST_TERMS).all():
            return np.exp(chebval(places, series, tensor=False)).clip(max=1 if values.max() <= 1 else None)
    return None
