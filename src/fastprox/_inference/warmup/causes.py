"""Why chains fail to mix, as far as their accept steps tell."""

from fastprox._engine.chains import ACCEPTED, LOST, TESTED, Chains

_TESTS, _CHANCE = 20, 1e-3  # proposals, and a sum of their chances of acceptance that no moving chain falls under


def likely_cause(chains: Chains) -> str:
    accepted, tested, lost = chains.tally[:, [ACCEPTED, TESTED, LOST]].sum(axis=0)
    if lost > 0.3 * tested > 0:
        return (
            f"The potential was NaN or infinite at {lost / tested:.0%} of the proposals. "
            "State its support with Composite(target, lower=..., upper=...)."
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
