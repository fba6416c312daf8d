"""The examples in the README, the manual and the docstrings run as written."""

import doctest
import importlib
import re
import runpy
import warnings
from pathlib import Path

import pytest

import fastprox as fp

ROOT = Path(__file__).parents[1]
# A fence that says more than the language, as in `python title="not run"`, is left out.
BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)
PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))] if BLOCK.search(page.read_text())]
MODULES = [
    ".".join(path.relative_to(ROOT / "src").with_suffix("").parts)
    for path in sorted(ROOT.glob("src/fastprox/**/*.py"))
    if ">>>" in path.read_text()
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_examples_run_in_order(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    text, names = page.read_text(), {"__name__": "__main__"}
    with warnings.catch_warnings():
        warnings.simplefilter("error", fp.ConvergenceWarning)
        for block in BLOCK.finditer(text):
            padding = "\n" * text.count("\n", 0, block.start(1))  # so that a traceback names the page's line
            exec(compile(padding + block[1], page, "exec"), names)
    assert "nan" not in capsys.readouterr().out.lower().split()


@pytest.mark.parametrize("module", MODULES)
def test_docstring_examples_print_what_they_show(module, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    failed, attempted = doctest.testmod(importlib.import_module(module))
    assert attempted and not failed


def test_the_reference_is_up_to_date_and_has_every_public_name():
    text = (ROOT / "docs" / "api.md").read_text()
    assert text == runpy.run_path(str(ROOT / "tools" / "reference.py"))["page"](), "run `make docs`"
    assert set(re.findall(r"^### (\w+)$", text, re.MULTILINE)) > set(fp.__all__) - {"__version__"}
