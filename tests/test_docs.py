"""The examples in the README, the manual and the docstrings run as written, and print what they show."""

import doctest
import importlib
import inspect
import re
import runpy
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import fastprox as fp

ROOT = Path(__file__).parents[1]
outputs = SimpleNamespace(**runpy.run_path(str(ROOT / "tools" / "outputs.py")))
reference = SimpleNamespace(**runpy.run_path(str(ROOT / "tools" / "reference.py")))
MODULES = [
    ".".join(path.relative_to(ROOT / "src").with_suffix("").parts)
    for path in sorted(ROOT.glob("src/fastprox/**/*.py"))
    if ">>>" in path.read_text()
]


SUMMARY = """\
         mean    sd   2.5%  97.5%   mcse  ess_bulk  ess_tail   rhat
dose[1]  34.4  2.94  28.99  40.32  0.036     6,740     4,181  1.003
"""


@pytest.mark.parametrize("page", outputs.PAGES, ids=lambda page: page.name)
def test_a_pages_examples_run_in_order_and_print_what_it_shows(page, tmp_path, monkeypatch):
    """A right Monte Carlo figure fails under once in a million; tools/outputs.py says why, and rewrites the pages."""
    monkeypatch.chdir(tmp_path)
    with warnings.catch_warnings():
        warnings.simplefilter("error", fp.ConvergenceWarning)
        for example, printed in outputs.run(page.read_text(), str(page)):
            assert "nan" not in printed.lower().split()
            if example["shown"] is None:
                assert not printed or "show_config" in example["program"], f"the page does not show:\n{printed}"
            else:
                differences = outputs.differences(example["shown"], printed, example["room"])
                assert not differences, f"if this is right, run tools/outputs.py:\n{printed}"


@pytest.mark.parametrize(
    ("shown", "close", "wrong", "room"),
    [
        ("[0.57  0.163]", "[ 0.57 0.163]", "[0.57 0.164]", None),
        ("the set is empty", "the set\nis empty", "the set is unbounded", None),
        ("gibbs 2.1", "gibbs 2.2", "hamiltonian 2.1", "0.2"),
        ("[2.1 0.]", "[2.2 -0.1]", "[2.4 0.]", "0.2"),
        ("[2.1 0.]", "[2.1 0.]", "[2.1 0. 0.]", "0.2"),
        ("[12, inf] 9,575", "[13, inf] 10,020", "[12, inf] 11,000", "2 or 10%"),
        ("[12, 14]", "[12, 15]", "[12, inf]", "2 or 10%"),
        (SUMMARY, SUMMARY.replace("34.4", "34.5"), SUMMARY.replace("34.4", "34.9"), None),
        (SUMMARY, SUMMARY.replace("2.94", "2.99"), SUMMARY.replace("2.94", "3.94"), None),
        (SUMMARY, SUMMARY.replace("4,181", "6,181"), SUMMARY.replace("4,181", "981"), None),
        (SUMMARY, SUMMARY.replace("1.003", "1.009"), SUMMARY.replace("1.003", "1.020"), None),
        (SUMMARY, SUMMARY, SUMMARY.replace("dose[1]", "dose[2]"), None),
    ],
)
def test_the_comparison_of_output_allows_noise_and_nothing_else(shown, close, wrong, room):
    assert not outputs.differences(shown, close, room)
    assert outputs.differences(shown, wrong, room)


def test_stale_output_is_found_and_rewritten():
    page = "Text.\n\n```python\nprint(6 * 7)\n```\n\n<!-- within 1 -->\n```text\n{}\n```\n\nMore.\n"
    [(example, printed)] = outputs.run(page.format(40), "page")
    assert outputs.differences(example["shown"], printed, example["room"]) == ["40 is now 42"]
    assert outputs.refreshed(page.format(40), "page") == page.format(42)


