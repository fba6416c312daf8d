"""Compare results bit for bit, and stop runs at a chosen point."""

import itertools
from contextlib import contextmanager
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

import fastprox as fp
from fastprox._engine.pacing import Pacer


def outcome(result):
    """All that a result reports, apart from the time it took."""
    stats = replace(result.stats, seconds=0, warmup=result.stats.warmup and replace(result.stats.warmup, seconds=0))
    shared = {"draws": result.draws, "mean": result.mean, "variance": result.variance, "stats": stats}
    if isinstance(result, fp.Run):
        return shared | {"positions": result.positions, "steps": result.steps}
    return shared | {"converged": result.converged, "thin": result.thin, "trace": result._state.trimmed().trace}


def assert_same(found, expected):
    np.testing.assert_equal(outcome(found), outcome(expected))


def reloaded(result, folder):
    result.save(folder / "saved.npz")
    return fp.load(folder / "saved.npz")


@contextmanager
def short_jobs(steps=7, *, stop_after=None, stop=KeyboardInterrupt):
    """Cut recorded runs into jobs of `steps`, and raise `stop` once `stop_after` of them are done."""
    done, whole = itertools.count(), Pacer.stages

    def stages(pacer, chains, total, recording=None):
        if recording is None:
            yield from whole(pacer, chains, total)
            return
        for first in range(0, total, steps):
            if next(done) == stop_after:
                raise stop
            yield (chains := pacer.engine.advance(chains, min(steps, total - first), recording))

    with mock.patch.object(Pacer, "stages", stages):
        yield


def interrupted(call, jobs, steps=7):
    """What `call` has done when Ctrl-C comes after this many jobs."""
    with short_jobs(steps, stop_after=jobs), pytest.raises(KeyboardInterrupt) as caught:
        call()
    return caught.value.result
