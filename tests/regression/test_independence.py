"""The core imports none of `regression/`, names nothing that is defined there, and works without it."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

import fastprox

PACKAGE = Path(fastprox.__file__).parent
SOURCES = [path for path in PACKAGE.rglob("*") if path.suffix in (".py", ".pyx", ".pxd", ".pyi")]
REGRESSION = [path for path in SOURCES if path.is_relative_to(PACKAGE / "regression")]
# The top-level `__init__` only gathers the public names.
CORE = [path for path in SOURCES if path not in REGRESSION and path != PACKAGE / "__init__.py"]
IMPORT = re.compile(r"fastprox\.regression|from fastprox c?import (\([^)]*|.*)\b(regression|GLM|Regression|Loo)\b")
CONCEPTS = {"GLM", "Regression", "Loo", "Family", "Response", "Grouping", "Outcome", "family", "formula", "outcome"}
WITHOUT_REGRESSION = """
import importlib, sys, tempfile, types

sys.modules["fastprox"] = package = types.ModuleType("fastprox")  # without running its __init__
package.__path__ = [sys.argv[1]]
sys.modules["fastprox.regression"] = None  # importing it now raises
for name in sys.argv[2:]:
    importlib.import_module(f"fastprox.{name}")

from fastprox._inference.sample import sample
from fastprox._load import load
from fastprox.targets import Composite, Gaussian

with tempfile.TemporaryDirectory() as folder:
    sample(Composite(Gaussian([0, 1]), lower=0), ess=400, rng=0).save(f"{folder}/fit.npz")
    print(load(f"{folder}/fit.npz").converged)
"""


def concepts_in(source):
    """Those that its code uses. Its docstrings and messages may still mention a GLM to the user."""
    names = {getattr(node, field, None) for node in ast.walk(ast.parse(source)) for field in ("id", "attr")}
    return names & CONCEPTS


def run_without_regression(modules):
    command = [sys.executable, "-c", WITHOUT_REGRESSION, str(PACKAGE), *modules]
    return subprocess.run(command, capture_output=True, text=True, timeout=100, check=False)


def test_the_core_imports_none_of_regression():
    assert REGRESSION and CORE
    assert not [path for path in CORE if IMPORT.search(path.read_text())]


def test_the_core_knows_of_no_family_formula_or_outcome():
    # In `_mixing`, a family is a set of targets of growing size.
    modules = [path for path in CORE if path.suffix == ".py" and "_mixing" not in path.relative_to(PACKAGE).parts]
    assert not {path: found for path in modules if (found := concepts_in(path.read_text()))}


def test_the_core_samples_saves_and_loads_without_regression():
    paths = [path.relative_to(PACKAGE) for path in CORE if path.suffix in (".py", ".pyx") and path.stem != "__init__"]
    modules = [".".join(path.with_suffix("").parts) for path in paths if path.parts[0] != "_adapters"]
    done = run_without_regression(modules)
    assert done.stdout.strip() == "True", done.stderr


@pytest.mark.parametrize(
    "source",
    [
        "from fastprox.regression.loo import Loo",
        "    from fastprox.regression._joint cimport Priors",
        "from fastprox import errors, regression",
        "from fastprox import (\n    errors,\n    GLM,\n)",
        "importlib.import_module('fastprox.regression.model')",
    ],
)
def test_the_check_sees_every_form_of_import(source):
    assert IMPORT.search(source)


def test_the_check_sees_code_that_reaches_into_a_regression():
    assert concepts_in("quadratic = parts.likelihood.family.is_quadratic") == {"family"}


def test_the_check_fails_where_regression_is_needed():
    assert "fastprox.regression" in run_without_regression(["regression.loo"]).stderr
