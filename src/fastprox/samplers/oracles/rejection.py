"""The exact oracle, by rejection from a tangent plane (Chen, Chewi, Salim and Wibisono, 2022)."""

import math

import numpy as np

from fastprox._engine.kernel import Oracle
from fastprox._form.form import NormalForm, memoised
from fastprox._form.terms.rows import RowTerms
from fastprox._native.density import Terms
from fastprox._native.points import evaluate_points
from fastprox._numerics.operators import Sparse
from fastprox._prepare import geometry
from fastprox._validation.checks import Array
from fastprox.samplers.base import Transition, step_among_rows
from fastprox.samplers.oracles import _rejection, _tangent
from fastprox.samplers.oracles._dual import DualTangent
from fastprox.samplers.proximal import ProximalTransition


class Rejection(ProximalTransition):
    name = "rejection"
    process = "proximal"

    def checked(self) -> Transition:
        if self.form.smooth.log_concave is False:  # a tangent plane would not lie below V
            raise ValueError(
                "The rejection oracle needs a log-concave target, and this one is not in the coordinates that its "
                "chains use. Use Hamiltonian(), or Proximal(oracle='metropolis'), which serve any target."
            )
        self.form.require_piecewise_linear("oracle='rejection'", "Use oracle='metropolis', MALA() or Hamiltonian().")
        return self

    def default_step(self) -> float:
        return _default_step(self.form)

    def oracle(self) -> Oracle:
        return rejection_oracle(self.form, self.step_size)


@memoised
def _default_step(form: NormalForm) -> float:
    return min(_two_trial_step(form), step_among_rows(form))


def rejection_oracle(form: NormalForm, step_size: float) -> _rejection.Rejection:
    smooth = form.smooth
    beta = math.inf if smooth.smoothness is None else smooth.smoothness
    if form.matrix_terms:
        return _rejection.Rejection(_dual_tangent(form, beta), form.compile_terms(), step_size)
    fallback = smooth.fallback_start()
    if fallback is not None:
        fallback = np.clip(fallback, form.lower, form.upper)
    tangent = _tangent.Tangent(smooth.compile(), smooth.convexity, beta, 1, fallback)
    shortcuts = smooth.shortcuts()
    far_oracle = None if shortcuts is None else shortcuts.far_oracle(form.terms, step_size)
    return _rejection.Rejection(tangent, form.compile_terms(), step_size, far_oracle)


def _dual_tangent(form: NormalForm, beta: float) -> DualTangent:
    """Tangent planes found through the dual problem, for kinks or walls that act through a matrix."""
    terms = RowTerms.of(form)
    assert terms.matrix is not None
    matrix = Sparse(terms.matrix.tocsr()).array
    rows = Terms(*(array[form.dim :] for array in (terms.l1, terms.kink, terms.lower, terms.upper)))
    smooth = form.smooth
    return DualTangent(form.compile(terms=False), smooth.compile(), smooth.convexity, beta, matrix, terms.offset, rows)


def _two_trial_step(form: NormalForm) -> float:
    """The step at which a fixed set of proposals about the mode is accepted half the time."""
    generator = np.random.default_rng(0)
    mode = geometry.anchor(form)
    noise = generator.standard_normal((max(4, min(32, 4096 // form.dim)), form.dim))
    noise = np.concatenate([noise, -noise]) / np.sqrt(np.mean(noise**2))
    step = _half_accepted(form, mode[None], noise)
    if form.smooth.smoothness is not None:
        return step
    # V may be flat at its mode and steep where the chain spends its time, as x^4 is.
    typical = mode + generator.standard_normal(noise.shape) / np.sqrt(geometry.curvature_at(form, mode).diagonal())
    return min(step, _half_accepted(form, np.clip(typical, form.lower, form.upper), noise))


def _half_accepted(form: NormalForm, anchors: Array, noise: Array) -> float:
    """The step at which proposals from tangent planes at the `anchors` are accepted half the time.

    The search takes the logarithm of the number of trials to be about linear in the step.
    """
    density = form.smooth.compile()
    alpha = form.smooth.convexity
    with np.errstate(all="ignore"):
        base, slope = evaluate_points(density, anchors, True, True)
    step = float(1 / geometry.spectrum(form).sum())
    longest = float(4 / geometry.spectrum(form).min())
    short = 0.0  # this step and the next bracket the answer
    long = math.inf
    for _ in range(40):
        points = np.clip(anchors + noise / math.sqrt(alpha + 1 / step), form.lower, form.upper)
        moves = points - anchors
        with np.errstate(all="ignore"):
            gap = evaluate_points(density, points, True, False)[0] - base
            gap -= np.sum(moves * (slope + alpha / 2 * moves), axis=1)
            # Beyond the potential's domain no step size helps, so only points inside it count.
            log_trials = -np.log2(np.mean(np.exp(-gap.clip(0)[np.isfinite(gap)]))) if np.isfinite(gap).any() else 1.0
        if abs(log_trials - 1) < 0.05 or (log_trials < 1 and step >= longest):
            break
        if log_trials < 1:
            short = step
        else:
            long = step
        is_bracketed = short > 0 and long < math.inf
        step = math.sqrt(short * long) if is_bracketed else min(step / np.clip(log_trials, 0.1, 10), longest)
    return float(step)
