"""Normal laws too large for a dense preconditioner: an autoregression, or noise plus a few wide or narrow directions.

Only a few linear combinations are compared, so the reference is a small normal law.
"""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

import fastprox as fp
from bench.search.problem import DRAWS, Generator, Problem, Weighted, log_uniform


def problem(rng: Generator) -> Problem:
    is_sparse = rng.random() < 0.5
    dim = int(log_uniform(rng, 150, 2500 if is_sparse else 700))
    place = np.arange(dim)
    lines = {"the first point": place == 0, "the middle point": place == dim // 2, "the mean": np.ones(dim) / dim}
    lines["the zigzag"] = (-1.0) ** place
    if is_sparse:
        length = log_uniform(rng, 1, 100)
        steps = sparse.eye_array(dim - 1, dim, k=1) - sparse.eye_array(dim - 1, dim)
        precision = sparse.csc_array(sparse.eye_array(dim) + length**2 * steps.T @ steps)
        about = f"an autoregression of length {length:.0f}"
        contrasts = np.column_stack(list(lines.values()))
        covariance = contrasts.T @ spsolve(precision, contrasts)

        def build() -> fp.Target:
            return fp.Gaussian(np.zeros(dim), precision=precision)
    else:
        axes = np.linalg.qr(rng.normal(size=(dim, 3)))[0]
        sds = 10 ** rng.uniform(-1.5, 1.5, 3)
        about = f"a Potential with sds {sds.round(2)} along three axes, and 1 across them"
        lines |= {f"axis {at}": axis for at, axis in enumerate(axes.T)}
        contrasts = np.column_stack(list(lines.values()))
        covariance = contrasts.T @ (contrasts + axes * (sds**2 - 1) @ (axes.T @ contrasts))

        def both(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            gradient = x + (x @ axes) * (sds**-2 - 1) @ axes.T
            return np.einsum("ij,ij->i", x, gradient) / 2, gradient

        def build() -> fp.Target:
            return fp.Potential(both, True, dim=dim, vectorized=True)

    return Problem(
        f"{about}, in {dim} dimensions",
        build,
        lambda rng: Weighted.equally(rng.standard_normal((DRAWS, len(lines))) @ np.linalg.cholesky(covariance).T),
        names=list(lines),
        read=lambda target, fit: fit.draws @ contrasts,
    )
