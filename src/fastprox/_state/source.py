"""Which target and which call a result came from."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastprox._prepare.prepared import Prepared
from fastprox._validation.checks import Array
from fastprox.targets import Target

PROBES = 8  # one vector group, so they cost one evaluation
# Another CPU rounds V differently. A log density that differs by less than this is the same law.
_ABSOLUTE, _RELATIVE = 1e-7, 1e-11
_SAME_ROWS = 1e-9  # another LAPACK rounds the basis of a null space differently


class Fingerprint(NamedTuple):
    """A target's potential at a few points, its box, the signature of any constraints, and any log likelihood."""

    points: Array
    values: Array
    lower: Array
    upper: Array
    constraints: Array | None = None
    likelihood: Array | None = None


@dataclass(eq=False)
class Source:
    """It probes its target only when it is saved, pickled or compared with another, and a pickle leaves it out.

    Attributes
    ----------
    points : (probe, dim) array
        Where chains have been, so that a user's function is defined there.
    coordinates : dict of arrays
        The `arrays` of the `Prepared` that the chains ran on.
    call : dict or None
        The call whose checkpoint this is.
    success : str or None
        A sentence that says which of a regression's two labels is the success.
    is_adrift : bool
        The chains are in coordinates that were not saved and are not the target's, so they cannot take a step.
    """

    target: Target | None
    points: Array
    chains: int
    coordinates: Mapping[str, NDArray]
    call: dict[str, Any] | None = None
    taken: Fingerprint | None = None
    success: str | None = None
    is_adrift: bool = False

    @classmethod
    def of(cls, prepared: Prepared, points: Array, chains: int) -> "Source":
        return cls(prepared.target, points, chains, prepared.arrays)

    def __post_init__(self) -> None:
        if self.target is not None and self.target.model is not None:
            self.success = self.target.model.success_text

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"taken": self.fingerprint(), "target": None}

    def fingerprint(self) -> Fingerprint:
        if self.taken is None:
            assert self.target is not None
            points, lower, upper = self.points, self.target.lower, self.target.upper
            if len(points) > 1 and (points == points[0]).all():  # at their common mode, many targets agree
                shifts = 0.01 * np.sin(np.arange(points.size)).reshape(points.shape)
                points = np.clip(points + shifts * (1 + abs(points)), lower, upper)
            values = self._potential(self.target, points)
            likelihood = None if self.target.model is None else self.target.model.total_log_likelihood(points)
            constraints = self.target.constraint_signature()
            self.taken = Fingerprint(points, values, lower, upper, constraints, likelihood)
        return self.taken

    def difference(self, target: Target) -> str | None:
        """How `target` differs from the one that was sampled, if it does."""
        if target is self.target:
            return None
        known = self.fingerprint()
        if target.dim != len(known.lower):
            return f"its dimension is {target.dim}, not {len(known.lower)}"
        if not np.allclose([target.lower, target.upper], [known.lower, known.upper], rtol=_RELATIVE, atol=0):
            return "its lower and upper bounds differ"
        ours, theirs = (
            np.empty(0) if rows is None else rows for rows in (known.constraints, target.constraint_signature())
        )
        if ours.shape != theirs.shape or not np.allclose(ours, theirs, rtol=_SAME_ROWS, atol=0):
            return (
                "its constraints differ, or are written differently (a file of version 0.2.0 cannot be resumed on a "
                "very thin set, or where huge bounds made it inexact)"
            )
        values, slack = self._potential(target, known.points), _ABSOLUTE + _RELATIVE * abs(target.form.smooth.constant)
        same = np.isclose(values, known.values, rtol=_RELATIVE, atol=slack, equal_nan=True)
        if same.all():
            return None
        if known.likelihood is None and target.model is not None and target.model.older_files_refusal:
            raise ValueError(target.model.older_files_refusal)
        return f"its potential at a probe point is {values[~same][0]:.12g}, not {known.values[~same][0]:.12g}"

    def _potential(self, target: Target, points: Array) -> Array:
        rows = (
            max(self.chains, len(points)) if target.form.smooth.batched else len(points)
        )  # the shape that it has seen
        with np.errstate(all="ignore"):
            return target.potential(np.resize(points, (rows, target.dim)))[: len(points)].copy()
