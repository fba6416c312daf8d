"""The two parts of a subsampled move, in a chain's own coordinates."""

from fastprox._native.threads import serial_blas
from fastprox._numerics.coordinates import AffineMap
from fastprox._numerics.operators import Dense
from fastprox.samplers.moves._remainder import Remainder
from fastprox.targets.form import NormalForm, memoised


def split(form: NormalForm) -> tuple[NormalForm, Remainder | None]:
    """The stand-in that moves are made on, and the test of the rest of V. A form with no expansion stays whole."""
    if form.origin is None:
        return form, None
    stated = form.origin[0]
    if (expansion := stated.smooth.expansion(stated)) is None:
        return form, None
    stand_in, whiten = _stand_in(form)
    return stand_in, Remainder(expansion, form.compile(), whiten.matrix.compile(whiten.centre))


@memoised
def _stand_in(form: NormalForm) -> tuple[NormalForm, AffineMap]:
    """The stand-in in the form's coordinates, and the map from those to the expansion's."""
    assert form.origin is not None
    stated, map = form.origin
    expansion = stated.smooth.expansion(stated)
    with serial_blas():
        matrix = Dense(expansion.map.matrix.solve(map.matrix.toarray().T).T.copy())
        whiten = AffineMap(expansion.map.enter(map.centre), matrix)
        return expansion.stand_in.mapped(whiten), whiten
