"""A regression with varying effects, as the manual defines it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy import special

import fastprox as fp
from bench.search.families import LEVELS, Outcomes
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
_NEAR_ONE = (Law("gamma", 0.4, shape=(4,)), Law("lognorm", shape=(0.5,)), Law("expon", 2), Law("uniform", 3, 0.3))
# Plausible priors for each parameter, the tamest first.
PARAMETER_LAWS = {
    "cutpoints": (Law("norm", 3),),
    "sigma": (*_NEAR_ONE, Law("invgamma", 2, shape=(3,)), Law("halfnorm", 3)),
    "shape": (*_NEAR_ONE, Law("expon", 10), Law("lognorm", shape=(1.5,))),
    "nu": (Law("gamma", 10, 1, (2,)), Law("uniform", 28, 2), Law("expon", 5, 1), Law("lognorm", 3, 0, (0.5,))),
    "precision": (Law("gamma", 3, shape=(3,)), Law("expon", 30), Law("lognorm", 10, shape=(2,))),
    "zero": (Law("beta", shape=(2, 2)), Law("uniform"), Law("beta", shape=(0.5, 0.5)), Law("beta", shape=(1, 9))),
}
# A parameter's formula, its terms, and whether its intercept varies by `h`.
PARAMETER_FORMULAS = {
    "~ 1": (("Intercept",), False),
    "~ z": (("Intercept", "z"), False),
    "~ x": (("Intercept", "x"), False),
    "~ 0 + x": (("x",), False),
    "~ (1 | h)": (("Intercept",), True),
}


def table(rng: Generator, rows: int) -> dict[str, Array]:
    """A numeric and a binary column, and groupings: `h` crosses `g`, and `within` is nested in it."""
    row = np.arange(rows)
    g = np.minimum(row % rng.integers(2, 5), 2)
    within = np.unique(2 * g + (row >= rows / 2) * (g == 0), return_inverse=True)[1]
    z = rng.permutation(row % 3 == 0) * 1.0
    return {"x": rng.normal(size=rows), "z": z, "g": g, "h": row // 2 % 2, "within": within}


def regression(
    formula: str, data: dict[str, Array], outcomes: Outcomes, priors: dict | None = None, **more: Any
) -> fp.Regression:
    options = {"family": outcomes.family} | outcomes.options | more
    columns = data | {"y": outcomes.y}
    if "offset" in options:
        columns["o"] = options.pop("offset")
        formula += " + offset(o)"
    return fp.Regression(formula, columns, priors=priors, **options)


_SATURATED = 5  # a change of the predictor that takes a chance from a half to nearly one


@dataclass
class Multilevel:
    """`priors` has a law for each coefficient, sd and parameter of the family, by the name that a user gives.

    The priors of the intercept and the cutpoints apply with the columns at their `centres`.
    """

    data: dict[str, Array]
    outcomes: Outcomes
    terms: tuple[str, ...]
    groupings: tuple[Grouping, ...]
    priors: Callable[[str], Law]
    centres: dict[str, float]
    correlation_shape: float = 1.0
    curves: dict[str, Array] = field(default_factory=dict)  # each one's design, by its name
    formulas: dict[str, str] = field(default_factory=dict)  # a key of PARAMETER_FORMULAS, by the parameter's name
    _stand_ins: dict[int, tuple[Array, Array]] = field(default_factory=dict)
    _is_loose: bool = True

    def reference(self, rng: Generator) -> Weighted:
        """Every second one has the loose stand-in, so that a miss must stand against both kinds.

        The tight one holds a level that is all zeros near the others, and so can miss a heavy tail of their sd.
        """
        self._is_loose = not self._is_loose
        self._stand_ins.clear()

        def model(draw: Draw) -> tuple[list[Array], Array]:
            quantities, log_likelihood = self._evaluate(draw)
            return list(quantities.values()), log_likelihood

        return posterior(model, rng)

    def names(self) -> list[str]:
        rng = np.random.default_rng(0)
        return list(self._evaluate(lambda law: rng.random(1))[0])

    def _evaluate(self, draw: Draw) -> tuple[dict[str, Array], Array]:
        """The quantities by name, and the log likelihood with the correction for the effects' coordinates."""
        is_categorical = self.outcomes.family == "categorical"
        levels = {f"[{level}]": level for level in range(1, LEVELS)} if is_categorical else {"": 0}
        found = {term + level: draw(self.priors(term)) for level in levels for term in self.terms}
        shifts = {level: sum(mean * found[term + level] for term, mean in self.centres.items()) for level in levels}
        if "Intercept" in self.terms:
            found |= {"Intercept" + level: found["Intercept" + level] - shifts[level] for level in levels}
        family = self.outcomes.definition
        parameters = {}
        for name in self.outcomes.parameters:
            if name == "cutpoints":
                # Cutpoints that are out of order have a likelihood of NaN, and so get no weight.
                parameters[name] = np.array([draw(self.priors(name)) for _ in range(LEVELS - 1)]) + shifts[""]
                found |= {f"cutpoint[{at}]": values for at, values in enumerate(parameters[name])}
            elif name in self.formulas:
                parameters[name] = self._modelled(draw, name, found)
            else:
                found[name] = parameters[name] = draw(self.priors(name))
        predictors = []
        correction = 0
        for level, which in levels.items():
            eta = sum(self._column(term) * found[term + level] for term in self.terms)
            if self.groupings or self.curves:
                names, Z, root = self._prior_of_effects(draw, level, found)
                estimates, precisions = self._stand_in(which, Z)
                if parameters:
                    precisions = precisions * family.information(next(iter(parameters.values())))
                if "cutpoints" in parameters:
                    estimates = estimates + parameters["cutpoints"].mean(axis=0)
                gram = np.tensordot(Z[:, :, None] * Z[:, None], precisions, (0, 0))
                residuals = estimates - eta
                if family.has_trials:
                    # A row that is all successes is content with any large predictor, so it must not pull that back.
                    residuals = np.where(residuals * estimates < 0, residuals.clip(-_SATURATED, _SATURATED), residuals)
                effects, log_ratio = _effects(draw, root, gram, Z.T @ (precisions * residuals))
                found |= dict(zip(names, effects, strict=True))
                eta = eta + Z @ effects
                correction = correction + log_ratio
            predictors.append(eta)
        eta = np.array(predictors) if is_categorical else predictors[0]
        return found, self.outcomes.log_likelihood(eta, **parameters) + correction

    def _modelled(self, draw: Draw, name: str, found: dict[str, Array]) -> Array:
        """A parameter in each row, from its formula. The formula's quantities are added to `found`."""
        terms, varies = PARAMETER_FORMULAS[self.formulas[name]]
        predictor = 0
        for term in terms:
            coefficient = found[f"{name}~{term}"] = draw(self.priors(f"{name}~{term}"))
            predictor = predictor + self._column(term) * coefficient
        if varies:
            sd = found[f"sd({name}~Intercept|h)"] = draw(self.priors(f"sd({name}~Intercept|h)"))
            effects = sd * np.array([draw(Law("norm")) for _ in range(2)])
            found |= {f"{name}~Intercept|h[{member}]": values for member, values in enumerate(effects)}
            predictor = predictor + effects[self.data["h"]]
        return special.expit(predictor) if name == "zero" else np.exp(predictor)

    def _stand_in(self, level: int, Z: Array) -> tuple[Array, Array]:
        if level not in self._stand_ins:
            outcomes = self.outcomes.against_first(level) if level else self.outcomes
            design = Z if self._is_loose else np.hstack([*map(self._column, self.terms), Z])
            self._stand_ins[level] = outcomes.stand_in(design, self._is_loose)
        return self._stand_ins[level]

    def _column(self, term: str) -> Array:
        return self.data.get(term, np.ones(len(self.outcomes.y)))[:, None]

    def _prior_of_effects(self, draw: Draw, level: str, found: dict[str, Array]) -> tuple[list[str], Array, Array]:
        """The effects' names, their design, and an (effect, effect, draw) root of their covariance.

        The sds and correlations are added to `found`.
        """
        names, columns, entries = [], [], {}
        for curve, Z in self.curves.items():
            sd = found[f"sd({curve}{level})"] = draw(self.priors(f"sd({curve})"))
            entries |= {(at, at): sd for at in range(len(names), len(names) + Z.shape[1])}
            names += [f"{curve}{level}[{knot}]" for knot in range(Z.shape[1])]
            columns.append(Z)
        for group, terms, is_correlated in self.groupings:
            count = self.data[group].max() + 1
            factor: list[list[Array]] = []  # the rows of the correlations' Cholesky factor
            for term in terms:
                sd = found[f"sd({term}{level}|{group})"] = draw(self.priors(f"sd({term}|{group})"))
                row = _lkj_row(draw, len(factor) if is_correlated else 0, len(terms), self.correlation_shape)
                for other, earlier in zip(terms[: len(row) - 1], factor, strict=False):
                    found[f"cor({other}{level},{term}{level}|{group})"] = sum(map(np.multiply, earlier, row))
                factor.append(row)
                for back, entry in enumerate(reversed(row)):
                    entries |= {(at, at - back * count): sd * entry for at in range(len(names), len(names) + count)}
                names += [f"{term}{level}|{group}[{member}]" for member in range(count)]
                columns.append(self._column(term) * np.eye(count)[self.data[group]])
        root = np.zeros((len(names), len(names), len(sd)))
        for place, values in entries.items():
            root[place] = values
        return names, np.hstack(columns), root


