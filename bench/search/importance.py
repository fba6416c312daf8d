"""Importance sampling from a mixture of Student laws, which is first adapted to the target.

Adaptation only chooses the proposal. The draws that are returned are fresh, so they are independent and their
weights are exact.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bench.search.problem import DRAWS, Array, Generator, Weighted

PILOT = 3000  # draws in each round of adaptation
_FREEDOM = 6  # of each Student law, whose tails are then heavier than those of any log-concave target
_COMPONENTS = 3  # enough to follow a bend, or two modes
_MOST_ROUNDS = 30  # each narrows the proposal severalfold, and no posterior here is 1e6 times narrower than its start
_LEAST_SHARE = 0.15  # of a round's draws that stay effective, so that no round leaps to a few lucky ones
_ENOUGH = 5000  # effective draws
_MOST_BATCHES = 8


class Student(NamedTuple):
    share: float
    centre: Array
    root: Array  # lower triangular

    @classmethod
    def fitted(cls, points: Array, weights: Array) -> "Student":
        share = weights.sum()
        centre = weights @ points / share
        scaled = (points - centre) * np.sqrt(weights / share)[:, None]
        covariance = scaled.T @ scaled
        return cls(share, centre, np.linalg.cholesky(covariance + 1e-12 * np.diag(np.diag(covariance))))

    def draw(self, count: int, rng: Generator) -> Array:
        normal = rng.standard_normal((count, len(self.centre))) @ self.root.T
        return self.centre + normal * np.sqrt(_FREEDOM / rng.chisquare(_FREEDOM, (count, 1)))

    def log_density(self, points: Array) -> Array:
        """With its share, and up to a constant that all components have in common."""
        white = (points - self.centre) @ np.linalg.inv(self.root).T
        kernel = -(_FREEDOM + len(self.centre)) / 2 * np.log1p(np.einsum("ij,ij->i", white, white) / _FREEDOM)
        return kernel + np.log(self.share) - np.log(np.diag(self.root)).sum()


def importance(log_density: Callable[[Array], Array], cloud: Array, rng: Generator) -> Weighted:
    """Weighted draws from a density on (draw, dim) points. `cloud` is a set of points that covers all of its mass."""
    first = Student.fitted(cloud, np.full(len(cloud), 1 / len(cloud)))
    mixture = [first]
    arrivals = 0
    for _ in range(_MOST_ROUNDS):
        # The first proposal keeps a share, so that a region that one round overlooked can be found again.
        proposal = [*mixture, first._replace(share=0.1)]
        points, log_weights = _weigh(log_density, proposal, PILOT, rng)
        weights, power = _tempered(log_weights)
        if np.count_nonzero(weights) < 5 * cloud.shape[1]:  # too few lie inside the walls to fit anything to
            mixture = [each._replace(root=each.root / 2) for each in mixture]
            continue
        mixture = _refitted(mixture, points, weights, rng)
        arrivals += power == 1
        if arrivals == 3:
            break
    widened = Student.fitted(points, weights)
    proposal = [*mixture, widened._replace(share=0.1, root=2 * widened.root), first._replace(share=0.05)]
    batches = []
    for _ in range(_MOST_BATCHES):
        batches.append(_weigh(log_density, proposal, DRAWS, rng))
        drawn = Weighted(*map(np.concatenate, zip(*batches, strict=True)))
        if drawn.size() >= _ENOUGH:
            break
    return drawn


def _weigh(log_density: Callable[[Array], Array], proposal: list[Student], count: int, rng: Generator) -> Weighted:
    shares = np.array([each.share for each in proposal])
    counts = rng.multinomial(count, shares / shares.sum())
    points = rng.permutation(np.vstack([each.draw(size, rng) for each, size in zip(proposal, counts, strict=True)]))
    log_weights = log_density(points) - _memberships(proposal, points)[1]
    return Weighted(points, np.where(np.isfinite(log_weights), log_weights, -np.inf))


def _memberships(mixture: list[Student], points: Array) -> tuple[Array, Array]:
    """The (component, point) chances that each point came from each component, and the mixture's log density."""
    terms = np.array([each.log_density(points) for each in mixture])
    highest = terms.max(axis=0)
    terms = np.exp(terms - highest)
    total = terms.sum(axis=0)
    return terms / total, highest + np.log(total)


def _tempered(log_weights: Array) -> tuple[Array, float]:
    """The weights raised to the largest power, up to 1, that leaves enough of them effective, and that power."""
    inside = np.isfinite(log_weights)
    if not inside.any():
        return np.zeros(len(log_weights)), 0.0
    for power in 0.7 ** np.arange(80):
        weights = np.exp(power * (log_weights - log_weights.max()))
        weights /= weights.sum()
        if 1 / (weights @ weights) >= _LEAST_SHARE * inside.sum():
            break
    return weights, power


def _refitted(mixture: list[Student], points: Array, weights: Array, rng: Generator) -> list[Student]:
    """Two steps of expectation and maximisation. A component that has lost its weight begins again at a draw."""
    whole = Student.fitted(points, weights)
    seeds = rng.choice(len(points), _COMPONENTS - len(mixture), p=weights)
    mixture = [*mixture, *(Student(1 / _COMPONENTS, points[at], whole.root) for at in seeds)]
    for _ in range(2):
        parts = _memberships(mixture, points)[0] * weights
        # A covariance needs several effective draws for each dimension.
        solid = [part for part in parts if part.sum() ** 2 > 4 * (points.shape[1] + 2) * (part @ part)]
        mixture = [Student.fitted(points, part) for part in solid if part.sum() > 1e-3] or [whole]
    return mixture
