"""Random proper posteriors, each with one quantity whose law quadrature can find."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import special

import fastprox as fp
from bench.calibration.quadrature import Marginal

Generator = np.random.Generator
DISCRETE = ("logistic", "probit", "poisson")


@dataclass(frozen=True)
class Problem:
    """The quantity `x @ contrast` under `target` has the law of the first coordinate under `reference`."""

    target: fp.Target
    contrast: np.ndarray
    reference: fp.Target

    @classmethod
    def first_coordinate(cls, target: fp.Target) -> "Problem":
        """For a target in one or two dimensions."""
        return cls(target, np.eye(target.dim)[0], target)

    def marginal(self) -> Marginal:
        """The quantity's true law."""
        return Marginal.of(self.reference.potential, self.reference.lower, self.reference.upper)


def _log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _design(rng: Generator) -> np.ndarray:
    """20 to 200 rows: an intercept, and mostly one more column, which is normal, skewed or binary."""
    rows = int(_log_uniform(rng, 20, 200))
    columns = [rng.normal(size=rows), rng.lognormal(size=rows) / 2, np.arange(rows) < rng.integers(3, rows // 2)]
    return np.column_stack([np.ones(rows), columns[rng.integers(3)]])[:, : 1 + (rng.random() < 0.75)]


def _outcomes(rng: Generator, family: str, eta: np.ndarray) -> np.ndarray:
    if family == "gaussian":
        return rng.normal(eta)
    if family == "poisson":
        return rng.poisson(np.exp(np.minimum(eta, 5)))
    return rng.binomial(1, special.expit(eta) if family == "logistic" else special.ndtr(eta))


def _glm(rng: Generator, family: str, X: np.ndarray, y: np.ndarray, prior_scale: float | None) -> fp.GLM:
    """The columns are shuffled, so that either may be the one that is scored."""
    noise = {"noise_scale": 1.0} if family == "gaussian" else {}
    return fp.GLM(rng.permutation(X, axis=1), y, family=str(family), prior_scale=prior_scale, **noise)


def _simulated(rng: Generator, family: str) -> fp.GLM:
    X = _design(rng)
    y = _outcomes(rng, family, X @ rng.normal([-1, 0], 1)[: X.shape[1]])
    return _glm(rng, family, X, y, _log_uniform(rng, 1, 30))


def regression(family: str, rng: Generator) -> Problem:
    """Outcomes drawn from the model."""
    return Problem.first_coordinate(_simulated(rng, family))


def rare_events(rng: Generator) -> Problem:
    """One to five events, under a flat prior wherever that is proper."""
    X = _design(rng)
    y = rng.permutation(len(X)) < rng.integers(1, 6)
    slope = X[:, -1]
    overlap = slope[~y].min() < slope[y].max() and slope[y].min() < slope[~y].max()
    flat = X.shape[1] == 1 or overlap
    return Problem.first_coordinate(_glm(rng, rng.choice(DISCRETE), X, y, None if flat else 10))


def separation(rng: Generator) -> Problem:
    """A column that predicts the outcome perfectly, so that only the prior holds its coefficient."""
    x = rng.normal(size=int(_log_uniform(rng, 20, 200)))
    X = np.column_stack([np.ones(len(x)), x])
    family = rng.choice(DISCRETE[:2])
    return Problem.first_coordinate(_glm(rng, family, X, x > rng.normal(0, 0.5), _log_uniform(rng, 2, 100)))


def empty_group(rng: Generator) -> Problem:
    """A group with no events, under a prior that may be very vague."""
    rows, family = int(_log_uniform(rng, 30, 200)), rng.choice(DISCRETE)
    member = np.arange(rows) < rng.integers(2, 12)
    y = ~member & (np.arange(rows) % rng.integers(2, 6) == 0)
    X = np.column_stack([np.ones(rows), member if rng.random() < 0.7 else ~member])
    return Problem.first_coordinate(_glm(rng, family, X, y, _log_uniform(rng, 3, 1e6)))


def many_groups(rng: Generator) -> Problem:
    """3 to 30 groups in rotated coordinates. Their effects are independent, and the scored one has few events."""
    count, family = int(_log_uniform(rng, 3, 31)), rng.choice(DISCRETE)
    sizes = rng.integers(20, 120, count)
    events = np.where(np.arange(count) == 0, rng.integers(1, 5), rng.binomial(sizes - 2, 0.3) + 1)
    y = np.concatenate([np.arange(size) < number for size, number in zip(sizes, events, strict=True)])
    rotation = np.linalg.qr(rng.normal(size=(count, count)))[0]
    model = partial(fp.GLM, family=str(family), prior_scale=None if rng.random() < 0.5 else 10)
    return Problem(
        model(np.repeat(rotation, sizes, axis=0), y), rotation[0], model(np.ones((sizes[0], 1)), y[: sizes[0]])
    )


def lasso(rng: Generator) -> Problem:
    """An l1 term, from negligible to dominant."""
    smooth = _simulated(rng, rng.choice([*DISCRETE, "gaussian"]))
    return Problem.first_coordinate(fp.Composite(smooth, l1=_log_uniform(rng, 0.3, 30)))


def box(rng: Generator) -> Problem:
    """Bounds on one side or both, which may cut off the mode."""
    smooth = _simulated(rng, rng.choice([*DISCRETE, "gaussian"]))
    lower = rng.normal(-0.5, 1, smooth.dim)
    upper = lower + np.where(rng.random(smooth.dim) < 0.5, np.inf, _log_uniform(rng, 0.1, 5))
    return Problem.first_coordinate(fp.Composite(smooth, lower=lower, upper=upper))


def _shape(rng: Generator) -> Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]:
    """A convex function of one variable, with its slope."""
    a, power = _log_uniform(rng, 0.5, 8), rng.uniform(1.2, 6)
    shapes = [
        lambda t: (np.exp(t) - a * t, np.exp(t) - a),  # the logarithm of a gamma variable
        lambda t: ((a + 1) * np.logaddexp(0, t) - t, (a + 1) * special.expit(t) - 1),  # the logit of a beta one
        lambda t: (a * np.hypot(1, t), a * t / np.hypot(1, t)),
        lambda t: (abs(t) ** power / power, np.sign(t) * abs(t) ** (power - 1)),
        lambda t: (np.cosh(t) / a, np.sinh(t) / a),
    ]
    return shapes[rng.integers(len(shapes))]


def potential(rng: Generator) -> Problem:
    """A user's function: independent skewed or long-tailed variables, mixed, shifted and scaled."""
    dim, shape = int(rng.integers(1, 6)), _shape(rng)
    mixing = (np.eye(dim) + 0.3 * rng.normal(size=(dim, dim))) * _log_uniform(rng, 0.01, 100)
    offset = rng.normal(size=dim)

    def build(matrix: np.ndarray, shift: np.ndarray) -> fp.Potential:
        def both(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            with np.errstate(all="ignore"):
                values, slopes = shape(x @ matrix.T + shift)
                return values.sum(axis=1), slopes @ matrix

        return fp.Potential(both, True, dim=len(matrix), vectorized=True)

    return Problem(build(mixing, offset), mixing[0], build(np.eye(1), offset[:1]))


KINDS: dict[str, Callable[[Generator], Problem]] = {
    **{family: partial(regression, family) for family in (*DISCRETE, "gaussian")},
    **{kind.__name__: kind for kind in (rare_events, separation, empty_group, many_groups, lasso, box, potential)},
}


def make(kind: str, seed: int) -> Problem:
    """The same problem for the same arguments."""
    return KINDS[kind](np.random.default_rng([seed, *kind.encode()]))
