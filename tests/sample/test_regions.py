"""A region with mass is sampled or reported, and one without is ignored.

Estimates are held to 5 Monte Carlo errors, a false-alarm level of 6e-7 each, unless a test says otherwise.
`test_unweighed_regions_would_be_missed` shows that the checks can fail.
"""

import numpy as np
import pytest
from scipy import special, stats

import fastprox as fp
from fastprox._inference import stopping
from fastprox._inference.warmup import regions
from fastprox._state.batches import Batches


def mixture(weights, means, sds, dim, constant=0.0):
    """Of round normal laws, whose means lie along the first axis."""
    weights, sds = np.array(weights), np.array(sds, float)

    def both(x):
        residuals = x[:, None] - np.outer(means, np.eye(dim)[0])
        logs = np.log(weights) - dim * np.log(sds) - np.sum(residuals**2, axis=2) / (2 * sds**2)
        total = np.logaddexp.reduce(logs, axis=1)
        return constant - total, np.einsum("nk,nkj->nj", np.exp(logs - total[:, None]) / sds**2, residuals)

    return fp.Potential(both, True, dim=dim, vectorized=True)


def attempt(target, **options):
    """The fit, or None if it is not converged."""
    try:
        return fp.sample(target, **options)
    except fp.ConvergenceError:
        return None


@pytest.mark.parametrize(
    ("weights", "sds", "dim"),
    [
        ([0.99, 0.01], [0.1, 1], 10),
        ([0.5, 0.5], [0.01, 1], 2),
        ([0.98, 0.02], [1, 100], 2),
        ([0.9, 0.1], [1, 150], 10),
        ([0.5, 0.5], [1, 300], 10),
        ([0.99, 0.01], [1, 1000], 3),
        ([0.5, 0.5], [1, 50], 100),
    ],
)
def test_components_that_chains_do_not_cross_between_are_reported(weights, sds, dim):
    assert attempt(mixture(weights, [0, 0], sds, dim), ess=1000, rng=0) is None


@pytest.mark.parametrize("seed", range(3))
def test_a_small_wide_component_is_drawn_or_reported(seed):
    """The stop rule asks for three quarters of its due; a run that misses it gets a variance near 1, not 5."""
    fit = attempt(mixture([0.99, 0.01], [0, 0], [1, 20], 1), rng=seed)
    assert fit is None or 2.5 < fit.variance[0] < 10


@pytest.mark.parametrize(("weights", "variance"), [([1 - 1e-6, 1e-6], 0.01), ([1e-6, 1 - 1e-6], 1)])
def test_a_component_without_mass_holds_no_chain(weights, variance):
    squares = fp.sample(mixture(weights, [0, 0], [0.1, 1], 10), rng=0).draws ** 2
    assert (abs(squares.mean(axis=(0, 1)) - variance) < 5 * fp.diagnostics.mcse(squares)).all()


def test_a_start_in_a_mode_without_mass_does_no_harm():
    fit = fp.sample(mixture([1, 1e-12], [0, 40], [1, 1], 2), start=[40, 0], rng=0)
    assert abs(fit.mean[0]) < 5 * fp.diagnostics.mcse(fit["x[0]"])


@pytest.mark.parametrize("constant", [1e7, -1e9, 1e12])
def test_a_constant_in_the_potential_hides_no_mode(constant):
    with pytest.raises(fp.ConvergenceError, match="two modes"):
        fp.sample(mixture([0.5, 0.5], [0, 10], [1, 1], 1, constant), rng=0)
    assert fp.sample(mixture([1], [0], [1], 3, constant), ess=400, rng=0).log_concave is None


def beta_regression():
    """Non-centred, in the log sd, the log precision, the intercept and ten effects. Its joint mode has a huge sd."""
    rng = np.random.default_rng(0)
    group = np.arange(30) % 10
    mean = special.expit(-1.5 + 0.6 * rng.standard_normal(10))[group]
    y = rng.beta(300 * mean, 300 * (1 - mean))

    @np.errstate(all="ignore")
    def both(x):
        sd, precision, z = np.exp(x[:, :1]), np.exp(x[:, 1:2]), x[:, 3:]
        mu = special.expit(x[:, 2:3] + sd * z[:, group])
        a, b = mu * precision, (1 - mu) * precision
        in_a, in_b = special.digamma(a) - np.log(y), special.digamma(b) - np.log1p(-y)
        pull = ((in_a - in_b) * a * (1 - mu)) @ np.eye(10)[group]
        value = np.sum(special.betaln(a, b) - a * np.log(y) - b * np.log1p(-y), axis=1) + np.sum(z * z, axis=1) / 2
        value += sd[:, 0] ** 2 / 200 - x[:, 0] + (x[:, 1] - 5) ** 2 / 2 + x[:, 2] ** 2 / 12
        in_sd = np.sum(pull * sd * z, axis=1) + sd[:, 0] ** 2 / 100 - 1
        in_precision = np.sum(in_a * a + in_b * b - special.digamma(precision) * precision, axis=1) + x[:, 1] - 5
        return value, np.column_stack([in_sd, in_precision, pull.sum(axis=1) + x[:, 2] / 6, z + sd * pull])

    return fp.Potential(both, True, dim=13, vectorized=True)


