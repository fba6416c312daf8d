"""Monotone regression: noisy readings of a curve that is known to rise, fitted with and without that knowledge.

Pass a file name to draw the picture, which needs Matplotlib.
"""

import sys

import numpy as np
from scipy.optimize import LinearConstraint

import fastprox as fp


def main(picture: str | None = None) -> None:
    dose, knots, noise = np.linspace(0, 1, 100), np.linspace(0, 1, 15), 0.4
    truth = 1.5 * dose + np.tanh(8 * (dose - 0.5))
    readings = truth + noise * np.random.default_rng(0).standard_normal(len(dose))

    # The coefficients are the curve's heights at the knots, and it is straight between them.
    X = np.column_stack([np.interp(dose, knots, height) for height in np.eye(len(knots))])
    free = fp.GLM(X, readings, family="gaussian", noise_scale=noise, prior_scale=None)
    rises = LinearConstraint(np.diff(np.eye(len(knots)), axis=0), lb=0)  # x[i + 1] - x[i] >= 0
    targets = {"free": free, "monotone": fp.Composite(free, constraints=rises)}
    curves = {name: fp.sample(target, rng=0).draws.reshape(-1, len(knots)) @ X.T for name, target in targets.items()}

    for name, curve in curves.items():
        error = np.sqrt(np.mean((curve.mean(axis=0) - truth) ** 2))
        rising = (np.diff(curve) >= 0).all(axis=1).mean()
        print(f"{name:9} error {error:.3f}, posterior sd {curve.std(axis=0).mean():.3f}, {rising:.0%} of draws rise")

    if picture:
        from matplotlib.figure import Figure

        figure = Figure((9, 3.4), layout="constrained")
        for axes, (name, curve) in zip(figure.subplots(1, 2, sharey=True), curves.items(), strict=True):
            axes.plot(dose, readings, ".", color="0.6", markersize=4, label="readings")
            axes.fill_between(dose, *np.quantile(curve, [0.025, 0.975], axis=0), alpha=0.3, lw=0, label="95% interval")
            axes.plot(dose, curve.mean(axis=0), label="posterior mean")
            axes.plot(dose, truth, "k--", linewidth=1, label="truth")
            axes.set(title=name, xlabel="dose")
        figure.axes[0].set_ylabel("response")
        axes.legend(frameon=False)
        figure.savefig(picture, dpi=110)


if __name__ == "__main__":
    main(*sys.argv[1:2])
