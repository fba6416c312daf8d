"""A regression as the normal form that samplers see."""

from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fastprox._form._affine import Affine
from fastprox._form.cures import Cures
from fastprox._form.form import NormalForm
from fastprox._form.smooth import Smooth, Surrogate
from fastprox._native.density import Density
from fastprox._native.threads import serial_blas
from fastprox._numerics.coordinates import AffineMap
from fastprox._numerics.operators import Dense, Diagonal, Operator
from fastprox._validation.checks import Array
from fastprox.regression.joint import Joint
from fastprox.regression.model import Model
from fastprox.regression.reparameterisation import recentring
from fastprox.regression.reparameterisation.fitting import fit_pilot
from fastprox.regression.reparameterisation.marginals import MOST_FITTED
from fastprox.regression.reparameterisation.modes import MISFITS, far_points
from fastprox.regression.reparameterisation.pilot import Pilot

_MOST_WHITENED = 100  # up to this dimension, a dense preconditioner costs less than the leaps that it saves
_FLATTEST = 0.1  # a flatter ridge between scales is a curved one, which no linear map follows far
_PRIORS = (
    "Compare print(model) with the fit, which an error carries as .result. Widen any prior that the estimates lie "
    "far from; if there is none, give that quantity's prior a lighter tail"
)
_CURES = Cures(
    support="Pass priors of a size that suits the columns, or leave priors out for the defaults",
    modes="The posterior may have a second mode, as where the data contradict a prior, or a very heavy tail. "
    + _PRIORS,
    funnel=f"That is a narrow second mode or a very heavy tail. {_PRIORS}",
    stiffness="Leave out any sampler and tuning that you gave; else tighten the vaguest of the priors that "
    "print(model) shows",
    improper="Tighten the vaguest of the priors that print(model) shows, and replace any flat one",
)
_CURES_OF_MISFITS = _CURES._replace(
    modes=f"The posterior may have a second mode. {MISFITS}",
    funnel=f"That is a narrow second mode or a funnel. {MISFITS}",
)


def _cures(joint: Joint) -> Cures:
    cures = _CURES if joint.model.family.is_log_concave else _CURES_OF_MISFITS
    if joint.can_interpolate:
        cure = (
            f"The smooths can pass through all {len(joint.data)} rows, and leave no noise. Lower their pieces, as in "
            f"s(x, k=2), or write terms without s(), until the model's {joint.model.dim} quantities are fewer than that"
        )
        return _CURES._replace(modes=cure, funnel=cure)
    has_effect_per_row = any(block.pairs and block.q * block.levels >= len(joint.data) for block in joint.model.blocks)
    if joint.model.family.noise_can_vanish and has_effect_per_row:
        cure = (
            "A grouping has as many correlated effects as there are rows, so the data cannot tell them from the noise. "
            "Let fewer terms vary by it, or leave them uncorrelated, as in (x || g)"
        )
        return _CURES._replace(modes=cure, funnel=cure, improper=cure)
    if joint.data.curves:
        cure = (
            "A smooth can have two modes, which take its waves for signal and for noise; lower its pieces, as in "
            "s(x, k=5), or give its sd a prior with a light tail, such as expon"
        )
        return cures._replace(modes=f"{cures.modes}. {cure}")
    return cures


class ReportedPosterior(Smooth):
    """The potential of the reported quantities, which takes no pilot fit. Chains never move on it."""

    def __init__(self, model: Model, joint: Joint) -> None:
        self.model = model
        self.joint = joint
        self.dim = model.dim
        self.log_concave = model.log_concave

    def compile(self) -> Density:
        return recentring.density(self.model, self.joint.compile())


class ConditionalPosterior(Smooth):
    """The potential of the coordinates u that a pilot fit chose."""

    has_hessian = True

    def __init__(self, joint: Joint, pilot: Pilot) -> None:
        self.joint = joint
        self.pilot = pilot
        self.coordinates = pilot.mixed
        self.cures = _cures(joint)
        self.dim = joint.model.dim
        outer = pilot.coordinates.outer
        self.log_concave = joint.model.log_concave and outer.start == outer.stop  # u is then linear in x
        laws = pilot.coordinates.laws
        has_contrasts = any(law.pivot is not None for law in laws.groupings)
        self.is_whitened = isinstance(laws.coefficients.basis, Dense) and not has_contrasts

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_density"}

    def compile(self) -> Density:
        return self._density

    @cached_property
    def _density(self) -> Density:
        return self.coordinates.density(self.joint.compile(self.pilot.squares))

    def surrogate(self, map: AffineMap | None) -> Surrogate | None:
        folded = self.joint.folded if self.pilot.squares is None else None
        return RoundedRows(self, map) if folded is not None and folded.has_guide else None

    def far_points(self, count: int, rng: np.random.Generator) -> Array | None:
        if self.joint.model.log_concave:
            return None
        return self.coordinates.unmixed(far_points(self.joint, self.pilot, count, rng))

    def hessian(self, x: Array) -> Operator:
        """The pilot's estimate at its own centre, which is as good a preconditioner anywhere else."""
        outer = self.pilot.coordinates.outer
        diagonal = np.ones(self.dim)
        diagonal[outer] = np.diag(self.pilot.curvature)
        if self.dim > _MOST_WHITENED:
            return Diagonal(diagonal)
        matrix = np.diag(diagonal)
        matrix[outer, outer] = self.pilot.curvature
        return Dense(matrix)


class RoundedRows(NamedTuple):
    """The gradient of `posterior` in the inner coordinates of any `map`, with its rows in single precision."""

    posterior: ConditionalPosterior
    map: AffineMap | None

    def steering(self, density: Density) -> Density:
        """The whole potential is compiled afresh, so that its value and gradient share one change of variables."""
        posterior = self.posterior
        guided = posterior.coordinates.density(posterior.joint.guided(posterior.pilot.point))
        return guided if self.map is None else Affine(guided, self.map.matrix.compile(self.map.centre))

    def rounded(self, exact: Density) -> tuple[Density, None]:
        return self.steering(exact), None


class ConditionalForm(NormalForm):
    """The pilot has already found the mode, closely enough to start from, and checked that it is proper."""

    smooth: ConditionalPosterior

    def known_mode(self) -> Array:
        return self.smooth.pilot.centre


def pilot_of(joint: Joint) -> Pilot:
    with serial_blas(), np.errstate(all="ignore"):
        pilot = fit_pilot(joint)
        if len(pilot.centre) <= _MOST_WHITENED or not 1 < len(pilot.curvature) <= MOST_FITTED:
            return pilot
        # No dense preconditioner will undo the correlations of the scales, so the map does.
        values, vectors = np.linalg.eigh(pilot.curvature)
        return replace(pilot, mixing=vectors / np.sqrt(values.clip(_FLATTEST)) @ vectors.T)


def conditional_form(joint: Joint, pilot: Pilot) -> NormalForm:
    return ConditionalForm(ConditionalPosterior(joint, pilot), labels=joint.model.names)
