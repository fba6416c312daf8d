"""A saved regression goes on in the coordinates that it was saved in, whatever pilot its model has today."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from regressions import fitted, model_of, table
from released import predicting_models, unsaved_coordinates
from scipy import sparse, stats

import fastprox as fp
from fastprox._inference.plan import make_plan
from fastprox._storage import archive
from fastprox.regression.reparameterisation import fitting
from fastprox.targets.prepared import prepare

pytestmark = pytest.mark.filterwarnings("ignore::fastprox.ConvergenceWarning")
FILES = Path(__file__).parents[1] / "format1"
MODELS = {
    "crossed": lambda: model_of("poisson", "x + (1 | g) + (1 | h) + (1 | dose)"),
    "centred": lambda: model_of("logistic", "age * dose + (age | g)"),
    "elliptic": lambda: model_of("gaussian", "(age | g)", priors={"sd": stats.expon()}),
    "factored": lambda: model_of("gaussian", "x + I(g**2) + (x | g)", table(300, 4, noise=0.1)),
    "bounded": lambda: model_of("ordinal", "x + dose", priors={"x": stats.halfnorm()}),
    "many levels": lambda: model_of("gamma", "x + (1 | g/room) + (1 | w)", table(300, 60)),
    "smooths": lambda: model_of("poisson", "s(x, by=dose) + s(age) + (1 | g) + (1 | h)"),
    "sparse": lambda: fp.GLM(sparse.eye_array(410), table(410)["size"], family="gamma", prior_scale=0.2),
}


def with_another_pilot(monkeypatch, build):
    """As another processor or version would give, but further off."""
    first_guess = fitting._first_guess
    monkeypatch.setattr(fitting, "_first_guess", lambda *given: [1.3 * part for part in first_guess(*given)])
    return build()


@pytest.mark.parametrize("name", MODELS)
def test_a_fit_goes_on_as_if_the_pilot_were_the_same(monkeypatch, tmp_path, name):
    model = MODELS[name]()
    fit = fitted(model, draws=8, chains=4)
    fit.save(tmp_path / "fit.npz")
    expected = fp.resume(model, fit, draws=4)
    other = with_another_pilot(monkeypatch, MODELS[name])
    assert not np.allclose(other.mode(), model.mode(), rtol=1e-6)
    for saved in (fp.load(tmp_path / "fit.npz"), pickle.loads(pickle.dumps(fit)), fit):
        fp.resume(other, saved, draws=2).save(tmp_path / "longer.npz")
        longer = fp.resume(other, fp.load(tmp_path / "longer.npz"), draws=2)
        np.testing.assert_allclose(longer.draws, expected.draws, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("damage", ["absent", "laws/groupings/0/pivot", "laws/coefficients/basis"])
def test_without_usable_coordinates_a_run_goes_on_from_its_points(monkeypatch, tmp_path, damage):
    path, model = tmp_path / "run.npz", MODELS["crossed"]()
    run = fp.evolve(model, fp.MALA(1e-14), steps=1, start=fitted(model, draws=1).draws[:, 0], rng=0)
    run.save(path)
    header, arrays = archive.read(path)
    if damage == "absent":
        arrays = {name: array for name, array in arrays.items() if not name.startswith("coordinates/")}
    else:
        arrays[f"coordinates/{damage}"] = np.array([10**9])
    archive.write(path, header, arrays)
    longer = fp.resume(with_another_pilot(monkeypatch, MODELS["crossed"]), fp.load(path), steps=1)
    np.testing.assert_allclose(longer.positions, run.positions, atol=1e-5)


def test_a_fit_in_quite_other_coordinates_shows_no_jump_in_its_potential(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(fitting, "_polar_pairs", lambda joint: np.array([[3, 2]]))
        saved = fitted(model_of("gaussian", "x + (1 | g)"), ess=1000)
    model = model_of("gaussian", "x + (1 | g)")
    before = saved._statistics(False)["lp"]
    longer = fp.resume(model, saved, ess=2000)
    assert longer.converged
    np.testing.assert_array_equal(longer.draws[:, : before.shape[1]], saved.draws)
    frame = make_plan(prepare(model), longer.sampler, longer.tuning).frame
    np.testing.assert_allclose(-longer._statistics(False)["lp"][0], frame.form.values(frame.enter(longer.draws[0])))
    np.testing.assert_array_equal(saved._statistics(False)["lp"], before)


def released_file(name):
    return FILES / f"unsaved_coordinates_{name}.npz"


def test_a_released_versions_run_goes_on_from_its_points():
    model, saved = unsaved_coordinates()[0], fp.load(released_file("run"))
    np.testing.assert_allclose(fp.resume(model, saved, steps=1).positions, saved.positions, atol=2e-3)


@pytest.mark.parametrize("name", ["fit", "moments"])
def test_a_released_versions_fit_is_tuned_again(name):
    model, saved = unsaved_coordinates()[0], fp.load(released_file(name))
    longer, fresh = fp.resume(model, saved, ess=4000), fitted(model)
    assert longer.converged and longer.stats.warmup.gradients > saved.stats.warmup.gradients
    np.testing.assert_allclose((longer.mean - fresh.mean) / np.sqrt(fresh.variance), 0, atol=0.12)  # five errors
    if saved.draws is not None:
        np.testing.assert_array_equal(longer.draws[:, :20], saved.draws)


@pytest.mark.parametrize("name", ["fit", "moments", "run"])
def test_a_finished_checkpoint_of_that_version_is_left_as_it_is(tmp_path, name):
    (model, calls), path = unsaved_coordinates(), shutil.copy(released_file(name), tmp_path)
    again = calls[name](checkpoint=path)
    np.testing.assert_array_equal(*(archive.read(each)[1]["chains/positions"] for each in (path, released_file(name))))
    first, second = (fp.resume(model, result, steps=2) for result in (again, fp.load(path)))
    np.testing.assert_array_equal(first.mean, second.mean)
    np.testing.assert_array_equal(fp.resume(model, again, steps=2, checkpoint=path).mean, first.mean)


def test_a_file_whose_default_priors_were_others_says_so():
    saved = fp.load(FILES / "predicts_interaction.npz")
    with pytest.raises(ValueError, match=r"version 0\.2\.0, whose default priors.*afresh"):
        fp.resume(predicting_models()["interaction"], saved, draws=2)
    longer = fp.resume(predicting_models()["scaled"], fp.load(FILES / "predicts_scaled.npz"), draws=2)
    assert longer.draws.shape[1] == fp.load(FILES / "predicts_scaled.npz").draws.shape[1] + 2


def test_a_tuning_suits_a_model_whose_pilot_differs(monkeypatch):
    fit = fitted(MODELS["crossed"]())
    again = fitted(with_another_pilot(monkeypatch, MODELS["crossed"]), tuning=fit.tuning, rng=1)
    np.testing.assert_allclose((again.mean - fit.mean) / np.sqrt(fit.variance), 0, atol=0.12)  # five errors
