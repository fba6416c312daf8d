import pickle

import arviz
import numpy as np
import pytest
import xarray
from family_tables import table_for
from matplotlib import pyplot
from scipy import stats

import fastprox as fp
from fastprox._results import export
from fastprox._results.export import to_arviz
from fastprox.regression.export import outcome_groups

NAMES = ["level", "cost / unit"]
OBSERVED = np.random.default_rng(1).normal(size=30)
X = np.random.default_rng(2).normal(size=(30, 2))
needs_arviz_1 = pytest.mark.skipif(arviz.__version__.startswith("0."), reason="ArviZ 1.x needs Python 3.12")


@pytest.fixture
def as_datatree(monkeypatch):
    monkeypatch.setattr(export, "_has_arviz_before_1", lambda: False)


def elpd(tree):
    return arviz.loo(tree).elpd_loo if arviz.__version__.startswith("0.") else arviz.loo(tree).elpd


def regression(X=X, y=OBSERVED > 0, **options):
    return fp.GLM(X, y, family="logistic", prior_scale=1, **options)


def fitted(offset=0.0):
    """Exact draws for a normal mean, whose predictions `offset` spoils."""
    draws = np.random.default_rng(0).normal([OBSERVED.mean(), 0], 30**-0.5, size=(4, 250, 2))
    pointwise = stats.norm.logpdf(OBSERVED, draws[..., :1] + offset)
    return to_arviz(
        draws,
        NAMES,
        None,
        sample_stats={"lp": pointwise.sum(axis=2), "acceptance_rate": np.ones((4, 250))},
        further=outcome_groups("y", OBSERVED, pointwise, None),
        attributes={"sampler": "MALA", "converged": True, "thin": 1},
    )


def test_draws_are_copied_under_their_names(as_datatree):
    draws, lp = np.arange(24.0).reshape(3, 4, 2), np.zeros((3, 4))
    tree = to_arviz(draws, NAMES, None, sample_stats={"lp": lp}, further={}, attributes={"sampler": "MALA"})
    assert set(tree.children) == {"posterior", "sample_stats"}
    np.testing.assert_array_equal(tree["posterior"]["x"].sel(coordinate=NAMES[1]), draws[..., 1])
    assert not np.shares_memory(tree["posterior"]["x"].values, draws)
    assert not np.shares_memory(tree["sample_stats"]["lp"].values, lp)
    assert tree["posterior"].attrs["sampler"] == "MALA"


def test_every_group_survives_netcdf(tmp_path, as_datatree):
    # SciPy writes classic netCDF, which holds one group a file and fewer types than netCDF-4.
    for name, group in fitted().children.items():
        group.to_dataset().to_netcdf(tmp_path / name, engine="scipy")
        xarray.testing.assert_identical(xarray.load_dataset(tmp_path / name, engine="scipy"), group.to_dataset())


@pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
def test_arviz_summarises_and_compares_without_a_warning():
    tree = fitted()
    assert list(arviz.summary(tree).index) == [f"x[{name}]" for name in NAMES]
    # Leaving one out of a normal mean with a flat prior has a closed form; 0.3 is over 5 Monte Carlo errors.
    exact = stats.norm.logpdf(OBSERVED, (OBSERVED.sum() - OBSERVED) / 29, np.sqrt(30 / 29)).sum()
    assert elpd(tree) == pytest.approx(exact, abs=0.3)
    assert list(arviz.compare({"off": fitted(1.0), "right": tree}).index) == ["right", "off"]


@needs_arviz_1
@pytest.mark.filterwarnings("error")
def test_arviz_plots_without_a_warning():
    pyplot.switch_backend("agg")
    figure = arviz.plot_trace(fitted(), backend="matplotlib").viz["figure"].item()
    assert [len(axes.lines) for axes in figure.axes] == [4, 4]
    pyplot.close(figure)


def test_rows_without_information_change_nothing_in_arviz():
    y, ones = np.r_[1, 0, 1, OBSERVED > 0], np.ones(30)
    padded = regression(
        np.r_[[[0, 0], [1, 1], [1, 1]], X], y, trials=np.r_[1, 0, 1, ones], weights=np.r_[1, 1, 0, ones]
    )
    found, expected = (fp.sample(one, ess=400, rng=0).to_arviz(log_likelihood=True) for one in (padded, regression()))
    assert elpd(found) == pytest.approx(elpd(expected))
    assert found["observed_data"]["observation"].values.tolist() == list(range(3, 33))


def test_only_the_model_that_was_sampled_gives_its_log_likelihood():
    bounded = fp.Composite(regression(), lower=-1)
    fit = fp.sample(bounded, ess=100, rng=0)
    assert X.tobytes() not in pickle.dumps(fit)
    for result, target in (fit, bounded.smooth), (pickle.loads(pickle.dumps(fit)), bounded):
        assert result.to_arviz(log_likelihood=target)["log_likelihood"]["y"].shape[2] == 30
        with pytest.raises(ValueError, match="log_likelihood is not the target that this fit came from"):
            result.to_arviz(log_likelihood=fp.Composite(regression(X[:, ::-1]), lower=-1))


@pytest.mark.parametrize(("sampler", "biased"), [(fp.LMC(), "true"), (None, "false")])
def test_the_export_says_whether_it_is_biased(sampler, biased):
    assert fp.sample(regression(), sampler=sampler, ess=100, rng=0).to_arviz()["posterior"].attrs["biased"] == biased


@pytest.mark.filterwarnings("ignore:::arviz", "ignore:::arviz_plots")
@pytest.mark.parametrize("family", ["gaussian", "logistic", "poisson", "categorical"])
def test_arviz_works_on_a_glm_and_knows_counts_and_labels_from_measurements(family):
    pyplot.switch_backend("agg")
    table = table_for(family, 40)
    y = table.y.round() if family == "gaussian" else table.y
    fit = fp.sample(fp.GLM(table[["x"]], y, family=family, prior_scale=2), chains=4, ess=400, rng=0)
    tree = fit.to_arviz(log_likelihood=True, posterior_predictive=True)
    kinds = {tree[group]["y"].dtype.kind for group in ("observed_data", "posterior_predictive")}
    assert kinds == {"f" if family == "gaussian" else "i"}
    if arviz.__version__.startswith("0."):
        arviz.plot_ppc(tree, num_pp_samples=5)
    elif family in ("gaussian", "poisson"):
        (arviz.plot_ppc_dist if family == "gaussian" else arviz.plot_ppc_rootogram)(tree)
    else:
        arviz.plot_ppc_pava(tree, data_type="binary" if family == "logistic" else family)
    if family == "logistic":
        arviz.plot_forest(tree)
        arviz.plot_energy(tree)
    pyplot.close("all")
