"""Real logistic regressions, each with standardised columns, a column of ones and a centred normal prior.

Breast cancer comes with scikit-learn. Each of the others is a file NAME.csv in a folder of your choice, with a heading,
the predictors in their source's order, and a column ``y`` of zeros and ones:

german_credit
    H. Hofmann (1994), Statlog (German Credit Data), https://doi.org/10.24432/C5NC77, CC BY 4.0.
    The 24 predictors of ``german.data-numeric``, with y = 1 for bad credit (class 2).
musk
    D. Chapman and A. Jain (1994), Musk (Version 1), https://doi.org/10.24432/C5ZK5B, CC BY 4.0.
    ``clean1.data`` without its two columns of names, with y = 1 for a musk.
ovarian
    The data set ``ovarian`` of https://github.com/stan-dev/posteriordb (commit 28f8d3d), BSD-3-Clause:
    its matrix ``x`` and its ``y``. The normal prior replaces the published horseshoe.
"""

from pathlib import Path

import numpy as np

from bench.models import LogisticRegression


def breast_cancer() -> LogisticRegression:
    """Return scikit-learn's set, standardised, after a column of ones."""
    from sklearn.datasets import load_breast_cancer

    X, y = load_breast_cancer(return_X_y=True)
    return LogisticRegression(_design(X), y.astype(float), prior_scale=2.5)


def load(name: str, folder: Path | None) -> LogisticRegression:
    """Return the named data set's logistic regression."""
    if name == "breast_cancer":
        return breast_cancer()
    if folder is None or not (folder / f"{name}.csv").is_file():
        raise SystemExit(f"--data is {folder}; pass a folder that holds {name}.csv, as bench/data.py describes it.")
    heading, *lines = (folder / f"{name}.csv").read_text().splitlines()
    table, response = np.loadtxt(lines, delimiter=","), heading.split(",").index("y")
    return LogisticRegression(_design(np.delete(table, response, axis=1)), table[:, response], prior_scale=1.0)


def _design(X: np.ndarray) -> np.ndarray:
    return np.column_stack([np.ones(len(X)), (X - X.mean(axis=0)) / X.std(axis=0)])
