"""Independent coordinates with a common marginal."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastprox._form._affine import Affine
from fastprox._form.form import NormalForm
from fastprox._form.quadratic import NormalPotential, Quadratic
from fastprox._form.smooth import Separable, Smooth, Wrapper
from fastprox._native.density import Density
from fastprox._numerics.operators import Diagonal, Operator
from fastprox._prepare import geometry
from fastprox._prepare.search import first_point
from fastprox._validation import checks
from fastprox._validation.checks import Array, Seed
from fastprox.targets._product import Logistic, Repeated
from fastprox.targets.composite import Composite
from fastprox.targets.target import Factor, NoExactDraws, Target, check_target


class _StandardLogistic(Smooth):
    smoothness = 0.5
    has_hessian = True

    def __init__(self, dim: int) -> None:
        self.dim = dim

    def compile(self) -> Density:
        return Logistic(self.dim)

    def hessian(self, x: Array) -> Operator:
        decay = np.exp(-abs(x))
        return Diagonal(2 * decay / (1 + decay) ** 2)


def _linear(slope: float) -> Target:
    return Target(NormalForm(Quadratic(np.zeros(1), Diagonal(np.zeros(1)), np.full(1, slope))))


class _Named(NamedTuple):
    """A marginal, standardised as in `scipy.stats`. Its target is made on first use, since that loads SciPy."""

    target: Callable[[], Target]
    mode: float
    draw: Callable[..., Array]


_NAMED = {
    "logistic": _Named(cache(lambda: Target(NormalForm(_StandardLogistic(1)))), 0.0, np.random.Generator.logistic),
    "laplace": _Named(cache(lambda: Composite(_linear(0.0), l1=1)), 0.0, np.random.Generator.laplace),
    "uniform": _Named(cache(lambda: Composite(_linear(0.0), lower=0, upper=1)), 0.5, np.random.Generator.random),
    "exponential": _Named(cache(lambda: Composite(_linear(1.0), lower=0)), 0.0, np.random.Generator.exponential),
}


class Product(Target):
    """Independent coordinates x_i = loc_i + scale_i z_i, with each z_i drawn from `marginal`.

    Parameters
    ----------
    marginal : str or Target
        "logistic", "laplace", "uniform" or "exponential", as in `scipy.stats`, or any target of
        dimension 1.
    dim : int
    loc, scale : number or (dim,) array
        Their labels, if they have any, become `names`.

    Attributes
    ----------
    marginal : Target
        Of dimension 1, also where it was given by name.
    loc, scale : (dim,) arrays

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
        name = checks.choice("marginal", marginal, _NAMED) if isinstance(marginal, str) else None
        law = _NAMED[name].target() if name else check_target(marginal, "marginal")
        if law.dim != 1:
            raise ValueError(f"marginal has dimension {law.dim}; pass a target of dimension 1.")
        if law.is_reparameterised or law.form.matrix_terms:
            raise ValueError(
                f"marginal is {law!r}, which is fixed, transformed, or has constraints or an l1_matrix; pass a smooth "
                "target, or a Composite of one with only l1, and lower below upper."
            )
        dim = checks.count("dim", dim)
        checks.fits_in_memory(f"dim={dim}", 8.0 * dim, "lower dim")
        labels = checks.names_of(loc, scale)
        shift = checks.vector("loc", loc, dim)
        stretch = checks.vector("scale", checks.by_name("scale", scale, labels, default=1), dim)
        checks.require("scale", stretch, stretch > 0, "pass positive numbers")
        smooth = _Sum(law.form, shift, stretch, _NAMED[name].mode if name else None)
        form = _ProductForm(smooth, law.form.terms and law.form.terms.placed_at(shift, stretch), labels=labels)
        super().__init__(form, marginal=law, marginal_name=name, loc=shift, scale=stretch)

    def __repr__(self) -> str:
        return f"Product({self.marginal_name or self.marginal!r}, {self.dim})"

    def as_product(self) -> list[Factor]:
        return [Factor(self.marginal, np.arange(self.dim), self.loc, self.scale)]

    def exact_draws(self, count: int, rng: Seed = None) -> Array:
        size = checks.count("count", count) * self.dim
        generator = checks.generator(rng)
        named = _NAMED.get(self.marginal_name or "")
        try:
            draws = named.draw(generator, size=size) if named else self.marginal.exact_draws(size, generator)
        except NoExactDraws:
            raise NoExactDraws(self) from None
        return self.loc + self.scale * draws.reshape(-1, self.dim)


def _repeated(marginal: Smooth, dim: int) -> Smooth | None:
    """The sum of a one-dimensional V over `dim` coordinates, where that has a kernel of its own."""
    if isinstance(marginal, _StandardLogistic):
        return _StandardLogistic(dim)
    if not isinstance(marginal, Quadratic):
        return None
    slope = None if marginal.slope is None else marginal.slope.repeat(dim)
    return Quadratic(marginal.centre.repeat(dim), Diagonal(marginal.precision.diagonal().repeat(dim)), slope)


class _Sum(Wrapper):
    """The smooth part of a product whose whole marginal is `law`."""

    def __init__(self, law: NormalForm, loc: Array, scale: Array, standard_mode: float | None) -> None:
        super().__init__(law.smooth)
        self.law = law
        self.loc = loc
        self.scale = scale
        self.standard_mode = standard_mode
        self.dim = len(loc)
        self.constant = len(loc) * self.inner.constant
        self.closed_form = _repeated(self.inner, self.dim)
        self.has_hessian = self.closed_form is not None

    def stretch(self) -> tuple[float, float]:
        return float(1 / self.scale.max()), float(1 / self.scale.min())

    def compile(self) -> Density:
        standard = self.closed_form.compile() if self.closed_form else Repeated(self.inner.compile(), self.dim)
        if self.loc.any() or (self.scale != 1).any():
            return Affine(standard, Diagonal(1 / self.scale).compile(-self.loc / self.scale))
        return standard

    def hessian(self, x: Array) -> Operator:
        assert self.closed_form is not None
        return Diagonal(self.closed_form.hessian((x - self.loc) / self.scale).diagonal() / self.scale**2)

    def as_normal(self) -> NormalPotential | None:
        normal = self.inner.as_normal()
        if normal is None:
            return None
        return NormalPotential(self.loc + self.scale * normal.centre, Diagonal(self.scale**2 * normal.eigen[0]), "cov")

    def fallback_start(self) -> Array:
        """The origin may be thousands of scales from `loc`, where the marginal overflows."""
        return self.loc + self.scale * first_point(self.law).x

    def separable(self) -> Separable:
        return Separable(self.inner, self.loc, self.scale)


class _ProductForm(NormalForm):
    """Its mode and curvature follow from the marginal's, with no search in `dim` dimensions."""

    smooth: _Sum

    def known_mode(self) -> Array:
        standard = geometry.mode(self.smooth.law) if self.smooth.standard_mode is None else self.smooth.standard_mode
        return self.smooth.loc + self.smooth.scale * standard

    def known_curvature(self) -> Operator:
        return Diagonal(geometry.spectrum(self.smooth.law) / self.smooth.scale**2)
