"""The inequalities behind mixing times and cutoff, as functions of numbers, arrays and brackets.

"The paper" is F. Pedrotti and J. Salez, *A transport approach to the cutoff phenomenon*,
arXiv:2509.08560. Each docstring says whether a constant is the paper's or ours.

Every bound on a process assumes a convex potential, and takes the same three options:

process : {"langevin", "proximal", "lmc"}
    The diffusion, whose time is continuous, or a chain, whose time counts steps. The Proximal Sampler
    must use an exact oracle; nothing here covers its Metropolised form, MALA or Hamiltonian moves.
step_size : float
    Required for the chains, refused for the diffusion.
smoothness : float
    Required for LMC, whose step must be below ``2 / smoothness``. All results for LMC are about its
    own stationary law: distances and the Poincare constant must be that law's, not the target's.

Every other quantity may be a number, an array, a `Bracket` or a list of brackets. Arrays broadcast, and the result is
an array if any argument is. A bracket is read at the end that keeps the bound true: the upper end of a distance, a
Poincare or log-Sobolev constant, and the lower end of a convexity, a level, or the time that a decay has had. The
result is ``inf`` if that end says nothing. It is only as sure as the bracket: an uncertified one gives an estimate.
"""

import math
from typing import Any

import numpy as np

from fastprox._validation import checks
from fastprox._validation.checks import Array
from fastprox.theory._arguments import End, Values, amounts, elementwise, holds_brackets, levels, overlapping
from fastprox.theory._laws import Process


@elementwise
def relaxation_time(
    poincare: Values,
    *,
    process: Process = "langevin",
    step_size: float | None = None,
    smoothness: float | None = None,
) -> Any:
    """The time scale tau of the slowest mode.

    With C the Poincare constant and h the step size, tau is C for the diffusion and 1 + C/h for the
    Proximal Sampler, both as in the paper, and 2 + C/h for LMC, which is ours.

    Parameters
    ----------
    poincare : float, array or Bracket
        C, positive and finite.
    process, step_size, smoothness
        See `fastprox.theory.bounds`.

    Examples
    --------
    >>> relaxation_time(1.0, process="proximal", step_size=0.25)
    5.0
    """
    step = _step(process, step_size, smoothness)
    return _relaxation(process, step, amounts("poincare", poincare, "high", zero=False))


@elementwise
def kl_bound(
    wasserstein: Values,
    time: Values,
    *,
    process: Process = "langevin",
    step_size: float | None = None,
    smoothness: float | None = None,
    sharp: bool = False,
    log_sobolev: Values | None = None,
    convexity: Values | None = None,
) -> Any:
    """Bound the KL divergence at `time` by the starting Wasserstein distance W (regularisation).

    The bound is W^2/(4t) for the diffusion and W^2/(kh) for the Proximal Sampler, with the paper's
    constants, and W^2/(4kh) for LMC, which is ours. It needs only a convex potential.

    Parameters
    ----------
    wasserstein : float, array or Bracket
        The 2-Wasserstein distance from the start to the stationary law.
    time : float, array or Bracket
        t for the diffusion, or the number of steps k.
    process, step_size, smoothness
        See `fastprox.theory.bounds`.
    sharp : bool, default False
        Use our W^2/(4kh) for the Proximal Sampler too.
    log_sobolev, convexity : optional
        As in `log_sobolev_bound`. With either, the bound falls at that exponential rate once it is the faster.

    Examples
    --------
    >>> kl_bound(2.0, 10, process="proximal", step_size=0.1)
    4.0
    >>> kl_bound(2.0, 10, process="proximal", step_size=0.1, sharp=True)
    1.0
    """
    step = _step(process, step_size, smoothness)
    distance = amounts("wasserstein", wasserstein, "high")
    times = _times(process, time, "low")
    rate = _log_sobolev_rate(process, step, smoothness, log_sobolev, convexity)
    smoothing = np.minimum(times, _smoothing_time(process, rate))
    decay = np.where(times > smoothing, np.exp(-rate * (times - smoothing)), 1)
    return np.where(distance == 0, 0, _first_kl(process, step, distance, sharp) / smoothing * decay)


