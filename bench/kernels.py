"""Microseconds per chain and step of `evolve`, beside the same sampler in NumPy, Numba, JAX and BlackJAX."""

from bench import console
from bench.agreement import verdict
from bench.timing import isolated
from bench.workloads import WORKLOADS, time_fastprox, time_peer

PEERS = ("numpy", "numba", "jax", "blackjax")


def compare(name: str, peers: list[str], calls: int) -> bool:
    """Print one row, and return whether every peer's answer agreed with ours."""
    workload = WORKLOADS[name]()
    one_thread, _ = isolated(time_fastprox, workload, calls, 1)
    ours, positions = isolated(time_fastprox, workload, calls)
    costs = {}
    agreed = []
    for peer in peers:
        if peer == "blackjax" and workload.method != "lmc":
            continue
        costs[peer], theirs = isolated(time_peer, workload, calls, peer)
        agreed.append(workload.estimates(theirs).agree_with(workload.estimates(positions)))
        console.note(f"{name}: {peer} takes {costs[peer]:.4f} microseconds, and {verdict(agreed[-1])}")
    against = ["", "", ""]
    if costs:
        fastest = min(costs, key=costs.__getitem__)
        against = [f"`{fastest}`", console.figure(costs[fastest]), console.ratio(costs[fastest] / ours)]
    size = f"{workload.chains:,}", workload.steps
    console.cells(f"`{name}`", *size, console.figure(one_thread), console.figure(ours), *against)
    return all(agreed)


def main() -> int:
    parser = console.parser(__doc__, WORKLOADS)
    console.add_peers(parser, PEERS)
    console.add_calls(parser)
    options = parser.parse_args()
    console.table("Workload", "Chains", "Steps", "On one thread", "On all", "Peer", "Its time", "Ratio")
    return sum(not compare(name, options.peers, options.calls) for name in options.workloads)


if __name__ == "__main__":
    raise SystemExit(main())
