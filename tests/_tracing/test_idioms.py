"""Potentials as different people write them. Each traces, has the function's values, and the gradient of those."""

import abc
import copy
import functools
import math
import operator
import types
from collections import namedtuple
from dataclasses import dataclass
from typing import Generic, TypeVar

import numba
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.linalg
from numpy import array, dot, exp, log, zeros
from numpy.polynomial import polynomial
from scipy import integrate, signal, sparse, special, stats
from scipy.spatial.distance import cdist, pdist
from scipy.special import logsumexp, softmax

import fastprox as fp

DIM, N = 4, 45
RNG = np.random.default_rng(0)
X = RNG.normal(size=(N, DIM))
Y = RNG.normal(size=N)
T = np.linspace(0.1, 5, N)
COUNTS = RNG.poisson(3, N)
HITS = Y > 0
GROUP = RNG.integers(0, 3, N)
GAPPY = np.where(np.arange(N) % 7 == 3, np.nan, Y)
TABLE = pd.DataFrame(X, columns=list("abcd")).assign(y=Y, hit=HITS, count=COUNTS, group=pd.Categorical(GROUP))
POLARS = pl.DataFrame({"a": X[:, 0], "y": Y})
SPARSE = X * (abs(X) > 1)
COV = np.eye(DIM) + 0.3
WORK = np.zeros(N)
MEMO = {}


def unpacking(theta):
    a, b, *rest = theta
    return np.sum((Y - a - b * T) ** 2) + np.array([a, b * rest[0], 1.0]) @ np.array([rest[1], 2, a])


def nested_lists(x):
    rho = np.tanh(x[0])
    cov = np.array([[np.exp(x[1]), rho], [rho, 1 + np.exp(-x[1])]])
    return np.sum(X[:, :2] @ np.linalg.inv(cov) * X[:, :2]) + N * np.log(np.linalg.det(cov))


def filling_zeros(x):
    level = np.zeros(N)
    for t in range(1, N):
        level[t] = np.tanh(x[0]) * level[t - 1] + x[1] * Y[t - 1]
    return ((Y - level) ** 2).sum()


def filling_empty_like(x):
    mean = np.empty_like(Y)
    mean[HITS] = x[0]
    mean[~HITS] = x[1] * T[~HITS]
    return np.square(Y - mean).mean()


def filling_an_identity(x):
    factor = np.eye(3)
    factor[np.tril_indices(3, -1)] = x[:3]
    return np.sum((X[:, :3] @ factor) ** 2)


def filling_a_copy(x):
    full = GAPPY.copy()
    full[np.isnan(GAPPY)] = np.resize(x, np.isnan(GAPPY).sum())
    return np.sum(np.diff(full) ** 2)


def filling_a_literal(x):
    moves = np.array([[1.0, 0.0], [0.0, 1.0]])
    moves[0, 1] = x[0]
    return np.linalg.matrix_power(moves, 3).sum() ** 2


def work_buffer(x):
    np.multiply(T, x[0], out=WORK)
    WORK[1:] += x[1]
    return WORK @ WORK


def aliases(x):
    total = T * 2
    head = total[:5]
    total += x[0]
    return np.sum(head**2)


def views(x):
    z = x.reshape(2, 2).copy()
    row = z[0]
    row *= 3
    z.T[1] -= row
    z.flat[::3] += 1
    return (z**2).sum()


def changing_its_argument(x):
    x[1:] = np.exp(x[1:])
    x -= 1
    return x.dot(x)


def accumulating(x):
    total = 0
    for row, y in zip(X, Y, strict=True):
        total += (y - sum(a * b for a, b in zip(row, x, strict=True))) ** 2
    return total


def conversions(x):
    x = np.atleast_1d(np.asarray(x, dtype=np.float64)).astype(float)
    assert x.shape == (DIM,) and isinstance(x, np.ndarray) and np.isscalar(x[0]) and isinstance(x[0], float)
    return float(np.sum(x**2)) + x[0] * x[1].item()


def inner_imports(x):
    import numpy
    import scipy.special as sp
    from scipy.special import log_softmax

    return sp.logsumexp(numpy.array([x[0], x[1], 0])) - log_softmax(x)[2]