@elementwise
def mixing_time_bound(
    wasserstein: Values,
    eps: Values,
    *,
    process: Process = "langevin",
    step_size: float | None = None,
    smoothness: float | None = None,
    sharp: bool = False,
    log_sobolev: Values | None = None,
    convexity: Values | None = None,
) -> Any:
    """Bound the mixing time by the starting Wasserstein distance W.

    This is `kl_bound` with Pinsker's inequality: W^2/(8 eps^2) for the diffusion and
    ceil(W^2/(2 h eps^2)) for the Proximal Sampler, from the paper's constants, and
    ceil(W^2/(8 h eps^2)) for LMC, which is ours. It needs only a convex potential.

    Parameters
    ----------
    wasserstein : float, array or Bracket
        The 2-Wasserstein distance from the start to the stationary law.
    eps : float, array or Bracket
        The level of total variation, in (0, 1).
    process, step_size, smoothness
        See `fastprox.theory.bounds`.
    sharp : bool, default False
        Use our ceil(W^2/(8 h eps^2)) for the Proximal Sampler too.
    log_sobolev, convexity : optional
        As in `log_sobolev_bound`. With either, the bound grows only as log(W/eps).

    Examples
    --------
    >>> mixing_time_bound(2.0, 0.25)
    8.0
    """
    step = _step(process, step_size, smoothness)
    distance = amounts("wasserstein", wasserstein, "high")
    level = levels(eps)
    rate = _log_sobolev_rate(process, step, smoothness, log_sobolev, convexity)
    plain = _first_kl(process, step, distance, sharp) / (2 * level) / level
    smoothing = _smoothing_time(process, rate)
    return _whole(process, np.where(plain > smoothing, smoothing + np.log(plain / smoothing) / rate, plain))


@elementwise
def local_poincare_bound(
    start_poincare: Values,
    time: Values,
    *,
    process: Process = "langevin",
    step_size: float | None = None,
    smoothness: float | None = None,
) -> Any:
    """Bound the Poincare constant of the law at `time`.

    The bound is C0 + 2t for the diffusion, which is the paper's, and C0 + 2kh for the chains, where
    the constant is ours. It needs only a convex potential.

    Parameters
    ----------
    start_poincare : float, array or Bracket
        C0, the Poincare constant of the start: 0 for a point, the largest variance for a Gaussian.
    time : float, array or Bracket
        t for the diffusion, or the number of steps k.
    process, step_size, smoothness
        See `fastprox.theory.bounds`.

    Examples
    --------
    >>> local_poincare_bound(0.0, 8, process="proximal", step_size=0.25)
    4.0
    """
    step = _step(process, step_size, smoothness)
    start = amounts("start_poincare", start_poincare, "high")
    times = _times(process, time, "high")
    return start + 2 * step * times


@elementwise
def chi2_bound(
    chi2: Values,
    time: Values,
    poincare: Values,
    *,
    process: Process = "langevin",
    step_size: float | None = None,
    smoothness: float | None = None,
) -> Any:
    """Bound the chi-squared divergence at `time` by its starting value.

    It shrinks by exp(-2t/C) for the diffusion, the classical rate (the paper prints exp(-2Ct), a
    misprint), by (1 + h/C)^(-2k) for the Proximal Sampler, the rate of Chen, Chewi, Salim and Wibisono
    (2022), and by (1 + 2h/C)^(-k) for LMC, which is ours.

    Parameters
    ----------
    chi2 : float, array or Bracket
        The divergence of the start from the stationary law. It must be finite, which a point's is not.
    time : float, array or Bracket
        t for the diffusion, or the number of steps k.
    poincare : float, array or Bracket
        C, of the stationary law.
    process, step_size, smoothness
        See `fastprox.theory.bounds`.

    Examples
    --------
    >>> round(chi2_bound(16.0, 2, 1.0, process="proximal", step_size=1.0), 12)
    1.0
    """
    step = _step(process, step_size, smoothness)
    start = amounts("chi2", chi2, "high")
    times = _times(process, time, "low")
    constant = amounts("poincare", poincare, "high", zero=False)
    return start * np.exp(-_rate(process, step, constant) * times)


@elementwise
def mixing_time_from_kl(
    kl: Values,
    eps: Values,
    poincare: Values,
    *,
    process: Process = "langevin",
    step_size: float | None = None,
    smoothness: float | None = None,
) -> Any:
    """Bound the mixing time from a start of finite KL divergence by tau (1 + KL)/eps.

    Here tau is `relaxation_time`. The bound for the diffusion is the paper's. For the chains it is
    rounded up, and the constant is ours.

    Parameters
    ----------
    kl : float, array or Bracket
        The divergence of the start from the stationary law. It must be finite, which a point's is not.
    eps : float, array or Bracket
        The level of total variation, in (0, 1).
    poincare : float, array or Bracket
        The Poincare constant of the stationary law.
    process, step_size, smoothness
        See `fastprox.theory.bounds`.

    Examples
    --------
    >>> mixing_time_from_kl(3.0, 0.25, 1.0)
    16.0
    """
    step = _step(process, step_size, smoothness)
    start = amounts("kl", kl, "high")
    level = levels(eps)
    constant = amounts("poincare", poincare, "high", zero=False)
    return _whole(process, _relaxation(process, step, constant) * (1 + start) / level)


