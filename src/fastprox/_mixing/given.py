"""The draws that a user gives as a reference: independent points, or a fit from which nearly such ones are taken."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastprox._diagnostics.effective_size import ess
from fastprox._mixing.discriminant import FEWEST_GIVEN
from fastprox._results import Fit
from fastprox._validation import checks, tables
from fastprox._validation.checks import Array
from fastprox.targets import Target

# Kept draws are this many autocorrelation times apart, which leaves an autoregression a correlation of 0.05.
_SPACING = 1.5
_CORRELATED = 6.0  # successive draws count as correlated once that shows at this many standard errors


class GivenDraws(NamedTuple):
    """The user's reference, whether it may be taken as `independent`, and a `note` that says so."""

    draws: Array
    independent: bool
    note: str


def checked_reference(
    reference: ArrayLike | Fit, dim: int, labels: tuple[str, ...] | None, target: Target | None
) -> GivenDraws:
    draws = reference_points(reference, labels, target)
    if draws.shape[1] != dim or len(draws) < FEWEST_GIVEN:
        raise ValueError(f"reference has shape {draws.shape}; pass at least {FEWEST_GIVEN} rows of length {dim}.")
    if isinstance(reference, Fit):
        note = (
            f"The reference is {len(draws):,} of your fit's draws, far enough apart to be nearly independent, so "
            "nothing is certified. A fit with a larger ess= gives more."
        )
        return GivenDraws(draws, False, note)
    if _has_correlated_rows(draws):
        note = (
            "Successive rows of your reference are correlated, so nothing is certified. Pass independent draws, "
            "such as the last state of each of many chains, or else the Fit itself."
        )
        return GivenDraws(draws, False, note)
    return GivenDraws(draws, True, "Everything rests on your reference being independent draws from the target.")


def reference_points(reference: ArrayLike | Fit, labels: tuple[str, ...] | None, target: Target | None) -> Array:
    """(count, dim) draws, in the order of the target's columns or the `labels`."""
    if isinstance(reference, Fit):
        return _spaced_draws(reference, labels, target)
    return as_independent_points("reference", checks.by_name("reference", reference, labels))


def as_independent_points(name: str, points: ArrayLike) -> np.ndarray:
    """Check a sample of independent draws, and give it shape (count, dim)."""
    array = checks.finite(name, checks.floats(name, points, copy=False))
    if array.ndim not in (1, 2) or array.size == 0:
        raise ValueError(
            f"{name} has shape {array.shape}; pass independent draws of shape (count, dim). "
            "From an array of shape (chain, draw, dim), take one draw of each chain: draws[:, -1]."
        )
    return array.reshape(len(array), -1)


def _has_correlated_rows(draws: Array) -> bool:
    # Signs about the median have no tails, so that their correlation has the same error under any law.
    signs = draws > np.median(draws, axis=0)
    agreements = (signs[1:] == signs[:-1])[:, signs.any(axis=0)]
    excess = agreements.mean(axis=1) - 0.5 if agreements.size else np.zeros(1)
    return bool(abs(excess.mean()) > _CORRELATED * excess.std() / math.sqrt(len(excess)) + 1 / len(draws))


def _spaced_draws(fit: Fit, labels: tuple[str, ...] | None, target: Target | None) -> Array:
    if target is not None and (difference := fit._state.source.difference(target, up_to_constant=True)):
        raise ValueError(
            f"reference is a fit of another target than this one: {difference}. Pass reference=sample(target)."
        )
    if fit.biased:
        raise ValueError(
            f"reference is a fit by {fit.sampler}, which is biased, so its draws are not from the target. Sample "
            "again with the default sampler."
        )
    if fit.draws is None:
        raise ValueError("reference is a fit that kept only moments; sample again with keep='draws'.")
    if not fit.converged:
        raise ValueError(
            f"reference is a fit that has not converged: {fit._state.shortfall}. Sample again without draws=, which "
            "goes on until it has."
        )
    chains, length, dim = fit.draws.shape
    # Hamiltonian draws may alternate about the mean, which hides how slowly their distance from it changes.
    sizes = np.append(ess(fit.draws), ess(abs(fit.draws - fit.mean)))
    spacing = math.ceil(_SPACING * chains * length / np.nanmin(sizes, initial=chains * length))
    draws = fit.draws[:, ::-spacing].reshape(-1, dim)
    if labels is None or target is not None:  # the same target has the same order, whatever its names
        return draws
    return checks.floats("reference", checks.by_name("reference", tables.Labelled(fit.names, draws.T), labels))
