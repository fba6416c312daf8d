"""Warm-up for a uniform law: billiard paths, and between them a change of coordinates that rounds the polytope."""

import math

import numpy as np

from fastprox._engine.chains import Chains
from fastprox._engine.engine import Engine, Recording
from fastprox._engine.pacing import Pacer
from fastprox._inference.frame import Frame
from fastprox._inference.plan import Plan, make_plan
from fastprox._inference.runner import Runner
from fastprox._inference.warmup.agreement import agreement
from fastprox._native.readout import Readout
from fastprox._numerics.coordinates import AffineMap
from fastprox._numerics.operators import Dense
from fastprox._numerics.tuning import Tuning
from fastprox._validation.checks import Array
from fastprox.samplers import Hamiltonian
from fastprox.samplers.hamiltonian import HamiltonianTransition
from fastprox.targets.form import NormalForm

# A path this many standard deviations long gave the most effective draws per bounce on simplices, Birkhoff's
# polytopes and metabolic networks. The optimum is flat from 2.5 to 5.
BILLIARDS = Hamiltonian(3.5, leaps=1)
_FIRST_PHASE, _LAST_PHASE = 16, 2048  # paths per chain
_POINTS = 4  # per dimension, from which a covariance has its axes to within a factor of two
_ROUND = 2.0  # the most that the variance along any direction may exceed what chance explains


def round_polytope(frame: Frame, points: Array, rng: np.random.Generator, runner: Runner) -> tuple[Plan, Chains, int]:
    """Begin with the barrier's ellipsoid at the centre, and whiten by the chains' covariance in longer phases."""
    form = frame.form
    map, length = form.laplace_map(form.anchor), _FIRST_PHASE
    chains = Chains.begin(map.enter(points), rng)
    while True:
        chains, u = _phase(frame, map, chains, length, runner)
        mean = u.mean(axis=(0, 1))
        u -= mean
        rows = u.reshape(-1, form.dim)
        variances, axes = np.linalg.eigh(rows.T @ rows / len(rows))
        noise = 2 * form.dim / len(rows)  # neighbouring points are correlated, so about half of them count
        is_round = variances[-1] < _ROUND * (1 + math.sqrt(noise)) ** 2 and np.median(variances) > 1 / _ROUND**2
        # Few points make a round set look stretched, so the estimate is shrunk towards a ball.
        sizes = np.sqrt((variances.clip(0) + noise * np.median(variances[-len(rows) // 2 :])) / (1 + noise))
        matrix = Dense(axes * sizes)
        chains, map = chains.moved_to(matrix.solve(chains.positions - mean)), map.before(mean, matrix)
        has_enough = len(rows) >= _POINTS * form.dim
        if (is_round and has_enough and agreement(u).holds) or length >= _LAST_PHASE:
            break
        length *= 2
    plan = make_plan(frame.target, BILLIARDS, frame.as_tuning(map))
    return plan, chains.moved_to(_inside(plan.frame.form, chains.positions)), length


def _phase(frame: Frame, map: AffineMap, chains: Chains, length: int, runner: Runner) -> tuple[Chains, Array]:
    """The chains after `length` paths, and their positions after the first quarter."""
    form = frame.form.mapped(map)
    engine = Engine(HamiltonianTransition(BILLIARDS, form, Tuning()).kernel(), Readout(form.dim), runner.threads)
    draws = np.empty((len(chains), length, form.dim))
    chains = chains.moved_to(_inside(form, chains.positions))
    chains = Pacer(engine, engine.kernel.cost, runner.bar).advance(chains, length, Recording(1, chains.step, draws))
    return chains.without_moments(), draws[:, length // 4 :]


def _inside(form: NormalForm, points: Array) -> Array:
    """A change of coordinates can round a point beside a wall to its far side, where no path would be accepted."""
    for share in 10.0 ** np.arange(-9, 1):
        outside = ~np.isfinite(form.evaluate(points)[0])
        if not outside.any():
            break
        points = np.where(outside[:, None], (1 - share) * points, points)
    return points
