"""Noise that can vanish because the mean fits some outcomes exactly, and the like models that are proper."""

import numpy as np
import pytest
from scipy import stats

import fastprox as fp

ROW = np.arange(42)
Y, X = np.random.default_rng(0).normal(size=(2, 42))
TABLE = {"y": Y, "x": X, "g": ROW // 6, "h": ROW % 6, "even": ROW % 2 == 0, "row": ROW}
TIED = {"y": np.where(ROW < 3, 1.0, Y)}


def noisy(formula, noise, level, columns=None, prior=None, family="gaussian", **options):
    """The rows in `level` are the first level of the factor f."""
    table = TABLE | {"f": np.where(level, "a", "b")} | (columns or {})
    parameters = {"shape" if family == "gamma" else "sigma": noise}
    return fp.Regression(
        formula, table, family=family, parameters=parameters, priors={"coefficients": prior}, **options
    )


IMPROPER = {
    "a row in each group": lambda: noisy("y ~ 1 + (1 | g)", "~ f", ROW % 6 == 0),
    "groups of their own": lambda: noisy("y ~ 1 + (1 | g)", "~ f", ROW < 6, {"g": np.minimum(ROW, 6 + ROW % 4)}),
    "crossed groups": lambda: noisy("y ~ 1 + (1 | g) + (1 | h)", "~ f", (ROW % 6 == 0) | (ROW < 3)),
    "varying slopes": lambda: noisy("y ~ x + (x | g)", "~ f", ROW % 6 < 2),
    "an effect for each row": lambda: noisy("y ~ 1 + (1 | row)", "~ x", ROW < 0),
    "a smooth": lambda: noisy("y ~ s(x)", "~ f", ROW < 4),
    "beside a slope": lambda: noisy("y ~ 1 + (1 | g)", "~ f + x", ROW % 6 == 0),
    "beside a factor": lambda: noisy("y ~ x", "~ even + f", ROW < 2),
    "a column of numbers": lambda: noisy("y ~ x", "~ 0 + f", ROW < 0, {"f": np.where(ROW < 2, ROW + 2, 0)}),
    "ties": lambda: noisy("y ~ 1", "~ f", ROW < 3, TIED),
    "ties under a heavy tail": lambda: noisy("y ~ 1", "~ f", ROW < 3, TIED, stats.t(3, 0, 2)),
    "a line on the scale of the link": lambda: noisy(
        "y ~ x + offset(h)", "~ f", ROW < 6, {"y": np.exp(np.where(ROW < 6, X + ROW, Y))}, family="gamma"
    ),
}
PROPER = {
    "two rows in each group": lambda: noisy("y ~ 1 + (1 | g)", "~ f", ROW % 6 < 2),
    "groups of the noise alone": lambda: noisy("y ~ 1", "~ f + (1 | g)", ROW % 6 == 0),
    "a heavy tail without ties": lambda: noisy("y ~ 1 + (1 | g)", "~ f", ROW % 6 == 0, prior=stats.t(7, 0, 0.5)),
    "ties under a normal prior": lambda: noisy("y ~ 1", "~ f", ROW < 3, TIED, stats.norm(0, 0.5)),
}


@pytest.mark.parametrize("case", IMPROPER)
def test_a_level_of_the_noise_that_is_fitted_exactly_is_improper(case):
    with pytest.raises(fp.ConvergenceError, match=r"improper: row 0 is in a level of the noise's formula.*prior"):
        fp.sample(IMPROPER[case](), rng=0)


@pytest.mark.parametrize("case", PROPER)
def test_the_like_models_that_are_proper_are_fitted(case):
    assert fp.sample(PROPER[case](), ess=400, rng=0).converged


@pytest.mark.parametrize("family", ["gaussian", "gamma"])
def test_default_priors_on_a_level_of_one_row_groups_are_refused_as_a_funnel(family):
    table = TABLE | {"y": np.exp(Y), "f": ROW < 20, "g": np.minimum(ROW, 20 + ROW % 4)}
    parameters = {"shape" if family == "gamma" else "sigma": "~ f"}
    with pytest.raises(fp.ConvergenceError, match=r"^Row 0 is in a level of the noise's formula.*funnel.*Merge"):
        fp.sample(fp.Regression("y ~ 1 + (1 | g)", table, family=family, parameters=parameters), rng=0)


def one_tie(**options):
    group = np.maximum(ROW, 1)
    return fp.Regression("y ~ 1 + (1 | g)", {"y": Y[group], "g": group}, **options)


@pytest.mark.parametrize("priors", [{}, {"sigma": None}], ids=str)
def test_one_tie_among_groups_of_one_row_lets_the_noise_vanish(priors):
    with pytest.raises(fp.ConvergenceError, match=r"improper: the model fits the outcomes exactly.*noise_scale"):
        fp.sample(one_tie(priors=priors), rng=0)


def test_a_prior_whose_density_falls_to_zero_holds_that_noise():
    assert fp.sample(one_tie(priors={"sigma": stats.gamma(4, 0, 0.2)}), ess=400, rng=0).converged


def test_a_flat_precision_needs_no_tie():
    model = fp.Regression(
        "y ~ 1 + (1 | row)", TABLE | {"y": stats.norm.cdf(Y)}, family="beta", priors={"precision": None}
    )
    with pytest.raises(fp.ConvergenceError, match=r"improper.*'precision'"):
        fp.sample(model, rng=0)
