"""`Potential.from_jax` gives JAX's own values and gradients, or says why it has no trace."""

import pickle

import numpy as np
import pytest

import fastprox as fp
from fastprox._tracing._instructions import Op
from fastprox._tracing.jax_functions import _UNOPTIMISED
from fastprox._tracing.jax_primitives import PRIMITIVES

jax = pytest.importorskip("jax")
sparse = pytest.importorskip("jax.experimental.sparse")
jnp, lax, special, linalg = jax.numpy, jax.lax, jax.scipy.special, jax.scipy.linalg

DIM = 12
RNG = np.random.default_rng(0)
POINTS = RNG.standard_normal((3, DIM))
DATA = RNG.standard_normal((40, DIM))
GROUPS = RNG.integers(0, DIM, 40)


def weighed(*arrays):
    """A number that tells every entry, and its place, from every other."""
    flat = jnp.concatenate([jnp.ravel(array).astype(float) for array in arrays])
    return flat @ np.cos(np.arange(flat.size))


def assert_is_jax_s(target, function, points=POINTS):
    with jax.enable_x64(True):
        both = jax.jit(jax.value_and_grad(function), compiler_options={"xla_backend_optimization_level": 0})
        values, gradients = zip(*map(both, points), strict=True)
    np.testing.assert_allclose(target.potential(points), values, rtol=1e-9, atol=1e-9)
    np.testing.assert_allclose(target.gradient(points), gradients, rtol=1e-7, atol=1e-7)


def elementwise(x):
    p, s = jax.nn.sigmoid(x), jnp.exp(x)
    anywhere = [jnp.sin, jnp.cos, jnp.tan, jnp.arctan, jnp.sinh, jnp.cosh, jnp.tanh, jnp.arcsinh, jnp.expm1, jnp.cbrt]
    anywhere += [jnp.abs, jnp.sign, jnp.floor, jnp.ceil, jnp.round, lax.round, jnp.exp2, jnp.square, lax.erf, lax.erfc]
    within_one = [jnp.arcsin, jnp.arccos, jnp.arctanh, jnp.log, jnp.log1p, jnp.sqrt, lax.rsqrt, lax.erf_inv]
    pairs = [x**-3, s**x, x % p, jnp.arctan2(x, p), jnp.maximum(x, p), lax.clamp(-p, x, p), jnp.arccosh(1 + s)]
    return weighed(*[f(x) for f in anywhere], *[f(p) for f in within_one], *pairs)


def functions(x):
    p, s, m = jax.nn.sigmoid(x), jnp.exp(x), x.reshape(2, 3, 2)
    anywhere = [special.ndtr, special.log_ndtr, jax.nn.softplus, jax.nn.log_sigmoid, jax.nn.relu, jax.nn.gelu]
    within_one = [special.logit, special.entr, special.gammaln, special.digamma, special.ndtri]
    pairs = [
        special.xlogy(x, s),
        special.xlog1py(x, s),
        special.betaln(p, 2 * p),
        special.betaln(2.0, p),
        jnp.hypot(x, p),
    ]
    sums = [special.logsumexp(m, axis, keepdims=keep) for axis in (None, 1, (0, 2), -1) for keep in (False, True)]
    sums += [special.logsumexp(x, b=s), jax.nn.softmax(m, 1), jax.nn.log_softmax(m), jnp.logaddexp(x[:, None], p)]
    return weighed(*[f(x) for f in anywhere], *[f(p) for f in within_one], *pairs, *sums)


def rewritten(x):
    """Newer JAX gives these primitives of their own, or computes them from a float's bits."""
    s = jnp.exp(x)
    polynomials = [jnp.polyval(x[:3], x), jnp.polyval(DATA[0] / 99, x), jnp.polyval(x[:1], x)]
    return weighed(*polynomials, jnp.log2(s), jnp.log10(s), special.gamma(s), special.beta(s, 2 * s), jnp.sinc(x))


