"""The route for a uniform law: billiard paths, and between them a change of coordinates that rounds the polytope."""

import math
from dataclasses import replace

import numpy as np

from fastprox._engine.chains import Chains
from fastprox._form.form import NormalForm
from fastprox._form.quadratic import Flat
from fastprox._inference.frame import Frame
from fastprox._inference.plan import make_plan
from fastprox._inference.start import within_walls
from fastprox._inference.warmup.agreement import agreement
from fastprox._inference.warmup.request import Request, TunedChains
from fastprox._inference.warmup.starts import given_points, spread_points
from fastprox._numerics.limits import EIGEN_LIMIT
from fastprox._numerics.operators import Dense
from fastprox._numerics.tuning import UNTUNED
from fastprox._prepare import geometry
from fastprox._validation.checks import Array
from fastprox.samplers.hamiltonian import HamiltonianTransition

# A path this many standard deviations long gave the most effective draws per bounce on simplices, Birkhoff's
# polytopes and metabolic networks. The optimum is flat from 2.5 to 5.
_PATH = 3.5
_FIRST_WINDOW = 16  # paths per chain, as for Gibbs sweeps
_LAST_WINDOW = 2048  # after which the stop rule judges chains that still disagree
_POINTS = 4  # this many points for each dimension give a covariance's axes to within a factor of two
_ROUND = 2.0  # the most that the variance along any direction may exceed what chance explains


def tune(request: Request) -> TunedChains | None:
    """Begin with the barrier's ellipsoid at the centre, and whiten by the chains' covariance in longer windows."""
    frame = Frame.of(request.prepared)
    form = frame.form
    if request.tunable_hamiltonian is None or request.moves is not None or not is_polytope(form):
        return None
    billiards = replace(request.tunable_hamiltonian, step_size=_PATH, leaps=1)
    map = geometry.laplace_map(form, geometry.anchor(form))
    chains = Chains.begin(map.enter(spread_points(form, given_points(frame, request), request.rng)), request.rng)
    origin = np.zeros(form.dim)
    length = _FIRST_WINDOW
    while True:
        rounded = form.mapped(map)
        kernel = HamiltonianTransition(billiards, rounded, UNTUNED).kernel()
        chains = chains.moved_to(within_walls(rounded, chains.positions, origin))
        chains, u = request.record(kernel, chains, length)
        mean = u.mean(axis=(0, 1))
        u -= mean
        matrix, was_round = _rounding(u.reshape(-1, form.dim))
        chains = chains.moved_to(matrix.solve(chains.positions - mean))
        map = map.before(mean, matrix)
        if (was_round and agreement(u).holds) or length >= _LAST_WINDOW:
            break
        length *= 2
    plan = make_plan(request.prepared, billiards, frame.as_tuning(map))
    return TunedChains(plan, chains.moved_to(within_walls(plan.frame.form, chains.positions, origin)), length)


def is_polytope(form: NormalForm) -> bool:
    """Whether it is uniform on a set with slanted walls, and small enough for a dense preconditioner."""
    is_uniform = isinstance(form.smooth, Flat) and not form.penalties and not (form.terms and form.terms.l1.any())
    return is_uniform and bool(form.constraints) and not is_large_and_sparse(form)


def is_large_and_sparse(form: NormalForm) -> bool:
    """Whether a Hamiltonian move would have to do with a diagonal preconditioner."""
    assert form.parts is not None
    if form.dim > EIGEN_LIMIT and geometry.has_oblique_terms(form):
        return not geometry.centre(form).curvature.is_dense
    return form.parts.precision.is_large


def _rounding(points: Array) -> tuple[Dense, bool]:
    """A root of the covariance of centred (point, dim) draws, and whether they show the set to be round already."""
    count, dim = points.shape
    variances, axes = np.linalg.eigh(points.T @ points / count)
    noise = 2 * dim / count  # neighbouring points are correlated, so about half of them count
    is_round = variances[-1] < _ROUND * (1 + math.sqrt(noise)) ** 2 and np.median(variances) > 1 / _ROUND**2
    # Few points make a round set look stretched, so the estimate is shrunk towards a ball.
    sds = np.sqrt((variances.clip(0) + noise * np.median(variances[-count // 2 :])) / (1 + noise))
    return Dense(axes * sds), bool(is_round and count >= _POINTS * dim)
