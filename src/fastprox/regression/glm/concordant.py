"""Exact draws of the oracle far from a Poisson regression's mode, where a tangent plane is a poor envelope.

There the backward potential F is many times more curved than 1 / h, however small h is. But each row's
term has |f'''| <= f'', and so (Bach, 2010) about any z, with rho the length of x - z in the Hessian's norm,

    F(x) >= F(z) - |slope| rho + rho^2 / (2 + M rho),

where M is the longest row of X in the dual norm. Any tangent to this convex bound gives a gamma law for rho.
"""

import threading
from dataclasses import dataclass

import numpy as np

from fastprox._form.form import NormalForm
from fastprox._form.terms.coordinate import CoordinateTerms
from fastprox._native.threads import serial_blas
from fastprox._numerics.operators import Diagonal
from fastprox._prepare.search import find_mode
from fastprox._validation.checks import Array
from fastprox.regression.glm.posterior import GLMPosterior

# Proposals are made in _BATCHES sets of _BATCH. About half are accepted wherever the bound is of any use.
_BATCH = 16
_BATCHES = 256
_DRAW_LOCK = threading.Lock()  # threads draw one at a time, since they share the limit on BLAS


@dataclass(frozen=True, eq=False)
class ConcordantOracle:
    posterior: GLMPosterior
    terms: CoordinateTerms | None
    step_size: float

    def __call__(self, y: Array, guess: Array, seed: int) -> Array | None:
        """One draw given y, or None if no proposal was accepted. `guess` is near the minimum of F."""
        with _DRAW_LOCK, serial_blas(), np.errstate(all="ignore"):
            return self._draw(y, guess, np.random.default_rng(seed))

    def _draw(self, y: Array, guess: Array, rng: np.random.Generator) -> Array | None:
        parts = self.posterior.parts()
        terms = self.terms
        dim = self.posterior.dim
        prior_slope = parts.precision.apply(y - parts.centre)
        if parts.slope is not None:
            prior_slope = prior_slope + parts.slope
        precision = parts.precision.plus(Diagonal(np.full(dim, 1 / self.step_size)))
        tethered = parts._replace(centre=y, precision=precision, slope=prior_slope)
        backward = NormalForm(self.posterior.with_parts(tethered), terms)

        z = find_mode(backward, guess)
        least = backward.evaluate(z[None])[0][0]
        gradient = backward.evaluate(z[None], terms=False)[1][0]
        root = np.linalg.inv(np.linalg.cholesky(backward.smooth.hessian(z).toarray())).T
        slope = np.linalg.norm((gradient if terms is None else terms.steepest_slope(z, gradient)) @ root)
        longest = np.linalg.norm(self.posterior.design.array @ root, axis=1).max()

        touch = np.sqrt(dim) + longest * dim / 2  # near the mode of rho under the bound
        height = touch**2 / (2 + longest * touch)
        rate = touch * (4 + longest * touch) / (2 + longest * touch) ** 2
        for _ in range(_BATCHES if rate > slope else 0):
            rho = rng.gamma(dim, 1 / (rate - slope), _BATCH)
            noise = rng.standard_normal((_BATCH, dim))
            x = z + (rho / np.linalg.norm(noise, axis=1))[:, None] * noise @ root.T
            gap = backward.evaluate(x)[0] - (least - slope * rho + height + rate * (rho - touch))
            accepted = gap < rng.exponential(size=_BATCH)
            if accepted.any():
                return x[accepted.argmax()]
        return None
