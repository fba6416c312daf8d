"""A few dozen functions of a point, in whose span the log ratio of the chains' law to the target nearly lies."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastprox._form.form import NormalForm
from fastprox._native.points import evaluate_points
from fastprox._native.threads import parallel_map
from fastprox._numerics.krylov import principal_axes
from fastprox._validation.checks import Array

Statistic = Callable[[np.ndarray], ArrayLike]
# Single precision is enough, since a feature only has to be the same function for both samples.
Singles = NDArray[np.float32]

_MOST_ROTATED = 512  # in more dimensions, a rotation would cost more than the chains do
_LANCZOS_STEPS = 8  # this many find an axis that is twice as wide as the rest
_REAL_CORRELATION = 0.2  # the share of the squared correlations that must not be noise for a rotation to pay
_FARTHEST = 1e4  # points are clipped at this many deviations, so that fourth powers fit in single precision
# Chains differ from the reference if their moments are this many standard errors off. The limit is high because the
# reference's own error is the same at every time, so a false alarm would never end.
_NOISE_DEVIATIONS = 4.0

_CALM_LOOKS = 4  # the design chains stop once they have looked like the reference this many times in a row
_MOST_DIRECTIONS = 3  # the mean and the spread each get this many, since every feature costs some accuracy
_MOST_BANDS = 6
_BAND_RATIO = 2.0  # the variances of neighbouring bands differ by this factor, unless that needs too many bands
_FULL_WEIGHT = 3.0  # an offset of this length puts the distance near 0.9, and longer ones count no more
_LEAST_SIGNAL = 0.02  # a smaller squared offset is ignored, since it makes a total variation of under 0.06
_CHUNK = 2**16  # entries per temporary, which then stays in the cache


class Moments(NamedTuple):
    """The means of z and of (z^2 - 1) / sqrt(2), which for standard normal z are zero.

    `noise` is the squared length that each has by chance. `differ` says that the points are clearly not
    from the reference's law.
    """

    first: Array
    second: Array
    noise: float
    differ: bool


class Standardiser:
    """`scaled` standardises each coordinate, and `rotated` goes on to the principal axes if those are not the same.

    Attributes
    ----------
    variances : (dim,) array
        Along the axes of z. Most samplers are slowest where these are largest.
    widest : (count, dim) array
        The leading principal axes in terms of z, if there were too many dimensions to rotate.
    """

    def __init__(self, draws: Array) -> None:
        self.count, dim = draws.shape
        self.centre = draws.mean(axis=0)
        sd = draws.std(axis=0)
        self.varies = sd > 0
        self.sd = np.where(self.varies, sd, 1.0)
        self.variances = self.sd**2
        self.widest = np.zeros((0, dim))
        self.rotation: Singles | None = None
        self.freedom = float(dim)  # how many independent coordinates the correlated ones are worth
        scaled = self.scaled(draws)
        squares = np.square(scaled, dtype=float)
        self.square_sds = squares.std(axis=0) + 1e-3  # the margin keeps this positive for a constant coordinate
        self.total_sd = squares.sum(axis=1).std() + 1e-3
        if dim > min(_MOST_ROTATED, self.count // 2):
            self.widest = _leading_axes(scaled)
            self.freedom = dim**2 / (dim + np.sum((scaled @ self.widest.T).var(axis=0) ** 2))
            return
        correlation = (scaled.T @ scaled).astype(float) / self.count - np.diag(self.varies)
        # This is Ledoit and Wolf's shrinkage, taking the sampling variance to be that of a small correlation.
        real = 1 - dim * (dim - 1) / self.count / max(np.sum(correlation**2), 1e-300)
        if real > _REAL_CORRELATION:
            self.freedom = dim**2 / (dim + real * np.sum(correlation**2))
            covariance = (real * correlation + np.eye(dim)) * self.sd * self.sd[:, None]
            axes = np.linalg.eigh(covariance)[1] * self.sd[:, None]
            spreads = np.maximum((scaled @ axes).std(axis=0), 1e-4 * np.linalg.norm(axes, axis=0))
            self.variances = spreads**2
            self.rotation = (axes / spreads).astype(np.float32)

    def scaled(self, x: Array) -> Singles:
        offsets = x - self.centre
        offsets *= 1 / self.sd
        return np.clip(offsets, -_FARTHEST, _FARTHEST, out=offsets).astype(np.float32)

    def rotated(self, scaled: Singles) -> Singles:
        return scaled if self.rotation is None else np.clip(scaled @ self.rotation, -_FARTHEST, _FARTHEST)

    def along(self, directions: Array) -> Array:
        """The moves of x that shift z by these rows."""
        if self.rotation is not None:
            directions = np.linalg.lstsq(self.rotation.T.astype(float), directions.T)[0].T
        return directions * self.sd

    def moments(self, x: Array) -> Moments:
        scaled = self.scaled(x)
        variance = 1 / len(x) + 1 / self.count  # the variance of a difference of two standardised means
        # The rotation fits the reference's own noise, so even stationary points would seem to differ after it.
        means = scaled.mean(axis=0, dtype=float)
        squares = np.square(scaled)
        excess = squares.mean(axis=0, dtype=float) - self.varies
        # Scales fitted to few draws make new points look wide, and in many dimensions that adds up to a false alarm.
        bias = np.sum((2 + self.square_sds**2) * self.varies) / self.count
        square_variances = (self.square_sds**2 + squares.var(axis=0, dtype=float)) / 2
        length = max(np.mean(means**2), np.mean(excess**2 / square_variances)) / variance
        chance = (1 + _NOISE_DEVIATIONS / np.sqrt(2 * self.freedom)) ** 2  # the longest that chance explains
        differ = length > chance or abs(excess.sum() - bias) > _NOISE_DEVIATIONS * self.total_sd * np.sqrt(variance)
        if self.rotation is not None:
            z = self.rotated(scaled)
            means = z.mean(axis=0, dtype=float)
            excess = np.square(z).mean(axis=0, dtype=float) - 1
        return Moments(means, excess / np.sqrt(2), len(means) * variance, bool(differ))


def _leading_axes(scaled: Singles) -> Array:
    """Up to two principal axes whose variance is well above the largest that chance gives."""
    count, dim = scaled.shape
    variances, axes, _ = principal_axes(scaled, 2, _LANCZOS_STEPS)
    return axes[:2][variances[:2] > 2 * (1 + np.sqrt(dim / count)) ** 2]


class Features:
    """The functions of a point that the discriminant combines.

    They are chosen from `design` draws of the reference, and from the positions of some chains at successive `looks`,
    of which only the first `looks_taken` are needed. Neither the draws nor the chains may then be counted in a test.

    With z the standardised point, the features are V, sums of |z|, z^2 and z^4, and for each direction w
    in which the chains' mean was off, w . z, (w . z)^2, w . z^2, w . z^3 and w . grad V. Where the variances
    of the target differ, z^2 and the first direction are also summed over bands of similar variance.
    """

    def __init__(self, design: Array, looks: Iterable[Array], form: NormalForm | None, threads: int) -> None:
        self.standardiser = standardiser = Standardiser(design)
        history = []
        for positions in looks:
            history.append(standardiser.moments(positions))
            if len(history) > _CALM_LOOKS and not any(moments.differ for moments in history[-_CALM_LOOKS:]):
                break
        self.looks_taken = len(history)
        self.threads = threads
        self.density = None if form is None else form.compile()
        self.at_once = form is not None and form.smooth.is_callback  # a user's function sees all the points together
        noise = history[0].noise
        shifts = _directions(np.array([moments.first for moments in history]), noise, first=history[0].first)
        bands = _bands(standardiser.variances)
        spreads = _directions(np.array([moments.second for moments in history]), noise, known=bands)
        banded = bands * shifts[0] if len(shifts) and len(bands) > 1 else bands[:0]
        self.squared = len(shifts) + len(standardiser.widest)
        self.on_z = _columns(shifts, standardiser.widest, banded)
        self.on_squares = _columns(bands, spreads, shifts[:1])
        self.on_cubes = _columns(shifts[:1])
        self.on_gradient = standardiser.along(shifts).T

    def __call__(self, x: Array) -> Array:
        """The (count, feature) values at (count, dim) points."""
        rows = 32 * max(1, _CHUNK // (32 * x.shape[1]))
        chunks = [x[first : first + rows] for first in range(0, len(x), rows)]
        if self.density is None or self.at_once:
            polynomials = np.concatenate(parallel_map(self._polynomials, chunks, self.threads), dtype=float)
            return polynomials if self.density is None else np.hstack([polynomials, self._of_potential(x)])
        return np.concatenate(parallel_map(self._both, chunks, self.threads))

    def _both(self, x: Array) -> Array:
        return np.hstack([self._polynomials(x), self._of_potential(x)])

    def _of_potential(self, x: Array) -> Array:
        assert self.density is not None
        with np.errstate(all="ignore"):
            value, gradient = evaluate_points(self.density, np.ascontiguousarray(x), True, self.on_gradient.size > 0)
            return value[:, None] if gradient is None else np.column_stack([value, gradient @ self.on_gradient])

    def _polynomials(self, x: Array) -> Array:
        scaled = self.standardiser.scaled(x)
        z = self.standardiser.rotated(scaled)
        squares = z * z
        projections = z @ self.on_z
        parts = [projections, projections[:, : self.squared] ** 2, squares @ self.on_squares]
        if self.on_cubes.size:
            parts.append((squares * z) @ self.on_cubes)
        # Walls and kinks lie along the coordinates, so these two sums are not rotated.
        squares = squares if z is scaled else scaled * scaled
        return np.column_stack([*parts, np.abs(scaled).sum(axis=1), np.einsum("ij,ij->i", squares, squares)])


def checked_statistics(statistics: Mapping[str, Statistic] | None) -> dict[str, Statistic]:
    """Wrap the user's test functions so that they get a copy and their results are checked."""
    if statistics is None:
        return {}
    if not isinstance(statistics, Mapping) or not all(map(callable, statistics.values())):
        raise TypeError(
            f"statistics is {statistics!r}; pass a dict of functions, such as {{'first': lambda x: x[:, 0]}}."
        )

    def wrap(name: str, function: Statistic) -> Statistic:
        def checked(x: np.ndarray) -> np.ndarray:
            values = np.asarray(function(x.copy()), dtype=float)
            if values.shape != (len(x),) or np.isnan(values).any():
                found = "NaN" if values.shape == (len(x),) else f"shape {values.shape}"
                raise ValueError(
                    f"statistics[{name!r}] returned {found} for points of shape {x.shape}; "
                    "return one number for each point."
                )
            return values

        return checked

    return {str(name): wrap(name, function) for name, function in statistics.items()}


