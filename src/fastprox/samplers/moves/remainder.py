"""The two parts of a subsampled move, in a chain's own coordinates."""

from fastprox._native.threads import serial_blas
from fastprox._numerics.coordinates import AffineMap
from fastprox._numerics.operators import Dense
from fastprox.samplers.moves._remainder import Remainder
from fastprox.targets.form import NormalForm


def split(form: NormalForm) -> tuple[NormalForm, Remainder | None]:
    """The stand-in that moves are made on, and the test of the rest of V. A form with no expansion stays whole."""
    if form.origin is None:
        return form, None
    stated, map = form.origin
    if (expansion := stated.smooth.expansion(stated)) is None:
        return form, None
    if "stand_in" not in form.cache:
        with serial_blas():
            matrix = Dense(expansion.map.matrix.solve(map.matrix.toarray().T).T.copy())
            whiten = AffineMap(expansion.map.enter(map.centre), matrix)
            form.cache["stand_in"] = expansion.stand_in.mapped(whiten), whiten
    stand_in, whiten = form.cache["stand_in"]
    return stand_in, Remainder(expansion, form.compile(), whiten.matrix.compile(whiten.centre))
