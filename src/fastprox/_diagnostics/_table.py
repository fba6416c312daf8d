"""Rows of text laid out as a table, for a terminal or a notebook."""

import html
import textwrap
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from fastprox._diagnostics.names import columns, short_names

if TYPE_CHECKING:
    import pandas


class NamedRows:
    """A table with a row for each of `names`, which is indexed by column and printed with remarks below it."""

    names: tuple[Any, ...]
    _columns: dict[str, Any]

    @property
    def columns(self) -> tuple[str, ...]:
        """The keys that indexing takes."""
        return tuple(self._columns)

    def __len__(self) -> int:
        return len(self.names)

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __getitem__(self, column: str) -> Any:
        if column not in self._columns:
            raise KeyError(
                f"There is no column {column!r}; pass one of {', '.join(self.columns)}, "
                "or take a row with to_dataframe().loc[name]."
            )
        return self._columns[column].copy()

    def to_dataframe(self) -> "pandas.DataFrame":
        """Return every row, unrounded, as a pandas DataFrame indexed by name."""
        import pandas

        return pandas.DataFrame(self._columns, index=pandas.Index(self.names, tupleize_cols=False), copy=True)

    def __repr__(self) -> str:
        remarks = (textwrap.fill(remark, 100) for remark in self._remarks())
        return "\n".join([as_text(self._rows()), *remarks])

    def _repr_html_(self) -> str:
        return _as_html(self._rows(), self._remarks())

    def _rows(self) -> list[list[str]]:
        """The heading and the rows that are printed, each led by its name."""
        raise NotImplementedError

    def _remarks(self) -> list[str]:
        raise NotImplementedError


def as_text(rows: Sequence[Sequence[str]]) -> str:
    """Align a heading row and body rows, each led by its name."""
    names = [rows[0][0], *short_names(row[0] for row in rows[1:])]
    name_width = max(map(columns, names))
    _, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join(
        "  ".join([name + " " * (name_width - columns(name)), *map(str.rjust, row[1:], widths)]).rstrip()
        for name, row in zip(names, rows, strict=True)
    )


def _as_html(rows: Sequence[Sequence[str]], remarks: Sequence[str]) -> str:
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
