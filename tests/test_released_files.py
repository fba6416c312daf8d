"""Checkpoints that earlier releases wrote are picked up by the same calls, and go on to the right law."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from released import ambiguous_calls, calls

import fastprox as fp

FILES = Path(__file__).parent / "format1"


@pytest.mark.filterwarnings("ignore::fastprox.ConvergenceWarning")
@pytest.mark.parametrize("name", calls())
def test_the_same_call_picks_up_its_checkpoint(name, tmp_path):
    path = shutil.copy(FILES / f"checkpoint_{name}.npz", tmp_path)
    np.testing.assert_array_equal(calls()[name][1](checkpoint=path).mean, fp.load(FILES / Path(path).name).mean)


@pytest.mark.parametrize("name", ["fixed_length", "wide", "boxed", "wide_boxed"])
def test_a_fit_goes_on_to_the_law_that_a_new_one_finds(name):
    """Each mean has a standard error under sd / 100, so a gap of 0.075 sd has a false-alarm level of 1e-7."""
    target = calls()[name][0]
    old = fp.resume(target, fp.load(FILES / f"checkpoint_{name}.npz"), ess=10_000)
    new = fp.sample(target, ess=10_000, rng=1)
    assert old.converged and (abs(old.mean - new.mean) < 0.075 * np.sqrt(new.variance)).all()


@pytest.mark.filterwarnings("ignore::fastprox.ConvergenceWarning")
@pytest.mark.parametrize("name", ambiguous_calls())
@pytest.mark.parametrize("resumed", [False, True])
def test_a_checkpoint_with_an_ambiguous_call_is_picked_up_by_its_own(name, resumed, tmp_path):
    call, path = ambiguous_calls()[name], shutil.copy(FILES / f"ambiguous_{name}.npz", tmp_path)
    saved = fp.load(path)
    if resumed:
        fp.resume(call.args[0], saved, ess=200, checkpoint=path)
    found = call(checkpoint=path)
    assert (found.mean.tolist(), found.sampler) == (saved.mean.tolist(), saved.sampler)


@pytest.mark.parametrize(
    ("wrote", "asks", "argument"),
    [
        ("default_ess", "given_ess", "ess"),
        ("given_ess", "default_ess", "ess"),
        ("default_sampler", "given_sampler", "sampler"),
    ],
)
def test_a_checkpoint_with_an_ambiguous_call_is_refused_to_another(wrote, asks, argument, tmp_path):
    path = shutil.copy(FILES / f"ambiguous_{wrote}.npz", tmp_path)
    with pytest.raises(ValueError, match=f"another {argument}"):
        ambiguous_calls()[asks](checkpoint=path)
    assert Path(path).read_bytes() == (FILES / Path(path).name).read_bytes()


def test_a_checkpoint_that_was_given_new_names_but_not_new_variables_opens():
    fit = fp.load(FILES / "renamed_levels.npz")
    assert fit.names[-3:] == ("Intercept|g[a]", "Intercept|g[b]", "Intercept|g[c]")
    assert fit["Intercept|g[b]"].shape == (2, 3)
