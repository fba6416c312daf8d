"""All that the core asks of a target that is a model of data."""

from typing import Any, Protocol

import numpy as np

from fastprox._validation.checks import Array


class DataModel(Protocol):
    """A target's `model`. A `Fit` hands it every question about the data.

    Draws have shape (chain, draw, dim).
    """

    def is_source_of(self, result: Any) -> bool:
        """Whether this `Fit` or `Run` has the model's likelihood."""

    def cross_validate(self, draws: Array, threads: int | None) -> Any: ...

    def predictive_figure(self, draws: Array, rng: np.random.Generator) -> Any: ...

    def arviz_groups(self, draws: Array, log_likelihood: bool | None, predictive: bool | None) -> dict[str, Any]:
        """xarray Datasets by ArviZ's names for them. None leaves it to the model whether to add that group."""
