"""What rejected proposals show of a user's potential is not ignored."""

import numba
import numpy as np
import pytest
from posteriors import vectorized

import fastprox as fp


def cut(outside, dim=1, edge=1.0):
    return vectorized(lambda x: np.where(x[:, -1] > edge, outside, np.sum(x * x, axis=1) / 2), lambda x: x, dim)


def compiled(code):
    """N(0, 1) whose log density is NaN beyond 1, where it returns `code`."""
    doubles = numba.types.CPointer(numba.float64)

    @numba.cfunc(numba.intc(numba.uintp, doubles, doubles, doubles, numba.types.voidptr))
    def log_density(dim, x, gradient, value, data):
        value[0], gradient[0] = np.nan if x[0] > 1 else -(x[0] ** 2) / 2, -x[0]
        return code if x[0] > 1 else 0

    return fp.Potential.from_log_density(log_density, dim=1)


@pytest.mark.parametrize(
    ("target", "place"),
    [
        (cut(np.nan), r"'x\[0\]' is 1"),
        (cut(np.nan, dim=20, edge=2.5), r"'x\[19\]' is 2.5"),
        (fp.Composite(cut(np.nan, dim=2), l1=0.1, lower=-5), r"'x\[1\]' is 1"),
        (vectorized(lambda x: x[:, 0] ** 2 / 2, lambda x: np.where(x > 1, np.nan, x), 1), r"'x\[0\]' is 1"),
    ],
)
@pytest.mark.parametrize("options", [{}, {"sampler": fp.MALA()}, {"keep": "moments"}], ids=str)
def test_nan_beside_the_draws_denies_convergence(target, place, options):
    with pytest.raises(fp.ConvergenceError, match=rf"NaN beside the draws.*{place}.*Composite.*\+inf") as raised:
        fp.sample(target, rng=0, **options)
    assert raised.value.result.stats.invalid > 0


def test_nan_in_a_run_of_fixed_length_is_a_warning():
    with pytest.warns(fp.ConvergenceWarning, match="NaN beside the draws"):
        assert not fp.sample(cut(np.nan), draws=200, rng=0).converged


def test_a_compiled_slip_is_not_a_bad_point():
    with pytest.raises(fp.ConvergenceError, match="NaN beside the draws"):
        fp.sample(compiled(0), rng=0)


@pytest.mark.parametrize(
    "build", [lambda: cut(np.inf), lambda: fp.Composite(cut(np.nan), upper=1), lambda: compiled(1)]
)
def test_each_way_to_state_a_support_converges(build):
    """The mean of N(0, 1) below 1, within 5 Monte Carlo errors: a false-alarm level of 6e-7. Uncut, it is 20 off."""
    fit = fp.sample(build(), rng=0)
    assert abs(fit.mean[0] + 0.2876) < 5 * fp.diagnostics.mcse(fit["x[0]"])


def test_nan_behind_a_barrier_or_far_from_the_mass_cuts_nothing():
    with np.errstate(invalid="ignore"):
        barrier = fp.sample(vectorized(lambda x: x[:, 0] - 2 * np.log(x[:, 0]), lambda x: 1 - 2 / x, 1), rng=0)
    assert barrier.converged and barrier.stats.invalid > 0
    assert fp.sample(cut(np.nan, edge=7.0), rng=0).converged


def test_a_wall_in_a_potential_that_is_not_convex_is_not_called_a_funnel():
    def value(x):
        return np.where(x[:, 0] > 1, np.inf, 3 * np.log1p(x[:, 0] ** 2 / 5))

    target = vectorized(value, lambda x: 6 * x / (5 + x * x), 1)
    with pytest.raises(fp.ConvergenceError, match=r"infinite beside the draws.*Composite"):
        fp.sample(target, rng=0)
    assert fp.sample(fp.Composite(target, upper=1), rng=0).converged


def test_divergences_lead_to_the_place_where_convexity_fails():
    """A ripple that starts 2.8 sds out, which no chain is in when the run ends."""

    def both(x):
        beyond = np.maximum(x - 2.8, 0)
        return np.sum(x * x / 2 + 4 * np.sin(300 * beyond) ** 2, axis=1), x + 1200 * np.sin(600 * beyond)

    options = {"tuning": fp.Tuning(0.9, [0], [1], leaps=4), "start": np.linspace(-1, 1, 32)[:, None], "warmup": 0}
    with pytest.warns(fp.ConvergenceWarning):
        fit = fp.sample(
            fp.Potential(both, True, dim=1, vectorized=True), fp.Hamiltonian(0.9), draws=400, rng=0, **options
        )
    assert fit.stats.divergences > 0 and fit.log_concave is False


@pytest.mark.parametrize("shift", [100, 300])
def test_a_convex_potential_that_is_huge_at_the_origin_is_sampled(shift):
    """Each turned coordinate is the log of an exponential variable; 5 Monte Carlo errors, as above."""
    turn = np.linalg.qr(np.random.default_rng(0).standard_normal((6, 6)))[0]

    @np.errstate(all="ignore")
    def both(x):
        turned = (x + shift) @ turn
        return np.sum(np.exp(turned) - turned, axis=1), np.expm1(turned) @ turn.T

    turned = (fp.sample(fp.Potential(both, True, dim=6, vectorized=True), rng=0).draws + shift) @ turn
    assert (abs(turned.mean(axis=(0, 1)) + np.euler_gamma) < 5 * fp.diagnostics.mcse(turned)).all()
