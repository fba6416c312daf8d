"""The inequalities behind mixing times and cutoff, as functions of numbers.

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

An upper bound on any distance, Poincare constant or time may stand in for its true value.
"""

import math

from fastprox._validation import checks
from fastprox._validation.checks import level, window_level
from fastprox.theory._laws import Process


def relaxation_time(
    poincare: float,
    *,
    process: Process = "langevin",
    step_size: float | None = None,
    smoothness: float | None = None,
) -> float:
    """The time scale tau of the slowest mode.

    With C the Poincare constant and h the step size, tau is C for the diffusion and 1 + C/h for the
    Proximal Sampler, both as in the paper, and 2 + C/h for LMC, which is ours.

    Parameters
    ----------
    poincare : float
        C, positive and finite.
    process, step_size, smoothness
        See `fastprox.theory.bounds`.

    Examples
    --------
    >>> relaxation_time(1.0, process="proximal", step_size=0.25)
    5.0
    """
    step = _step(process, step_size, smoothness)
    return {"langevin": 0, "proximal": 1, "lmc": 2}[process] + checks.positive("poincare", poincare) / step


def kl_bound(
    wasserstein: float,
    time: float,
    *,
    process: Process = "langevin",
    step_size: float | None = None,
    smoothness: float | None = None,
    sharp: bool = False,
) -> float:
    """Bound the KL divergence at `time` by the starting Wasserstein distance W (regularisation).

    The bound is W^2/(4t) for the diffusion and W^2/(kh) for the Proximal Sampler, with the paper's
    constants, and W^2/(4kh) for LMC, which is ours. It needs only a convex potential.

    Parameters
    ----------
    wasserstein : float
        The 2-Wasserstein distance from the start to the stationary law.
    time : float
        t for the diffusion, or the number of steps k.
    process, step_size, smoothness
        See `fastprox.theory.bounds`.
    sharp : bool, default False
        Use our W^2/(4kh) for the Proximal Sampler too.

    Examples
    --------
    >>> kl_bound(2.0, 10, process="proximal", step_size=0.1)
    4.0
    >>> kl_bound(2.0, 10, process="proximal", step_size=0.1, sharp=True)
    1.0
    """
    elapsed = _step(process, step_size, smoothness) * _time(process, time)
    distance = checks.positive("wasserstein", wasserstein, zero=True)
    if distance == 0:
        return 0.0
    factor = 1 if process == "proximal" and not sharp else 4
    return distance * distance / (factor * elapsed) if elapsed else math.inf


def mixing_time_bound(
    wasserstein: float,
    eps: float,
    *,
    process: Process = "langevin",
    step_size: float | None = None,
    smoothness: float | None = None,
    sharp: bool = False,
) -> float:
    """Bound the mixing time by the starting Wasserstein distance W.

    This is `kl_bound` with Pinsker's inequality: W^2/(8 eps^2) for the diffusion and
    ceil(W^2/(2 h eps^2)) for the Proximal Sampler, from the paper's constants, and
    ceil(W^2/(8 h eps^2)) for LMC, which is ours. It needs only a convex potential.

    Parameters
    ----------
    wasserstein : float
        The 2-Wasserstein distance from the start to the stationary law.
    eps : float
        The level of total variation, in (0, 1).
    process, step_size, smoothness
        See `fastprox.theory.bounds`.
    sharp : bool, default False
        Use our ceil(W^2/(8 h eps^2)) for the Proximal Sampler too.

    Examples
    --------
    >>> mixing_time_bound(2.0, 0.25)
    8.0
    """
    first = kl_bound(wasserstein, 1, process=process, step_size=step_size, smoothness=smoothness, sharp=sharp)
    eps = level("eps", eps)
    return _whole(process, first / (2 * eps) / eps)