@pytest.mark.parametrize("module", MODULES)
def test_docstring_examples_print_what_they_show(module, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    failed, attempted = doctest.testmod(importlib.import_module(module))
    assert attempted and not failed


def test_the_reference_is_up_to_date_and_has_every_public_name():
    text = (ROOT / "docs" / "api.md").read_text()
    assert text == reference.page(), "run `make docs`"
    assert set(re.findall(r"^### (\w+)$", text, re.MULTILINE)) > set(fp.__all__) - {"__version__"}


@pytest.fixture(scope="module")
def one_of_each_class():
    """Instances, since many attributes are not set on the class."""
    normal = fp.Gaussian([0, 0])
    x = np.linspace(-1, 1, 40)
    y = np.arange(40) % 3 > x
    glm = fp.GLM(x[:, None], y, family="logistic", prior_scale=1)
    fit = fp.sample(glm, rng=0)
    row = fp.Constraint([1, 1], ub=1)
    problem = {"target": normal, "sampler": fp.Langevin(), "start": [1, 1]}
    curve = fp.mixing(**problem)
    targets = [normal, glm, fp.Product("logistic", 2), fp.Radial(2, 4), fp.Potential(np.sum, np.sign, dim=2)]
    targets += [fp.Composite(normal, lower=0), fp.Composite(normal, constraints=row), fp.Polytope(row, lower=0)]
    targets += [fp.Regression("x ~ (1 | y)", {"x": x, "y": y}), row, fp.Family(lambda y, eta: -abs(y - eta))]
    samplers = [fp.Sampler(), fp.Hamiltonian(), fp.Gibbs(), fp.Proximal(), fp.MALA(), fp.Langevin(), fp.LMC()]
    results = [fit, fit.tuning, fit.stats, fit.summary(), fit.loo(), fp.evolve(normal, fp.MALA(), steps=1, rng=0)]
    results += [curve, curve.mixing_time(), fp.distances(**problem, times=[1]), fp.cutoff(lambda size: problem, [1, 2])]
    results += [fp.compare({"only": fit}), fp.sample(fp.Regression("y ~ x", {"x": x, "y": y}), rng=0).slope("x")]
    errors = [kind("") for kind in vars(fp).values() if inspect.isclass(kind) and issubclass(kind, Exception)]
    return [*targets, *samplers, *results, *errors]


def attributes_of(item):
    """Return the names without an underscore, but for those that Python's own tuple or exception gives."""
    inherited = dir(()) if isinstance(item, tuple) else dir(Exception) if isinstance(item, Exception) else []
    return {name for name in dir(item) if not name.startswith("_") and name not in inherited}


def listed_for(item, text):
    """Return the members and attributes in the entries of an object's class and of its bases."""
    entries = dict(re.findall(r"^### (\w+)\n(.*?)(?=^#{2,3} )", text, re.MULTILINE | re.DOTALL))
    entry = "".join(entries.get(kind.__name__, "") for kind in type(item).__mro__)
    lists = "\n".join(re.findall(r"^\*\*Attributes\*\*\n\n(.*?)\n\n", entry, re.MULTILINE | re.DOTALL))
    attributes = ", ".join(re.findall(r"^- `(.*?)`", lists, re.MULTILINE)).split(", ")
    return {*attributes, *re.findall(r"^#### `\w+\.(\w+)", entry, re.MULTILINE)}


def test_the_reference_lists_every_public_attribute_and_no_internal_one(one_of_each_class):
    text = reference.page()
    for item in one_of_each_class:
        internal = {name for kind in type(item).__mro__ for name in reference.INTERNAL.get(kind.__name__, "").split()}
        cure = f"{type(item).__name__}: document each attribute, or keep INTERNAL in tools/reference.py right"
        assert attributes_of(item) - listed_for(item, text) == internal, cure


def test_every_public_class_is_checked_against_the_reference(one_of_each_class):
    public = [getattr(module, name) for module in (fp, fp.theory, fp.diagnostics) for name in module.__all__]
    checked = {kind for item in one_of_each_class for kind in type(item).__mro__}
    # A CompiledTarget needs a compiler, and adds no attribute to a Target's.
    assert set(filter(inspect.isclass, public)) - checked == {fp.CompiledTarget}


def test_an_attribute_that_the_reference_leaves_out_is_noticed():
    text = reference.page()
    assert "biased" in listed_for(fp.LMC(), text)
    assert "biased" not in listed_for(fp.LMC(), text.replace("#### `Sampler.biased`", ""))
