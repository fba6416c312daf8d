"""All that the core asks of a target that is a model of data."""

from typing import Any, Protocol

import numpy as np

from fastprox._validation.checks import Array


class DataModel(Protocol):
    """A target's `model`. Files record a little about it, and a `Fit` hands it every question about the data.

    Draws have shape (chain, draw, dim).
    """

    @property
    def success_text(self) -> str | None:
        """A sentence for summaries that says which of two labels is the success."""

    @property
    def older_files_refusal(self) -> str | None:
        """Why a file without a log likelihood may have another potential, and so cannot be resumed."""

    def total_log_likelihood(self, points: Array) -> Array:
        """At each of (points, dim) points. A file keeps a few values, by which the model knows it again."""

    def is_source_of(self, result: Any) -> bool:
        """Whether this `Fit` or `Run` has the model's likelihood."""

    def cross_validate(self, draws: Array, threads: int | None) -> Any: ...

    def predictive_figure(self, draws: Array, rng: np.random.Generator) -> Any: ...

    def arviz_groups(self, draws: Array, log_likelihood: bool | None, predictive: bool | None) -> dict[str, Any]:
        """xarray Datasets by ArviZ's names for them. None leaves it to the model whether to add that group."""
