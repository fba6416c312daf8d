import sys

import numpy as np
import pytest
import xarray
from matplotlib import pyplot
from scipy import stats

from fastprox._results.export import to_datatree

NAMES = ["level", "cost / unit"]
OBSERVED = np.random.default_rng(1).normal(size=30)
needs_arviz = pytest.mark.skipif(sys.version_info < (3, 12), reason="ArviZ 1.x needs Python 3.12")


def fitted(offset=0.0):
    """Exact draws for a normal mean, whose predictions `offset` spoils."""
    draws = np.random.default_rng(0).normal([OBSERVED.mean(), 0], 30**-0.5, size=(4, 250, 2))
    pointwise = stats.norm.logpdf(OBSERVED, draws[..., :1] + offset)
    return to_datatree(
        draws,
        NAMES,
        sample_stats={"lp": pointwise.sum(axis=2), "acceptance_rate": np.ones((4, 250))},
        log_likelihood=pointwise,
        observed=OBSERVED,
        attributes={"sampler": "MALA", "converged": True, "thin": 1},
    )


def test_draws_are_copied_under_their_names():
    draws, lp = np.arange(24.0).reshape(3, 4, 2), np.zeros((3, 4))
    tree = to_datatree(
        draws, NAMES, sample_stats={"lp": lp}, log_likelihood=None, observed=None, attributes={"sampler": "MALA"}
    )
    assert set(tree.children) == {"posterior", "sample_stats"}
    np.testing.assert_array_equal(tree["posterior"]["x"].sel(coordinate=NAMES[1]), draws[..., 1])
    assert not np.shares_memory(tree["posterior"]["x"].values, draws)
    assert not np.shares_memory(tree["sample_stats"]["lp"].values, lp)
    assert tree["posterior"].attrs["sampler"] == "MALA"


def test_every_group_survives_netcdf(tmp_path):
    # SciPy writes classic netCDF, which holds one group a file and fewer types than netCDF-4.
    for name, group in fitted().children.items():
        group.to_dataset().to_netcdf(tmp_path / name, engine="scipy")
        xarray.testing.assert_identical(xarray.load_dataset(tmp_path / name, engine="scipy"), group.to_dataset())


@needs_arviz
@pytest.mark.filterwarnings("error")
def test_arviz_summarises_and_compares_without_a_warning():
    import arviz

    tree = fitted()
    assert list(arviz.summary(tree).index) == [f"x[{name}]" for name in NAMES]
    # Leaving one out of a normal mean with a flat prior has a closed form; 0.3 is over 5 Monte Carlo errors.
    exact = stats.norm.logpdf(OBSERVED, (OBSERVED.sum() - OBSERVED) / 29, np.sqrt(30 / 29)).sum()
    assert arviz.loo(tree).elpd == pytest.approx(exact, abs=0.3)
    assert list(arviz.compare({"off": fitted(1.0), "right": tree}).index) == ["right", "off"]


@needs_arviz
@pytest.mark.filterwarnings("error")
def test_arviz_plots_without_a_warning():
    import arviz

    pyplot.switch_backend("agg")
    figure = arviz.plot_trace(fitted(), backend="matplotlib").viz["figure"].item()
    assert [len(axes.lines) for axes in figure.axes] == [4, 4]
    pyplot.close(figure)
