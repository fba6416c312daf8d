"""The checked build, which `make sanitize` tests, catches an overrun of any one object's scratch."""

import os
import subprocess
import sys

import pytest

# The inner density is given more than enough by its caller, so the buffer as a whole is never overrun.
SCRIPT = """
import numpy as np
from fastprox._native.points import evaluate_points
from fastprox._native.probe import declare_scratch
from fastprox.targets._callbacks import PythonDensity
from fastprox.targets._product import Repeated

inner = PythonDensity(lambda x, *_: (x**2, 2 * x), 1)
outer = Repeated(inner, 3)
declare_scratch(inner, inner.scratch - {missing})
evaluate_points(outer, np.ones((5, 3)), True, True)
"""


@pytest.mark.checked
@pytest.mark.skipif(os.environ.get("FASTPROX_CHECKED") != "1", reason="needs the checked build")
@pytest.mark.parametrize("missing", [0, 1])
def test_a_row_of_scratch_that_was_not_declared_is_caught(missing):
    done = subprocess.run([sys.executable, "-c", SCRIPT.format(missing=missing)], capture_output=True, text=True)
    assert (done.returncode != 0, "use-after-poison" in done.stderr) == (bool(missing), bool(missing)), done.stderr
