"""Any smooth target under a random set of bounds, penalties and linear constraints."""

from collections.abc import Callable

import numpy as np
from scipy import linalg, sparse
from scipy.optimize import LinearConstraint

import fastprox as fp
from bench.search.importance import PILOT, importance
from bench.search.kinds import gaussians, glms, potentials, products, radials
from bench.search.problem import Array, Generator, Problem, Units, Weighted, log_uniform, pick
from bench.search.smooth import WITH_GIBBS, Smooth


class Terms:
    """Terms about the point `inside`, both as `Composite`'s arguments and as a density in tame coordinates."""

    def __init__(self, rng: Generator, units: Units) -> None:
        self.rng = rng
        self.units = units
        self.dim = len(units.loc)
        self.inside = rng.normal(0, 0.7, self.dim)
        self.about: list[str] = []
        self.arguments: dict = {}
        self.factors: list[Callable[[Array], Array]] = []  # log densities
        self.thin: list[tuple[Array, float]] = []  # rows that hardly vary, each with its width
        self.layout = pick(rng, [np.asarray, np.asarray, sparse.csr_array])

    def rows(self, count: int) -> Array:
        shape = (count, self.dim)
        return pick(self.rng, [self.rng.normal(size=shape), self.rng.choice([-3.0, -2, -1, 1, 2, 3], shape)])

    def constrain(self, rows: Array, below: Array | float, above: Array | float) -> None:
        """Keep each row within these distances of its value at `inside`."""
        self._state(rows, below, above)
        self.factors.append(lambda u: _within((u - self.inside) @ rows.T, -below, above))

    def _state(self, rows: Array, below: Array | float, above: Array | float) -> None:
        """The user states a constraint in any unit."""
        unit = pick(self.rng, [1, 1, log_uniform(self.rng, 1e-6, 1e6)])
        stated = unit * rows / self.units.scale
        level = stated @ self.units.leave(self.inside)
        constraint = LinearConstraint(self.layout(stated), level - unit * below, level + unit * above)
        self.arguments.setdefault("constraints", []).append(constraint)

    def box(self, open_share: float = 0.4) -> None:
        """Where a side is open, the user may write a huge number for its bound."""
        far = pick(self.rng, [np.inf, np.inf, 1e6, 1e12, 1e20])
        room = np.where(self.rng.random((2, self.dim)) < open_share, np.inf, self.rng.uniform(0.1, 2, (2, self.dim)))
        low, high = self.inside - room[0], self.inside + room[1]
        huge = far * max(1, abs(self.units.loc).max(), self.units.scale.max())
        self.arguments["lower"] = np.maximum(self.units.leave(low), -huge)
        self.arguments["upper"] = np.minimum(self.units.leave(high), huge)
        self.factors.append(lambda u: _within(u, low, high))
        self.about.append(f"a box (open at {far:g})" if np.isinf(room).any() else "a box")

    def inequalities(self) -> None:
        count = int(self.rng.integers(1, 2 * self.dim))
        self.constrain(self.rows(count), np.inf, self.rng.uniform(0.2, 3, count))
        self.about.append(f"{count} inequalities")

    def equality(self) -> None:
        """At times it is stated twice, or as two inequalities."""
        row = self.rows(1)
        style, sides = pick(
            self.rng, [("an", [(0, 0)]), ("a repeated", [(0, 0)] * 2), ("an implied", [(0, np.inf), (np.inf, 0)])]
        )
        for below, above in sides:
            self._state(row, below, above)
        self.thin.append((row[0], 0.0))
        self.about.append(f"{style} equality")

    def narrow_range(self) -> None:
        row = self.rows(1)
        width = self.width()
        self.constrain(row, width, width)
        self.thin.append((row[0], width))
        self.about.append(f"a range of {width:.0e}")

    def width(self) -> float:
        """The manual lets a set be refused that is thinner than 1e-8 of its distance from the origin."""
        return log_uniform(self.rng, 1e-7 * max(1, abs(self.units.loc / self.units.scale).max()), 1)

    def l1(self) -> None:
        """The kinks lie at the user's zero."""
        weights = log_uniform(self.rng, 0.3, 5) * (self.rng.random(self.dim) < 0.8)
        self.arguments["l1"] = weights / self.units.scale
        self.factors.append(lambda u: -abs(u + self.units.loc / self.units.scale) @ weights)
        self.about.append(f"l1 of {weights.max():.2g}")

    def l1_matrix(self) -> None:
        differences = np.diff(np.eye(self.dim), pick(self.rng, [1, 1, 2][: self.dim]), axis=0)
        rows = pick(self.rng, [differences, self.rows(int(self.rng.integers(1, 2 * self.dim))) / 2])
        weight = log_uniform(self.rng, 0.3, 10)
        self.arguments |= {"l1": weight, "l1_matrix": self.layout(rows / self.units.scale)}
        self.factors.append(lambda u: -weight * abs((u + self.units.loc / self.units.scale) @ rows.T).sum(axis=1))
        self.about.append(f"l1 of {weight:.2g} on {len(rows)} rows")

    def cut(self) -> None:
        """Add some constraints, and leave at least one direction that is not thin."""
        if self.rng.random() < 0.4:
            self.inequalities()
        for term in (self.narrow_range, self.equality):
            if self.rng.random() < 0.3 and len(self.thin) < self.dim - 1:
                term()

    def reference(self, log_density: Callable[[Array], Array], rng: Generator) -> Weighted:
        """Draws are made in coordinates that give each thin row a width near 1."""
        basis = np.eye(self.dim)
        if self.thin:
            rows, widths = map(np.array, zip(*self.thin, strict=True))
            if np.linalg.matrix_rank(rows) < len(rows):  # parallel rows are rare, and such a problem is skipped
                return Weighted.equally(np.empty((0, self.dim)))
            basis = np.hstack([linalg.null_space(rows), (np.linalg.pinv(rows) * widths)[:, widths > 0]])

        def total(z: Array) -> Array:
            u = self.inside + z @ basis.T
            return log_density(u) + sum(factor(u) for factor in self.factors)

        z, log_weights = importance(total, rng.normal(size=(PILOT, basis.shape[1])), rng)
        return Weighted(self.units.leave(self.inside + z @ basis.T), log_weights)


