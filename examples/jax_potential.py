"""A model written in JAX, with NumPyro: multinomial logistic regression on the iris data.

Needs the `numpyro` extra, and scikit-learn for the data.
"""

import numpy as np
import numpyro
import numpyro.distributions as dist
from sklearn.datasets import load_iris

import fastprox as fp


def model(X: np.ndarray, species: np.ndarray) -> None:
    with numpyro.plate("species", 3), numpyro.plate("column", X.shape[1]):
        weights = numpyro.sample("weights", dist.Normal(0, 2.5))
    with numpyro.plate("flower", len(X)):
        numpyro.sample("label", dist.Categorical(logits=X @ weights), obs=species)


def main() -> None:
    iris = load_iris()
    X = np.column_stack([np.ones(len(iris.data)), iris.data - iris.data.mean(axis=0)])
    fit = fp.sample(fp.from_numpyro(model, X, iris.target), rng=0)
    print(fit.summary())

    scores = X @ fit["weights"].mean(axis=(0, 1))
    print(
        f"\nThe species with the highest score is the true one for {np.mean(scores.argmax(axis=1) == iris.target):.1%}."
    )


if __name__ == "__main__":
    main()
