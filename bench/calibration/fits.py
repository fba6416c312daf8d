"""Fit the problems of one kind."""

import fastprox as fp
from bench.calibration import problems, scores


def fit_all(kind: str, seeds: range) -> tuple[list[scores.Score], list[str]]:
    """The scores of the fits that returned, and the errors of those that raised."""
    scored, raised = [], []
    for seed in seeds:
        problem = problems.make(kind, seed)
        try:
            fit = fp.sample(problem.target, rng=seed, threads=1, progress=False)
        except fp.SamplingError as error:
            raised.append(f"{kind} {seed} raised: {error}")
            continue
        scored.append(scores.score(fit.draws @ problem.contrast, problem.marginal()))
    return scored, raised