def test_a_joint_mode_without_mass_spoils_no_fit():
    """Ten effects of sd 0.6 put the posterior's median within a factor of two of that; the mode is beyond 5."""
    assert 0.3 < np.exp(np.median(fp.sample(beta_regression(), ess=400, rng=0)["x[0]"])) < 1.2


def conflicting(mean, law):
    y = mean + np.array([-0.04, -0.88, 0.73, 0.75, 2.59, -1.43])
    priors = {"Intercept": law, "sigma": stats.expon(0, 1), "sd": stats.halfcauchy(0, 1)}
    return fp.Regression("y ~ 1 + (1|g)", {"y": y, "g": [0, 0, 0, 1, 1, 2]}, priors=priors)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("options", [{}, {"ess": 400}], ids=str)
def test_two_modes_of_a_regression_are_reported_with_a_cure_for_a_formula(seed, options):
    """By quadrature, 0.289 of the mass follows the data, and the rest the intercept's prior."""
    with pytest.raises(fp.ConvergenceError, match="prior") as raised:
        fp.sample(conflicting(41, stats.t(3, 0, 0.5)), rng=seed, **options)
    assert "Composite" not in str(raised.value) and "non-centred" not in str(raised.value)


@pytest.mark.parametrize("rows", [400, 2000])
def test_a_narrow_heavy_tailed_prior_yields_to_the_data(rows):
    """The peak at zero is 10 standard errors or more from the data, so it has no mass."""
    x = np.resize([-1.0, 1.0], rows)
    y = x / 2 + np.resize([1.0, 1, -1, -1], rows)
    model = fp.Regression("y ~ x", {"x": x, "y": y}, noise_scale=1, priors={"x": stats.cauchy(0, 1e-4)})
    assert fp.sample(model, ess=400, rng=0)["x"].mean() == pytest.approx(0.5, abs=0.05)


def test_unweighed_regions_would_be_missed(monkeypatch):
    monkeypatch.setattr(regions._Region, "explains", lambda self, points, values: np.ones(len(points), bool))
    fit = fp.sample(conflicting(41, stats.t(3, 0, 0.5)), ess=400, rng=0)
    assert fit.converged and np.mean(fit["Intercept"] > 20) < 0.05


@pytest.mark.parametrize("warmup", [0, 10])
def test_a_warm_up_too_short_to_weigh_a_mode_leaves_a_chain_in_it(warmup):
    with pytest.raises(fp.ConvergenceError):
        fp.sample(conflicting(41, stats.t(3, 0, 0.5)), warmup=warmup, rng=0)


@pytest.mark.parametrize("seed", range(6))
def test_a_heavy_tail_is_no_reason_to_refuse_one_chain(seed):
    def both(x):
        return 3 * np.log1p(x * x / 5).sum(axis=1), 6 * x / (5 + x * x)

    assert fp.sample(fp.Potential(both, True, dim=2, vectorized=True), chains=1, ess=400, rng=seed).converged


def test_separate_modes_are_not_blamed_on_too_few_draws():
    with pytest.warns(fp.ConvergenceWarning, match="second mode") as caught:
        fp.sample(conflicting(41, stats.t(3, 0, 0.5)), draws=200, rng=0)
    assert "Raise draws" not in str(caught[0].message) and "improper" not in str(caught[0].message)


def test_warm_up_counts_the_gradients_that_find_and_weigh_regions():
    """The kept chains take under half of them. The searches for modes and the probes of V take about a quarter."""
    law, rows = mixture([1 - 1e-6, 1e-6], [0, 0], [0.1, 1], 10), []

    def both(x):
        rows.append(len(x))
        return law.potential(x), law.gradient(x)

    stats = fp.sample(fp.Potential(both, True, dim=10, vectorized=True), ess=400, rng=0).stats
    assert 0.6 < stats.warmup.gradients / (sum(rows) - stats.gradients) <= 1


