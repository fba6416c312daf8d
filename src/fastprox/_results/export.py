"""Draws in the form that ArviZ reads."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastprox._validation.draws import as_draws, as_named_draws
from fastprox._version import __version__

if TYPE_CHECKING:
    import xarray


def to_datatree(
    draws: ArrayLike,
    names: Iterable[object],
    *,
    sample_stats: Mapping[str, ArrayLike],
    log_likelihood: ArrayLike | None = None,
    observed: ArrayLike | None = None,
    attributes: Mapping[str, object],
) -> xarray.DataTree:
    """Copy draws into a DataTree with ArviZ's groups.

    Parameters
    ----------
    draws : array_like, shape (chain, draw, dim)
        Becomes ``posterior["x"]``.
    names : sequence of str
        Distinct labels for its dimension ``coordinate``. Unlike a variable's name, a label may
        hold any character.
    sample_stats : dict of array_like, each of shape (chain, draw)
        Such as ``lp`` and ``acceptance_rate``.
    log_likelihood : array_like, shape (chain, draw, observation), optional
        Becomes ``log_likelihood["y"]``, which ``arviz.loo`` needs.
    observed : array_like, shape (observation,), optional
        Becomes ``observed_data["y"]``.
    attributes : dict
        Facts about the run, set on the root and the posterior. Values other than strings and
        numbers are written as JSON, since netCDF cannot hold them.

    Returns
    -------
    xarray.DataTree

    Examples
    --------
    >>> import numpy as np
    >>> from fastprox._results.export import to_datatree
    >>> tree = to_datatree(np.zeros((4, 10, 2)), ["a", "b"], sample_stats={}, attributes={})
    >>> tree["posterior"]["x"].sel(coordinate="b").shape
    (4, 10)
    """
    import xarray

    array, labels = as_named_draws(draws, names)
    facts: dict[str, object] = {"inference_library": "fastprox", "inference_library_version": __version__}
    facts |= {key: _storable(value) for key, value in attributes.items()}
    indices = {"chain": np.arange(array.shape[0]), "draw": np.arange(array.shape[1])}

    def group(variables: Mapping[str, NDArray], **further: ArrayLike) -> xarray.Dataset:
        coords = {**indices, **further}
        return xarray.Dataset({key: (tuple(coords), values) for key, values in variables.items()}, coords)

    posterior = group({"x": array.astype(np.float64, order="C")}, coordinate=list(labels))
    groups = {"/": xarray.Dataset(attrs=facts), "posterior": posterior.assign_attrs(facts)}
    if sample_stats:
        groups["sample_stats"] = group(
            {key: _per_draw(values, f"sample_stats[{key!r}]", array) for key, values in sample_stats.items()}
        )
    if log_likelihood is not None:
        pointwise = _per_draw(log_likelihood, "log_likelihood", array, "observation")
        groups["log_likelihood"] = group({"y": pointwise}, observation=np.arange(pointwise.shape[2]))
    if observed is not None:
        y = np.array(observed)
        rows = y.size if log_likelihood is None else pointwise.shape[2]
        if y.shape != (rows,):
            raise ValueError(f"observed has shape {y.shape}; pass one value per observation, shape ({rows},).")
        groups["observed_data"] = xarray.Dataset({"y": ("observation", y)}, {"observation": np.arange(rows)})
    return xarray.DataTree.from_dict(groups)


def _per_draw(values: ArrayLike, argument: str, draws: NDArray, *further: str) -> NDArray:
    array = as_draws(values, argument)
    if array.shape[:2] != draws.shape[:2] or array.ndim != 2 + len(further):
        wanted = ", ".join(map(str, (*draws.shape[:2], *further)))
        raise ValueError(f"{argument} has shape {array.shape}; pass shape ({wanted}), to match draws.")
    return array.copy()


def _storable(value: object) -> object:
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, str | float) or (type(value) is int and abs(value) < 2**63):
        return value
    return json.dumps(value, default=str)