@elementwise
def log_sobolev_bound(
    kl: Values,
    time: Values,
    log_sobolev: Values | None = None,
    *,
    convexity: Values | None = None,
    process: Process = "langevin",
    step_size: float | None = None,
    smoothness: float | None = None,
) -> Any:
    """Bound the KL divergence at `time` by its starting value, under a log-Sobolev inequality.

    It shrinks by exp(-2t/L) for the diffusion, the classical rate, by (1 + h/L)^(-2k) for the Proximal
    Sampler, the rate of Chen, Chewi, Salim and Wibisono (2022), and by (1 + 2h/L)^(-k) for LMC. The first
    two are equalities for a shifted copy of a Gaussian target. Log-concavity alone gives no L, so pass
    one of `log_sobolev` and `convexity`.

    Parameters
    ----------
    kl : float, array or Bracket
        The divergence of the start from the stationary law. It must be finite; from a point, use `kl_bound`.
    time : float, array or Bracket
        t for the diffusion, or the number of steps k.
    log_sobolev : float, array or Bracket, optional
        L, of the stationary law: KL is at most L/2 times the relative Fisher information. It is on the scale
        of the Poincare constant, so a Gaussian's is its largest variance.
    convexity : float, array or Bracket, optional
        alpha, such as ``target.convexity``. It gives L = 1/alpha, or the like for LMC's own limit.
    process, step_size, smoothness
        See `fastprox.theory.bounds`.

    Examples
    --------
    >>> log_sobolev_bound(16.0, [0, 1, 2], convexity=1.0, process="proximal", step_size=1.0).round(12)
    array([16.,  4.,  1.])
    """
    step = _step(process, step_size, smoothness)
    start = amounts("kl", kl, "high")
    times = _times(process, time, "low")
    rate = _log_sobolev_rate(process, step, smoothness, log_sobolev, convexity, required=True)
    return start * np.where(times > 0, np.exp(-rate * times), 1)


@elementwise
def mixing_time_from_log_sobolev(
    kl: Values,
    eps: Values,
    log_sobolev: Values | None = None,
    *,
    convexity: Values | None = None,
    process: Process = "langevin",
    step_size: float | None = None,
    smoothness: float | None = None,
) -> Any:
    """Bound the mixing time from a start of finite KL divergence, under a log-Sobolev inequality.

    This is `log_sobolev_bound` with Pinsker's inequality: (L/2) log(KL/(2 eps^2)) for the diffusion.

    Parameters
    ----------
    kl : float, array or Bracket
        The divergence of the start from the stationary law. From a point, use `mixing_time_bound`.
    eps : float, array or Bracket
        The level of total variation, in (0, 1).
    log_sobolev, convexity
        As in `log_sobolev_bound`. Pass one of them.
    process, step_size, smoothness
        See `fastprox.theory.bounds`.

    Examples
    --------
    >>> mixing_time_from_log_sobolev(100.0, 0.25, convexity=1.0, process="proximal", step_size=1.0)
    5
    """
    step = _step(process, step_size, smoothness)
    start = amounts("kl", kl, "high")
    level = levels(eps)
    rate = _log_sobolev_rate(process, step, smoothness, log_sobolev, convexity, required=True)
    excess = np.log(start / 2) - 2 * np.log(level)
    return _whole(process, np.where(excess > 0, excess / rate, 0))


@elementwise
def transport_variance_bound(chi2: Values, poincare: Values) -> Any:
    """Bound the Wasserstein distance W(mu, nu) by sqrt(2 C chi2).

    This is the transport-variance inequality with the constant of Liu (2020). It holds for any two
    laws, provided both arguments are finite.

    Parameters
    ----------
    chi2 : float, array or Bracket
        The chi-squared divergence of mu from nu.
    poincare : float, array or Bracket
        C, the Poincare constant of nu.

    Examples
    --------
    >>> transport_variance_bound(0.5, 4.0)
    2.0
    """
    divergence = amounts("chi2", chi2, "high")
    constant = amounts("poincare", poincare, "high")
    return np.sqrt(2 * constant * divergence)


