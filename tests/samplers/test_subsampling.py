"""The subsampled accept step is exact. It is forced on data so small and skewed that its stand-in is far off."""

import numpy as np
import pytest
from laws import FALSE_ALARM, Quadrature, assert_means
from scipy import stats

import fastprox as fp
from fastprox._form.form import NormalForm
from fastprox._prepare import geometry
from fastprox.regression.families.catalogue import FAMILIES
from fastprox.regression.families.response import Response
from fastprox.regression.glm import expansion

CHAINS = 60_000
TAIL = 0.002


def skewed(family, dim):
    """Thirty rows with few events, and every per-row option that the family has."""
    rng = np.random.default_rng(0)
    X = np.c_[np.ones(30), rng.exponential(1, 30)][:, :dim]
    options = {"weights": rng.uniform(0.5, 1.5, 30), "offset": rng.normal(0, 0.2, 30)}
    y = np.arange(30) % 5 == 0
    if family != "poisson" and dim == 2:
        options["trials"] = rng.integers(1, 4, 30)
    return fp.GLM(X, y, family=family, prior_scale=3, prior_mean=0.5, **options)


def keep_in_full(monkeypatch, every=0):
    """No row, or one in `every`. Left alone, the rule would keep all of so few."""

    def kept(sums, dim):
        return np.arange(len(sums.norm)) % every == 0 if every else np.zeros(len(sums.norm), bool)

    monkeypatch.setattr(expansion, "_kept_rows", kept)


def forced(target):
    """Its coordinates are not the expansion's own."""
    laplace = geometry.laplace_map(target.form, target.mode())
    scale = laplace.matrix.toarray() @ np.tril(np.full((target.dim,) * 2, 0.4) + 0.7 * np.eye(target.dim))
    return fp.Tuning(0.7, laplace.centre + 0.3 * laplace.widths, scale, leaps=2, subsampled=True)


def assert_keeps_its_law(target, seed=0, steps=9):
    """From exact draws, in the bulk and in each coordinate's two tails."""
    law, rng = Quadrature.of(target), np.random.default_rng(seed)
    start = law.draw(CHAINS, rng)
    run = fp.evolve(target, fp.Hamiltonian(period=3), steps=steps, start=start, tuning=forced(target), rng=rng)
    law.assert_fits(run.positions)
    for limits, sign in zip(np.quantile(start, [TAIL, 1 - TAIL], axis=0), (-1, 1), strict=True):
        before, after = sign * start > sign * limits, sign * run.positions > sign * limits
        for entered, left in zip((after & ~before).sum(axis=0), (before & ~after).sum(axis=0), strict=True):
            assert entered + left > 20
            assert stats.binomtest(int(entered), int(entered + left)).pvalue > FALSE_ALARM / 4, (entered, left)
    return run


@pytest.mark.parametrize("family", ["logistic", "probit", "poisson"])
@pytest.mark.parametrize(("dim", "every", "margin"), [(1, 0, 4), (2, 0, 1), (2, 4, 0.5)])
def test_the_chain_keeps_the_posterior(monkeypatch, family, dim, every, margin):
    """Under the least margin, many moves go beyond the radius and take the full accept step."""
    keep_in_full(monkeypatch, every)
    monkeypatch.setattr(expansion, "_MARGIN", margin)
    target = skewed(family, dim)
    assert 0.3 < assert_keeps_its_law(target).stats.acceptance < 0.99
    assert geometry.expansion(target.form).kept == (8 if every else 0)


@pytest.mark.simd
def test_a_chain_without_the_test_is_caught(monkeypatch):
    keep_in_full(monkeypatch)
    target = skewed("logistic", 1)
    geometry.expansion(target.form).cumulative[:] = 0
    with pytest.raises(AssertionError, match=r"Kolmogorov|mean"):
        assert_keeps_its_law(target)


