"""The two parts of a subsampled move, in a chain's own coordinates."""

from fastprox._geometry.coordinates import AffineMap
from fastprox._geometry.operators import Dense
from fastprox._native.threads import serial_blas
from fastprox.samplers.moves._remainder import Remainder
from fastprox.targets.form import NormalForm
from fastprox.targets.glm.expansion import can_expand, expansion_of


def split(form: NormalForm) -> tuple[NormalForm, Remainder | None]:
    """The stand-in that moves are made on, and the test of the rest of V. A form with no expansion stays whole."""
    if form.origin is None or not can_expand(form.origin[0]):
        return form, None
    expansion, map = expansion_of(form.origin[0]), form.origin[1]
    if "stand_in" not in form.cache:
        with serial_blas():
            matrix = Dense(expansion.map.matrix.solve(map.matrix.toarray().T).T.copy())
            whiten = AffineMap(expansion.map.enter(map.centre), matrix)
            form.cache["stand_in"] = expansion.stand_in.mapped(whiten), whiten
    stand_in, whiten = form.cache["stand_in"]
    return stand_in, Remainder(expansion, form.compile(), whiten.matrix.compile(whiten.centre))
