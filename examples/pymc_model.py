"""A model written in PyMC: the eight schools of Rubin (1981), with non-centred effects.

Needs the `pymc` extra.
"""

import pymc as pm

import fastprox as fp

EFFECTS = [28, 8, -3, 7, -1, 1, 18, 12]
ERRORS = [15, 10, 16, 11, 9, 11, 10, 18]


def main() -> None:
    with pm.Model(coords={"school": list("ABCDEFGH")}) as model:
        mu = pm.Normal("mu", 0, 5)
        tau = pm.HalfCauchy("tau", 5)
        theta = pm.Deterministic("theta", mu + tau * pm.Normal("z", dims="school"), dims="school")
        pm.Normal("effect", theta, ERRORS, observed=EFFECTS, dims="school")

    fit = fp.sample(fp.from_pymc(model), rng=0)
    print(fit.summary())

    theta = fit.to_arviz()["posterior"]["theta"]
    chance = float((theta.sel(school="A") > theta.sel(school="C")).mean())
    print(f"\nSchool A's effect is larger than school C's with probability {chance:.2f}.")


if __name__ == "__main__":
    main()
