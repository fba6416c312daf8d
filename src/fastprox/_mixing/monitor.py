"""Compare chains with reference draws as they run, for the estimate and the lower end."""

import itertools

import numpy as np

from fastprox._engine.chains import Chains
from fastprox._mixing.bands import dkw_margin
from fastprox._mixing.discriminant import FEWEST, Discriminant, Gap, share_risk
from fastprox._mixing.features import Features, Statistic, with_statistics
from fastprox._mixing.reference import Reference, design_size
from fastprox._mixing.simulator import Simulator, time_grid
from fastprox._validation.checks import Array
from fastprox.targets import Gaussian

_UNMOVED_SHARE = 0.05  # the test for chains that never move needs only this small share of the risk
# All the chains, being far more, can be told from the reference for this many times as long as the design chains can.
_HORIZON = 1.25


class Monitor:
    """Compares the chains with the reference at each of `times` in turn. `risk` is its chance of any error at all.

    Attributes
    ----------
    gaps : list of Gap
        The distance to the reference's law, at each look.
    unmoved : list of float
        From points, a lower limit on the share of chains that are still at theirs. The target gives those
        points no mass, so this bounds the distance too, whatever the reference.
    latest : (chain, feature) array
        The chains' features at the last look.
    horizon : int
        About the time at which the distance becomes too small to see. Only the design chains decide it.
    """

    def __init__(
        self,
        simulator: Simulator,
        reference: Reference,
        statistics: dict[str, Statistic],
        times: np.ndarray,
        risk: float,
    ) -> None:
        self.frame = simulator.plan.frame
        self.statistics = statistics
        self.risk = risk
        self.from_points = not isinstance(simulator.start, Gaussian)
        self.gaps: list[Gap] = []
        self.unmoved: list[float] = []

        simulator.bar.restart("design chains")
        grid = time_grid(int(times[-1]))
        looks = (chains.positions for chains in simulator.at_each(grid, design_size(simulator.chains)))
        self.features = Features(reference.design, looks, self.frame.form, simulator.runner.threads)
        self.horizon = int(_HORIZON * grid[self.features.looks_taken - 1])
        self.early = int(np.searchsorted(times, self.horizon, "right"))
        self.risks = share_risk((1 - _UNMOVED_SHARE) * risk, len(times), self.early)

        batches = itertools.chain([reference.design, reference.partners], reference.extra)
        design, *rows = (self._describe(Chains.begin(batch, simulator.rng)) for batch in batches)
        self.discriminant = Discriminant(design, np.concatenate(rows)) if len(reference.partners) >= FEWEST else None

    @property
    def is_done(self) -> bool:
        """Whether nothing is left to see, if the distance never increases."""
        return len(self.gaps) >= self.early and self.gaps[-1].estimate <= self.gaps[-1].error and not self.unmoved[-1]

    def look(self, chains: Chains) -> None:
        if not self.gaps:
            self.starts = chains.positions
        gap = Gap(1.0, 1.0, 0.0)  # too few chains to learn from give no sign that they have mixed
        if self.discriminant is not None:
            self.latest = self._describe(chains)
            gap = self.discriminant.gap(self.latest, self.risks[len(self.gaps)])
        share = 0.0
        if self.from_points and (not self.gaps or self.unmoved[-1] > 0):
            share = float((chains.positions == self.starts).all(axis=1).mean())
        margin = dkw_margin(len(chains), _UNMOVED_SHARE * self.risk) if self.gaps else 0.0
        self.unmoved.append(max(0.0, share - margin))
        self.gaps.append(gap._replace(estimate=max(gap.estimate, share)) if share else gap)

    def _describe(self, chains: Chains) -> Array:
        features = self.features(chains.positions)
        return with_statistics(features, self.statistics, self.frame.leave(chains)) if self.statistics else features
