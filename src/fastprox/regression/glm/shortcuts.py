"""The cheaper ways to sample a GLM, as the core asks for them through `Shortcuts`."""

from collections.abc import Callable

from fastprox._form.smooth import FarOracle, Shortcuts, Surrogate
from fastprox._form.terms.coordinate import CoordinateTerms
from fastprox._numerics.coordinates import AffineMap
from fastprox._numerics.limits import DENSE_LIMIT
from fastprox._numerics.operators import Dense
from fastprox._validation.checks import Array
from fastprox.regression.glm import expansion
from fastprox.regression.glm.concordant import ConcordantOracle
from fastprox.regression.glm.expansion import TaylorExpansion
from fastprox.regression.glm.posterior import GLMPosterior
from fastprox.regression.glm.surrogate import make_surrogate


class GLMWithShortcuts(GLMPosterior):
    def shortcuts(self) -> Shortcuts:
        return self

    def surrogate(self, map: AffineMap | None) -> Surrogate | None:
        if not isinstance(self.design, Dense) or not self.design.entries or (map and not isinstance(map.matrix, Dense)):
            return None
        return make_surrogate(self.design, self.likelihood, self.prior, map)

    def rough_mode(self) -> Array | None:
        return None if self.subsample is None else self.subsample.map.centre

    def may_subsample(self) -> bool:
        return expansion.can_expand(self) and expansion.may_pay(self)

    def expansion(self, laplace_map: Callable[[], AffineMap]) -> TaylorExpansion | None:
        return expansion.expand(self, laplace_map) if expansion.can_expand(self) else None

    def far_oracle(self, terms: CoordinateTerms | None, step_size: float) -> FarOracle | None:
        suits = self.likelihood.family.is_self_concordant and self.dim <= DENSE_LIMIT  # each draw factors a Hessian
        return ConcordantOracle(self, terms, step_size) if suits else None
