"""Checks of the per-row arguments that `GLM` and `Regression` share."""

import itertools
from typing import Any

import numpy as np

from fastprox._validation import checks, tables
from fastprox._validation.checks import Array
from fastprox.regression.families.family import Family, Response, is_count
from fastprox.regression.model import Outcome


def checked_response(family: Family, count: int, y: Array | None, outcome: Outcome, **optional: Any) -> Response:
    """For `count` rows with the outcomes y, or None where those are unknown.

    The `optional` `weights`, `offset`, `trials` and `noise_scale` are each None, a number or a column.
    """
    for name in ("trials", "noise_scale"):
        if optional.get(name) is not None and name not in family.options:
            raise ValueError(f"{name} was given with family={family.name!r}, which has none; leave it out.")
    if optional.get("noise_scale") is not None and family.dispersion_power:
        raise ValueError("noise_scale was given, but this model estimates its noise; leave it out.")
    given = {name: value for name, value in optional.items() if value is not None}
    columns = {name: checks.vector(name, value, count, item="row") for name, value in ({"weights": 1} | given).items()}
    weights = columns["weights"]
    checks.require("weights", weights, weights >= 0, "pass non-negative numbers", item="row")
    if (trials := columns.get("trials")) is not None:
        checks.require("trials", trials, is_count(trials), "pass whole numbers >= 0", item="row")
    if (noise := columns.get("noise_scale")) is not None:
        checks.require("noise_scale", noise, noise > 0, "it must be positive", item="row")
    levels = len(outcome.levels or ()) if family.has_levels else 0
    if y is None:
        return Response(np.full(count, np.nan), levels=levels, **columns)
    response = Response(y, levels=levels, **columns)
    family.check(response, outcome.name)
    return response


def check_switch(name: str, value: Any, meanings: str) -> None:
    """Accept only True, False, 1 and 0, since any text or list would otherwise count as True."""
    if not isinstance(value, int | np.integer | np.bool_) or value not in (0, 1):
        raise ValueError(f"{name} is {value!r:.60}; pass {meanings}.")


def check_same_rows(**arguments: Any) -> None:
    """Rows are matched by position, so refuse pandas indexes that would match them otherwise.

    Indexes with no label in common, as after resetting only one, say nothing about the order.
    """
    indexes = {name: tables.row_labels(value) for name, value in arguments.items()}
    labelled = [(name, index) for name, index in indexes.items() if index is not None]
    for (first, index), (name, other) in itertools.combinations(labelled, 2):
        if len(index) == len(other) and not index.equals(other) and index.isin(other).any():
            raise ValueError(
                f"{name} has {first}'s index in another order, or only part of it, so their rows may not match; "
                f"pass {name}.loc[{first}.index] to match by label, or {name}.to_numpy() by position."
            )
