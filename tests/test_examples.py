"""Every example runs as a user would run it, without a warning from fastprox."""

import importlib.util
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from laws import normal_limit

import fastprox as fp

EXAMPLES = Path(__file__).parents[1] / "examples"
OPTIONAL = {"jax_potential": ["numpyro"], "metabolic_fluxes": ["cobra"], "pymc_model": ["pymc"]}


@pytest.mark.parametrize("script", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.stem)
def test_example_runs_and_prints_what_it_found(script, tmp_path):
    for module in OPTIONAL.get(script.stem, []):
        if importlib.util.find_spec(module) is None:
            pytest.skip(f"needs {module}")
    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "ConvergenceWarning" not in done.stderr
    assert done.stdout
    assert not {"nan", "NaN"} & set(done.stdout.split())


def test_the_gibbs_sampler_matches_its_closed_form():
    """At the false-alarm level of `laws`. The same check must notice a slip in the degrees of freedom."""
    example, rng = runpy.run_path(str(EXAMPLES / "gibbs.py")), np.random.default_rng(1)
    X = rng.standard_normal((8, 2))
    y = X @ [1, -1] + rng.standard_normal(len(X))
    draws, laws = example["gibbs"](X, y, 1500, rng)[50:], example["closed_form"](X, y)

    def worst_score(draws):
        levels = np.column_stack([law.cdf(column) for law, column in zip(laws, draws.T, strict=True)])
        centred = np.hstack([levels - 1 / 2, (levels - 1 / 2) ** 2 - 1 / 12])
        return np.max(abs(centred.mean(axis=0)) / fp.diagnostics.mcse(centred[None]))

    assert worst_score(draws) < normal_limit(6) < worst_score(draws * [1, 1, 6 / 8])
