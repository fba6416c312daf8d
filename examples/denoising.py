"""Total-variation denoising of a 64 x 64 image, with each pixel's uncertainty.

Pass a file name to draw the picture, which needs Matplotlib.
"""

import sys

import numpy as np
from scipy import sparse

import fastprox as fp


def main(picture: str | None = None) -> None:
    side, noise = 64, 0.2
    down, across = np.mgrid[:side, :side] / side
    truth = 1.0 * (np.hypot(down - 0.4, across - 0.4) < 0.25) + 0.5 * ((down > 0.55) & (across > 0.5))
    noisy = truth + noise * np.random.default_rng(0).standard_normal(truth.shape)

    # A row for each pair of neighbouring pixels.
    step = sparse.eye_array(side - 1, side, k=1) - sparse.eye_array(side - 1, side)
    neighbours = sparse.vstack([sparse.kron(sparse.eye_array(side), step), sparse.kron(step, sparse.eye_array(side))])
    target = fp.Composite(fp.Gaussian(noisy.ravel(), noise**2), l1=8, l1_matrix=neighbours)
    fit = fp.sample(target, ess=400, keep="moments", rng=0)  # 4,096 pixels a draw add up, so none is stored
    mean, sd = fit.mean.reshape(truth.shape), np.sqrt(fit.variance).reshape(truth.shape)

    print(fit)
    for name, image in {"noisy image": noisy, "posterior mean": mean}.items():
        print(f"Root mean square error of the {name}: {np.sqrt(np.mean((image - truth) ** 2)):.3f}")
    print(f"The posterior sd of a pixel runs from {sd.min():.3f} in flat parts to {sd.max():.3f} on edges.")

    if picture:
        from matplotlib.figure import Figure

        figure = Figure((10, 2.7), layout="constrained")
        images = {"truth": truth, "noisy": noisy, "posterior mean": mean, "posterior sd": sd}
        for axes, (name, image) in zip(figure.subplots(1, 4), images.items(), strict=True):
            shown = axes.imshow(image, "magma") if image is sd else axes.imshow(image, "gray", vmin=-0.3, vmax=1.6)
            axes.set(title=name, xticks=[], yticks=[])
        figure.colorbar(shown, shrink=0.85)
        figure.savefig(picture, dpi=100)


if __name__ == "__main__":
    main(*sys.argv[1:2])
