"""Why chains fail to mix, as far as their accept steps tell."""

import numpy as np

from fastprox._engine.chains import ACCEPTED, DIVERGENCES, LOST, TESTED, TRACE, Chains
from fastprox._form.cures import Cures
from fastprox._inference.warmup.agreement import spread_over
from fastprox._state.run_state import RunState
from fastprox._validation.checks import Array

_MOST_ORIGINS = 64  # this many divergences are enough to name a coordinate
_MOST_RANKED = 1024  # the points at which they began are ranked among this many draws
_TESTS = 20  # a chain is not called frozen before it has made this many proposals
_CHANCE = 1e-3  # the chances of acceptance of a chain that can move add up to more than this


def likely_cause(chains: Chains, cures: Cures, log_concave: bool | None) -> str:
    accepted, tested, lost = chains.tally[:, [ACCEPTED, TESTED, LOST]].sum(axis=0)
    if lost > 0.3 * tested > 0:
        return f"The potential was NaN or infinite at {lost / tested:.0%} of the proposals. {cures.support}."
    if log_concave is False and accepted > 0.2 * tested:
        return f"{cures.modes}."
    if accepted < 0.2 * tested:
        return f"Only {accepted / tested:.1%} of the proposals were accepted. {cures.stiffness}."
    others = "" if log_concave else "improper, not log-concave, or "
    return f"The likely cause is a target that is {others}far stiffer in some places than in others. {cures.stiffness}."


def frozen_chains(chains: Chains) -> str | None:
    """What to say of chains that had next to no chance of leaving their starts, if there are any."""
    frozen = (chains.tally[:, TESTED] >= _TESTS) & (chains.tally[:, ACCEPTED] < _CHANCE)
    if not frozen.any():
        return None
    return (
        f"{frozen.sum()} of {len(chains)} chains rejected every proposal: step_size is too large for V's curvature "
        "at their start. Start nearer the mode, lower step_size, or use Proximal(), which moves at every step."
    )


def divergences_by_point(state: RunState) -> tuple[Array, Array]:
    """(chain, draw, dim) points, and how many divergences there were on the way to each."""
    if state.store is None or state.trace is None:  # each chain's latest mean stands in for its draws
        return state.finished_batches().done[-1][:, None, : len(state.names)], state.chains.tally[:, [DIVERGENCES]]
    return state.store[:, : state.count], np.diff(state.trace[:, : state.count, TRACE.index("divergences")], prepend=0)


def divergence_cause(state: RunState, cures: Cures) -> str:
    """Name the coordinate in which the divergences began furthest from where the chains usually are."""
    counts = state.chains.tally[:, DIVERGENCES]
    points, weights = divergences_by_point(state)
    origins = (points[weights > 0] if weights.any() else points[:, -1])[:_MOST_ORIGINS]
    # Ranks, since a scale that is as low as it ever gets is still within one sd of its mean.
    draws = spread_over(points.reshape(-1, points.shape[2]), _MOST_RANKED)
    below = np.array([np.sum(draws < origin, axis=0) + np.sum(draws == origin, axis=0) / 2 for origin in origins])
    shift = np.log((below + 0.5) / (len(draws) - below + 0.5)).sum(axis=0)
    worst = int(abs(shift).argmax())
    return (
        f"there were {counts.sum():.0f} divergences, mostly where {state.names[worst]!r} is "
        f"{'low' if shift[worst] < 0 else 'high'}, so the chains may be missing a region. {cures.funnel}"
    )
