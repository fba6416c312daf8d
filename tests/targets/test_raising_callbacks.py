"""Compiled log densities that raise. Numba and ctypes report that to `sys.unraisablehook`, not to their caller."""

import ctypes
import sys

import numba
import pytest
from numba import types
from scipy import LowLevelCallable

import fastprox as fp

DOUBLES, C_DOUBLES = types.CPointer(types.float64), ctypes.POINTER(ctypes.c_double)


def raises_after_writing(dim, x, grad, logp, _):
    logp[0] = 0.0
    grad[0] = -x[0]
    if abs(x[0]) > 2.5:
        raise ValueError("too far out")
    logp[0] -= x[0] ** 2 / 2
    return 0


@pytest.fixture(scope="module", params=["numba", "ctypes"])
def target(request):
    if request.param == "numba":
        function = numba.cfunc(types.intc(types.uintp, DOUBLES, DOUBLES, DOUBLES, types.voidptr))(raises_after_writing)
    else:
        kind = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_size_t, C_DOUBLES, C_DOUBLES, C_DOUBLES, ctypes.c_void_p)
        function = LowLevelCallable(kind(raises_after_writing))
    return fp.Potential.from_log_density(function, dim=1)


@pytest.mark.parametrize("threads", [1, 2])
def test_the_run_stops_with_the_exception_as_its_cause(target, threads):
    with pytest.raises(fp.SamplingError, match=r"raised ValueError.'too far out'.*positive code") as caught:
        fp.evolve(target, fp.MALA(1.0), steps=100, chains=512, start=[0], rng=0, threads=threads)
    assert isinstance(caught.value.__cause__, ValueError)


def test_a_single_evaluation_raises_too(target):
    assert target.potential([2]) == 2
    with pytest.raises(fp.SamplingError, match="too far out"):
        target.potential([3])


def test_other_unraisable_exceptions_reach_the_earlier_hook(target, monkeypatch):
    class Careless:
        def __del__(self):
            raise KeyError

    seen = []
    monkeypatch.setattr(sys, "unraisablehook", lambda unraisable: seen.append(unraisable.exc_type))
    target.potential([0])
    Careless()
    assert seen == [KeyError]
