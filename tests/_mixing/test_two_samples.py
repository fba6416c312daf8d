import math

import numpy as np
import pytest
from scipy import stats

from fastprox._mixing.two_samples import kolmogorov_distance, tv_lower


def test_kolmogorov_distance_matches_scipy_with_ties():
    rng = np.random.default_rng(0)
    for _ in range(20):
        first, second = rng.integers(0, 6, 37), rng.integers(1, 8, 53)
        expected = stats.ks_2samp(first, second, method="asymp").statistic
        assert kolmogorov_distance(first, np.sort(second)) == pytest.approx(expected)


def test_bound_exceeds_the_truth_no_more_often_than_its_confidence_allows():
    """False alarm below 1e-4. The same check rejects a Kolmogorov distance with no margin."""
    rng, runs, truth = np.random.default_rng(1), 200, math.erf(0.5 / math.sqrt(8))
    allowed = stats.binom.isf(1e-4, runs, 0.05)
    pairs = [(rng.normal(size=(300, 3)) + np.array([0.5, 0, 0]), rng.normal(size=(400, 3))) for _ in range(runs)]
    assert sum(tv_lower(a, b) > truth for a, b in pairs) <= allowed
    assert sum(kolmogorov_distance(a[:, 0], np.sort(b[:, 0])) > truth for a, b in pairs) > allowed


@pytest.mark.parametrize("fault", ["shift", "spread", "correlation"])
def test_faults_spread_thinly_over_coordinates_are_found(fault):
    """Each fault has total variation above 0.6; the margin and the sampling noise total under 0.2."""
    rng = np.random.default_rng(2)
    points, reference = rng.normal(size=(2, 8000, 50))
    if fault == "shift":
        points += 0.3 * (-1) ** np.arange(50)
    elif fault == "spread":
        points *= 1.2
    else:
        points[:, 1] = 0.99 * points[:, 0] + math.sqrt(1 - 0.99**2) * points[:, 1]
    assert tv_lower(points, reference) > 0.4


def test_a_users_statistic_finds_what_the_defaults_miss():
    rng = np.random.default_rng(3)
    points, reference = np.round(rng.normal(size=2000), 2), rng.normal(size=2000)
    on_lattice = {"on lattice": lambda x: x[:, 0] == np.round(x[:, 0], 2)}
    assert tv_lower(points, reference) < 0.05
    assert tv_lower(points, reference, statistics=on_lattice) > 0.9


@pytest.mark.parametrize(
    ("points", "options", "message"),
    [
        (np.zeros((4, 10, 2)), {}, "one draw of each chain"),
        (np.zeros((10, 3)), {}, "3 coordinates"),
        (np.full((10, 2), np.nan), {}, "points"),
        (np.zeros((10, 2)), {"confidence": 1}, "confidence"),
        (np.zeros((10, 2)), {"statistics": {"wide": lambda x: x}}, "wide"),
    ],
)
def test_bad_input_is_named(points, options, message):
    with pytest.raises(ValueError, match=message):
        tv_lower(points, np.zeros((10, 2)), **options)
