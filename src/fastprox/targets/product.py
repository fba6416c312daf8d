"""Independent coordinates with a common marginal."""

import numpy as np
from numpy.typing import ArrayLike

from fastprox._native.density import Density
from fastprox._native.linear import Diagonal
from fastprox._validation import checks
from fastprox._validation.checks import Array, Seed
from fastprox.targets._affine import Affine
from fastprox.targets._product import Repeated
from fastprox.targets.base import Factor, Restricted, Separable, Target, check_target
from fastprox.targets.gaussian import Gaussian
from fastprox.targets.marginals import NAMED, Slope, StandardLogistic


class Product(Restricted):
    """Independent coordinates x_i = loc_i + scale_i z_i, with each z_i drawn from `marginal`.

    Parameters
    ----------
    marginal : str or Target
        "logistic", "laplace", "uniform" or "exponential", as in `scipy.stats`, or any target of
        dimension 1.
    dim : int
    loc, scale : number or (dim,) array

    Examples
    --------
    >>> Product("uniform", 2, loc=-1, scale=2).upper
    array([1., 1.])
    """

    marginal: Target
    marginal_name: str | None
    loc: Array
    scale: Array

    def __init__(self, marginal: str | Target, dim: int, *, loc: ArrayLike = 0, scale: ArrayLike = 1) -> None:
        name = checks.choice("marginal", marginal, NAMED) if isinstance(marginal, str) else None
        law = NAMED[name].target if name else check_target(marginal, "marginal")
        if law.dim != 1:
            raise ValueError(f"marginal has dimension {law.dim}; pass a target of dimension 1.")
        dim = checks.count("dim", dim)
        checks.fits_in_memory(f"dim={dim}", 8.0 * dim, "lower dim")
        shift = checks.vector("loc", loc, dim)
        stretch = checks.vector("scale", checks.by_name("scale", scale, checks.names_of(loc)), dim)
        checks.require("scale", stretch, stretch > 0, "pass positive numbers")
        terms = None if law._terms is None else law._terms.placed_at(shift, stretch)
        super().__init__(_Sum(law._smooth, shift, stretch), terms)
        self._set(marginal=law, marginal_name=name, loc=shift, scale=stretch)

    def __repr__(self) -> str:
        return f"Product({self.marginal_name or self.marginal!r}, {self.dim})"

    def as_product(self) -> list[Factor]:
        return [Factor(self.marginal, np.arange(self.dim), self.loc, self.scale)]

    def exact_draws(self, count: int, rng: Seed = None) -> Array | None:
        count = checks.count("count", count)
        if self.marginal_name:
            draws: Array | None = NAMED[self.marginal_name].draw(np.random.default_rng(rng), (count, self.dim))
        else:
            draws = self.marginal.exact_draws(count * self.dim, rng)
        return None if draws is None else self.loc + self.scale * draws.reshape(count, self.dim)

    def _find_mode(self, guess: Array | None = None) -> Array:
        return self.loc + self.scale * (NAMED[self.marginal_name].mode if self.marginal_name else self.marginal._mode)

    def _curvature_at(self, mode: Array) -> Array:
        return self.marginal._spectrum / self.scale**2


class _Sum(Target):
    """The smooth part of a product."""

    parts: Separable

    def __init__(self, marginal: Target, loc: Array, scale: Array) -> None:
        self._set(
            parts=Separable(marginal, loc, scale),
            dim=len(loc),
            _batched=marginal._batched,
            _exact_hessian=isinstance(marginal, StandardLogistic | Slope | Gaussian),
        )

    @property
    def convexity(self) -> float:
        return float(self.parts.marginal.convexity / self.parts.scale.max() ** 2)

    @property
    def smoothness(self) -> float | None:
        bound = self.parts.marginal.smoothness
        return None if bound is None else float(bound / self.parts.scale.min() ** 2)

    @property
    def _constant(self) -> float:
        return self.dim * self.parts.marginal._constant

    def as_gaussian(self) -> Gaussian | None:
        marginal, loc, scale = self.parts
        normal = marginal.as_gaussian()
        return None if normal is None else Gaussian(loc + scale * normal.mean, scale**2 * normal.variances)

    def _compile(self) -> Density:
        marginal, loc, scale = self.parts
        if isinstance(marginal, StandardLogistic | Slope):
            standard = marginal._compile(self.dim)
        else:
            standard = Repeated(marginal._compile(), self.dim)
        return Affine(standard, Diagonal(-loc / scale, 1 / scale)) if loc.any() or (scale != 1).any() else standard

    def _separable(self) -> Separable:
        return self.parts

    def _hessian(self, x: Array) -> Array:
        marginal, loc, scale = self.parts
        return marginal._hessian((x - loc) / scale) / scale**2 if self._exact_hessian else super()._hessian(x)
