"""Why chains fail to mix, as far as their accept steps tell."""

from fastprox._engine.chains import ACCEPTED, LOST, TESTED, Chains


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