def test_the_tails_are_weighed_once_in_a_run(monkeypatch):
    weighed, looks = [], []
    monkeypatch.setattr(stopping, "wide_tails", lambda form: weighed.append(form) or [])
    monkeypatch.setattr(
        stopping, "missing_tail", lambda *given: looks.append(1) or ("empty" if len(looks) < 3 else None)
    )
    assert fp.sample(mixture([0.5, 0.5], [0, 0], [1, 3], 1), ess=400, rng=0).converged
    assert (len(weighed), len(looks)) == (1, 3)


def test_a_look_assesses_the_coordinates_once_and_the_potential_once(monkeypatch):
    target, calls, assess = mixture([0.5, 0.5], [0, 0], [1, 3], 1), [], Batches.assess
    state = fp.sample(target, ess=400, rng=0)._state
    monkeypatch.setattr(Batches, "assess", lambda *given, **named: calls.append(1) or assess(*given, **named))
    look = stopping._Look(state)
    assert look.shortfall(target.form.smooth.cures) is None
    assert look.is_hopeless(natural=0)  # any run is long for such a sampler, so every clause is read
    assert len(calls) == 2


def long_tailed():
    """The first coordinate is normal with sd 0.25, but for exponential tails with a millionth of the mass."""

    def potential(x):
        tails = np.log(1e-6) + x[0] - 2 * np.logaddexp(0, x[0])
        return np.sum(x[1:] ** 2) / 2 - np.logaddexp(np.log(1.6) - 8 * x[0] ** 2, tails)

    return fp.Potential(potential, dim=12)


def leave_unweighed(monkeypatch, place):
    monkeypatch.setattr(regions, "_is_missed", lambda region, points: np.ones(len(points), bool))
    monkeypatch.setattr(regions, "_weigh_all", lambda form, known, *_: (known, place * np.eye(form.dim)[:1]))


def has_right_variance(fit):
    return abs(fit.variance[0] / 0.25**2 - 1) < 5 * np.sqrt(2 / 2000)


@pytest.mark.parametrize("chains", [4, 32, 128])
def test_the_way_back_from_an_unweighed_place_is_not_among_the_draws(chains, monkeypatch):
    leave_unweighed(monkeypatch, -12)
    assert has_right_variance(fp.sample(long_tailed(), chains=chains, rng=0))


def test_ranks_would_hide_that_way_back(monkeypatch):
    leave_unweighed(monkeypatch, -12)
    monkeypatch.setattr(regions, "_LONGEST_RETURN", 0)
    fits = (attempt(long_tailed(), rng=seed) for seed in range(5))
    assert any(fit is not None and not has_right_variance(fit) for fit in fits)


def test_an_unweighed_place_that_is_never_left_is_reported(monkeypatch):
    leave_unweighed(monkeypatch, 40)
    with pytest.raises(fp.ConvergenceError, match="disagree"):
        fp.sample(mixture([1, 1e-30], [0, 40], [1, 1], 2), rng=0)


@pytest.mark.parametrize("chains", [2, 4])
def test_a_few_chains_run_long_enough_to_enter_a_second_mode(chains):
    """A run that never enters it looks healthy. With 400 effective draws, its share has a standard error of 0.015."""
    target = fp.Potential(
        lambda x: x[1] ** 2 / 2 - np.logaddexp(-(x[0] ** 2) / 2, -np.log(9) - (x[0] - 6) ** 2 / 2), dim=2
    )
    for seed in range(12):
        fit = attempt(target, chains=chains, ess=400, rng=seed)
        assert fit is None or abs(np.mean(fit["x[0]"] > 3) - 0.1) < 5 * 0.015


def test_a_slow_way_back_sets_the_least_length_of_a_fit_and_of_its_file(monkeypatch, tmp_path):
    leave_unweighed(monkeypatch, -12)
    monkeypatch.setattr(regions, "_sent_back", lambda exploration, points, request: (points[:0], np.array([200])))
    with pytest.warns(fp.ConvergenceWarning, match="only 2000 steps can show its mass"):
        fp.sample(long_tailed(), draws=1000, rng=0).save(tmp_path / "fit")
    with pytest.warns(fp.ConvergenceWarning, match="only 2000 steps"):
        longer = fp.resume(long_tailed(), fp.load(tmp_path / "fit"), draws=500)
    assert fp.resume(long_tailed(), longer, ess=400).draws.shape[1] >= 2000
