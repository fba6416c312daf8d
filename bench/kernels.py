"""Time `evolve` on the kernel workloads beside NumPy, Numba, JAX and BlackJAX, each in its own process."""

from bench import console
from bench.agreement import verdict
from bench.contest import time_fastprox, time_peer
from bench.timing import cores, isolated
from bench.workloads import WORKLOADS

GOALS = {"lmc_gaussian": 12, "lmc_logistic": 2, "prox_product": 10, "prox_logistic": 4}
THREAD_GOAL = 1.8
PEERS = ("numpy", "numba", "jax", "blackjax")


def compare(name: str, peers: list[str], calls: int) -> bool:
    """Print one workload's table, and return whether every peer's answer agreed with ours."""
    workload = WORKLOADS[name]()
    print(f"\n{name}: {workload.chains} chains x {workload.steps} steps")
    console.row("", "us/chain-step", "first call", "over ours", "answer")
    runs = {threads: isolated(time_fastprox, workload, threads, calls) for threads in sorted({1, 2, cores()})}
    for threads, (cost, first, _) in runs.items():
        console.row(f"fastprox, threads={threads}", f"{cost:.4f}", f"{first:.4f}")
    ours, _, positions = runs[cores()]
    costs, agreed = {}, []
    for peer in peers:
        if peer == "blackjax" and workload.method != "lmc":
            continue
        costs[peer], first, theirs = isolated(time_peer, workload, peer, calls)
        agreed.append(workload.estimates(theirs).agree_with(workload.estimates(positions)))
        console.row(peer, f"{costs[peer]:.4f}", f"{first:.4f}", f"{costs[peer] / ours:.1f}", verdict(agreed[-1]))
    if costs:
        fastest = min(costs, key=costs.__getitem__)
        print(f"  against {fastest}, the fastest peer: {console.at_least(costs[fastest] / ours, GOALS[name])}")
    print(f"  from one thread to two: {console.at_least(runs[1][0] / runs[2][0], THREAD_GOAL)}")
    return all(agreed)


def main() -> int:
    import fastprox

    parser = console.parser(__doc__, WORKLOADS)
    console.add_peers(parser, PEERS)
    console.add_calls(parser)
    options = parser.parse_args()
    fastprox.show_config()
    return sum(not compare(name, options.peers, options.calls) for name in options.workloads)


if __name__ == "__main__":
    raise SystemExit(main())
