"""What `mixing` and its relatives take as draws and as a reference."""

import numpy as np
import pandas as pd
import pytest

import fastprox as fp
from fastprox._mixing.from_draws import _checked_draws
from fastprox._mixing.given import reference_points
from fastprox.diagnostics import mixing_from_draws, tv_lower

NORMAL = fp.Gaussian(pd.Series([0.0, 5.0], ["a", "b"]))
PROBLEM = {"target": NORMAL, "sampler": fp.Proximal(0.2), "start": [3, 8]}
REFERENCE = np.random.default_rng(1).normal(size=(256, 3))


def autoregression(start, steps, keep):
    rng = np.random.default_rng(0)
    draws = [start]
    for _ in range(1, steps):
        draws.append(keep * draws[-1] + np.sqrt(1 - keep**2) * rng.normal(size=start.shape))
    return np.stack(draws, axis=1)


STARTS = {
    "one point": np.full((200, 3), 3.0),
    "stationary": REFERENCE[:200],
    "a grid": np.linspace(-50, 50, 200)[:, None] * np.ones(3),
    "two groups": np.repeat([[-5.0] * 3, [5.0] * 3], 100, axis=0),
}


@pytest.mark.parametrize("steps", [2, 8, 20, 300])
@pytest.mark.parametrize("keep", [-0.8, 0, 0.5, 0.99, 1])
@pytest.mark.parametrize("start", STARTS)
def test_right_axes_are_never_refused(start, keep, steps):
    assert _checked_draws(autoregression(STARTS[start], steps, keep), None).shape == (200, steps, 3)


@pytest.mark.parametrize("start", STARTS)
def test_chains_that_stay_near_their_starts_are_not_taken_for_steps(start):
    noise = np.random.default_rng(0).normal(size=(200, 40, 3))
    _checked_draws(STARTS[start][:, None] + 0.1 * noise, None)
    stuck = np.where(np.arange(200)[:, None, None] % 20 < 19, STARTS[start][:, None], noise)
    assert _checked_draws(stuck, None).shape == (200, 40, 3)


@pytest.mark.parametrize("steps", [12, 300])
@pytest.mark.parametrize(
    ("start", "keep"), [("one point", 0), ("one point", 0.9), ("stationary", 0.9), ("stationary", -0.8)]
)
def test_swapped_axes_are_refused(start, keep, steps):
    with pytest.raises(ValueError, match=r"swapped.*np.swapaxes"):
        mixing_from_draws(autoregression(STARTS[start], steps, keep).swapaxes(0, 1), REFERENCE)


@pytest.fixture(scope="module")
def fit():
    return fp.sample(NORMAL, sampler=fp.MALA(0.2), ess=2000, rng=0)


def test_a_fit_serves_as_a_reference_and_certifies_nothing(fit, tmp_path):
    """The band's false-alarm level is 1e-4."""
    curve = fp.mixing(**PROBLEM, reference=fit, chains=512, confidence=1 - 1e-4, rng=0)
    low, high = curve.mixing_time(0.25)
    assert 0 < low <= fp.mixing(**PROBLEM).mixing_time(0.25).high <= high < np.inf
    assert not curve.certified
    fit.save(tmp_path / "fit.npz")
    again = fp.mixing(**PROBLEM, reference=fp.load(tmp_path / "fit.npz"), chains=512, confidence=1 - 1e-4, rng=0)
    np.testing.assert_array_equal(again.estimate, curve.estimate)


def test_the_draws_taken_from_a_fit_are_nearly_independent(fit):
    def correlation(draws):
        return np.corrcoef(draws[:-1, 0], draws[1:, 0])[0, 1]

    spaced = reference_points(fit, None, NORMAL)
    assert len(spaced) > 500
    assert correlation(spaced) < 0.05 + 5 / np.sqrt(len(spaced)) < correlation(fit.draws[0])


def test_every_reference_takes_a_fit(fit):
    exact = NORMAL.exact_draws(1000, rng=1)
    assert tv_lower(exact, fit, confidence=1 - 1e-4) == 0 < tv_lower(exact[:, ::-1], fit)
    assert tv_lower(pd.DataFrame(exact[:, ::-1], columns=["b", "a"]), fit, confidence=1 - 1e-4) == 0
    draws = autoregression(np.full((500, 2), 3.0), 12, 0.5) + NORMAL.mean
    assert 2 <= mixing_from_draws(draws, fit, target=NORMAL).mixing_time(0.25).estimate <= 4
    found = fp.distances(**PROBLEM, times=[1, 40], method="coupling", reference=fit, chains=512, rng=0)
    assert found.tv[0] > 0.8 and found.tv[1] < 0.2
    family = fp.cutoff(lambda size: PROBLEM | {"reference": fit}, [2], chains=256, rng=0)
    assert not family.curves[0].certified


def test_a_fit_of_the_same_law_may_have_another_constant(fit):
    same = fp.Potential(lambda x: 7 + (x[0] ** 2 + (x[1] - 5) ** 2) / 2, dim=2)
    assert fp.mixing(**PROBLEM | {"target": same}, reference=fit, chains=128, rng=0).mixing_time(0.25).low > 0


@pytest.mark.filterwarnings("ignore::fastprox.ConvergenceWarning")
@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        (fp.Gaussian([0, 5], 1.1), {}, "another target"),
        (fp.Gaussian([0, 5, 0]), {}, "another target.*dimension"),
        (fp.Composite(NORMAL, lower=-1), {}, "another target.*bounds"),
        (NORMAL, {"sampler": fp.LMC(0.5)}, "biased.*default sampler"),
        (NORMAL, {"keep": "moments"}, "keep='draws'"),
        (NORMAL, {"draws": 4, "sampler": fp.MALA(0.01)}, "not converged"),
    ],
)
def test_a_fit_that_is_no_reference_is_refused(target, options, message):
    with pytest.raises(ValueError, match=message):
        fp.mixing(**PROBLEM, reference=fp.sample(target, rng=0, **options))


@pytest.mark.parametrize(
    "target",
    [
        fp.Potential(lambda x: np.sum(x**4), dim=2),
        fp.Composite(NORMAL, lower=0),
        fp.Product(fp.Potential(lambda x: np.sum(x**4), dim=1), 3),
        fp.GLM(np.eye(2), [0, 1], family="logistic", prior_scale=1),
    ],
    ids=repr,
)
def test_a_target_without_exact_draws_names_the_cure(target):
    with pytest.raises(ValueError, match=rf"^{type(target).__name__}.*no closed-form sampler.*sample\(target\)"):
        target.exact_draws(10)
