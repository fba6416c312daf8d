"""What holds for all diagnostics alike."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from autoregression import autoregression

from fastprox._diagnostics import _series
from fastprox.diagnostics import ess, mcse, nested_rhat, rhat

DIAGNOSTICS = {
    "bulk": ess,
    "tail": partial(ess, method="tail"),
    "mean": partial(ess, method="mean"),
    "mcse": mcse,
    "rhat": rhat,
    "nested": nested_rhat,
}
pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(params=DIAGNOSTICS.values(), ids=DIAGNOSTICS)
def diagnostic(request):
    return request.param


@pytest.mark.parametrize("shape", [(4, 1000), (1024, 1)])
def test_constant_draws_get_nan(diagnostic, shape):
    assert np.isnan(diagnostic(np.full(shape, 0.1)))


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_value_that_is_not_finite_spoils_its_own_coordinate_only(diagnostic, bad):
    draws = autoregression(4, 100, 0.5, 2)
    clean = diagnostic(draws)
    draws[2, 50, 0] = bad
    np.testing.assert_array_equal(diagnostic(draws), [np.nan, clean[1]])


@pytest.mark.parametrize(("chains", "length", "frozen"), [(4, 1000, 4), (1024, 20, 1024), (64, 200, 1)])
def test_frozen_chains_are_flagged(diagnostic, chains, length, frozen):
    draws = autoregression(chains, length, 0)[..., 0]
    draws[:frozen] = draws[:frozen, :1]
    np.testing.assert_equal(diagnostic(draws), np.inf if diagnostic in (rhat, nested_rhat) else np.nan)


def test_a_masked_value_counts_as_missing(diagnostic):
    assert np.isnan(diagnostic(np.ma.masked_greater(autoregression(4, 100, 0), 1)))


def test_one_short_chain_that_rejected_every_move_is_not_a_fault(diagnostic):
    draws = autoregression(1024, 5, 0.5)[..., 0]
    draws[0] = draws[0, 0]
    assert np.isfinite(diagnostic(draws))


@pytest.mark.parametrize("shape", [(4, 100), (128, 5)])
@pytest.mark.parametrize("scale", [1e-200, 1e-18, 1e-12, 1e12, 1e200])
def test_the_scale_of_the_draws_does_not_matter(diagnostic, shape, scale):
    draws = autoregression(*shape, 0.5)
    unit = scale if diagnostic is mcse else 1
    # Rounding may part the two draws that folding about the median leaves tied.
    np.testing.assert_allclose(diagnostic(draws * scale) / unit, diagnostic(draws), rtol=1e-4)


def test_every_form_of_input_gives_the_same_result(diagnostic):
    whole = (100 * autoregression(4, 50, 0.5)[..., 0]).astype(np.int16)
    forms = [whole, whole.tolist(), np.asfortranarray(whole), whole.repeat(2, axis=1)[:, ::2]]
    forms += [whole.astype(np.float32), pd.DataFrame(whole), pd.DataFrame(whole, dtype="Int64")]
    assert {diagnostic(form) for form in forms} == {diagnostic(whole.astype(float))}


def test_trailing_axes_are_kept_across_batches(diagnostic, monkeypatch):
    monkeypatch.setattr(_series, "_BATCH_VALUES", 4 * 4 * 50)
    draws = autoregression(4, 50, 0.5, 6).reshape(4, 50, 2, 3)
    expected = [[diagnostic(draws[:, :, row, column]) for column in range(3)] for row in range(2)]
    np.testing.assert_allclose(diagnostic(draws), expected, rtol=1e-12)


@pytest.mark.parametrize(
    ("draws", "message"),
    [
        ([1.0, 2.0], r"draws has shape \(2,\).*draws\[None\]"),
        (np.zeros((4, 0)), "holds nothing"),
        ([[1, 2], [3]], "pass a rectangular array"),
        ([["a", "b"]], "dtype"),
        (np.ones((2, 4), complex), "complex128"),
    ],
)
def test_bad_draws_are_refused(diagnostic, draws, message):
    with pytest.raises(ValueError, match=message):
        diagnostic(draws)
