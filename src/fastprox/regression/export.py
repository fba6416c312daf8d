"""A regression's rows and its prior as groups for ArviZ."""

from typing import Any

import numpy as np

from fastprox._results import Fit
from fastprox._results.export import legal_name, to_dataset
from fastprox._validation.checks import Array, generator
from fastprox.regression import prediction
from fastprox.regression.inputs import check_switch
from fastprox.regression.model import Model
from fastprox.regression.prior_density import log_prior_terms
from fastprox.regression.prior_sampling import prior_draws
from fastprox.regression.provenance import regression_of, sampled_target
from fastprox.regression.target import PRIOR_DRAWS
from fastprox.targets.composite import Composite
from fastprox.targets.target import Target

_MOST_UNASKED = 2**26  # numbers in a table of draws by rows that is made without being asked for


def data_groups(
    fit: Fit,
    log_likelihood: bool | Target | None,
    predictive: bool | None,
    prior: bool | Target,
    log_prior: bool | Target,
) -> dict[str, Any]:
    """Datasets by ArviZ's names for them, for the options of `to_arviz`. A target in one option serves the others."""
    options = {"log_likelihood": log_likelihood, "prior": prior, "log_prior": log_prior}
    given = [(value, name) for name, value in options.items() if isinstance(value, Target)]
    asked = [name for name, value in options.items() if value]
    if not (asked or predictive or fit._state.source.target):
        return {}
    target, argument = given[0] if given else (None, asked[0] if asked else "log_likelihood")
    regression = regression_of(fit, target, argument)
    with_prior = _with_priors(fit, prior, target, "prior")
    with_log_prior = _with_priors(fit, log_prior, target, "log_prior")
    draws = fit._stored("to_arviz()")
    model = regression._model
    groups = {}
    from_prior = None
    can_simulate = isinstance(regression.family, str) or "draw" in regression.family._functions
    if with_log_prior is not None:
        terms = log_prior_terms(model, draws, *_bounds(with_log_prior, model, "log_prior"))
        population = [each for each in regression.variables or () if not each.is_effect]
        groups["log_prior"] = to_dataset(terms, model.names[: model.population], population)
    if with_prior is not None:
        rng = generator(0)
        points = prior_draws(model, PRIOR_DRAWS, rng, _bounds(with_prior, model, "prior"))[None]
        groups["prior"] = to_dataset(points, model.names, regression.variables)
        if predictive or (predictive is None and can_simulate and PRIOR_DRAWS * len(model.data) <= _MOST_UNASKED):
            from_prior = prediction.simulate(model, points, model.data, rng, model.outcome)
    is_formula = regression.variables is not None
    if log_likelihood is None:
        log_likelihood = is_formula and draws[..., 0].size * len(model.data) <= _MOST_UNASKED
    if predictive is None:
        predictive = is_formula and can_simulate and bool(log_likelihood)
    if log_likelihood or predictive or from_prior is not None:
        pointwise = prediction.log_likelihood(model, draws, model.data) if log_likelihood else None
        simulated = prediction.simulate(model, draws, model.data, generator(0), model.outcome) if predictive else None
        groups |= outcome_groups(regression.outcome, model.observed, pointwise, simulated, from_prior)
    return groups


def _with_priors(fit: Fit, option: bool | Target, other: Target | None, argument: str) -> Target | None:
    """The target that was sampled, if `option` asks for it."""
    if isinstance(option, Target):
        return sampled_target(fit, option, argument)
    check_switch(argument, option, "True, or for a loaded fit its target")
    return sampled_target(fit, fit._state.source.target or other, argument) if option else None


def outcome_groups(
    name: str, observed: Array, log_likelihood: Array | None, simulated: Array | None, from_prior: Array | None = None
) -> dict[str, Any]:
    """The groups about rows. The last three arguments are (chain, draw, row), or None to leave them out."""
    import xarray

    name = legal_name(name, {"observation"})
    kept = np.ones(len(observed), bool)
    if log_likelihood is not None:
        # A row that nothing affects carries no information, and ArviZ cannot fit a tail to its constant term.
        kept = log_likelihood.min(axis=(0, 1)) != log_likelihood.max(axis=(0, 1))
    rows = {"observation": np.flatnonzero(kept)}
    observed, simulated, from_prior = _integers_if_whole(observed, simulated, from_prior)
    groups = {"observed_data": xarray.Dataset({name: ("observation", observed[kept])}, rows)}
    tables = {"log_likelihood": log_likelihood, "posterior_predictive": simulated, "prior_predictive": from_prior}
    for key, table in tables.items():
        if table is not None:
            coords = {"chain": np.arange(table.shape[0]), "draw": np.arange(table.shape[1])} | rows
            groups[key] = xarray.Dataset({name: (tuple(coords), table if kept.all() else table[..., kept])}, coords)
    return groups


def _bounds(target: Target, model: Model, argument: str) -> tuple[Array, Array]:
    """Those that cut the laws. What else a `Composite` adds would change the prior by a factor that is not known."""
    lower = target.lower
    upper = target.upper
    if not isinstance(target, Composite):
        return lower, upper
    if target.l1.any():
        raise ValueError(
            f"{argument} cannot include this Composite's l1 penalty; leave it out, or state the penalty as the "
            "regression's own prior, as in priors={'slopes': scipy.stats.laplace(0, 1 / l1)}."
        )
    if target._polyhedron is not None:
        raise ValueError(f"{argument} cannot include this Composite's constraints or fixed coordinates; leave it out.")
    for at in np.flatnonzero(np.isfinite(lower) | np.isfinite(upper)):
        if at in model.priors.centring or model.priors.flat[at]:
            raise ValueError(
                f"{argument} cannot include this Composite's bound on {model.names[at]!r}, whose prior is flat or is "
                "for a centred sum; leave it out, or give that quantity a normal prior by name in priors."
            )
    return lower, upper


def _integers_if_whole(*arrays: Array | None) -> list[Any]:
    """ArviZ tells counts and labels from measurements by their type. Counts that are too large for it stay floats."""
    parts = [part for array in arrays if array is not None for part in np.atleast_2d(array)]
    if not all((part == part.round()).all() for part in parts):
        return list(arrays)
    return [
        array.astype(np.int64) if array is not None and max(array.max(), -array.min()) < 2**63 else array
        for array in arrays
    ]
