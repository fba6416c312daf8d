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
"""
# A public name goes under the first heading that has its module, or a package above it.
SECTIONS = {
    "Running": ("_inference", "_load"),
    "Targets": ("targets", "regression.glm", "regression.formula", "_adapters"),
    "Samplers": ("samplers", "_numerics"),
    "Results": ("_results", "regression.loo", "_state", "_diagnostics.summary"),
    "Mixing": ("_mixing",),
    "Errors and the build": ("",),
}
# Members through which the package's own layers talk to each other.
INTERNAL = {
    *(
        "as_gaussian",
        "as_product",
        "check_feasible",
        "constraint_signature",
        "labels",
        "leave_one_out",
        "predictive_figure",
        "pointwise_log_likelihood",
        "weights",
    ),
    *("map_for", "suits", "whitens", "leading_with", "with_constants"),
}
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
    """Those with a docstring, apart from what a base class with an entry of its own describes."""
    seen = set(INTERNAL)
    for base in kind.__mro__:
        if base is not kind and (base.__name__ in fastprox.__all__ or not base.__module__.startswith("fastprox")):
            return
        for name, member in vars(base).items():
            member = getattr(member, "__func__", member)
            is_code = inspect.isfunction(member) or isinstance(member, property | cached_property)
            if is_code and member.__doc__ and not name.startswith("_") and name not in seen:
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
    for label, member in members(item) if inspect.isclass(item) else ():
        yield f"#### `{name}.{label}{signature(member) if inspect.isfunction(member) else ''}`"
        yield from markdown(inspect.cleandoc(member.__doc__))


def page() -> str:
    left = {name: getattr(fastprox, name) for name in fastprox.__all__ if name != "__version__"} | {"Summary": Summary}
    paragraphs = [INTRODUCTION.strip()]
    for title, places in SECTIONS.items():
        paragraphs.append(f"## {title}")
        prefixes = tuple(f"fastprox.{place}" for place in places)
        for name in sorted(name for name, item in left.items() if item.__module__.startswith(prefixes)):
            paragraphs += entry(name, left.pop(name))
    for module, about in (diagnostics, diagnostics), (theory, theory.bounds):
        paragraphs += [f"## {module.__name__}", *markdown(inspect.cleandoc(about.__doc__ or ""))]
        paragraphs += [text for name in module.__all__ for text in entry(name, getattr(module, name))]
    return "\n\n".join(filter(None, paragraphs)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
