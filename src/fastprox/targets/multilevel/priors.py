"""The laws that a regression's quantities may have a priori."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fastprox._geometry.operators import Sparse
from fastprox._native.density import Density
from fastprox._validation import checks
from fastprox._validation.checks import Array
from fastprox.targets.multilevel import _joint
from fastprox.targets.multilevel._joint import Kind

# By the name in scipy.stats: the compiled kind, and whether the law begins at its `loc`.
_KINDS = {
    "norm": (Kind.NORMAL, False),
    "t": (Kind.STUDENT, False),
    "cauchy": (Kind.STUDENT, False),
    "laplace": (Kind.LAPLACE, False),
    "halfnorm": (Kind.NORMAL, True),
    "halfcauchy": (Kind.STUDENT, True),
    "expon": (Kind.GAMMA, True),
    "gamma": (Kind.GAMMA, True),
}


class Law(NamedTuple):
    """A law of `scipy.stats`, held without importing it. `shape` is t's df or gamma's a."""

    name: str
    loc: float
    scale: float
    shape: float | None = None

    def __str__(self) -> str:
        shape = "" if self.shape is None else f"{self.shape:.4g}, "
        return f"{self.name}({shape}{self.loc:z.4g}, {self.scale:.4g})"

    @property
    def lower(self) -> float:
        return self.loc if _KINDS[self.name][1] else -math.inf

    def draw(self, count: int, lower: float, rng: np.random.Generator) -> Array:
        """Draws from the law cut at `lower`."""
        from scipy import stats

        law = getattr(stats, self.name)(*[self.shape] * (self.shape is not None), self.loc, self.scale)
        return law.isf(law.sf(lower) * (1 - rng.random(count)))


def check_law(key: str, frozen: Any) -> Law | None:
    """A user's frozen `scipy.stats` law, or None for a flat prior."""
    if frozen is None:
        return None
    name = getattr(getattr(frozen, "dist", None), "name", None)
    if name not in _KINDS:
        found = f"scipy.stats.{name}" if name else f"{frozen!r:.60}"
        raise ValueError(
            f"priors[{key!r}] is {found}; pass None for a flat prior, or a frozen scipy.stats law such as "
            f"norm(0, 1). The laws are {', '.join(_KINDS)}."
        )
    shapes = [frozen.dist.shapes] if frozen.dist.shapes else []
    given = {"loc": 0, "scale": 1} | dict(zip([*shapes, "loc", "scale"], frozen.args, strict=False)) | frozen.kwds
    loc = checks.number(f"the loc of priors[{key!r}]", given["loc"])
    checks.finite(f"the loc of priors[{key!r}]", np.array(loc))
    scale = checks.positive(f"the scale of priors[{key!r}]", given["scale"])
    shape = checks.positive(f"the {shapes[0]} of priors[{key!r}]", given[shapes[0]]) if shapes else None
    return Law(name, loc, scale, shape)


@dataclass(frozen=True, eq=False)
class Priors:
    """One law for each of the population's quantities, which are the first entries of x. None is flat.

    Where `centring[i]` is (start, means), law i applies to x[i] + means . x[start:], such as an intercept at
    centred predictors.
    """

    laws: tuple[Law | None, ...]
    centring: dict[int, tuple[int, Array]] = field(default_factory=dict)

    @cached_property
    def lower(self) -> Array:
        """Where each law begins."""
        return np.array([-np.inf if law is None else law.lower for law in self.laws], float)

    @cached_property
    def flat(self) -> checks.Mask:
        return np.array([law is None for law in self.laws], bool)

    @cached_property
    def _proper(self) -> list[Law]:
        return [law for law in self.laws if law is not None]

    @cached_property
    def _kinds(self) -> Any:
        return np.array([_KINDS[law.name][0] for law in self._proper], np.intp)

    @cached_property
    def _shapes(self) -> Array:
        return np.array([law.shape or 1.0 for law in self._proper], float)

    @property
    def are_normal(self) -> bool:
        return all(law.name == "norm" for law in self._proper)

    @property
    def are_log_concave(self) -> bool:
        return bool(((self._kinds != Kind.STUDENT) & (self._shapes >= 1)).all())

    @cached_property
    def standardiser(self) -> tuple[Sparse, Array]:
        """F and f, such that each entry of F x + f has the standard form of one of the proper laws."""
        from scipy.sparse import csr_array

        columns = np.flatnonzero(~self.flat)
        rows, entries = np.arange(len(columns)), np.ones(len(columns))
        for index, (start, means) in self.centring.items():
            rows = np.append(rows, np.full(len(means), np.count_nonzero(~self.flat[:index])))
            columns = np.append(columns, start + np.arange(len(means)))
            entries = np.append(entries, means)
        loc, scale = np.reshape([law[1:3] for law in self._proper], (-1, 2)).T
        return Sparse(csr_array((entries / scale[rows], (rows, columns)), (len(loc), len(self.laws)))), -loc / scale

    def standardised(self, x: Array) -> Array:
        matrix, shift = self.standardiser
        return matrix.array @ x[: len(self.laws)] + shift

    def stiffness(self, z: Array) -> Array:
        """For each standard law, the precision of a normal one that is centred alike and pulls about as hard at z."""
        kinds, shapes = self._kinds, self._shapes
        others = np.where(kinds == Kind.LAPLACE, (z**2 + 0.5) ** -0.5, 1 / shapes)
        return np.where(kinds == Kind.STUDENT, (shapes + 1) / (shapes + z**2), others)

    def compile(self, dim: int, rounded: bool = False) -> Density:
        """With `rounded`, a Laplace law's |z| becomes sqrt(z^2 + 1/2), which has the same tails and no kink."""
        matrix, shift = self.standardiser
        kinds = np.where(rounded & (self._kinds == Kind.LAPLACE), Kind.ROUNDED_LAPLACE, self._kinds)
        return _joint.Priors(dim, matrix.compile(shift), kinds, self._shapes)
