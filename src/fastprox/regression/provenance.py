"""Whether a result came from a given regression. Another model's draws would give wrong predictions silently."""

from typing import Any

import numpy as np

from fastprox._results import Fit
from fastprox._results.base import Result
from fastprox._validation.checks import Array
from fastprox._validation.tables import Labelled
from fastprox.regression.model import Model
from fastprox.targets.target import Target, as_points, check_target

# Two log likelihoods agree within these tolerances. Another CPU or order of rows rounds them by far less.
_RELATIVE = 1e-9
_ABSOLUTE = 1e-6
# How far one quantity's prior may move the potential. The defaults of version 0.2.0 differ by under a quarter of it.
_PRIOR_SLACK = 15
NO_ROWS = "This needs the fitted rows, but a fit that was loaded or copied holds none"
ATTACH = "give the fit its rows again with fit = resume(model, fit)"


def regression_of(fit: Fit, given: Target | None, argument: str = "target") -> Any:
    """The `GLM` or `Regression` that was sampled, perhaps under a penalty or bounds. One that is `given` is checked."""
    source = fit._state.source
    target = source.target if given is None else check_target(given, argument)
    if target is None and source.description is not None:
        raise ValueError(f"{NO_ROWS}; pass the model that it came from as {argument}, or {ATTACH}.")
    if target is None or target.model is None:
        raise ValueError(f"This fit holds no GLM or Regression; pass the one that it came from as {argument}.")
    is_own = target.names == fit.names and target.model.is_source_of(fit)
    if not is_own and (difference := source.difference(target)):
        raise ValueError(f"{argument} is not the target that this fit came from: {difference}. Pass that one.")
    return target.model


def sampled_target(fit: Fit, given: Target | None, argument: str = "target") -> Target:
    """The very target that was sampled. Its priors, penalties and bounds must be the fit's, like its likelihood."""
    regression_of(fit, given, argument)
    source = fit._state.source
    target = source.target if given is None else given
    assert target is not None
    if difference := source.difference(target):
        raise ValueError(
            f"{argument} needs the target that this fit came from, but {difference}. Refits need the same priors, and "
            "any Composite that was around the model, and so do exports of the prior; pass that one."
        )
    return target


def checked_draws(target: Target, given: Any) -> Array:
    """The (..., dim) draws of a result that came from this regression, or else an array of them."""
    if not isinstance(given, Result):
        return as_points(target, given, "draws")
    if given.draws is None:
        raise ValueError(f"draws is {given!r:.60}, which stored none; run it again with keep='draws'.")
    draws = as_points(target, _labelled(given, given.draws), "draws")
    assert target.model is not None
    if not target.model.is_source_of(given):
        raise ValueError(
            f"This fit is another model's: its family, rows, terms or weights are not those of {target!r:.200}. Use "
            "the model that was sampled, or build it again from the same table, and pass other rows to that one. "
            "To use the draws regardless, pass fit.draws."
        )
    return draws


def has_likelihood_of(target: Target, model: Model, result: Result, *, has_newer_defaults: bool) -> bool:
    """Whether the result's likelihood is this regression's. Priors, penalties and bounds do not enter a prediction."""
    source = result._state.source
    if source.target is not None and source.target.model is target.model:
        return True
    known = source.fingerprint()
    points = as_points(target, _labelled(result, known.points))
    if "likelihood" in known.marks:
        found = target.marks(points)["likelihood"]
        return np.allclose(found, known.marks["likelihood"], _RELATIVE, _ABSOLUTE, equal_nan=True)
    # An older file has only the potential. That must be this model's, plus any l1 penalty that a `Composite` added.
    inside = np.isfinite(known.values)
    excess = known.values[inside] - target.potential(points[inside])
    slack = _ABSOLUTE + _RELATIVE * abs(known.values[inside]).max(initial=0)
    if has_newer_defaults:
        slack += _PRIOR_SLACK * model.population
    elif model.is_plain and inside.any() and np.isfinite(excess).all():
        from scipy.optimize import nnls

        excess = nnls(abs(points[inside]), excess)[1]
    return bool(np.all(abs(excess) <= slack))


def _labelled(result: Result, points: Array) -> Any:
    """A fit's points are matched to a model's quantities by name. A run has no names."""
    return Labelled(result.names, np.moveaxis(points, -1, 0)) if isinstance(result, Fit) else points
