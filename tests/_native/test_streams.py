import numpy as np
import pytest
from laws import FALSE_ALARM, assert_standard_normal, assert_uniform
from scipy import stats

from fastprox._native import probe
from fastprox._native.streams import seed_streams

pytestmark = pytest.mark.simd
KEY = (1, 2, 3)


def test_each_stream_is_numpys_sfc64():
    streams = seed_streams(KEY, 11)
    for state, bits in zip(streams, probe.draw("bits", streams, 500), strict=True):
        generator = np.random.SFC64()
        generator.state = generator.state | {"state": {"state": state}}
        np.testing.assert_array_equal(bits, generator.random_raw(500))


def test_uniforms_are_uniform():
    assert_uniform(probe.draw("uniform", seed_streams(KEY, 20_000), 4))


@pytest.mark.parametrize("count", [1, 7, 131])
def test_the_first_normals_of_fresh_streams_are_independent(count):
    assert_standard_normal(probe.draw("normal", seed_streams(KEY, 300_000 // count), count))


def test_neighbouring_chains_are_independent_in_value_and_size():
    normals = probe.draw("normal", seed_streams(KEY, 33), 10_000).T
    assert_standard_normal(normals)
    assert_uniform(stats.chi2.cdf(normals[:, :9] ** 2, 1))


def test_the_two_normals_of_a_pair_have_a_uniform_angle_and_the_right_radius():
    x, y = probe.draw("normal", seed_streams(KEY, 1), 400_000).reshape(-1, 2).T
    assert_uniform(np.column_stack([np.arctan2(y, x) / (2 * np.pi) + 0.5, np.exp(-(x * x + y * y) / 2)]))


def test_the_tails_have_their_mass():
    levels, total = np.array([3, 3.5, 4, 4.5, 5, 6]), 2 * 10**7
    far = []
    for batch in range(20):
        normals = probe.draw("normal", seed_streams((batch, 5, 6), 8), total // 160)
        far.append(normals[abs(normals) > 3])
    far = np.concatenate(far)[:, None]
    low, high = stats.binom.interval(1 - FALSE_ALARM / (2 * len(levels)), total, stats.norm.sf(levels))
    for counts in ((far > levels).sum(axis=0), (far < -levels).sum(axis=0)):
        assert ((low <= counts) & (counts <= high)).all()


def test_the_check_rejects_a_scale_two_percent_off_and_a_shared_stream():
    streams = seed_streams(KEY, 4)
    with pytest.raises(AssertionError, match="variance"):
        assert_standard_normal(1.02 * probe.draw("normal", streams, 25_000).T)
    with pytest.raises(AssertionError, match="correlation"):
        assert_standard_normal(probe.draw("normal", streams[[0, 1, 1, 2]], 25_000).T)