def local_poincare_bound(
    start_poincare: float,
    time: float,
    *,
    process: Process = "langevin",
    step_size: float | None = None,
    smoothness: float | None = None,
) -> float:
    """Bound the Poincare constant of the law at `time`.

    The bound is C0 + 2t for the diffusion, which is the paper's, and C0 + 2kh for the chains, where
    the constant is ours. It needs only a convex potential.

    Parameters
    ----------
    start_poincare : float
        C0, the Poincare constant of the start: 0 for a point, the largest variance for a Gaussian.
    time : float
        t for the diffusion, or the number of steps k.
    process, step_size, smoothness
        See `fastprox.theory.bounds`.

    Examples
    --------
    >>> local_poincare_bound(0.0, 8, process="proximal", step_size=0.25)
    4.0
    """
    elapsed = _step(process, step_size, smoothness) * _time(process, time)
    return checks.positive("start_poincare", start_poincare, zero=True) + 2 * elapsed


def chi2_bound(
    chi2: float,
    time: float,
    poincare: float,
    *,
    process: Process = "langevin",
    step_size: float | None = None,
    smoothness: float | None = None,
) -> float:
    """Bound the chi-squared divergence at `time` by its starting value.

    It shrinks by exp(-2t/C) for the diffusion, the classical rate (the paper prints exp(-2Ct), a
    misprint), by (1 + h/C)^(-2k) for the Proximal Sampler, the rate of Chen, Chewi, Salim and Wibisono
    (2022), and by (1 + 2h/C)^(-k) for LMC, which is ours.

    Parameters
    ----------
    chi2 : float
        The divergence of the start from the stationary law. It must be finite, which a point's is not.
    time : float
        t for the diffusion, or the number of steps k.
    poincare : float
        C, of the stationary law.
    process, step_size, smoothness
        See `fastprox.theory.bounds`.

    Examples
    --------
    >>> round(chi2_bound(16.0, 2, 1.0, process="proximal", step_size=1.0), 12)
    1.0
    """
    share = _step(process, step_size, smoothness) / checks.positive("poincare", poincare)
    rate = {"langevin": 2 * share, "proximal": 2 * math.log1p(share), "lmc": math.log1p(2 * share)}[process]
    return checks.positive("chi2", chi2, zero=True) * math.exp(-rate * _time(process, time))


def mixing_time_from_kl(
    kl: float,
    eps: float,
    poincare: float,
    *,
    process: Process = "langevin",
    step_size: float | None = None,
    smoothness: float | None = None,
) -> float:
    """Bound the mixing time from a start of finite KL divergence by tau (1 + KL)/eps.

    Here tau is `relaxation_time`. The bound for the diffusion is the paper's. For the chains it is
    rounded up, and the constant is ours.

    Parameters
    ----------
    kl : float
        The divergence of the start from the stationary law. It must be finite, which a point's is not.
    eps : float
        The level of total variation, in (0, 1).
    poincare : float
        The Poincare constant of the stationary law.
    process, step_size, smoothness
        See `fastprox.theory.bounds`.

    Examples
    --------
    >>> mixing_time_from_kl(3.0, 0.25, 1.0)
    16.0
    """
    tau = relaxation_time(poincare, process=process, step_size=step_size, smoothness=smoothness)
    return _whole(process, tau * (1 + checks.positive("kl", kl, zero=True)) / level("eps", eps))


def transport_variance_bound(chi2: float, poincare: float) -> float:
    """Bound the Wasserstein distance W(mu, nu) by sqrt(2 C chi2).

    This is the transport-variance inequality with the constant of Liu (2020). It holds for any two
    laws, provided both arguments are finite.

    Parameters
    ----------
    chi2 : float
        The chi-squared divergence of mu from nu.
    poincare : float
        C, the Poincare constant of nu.

    Examples
    --------
    >>> transport_variance_bound(0.5, 4.0)
    2.0
    """
    return math.sqrt(2 * checks.positive("poincare", poincare, zero=True) * checks.positive("chi2", chi2, zero=True))


def wasserstein_bound(tv: float, poincare: float, other_poincare: float) -> float:
    """Bound the Wasserstein distance between two laws by their total variation T (the W-TV inequality).

    The bound is (sqrt(C) + sqrt(C')) sqrt(2T/(1 - T)), on the distance and not its square. The
    inequality is the paper's Theorem 4; the constant is ours. It needs no convexity.

    Parameters
    ----------
    tv : float
        T, in [0, 1).
    poincare, other_poincare : float
        C and C', the finite Poincare constants of the two laws.

    Examples
    --------
    >>> round(wasserstein_bound(0.5, 0.5, 2.0), 12)
    3.0
    """
    tv = checks.positive("tv", tv, zero=True)
    if tv >= 1:
        raise ValueError(f"tv is {tv:g}, but the inequality needs laws that overlap; pass a value below 1.")
    first = checks.positive("poincare", poincare, zero=True)
    second = checks.positive("other_poincare", other_poincare, zero=True)
    return (math.sqrt(first) + math.sqrt(second)) * math.sqrt(2 * tv / (1 - tv))


