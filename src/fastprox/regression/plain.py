"""The form of a plain regression: one predictor, no other parameter and a normal prior.

Its chains run on the coefficients themselves, so it needs no pilot fit, and a `Composite` can restrict it.
"""

from dataclasses import dataclass, replace

import numpy as np

from fastprox._form.form import NormalForm
from fastprox._form.quadratic import Quadratic
from fastprox._native.threads import serial_blas
from fastprox._numerics.operators import Dense, Diagonal, Operator, operator_of
from fastprox.regression.families.family import Likelihood
from fastprox.regression.glm.design import compress
from fastprox.regression.glm.posterior import GLMPosterior
from fastprox.regression.glm.shortcuts import GLMWithShortcuts
from fastprox.regression.joint import Joint
from fastprox.regression.model import Model
from fastprox.regression.priors import Priors
from fastprox.regression.reparameterisation.posterior import pilot_of
from fastprox.targets.target import Target


@dataclass(frozen=True, eq=False)
class PartlyFlatForm(NormalForm):
    """A plain form whose prior has a dense, singular precision. Its rounding would pass for a proper prior."""

    joint: Joint | None = None

    def known_mode(self) -> None:
        assert self.joint is not None
        pilot_of(self.joint)  # which raises if the posterior is improper


def merged_form(joint: Joint, labels: tuple[str, ...] | None) -> NormalForm:
    """With identical rows merged, which is faster, but may change the potential by a constant."""
    priors = joint.model.priors
    form = _form(joint.data.design, joint.likelihood, priors, labels)
    if priors.centring and priors.flat.any():
        return PartlyFlatForm(form.smooth, labels=labels, joint=joint)
    return form


def unmerged_form(model: Model, labels: tuple[str, ...] | None) -> NormalForm:
    """With every row apart, so that the potential keeps every constant."""
    design, likelihood = _informative(model.data.design, model.family.likelihood(model.data.response))
    return _form(design, likelihood, model.priors, labels)


def _form(design: Operator, likelihood: Likelihood, priors: Priors, labels: tuple[str, ...] | None) -> NormalForm:
    prior = _normal_prior(priors)
    if likelihood.family.is_quadratic and isinstance(design, Dense) and design.shape[0] > 4 * prior.dim:
        assert likelihood.offset is not None
        with serial_blas():  # a sum of squares needs only dim + 1 rows, however many it came from
            design, shift = compress(design.array, likelihood.offset, likelihood.a)
        likelihood = Likelihood(likelihood.family, np.ones(prior.dim + 1), np.zeros(prior.dim + 1), shift)
    return NormalForm(GLMWithShortcuts(design, likelihood, prior), labels=labels)


def _normal_prior(priors: Priors) -> Quadratic:
    centre, scale = np.array([(0, np.inf) if law is None else law[1:3] for law in priors.laws], float).T.copy()
    precision: Operator = Diagonal((1 / scale) ** 2)
    if priors.centring:
        matrix = priors.standardiser[0].array
        precision = Dense(np.ascontiguousarray(operator_of(matrix.T @ matrix).toarray()))
    return Quadratic(priors.uncentred(centre), precision)


def _informative(design: Operator, likelihood: Likelihood) -> tuple[Operator, Likelihood]:
    """Without the rows whose terms are constant: those of no weight, and those where X is zero."""
    weighted = likelihood.weight > 0
    varying = design.nonzero_rows()
    fixed = weighted & ~varying
    if fixed.any():
        flat = Quadratic(np.zeros(1), Diagonal(np.zeros(1)))
        alone = GLMPosterior(Dense(np.zeros((fixed.sum(), 1))), likelihood.take(fixed), flat)
        likelihood = replace(likelihood, constant=float(Target(NormalForm(alone)).potential([0])))
    kept = weighted & varying
    return (design, likelihood) if kept.all() else (design.take(kept), likelihood.take(kept))
