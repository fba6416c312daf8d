"""A mixing curve for chains that another library ran."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from fastprox._mixing.curve import Mixing
from fastprox._mixing.discriminant import FEWEST_GIVEN, Discriminant, share_risk
from fastprox._mixing.features import Features, Statistic, checked_statistics, with_statistics
from fastprox._mixing.given import checked_reference
from fastprox._mixing.reference import design_size
from fastprox._mixing.simulator import EVERY_STEP, time_grid
from fastprox._native.threads import serial_blas, thread_count
from fastprox._results import Fit
from fastprox._validation import checks
from fastprox._validation.checks import Array, as_draws, level
from fastprox.targets.prepared import prepare
from fastprox.targets.target import Target, check_target
from fastprox.theory._premises import why_not_log_concave, with_convexity_tested

_ORDER_POINTS = 4096  # the order along an axis is judged at this many points, and in this many of their coordinates
_ORDER_COORDINATES = 64
_ORDERED = 8.0  # an axis has an order once that shows at this many standard errors, which leaves room for shared points
_FAINT = 0.25  # an order under this share of the other axis's may be chance, since a few slow chains agree on little


def mixing_from_draws(
    draws: ArrayLike,
    reference: ArrayLike | Fit,
    *,
    target: Target | None = None,
    statistics: Mapping[str, Statistic] | None = None,
    confidence: float = 0.95,
    threads: int | None = None,
) -> Mixing:
    """Estimate how far any sampler's chains are from their target at each step, and bound that from below.

    Draws alone cannot show that chains have mixed, so the upper end is 1. Nor is it assumed that the sampler
    is unbiased, or that the distance never rises.

    Parameters
    ----------
    draws : array_like, shape (chain, step, dim)
        Independent chains from one start, or from starts drawn from one law. Index 0 is time 0, so include
        the start and any warm-up. Chains that share their adaptation are not independent. The estimate's
        error is about ``0.7 / sqrt(chains)``. An array that is plainly (step, chain, dim) is refused.
    reference : array_like, shape (count, dim), or Fit
        Independent draws from the target; successive states of one chain will not do. Of a converged `Fit`,
        draws far enough apart are taken, and nothing is certified.
    target : Target, optional
        Its potential and gradient make the statistic sharper.
    statistics : dict of str to callable, optional
        Further functions for it to use, from (count, dim) to (count,).
    confidence : float, default 0.95
        The probability that the lower end holds at every step.
    threads : int, optional
        It does not affect the result.

    Returns
    -------
    Mixing

    Examples
    --------
    >>> import numpy as np
    >>> from fastprox.diagnostics import mixing_from_draws
    >>> rng = np.random.default_rng(0)
    >>> draws = np.full((4000, 12, 10), 3.0)
    >>> for step in range(1, 12):  # an autoregression that keeps N(0, I), and mixes in 8 steps
    ...     draws[:, step] = 0.7 * draws[:, step - 1] + 0.51**0.5 * rng.normal(size=(4000, 10))
    >>> mixing_from_draws(draws, rng.normal(size=(4000, 10))).mixing_time(0.25).estimate
    8
    """
    labels = None if target is None else check_target(target).labels
    labels = labels or checks.names_of(draws)
    chains = _checked_draws(checks.by_name("draws", draws, labels), target)
    points, independent, note = checked_reference(reference, chains.shape[2], labels, target)
    confidence = level("confidence", confidence)
    functions = checked_statistics(statistics)

    # The order of the rows may follow their values, so the folds are drawn at random, always in the same way.
    shuffle = np.random.default_rng(0).permutation
    design_chains, counted = np.split(shuffle(len(chains)), [design_size(len(chains))])
    design, points = np.split(points[shuffle(len(points))], [design_size(len(points))])
    times = time_grid(chains.shape[1] - 1, EVERY_STEP)

    def at(rows: np.ndarray, time: int) -> Array:
        x = chains[rows, time].astype(float, copy=False)
        if not np.isfinite(x).all():
            chain = rows[np.argmin(np.isfinite(x).all(axis=1))]
            raise ValueError(f"draws is not finite in chain {chain} at step {time}; pass the steps before that one.")
        return x

    with serial_blas():
        form = target.form if target is not None and not target.is_reparameterised else None
        grid = time_grid(int(times[-1]))
        features = Features(design, (at(design_chains, time) for time in grid), form, thread_count(threads))

        def describe(x: Array) -> Array:
            return with_statistics(features(x), functions, x) if functions else features(x)

        discriminant = Discriminant(describe(design), describe(points))
        early = int(np.searchsorted(times, grid[features.looks_taken - 1], "right"))
        risks = share_risk(1 - confidence, len(times), early)
        gaps = [discriminant.gap(describe(at(counted, time)), risk) for time, risk in zip(times, risks, strict=True)]

    lower = np.array([gap.lower for gap in gaps])
    notes = [
        f"The estimate and the lower end come from a statistic learned to tell {len(chains):,} chains, taken to be "
        "independent, from the reference. Draws alone give no upper end.",
        note,
    ]
    prepared = None if target is None else with_convexity_tested(prepare(target), points)
    log_concave = prepared is None or prepared.log_concave is not False
    if prepared is not None and not log_concave:
        notes.append(f"The target is {why_not_log_concave(prepared)}, so nothing is certified.")
    return Mixing(
        times=times,
        lower=lower,
        upper=np.ones(len(times)),
        estimate=np.clip([gap.estimate for gap in gaps], lower, 1),
        method="draws",
        against="target",
        certified=independent and log_concave,
        confidence=confidence,
        bias=None,
        sampler=None,
        notes=tuple(notes),
        _continuous=False,
        _monotone=False,
        _guarantees="the sampler is not known",
    )


def _checked_draws(draws: ArrayLike, target: Target | None) -> np.ndarray:
    chains = as_draws(draws)
    chains = chains[..., None] if chains.ndim == 2 else chains
    if chains.ndim == 3 and _is_swapped(chains):
        raise ValueError(
            f"draws has shape {chains.shape}, and its chain and step axes seem to be swapped: it changes as a chain "
            "does along its first axis, and not along its second. Pass shape (chain, step, dim), which may be "
            "np.swapaxes(draws, 0, 1)."
        )
    if chains.ndim != 3 or len(chains) < FEWEST_GIVEN:
        raise ValueError(
            f"draws has shape {chains.shape}; pass shape (chain, step, dim), with at least {FEWEST_GIVEN} "
            "independent chains. Thousands give a sharp curve."
        )
    if target is not None and target.dim != chains.shape[2]:
        raise ValueError(f"draws has dimension {chains.shape[2]} but target has {target.dim}; make them equal.")
    return chains


def _is_swapped(chains: np.ndarray) -> bool:
    """Whether the array changes as a chain does along its first axis, and has no order along its second."""
    count, steps, dim = chains.shape
    if steps < 8 or count < 4:
        return False
    # The starts may well be in order, so only the later half of the supposed steps is looked at.
    later = chains[:, steps // 2 :, :: -(-dim // _ORDER_COORDINATES)]
    rng = np.random.default_rng(0)
    shape = (count - 3, later.shape[1] - 3)
    row, column = np.unravel_index(rng.choice(np.prod(shape), min(np.prod(shape), _ORDER_POINTS), replace=False), shape)
    here = later[row, column].astype(float)

    def nearer(one: np.ndarray, other: np.ndarray) -> tuple[float, float]:
        """How much more often than not the first is the nearer to `here`, and the standard error of that."""
        with np.errstate(all="ignore"):
            signs = np.nan_to_num(np.sign(abs(other - here) - abs(one - here))).mean(axis=1)
        return signs.mean(), max(signs.std(), 0.1) / np.sqrt(len(signs))

    # Neighbours are two apart, since successive states may alternate about the mean.
    below = later[row + 2, column]
    beside = later[row, column + 2]
    across = nearer(below, later[rng.integers(row + 3, count), column])
    along = nearer(beside, later[row, rng.integers(column + 3, later.shape[1])])
    if along[0] > max(_FAINT * across[0], 3 * along[1]):
        return False
    # A common start looks like a first chain that never moves, while the others move at every step.
    is_start = (chains[0] == chains[0, 0]).all() and (chains[1:, 0] != chains[0, 0]).any()
    if is_start and (here != later[row, column + 1]).any(axis=1)[row >= (count - 3) // 2].all():
        return True
    # Chains that stay near their ordered starts also have an order, but they are nearer to themselves than to others.
    return all(share > _ORDERED * error for share, error in (across, nearer(below, beside)))
