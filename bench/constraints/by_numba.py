"""Gibbs samplers as a practised user writes them in Numba: a chain to a core, on NumPy's ziggurat generators."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numba import njit
from scipy import linalg
from scipy.sparse.linalg import eigsh
from threadpoolctl import threadpool_limits

from bench.constraints.models import Lasso, Run, TruncatedNormal
from bench.timing import cores

BURN_IN = 0.05  # of the sweeps
MOST_KEPT = 20_000  # draws per chain; a longer run is thinned
compiled = njit(nogil=True, fastmath={"reassoc", "contract", "arcp", "nsz"}, error_model="numpy")


@compiled
def truncated(rng, low, high):
    """A standard normal on [low, high], by rejection from whichever proposal suits it (Robert, 1995)."""
    sign = 1.0
    if high < -low:
        low, high, sign = -high, -low, -1.0
    nearest = max(low, 0.0)
    while True:
        if (high - low) * (high + nearest) < 2:
            z = low + (high - low) * rng.random()
            if 2 * rng.standard_exponential() > z * z - nearest * nearest:
                return sign * z
        elif low < 0.3:
            z = rng.standard_normal()
            z = abs(z) if low >= 0 else z
            if low <= z <= high:
                return sign * z
        else:
            rate = (low + math.sqrt(low * low + 4)) / 2
            z = low + rng.standard_exponential() / rate
            if z <= high and 2 * rng.standard_exponential() > (z - rate) ** 2:
                return sign * z


@compiled
def dot(a, b):
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@compiled
def box_chain(rng, out, burn_in, thin, precision, line, lower, upper):
    dim, pull = len(line), precision @ line
    x, sds = np.full(dim, min(lower + 1, (lower + upper) / 2)), 1 / np.sqrt(np.diag(precision))
    line_sd = 1 / math.sqrt(dot(pull, line))
    for sweep in range(-burn_in, thin * len(out)):
        for j in range(dim):
            mean = x[j] - dot(precision[j], x) * sds[j] ** 2
            x[j] = mean + sds[j] * truncated(rng, (lower - mean) / sds[j], (upper - mean) / sds[j])
        low, high, mean = -np.inf, np.inf, -dot(pull, x) * line_sd**2
        for j in range(dim):
            first, second = (lower - x[j]) / line[j], (upper - x[j]) / line[j]
            low, high = max(low, min(first, second)), min(high, max(first, second))
        step = mean + line_sd * truncated(rng, (low - mean) / line_sd, (high - mean) / line_sd)
        for j in range(dim):
            x[j] += step * line[j]
        if sweep >= 0 and sweep % thin == 0:
            out[sweep // thin] = x


@compiled
def lasso_chain(rng, out, burn_in, thin, columns, y, l1):
    x, residual, sds = np.zeros(len(columns)), y.copy(), 1 / np.sqrt((columns**2).sum(axis=1))
    for sweep in range(-burn_in, thin * len(out)):
        for j in range(len(x)):
            centre, w = x[j] / sds[j] + dot(columns[j], residual) * sds[j], l1 * sds[j]
            left = math.erfc((centre + w) / math.sqrt(2)) * math.exp(min(2 * w * centre, 700))
            right = math.erfc((w - centre) / math.sqrt(2))
            if rng.random() * (left + right) < left:
                new = sds[j] * (centre + w - truncated(rng, centre + w, np.inf))
            else:
                new = sds[j] * (centre - w + truncated(rng, w - centre, np.inf))
            change, x[j] = new - x[j], new
            for i in range(len(y)):
                residual[i] -= change * columns[j, i]
        if sweep >= 0 and sweep % thin == 0:
            out[sweep // thin] = x


def park_casella_chain(rng, out, burn_in, thin, X, y, l1):
    """Normal priors with exponential variances. A draw of x costs rows^2 columns (Bhattacharya and others, 2016)."""
    x = np.full(X.shape[1], 1 / l1)
    for sweep in range(-burn_in, thin * len(out)):
        sds = rng.wald(l1 / abs(x), l1**2) ** -0.5
        scaled, prior = X * sds, rng.standard_normal(len(x))
        factors = linalg.cho_factor(scaled @ scaled.T + np.eye(len(y)), check_finite=False)
        gap = y - scaled @ prior - rng.standard_normal(len(y))
        x = sds * (prior + linalg.cho_solve(factors, gap, check_finite=False) @ scaled)
        if sweep >= 0 and sweep % thin == 0:
            out[sweep // thin] = x


def on_every_core(chain: Callable, dim: int, sweeps: int, seed: int, *data: object) -> np.ndarray:
    thin = -(-sweeps // MOST_KEPT)
    draws = np.empty((cores(), sweeps // thin, dim))
    generators = np.random.default_rng(seed).spawn(cores())
    with threadpool_limits(1), ThreadPoolExecutor(cores()) as pool:
        list(pool.map(lambda rng, out: chain(rng, out, int(BURN_IN * sweeps), thin, *data), generators, draws))
    return draws


def prepare(model: TruncatedNormal | Lasso, peer: str) -> Run:
    def run(sweeps: int, seed: int) -> tuple[np.ndarray, float]:
        if isinstance(model, TruncatedNormal):
            dim = len(model.cov)
            precision = np.ascontiguousarray(linalg.inv(model.cov, assume_a="pos"))
            line = eigsh(model.cov, 1, tol=1e-6, v0=np.ones(dim))[1][:, 0].copy()
            return on_every_core(box_chain, dim, sweeps, seed, precision, line, 1.0 * model.lower, 1.0 * model.upper), 1
        chain, X = (lasso_chain, model.X.T.copy()) if peer == "numba_gibbs" else (park_casella_chain, model.X)
        return on_every_core(chain, model.X.shape[1], sweeps, seed, X, model.y, model.l1), 1

    run(2, 0)  # compiles
    return run
