"""Why chains fail to mix, as far as their accept steps tell."""

import numpy as np

from fastprox._engine.chains import ACCEPTED, DIVERGENCES, LOST, TESTED, TRACE, Chains
from fastprox._state.run_state import RunState

_REPARAMETERISE = (
    "If it is the scale of other coordinates, or its logarithm, write those as that scale times standard normal "
    "ones (the non-centred form); if they are so written already, go back to the centred form"
)

_TESTS, _CHANCE = 20, 1e-3  # proposals, and a sum of their chances of acceptance that no moving chain falls under


def likely_cause(chains: Chains, log_concave: bool | None = None) -> str:
    accepted, tested, lost = chains.tally[:, [ACCEPTED, TESTED, LOST]].sum(axis=0)
    if lost > 0.3 * tested > 0:
        return (
            f"The potential was NaN or infinite at {lost / tested:.0%} of the proposals. "
            "State its support with Composite(target, lower=..., upper=...)."
        )
    if log_concave is False and accepted > 0.2 * tested:
        return (
            "The potential is not convex, and may be improper. If it has two modes or more, restrict that coordinate "
            f"to one at a time with Composite(target, lower=..., upper=...). {_REPARAMETERISE}."
        )
    if accepted < 0.2 * tested:
        return (
            f"Only {accepted / tested:.1%} of the proposals were accepted. Lower any step_size that you gave, "
            "and check that the potential is continuous and repeatable."
        )
    return (
        "The likely cause is a target that is improper, not log-concave, or far stiffer in some places than in "
        "others. Tighten the prior, or check the potential."
    )


def frozen_chains(chains: Chains) -> str | None:
    """What to say of chains that had next to no chance of leaving their starts, if there are any."""
    frozen = (chains.tally[:, TESTED] >= _TESTS) & (chains.tally[:, ACCEPTED] < _CHANCE)
    if not frozen.any():
        return None
    return (
        f"{frozen.sum()} of {len(chains)} chains rejected every proposal: step_size is too large for V's curvature "
        "at their start. Start nearer the mode, lower step_size, or use Proximal(), which moves at every step."
    )


def divergence_cause(state: RunState) -> str:
    """Name the coordinate in which the divergences began furthest from where the chains usually are."""
    counts = state.chains.tally[:, DIVERGENCES]
    if state.store is not None and state.trace is not None:
        points = state.store[:, : state.count]
        weights = np.diff(state.trace[:, : state.count, TRACE.index("divergences")], prepend=0)
    else:  # each chain's latest mean stands in for its draws
        points, weights = state.finished_batches().done[-1][:, None, : len(state.names)], counts[:, None]
    with np.errstate(all="ignore"):
        shift = (np.einsum("cn,cnd->d", weights, points) / weights.sum() - points.mean((0, 1))) / points.std((0, 1))
    worst = int(abs(np.nan_to_num(shift)).argmax())
    return (
        f"there were {counts.sum():.0f} divergences, mostly where {state.names[worst]!r} is "
        f"{'low' if shift[worst] < 0 else 'high'}, so the chains may be missing a region. {_REPARAMETERISE}"
    )
