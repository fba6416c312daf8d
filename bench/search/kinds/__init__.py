"""The kinds of problem. Each is a function from a random generator to a `Problem`, in a file of its own."""

from bench.search.kinds import (
    clusters,
    conflicts,
    constraints,
    curves,
    defaults,
    fields,
    gaussians,
    glms,
    groupings,
    likelihoods,
    mixtures,
    near_normals,
    polytopes,
    potentials,
    processes,
    products,
    radials,
    regressions,
    shifts,
    slopes,
    smooths,
    tails,
    tall,
    traces,
    walls,
    wide,
)

_MODULES = (
    *(gaussians, fields, products, radials, potentials, traces, mixtures, near_normals),
    *(constraints, polytopes, processes, walls),
    *(glms, tall, wide, tails),
    *(regressions, likelihoods, defaults, shifts, conflicts, clusters, groupings, slopes, smooths, curves),
)
KINDS = {module.__name__.rpartition(".")[2]: module.problem for module in _MODULES}