def logic(x):
    counts = (x > 0).astype(int) + (x > 1)
    masks = [(x > 0) & (x < 1), (x > 1) | (x <= -1), (x > 0) ^ (x[::-1] >= 0), ~jnp.isfinite(x), jnp.any(x > 2)]
    picks = [lax.select_n(counts, x, x * x, -x), x[counts], x[jnp.argmax(x)], (counts - 5) // 2, lax.div(counts - 5, 2)]
    known = [jnp.where(GROUPS[:DIM] > 5, x, 2.0), x * lax.div(GROUPS[:DIM] - 7, 2), x * lax.rem(GROUPS[:DIM] - 7, 3)]
    return weighed(*[jnp.where(mask, x, x * x) for mask in masks], *picks, *known, x * lax.stop_gradient(x))


def structure(x):
    m = x.reshape(3, 4)
    padded = [lax.pad(m, x[0], [(1, 2, 1), (-1, 1, 2)]), jnp.pad(m, 2, "reflect"), lax.pad(m, 0.0, [(0, -1, 0)] * 2)]
    moved = [
        m.T,
        m[::-1, 1::2],
        jnp.roll(m, 1, 1),
        jnp.tile(m, (2, 1)),
        jnp.repeat(x, 2),
        lax.reshape(m, (12,), (1, 0)),
    ]
    joined = [jnp.stack([m, -m], 1), jnp.hstack([m, np.ones((3, 1))]), *jnp.split(x, [2, 7]), *jnp.unstack(m, axis=1)]
    return weighed(*padded, *moved, *joined, jnp.tril(m), jnp.diag(x), m[None].squeeze(), x[:0], jnp.diff(m))


def indexing(x):
    m, beyond = x.reshape(3, 4), np.array([1, 30, -2, -30, 1])
    read = [x[GROUPS], m[GROUPS % 3, GROUPS % 4], m[:, GROUPS % 4], jnp.take_along_axis(m, GROUPS[:3, None] % 4, 1)]
    read += [
        x.at[beyond].get(mode="clip"),
        x.at[beyond].get(mode="fill", fill_value=7),
        lax.dynamic_slice(m, (2, 1), (2, 2)),
    ]
    read += [jax.vmap(lambda row, at: lax.dynamic_slice(row, (at,), (2,)))(m, np.array([0, 3, 1]))]
    at = x.at[beyond]
    written = [
        at.add(x[:5]),
        at.add(x[:5], mode="clip"),
        at.subtract(x[5:10]),
        x.at[beyond % 5].max(x[5:10]),
        at.min(0.0),
    ]
    written += [m.at[1].set(x[:4]), m.at[:, 1:3].multiply(x[:2]), lax.dynamic_update_slice(m, m[:2, :2], (2, 1))]
    return weighed(*read, *written, jax.ops.segment_sum(DATA @ x, GROUPS, DIM), jnp.bincount(GROUPS, length=DIM) * x)


def reducing(x):
    m = x.reshape(2, 3, 2)
    totals = [f(m, axis) for f in (jnp.sum, jnp.prod, jnp.max, jnp.min, jnp.var) for axis in (None, 1, (0, 2))]
    running = [lax.cumsum, lax.cumprod, lax.cummax, lax.cummin, lax.cumlogsumexp]
    return weighed(*totals, *[f(m, 1, reverse) for f in running for reverse in (False, True)], jnp.argmin(m, 1))


def matrices(x):
    m, stack = x.reshape(3, 4), x.reshape(3, 2, 2)
    square = m @ m.T + np.eye(3)
    factor = jnp.linalg.cholesky(square)
    products = [DATA @ x, x @ DATA.T, stack @ stack, jnp.einsum("bij,jb->ib", stack, m[:, :2].T), jnp.outer(x, x)]
    solved = [jnp.linalg.solve(m[:, 1:], m), jnp.linalg.solve(m[:, 1:], x[:3]), jnp.linalg.inv(stack)]
    solved += [linalg.solve(square, m), linalg.cho_solve((factor, True), m), jnp.linalg.solve(DATA[:3, :3], m)]
    solved += [lax.linalg.triangular_solve(square, m.T, transpose_a=turn, unit_diagonal=turn) for turn in (False, True)]
    solved += [linalg.solve_triangular(jnp.broadcast_to(factor, (2, 3, 3)), x.reshape(2, 3, 2), lower=True)]
    return weighed(*products, factor, *solved, *jnp.linalg.slogdet(m[:, 1:]), jnp.linalg.det(stack))


def loops(x):
    def step(state, row):
        return (jnp.tanh(state[0] + x[0] * row), state[1] + 1), (state[0] * x[state[1]], state[1])

    scans = [lax.scan(step, (x[:3], 0), x.reshape(4, 3), reverse=reverse) for reverse in (False, True)]
    counted = lax.fori_loop(0, 5, lambda i, v: v.at[i].add(jnp.sin(v[i + 1])), x)
    chosen = [lax.cond(x[0] > 0, jnp.sin, jnp.exp, x), lax.switch(GROUPS[0] % 2, [jnp.sin, jnp.cos], x)]
    chosen += [lax.cond(x[1] > 0, jnp.log, jnp.cos, x[1]), lax.switch((x > 0).sum() - 5, [jnp.sin, jnp.cos, abs], x)]
    return weighed(*jax.tree.leaves(scans), counted, *chosen, jax.checkpoint(jnp.sin)(x), jax.grad(jnp.prod)(x))


def series(x):
    """Each of these scans runs as vectors."""
    steps = [
        lambda s, y: ((x[0] + y * y + jnp.tanh(x[1]) * s[0], s[0]), jnp.sin(s[1])),
        lambda s, y: ((jnp.where(y > 0, s[0] / 2, y - s[0]) + s[1], x[2] * y), s[0]),
        lambda s, y: ((s[0] * jnp.cos(s[1]), s[1] + y), jnp.logaddexp(s[0], x)),
    ]
    scans = [lax.scan(step, (x[3], 1.0), DATA[:, 0], reverse=turn) for step in steps for turn in (False, True)]
    counted = lax.fori_loop(0, 40, lambda i, m: m * jnp.tanh(x[i % DIM]) + jnp.asarray(DATA)[i, :3], x.reshape(4, 3))
    return weighed(*jax.tree.leaves(scans), counted, lax.map(lambda row: jnp.sin(row @ x), DATA))


def nearly_affine(x):
    steps = [lambda s, y: s * s / 9, lambda s, y: 1 / (s + 9), lambda s, y: s[::-1] / 2, lambda s, y: s / 2 - s.mean()]
    steps += [lambda s, y: s / 2 + s.astype(int) / 4, lambda s, y: jnp.where(s > 0, s / 2, 0.0)]
    return weighed(*[lax.scan(lambda s, y, f=f: (f(s, y) + jnp.sin(x * y), s), jnp.sin(x), DATA)[1] for f in steps])


def mapped(x):
    m = x.reshape(3, 4)
    square = m @ m.T + np.eye(3)
    pairs = [jax.vmap(f, axes)(x[:3], m) for f in (jnp.logaddexp, jnp.hypot) for axes in (0, (0, None))]
    solved = [
        jax.vmap(jnp.linalg.solve, (None, 0))(square, m.T),
        jax.vmap(jnp.linalg.solve)(x.reshape(3, 2, 2), m[:, :2]),
    ]
    return weighed(*pairs, *solved, jax.vmap(special.logsumexp)(m), linalg.solve(square, x[:3], assume_a="pos"))


def signals(x):
    grid = np.linspace(-3, 3, 9)
    matrix = sparse.BCOO.fromdense(DATA[:5] * (DATA[:5] > 0), nse=45)
    filtered = [
        jnp.convolve(x, x[:3], "same"),
        lax.conv(x.reshape(1, 2, 6), DATA[:4, :3].reshape(2, 2, 3), (2,), "SAME"),
    ]
    return weighed(*filtered, jnp.sort(x), jnp.interp(x, grid, grid**2), matrix @ x, x[:5] @ matrix)


def constants(x):
    """The table lacks these operations, but they do not depend on x."""
    return weighed(x * jnp.sort(DATA[0]), x * jax.random.normal(jax.random.key(1), (DIM,)), x * (jnp.arange(DIM) << 1))


@pytest.mark.parametrize(
    "function",
    [
        elementwise,
        functions,
        rewritten,
        logic,
        structure,
        indexing,
        reducing,
        matrices,
        loops,
        series,
        nearly_affine,
        mapped,
        signals,
        constants,
    ],
)
def test_values_and_gradients_are_jax_s(function):
    target = fp.Potential.from_jax(function, dim=DIM)
    assert target.traced
    assert_is_jax_s(target, function)


# Each has its operands, its value there, and its slope in the first.
NEWER_PRIMITIVES = {
    "polynomial": ([2, 1, 3, 5], 27, 23),
    "fma": ([2, 3, 5], 11, 3),
    "fmuladd": ([2, 3, 5], 11, 3),
    "one_minus_square": ([1 - 2**-40], 2**-39 - 2**-80, 2**-39 - 2),
    "log2": ([8], 3, 1 / np.log(256)),
    "exp2m1": ([1e-20], 1e-20 * np.log(2), np.log(2)),
    "log2p1": ([1e-20], 1e-20 / np.log(2), 1 / np.log(2)),
    "sinpi": ([1 / 6], 1 / 2, np.pi * 0.75**0.5),
    "cospi": ([1 / 3], 1 / 2, -np.pi * 0.75**0.5),
    "tanpi": ([1 / 4], 1, 2 * np.pi),
    "asinpi": ([1 / 2], 1 / 6, 0.75**-0.5 / np.pi),
    "acospi": ([1 / 2], 1 / 3, -(0.75**-0.5) / np.pi),
    "atanpi": ([1], 1 / 4, 0.5 / np.pi),
    "atan2pi": ([1, -1], 3 / 4, -0.5 / np.pi),
}


@pytest.mark.parametrize("name", NEWER_PRIMITIVES)
def test_a_primitive_of_newer_jax_has_its_value_and_slope(name):
    """Where the installed JAX lacks the primitive, its rule is traced by itself."""
    operands, value, slope = NEWER_PRIMITIVES[name]
    if not hasattr(lax, name):
        target = fp.Potential(lambda x: PRIMITIVES[name](*x), dim=len(operands))
    elif name == "polynomial":
        target = fp.Potential.from_jax(lambda x: lax.polynomial(x[0], list(x[1:])), dim=len(operands))
    else:
        target = fp.Potential.from_jax(lambda x: getattr(lax, name)(*x), dim=len(operands))
    assert target.traced
    np.testing.assert_allclose([target.potential(operands), target.gradient(operands)[0]], [value, slope], rtol=1e-13)


def test_a_long_affine_scan_takes_a_few_instructions():
    rows = RNG.standard_normal(100_000)
    target = fp.Potential.from_jax(lambda x: lax.scan(lambda s, y: (x[0] * s + y, s * s), 0.0, rows)[1].sum(), dim=1)
    assert len(target.form.smooth.program.code) < 30
    assert target.potential([0.0]) == pytest.approx(rows[:-1] @ rows[:-1])


def test_unscaled_data_are_traced_though_jax_overflows():
    rows = 1e4 * DATA
    target = fp.Potential.from_jax(lambda x: -jnp.log(1 - jax.nn.sigmoid(rows @ x)).sum(), dim=DIM)
    assert target.traced and target.potential(POINTS[0]) == pytest.approx(np.logaddexp(rows @ POINTS[0], 0).sum())


def test_a_quotient_of_counts_is_exact():
    target = fp.Potential.from_jax(lambda x: (x > 7).sum() // 49 + ((x > 7).mean() >= 1) + 0 * x[0], dim=49)
    assert target.traced and target.potential(np.full(49, 8)) == 2


def test_a_while_loop_of_fixed_length_is_unrolled():
    target = fp.Potential.from_jax(
        lambda x: lax.while_loop(lambda s: s[0] < 3, lambda s: (s[0] + 1, s[1] * x[0]), (0, 1.0))[1], dim=1
    )
    assert target.gradient([2.0]) == 12


@pytest.mark.parametrize(
    ("function", "slope", "far_slope"),
    [
        (jax.nn.softplus, 0.5, 1),
        (lambda x: jnp.logaddexp(x, -x), 0, 1),
        (lambda x: special.logsumexp(jnp.stack([x, 2 * x, 3 * x])), 2, 3),
        (lambda x: -jax.nn.log_sigmoid(-x), 0.5, 1),
        (lambda x: special.xlogy(0.0, x) + x, 1, 1),
        (lambda x: -special.log_ndtr(-x), np.sqrt(2 / np.pi), 1000.001),
    ],
)
def test_derivatives_are_right_at_ties_and_far_out(function, slope, far_slope):
    target = fp.Potential.from_jax(function, dim=1)
    np.testing.assert_allclose(target.gradient([[0.0], [1000.0]])[:, 0], [slope, far_slope], atol=1e-14)


def test_it_computes_in_float64_from_narrow_data():
    from scipy.special import gammaln

    counts = jnp.asarray(1000 * GROUPS, "int32")
    rows = jnp.asarray(DATA, "float32")

    def potential(x):
        logs = lax.scan(lambda total, row: (total + jnp.log1p(row * row), None), jnp.zeros(DIM, "float32"), rows)[0]
        return special.gammaln(counts + 1).sum() + logs @ x + jax.nn.softplus(rows[0] * x.astype("float32")).sum()

    target = fp.Potential.from_jax(potential, dim=DIM)
    wide, x = np.asarray(rows, float), POINTS[0]
    expected = gammaln(1000 * GROUPS + 1).sum() + np.log1p(wide**2).sum(0) @ x + np.logaddexp(wide[0] * x, 0).sum()
    assert target.traced and target.potential(x) == pytest.approx(expected, rel=1e-13)
    assert not jax.config.jax_enable_x64


def test_narrow_data_are_compared_and_rounded_as_jax_does():
    times = jnp.asarray([0.3, 0.7], "float32")
    target = fp.Potential.from_jax(
        lambda x: x[0] * (times >= 0.7).sum() + x[1] * (times / 0.1).astype(int).sum(), dim=2
    )
    assert target.traced and target.gradient([0, 0]).tolist() == [1, 10]


def test_a_constant_matrix_is_factorised_once():
    covariance = DATA.T @ DATA

    def potential(x):
        return jnp.linalg.slogdet(covariance)[1] - jax.scipy.stats.multivariate_normal.logpdf(x, 0 * x, covariance)

    assert fp.Potential.from_jax(potential, dim=DIM).form.smooth.program.code[:, 0].max() < Op.INNER_PRODUCTS


def with_rule(kind, slope):
    if kind == "jvp":
        square = jax.custom_jvp(lambda x: x * x)
        square.defjvps(lambda dx, y, x: slope * x * dx)
    else:
        square = jax.custom_vjp(lambda x: x * x)
        square.defvjp(lambda x: (x * x, x), lambda x, dy: (slope * x * dy,))
    return lambda x: square(x).sum()


@pytest.mark.parametrize("kind", ["jvp", "vjp"])
def test_a_custom_rule_is_traced_only_if_it_is_the_derivative(kind):
    assert fp.Potential.from_jax(with_rule(kind, 2), dim=2).traced
    with pytest.warns(UserWarning, match="custom_jvp or custom_vjp rule"):
        target = fp.Potential.from_jax(with_rule(kind, 3), dim=2)
    assert not target.traced and target.gradient([1.0, 2.0]).tolist() == [3, 6]


def test_a_users_function_is_not_taken_for_jax_s_of_the_same_name():
    @jax.jit
    def logaddexp(a, b):
        return a * b

    assert fp.Potential.from_jax(lambda x: logaddexp(*x), dim=2).gradient([2.0, 3.0]).tolist() == [3, 2]


def spectral(x):
    return abs(jnp.fft.fft(x)[1]) ** 2 + x @ x


def branching(x):
    return x @ x if x[0] > 0 else 2 * x @ x


def long(x):
    return lax.fori_loop(0, 10**6, lambda i, total: jnp.sin(total + x[0]), 0.0)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (spectral, r"test_jax.py:\d+.*complex number has no trace"),
        (branching, "jnp.where.*not compiled"),
        (long, "shorter scan"),
    ],
)
def test_what_has_no_trace_warns_once_and_uses_jax_s_gradient(function, cause):
    with pytest.warns(UserWarning, match=cause) as caught:
        target = fp.Potential.from_jax(function, dim=DIM)
    assert len(caught) == 1 and caught[0].filename == __file__ and "JAX's own gradient" in str(caught[0].message)
    with jax.enable_x64(True):
        expected = jax.grad(function)(POINTS[0])
    assert not target.traced
    np.testing.assert_allclose(target.gradient(POINTS[0]), expected, rtol=1e-12)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(target)).gradient(POINTS[0]), target.gradient(POINTS[0]))


