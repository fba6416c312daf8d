"""The frozen result of tuning."""

from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from fastprox._native.threads import serial_blas
from fastprox._numerics.coordinates import AffineMap
from fastprox._numerics.operators import Dense, Diagonal, LowRank
from fastprox._validation import checks, tables


@dataclass(frozen=True, eq=False, repr=False)
class Tuning:
    """A step size and a preconditioner. A chain with a tuning runs on u, where x = centre + A u.

    Results are in x all the same, and so is `start`; the step size is in units of u.

    Parameters
    ----------
    step_size : float, optional
        Used where the sampler's own is None.
    centre : (dim,) array, optional
        The default is the origin.
    scale : number, (dim,) array or (dim, dim) array, optional
        A, or its diagonal. It whitens the target if A A^T is the target's covariance.
    directions, stretch : (dim, rank) and (rank, rank) arrays, optional
        Orthonormal columns Q that make A = diag(scale) (I + Q (stretch - I) Q^T).
    leaps, sweeps : int, optional
        Used where a `Hamiltonian`'s or a `Gibbs`'s own is None.
    guided : bool
        A `Hamiltonian` on a GLM leaps with a cheaper gradient, to four digits and with the nearly quadratic rows
        merged. The accept step decides as the true potential does, so the chain stays exact. A logistic regression's
        `lp`, `energy` and acceptance probabilities are then recorded in single precision.
    subsampled : bool
        A `Hamiltonian` on a tall logistic, probit or Poisson regression moves on a Taylor expansion about the mode,
        and its accept step reads a few random rows. The chain stays exact. It needs a `centre` or a `scale`.
    convex : bool
        False is for a potential that is not. A `Hamiltonian` then takes plain leapfrog steps, so that a
        funnel shows as divergences, and now and then a much longer path, which reaches into heavy tails.
    locally_convex : bool
        With `convex` False, that the potential is convex wherever it has mass. A `Hamiltonian` then moves as on a
        convex one, except that a steep gradient is still a divergence.
    method : str, optional
        The `Sampler.method` that `step_size` suits; other samplers take only the preconditioner.

    Examples
    --------
    >>> Tuning(0.5, centre=[0, 0], scale=[1, 100])
    Tuning(step_size=0.5, diagonal preconditioner)
    """

    step_size: float | None = None
    centre: Any = None
    scale: Any = None
    _: KW_ONLY
    directions: Any = None
    stretch: Any = None
    leaps: int | None = None
    sweeps: int | None = None
    guided: bool = False
    subsampled: bool = False
    convex: bool = True
    locally_convex: bool = False
    method: str | None = None

    def __post_init__(self) -> None:
        checked: dict[str, Any] = {"_labels": {}}
        if self.step_size is not None:
            checked["step_size"] = checks.positive("step_size", self.step_size)
        for name in ("leaps", "sweeps"):
            if getattr(self, name) is not None:
                checked[name] = checks.count(name, getattr(self, name))
        for name in ("centre", "scale", "directions", "stretch"):
            if (value := getattr(self, name)) is not None:
                checked[name] = checks.frozen(checks.finite(name, checks.floats(name, value)))
                labels = tables.row_labels(value) if checked[name].ndim == 2 else checks.names_of(value)
                if labels is not None and name != "stretch":
                    checked["_labels"][name] = labels
        vars(self).update(checked)
        if self.scale is not None and self.scale.ndim < 2:
            checks.require("scale", self.scale, self.scale > 0, "pass positive numbers")
        if (self.directions is None) != (self.stretch is None):
            raise ValueError("directions and stretch go together; pass both or neither.")

    def __repr__(self) -> str:
        step = "None" if self.step_size is None else f"{self.step_size:.3g}"
        counts = "".join(f"{name}={getattr(self, name)}, " for name in ("leaps", "sweeps") if getattr(self, name))
        return f"Tuning(step_size={step}, {counts}{self.kind} preconditioner)"

    @property
    def kind(self) -> str:
        """The preconditioner: "no", "diagonal", "low-rank" or "dense"."""
        if self.directions is not None:
            return "low-rank"
        return "no" if self.scale is None else "dense" if self.scale.ndim == 2 else "diagonal"

    @property
    def whitens(self) -> bool:
        """Whether it has both a centre and a scale, so that the target should be near N(0, I) in u."""
        return self.centre is not None and self.scale is not None

    def suits(self, method: str) -> bool:
        """Whether its step size is for this method."""
        return self.method in (None, method)

    @cached_property
    def _maps(self) -> dict[int, AffineMap]:
        return {}

    def map_for(self, dim: int) -> AffineMap | None:
        """The preconditioner, checked against the target's dimension."""
        if self.centre is None and self.kind == "no":
            return None
        if dim not in self._maps:
            with serial_blas():
                self._maps[dim] = self._checked_map(dim)
        return self._maps[dim]

    def with_map(self, map: AffineMap) -> "Tuning":
        """With this preconditioner in place of its own."""
        matrix = map.matrix
        directions, stretch = (getattr(matrix, name, None) for name in ("directions", "stretch"))  # of a low-rank one
        return replace(self, centre=map.centre, scale=matrix.array, directions=directions, stretch=stretch)

    def _checked_map(self, dim: int) -> AffineMap:
        centre = checks.vector("tuning.centre", 0 if self.centre is None else self.centre, dim)
        if self.kind == "dense":
            _check_invertible("tuning.scale", self.scale, dim)
            return AffineMap(centre, Dense(self.scale))
        scale = checks.vector("tuning.scale", 1 if self.scale is None else self.scale, dim)
        if self.directions is None:
            return AffineMap(centre, Diagonal(scale))
        basis = self.directions
        if basis.ndim != 2 or len(basis) != dim or not np.allclose(basis.T @ basis, np.eye(basis.shape[1])):
            raise ValueError(f"tuning.directions has shape {basis.shape}; pass orthonormal columns of length {dim}.")
        _check_invertible("tuning.stretch", self.stretch, basis.shape[1])
        return AffineMap(centre, LowRank(scale, basis, self.stretch))


UNTUNED = Tuning()


def matched(tuning: Tuning | None, names: tuple[str, ...] | None) -> Tuning | None:
    """With the rows of any labelled array in the order of a target's `names`, or else of the first one's labels."""
    if tuning is None:
        return None
    if not isinstance(tuning, Tuning):
        raise TypeError(f"tuning is a {type(tuning).__name__}; pass a Tuning, such as fit.tuning.")
    labels = getattr(tuning, "_labels", None)
    if not labels:
        return tuning
    arrays = {field: tables.Labelled(rows, getattr(tuning, field)) for field, rows in labels.items()}
    names = names or checks.names_of(*arrays.values())
    ordered = {field: checks.by_name(f"tuning.{field}", array, names).columns for field, array in arrays.items()}
    return replace(tuning, **ordered)


def _check_invertible(name: str, matrix: checks.Array, size: int) -> None:
    if matrix.shape != (size, size):
        raise ValueError(f"{name} has shape {matrix.shape}; pass shape ({size}, {size}).")
    lengths = np.linalg.norm(matrix, axis=1, keepdims=True)
    if not lengths.all() or np.linalg.cond(matrix / lengths, 1) > 1e15:
        raise ValueError(f"{name} is singular; pass an invertible matrix, such as a covariance's Cholesky factor.")
