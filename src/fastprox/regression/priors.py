"""The laws that a regression's quantities may have a priori."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastprox._native.density import Density
from fastprox._numerics.operators import Dense, Operator, Sparse
from fastprox._validation import checks
from fastprox._validation.checks import Array
from fastprox.regression import _joint
from fastprox.regression._joint import Kind

# By the name in scipy.stats: the compiled kind, and whether the law begins at its `loc`. A beta law also ends, one
# `scale` later.
_KINDS = {
    "norm": (Kind.NORMAL, False),
    "t": (Kind.STUDENT, False),
    "cauchy": (Kind.STUDENT, False),
    "laplace": (Kind.LAPLACE, False),
    "halfnorm": (Kind.NORMAL, True),
    "halfcauchy": (Kind.STUDENT, True),
    "expon": (Kind.GAMMA, True),
    "gamma": (Kind.GAMMA, True),
    "lognorm": (Kind.LOGNORMAL, True),
    "invgamma": (Kind.INVERSE_GAMMA, True),
    "uniform": (Kind.BETA, True),
    "beta": (Kind.BETA, True),
}
# A distance from a bound is known to a few percent once it is this share of the bound's size.
_RESOLVED = 1e-14
_NARROWEST = 1e-11  # of a range, beside its ends' size: those distances are then a thousandth of it
_MOST_DENSE = 8  # with up to this many quantities, a dense product costs no more than a sparse one


class Law(NamedTuple):
    """A law of `scipy.stats`, held without importing it. Its shapes are in SciPy's order."""

    name: str
    loc: float
    scale: float
    shape: float | None = None
    second_shape: float | None = None

    def __str__(self) -> str:
        numbers = ", ".join(f"{number:z.4g}" for number in (*self.shapes, self.loc, self.scale))
        return f"{self.name}({numbers})"

    @property
    def shapes(self) -> list[float]:
        return [shape for shape in (self.shape, self.second_shape) if shape is not None]

    @property
    def kind(self) -> Kind:
        return _KINDS[self.name][0]

    @property
    def lower(self) -> float:
        return self.loc if _KINDS[self.name][1] else -math.inf

    @property
    def upper(self) -> float:
        return self.loc + self.scale if self.kind == Kind.BETA else math.inf

    @property
    def has_heavy_tail(self) -> bool:
        """Its density falls only as a power."""
        return self.kind in (Kind.STUDENT, Kind.INVERSE_GAMMA)

    @property
    def shuns_lower(self) -> bool:
        """Towards its lower end, its density falls faster than any power."""
        return self.kind in (Kind.LOGNORMAL, Kind.INVERSE_GAMMA)

    @property
    def is_log_concave(self) -> bool:
        return not (self.has_heavy_tail or self.shuns_lower) and min(self.shapes, default=1) >= 1

    @property
    def bulk(self) -> tuple[float, float]:
        """Roughly where its mass lies, and how widely. Unlike moments, these exist for every law."""
        a = self.shape or 1.0
        b = self.second_shape or 1.0
        centre, spread = {
            Kind.GAMMA: (max(a - 1, 0), max(a, 1) ** 0.5),
            Kind.LOGNORMAL: (1, a),
            Kind.INVERSE_GAMMA: (1 / (a + 1), (a + 1) ** -1.5),
            Kind.BETA: (a / (a + b), (a * b / (a + b + 1)) ** 0.5 / (a + b)),
        }.get(self.kind, (0, 1))
        return self.loc + self.scale * centre, self.scale * spread

    @property
    def frozen(self) -> Any:
        from scipy import stats

        return getattr(stats, self.name)(*self.shapes, self.loc, self.scale)

    def log_density(self, x: Array, lower: float, upper: float) -> Array:
        """Of the law cut to the range from `lower` to `upper`."""
        law = self.frozen
        # The mass is a difference of two tails, taken on the side where they are small.
        outer, inner = law.logcdf([upper, lower]) if law.cdf(upper) < 0.5 else law.logsf([lower, upper])
        return law.logpdf(x) - outer - np.log(-np.expm1(inner - outer))

    def draw(self, count: int, lower: float, upper: float, rng: np.random.Generator) -> Array:
        """Draws from the law cut to the range from `lower` to `upper`."""
        from scipy import stats

        if self.name == "norm" and (lower, upper) != (-math.inf, math.inf):  # its tails underflow from 38 sds on
            ends = (np.array([lower, upper]) - self.loc) / self.scale
            return stats.truncnorm.rvs(*ends, self.loc, self.scale, count, random_state=rng)
        law = self.frozen
        if law.cdf(upper) < 0.5:  # there the survival function is too near one
            return law.ppf(rng.uniform(law.cdf(lower), law.cdf(upper), count))
        beyond = law.sf(upper)
        return law.isf(beyond + (law.sf(lower) - beyond) * (1 - rng.random(count)))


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
    shapes = frozen.dist.shapes.split(", ") if frozen.dist.shapes else []
    given = {"loc": 0, "scale": 1} | dict(zip([*shapes, "loc", "scale"], frozen.args, strict=False)) | frozen.kwds
    loc = checks.number(f"the loc of priors[{key!r}]", given["loc"])
    checks.finite(f"the loc of priors[{key!r}]", np.array(loc))
    scale = checks.positive(f"the scale of priors[{key!r}]", given["scale"])
    if _KINDS[name][0] == Kind.BETA and scale < _NARROWEST * abs(loc):
        raise ValueError(
            f"priors[{key!r}] has a range of {scale:g}, which float64 cannot resolve at {loc:g}; pass a wider one. To "
            "fix a coefficient, write its term as an offset."
        )
    return Law(name, loc, scale, *(checks.positive(f"the {each} of priors[{key!r}]", given[each]) for each in shapes))


