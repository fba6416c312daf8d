import numpy as np
import pytest
from scipy import special

from fastprox._native import elementwise

pytestmark = pytest.mark.simd


@pytest.mark.parametrize("name", ["exp", "expit", "log_expit", "ndtr", "log_ndtr"])
def test_each_function_agrees_with_scipy_into_the_tails(name):
    sizes = np.r_[0, np.geomspace(1e-20, 1e300, 500), np.linspace(0, 40, 1001), np.inf, np.nan]
    x = np.stack([sizes, -sizes], axis=1)[::-1]  # neither contiguous nor a whole number of vectors
    with np.errstate(over="ignore"):
        expected = getattr(np if name == "exp" else special, name)(x)
    # SciPy's ndtr loses x^2 roundings, where ours loses none.
    np.testing.assert_allclose(getattr(elementwise, name)(x), expected, rtol=5e-13, atol=1e-305)
    assert getattr(elementwise, name)(np.empty((0, 3))).shape == (0, 3)
