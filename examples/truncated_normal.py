"""A correlated normal law on the positive orthant, in 2 and in 400 dimensions.

Pass a file name to draw the picture, which needs Matplotlib.
"""

import sys

import numpy as np

import fastprox as fp


def orthant(dim: int) -> fp.Composite:
    return fp.Composite(fp.Gaussian(np.zeros(dim), 0.5 + 0.5 * np.eye(dim)), lower=0)


def main(picture: str | None = None) -> None:
    fits = {dim: fp.sample(orthant(dim), rng=0) for dim in (2, 20, 400)}
    print("The more coordinates must be positive at once, the further their common factor is pushed up.")
    for dim, fit in fits.items():
        print(f"{dim:4} dimensions: mean {fit.mean.mean():.2f}, sd {np.sqrt(fit.variance.mean()):.2f}")

    if picture:
        from matplotlib.figure import Figure

        figure = Figure((9, 3.3), layout="constrained")
        for axes, (dim, fit) in zip(figure.subplots(1, 3, sharey=True), fits.items(), strict=True):
            axes.plot(*fit.draws[:, :100, :2].reshape(-1, 2).T, ".", markersize=2.5, alpha=0.5)
            axes.fill([-1, 5, 5, 0, 0, -1], [-1, -1, 0, 0, 5, 5], color="0.9")
            axes.set(xlim=(-0.4, 5), ylim=(-0.4, 5), title=f"{dim} dimensions", xlabel="x[0]")
        figure.axes[0].set_ylabel("x[1]")
        figure.savefig(picture, dpi=110)


if __name__ == "__main__":
    main(*sys.argv[1:2])
