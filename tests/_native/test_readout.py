"""A readout's Python function cannot raise inside a job, so its error must come out afterwards."""

import numpy as np
import pytest

from fastprox._engine.chains import Chains
from fastprox._engine.engine import read_out
from fastprox._native.readout import Called, Chained, Clipped, Readout

WRAPPERS = {
    "alone": lambda inner: inner,
    "chained": lambda inner: Chained(Readout(2), inner),
    "clipped": lambda inner: Clipped(inner, np.zeros(2), np.ones(2)),
}


@pytest.mark.parametrize("name", WRAPPERS)
def test_an_error_in_a_readouts_function_is_raised(name):
    def broken(points):
        raise ZeroDivisionError

    chains = Chains.begin(np.zeros((3, 2)), np.random.default_rng(0))
    with pytest.raises(ZeroDivisionError):
        read_out(WRAPPERS[name](Called(broken, 2, 2)), chains)