def bare_names(x):
    out = zeros(2)
    out[0] = dot(x, x)
    return log(exp(array([out[0], x[1]])).sum())


STARRED = {}
exec("from numpy import *\ndef V(x): return sum(abs(array([x[0], x[1]])) ** 3) + max(x) + pi", STARRED)


def defaults(x, y=Y, *, reduce=logsumexp):
    return reduce(x[0] * y)


def counted(function):
    @functools.wraps(function)
    def wrapper(*args):
        wrapper.calls += 1
        return function(*args)

    wrapper.calls = 0
    return wrapper


@counted
@np.errstate(over="ignore")
def decorated(x):
    return logsumexp([x[0], x[1], x[2] * x[3]])


def memoising(x):
    if "scale" not in MEMO:
        MEMO["scale"] = np.ones(DIM) * 2
    MEMO["last"] = x
    return np.sum(MEMO["scale"] * x**2)


class Base(abc.ABC):
    def __init__(self):
        self.data = {"X": X, "y": Y}
        self.residual = np.zeros(N)

    @abc.abstractmethod
    def mean(self, x): ...

    def prior(self, x):
        return logsumexp(x)

    def __call__(self, x):
        self.residual[:] = self.data["y"]
        self.residual -= self.mean(x)
        return self.prior(x) + self.loss(self.residual) * self.weight


class Model(Base):
    @property
    def weight(self):
        return np.ones(2).sum()

    @staticmethod
    def loss(residual):
        return np.array([r * r for r in residual]).sum()

    def mean(self, x):
        return self.data["X"].dot(x)

    def prior(self, x):
        return super().prior(x) + softmax(x)[0]


@dataclass(frozen=True)
class Normal:
    loc: float
    scale: float

    def energy(self, y):
        return np.sum(((y - self.loc) / self.scale) ** 2) / 2 + len(y) * np.log(np.array([self.scale]))[0]


class Slotted(Generic[TypeVar("T")]):
    __slots__ = ("y",)

    def __init__(self):
        self.y = Y

    def __call__(self, x):
        return logsumexp((self.y - x[0]) ** 2)


Parameters = namedtuple("Parameters", "a b c d")
SPACE = types.SimpleNamespace(y=Y, links=[softmax, np.tanh])


def mixture(x):
    weights = softmax(np.r_[0, x[:2]])
    means = np.hstack([x[2:], 0])
    return -logsumexp(-((Y[:, None] - means) ** 2) / 2, b=weights, axis=1).sum()


def multinomial(x):
    logits = np.c_[np.zeros(N), X[:, :2] @ x.reshape(2, 2)]
    return -special.log_softmax(logits, axis=1)[np.arange(N), GROUP].sum()


def naive_logistic(x):
    p = 1 / (1 + np.exp(-3 * X @ x))
    return -np.sum(HITS * np.log(p) + (1 - HITS) * np.log(1 - p))


def ordinal(x):
    cuts = np.concatenate([[-np.inf], np.sort(x[:2]), [np.inf]])
    eta = x[2] * Y
    return -np.log(special.expit(cuts[GROUP + 1] - eta) - special.expit(cuts[GROUP] - eta)).sum()


def cox(x):
    eta = (X @ x)[np.argsort(-Y)]
    return -(eta - np.logaddexp.accumulate(eta))[HITS].sum() + np.log(np.cumsum(np.exp(eta))).sum()


def process(x):
    scaled = X[:12, :2] / np.exp(x[:2])
    cov = np.exp(-cdist(scaled, scaled))
    cov[np.diag_indices_from(cov)] += np.exp(x[2])
    factor = scipy.linalg.cho_factor(cov, lower=True)
    return Y[:12] @ scipy.linalg.cho_solve(factor, Y[:12]) + 2 * np.log(np.diag(factor[0])).sum()


def kalman(x):
    move = np.array([[1, x[0]], [0, 0.5]])
    state, cov, total = np.zeros(2), np.eye(2), 0.0
    for y in Y[:10]:
        state = move.dot(state)
        cov = move @ cov @ move.T + np.diag(np.exp(x[1:3]))
        variance = cov[0, 0] + 1
        gain = cov[:, 0] / variance
        total += np.log(variance) + (y - state[0]) ** 2 / variance
        state += gain * (y - state[0])
        cov -= np.outer(gain, cov[0])
    return total


