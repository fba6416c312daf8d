"""Write docs/api.md from the docstrings, as plain Markdown. Run it through `make docs`."""

import dataclasses
import inspect
import re
import textwrap
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import fastprox
from fastprox import diagnostics, theory
from fastprox.summary import Summary

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
INTRODUCTION = """\
<!-- Written by tools/reference.py from the docstrings. Edit those, and run `make docs`. -->
# API reference

Every name is in `fastprox`, unless its heading says otherwise. All numbers are float64. An array argument takes
whatever `numpy.asarray` does, and is never changed or kept. `rng` takes whatever `numpy.random.default_rng` does.

Each class lists all its public attributes, but for those of `Target`, `Composite`, `Sampler` or `Fit` that it
inherits. The [others](#internal-members) are internal.
"""
SECTIONS = {
    "Running": "sample evolve resume load rgo",
    "Targets": "Target Gaussian Product Radial GLM Regression Family Potential CompiledTarget Composite "
    "Polytope Constraint from_pymc from_numpyro",
    "Samplers": "Sampler Hamiltonian Gibbs Proximal MALA Langevin LMC Tuning",
    "Results": "Fit RegressionFit Estimates Run Summary Loo compare Comparison Stats",
    "Mixing": "mixing distances cutoff Mixing Distances Cutoff",
    "Errors and the build": "SamplingError ConvergenceError TooLargeError ArchiveError ConvergenceWarning "
    "ReliabilityWarning show_config get_include",
}
# The members through which the package's own layers talk to each other, by the class that has them or passes them on.
INTERNAL = {
    "Target": "as_gaussian as_product caption check_feasible constants coordinates description fit_class form "
    "is_reparameterised labels marks mismatch model parameterise variables",
    "Gaussian": "normal",
    "Product": "marginal_name",
    "Tuning": "map_for suits whitens with_map",
    "Summary": "leading_with with_constants",
    "Stats": "of plus",
} | dict.fromkeys(
    ("GLM", "Regression"),
    "is_source_of observed older_files_refusal",
)
HEADING = re.compile(r"^(\w[\w ]*)\n-{3,}\n", re.MULTILINE)
LISTS = ("Parameters", "Attributes", "Returns", "Raises", "Warns")


def markdown(docstring: str) -> Iterator[str]:
    """The paragraphs of a numpydoc docstring."""
    opening, *parts = HEADING.split(docstring.replace("``", "`").replace("::\n", ":\n") + "\n")
    yield opening.strip()
    for title, body in zip(parts[::2], parts[1::2], strict=True):
        yield f"**{title}**"
        if title in LISTS:
            yield "\n".join(map(_item, re.split(r"\n(?=\S)", body.strip())))
        else:
            yield f"```pycon\n{body.strip()}\n```" if title == "Examples" else body.strip()


def _item(entry: str) -> str:
    head, _, text = entry.partition("\n")
    names, _, kind = head.partition(" : ")
    description = textwrap.indent(textwrap.dedent(text).strip(), "    ").lstrip()
    return f"- `{names}`" + (f" ({kind})" if kind else "") + (f": {description}" if description else "")


def signature(function: Any) -> str:
    """Without annotations, which the docstring gives in words, and without private fields."""
    shown = [
        parameter.replace(annotation=parameter.empty)
        for name, parameter in inspect.signature(function).parameters.items()
        if name not in ("self", "cls") and not name.startswith("_")
    ]
    return str(inspect.Signature(shown))


def members(kind: type) -> Iterator[tuple[str, Any]]:
    """The public ones with a docstring, apart from what a base class with an entry of its own describes."""
    seen = {name for base in kind.__mro__ for name in INTERNAL.get(base.__name__, "").split()}
    for base in kind.__mro__:
        if base is not kind and (base.__name__ in fastprox.__all__ or not base.__module__.startswith("fastprox")):
            return
        for name, member in vars(base).items():
            member = getattr(member, "__func__", member)
            is_code = inspect.isfunction(member) or isinstance(member, property | cached_property)
            is_shared = base is fastprox.RegressionFit and name in vars(fastprox.Fit)
            if is_code and member.__doc__ and not is_shared and not name.startswith("_") and name not in seen:
                seen.add(name)
                yield name, member


def entry(name: str, item: Any) -> Iterator[str]:
    yield f"### {name}"
    is_result = dataclasses.is_dataclass(item) and not issubclass(item, fastprox.Sampler | fastprox.Tuning)
    if inspect.isfunction(item) or not (
        is_result or issubclass(item, BaseException | tuple) or item is fastprox.Target
    ):
        yield f"```text\n{textwrap.fill(name + signature(item), 110, subsequent_indent='    ')}\n```"
    yield from markdown(inspect.cleandoc(item.__doc__))
    if inspect.isclass(item) and issubclass(item, fastprox.Sampler | fastprox.Tuning):
        settings = ", ".join(field.name for field in dataclasses.fields(item) if not field.name.startswith("_"))
        yield from markdown(f"Attributes\n---\n{settings}\n    The arguments of the same names.")
    for label, member in members(item) if inspect.isclass(item) else ():
        yield f"#### `{name}.{label}{signature(member) if inspect.isfunction(member) else ''}`"
        yield from markdown(inspect.cleandoc(member.__doc__))


def page() -> str:
    paragraphs = [INTRODUCTION.strip()]
    for title, names in SECTIONS.items():
        paragraphs.append(f"## {title}")
        for name in names.split():
            paragraphs += entry(name, Summary if name == "Summary" else getattr(fastprox, name))
    for module, about in (diagnostics, diagnostics), (theory, theory.bounds):
        paragraphs += [f"## {module.__name__}", *markdown(inspect.cleandoc(about.__doc__ or ""))]
        paragraphs += [text for name in module.__all__ for text in entry(name, getattr(module, name))]
    paragraphs += ["## Internal members", "These have no leading underscore, but are not public and may change."]
    paragraphs.append("\n".join(f"- {kind}: `{', '.join(names.split())}`" for kind, names in INTERNAL.items()))
    return "\n\n".join(filter(None, paragraphs)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