def _within(values: Array, low: Array | float, high: Array | float) -> Array:
    return np.where(((low <= values) & (values <= high)).all(axis=1), 0, -np.inf)


def _observed(terms: Terms) -> Smooth:
    """A normal prior and one precise observation."""
    row = terms.rows(1)
    width = terms.width()
    terms.thin.append((row[0], width))
    stated = row / terms.units.scale
    priors = {"prior_mean": terms.units.loc, "prior_scale": terms.units.scale}
    level = stated @ terms.units.leave(terms.inside)
    return Smooth(
        f"an observation to {width:.0e} in {terms.dim} dimensions",
        terms.units,
        lambda: fp.GLM(stated, level, family="gaussian", noise_scale=width, **priors),
        lambda u: -((u**2).sum(axis=1) + ((u - terms.inside) @ row[0] / width) ** 2) / 2,
        samplers=WITH_GIBBS,
    )


def problem(rng: Generator) -> Problem:
    dim = int(rng.integers(2, 8))
    smooth = pick(rng, [gaussians, gaussians, gaussians, glms, glms, products, radials, potentials]).smooth(rng, dim)
    terms = Terms(rng, smooth.units)
    if rng.random() < 0.15:
        smooth = _observed(terms)
    terms.cut()
    if rng.random() < 0.4:
        pick(rng, [terms.l1, terms.l1_matrix])()
    if rng.random() < 0.5 or not terms.arguments:
        terms.box(pick(rng, [0.4, 0.4, 1]))
    return Problem(
        f"{smooth.about}, {', '.join(terms.about)}, {smooth.units}",
        lambda: fp.Composite(smooth.build(), **terms.arguments),
        lambda rng: terms.reference(smooth.log_density, rng),
        smooth.samplers,
    )