def _lkj_row(draw: Draw, index: int, size: int, shape: float) -> list[Array]:
    """A row of the Cholesky factor of an LKJ matrix, whose partial correlations have symmetric beta laws."""
    row = []
    left = np.ones(1)
    for column in range(index):
        partial = draw(Law("beta", 2, -1, (shape + (size - 2 - column) / 2,) * 2))
        row.append(left * partial)
        left = left * np.sqrt(1 - partial**2)
    return [*row, left]


def _effects(draw: Draw, root: Array, gram: Array, pull: Array) -> tuple[Array, Array]:
    """Effects b = root v, and the log ratio that gives v a standard normal prior in place of the drawn u.

    u is standard under the likelihood exp(pull b - b gram b / 2). Importance sampling in v itself misses large sds,
    at which the data hold v on a thin, bent ridge. The last axis of every array is the draw.
    """
    size = len(root)
    lower = np.eye(size)[..., None] + np.einsum("ban,bcn->acn", root, np.einsum("abn,bcn->acn", gram, root))
    pull = np.einsum("ban,bn->an", root, pull)
    # This is Cholesky's factorisation with its two solves. NumPy's own is slow on many small matrices.
    for at in range(size):
        lower[at:, at] -= np.einsum("abn,bn->an", lower[at:, :at], lower[at, :at])
        lower[at:, at] /= np.sqrt(lower[at, at])
        pull[at] = (pull[at] - np.einsum("bn,bn->n", lower[at, :at], pull[:at])) / lower[at, at]
    u = np.array([draw(Law("norm")) for _ in range(size)])
    v = pull + u
    for at in reversed(range(size)):
        v[at] = (v[at] - np.einsum("bn,bn->n", lower[at + 1 :, at], v[at + 1 :])) / lower[at, at]
    log_ratio = (u**2 - v**2).sum(axis=0) / 2 - np.log(lower.diagonal()).sum(axis=1)
    return np.einsum("abn,bn->an", root, v), log_ratio
