"""The examples in the README, the manual and the docstrings run as written, and print what they show."""

import doctest
import importlib
import re
import runpy
import warnings
from pathlib import Path
from types import SimpleNamespace

import pytest

import fastprox as fp

ROOT = Path(__file__).parents[1]
outputs = SimpleNamespace(**runpy.run_path(str(ROOT / "tools" / "outputs.py")))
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
    assert text == runpy.run_path(str(ROOT / "tools" / "reference.py"))["page"](), "run `make docs`"
    assert set(re.findall(r"^### (\w+)$", text, re.MULTILINE)) > set(fp.__all__) - {"__version__"}