@elementwise
def wasserstein_bound(tv: Values, poincare: Values, other_poincare: Values) -> Any:
    """Bound the Wasserstein distance between two laws by their total variation T (the W-TV inequality).

    The bound is (sqrt(C) + sqrt(C')) sqrt(2T/(1 - T)), on the distance and not its square. The
    inequality is the paper's Theorem 4; the constant is ours. It needs no convexity.

    Parameters
    ----------
    tv : float, array or Bracket
        T, in [0, 1).
    poincare, other_poincare : float, array or Bracket
        C and C', the finite Poincare constants of the two laws.

    Examples
    --------
    >>> round(wasserstein_bound(0.5, 0.5, 2.0), 12)
    3.0
    """
    distance = overlapping(tv)
    first = amounts("poincare", poincare, "high")
    second = amounts("other_poincare", other_poincare, "high")
    return (np.sqrt(first) + np.sqrt(second)) * np.sqrt(2 * distance / (1 - distance))


@elementwise
def starting_distance_bound(distance: Values, dim: Values, convexity: Values) -> Any:
    """Bound the Wasserstein distance from a point to the target by |start - mode| + sqrt(dim/alpha).

    The potential must be strongly convex. The inequality is classical, and not in the paper.

    Parameters
    ----------
    distance : float, array or Bracket
        The Euclidean distance from the start to the mode.
    dim : int or array
    convexity : float, array or Bracket
        alpha, positive.

    Examples
    --------
    >>> starting_distance_bound(3.0, 16, 4.0)
    5.0
    """
    to_mode = amounts("distance", distance, "high")
    dims = amounts("dim", dim, "high", zero=False)
    checks.require("dim", dims, dims == np.floor(dims), "pass a whole number")
    curvature = amounts("convexity", convexity, "low", zero=False)
    return to_mode + np.sqrt(dims / curvature)


@elementwise
def window_bound(
    poincare: Values,
    time: Values,
    eps: Values,
    *,
    start_poincare: Values = 0.0,
    process: Process = "langevin",
    step_size: float | None = None,
    smoothness: float | None = None,
    sharp: bool = False,
) -> Any:
    """Bound the mixing window, t_mix(eps) - t_mix(1 - eps).

    The bound is (3/eps) (tau + sqrt(tau C0/h) + sqrt(tau t0)), with tau the `relaxation_time` and h = 1
    for the diffusion. Its form is that of the paper's Theorem 1 (diffusion) and Theorem 3 (Proximal
    Sampler); the constants, and the case of LMC, are ours. It needs a convex potential and finite
    Poincare constants.

    Parameters
    ----------
    poincare : float, array or Bracket
        C, of the stationary law.
    time : float, array or Bracket
        t0, the mixing time at level ``1 - eps``. A bracket is read at its upper end.
    eps : float, array or Bracket
        In (0, 1/2).
    start_poincare : float, array or Bracket, default 0
        C0, of the start: 0 for a point.
    process, step_size, smoothness
        See `fastprox.theory.bounds`.
    sharp : bool, default False
        Use J + tau/eps + sqrt(2 (1 - eps) tau/h) (sqrt(C) + sqrt(C0 + 2 h t0))/eps, also ours, where J
        is 0 for the diffusion and 2 for the chains.

    Examples
    --------
    >>> window_bound(1.0, 4.0, 0.25)
    36.0
    """
    step = _step(process, step_size, smoothness)
    constant = amounts("poincare", poincare, "high", zero=False)
    opening = amounts("time", time, "high")
    level = levels(eps, window=True)
    start = amounts("start_poincare", start_poincare, "high")
    tau = _relaxation(process, step, constant)
    if not sharp:
        return 3 / level * (tau + np.sqrt(tau * start / step) + np.sqrt(tau * opening))
    roots = np.sqrt(constant) + np.sqrt(start + 2 * step * opening)
    return (0 if process == "langevin" else 2) + (tau + np.sqrt(2 * (1 - level) * tau / step) * roots) / level


@elementwise
def cutoff_ratio(
    mixing_time: Values,
    poincare: Values,
    *,
    start_poincare: Values = 0.0,
    process: Process = "langevin",
    step_size: float | None = None,
    smoothness: float | None = None,
) -> Any:
    """The ratio t_mix/(tau + sqrt(tau C0/h)), whose divergence along a family implies cutoff.

    From a point C0 is 0, and this is the paper's product condition, t_mix/tau -> infinity. The term
    for other starts is ours, and follows from `window_bound` under the same hypotheses. For a single
    problem the ratio is a hint, never a verdict. Brackets give its least value.

    Parameters
    ----------
    mixing_time : float, array or Bracket
        At any fixed level.
    poincare : float, array or Bracket
        The Poincare constant of the stationary law.
    start_poincare : float, array or Bracket, default 0
        C0, of the start.
    process, step_size, smoothness
        See `fastprox.theory.bounds`.

    Examples
    --------
    >>> cutoff_ratio(50, 1.0, process="proximal", step_size=0.25)
    10.0
    """
    step = _step(process, step_size, smoothness)
    time = amounts("mixing_time", mixing_time, "low")
    constant = amounts("poincare", poincare, "high", zero=False)
    start = amounts("start_poincare", start_poincare, "high")
    tau = _relaxation(process, step, constant)
    ratio = time / (tau + np.sqrt(tau * start / step))
    return np.where(np.isnan(ratio), 0, ratio)