class Addition(NamedTuple):
    """The sum of some entries of x, each times its factor."""

    places: NDArray[np.intp]
    factors: Array


@dataclass(frozen=True, eq=False)
class Priors:
    """One law for each of the population's quantities, which are the first entries of x. None is flat.

    Attributes
    ----------
    centring : dict
        Law i applies to x[i] plus `centring[i]`, such as an intercept at centred predictors. An entry reads only
        quantities that have no entry, or an earlier one.
    effect_centring : dict
        The same for sds, whose places stand for their effects: law i applies to the sd of that sum of effects, and
        the law of correlations to those of the sums. Only `Model.centred` gives them these meanings.
    correlation_shape : float
        That of the LKJ law of each set of correlations.
    """

    laws: tuple[Law | None, ...]
    centring: dict[int, Addition] = field(default_factory=dict)
    effect_centring: dict[int, Addition] = field(default_factory=dict)
    correlation_shape: float = 1.0

    @cached_property
    def lower(self) -> Array:
        """Where each law begins."""
        return np.array([-np.inf if law is None else law.lower for law in self.laws], float)

    @cached_property
    def upper(self) -> Array:
        return np.array([np.inf if law is None else law.upper for law in self.laws], float)

    @cached_property
    def bulk(self) -> tuple[Array, Array]:
        """Each law's `Law.bulk`, or zero and one for a flat prior."""
        centres, spreads = np.reshape([(0.0, 1.0) if law is None else law.bulk for law in self.laws], (-1, 2)).T
        return centres, spreads

    @cached_property
    def flat(self) -> checks.Mask:
        return np.array([law is None for law in self.laws], bool)

    @cached_property
    def _proper(self) -> list[Law]:
        return [law for law in self.laws if law is not None]

    @cached_property
    def _kinds(self) -> Any:
        return np.array([law.kind for law in self._proper], np.intp)

    @cached_property
    def _shapes(self) -> Array:
        """For each proper law, the fields of `_joint.Shapes`."""
        rows = []
        for law in self._proper:
            near_zero = _RESOLVED * abs(law.loc) / law.scale
            rows.append((law.shape or 1.0, law.second_shape or 1.0, near_zero, near_zero + _RESOLVED))
        return np.array(rows, float).reshape(-1, 4)

    @property
    def are_normal(self) -> bool:
        return all(law.name == "norm" for law in self._proper)

    @property
    def are_log_concave(self) -> bool:
        return all(law.is_log_concave for law in self._proper)

    @cached_property
    def standardiser(self) -> tuple[Operator, Array]:
        """F and f, such that each entry of F x + f has the standard form of one of the proper laws."""
        proper = np.flatnonzero(~self.flat)
        additions = self.centring.values()
        centred_rows = np.repeat(np.searchsorted(proper, list(self.centring)), [len(each.places) for each in additions])
        rows = np.append(np.arange(len(proper)), centred_rows)
        columns = np.concatenate([proper, *(each.places for each in additions)])
        entries = np.concatenate([np.ones(len(proper)), *(each.factors for each in additions)])
        loc, scale = np.reshape([law[1:3] for law in self._proper], (-1, 2)).T
        shape = len(loc), len(self.laws)
        if len(self.laws) <= _MOST_DENSE:
            matrix = np.zeros(shape)
            matrix[rows, columns] = entries / scale[rows]
            return Dense(matrix), -loc / scale
        from scipy.sparse import csr_array

        return Sparse(csr_array((entries / scale[rows], (rows, columns)), shape)), -loc / scale

    @cached_property
    def cancellation(self) -> float:
        """The largest term of a centred sum, in its prior's scales, where each quantity is one scale of its own.

        It is about how many times narrower the posterior is than its marginals. An intercept alone does not count.
        """
        if len(self.centring) < 2:
            return 0.0
        scales = np.array([0 if law is None else law.scale for law in self.laws])
        return max(abs(factors * scales[places]).max() / scales[at] for at, (places, factors) in self.centring.items())

    def uncentred(self, values: Array) -> Array:
        """The first entries of x, along the first axis, at which the quantities that have the laws have `values`."""
        x = values.copy()
        for at, (places, factors) in self.centring.items():
            x[at] -= factors @ x[places]
        return x

    def effect_shift(self, sds: range) -> Array:
        """The (q, q) matrix from a level's effects to the sums of them that have the priors of these sds."""
        shift = np.eye(len(sds))
        for row, at in enumerate(sds):
            if addition := self.effect_centring.get(at):
                shift[row, addition.places - sds.start] = addition.factors
        return shift

    def centred(self, x: Array) -> Array:
        """The values of the quantities that have the laws, at points x whose first axis is their entries."""
        values = x[: len(self.laws)].copy()
        for at, (places, factors) in self.centring.items():
            values[at] += factors @ x[places]
        return values

    def standardised(self, x: Array) -> Array:
        matrix, shift = self.standardiser
        return matrix.array @ x[: len(self.laws)] + shift

    def stiffness(self, z: Array) -> Array:
        """For each standard law, the precision of a normal one that is centred alike and pulls about as hard at z."""
        kinds = self._kinds
        shapes = self._shapes[:, 0]
        others = np.where(kinds == int(Kind.LAPLACE), (z**2 + 0.5) ** -0.5, 1 / shapes)
        return np.where(kinds == int(Kind.STUDENT), (shapes + 1) / (shapes + z**2), others)

    def compile(self, dim: int, rounded: bool = False) -> Density:
        """With `rounded`, a Laplace law's |z| becomes sqrt(z^2 + 1/2), which has the same tails and no kink."""
        matrix, shift = self.standardiser
        kinds = self._kinds
        if rounded:
            kinds = np.where(kinds == int(Kind.LAPLACE), int(Kind.ROUNDED_LAPLACE), kinds)
        return _joint.Priors(dim, matrix.compile(shift), kinds, self._shapes)
