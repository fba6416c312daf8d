"""TV(law at step k, target) <= E max(0, 1 - W), where W weighs a backward path from the target against the chain's.

Likewise KL(law at step k | target) <= -E log W.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fastprox._engine.chains import Chains
from fastprox._engine.engine import Engine
from fastprox._engine.kernel import Kernel
from fastprox._form.form import NormalForm
from fastprox._form.quadratic import NormalPotential
from fastprox._inference.runner import Runner
from fastprox._mixing.bands import deviations, lower_limit_of_mean
from fastprox._mixing.paths.backward import (
    Deficit,
    Dynamics,
    Linearisation,
    Snapshot,
    linearise,
    multiply,
    power,
    weighted_kernels,
)
from fastprox._mixing.problem import Problem
from fastprox._native.points import evaluate_points
from fastprox._native.readout import Readout
from fastprox._numerics.operators import Diagonal
from fastprox._validation.checks import Array
from fastprox.samplers.proximal import ProximalTransition
from fastprox.targets import Target
from fastprox.targets.radial import radial_part
from fastprox.theory._laws import OutOfReach
from fastprox.theory._line import Line

_MOST_DENSE = 128  # in more dimensions, full matrices in the model would cost more than the chains do
_DRAWS_PER_DIMENSION = 4  # fitting a full matrix needs this many draws for each dimension
# Above this minimum, there is a pilot chain for every four paths, so that the model's errors add little to the bound.
_FEWEST_PILOTS = 64
_TRIAL_PATHS = 256  # this many paths find the floor, which is the bound's lowest value, to within 0.02
_LEVELLED = 0.003  # the paths need go no further once the trial is this near its lowest value
_NORMALISER_SHARE = 0.25  # if Z, the integral of exp(-V), is not known, its limit gets this share of the risk

_MOST_MARGINALS = 16  # integrating each marginal of a product takes a few hundred evaluations
_RISE = 50.0  # a convex V has negligible mass where it has risen by more than this
# Ratios are capped at this multiple of the usual one, which loses a little of their mean and most of their variance.
_CAP = 30.0
_LARGEST_LOG = 1e100  # a log weight of this size is as good as infinite, and its square could overflow


class PathLimits(NamedTuple):
    """Upper limits at one time. That on KL is the `mean` of -log W, which is unbounded, and an asymptotic margin."""

    time: int
    tv: float
    kl: float
    mean: float


def has_path_bound(problem: Problem) -> bool:
    """Whether the forward path and the law at its far end have densities that can be used."""
    transition = problem.plan.transition
    if transition.process not in ("proximal", "lmc") or not problem.has_exact_moves:
        return False
    if transition.biased and problem.against == "limit" and transition.form.normal is None:
        return False
    try:
        variances = problem.start_law.variances
    except OutOfReach:
        return False
    return not variances.any() or variances.min() > 1e-12 * variances.max()


class PathBound:
    """Pilot chains fit the backward kernels, a few paths show how far they serve, and then all the paths run.

    A Gaussian target is turned to its principal axes, where the model is diagonal. That changes no distance.
    `error` is the most total variation between the target and the draws that are given as the target's.
    """

    def __init__(
        self, problem: Problem, chains: int, rng: np.random.Generator, runner: Runner, error: float = 0
    ) -> None:
        self.chains = chains
        self.rng = rng
        self.runner = runner
        self.error = error
        self.snapshots: list[Snapshot] = []
        self.pilots = max(chains // 4, _FEWEST_PILOTS)
        transition = problem.plan.transition
        self.start = problem.start_law
        self.end_form = transition.form
        normal = transition.form.normal
        if normal is not None:
            variances, axes = normal.eigen
            self.start = self.start.turned(normal.centre, axes)
            transition = replace(transition, form=_centred_normal(variances))
            to_limit = transition.biased and problem.against == "limit"
            self.end_form = _centred_normal(variances / (1 - to_limit * problem.step_size / (2 * variances)))
        self.transition = transition
        form = transition.form

        isotropic = radial_part(form) is not None and not self.start.mean.any()
        diagonal = (form.separable is not None or isotropic) and self.start.spread.ndim == 1
        dense = not diagonal and form.dim <= min(_MOST_DENSE, self.pilots / _DRAWS_PER_DIMENSION)
        oracle = transition.oracle() if isinstance(transition, ProximalTransition) else None
        self.dynamics = Dynamics(form.compile(), oracle, problem.step_size, dense, form.is_smooth)

    def prepare(self, times: np.ndarray, design: Array, *, levels_off: bool) -> float:
        """Fit the model at `times`, and return about the floor of the bound. `design` is from the target."""
        self.design = design
        self.known = known_log_normaliser(self.end_form)
        with np.errstate(all="ignore"):
            try:
                self.log_normaliser = self._log_normaliser(design, 0.5)  # a rough value will do for the trial
                if not math.isfinite(self.log_normaliser):
                    return 1.0
                snapshots = self._pilot(times)
                trial = np.array([1 - self._capped(logs).mean() for logs in self._log_weights(snapshots, _TRIAL_PATHS)])
            except np.linalg.LinAlgError:  # the pilot chains have no spread, or have overflowed
                return 1.0
        self.snapshots = snapshots
        if levels_off:
            needed = 1 + int(np.argmax(trial <= trial.min() + _LEVELLED))
            self.snapshots = self.snapshots[: needed + needed // 8 + 1]
        return float(trial.min())

    def limits(self, draws: Array, risk: float, wanted: np.ndarray | None = None) -> Iterator[PathLimits]:
        """Limits at the time of each snapshot, or only the `wanted` ones; all hold at once.

        `draws` are further ones from the target. There are no limits if no model could be fitted.
        """
        if not self.snapshots:
            return
        share = _NORMALISER_SHARE if self.known is None else 0
        self.log_normaliser = self._log_normaliser(draws, share * risk)
        risk = (1 - share) * risk / len(self.snapshots if wanted is None else wanted)
        self.runner.bar.restart("weighted paths", self.snapshots[-1].time)
        for snapshot, logs in zip(self.snapshots, self._log_weights(self.snapshots, self.chains), strict=True):
            if wanted is None or snapshot.time in wanted:
                mean = margin = math.inf
                if (abs(logs) < _LARGEST_LOG).all():
                    mean = max(self.log_normaliser - logs.mean(), 0)
                    margin = deviations(risk, len(logs)) * logs.std() / math.sqrt(len(logs))
                tv = 1 - lower_limit_of_mean(self._capped(logs), risk)
                yield PathLimits(snapshot.time, tv, mean + margin, mean)

    def _log_normaliser(self, draws: Array, risk: float) -> float:
        if self.known is not None:
            return self.known
        dense = self.dynamics.dense and len(self.design) >= _DRAWS_PER_DIMENSION * self.end_form.dim
        return log_normaliser_limit(self.end_form, self.design, draws, dense, risk, self.error)

    def _pilot(self, times: np.ndarray) -> list[Snapshot]:
        self.runner.bar.restart("backward model", int(times[-1]))
        engine = self._engine(self.transition.kernel())
        chains = self._fresh(self.pilots)
        mean = self.start.mean
        if self.start.spread.any():
            first = self.dynamics.snapshot(0, chains.positions, None, self.rng)
            snapshots = [first._replace(fit=first.fit._replace(centre=mean, gradient=first.fit.at(mean)))]
        else:
            gradient = self.dynamics.gradient(chains.positions)[0]
            snapshots = [Snapshot(0, Linearisation(mean, gradient, self._covariance()), None, Deficit(0.0, 0.0, 0.0))]
        for time in times[1:].tolist():
            self.runner.bar.update(time - chains.step)
            chains = engine.advance(chains, time - chains.step)
            snapshots.append(self.dynamics.snapshot(time, chains.positions, snapshots[-1], self.rng))
        return snapshots

    def _log_weights(self, snapshots: Sequence[Snapshot], count: int) -> Iterator[Array]:
        """log(W Z), where Z is the normaliser."""
        chains = self._fresh(count)
        end = self.end_form.compile()
        log_weights = np.zeros(count)
        is_lmc = self.dynamics.oracle is None
        gradient = self.dynamics.gradient(chains.positions) if is_lmc else None
        # LMC's kernel leaves out the target's density at the path's end. The Proximal Sampler's carries it along.
        if self.start.spread.any():
            log_weights -= self.start.log_density(chains.positions)
            at_start = log_weights - evaluate_points(end, chains.positions, True, False)[0]
            log_weights = log_weights if is_lmc else at_start
            yield at_start
        else:
            yield np.full(count, -np.inf)
        chains = replace(chains, value=log_weights[:, None], gradient=gradient)
        kernels = weighted_kernels(self.dynamics, snapshots, self._covariance())
        for kernel, snapshot in zip(kernels, snapshots[1:], strict=True):
            self.runner.bar.update(snapshot.time - chains.step)
            chains = self._engine(kernel).advance(chains, snapshot.time - chains.step)
            assert chains.value is not None
            at_end = evaluate_points(end, chains.positions, True, False)[0] if is_lmc else 0
            yield chains.value[:, 0] - at_end

    def _capped(self, log_weights: Array) -> Array:
        """min(W, 1). A weight that is not a finite number counts as zero, which can only raise the bound."""
        finite = np.where(np.isfinite(log_weights), log_weights, -np.inf)
        return np.exp(np.minimum(finite - self.log_normaliser, 0))

    def _fresh(self, count: int) -> Chains:
        return Chains.begin(self.start.draws(count, self.rng), self.rng)

    def _covariance(self) -> Array:
        spread = self.start.spread
        if self.dynamics.dense:
            return (np.diag(spread) if spread.ndim == 1 else spread)[None]
        return (spread if spread.ndim == 1 else np.diag(spread))[:, None, None]

    def _engine(self, kernel: Kernel) -> Engine:
        return Engine(kernel, Readout(len(self.start.mean)), self.runner.threads)


def _centred_normal(variances: Array) -> NormalForm:
    return NormalForm(NormalPotential(np.zeros(len(variances)), Diagonal(variances), "cov"))


def known_log_normaliser(form: NormalForm) -> float | None:
    """log Z for V as the form compiles it, if that is Gaussian, radial or a product in any coordinates.

    Z is the integral of exp(-V). Too small a value would void the path bound, so this errs upwards.
    """
    if form.normal is not None:
        level = form.evaluate(form.normal.centre[None])[0][0]
        return float(np.log(2 * np.pi * form.normal.eigen[0]).sum() / 2 - level)
    radial = radial_part(form)
    if radial is not None:
        return radial.log_normaliser()
    outer = None if form.origin is None else known_log_normaliser(form.origin[0])
    if form.origin is not None and outer is not None:
        original, map = form.origin
        volume = map.matrix.log_determinant()
        return float(outer - volume + original.smooth.constant - form.smooth.constant)
    factors = Target(form).as_product()
    if factors is None or len(factors) > _MOST_MARGINALS or not form.smooth.log_concave:
        return None
    mode = np.empty(form.dim)
    total = 0.0
    for marginal, coordinates, loc, scale in factors:
        try:
            line = Line(marginal)
            total += len(coordinates) * _log_integral(line) + np.log(scale).sum()
        except OutOfReach:
            return None
        mode[coordinates] = loc + scale * line.mode
    return float(total - form.evaluate(np.clip(mode, form.lower, form.upper)[None])[0][0])


def _log_integral(line: Line) -> float:
    from scipy.integrate import quad

    left, right = line.span(_RISE)
    ends = sorted({left, right, line.mode, *(kink for kink in line.kinks if left < kink < right)})
    pieces = [quad(lambda x: math.exp(-line.potential(x)), *piece, full_output=True)[:2] for piece in pairwise(ends)]
    return math.log(np.sum(pieces))  # each integral, and its error


def log_normaliser_limit(
    form: NormalForm, design: Array, draws: Array, dense: bool, risk: float, error: float = 0
) -> float:
    """An upper confidence limit on log Z, from independent `draws` whose law is within `error` of the target.

    For any density q, the mean of q exp(V) under the target is at most 1 / Z. Here q is a normal law
    fitted to the `design` draws.
    """
    design_values, gradients = form.evaluate(design)
    fit = linearise(design, gradients, dense)
    mean = fit.centre - multiply(power(fit.slope, -1), fit.gradient)
    root = power(fit.slope, 0.5)
    constant = np.linalg.slogdet(root)[1].sum() - form.dim * math.log(2 * math.pi) / 2

    def log_ratios(x: Array, values: Array) -> Array:
        return values + constant - np.sum(multiply(root, x - mean) ** 2, axis=1) / 2

    of_design = log_ratios(design, design_values)
    usual = float(np.quantile(of_design, 0.75))
    log_cap = math.log(_CAP)
    # An error in the draws may raise the mean by that error times the cap. This quantile is the cap that loses least.
    if error:
        log_cap = min(log_cap, float(np.quantile(of_design, max(1 - error, 0))) - usual)
    ratios = np.exp(np.minimum(log_ratios(draws, form.evaluate(draws)[0]) - usual, log_cap))
    limit = lower_limit_of_mean(np.nan_to_num(ratios), risk) - error * math.exp(log_cap)
    return -usual - math.log(limit) if limit > 0 else math.inf
