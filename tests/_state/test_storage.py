"""How a fit's draws grow."""

import tracemalloc

import numpy as np

import fastprox as fp
from fastprox._state import batches, run_state


def test_a_default_fit_never_copies_its_draws(monkeypatch):
    with_room, copied = run_state.RunState.with_room, []

    def watched(state, *arguments):
        roomy = with_room(state, *arguments)
        if roomy.store is not state.store:
            copied.append(state.count)
        return roomy

    monkeypatch.setattr(run_state.RunState, "with_room", watched)
    fit = fp.sample(fp.Gaussian(np.zeros(20)), fp.MALA(), rng=0)
    assert fit.draws[..., 0].size > 4 * 4000 and copied == [0]
    assert fit.draws.swapaxes(0, 1).flags.c_contiguous  # so no page holds both draws and spare room


def test_with_little_memory_the_draws_grow_by_copies_and_are_the_same(monkeypatch):
    target = fp.Gaussian(np.zeros(20))
    roomy = fp.sample(target, fp.MALA(), rng=0)
    monkeypatch.setattr(run_state, "_LARGE", 0)
    monkeypatch.setattr(run_state, "available_memory", lambda: 0)
    tight = fp.sample(target, fp.MALA(), rng=0)
    np.testing.assert_array_equal(tight.draws, roomy.draws)
    assert tight._state.store.shape[1] <= 1.25 * tight.draws.shape[1]


def test_two_continuations_share_nothing_with_each_other_or_their_fit():
    target = fp.Gaussian([0, 0])
    fit = fp.sample(target, ess=500, rng=0)
    first, second = (fp.resume(target, fit, ess=ess) for ess in (4000, 8000))
    assert not any(np.shares_memory(a.draws, b.draws) for a, b in [(fit, first), (fit, second), (first, second)])
    np.testing.assert_array_equal(second.draws[:, : fit.draws.shape[1]], fit.draws)


def test_a_run_of_known_length_has_contiguous_draws():
    assert fp.sample(fp.Gaussian([0, 0]), draws=200, rng=0).draws.flags.c_contiguous


def test_batches_are_judged_in_little_memory():
    draws, centre = np.random.default_rng(0).normal(size=(32, 32, 1500)), np.linspace(0, 1, 1500)
    found = batches.Batches.of(draws, 2, centre)
    tracemalloc.start()
    found.assess(centre=centre)
    moments = found.moments()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < sum(each.nbytes for each in found.done) / 5
    np.testing.assert_allclose(moments, [draws.mean(axis=(0, 1)), draws.var(axis=(0, 1))], atol=1e-14)