def starting_distance_bound(distance: float, dim: int, convexity: float) -> float:
    """Bound the Wasserstein distance from a point to the target by |start - mode| + sqrt(dim/alpha).

    The potential must be strongly convex. The inequality is classical, and not in the paper.

    Parameters
    ----------
    distance : float
        The Euclidean distance from the start to the mode.
    dim : int
    convexity : float
        alpha, positive.

    Examples
    --------
    >>> starting_distance_bound(3.0, 16, 4.0)
    5.0
    """
    spread = math.sqrt(checks.count("dim", dim) / checks.positive("convexity", convexity))
    return checks.positive("distance", distance, zero=True) + spread


def window_bound(
    poincare: float,
    time: float,
    eps: float,
    *,
    start_poincare: float = 0.0,
    process: Process = "langevin",
    step_size: float | None = None,
    smoothness: float | None = None,
    sharp: bool = False,
) -> float:
    """Bound the mixing window, t_mix(eps) - t_mix(1 - eps).

    The bound is (3/eps) (tau + sqrt(tau C0/h) + sqrt(tau t0)), with tau the `relaxation_time` and h = 1
    for the diffusion. Its form is that of the paper's Theorem 1 (diffusion) and Theorem 3 (Proximal
    Sampler); the constants, and the case of LMC, are ours. It needs a convex potential and finite
    Poincare constants.

    Parameters
    ----------
    poincare : float
        C, of the stationary law.
    time : float
        t0, the mixing time at level ``1 - eps``.
    eps : float
        In (0, 1/2).
    start_poincare : float, default 0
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
    tau = relaxation_time(poincare, process=process, step_size=step_size, smoothness=smoothness)
    step = _step(process, step_size, smoothness)
    eps = window_level(eps)
    start = checks.positive("start_poincare", start_poincare, zero=True)
    time = checks.positive("time", time, zero=True)
    if not sharp:
        return 3 / eps * (tau + math.sqrt(tau * start / step) + math.sqrt(tau * time))
    roots = math.sqrt(poincare) + math.sqrt(start + 2 * step * time)
    return (0 if process == "langevin" else 2) + (tau + math.sqrt(2 * (1 - eps) * tau / step) * roots) / eps


def cutoff_ratio(
    mixing_time: float,
    poincare: float,
    *,
    start_poincare: float = 0.0,
    process: Process = "langevin",
    step_size: float | None = None,
    smoothness: float | None = None,
) -> float:
    """The ratio t_mix/(tau + sqrt(tau C0/h)), whose divergence along a family implies cutoff.

    From a point C0 is 0, and this is the paper's product condition, t_mix/tau -> infinity. The term
    for other starts is ours, and follows from `window_bound` under the same hypotheses. For a single
    problem the ratio is a hint, never a verdict.

    Parameters
    ----------
    mixing_time : float
        At any fixed level.
    poincare : float
        The Poincare constant of the stationary law.
    start_poincare : float, default 0
        C0, of the start.
    process, step_size, smoothness
        See `fastprox.theory.bounds`.

    Examples
    --------
    >>> cutoff_ratio(50, 1.0, process="proximal", step_size=0.25)
    10.0
    """
    tau = relaxation_time(poincare, process=process, step_size=step_size, smoothness=smoothness)
    start = checks.positive("start_poincare", start_poincare, zero=True) / _step(process, step_size, smoothness)
    return checks.positive("mixing_time", mixing_time, zero=True) / (tau + math.sqrt(tau * start))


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


def _time(process: str, time: float) -> float:
    time = checks.positive("time", time, zero=True)
    if process != "langevin" and not time.is_integer():
        raise ValueError(f"time is {time:g}, but a chain counts steps; pass a whole number.")
    return time


def _whole(process: str, time: float) -> float:
    return time if process == "langevin" or time == math.inf else math.ceil(time)