def with_statistics(features: Array, statistics: Mapping[str, Statistic], x: Array) -> Array:
    """Add the user's functions of the points x, and their squares, which see a change of spread."""
    values = np.column_stack([function(x) for function in statistics.values()])
    return np.hstack([features, values, np.clip(values, -1e100, 1e100) ** 2])


def _columns(*directions: Array) -> Array:
    return np.ascontiguousarray(np.concatenate(directions).T, dtype=np.float32)


def _bands(variances: Array) -> Array:
    """Weights, shape (band, dim), that sum to 1 and interpolate in the log of the variance."""
    logs = np.log(variances / variances.min())
    count = min(int(logs.max() / np.log(_BAND_RATIO)) + 1, _MOST_BANDS, len(logs))
    if count == 1:
        return np.ones((1, len(logs)))
    weights = np.maximum(1 - np.abs(logs * (count - 1) / logs.max() - np.arange(count)[:, None]), 0)
    return weights[weights.any(axis=1)]


def _directions(offsets: Array, noise: float, *, first: Array | None = None, known: Array | None = None) -> Array:
    """Unit rows that, with the `known` ones, span the offsets up to their noise.

    `first` is taken as it is if it stands out from the noise. It is the offset at the start, which is the clearest.
    """
    threshold = 1.5 * noise + _LEAST_SIGNAL
    found = [first / np.linalg.norm(first)] if first is not None and first @ first > threshold else []
    rows = offsets / np.maximum(np.linalg.norm(offsets, axis=1, keepdims=True) / (_FULL_WEIGHT + noise**0.5), 1)
    while len(found) < _MOST_DIRECTIONS:
        if spanned := [*found, *([] if known is None else known)]:
            basis = np.linalg.qr(np.transpose(spanned))[0]
            rows = rows - rows @ basis @ basis.T
        clear = rows[np.einsum("ij,ij->i", rows, rows) > threshold]
        if not len(clear):
            break
        found.append(np.linalg.svd(clear, full_matrices=False)[2][0])
    return np.reshape(found, (-1, offsets.shape[1]))
