"""Rows of text laid out as a table, for a terminal or a notebook."""

import html
from collections.abc import Sequence

from fastprox._diagnostics.names import columns, short_names


def as_text(rows: Sequence[Sequence[str]]) -> str:
    """Align a heading row and body rows, each led by its name."""
    names = [rows[0][0], *short_names(row[0] for row in rows[1:])]
    name_width = max(map(columns, names))
    _, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join(
        "  ".join([name + " " * (name_width - columns(name)), *map(str.rjust, row[1:], widths)]).rstrip()
        for name, row in zip(names, rows, strict=True)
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
