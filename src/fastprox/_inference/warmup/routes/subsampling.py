"""The route for a tall regression: tune on its cheap stand-in, then settle under the subsampled accept step."""

from dataclasses import replace

import numpy as np

from fastprox._engine.chains import ACCEPTED
from fastprox._form.form import NormalForm
from fastprox._inference.frame import Frame
from fastprox._inference.plan import make_plan
from fastprox._inference.warmup.request import Request, TunedChains
from fastprox._inference.warmup.routes import hamiltonian
from fastprox._inference.warmup.starts import given_points
from fastprox._native.failures import KernelError
from fastprox._prepare import geometry
from fastprox.errors import ConvergenceError
from fastprox.samplers import Hamiltonian
from fastprox.targets import Target
from fastprox.targets.prepared import prepare

# Chains in equilibrium for the stand-in are nearly so for V, and one accepted move forgets the difference.
_LOOKS = 4
_MOVES_PER_LOOK = 4
_LEAST_ACCEPTANCE = 0.15  # the bounds promise more, so a lower one shows a stand-in that is poor in some other way
_FEWEST_NUMBERS = 1000  # where an sd spans fewer floats than this, the ordinary warm-up checks the precision
_MOST_BEYOND = 0.02  # the share of points beyond the radius; each makes a whole group of chains read every row twice


def tune(request: Request) -> TunedChains | None:
    """None where subsampling would not pay, or fails its checks."""
    prepared = request.prepared
    moves = request.moves
    if request.sampler is not None or prepared.coordinates is not None:
        return None
    shortcuts = prepared.form.smooth.shortcuts()
    if shortcuts is None or not prepared.form.is_smooth or not shortcuts.may_subsample():
        return None
    expansion = geometry.expansion(prepared.form)
    if expansion is None or not expansion.pays():
        return None
    if (expansion.map.widths < _FEWEST_NUMBERS * np.spacing(abs(expansion.map.centre))).any():
        return None
    given = given_points(Frame.of(prepared), request)
    stride = _MOVES_PER_LOOK if moves is None else min(_MOVES_PER_LOOK, moves // (2 * _LOOKS))
    start = None if given is None else expansion.map.enter(given)
    rest = None if moves is None else moves - _LOOKS * stride
    stand_in = prepare(Target(NormalForm(expansion.stand_in)))
    try:
        tuned = hamiltonian.tune(replace(request, prepared=stand_in, start=start, moves=rest))
    except ConvergenceError:
        return None
    inner = tuned.plan.frame.untuned()[1]
    assert inner is not None
    map = expansion.map.before(inner.centre, inner.matrix)
    tuning = replace(tuned.plan.frozen_tuning.with_map(map), subsampled=True)
    plan = make_plan(prepared, Hamiltonian(), tuning)
    chains = tuned.chains.moved_to(tuned.chains.positions)
    beyond = 0.0
    for _ in range(_LOOKS):
        beyond += np.mean(np.linalg.norm(inner.leave(chains.positions), axis=1) > expansion.radius) / _LOOKS
        if beyond > _MOST_BEYOND:
            return None
        try:
            chains = request.advance(request.runner.engine(plan).kernel, chains, stride)
        except KernelError:  # a row has broken the bound that the accept step relies on
            return None
    if (chains.tally[:, ACCEPTED] - tuned.chains.tally[:, ACCEPTED]).mean() < _LEAST_ACCEPTANCE * _LOOKS * stride:
        return None
    return tuned._replace(plan=plan, chains=chains)
