"""Check an installed fastprox with nothing but its dependencies. With --openmp, a serial build fails."""

import sys

import numpy as np

import fastprox as fp
from fastprox._native.cpu import has_openmp

fp.show_config()
assert has_openmp() or "--openmp" not in sys.argv

# One success under a standard normal prior gives the skew normal law with shape 1.
fit = fp.sample(fp.GLM([[1.0]], [1], family="probit", prior_scale=1), rng=0)
mean, variance = 1 / np.sqrt(np.pi), 1 - 1 / np.pi
assert abs(fit.mean[0] - mean) < 5 * np.sqrt(variance / 4000), fit.mean  # a false alarm has probability 1e-6

run = fp.evolve(fp.Product("laplace", 4), fp.Proximal(1.0), steps=30, chains=500, rng=0)
assert abs(abs(run.positions).mean() - 1) < 5 / np.sqrt(run.positions.size), abs(run.positions).mean()

# A library linked with -ffast-math would have made the whole process flush these to zero.
assert sys.float_info.min / 2 > 0
assert (np.full(8, sys.float_info.min) / 2 > 0).all()
print("sampled; subnormals survive")
