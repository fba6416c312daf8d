"""The walls that a path reflects at."""

from fastprox.samplers.moves._walls import SlantedWalls, Walls
from fastprox.targets.form import NormalForm


def walls_of(form: NormalForm) -> Walls | None:
    if form.constraints:
        (bounds,) = form.constraints
        return SlantedWalls(bounds.lower - bounds.offset, bounds.upper - bounds.offset, *bounds.normals_and_gram)
    return Walls(form.lower, form.upper) if form.has_walls else None