@pytest.mark.simd
@pytest.mark.parametrize("family", ["logistic", "probit", "poisson"])
def test_a_bound_that_is_too_small_is_an_error(monkeypatch, family):
    keep_in_full(monkeypatch)
    target = skewed(family, 1)
    geometry.expansion(target.form).cumulative[:] *= 0.1
    with pytest.raises(fp.SamplingError, match=r"times the bound.*sampler=Hamiltonian\(\)"):
        fp.evolve(target, fp.Hamiltonian(), steps=20, chains=64, tuning=forced(target), rng=0)


@pytest.mark.simd
def test_it_agrees_with_the_full_accept_step_from_the_mode(monkeypatch):
    keep_in_full(monkeypatch)
    rng = np.random.default_rng(1)
    X = np.c_[np.ones(150), rng.exponential(1, (150, 4))]
    target = fp.GLM(X, rng.random(150) < 0.2, family="logistic", prior_scale=2)
    laplace = geometry.laplace_map(target.form, target.mode())

    def statistics(subsampled, seed):
        tuning = fp.Tuning(0.5, laplace.centre, laplace.matrix.array, leaps=2, subsampled=subsampled)
        run = fp.evolve(target, fp.Hamiltonian(), steps=80 if subsampled else 20, chains=8000, tuning=tuning, rng=seed)
        z = (run.positions - laplace.centre) / laplace.widths
        return np.c_[z, z**2, z > 2, z < -2]

    full = statistics(False, 0)
    assert_means(statistics(True, 1) - full, 0)
    with pytest.raises(AssertionError, match="standard errors"):
        assert_means(full[:, :5], 0)  # as the stand-in would have it


@pytest.mark.simd
@pytest.mark.parametrize("dim", [1, 3, 8, 17, 50])
def test_the_stand_in_and_the_remainders_add_up_to_the_potential(dim):
    rng = np.random.default_rng(dim)
    X = rng.standard_t(5, (6001, dim)) * np.geomspace(0.01, 100, dim)
    target = fp.GLM(X, rng.random(len(X)) < 0.4, family="logistic", prior_scale=2, offset=rng.normal(0, 0.1, len(X)))
    found, v = geometry.expansion(target.form), rng.normal(size=(5, dim))
    z, bounds = found.map.matrix.adjoint(X), np.diff(found.cumulative)
    shifts, eta = v @ z.T, found.likelihood.offset
    remainders = np.logaddexp(0, eta + shifts) - np.logaddexp(0, eta) - found.likelihood.a * shifts
    remainders = (remainders - shifts * (found.slope + found.curvature * shifts / 2)) * (bounds > 0)
    gaps = target.potential(found.map.leave(v)) - NormalForm(found.stand_in).evaluate(v)[0] - remainders.sum(axis=1)
    assert np.ptp(gaps) < 1e-9
    np.testing.assert_allclose(found.norm, np.linalg.norm(z, axis=1), rtol=1e-10)
    assert (abs(remainders) <= bounds * (abs(shifts) / found.norm) ** 3 + 1e-14).all()


@pytest.mark.parametrize("family", ["logistic", "probit", "poisson"])
@pytest.mark.parametrize("y", [0, 1, 3])
def test_the_third_derivative_stays_under_its_bound(family, y):
    eta = np.linspace(-25, 25, 5001)
    trials = None if family == "poisson" else np.full(len(eta), 3.0)
    rows = FAMILIES[family].likelihood(Response(np.full(len(eta), float(y)), np.full(len(eta), 0.7), trials=trials))
    for reach in (0, 0.3, 2):
        bound = rows.family.third_bound(rows, eta, rows.family.curvature(rows, eta), np.full(len(eta), reach))
        sizes = [
            abs(rows.family.curvature(rows, eta + shift + 1e-4) - rows.family.curvature(rows, eta + shift - 1e-4))
            for shift in np.linspace(-reach, reach, 9)
        ]
        assert 0.5 < (np.max(sizes, axis=0) / 2e-4 / (bound + 1e-200)).max() < 1 + 1e-5
