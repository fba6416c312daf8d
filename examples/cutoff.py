"""Cutoff in numbers, after Pedrotti and Salez, "A transport approach to the cutoff phenomenon".

Every figure is exact, except those for the logistic posteriors. Usage: python examples/cutoff.py [picture.png]
"""

import sys

import numpy as np

import fastprox as fp

SIZES = [10, 100, 1_000, 10_000, 100_000, 1_000_000]


def standard_normal(dim):
    return fp.Gaussian(np.zeros(dim), 1)


def langevin(dim):
    return standard_normal(dim), fp.Langevin(), np.ones(dim)


def proximal(dim):
    return standard_normal(dim), fp.Proximal(step_size=dim**-0.5), np.ones(dim)


def quartic(dim):
    """V = |x|^4 / (4 dim), from its centre. It is neither Gaussian nor a product."""
    return fp.Radial(dim, power=4, scale=dim**0.25), fp.Proximal(step_size=0.05), np.zeros(dim)


def logistic_posterior(dim):
    """Ten rows for each coefficient. A fit whitens it, and the ends of long chains of that fit are the reference."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(10 * dim, dim))
    target = fp.GLM(X, rng.logistic(size=len(X)) < X.sum(axis=1) / dim**0.5, family="logistic", prior_scale=1)
    fit = fp.sample(target, rng=rng)
    reference = fp.evolve(target, fit.sampler, tuning=fit.tuning, steps=40, chains=4096, rng=rng).positions
    sampler = fp.Proximal(step_size=0.05)
    return {"target": target, "sampler": sampler, "start": np.zeros(dim), "tuning": fit.tuning, "reference": reference}


def one_slow_direction(dim):
    """One coordinate is as slow as the dimension is large, and starts three deviations out."""
    variances, start = np.ones(dim), np.ones(dim)
    variances[0], start[0] = dim, 3 * np.sqrt(dim)
    return fp.Gaussian(np.zeros(dim), variances), fp.Langevin(), start


def main(picture=None):
    print("Langevin on N(0, I): the mixing time grows as log(d)/2 and the window stays put.")
    print(fp.cutoff(langevin, SIZES).summary())

    print("\nThe Proximal Sampler with h = 1/sqrt(d): the same sharpening, counted in steps.")
    sharpening = fp.cutoff(proximal, SIZES)
    print(sharpening.summary())

    print("\nA quartic potential: the mixing time grows as log(d), and the window stays at 7 steps.")
    radial = fp.cutoff(quartic, SIZES[:-1])
    print(radial.summary())

    print("\nLogistic posteriors, by simulation: the product ratio grows, and the window falls behind.")
    posteriors = fp.cutoff(logistic_posterior, [3, 12, 48], chains=2048, rng=0)
    print(posteriors.summary())

    print("\nOne slow direction: the product ratio stays bounded, and there is no cutoff.")
    print(fp.cutoff(one_slow_direction, SIZES).summary())

    print("\nLMC with h = 0.02: its bias grows with d until it never gets within 0.25 of the target.")
    print(f"{'size':>9}  {'bias':>6}  {'steps to the target':>19}  {'steps to its own limit':>22}")
    for dim in SIZES:
        to_target, to_limit = (
            fp.mixing(standard_normal(dim), fp.LMC(0.02), start=np.ones(dim), against=against)
            for against in ("target", "limit")
        )
        print(f"{dim:9,}  {to_target.bias:6.3f}  {to_target.mixing_time()!s:>19}  {to_limit.mixing_time()!s:>22}")

    if picture:
        from matplotlib import pyplot

        figure, panels = pyplot.subplots(1, 3, figsize=(13, 4), layout="constrained")
        titles = "N(0, I), exact", "Quartic potential, exact", "Logistic posterior, simulated"
        for family, panel, title in zip((sharpening, radial, posteriors), panels, titles, strict=True):
            family.plot(ax=panel)
            panel.set_title(title, loc="left")
            panel.get_legend().set_title("dimension")
        figure.savefig(picture, dpi=100)


if __name__ == "__main__":
    main(*sys.argv[1:2])
