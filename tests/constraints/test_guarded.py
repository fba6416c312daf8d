import numpy as np
import pytest
from scipy.optimize import LinearConstraint

import fastprox as fp


@pytest.mark.checked
def test_a_users_potential_is_called_only_where_the_constraints_hold():
    sums = []

    def both(x):
        sums.append(x.sum(axis=1).max())
        return np.sum(x**2, axis=1) / 2, x

    smooth = fp.Potential(both, True, dim=3, vectorized=True)
    target = fp.Composite(smooth, constraints=LinearConstraint([1, 1, 1], ub=-1))
    fp.evolve(target, fp.MALA(1.0), steps=20, chains=11, rng=0)
    assert -1.5 < max(sums) <= -1
