"""Test an oracle that someone else wrote against the law that it must draw from.

If x has the density exp(-F) and T is any invertible map, a Metropolis move to T(x) is accepted exactly as often as
one to the inverse of T at x. Unlike E[(x - c) . grad F] = dim, of which this is a finite version, it holds with
walls and kinks too, and its terms are bounded, so a rare huge gradient cannot raise a false alarm.
"""

from collections.abc import Iterator

import numpy as np

from fastprox._engine.chains import Chains
from fastprox._engine.engine import Engine
from fastprox._engine.kernel import Oracle
from fastprox._form.form import NormalForm
from fastprox._native.readout import Readout
from fastprox._native.threads import serial_blas
from fastprox._validation.checks import Array
from fastprox.errors import ConvergenceError
from fastprox.samplers._proximal import Proximal

_MOST_DRAWS = 8192  # a batch of this many exposes an error of a tenth in one variance
_FEWEST_DRAWS = 512
_MOST_NUMBERS = 2**20  # in high dimension, a batch has only as many draws as fit in 8 MB
_LIMIT = 6.5  # standard errors: a right oracle is refused less than once in 10^9 calls
_MOST_DENSE = 50  # dimensions in which a whole matrix of errors can be estimated

Move = tuple[str, Array, Array, float]  # what it tests, T(x), the inverse at x, and the log determinant of T


def verify_oracle(form: NormalForm, oracle: Oracle, step_size: float, start: Array) -> None:
    """Raise if draws of `oracle` refute its exactness. It is tried on chains from the rows of `start`."""
    rng = np.random.default_rng(0)
    engine = Engine(Proximal(oracle, 0), Readout(form.dim), 1)
    count = max(_FEWEST_DRAWS, min(_MOST_DRAWS, _MOST_NUMBERS // form.dim))

    def draw(y: Array) -> Array:
        return engine.advance(Chains.begin(y, rng), 1).positions

    def backward(x: Array) -> tuple[Array, Array]:
        value, gradient = form.evaluate(x)
        return value + np.sum((x - y) ** 2, axis=1) / (2 * step_size), gradient + (x - y) / step_size

    points = start[np.arange(count) % len(start)]
    y = points + np.sqrt(step_size) * rng.standard_normal(points.shape)
    first, second, x = (draw(y) for _ in range(3))
    with serial_blas(), np.errstate(all="ignore"):
        level = backward(x)[0]
        for subject, ahead, behind, volume in _moves(x, y, first, second, backward(second)[1]):
            excess = _accepted(level - backward(ahead)[0] + volume) - _accepted(level - backward(behind)[0] - volume)
            score = abs(excess.mean()) / np.sqrt((excess.var() + 10 / count) / count)
            if score > _LIMIT:
                raise ConvergenceError(
                    f"The oracle is wrong: the {subject} of its draws is {score:.0f} standard errors off. Given y, it "
                    "must draw x from exp(-V(x) - |x - y|^2 / (2 step_size)), with V the target's potential. Correct "
                    "it, or use oracle='rejection'. To study an inexact oracle's chain, use evolve."
                )


def _accepted(log_ratio: Array) -> Array:
    return np.nan_to_num(np.exp(np.minimum(log_ratio, 0)))


def _moves(x: Array, y: Array, first: Array, second: Array, gradient: Array) -> Iterator[Move]:
    """Moves of about a standard deviation. They are aimed by two other draws, and the gradient of F at the second."""
    dim = x.shape[1]
    sd = np.sqrt(np.mean((second - first) ** 2, axis=0) / 2) + 1e-300
    tilt = np.nan_to_num(gradient * sd).clip(-10, 10)

    def shift(direction: Array) -> Move:
        step = sd * direction / (2 * np.sqrt(np.mean(np.sum(np.atleast_2d(direction) ** 2, axis=1))) + 1e-300)
        return "mean", x + step, x - step, 0.0

    def stretch(factors: Array) -> Move:
        return "spread", first + (x - first) * factors, first + (x - first) / factors, float(np.log(factors).sum())

    yield stretch(np.full(dim, np.exp(0.3 / np.sqrt(dim))))
    errors = np.mean(tilt * (second - first) / sd, axis=0) - 1
    yield stretch(np.where(np.arange(dim) == abs(errors).argmax(), 1.35, 1.0))
    yield shift(np.ones(dim))
    yield shift(tilt.mean(axis=0))
    yield shift((y - y.mean(axis=0)) / y.std(axis=0))
    yield shift(tilt)  # any error in the mean that depends on y
    if 1 < dim <= _MOST_DENSE:
        mixed = tilt.T @ ((second - first) / sd)
        np.fill_diagonal(mixed, 0)
        matrix = np.eye(dim) + 0.3 * mixed / (np.linalg.norm(mixed) + 1e-300)
        ahead = first + (x - first) / sd @ matrix.T * sd
        behind = first + (x - first) / sd @ np.linalg.inv(matrix).T * sd
        yield "correlation", ahead, behind, float(np.linalg.slogdet(matrix)[1])
