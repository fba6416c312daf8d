"""Checkpoints that the first release wrote are picked up by the same calls, and go on to the right law."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from released import calls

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