def left_to_right(x):
    with np.errstate(divide="ignore"):
        moves = np.log([[0.5, 0.5, 0], [0, 0.5, 0.5], [0, 0, 1]])
        forward = np.log([1, 0, 0])
    for y in Y[:6]:
        forward = np.logaddexp.reduce(forward[:, None] + moves) - (y - x[:3]) ** 2
    return -functools.reduce(np.logaddexp, forward)


def masked_writes(x):
    r = Y - x[0]
    r[r < 0] = 0
    return np.sum(r**2) + np.sum(r, where=HITS)


def huber(x):
    r = Y - X @ x
    small = abs(r) < 1
    loss = np.empty_like(r)
    loss[small] = r[small] ** 2 / 2
    loss[~small] = np.abs(r[~small]) - 0.5
    loss[r > 2] *= np.exp(x[0])
    return loss.sum() + np.sum(x[1] * np.log(r[r > 0]) * T[r > 0]) + (r + 1)[r > -99].mean()


def writing_out(x):
    z = np.zeros(DIM)
    np.cumsum(x, out=z)
    np.clip(z, -1, None, out=z)
    z.shape = (2, 2)
    return z[0] @ z[1]


def group_sums(x):
    sums = np.zeros(3)
    np.add.at(sums, GROUP, X @ x)
    return sums @ np.bincount(GROUP, weights=np.exp(x[0] * Y))


def filtered(x):
    first, state = signal.lfilter([1, x[0]], [2, np.tanh(x[1])], Y, zi=[x[2]])
    second, more = signal.lfilter([x[3]], [1, 0.2 * np.tanh(x[1]), 0.1], X * x, axis=0, zi=X[:2])
    return first @ first + state[0] + np.sum(second**2) + np.sum(more * X[:2]) + signal.lfilter(x, 1, Y) @ T


def boxed(x):
    inside = np.all((x > -50) & (x < [50, 60, 70, 80]))
    return np.where(inside, x @ x, np.inf)


