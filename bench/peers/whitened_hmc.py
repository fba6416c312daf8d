"""The hard peer: BlackJAX's HMC under vmap, 32 chains on each core, in single precision, whitened at the mode.

A timed call finds the mode, whitens, warms up and draws. The number of leaps and the length of the run are
chosen beforehand, at no charge.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import expit
from threadpoolctl import threadpool_limits

from bench import console
from bench.models import LogisticRegression
from bench.score import judge
from bench.timing import cores, median_of

jax.config.update("jax_num_cpu_devices", cores())

LEAPS = (2, 3, 5, 8)
CHAINS_PER_CORE = 32
MOVES = 20  # in one compiled call; a run of any length repeats it
WARMUP_CALLS, PILOT_CALLS = 2, 8
MOST_NUMBERS = 4e7  # of one run's draws; only a wide design stops there, and long after warm-up has ceased to matter
ACCEPTANCE = 0.8
LONGEST_PATH = 0.6 * math.pi  # a longer one makes draws antithetic, which lowers the ESS of their tails


class Whitened(NamedTuple):
    """x = mode + axes (scales w), where w = u, or for a wide design w = axes^T u and the rest of u has the prior."""

    mode: Any
    axes: Any
    scales: Any
    design: Any  # in terms of w
    offset: Any
    slope: Any  # of the prior at the mode


def whiten(model: LogisticRegression) -> Whitened:
    """Newton's method in the span of the rows, then the axes of the Hessian."""
    X, span = model.signed, None
    if X.shape[1] > len(X):
        span, triangle = np.linalg.qr(X.T)
        X = triangle.T
    mode, decrement = np.zeros(X.shape[1]), math.inf
    while decrement > 1e-3:
        chance = expit(X @ mode)
        gradient = chance @ X + model.convexity * mode
        hessian = (X.T * (chance * (1 - chance))) @ X + model.convexity * np.eye(len(mode))
        step = np.linalg.solve(hessian, gradient)
        mode, decrement = mode - step, step @ gradient
    curvatures, axes = np.linalg.eigh(hessian)
    scales = curvatures**-0.5
    parts = [mode, axes, scales, X @ axes * scales, X @ mode, model.convexity * (mode @ axes) * scales]
    if span is not None:
        parts[:2] = span @ mode, span @ axes
    return Whitened(*(part.astype(np.float32) for part in parts))


def _advance(leaps: int, prior_scale: float, frame: Whitened, gain: Any, state: Any) -> Any:
    """Take MOVES moves of one core's chains. With a `gain`, the step size follows their mean acceptance."""
    import blackjax  # which starts JAX, after which its devices are fixed

    dim, is_wide = len(frame.mode), len(frame.mode) > len(frame.scales)

    def log_density(u: Any) -> Any:
        w = u @ frame.axes if is_wide else u
        z = frame.design @ w + frame.offset
        prior = frame.slope @ w + jnp.sum((frame.scales * w / prior_scale) ** 2) / 2
        return -_softplus(z).sum() - prior - ((u @ u - w @ w) / 2 if is_wide else 0)

    def move_one(key: Any, chain: Any, step_size: Any) -> Any:
        chain, info = blackjax.hmc.build_kernel()(key, chain, log_density, step_size, jnp.ones(dim), leaps)
        return chain, info.acceptance_rate

    def move(state: Any, _: None) -> Any:
        key, chains, step_size = state
        keys = jax.random.split(key, CHAINS_PER_CORE + 2)
        jittered = step_size * jax.random.uniform(keys[1], (CHAINS_PER_CORE,), minval=0.7, maxval=1.3)
        chains, acceptance = jax.vmap(move_one)(keys[2:], chains, jittered)
        step_size = jnp.minimum(step_size * jnp.exp(gain * (acceptance.mean() - ACCEPTANCE)), LONGEST_PATH / leaps)
        return (keys[0], chains, step_size), chains.position

    key, u, step_size = state
    chains = jax.vmap(partial(blackjax.hmc.init, logdensity_fn=log_density))(u)
    (key, chains, step_size), u = jax.lax.scan(move, (key, chains, step_size), length=MOVES)
    if is_wide:
        x = prior_scale * u + (u @ frame.axes * (frame.scales - prior_scale)) @ frame.axes.T
    else:
        x = (u * frame.scales) @ frame.axes.T
    return (key, chains.position, step_size), (frame.mode + x).swapaxes(0, 1)


@jax.custom_jvp
def _softplus(z: Any) -> Any:
    """Unlike jax.nn.softplus, this vectorises, and its slope takes one exponential."""
    return jnp.maximum(z, 0) + jnp.log(1 + jnp.exp(-jnp.abs(z)))


_softplus.defjvps(lambda tangent, _, z: tangent / (1 + jnp.exp(-z)))


def _run(model: LogisticRegression, advance: Any, calls: int, seed: int) -> np.ndarray:
    rng, dim = np.random.default_rng(seed), model.X.shape[1]
    frame = whiten(model)
    state = (
        rng.integers(2**32, size=(cores(), 2), dtype=np.uint32),
        rng.standard_normal((cores(), CHAINS_PER_CORE, dim), np.float32),
        np.full(cores(), dim**-0.25, np.float32),
    )
    pieces = []
    for call in range(WARMUP_CALLS + calls):
        state, draws = advance(frame, np.float32(4.0**-call if call < WARMUP_CALLS else 0), state)
        pieces.append(draws)
    return np.concatenate(pieces[WARMUP_CALLS:], axis=2).reshape(-1, calls * MOVES, dim)


def prepare(model: LogisticRegression, ess: int) -> Callable[[int], np.ndarray]:
    """Return a call on a seed that gives about `ess` effective draws, with the number of leaps that is soonest done."""
    threadpool_limits(1, "blas")  # its idle threads would spin on the chains' cores
    trials = []
    for leaps in LEAPS:
        advance = jax.pmap(partial(_advance, leaps, model.prior_scale), in_axes=(None, None, 0))
        seconds, draws = median_of(partial(_run, model, advance, PILOT_CALLS, 0), calls=2)
        calls = math.ceil(PILOT_CALLS * ess / judge(draws)[0])
        most = math.ceil(PILOT_CALLS * MOST_NUMBERS / draws.size)
        trials.append((seconds * (WARMUP_CALLS + calls), leaps, partial(_run, model, advance, min(calls, most))))
    _, leaps, run = min(trials)
    console.note(f"The hard peer takes {leaps} leaps.")
    return run
