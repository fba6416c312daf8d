"""Rows of text laid out as a table, for a terminal or a notebook."""

import html
from collections.abc import Sequence

_NAME_WIDTH = 32


def short_name(name: str) -> str:
    """Fit a name on one short line, keeping both ends, where names usually differ."""
    name = "".join(letter if letter.isprintable() else " " for letter in name)
    keep = (_NAME_WIDTH - 3) // 2
    return name if len(name) <= _NAME_WIDTH else f"{name[:keep]}...{name[-keep:]}"


def as_text(rows: Sequence[Sequence[str]]) -> str:
    """Align a heading row and body rows, each led by its name."""
    rows = [[short_name(name), *cells] for name, *cells in rows]
    name_width, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join(
        "  ".join([name.ljust(name_width), *map(str.rjust, cells, widths)]).rstrip() for name, *cells in rows
    )


def as_html(rows: Sequence[Sequence[str]], remarks: Sequence[str]) -> str:
    """Mark up a heading row and body rows, with remarks below them."""
    heading, *body = ([html.escape(cell) for cell in row] for row in rows)
    # These classes stop notebooks from typesetting text between dollar signs.
    lines = ['<div class="tex2jax_ignore mathjax_ignore"><table style="text-align: right">']
    lines.append("<thead><tr>" + "".join(f"<th>{cell}</th>" for cell in heading) + "</tr></thead><tbody>")
    for name, *cells in body:
        numbers = "".join(f"<td>{cell}</td>" for cell in cells)
        lines.append(f'<tr><th style="text-align: left">{name}</th>{numbers}</tr>')
    lines.append("</tbody></table>")
    lines.extend(f"<p>{html.escape(remark)}</p>" for remark in remarks)
    return "\n".join([*lines, "</div>"])