def _step(process: str, step_size: float | None, smoothness: float | None) -> float:
    """Check the hypotheses on the process, and return the h of the formulas."""
    if process not in ("langevin", "proximal", "lmc"):
        raise ValueError(f"process is {process!r}; the bounds hold for 'langevin', 'proximal' and 'lmc' only.")
    if process == "langevin":
        if step_size is not None:
            raise ValueError(
                f"step_size is {step_size!r}, but the diffusion has none; leave it out, "
                "or pass process='proximal' or process='lmc'."
            )
        return 1.0
    if step_size is None:
        raise ValueError(f"step_size is None, but the bounds for {process!r} depend on it; pass it.")
    step = checks.positive("step_size", step_size)
    if process == "lmc":
        if smoothness is None:
            raise ValueError("smoothness is None, but LMC's bounds need step_size < 2/smoothness; pass it.")
        if step * checks.positive("smoothness", smoothness, zero=True) >= 2:
            raise ValueError(
                f"step_size is {step:g}, but LMC's bounds hold only below 2/smoothness = {2 / smoothness:g}; "
                "take a smaller step."
            )
    return step


def _times(process: str, time: Values, end: End) -> Array:
    times = amounts("time", time, end, infinite=True)
    if process != "langevin":
        checks.require("time", times, times == np.floor(times), "a chain counts steps, so pass a whole number")
    return times


def _whole(process: str, times: Array) -> Array | int:
    """Round a chain's times up. An array stays one of floats, since it may hold infinity."""
    if process == "langevin":
        return times
    return math.ceil(times) if times.ndim == 0 and times < 2**63 else np.ceil(times)


def _relaxation(process: str, step: float, poincare: Array) -> Array:
    return {"langevin": 0, "proximal": 1, "lmc": 2}[process] + poincare / step


def _first_kl(process: str, step: float, distance: Array, sharp: bool) -> Array:
    """The regularisation bound at time 1."""
    return distance * distance / (step * (1 if process == "proximal" and not sharp else 4))


def _rate(process: str, step: float, constant: Array) -> Array:
    """The decay rate of chi-squared under a Poincare constant, and of KL under a log-Sobolev constant."""
    share = step / constant
    return {"langevin": 2 * share, "proximal": 2 * np.log1p(share), "lmc": np.log1p(2 * share)}[process]


def _log_sobolev_rate(
    process: str,
    step: float,
    smoothness: float | None,
    log_sobolev: Values | None,
    convexity: Values | None,
    *,
    required: bool = False,
) -> Array:
    """The decay rate of KL, which is 0 without a constant."""
    if log_sobolev is not None and convexity is not None:
        raise ValueError("log_sobolev and convexity are both given, but each sets the same constant; pass only one.")
    if log_sobolev is not None:
        return _rate(process, step, amounts("log_sobolev", log_sobolev, "high", zero=False))
    curvature = amounts("convexity", 0 if convexity is None else convexity, "low")
    if required and not (curvature.all() or holds_brackets([convexity])):
        raise ValueError(
            f"convexity is {convexity!r:.40}, and log-concavity alone gives no log-Sobolev constant; pass a positive "
            "convexity or log_sobolev, or use kl_bound or mixing_time_from_kl, which need neither."
        )
    if process != "lmc":
        return _rate(process, step, 1 / curvature)
    assert smoothness is not None
    checks.require("convexity", curvature, curvature <= smoothness, f"it cannot exceed smoothness = {smoothness:g}")
    contraction = np.maximum(abs(1 - step * curvature), abs(1 - step * smoothness))
    return _rate(process, step, 2 * step / (1 - contraction**2))


def _smoothing_time(process: str, rate: Array) -> Array:
    """The time from which decay at this rate is faster than that of 1 / time."""
    return 1 / rate if process == "langevin" else np.maximum(np.ceil(1 / np.expm1(rate)), 1)
