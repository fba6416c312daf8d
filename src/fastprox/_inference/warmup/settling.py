"""Run a chain whose settings are frozen until it has forgotten its start."""

from fastprox._engine.pacing import Pacer
from fastprox._inference.runner import Runner
from fastprox._inference.warmup.agreement import Window, strides
from fastprox._inference.warmup.request import Warm, furthest_apart

_DOUBLINGS = 7  # by then a chain has run 500 times its natural correlation time, and the stop rule takes over


def settle(warm: Warm, moves: int | None, runner: Runner) -> Warm:
    """Run for `moves` steps, or in doubling windows until the chains agree."""
    engine, chains, natural = runner.engine(warm.plan), warm.chains, warm.plan.correlation_time
    pacer = Pacer(engine, engine.kernel.cost, runner.bar)
    if moves is not None:
        return warm._replace(chains=pacer.advance(chains, moves), memory=max(moves, warm.memory, 4 * natural))
    for doubling in range(_DOUBLINGS):
        length, looks = 4 * natural << doubling, []
        for stride in strides(length):
            with warm.plan.advising(chains.positions[0]):
                chains = pacer.advance(chains, stride)
            looks.append(chains)
        found = Window(looks).agreement
        if found.holds:
            break
    return warm._replace(chains=chains, memory=length, required=furthest_apart(found) + warm.required)
