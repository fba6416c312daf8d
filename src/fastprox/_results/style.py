"""What the plots of a fit share. Users' names are drawn as they are written, never as mathematics."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fastprox._diagnostics.names import columns

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}
_SLANT_HEIGHT = 0.055  # inches that the figure gains for each column of a slanted name
_LEVEL_COLUMNS = 50  # names of more columns than this in all are slanted


def new_figure(
    width: float, height: float, rows: int = 1, across: int = 1, **options: Any
) -> tuple[Figure, list[Axes]]:
    """A figure, and its panels row by row."""
    from matplotlib import pyplot

    figure, grid = pyplot.subplots(
        rows, across, figsize=(width, height), layout="constrained", squeeze=False, **options
    )
    for axes in grid.flat:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, list(grid.flat)


def name_ticks(axes: Axes, names: Sequence[str], most: int = 40, grows: bool = True) -> None:
    """Name the places 0, 1, ... across, or at `most` so many of them. The figure `grows` to hold slanted names."""
    step = -(-len(names) // most)
    slant: dict[str, Any] = {}
    if len(names) * max(map(columns, names)) > _LEVEL_COLUMNS:
        slant = {"rotation": 45, "ha": "right", "rotation_mode": "anchor", "fontsize": "small"}
        figure: Any = axes.figure
        figure.set_figheight(figure.get_figheight() + grows * _SLANT_HEIGHT * max(map(columns, names)))
    axes.set_xticks(np.arange(0, len(names), step), names[::step], **slant, **TEXT)


def add_legend(owner: Any, handles: Sequence[Any], names: Sequence[str], **options: Any) -> None:
    """The names are set afterwards, since Matplotlib may drop one that begins with an underscore."""
    legend = owner.legend(handles, ["name"] * len(names), frameon=False, **options)
    legend.get_title().set(**TEXT)
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=name, **TEXT)
