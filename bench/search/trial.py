"""Make one problem, fit it, and judge the fit."""

import signal
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from bench.search import calibration
from bench.search.calls import Call
from bench.search.comparison import compare_draws, compare_moments
from bench.search.kinds import KINDS
from bench.search.problem import Generator, Problem

OUTCOMES = ("right", "wrong", "refused", "slow", "skipped")
SECONDS = 20.0  # of processor time for a fit, where the usual one takes a twentieth of a second
_LEAST_REFERENCE = 1000  # effective draws; with fewer, the weights say too little of their own error
# A miss of under this many times the limit is tried again, so chance must give it twice. A wider one is over five
# standard errors, which chance gives in under 4 of ten million comparisons.
_NARROW = 1.5


@dataclass(frozen=True)
class Result:
    kind: str
    seed: int
    about: str
    outcome: str = "skipped"
    detail: str = "the reference is too rough"
    is_fair: bool = False  # whether a refusal would be
    ratio: float = 0.0
    routes: Sequence[str] = ()
    score: calibration.Score | None = None
    seconds: float = 0.0  # of processor time, for the fit alone

    def __str__(self) -> str:
        return f"{self.kind} {self.seed}: {self.outcome}: {self.about}: {self.detail}"

    @property
    def is_failure(self) -> bool:
        return self.outcome == "wrong" or (self.outcome in ("refused", "slow") and not self.is_fair)


class _OutOfTime(BaseException):
    """This is no Exception, so that no fallback inside the library can swallow it."""


def stream(kind: str, seed: int, *purpose: int) -> Generator:
    return np.random.default_rng([seed, *kind.encode(), *purpose])


def make(kind: str, seed: int) -> tuple[Problem, Call]:
    """The same problem and call for the same arguments."""
    rng = stream(kind, seed)
    problem = KINDS[kind](rng)
    return problem, Call.random(problem, rng)


def run(kind: str, seed: int, seconds: float = SECONDS) -> Result:
    """A narrow miss counts only if a second fit misses a second reference too."""
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"), threadpool_limits(1):
        problem, call = make(kind, seed)
        blank = Result(kind, seed, f"{problem.about}; {call}", is_fair=problem.may_refuse)
        result = _attempt(problem, call, blank, 1, seconds)
        if 1 <= result.ratio < _NARROW:
            # The score stays the first fit's, since dropping the worst fits would flatter the calibration.
            result = replace(_attempt(problem, call, blank, 2, seconds), score=result.score)
    return result


def _attempt(problem: Problem, call: Call, blank: Result, attempt: int, seconds: float) -> Result:
    rng = stream(blank.kind, blank.seed, attempt)
    try:
        reference = problem.reference(rng)
    except OverflowError:  # SciPy's beta law raises it at huge shapes
        return blank
    if reference.size() < _LEAST_REFERENCE:
        return blank
    began = time.process_time()
    try:
        with _time_limit(seconds):
            target = problem.build()
            names = problem.names or target.names
            columns = None if problem.read else np.array([target.names.index(name) for name in names])
            fit = call.fit(target, reference, columns, stream(blank.kind, blank.seed, attempt, 1))
    except _OutOfTime:
        return replace(blank, outcome="slow", detail=f"no answer in {seconds:g} s", seconds=seconds)
    except Exception as error:
        return replace(blank, outcome="refused", detail=f"{type(error).__name__}: {error}")
    result = replace(blank, routes=call.routes(target, fit), seconds=time.process_time() - began)
    if not fit.converged:
        return replace(result, outcome="refused", detail="it did not converge")
    if fit.draws is None:
        compare = partial(compare_moments, fit.mean[columns], fit.variance[columns], names=names)
    else:
        draws = problem.read(target, fit) if problem.read else fit.draws[..., columns]
        compare = partial(compare_draws, draws.reshape(-1, len(names)), names=names, rng=rng)
        if problem.marginal is not None:
            result = replace(result, score=calibration.score(draws[..., 0], problem.marginal()))
    gap = compare(reference)
    # An adapted proposal can overlook a region, so a miss must stand against two that were adapted afresh.
    for _ in range(2):
        if gap.ratio >= 1 and (other := problem.reference(rng)).size() >= _LEAST_REFERENCE:
            gap = min(gap, compare(other))
    detail = f"{gap.about}, {gap.ratio:.2f} times the limit, by {fit.sampler.method}"
    return replace(result, outcome="right" if gap.ratio < 1 else "wrong", detail=detail, ratio=gap.ratio)


@contextmanager
def _time_limit(seconds: float) -> Iterator[None]:
    def give_up(*_: object) -> None:
        raise _OutOfTime

    earlier = signal.signal(signal.SIGPROF, give_up)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, earlier)