def test_a_plain_potential_names_from_jax_as_the_cure():
    with pytest.warns(UserWarning, match=r"Potential\.from_jax"):
        fp.Potential(lambda x: jnp.sum(x * x), dim=2)


@pytest.mark.parametrize("function", [lambda x: x, lambda x: (x[0], x), lambda x: None, lambda x: 1j * x[0]])
def test_a_function_that_gives_no_single_number_is_refused(function):
    with pytest.raises(ValueError, match="value returned"):
        fp.Potential.from_jax(function, dim=2)


def test_it_keeps_names_bounds_and_the_data_of_the_moment():
    centre = np.array([1.0, 2.0])

    def potential(x):
        return jnp.sum((x - centre) ** 2) / 2

    first = fp.Potential.from_jax(potential, dim=2, convexity=1, smoothness=1, names=["a", "b"])
    centre = centre + 1
    assert (first.convexity, first.smoothness, tuple(first.names)) == (1, 1, ("a", "b"))
    assert first.potential([1.0, 2.0]) == 0 == fp.Potential.from_jax(potential, dim=2).potential([2.0, 3.0])


def test_a_trace_is_checked_by_a_jax_that_lacks_our_compiler_options(monkeypatch):
    monkeypatch.setitem(_UNOPTIMISED, "xla_no_such_option", False)
    assert fp.Potential.from_jax(lambda x: jnp.sum(x**4), dim=2).traced
