"""A regression with varying effects, as the manual defines it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import fastprox as fp
from bench.search.families import FAMILIES, LEVELS, Outcomes
from bench.search.laws import Draw, Law, posterior
from bench.search.problem import Array, Generator, Weighted


class Grouping(NamedTuple):
    name: str
    terms: tuple[str, ...]
    is_correlated: bool = False


GROUPINGS = {
    "": (),
    " + (1 | g)": (Grouping("g", ("Intercept",)),),
    " + (0 + x | g)": (Grouping("g", ("x",)),),
    " + (x || g)": (Grouping("g", ("Intercept", "x")),),
    " + (x | g)": (Grouping("g", ("Intercept", "x"), True),),
    " + (1 | g) + (1 | h)": (Grouping("g", ("Intercept",)), Grouping("h", ("Intercept",))),
    " + (1 | g) + (1 | within)": (Grouping("g", ("Intercept",)), Grouping("within", ("Intercept",))),
}


def table(rng: Generator, rows: int) -> dict[str, Array]:
    """A numeric and a binary column, and groupings: `h` crosses `g`, and `within` is nested in it."""
    row = np.arange(rows)
    g = np.minimum(row % rng.integers(2, 5), 2)
    within = np.unique(2 * g + (row >= rows / 2) * (g == 0), return_inverse=True)[1]
    z = rng.permutation(row % 3 == 0) * 1.0
    return {"x": rng.normal(size=rows), "z": z, "g": g, "h": row // 2 % 2, "within": within}


def regression(formula: str, data: dict[str, Array], outcomes: Outcomes, priors: dict | None = None) -> fp.Regression:
    options = dict(outcomes.options)
    columns = data | {"y": outcomes.y}
    if "offset" in options:
        columns["o"] = options.pop("offset")
        formula += " + offset(o)"
    return fp.Regression(formula, columns, family=outcomes.family, priors=priors, **options)


class Multilevel(NamedTuple):
    """`priors` has a law for each coefficient, each sd and the family's parameter, by the name that a user gives.

    The priors of the intercept and the cutpoints apply with the columns at their `centres`.
    """

    data: dict[str, Array]
    outcomes: Outcomes
    terms: tuple[str, ...]
    groupings: tuple[Grouping, ...]
    priors: Callable[[str], Law]
    centres: dict[str, float]

    def reference(self, rng: Generator) -> Weighted:
        def model(draw: Draw) -> tuple[list[Array], Array]:
            quantities, log_likelihood = self._evaluate(draw)
            return list(quantities.values()), log_likelihood

        return posterior(model, rng)

    def names(self) -> list[str]:
        return list(self._evaluate(lambda law: np.ones(1))[0])

    def _evaluate(self, draw: Draw) -> tuple[dict[str, Array], Array]:
        found: dict[str, Array] = {}
        if self.outcomes.family == "categorical":
            eta = np.array([self._predictor(draw, f"[{level}]", found) for level in range(1, LEVELS)])
        else:
            eta = self._predictor(draw, "", found)
        name = FAMILIES[self.outcomes.family].parameter
        parameters = {}
        if name == "cutpoints":
            # Cutpoints that are out of order have a likelihood of NaN, and so get no weight.
            parameters[name] = np.array([draw(self.priors(name)) for _ in range(LEVELS - 1)]) + self._shift(found, "")
            found |= {f"cutpoint[{at}]": values for at, values in enumerate(parameters[name])}
        elif name and "noise_scale" not in self.outcomes.options:
            found[name] = parameters[name] = draw(self.priors(name))
        return found, self.outcomes.log_likelihood(eta, **parameters)

    def _shift(self, found: dict[str, Array], level: str) -> Array | int:
        return sum(centre * found[term + level] for term, centre in self.centres.items())

    def _column(self, term: str) -> Array:
        return self.data.get(term, np.ones(len(self.outcomes.y)))[:, None]

    def _predictor(self, draw: Draw, level: str, found: dict[str, Array]) -> Array:
        """The (row, draw) linear predictor. Its quantities are added to `found`."""
        found |= {term + level: draw(self.priors(term)) for term in self.terms}
        if "Intercept" in self.terms:
            found["Intercept" + level] = found["Intercept" + level] - self._shift(found, level)
        eta = sum(self._column(term) * found[term + level] for term in self.terms)
        for group, terms, is_correlated in self.groupings:
            members = self.data[group]
            normal = np.array([[draw(Law("norm")) for _ in range(members.max() + 1)] for _ in terms])
            if is_correlated:
                # LKJ(1) makes the correlation of two terms uniform, as is the tanh of half a logistic variable.
                correlation = np.tanh(draw(Law("logistic")) / 2)
                found[f"cor({terms[0]}{level},{terms[1]}{level}|{group})"] = correlation
                normal[1] = correlation * normal[0] + np.sqrt(1 - correlation**2) * normal[1]
            for term, standard in zip(terms, normal, strict=True):
                sd = draw(self.priors(f"sd({term}|{group})"))
                found[f"sd({term}{level}|{group})"] = sd
                effects = sd * standard
                found |= {f"{term}{level}|{group}[{at}]": values for at, values in enumerate(effects)}
                eta = eta + self._column(term) * effects[members]
        return eta