MODELS = {
    **{
        function.__name__: function
        for function in [
            *[unpacking, nested_lists, filling_zeros, filling_empty_like, filling_an_identity, filling_a_copy],
            *[filling_a_literal, work_buffer, aliases, views, changing_its_argument, accumulating, conversions],
            *[inner_imports, bare_names, defaults, decorated, memoising, mixture, multinomial, naive_logistic],
            *[ordinal, cox, process, kalman, left_to_right, masked_writes, group_sums, filtered, boxed],
            *[huber, writing_out],
        ]
    },
    "star import": STARRED["V"],
    "callable object": Model(),
    "bound method": Model().prior,
    "object with slots": Slotted(),
    "dataclass": lambda x: Normal(x[0], np.exp(x[1])).energy(Y),
    "named tuple": lambda x: Parameters(*x).b ** 2 + dict(zip("abcd", x, strict=True))["c"],
    "namespace": lambda x: sum(link(x) @ SPACE.y[:DIM] for link in SPACE.links),
    "partial": functools.partial(defaults, y=T),
    "deep copy": lambda x: np.sum(copy.deepcopy(x) * copy.copy(x)),
    "builtins": lambda x: max(x[0], 0) + min(x) + max(abs(v) for v in x) + pow(x[1], 2) + sum(x) + max(2, len(x)),
    "reduce": lambda x: functools.reduce(operator.mul, x.tolist()) + math.prod(x) + math.log(2 * math.pi),
    "scipy.stats on data": lambda x: stats.norm.cdf(Y) @ X @ x,
    "lists": lambda x: np.sum((Y.tolist() - np.dot(X.tolist(), x)) ** 2) + np.sum([x[0], x[1] ** 2]),
    "ufunc of a list": lambda x: np.sum(np.exp([x[0], x[1]])) + np.log([1 + x[0] ** 2, 2]).sum(),
    "special of a list": lambda x: special.expit([x[0], x[1]]).sum() + np.maximum([x[0], x[1]], 0).sum(),
    "integers": lambda x: np.sum(np.exp(x[GROUP]) - COUNTS * x[GROUP] + special.gammaln(COUNTS + 1)),
    "integer design": lambda x: np.sum(np.eye(DIM, dtype=int)[GROUP].dot(x) ** 2) + (x[0] ** COUNTS).mean(),
    "booleans": lambda x: np.sum(HITS * x[0] + ~HITS * x[1] ** 2 + (HITS & (x[2] < Y)) * x[3]),
    "single precision data": lambda x: np.sum((Y.astype(np.float32) - X.astype(np.float32) @ x) ** 2),
    "pandas columns": lambda x: ((TABLE.y - x[0] - x[1] * TABLE["a"]) ** 2).sum(),
    "pandas product": lambda x: np.sum(np.logaddexp(0, TABLE[list("abcd")] @ x) - TABLE.hit * x[0]),
    "pandas dot": lambda x: (TABLE.y - TABLE.iloc[:, :4].dot(x)).values @ T + TABLE.y.dot(x[0] * T),
    "pandas values": lambda x: np.sum(np.exp(TABLE[list("abcd")].values.dot(x))),
    "pandas codes": lambda x: np.sum((x[TABLE.group.cat.codes] - TABLE["count"]) ** 2),
    "pandas rows": lambda x: sum((row.y - x[0] * row.a) ** 2 for row in TABLE.itertuples()),
    "pandas frame": lambda x: np.sum(np.asarray(TABLE[list("abcd")] - x) ** 2),
    "polars": lambda x: np.sum((POLARS["y"].to_numpy() - x[0] * POLARS["a"].to_numpy()) ** 2),
    "sparse array": lambda x: np.sum((sparse.csr_array(SPARSE) @ x) ** 2) + np.exp(x @ sparse.csc_array(SPARSE.T))[0],
    "sparse matrix": lambda x: np.sum((sparse.csr_matrix(SPARSE) * x) ** 2 + sparse.csc_matrix(SPARSE).dot(x)),
    "einsum": lambda x: np.einsum("i,ij,j->", x, COV, x) + np.einsum("ni,i", X, x**2)[3] + np.einsum("i,i", x, x),
    "missing data": lambda x: np.nansum((GAPPY - x[0]) ** 2) + np.nanmean(np.abs(GAPPY * x[1])),
    "missing by where": lambda x: np.where(np.isnan(GAPPY), 0, (GAPPY - X @ x) ** 2 / np.exp(x[0])).sum(),
    "missing covariate": lambda x: np.nansum(np.exp(np.c_[X[:, :3], GAPPY] @ x)),
    "interpolated values": lambda x: np.sum((Y - np.interp(T, [0.5, 1, 3, 4], x)) ** 2),
    "interpolated points": lambda x: np.interp(x, T - 2, Y, left=3).sum() + np.interp(x[0], [0, 1], x[1:3]),
    "order statistics": lambda x: np.sort(X @ x) @ T + np.median(x) + np.percentile(X * x, [10, 55], axis=0).sum(),
    "solves": lambda x: scipy.linalg.solve(COV + np.diag(x**2), x, assume_a="pos") @ np.linalg.solve(COV, x),
    "triangles": lambda x: scipy.linalg.solve_triangular(np.linalg.cholesky(COV + np.outer(x, x)), x, lower=True)[3],
    "structure": lambda x: np.sum(
        (scipy.linalg.toeplitz(x, Y[:3]).T @ scipy.linalg.block_diag(x[0], COV[1:, 1:])) ** 2
    ),
    "lattice": lambda x: sum(np.sum((x.reshape(2, 2) - np.roll(x.reshape(2, 2), 1, axis)) ** 2) for axis in (0, 1)),
    "particles": lambda x: np.sum(1 / pdist(np.r_[x, 0, 0].reshape(3, 2))) + np.cross(x[:3], x[1:]).sum(),
    "norms": lambda x: np.linalg.norm(Y - X @ x) + np.linalg.norm(x, 1) + np.linalg.norm(X - x, axis=1).max(),
    "polynomials": lambda x: np.polyval(x, T) @ Y + polynomial.polyval(T, x)[5] + np.vander(x, 3).sum(),
    "convolutions": lambda x: np.convolve(Y, x, "same") @ T + np.sum(np.correlate(x, Y, "same") ** 2 * T),
    "integrals": lambda x: np.trapezoid(np.exp(x[0] * Y), T) + integrate.cumulative_trapezoid(x, initial=0) @ x,
    "slopes": lambda x: np.sum(np.gradient(x, 0.5) ** 2) + np.gradient(X * x)[1][3] @ x + np.ptp(x),
    "pieces": lambda x: np.piecewise(x, [x < 0, x > 1], [lambda v: v**2, 1, np.sin]).sum() + np.sinc(x).sum(),
    "select": lambda x: np.select([T < 1, x[0] > T], [x[1], x[2] * T], x[3]) @ Y + np.clip(x, -0.5, 1).prod(),
    "along an axis": lambda x: np.apply_along_axis(lambda row: row @ row, 1, X * x).std(ddof=1),
    "vectorize": lambda x: np.vectorize(lambda v: v**2 + np.sin(v))(x).sum(),
    "fromiter": lambda x: np.fromiter((v**2 for v in x), float).sum(),
    "censored gamma": lambda x: -np.log(special.gammaincc(np.exp(x[0]), T * np.exp(x[1]))).sum(),
    "von Mises": lambda x: N * np.log(np.i0(np.exp(x[0]))) - np.exp(x[0]) * np.cos(Y - x[1]).sum(),
    "beta binomial": lambda x: -np.sum(special.betaln(COUNTS + np.exp(x[0]), 20 - COUNTS + np.exp(x[1]))),
    "Wishart": lambda x: special.multigammaln(2 + np.exp(x[0]), 3) + np.linalg.slogdet(COV * np.exp(x))[1],
    "one-entry array": lambda x: x[None] @ COV @ x,
    "grids": lambda x: np.exp(np.linspace(x[0], x[1], N)) @ np.choose(GROUP, [x[2], x[3], Y]) + sorted(x)[1],
    "covariances": lambda x: np.cov(X * x, rowvar=False)[0].sum() + np.nanmax(GAPPY * x[0]) + np.inner(2, x)[1],
    "weighted means": lambda x: np.average(X * x, 0, T) @ x + np.add.reduceat(X @ x, [0, 9, 4]).prod(),
    "stacks": lambda x: np.sum(X[:6].reshape(6, 2, 2) @ x.reshape(1, 2, 2) @ np.kron(x[:2], x[:2]).reshape(1, 2, 2)),
    "one triangle": lambda x: scipy.linalg.solve(COV + np.outer(x, x**2), x, assume_a="sym")[0],
    "numba": numba.njit(lambda x: x[0] ** 4 + x[1]),
    "constant": lambda x: 3,
}


