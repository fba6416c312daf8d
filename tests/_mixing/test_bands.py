import math

import numpy as np
import pytest
from scipy import stats

from fastprox._mixing.bands import lagged_upper, lower_limit_of_mean, share_not_met

TIMES = np.arange(200)


def test_band_on_meeting_times_holds_at_all_times_as_often_as_promised():
    """False alarm below 1e-4. The same check rejects the band of a far higher risk."""
    samples, survival = np.random.default_rng(0).geometric(0.05, size=(1000, 500)), 0.95**TIMES
    allowed = stats.binom.isf(1e-4, len(samples), 0.02)

    def failures(risk):
        return sum(np.any(share_not_met(meetings, TIMES, risk) < survival) for meetings in samples)

    assert failures(0.02) <= allowed < failures(0.4)


def test_band_falls_far_below_the_dkw_margin_once_all_pairs_have_met():
    assert share_not_met(np.full(4096, 3.0), TIMES, 0.025)[[2, 3]].round(3).tolist() == [1, 0.002]


def test_pairs_that_have_not_met_are_never_dropped():
    meetings = np.repeat([1, math.inf], [700, 300])
    assert share_not_met(meetings, TIMES, 0.025)[-1] > 0.3
    assert np.all(lagged_upper(np.append(np.ones(999), math.inf), 10, TIMES, 0.025) == 1)


def test_a_late_meeting_counts_once_for_each_lag():
    meetings = np.repeat([1.0, 51.0], [9000, 1000])
    assert 0.5 < lagged_upper(meetings, 10, TIMES, 0.025)[1] < 0.56


@pytest.mark.parametrize(
    "law", [stats.bernoulli(0.3), stats.beta(8, 1), stats.lognorm(1)], ids=["coin", "near 1", "long"]
)
def test_the_limit_of_a_mean_holds_as_often_as_it_says(law):
    """False alarm below 1e-4. The limit is also close: a mean five errors lower is nearly always ruled out."""
    runs, samples = 400, law.rvs((400, 500), random_state=0)
    limits = np.array([lower_limit_of_mean(sample, 0.1) for sample in samples])
    allowed = stats.binom.isf(1e-4, runs, 0.1)
    assert np.sum(limits > law.mean()) <= allowed < np.sum(limits > law.mean() - 5 * law.std() / 500**0.5) / 4
