import os
import subprocess
import sys

import numpy as np
import pytest

import fastprox as fp
from fastprox._native.cpu import instruction_sets
from fastprox._native.dispatch import INSTRUCTION_SET


def run_python(cap, *arguments, cwd=None):
    environment = os.environ | {"FASTPROX_SIMD": cap}
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=environment, cwd=cwd, capture_output=True, text=True, timeout=1800)


@pytest.mark.parametrize("other", [name for name in instruction_sets() if name != INSTRUCTION_SET])
def test_arithmetic_and_laws_hold_on_every_other_instruction_set(other, pytestconfig):
    finished = run_python(
        other, "-m", "pytest", "-q", "-m", "simd", "-p", "no:cacheprovider", cwd=pytestconfig.rootpath
    )
    assert finished.returncode == 0, finished.stdout[-5000:]


@pytest.mark.simd
def test_the_cap_chooses_the_modules_in_use(capsys):
    cap = os.environ.get("FASTPROX_SIMD")
    expected = cap if cap in instruction_sets() else instruction_sets()[-1]
    fp.show_config()
    assert expected in capsys.readouterr().out
    assert os.path.basename(os.path.dirname(sys.modules["fastprox.samplers._lmc"].__file__)) == expected


def test_an_unknown_cap_is_refused():
    assert "FASTPROX_SIMD is 'sse9'" in run_python("sse9", "-c", "import fastprox").stderr


@pytest.mark.simd
def test_subnormal_numbers_survive_sampling():
    fp.evolve(fp.Gaussian([0]), fp.MALA(), steps=100, threads=2, rng=0)
    assert (np.finfo(float).smallest_normal / 2).view(np.int64) == 2**51
