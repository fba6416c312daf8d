"""Which target and which call a result came from."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastprox._validation.checks import Array
from fastprox.targets import Target
from fastprox.targets.prepared import Prepared

PROBES = 8  # points at which V is saved; they fill one vector, so they cost one evaluation
# Another CPU rounds V differently. A log density that differs by less than this is the same law.
_ABSOLUTE = 1e-7
_RELATIVE = 1e-11


class Fingerprint(NamedTuple):
    """A target's potential at a few points, its box, and its `marks` at those points."""

    points: Array
    values: Array
    lower: Array
    upper: Array
    marks: dict[str, Array]


@dataclass(eq=False)
class Source:
    """The target and the call that a result came from.

    V is evaluated for a fingerprint only when the result is saved, pickled or resumed on another target object. A
    pickle holds that fingerprint and the target's `description` in place of the target.

    Attributes
    ----------
    points : (probe, dim) array
        Where chains have been, so that a user's function is defined there.
    coordinates : dict of arrays
        The `arrays` of the `Prepared` that the chains ran on.
    call : dict or None
        The call whose checkpoint this is.
    caption, fit_class
        The target's, which a file keeps.
    saved_description : dict or None
        The `description` of a target that is gone.
    supplement : object
        What the user passed to `load` beside the file. It may be code, so no file or pickle keeps it.
    """

    target: Target | None
    points: Array
    chains: int
    coordinates: Mapping[str, NDArray]
    call: dict[str, Any] | None = None
    taken: Fingerprint | None = None
    caption: str | None = None
    fit_class: str = "Fit"
    saved_description: dict[str, Any] | None = None
    supplement: Any = None

    @classmethod
    def of(cls, prepared: Prepared, points: Array, chains: int) -> "Source":
        return cls(prepared.target, points, chains, prepared.arrays)

    def __post_init__(self) -> None:
        if self.target is not None:
            self.caption = self.target.caption
            self.fit_class = (self.target.model or self.target).fit_class

    def __getstate__(self) -> dict[str, Any]:
        kept = {"taken": self.fingerprint(), "saved_description": self.description}
        return vars(self) | kept | {"target": None, "supplement": None}

    @property
    def description(self) -> dict[str, Any] | None:
        return self.saved_description if self.target is None else (self.target.model or self.target).description

    def fingerprint(self) -> Fingerprint:
        if self.taken is None:
            assert self.target is not None
            points = self.points
            lower = self.target.lower
            upper = self.target.upper
            if len(points) > 1 and (points == points[0]).all():  # at their common mode, many targets agree
                shifts = 0.01 * np.sin(np.arange(points.size)).reshape(points.shape)
                points = np.clip(points + shifts * (1 + abs(points)), lower, upper)
            values = self._potential(self.target, points)
            self.taken = Fingerprint(points, values, lower, upper, self.target.marks(points))
        return self.taken

    def difference(self, target: Target, *, up_to_constant: bool = False) -> str | None:
        """How `target` differs from the one that was sampled, if it does. `up_to_constant` compares only their laws."""
        if target is self.target:
            return None
        known = self.fingerprint()
        if target.dim != len(known.lower):
            return f"its dimension is {target.dim}, not {len(known.lower)}"
        if not np.allclose([target.lower, target.upper], [known.lower, known.upper], rtol=_RELATIVE, atol=0):
            return "its lower and upper bounds differ"
        values = self._potential(target, known.points)
        slack = _ABSOLUTE + _RELATIVE * abs(target.form.smooth.constant)
        if up_to_constant and np.isfinite(offset := values[0] - known.values[0]):
            values -= offset
            slack += _RELATIVE * abs(offset)
        differs = ~np.isclose(values, known.values, rtol=_RELATIVE, atol=slack, equal_nan=True)
        if "rows" in known.marks and not target.form.smooth.is_callback:
            # The rows are compared themselves. Version 0.2.0 counted points as inside them that are not.
            differs &= ~np.isposinf(values)
        if difference := target.mismatch(known.marks, bool(differs.any())):
            return difference
        if differs.any():
            return f"its potential at a probe point is {values[differs][0]:.12g}, not {known.values[differs][0]:.12g}"
        return None

    def _potential(self, target: Target, points: Array) -> Array:
        # A function that takes all chains at once gets the shape that it has seen.
        rows = max(self.chains, len(points)) if target.form.smooth.batched else len(points)
        with np.errstate(all="ignore"):
            return target.potential(np.resize(points, (rows, target.dim)))[: len(points)].copy()