def differences(function, x):
    return np.array([function(x + step) - function(x - step) for step in 1e-6 * np.eye(len(x))]).ravel() / 2e-6


@pytest.mark.parametrize("name", MODELS)
def test_a_model_traces_with_its_own_values_and_their_gradient(name):
    function = MODELS[name]
    target = fp.Potential(function, dim=DIM)
    assert target.traced
    for x in np.random.default_rng(1).normal(0, 0.6, (3, DIM)):
        np.testing.assert_allclose(target.potential(x), np.squeeze(function(x.copy())), rtol=1e-9)
        expected = differences(function, x)
        np.testing.assert_allclose(target.gradient(x), expected, rtol=1e-5, atol=1e-5 * (1 + abs(expected).max()))


@pytest.mark.parametrize(
    "function",
    [lambda x: np.sum((Y - x @ X.T) ** 2, axis=1), lambda x: logsumexp(x, axis=-1) + x[:, 0] * x[..., 1]],
)
def test_a_vectorized_model_traces(function):
    target = fp.Potential(function, dim=DIM, vectorized=True)
    assert target.traced
    np.testing.assert_allclose(target.potential(X), function(X))


@pytest.mark.parametrize("function", [lambda x: X.dot(x), lambda x: TABLE[list("abcd")] @ x, lambda x: x * np.c_[X]])
def test_a_product_with_data_is_a_few_instructions_and_not_one_for_each_entry(function):
    target = fp.Potential(lambda x: np.sum(np.exp(function(x))), dim=DIM)
    assert len(target.form.smooth.program.code) < 20
