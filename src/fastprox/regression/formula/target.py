"""A regression stated by a formula."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from fastprox._validation import checks
from fastprox._validation.checks import Array, Seed
from fastprox.regression.families.catalogue import family_of
from fastprox.regression.families.definition import Family
from fastprox.regression.families.response import LEFT, RIGHT
from fastprox.regression.families.users import UsersFamily
from fastprox.regression.formula.defaults import default_priors, in_units_of_priors
from fastprox.regression.formula.evaluation import Factor
from fastprox.regression.formula.outcome import OutcomeReader
from fastprox.regression.formula.saving import described
from fastprox.regression.formula.sides import RightHandSides, check_formulas, parameter_syntax
from fastprox.regression.formula.specification import Column, Specification, columns_of, per_row
from fastprox.regression.formula.syntax import bad_formula, parse
from fastprox.regression.formula.table import Table
from fastprox.regression.formula.terms import require_formulaic
from fastprox.regression.given_priors import with_users_priors
from fastprox.regression.inputs import check_switch, checked_response
from fastprox.regression.model import Data, Layout, Outcome
from fastprox.regression.naming import names_of, prior_text, variables_of
from fastprox.regression.target import RegressionTarget

_MOST_PRINTED = 60  # `print(model)` shows the priors of this many coefficients
_OLDER_DEFAULTS = (
    "The saved result is from version 0.2.0, whose default priors for this formula depended on the origins "
    "of its columns, and could erase an interaction or a varying slope. Its draws follow those priors, so "
    "no more can be added to them. Sample the model afresh, with a new path for any checkpoint."
)


class Regression(RegressionTarget):
    """The posterior of a regression, with or without varying effects.

    Parameters
    ----------
    formula : str
        As formulaic reads it, such as "y ~ x * group + log(z)", and also `offset(...)`, `(terms | group)`,
        `(terms || group)` for uncorrelated effects, the groups `a:b` and `a/b`, and the penalised splines `s(x)` and
        `s(x, by=g, k=20)`. It is never run as Python: it may call only listed functions, such as most of NumPy's.
    data : pandas or Polars DataFrame, or a dict of columns
    family : str or Family
        For measurements, "gaussian", "student", "lognormal", "weibull", "gamma" or "beta". For successes, "logistic"
        (also "binomial" and "bernoulli"), "probit" or "cloglog". For counts, "poisson" or "negative_binomial", either
        of which may follow "zero_inflated_" or "hurdle_". For labels, "ordinal" or "categorical".
    priors : dict, optional
        From a quantity's name, a term's, or "coefficients", "slopes", "sd" or "cutpoints", to a frozen `scipy.stats`
        law or None for a flat prior; and from "cor" to LKJ's shape. `print(model)` shows every prior.
    weights, trials, noise_scale : column name, (rows,) array or number, optional
        A weight multiplies its row's log likelihood. `trials` is for counts of successes, and `noise_scale` is the
        standard deviation of Gaussian noise, which is otherwise unknown.
    censored : column name or (rows,) array, optional
        Booleans that are True where the truth is above the outcome; or "none", "right" for that, and "left" where the
        truth is at most the outcome.
    parameters : dict, optional
        From a further quantity of the family to a formula for its logarithm, or for the logit of `zero`, such as
        `{"sigma": "~ treatment"}`. Its coefficients are named as `sigma~Intercept` is.

    Attributes
    ----------
    formula, outcome : str
    family : str or Family
    levels : tuple or None
        The values of an outcome that is a label, in order. Of two, the second is the success.

    Examples
    --------
    >>> data = {"y": [1.2, 2.9, 5.3, 6.8], "x": [1, 2, 3, 4], "g": ["a", "b", "a", "b"]}
    >>> Regression("y ~ x + (1 | g)", data).names
    ('Intercept', 'x', 'sigma', 'sd(Intercept|g)', 'Intercept|g[a]', 'Intercept|g[b]')
    """

    formula: str
    _specification: Specification
    _table: Table  # all the columns that it was given, since averages may be by any of them
    _formulas: dict[str, str]  # of the parameters that have one

    def __init__(
        self,
        formula: str,
        data: Any,
        *,
        family: str | Family = "gaussian",
        priors: Mapping[str, Any] | None = None,
        weights: Any = None,
        trials: Any = None,
        noise_scale: Any = None,
        censored: Any = None,
        parameters: Mapping[str, str] | None = None,
    ) -> None:
        require_formulaic()
        formulas = check_formulas(parameters)
        law = family_of(family, noise_scale, censored is not None, formulas)
        table = Table("data", data, is_fitted=True)
        given = {"weights": weights, "trials": trials, "noise_scale": noise_scale, "censored": censored}
        given = {name: value for name, value in given.items() if value is not None}
        reserved = [value for value in given.values() if isinstance(value, str)]
        syntax = parse(formula, table, reserved)
        reader = OutcomeReader(Factor(syntax.outcome), law)
        syntaxes = [syntax, *(parameter_syntax(name, formulas[name], syntax, table, reserved) for name in law.modelled)]
        sides = RightHandSides(syntaxes, law)
        y = reader.fit(table)
        outcome = Outcome(reader.name, reader.levels)
        if outcome.levels and trials is not None:
            raise ValueError(f"trials was given, but {outcome.name} holds labels; it must then count successes.")
        response = checked_response(law, table.rows, y, outcome, **per_row(given, table))
        rows, matrices = sides.fit(table, response)
        layout = Layout(law, rows)
        if not layout.dim:
            raise bad_formula(formula, "it leaves nothing to estimate")

        columns = sides.columns
        variables = variables_of(layout, columns, outcome, sides.labels)
        defaults = default_priors(layout, sides, matrices)
        if isinstance(law, UsersFamily):
            names = names_of(variables, layout.dim)
            chosen = with_users_priors(layout, names, variables, sides.named_terms, defaults, priors)
            defaults = in_units_of_priors(layout, names, defaults, chosen)
        slopes = [at for at in range(layout.coefficients.stop) if columns[at % len(columns)] != "Intercept"]
        centres_slopes = defaults.effect_centring or defaults.centring.keys() & slopes
        options = {name: None if np.ndim(value) else value for name, value in given.items()}
        super().__init__(
            layout,
            outcome,
            variables,
            sides.named_terms,
            defaults,
            priors,
            formula=formula,
            family=family,
            variables=variables,
            older_files_refusal=_OLDER_DEFAULTS if centres_slopes and not law.is_traced else None,
            _specification=Specification(Layout(law, rows.take([])), reader, sides, options),
            _table=table,
            _formulas={name: formulas[name].partition("~")[2].strip() for name in law.modelled},
        )

    def __repr__(self) -> str:
        return f"Regression({self.formula!r}, family={self.family!r}, rows={len(self._model.data)}, dim={self.dim})"

    def __str__(self) -> str:
        model = self._model
        sides = self._specification.sides
        lines = [f"Regression: {self.formula}"]
        lines += [f"            {model.family.scale_of(name)} ~ {text}" for name, text in self._formulas.items()]
        lines.append(f"Family: {self.family}, on {len(model.data):,} rows")
        if self.levels and model.family.has_cutpoints:
            lines.append(f"Levels of {self.outcome}: {' < '.join(map(str, self.levels))}")
        elif self.levels and model.family.has_levels:
            lines.append(f"Levels of {self.outcome}: {self.levels[0]} (the reference), {_listed(self.levels[1:])}")
        elif self.caption:
            lines.append(self.caption)
        if model.data.response.censored is not None:
            counts = [np.count_nonzero(model.data.response.censored == side) for side in (LEFT, RIGHT)]
            lines.append("Censored: {:,} rows on the left, and {:,} on the right".format(*counts))
        if smooths := sides.smooths:
            lines.append(f"Smooths: {_listed(f'{sides.prefixes[number]}{smooth}' for number, smooth in smooths)}")
        if groups := sides.groups:
            sizes = [f"{group.name} ({len(group.combinations):,} levels)" for _, group in groups]
            lines.append(f"Groups: {_listed(dict.fromkeys(sizes))}")
        count = model.population
        shown = [at for at in range(count) if at < _MOST_PRINTED or at >= model.coefficients.stop]
        width = max(len(model.names[at]) for at in shown)
        lines += ["Priors:", *(f"  {model.names[at]:{width}}  {prior_text(model, at)}" for at in shown)]
        if len(shown) < count:
            lines.append(f"  and those of {count - len(shown):,} more coefficients")
        return "\n".join(lines)

    def predict(
        self, fit: Any, new_data: Any = None, *, link: bool = False, groups: bool = True, rng: Seed = 0
    ) -> Array:
        """The mean response under each draw. For successes out of trials, it is the chance of one.

        Parameters
        ----------
        fit : Fit or (..., dim) array
        new_data : table, optional
            The default is the fitted rows.
        link : bool
            Return the outcome's linear predictor instead.
        groups : bool
            With False, all varying effects are zero, and `new_data` needs no columns for them. Smooths stay.
        rng : seed or numpy.random.Generator
            For the effects of levels that the fit never saw. Each draw makes one for each such level.

        Returns
        -------
        (chain, draw, row) array
            For "ordinal" and "categorical", a last axis holds the probability of each of `levels`.
        """
        check_switch("groups", groups, "True for each row's own effects, or False for none")
        data = self._data(new_data, checks.generator(rng), {}, groups=groups)
        return self._predict(fit, data, link)

    def simulate(
        self, fit: Any = None, new_data: Any = None, *, rng: Seed = None, trials: Any = None, noise_scale: Any = None
    ) -> Array:
        """New outcomes, (chain, draw, row): one for each draw, or without a fit for each of 1,000 from the prior.

        An outcome that is text is given as its position in `levels`. New rows take `trials` and `noise_scale` from the
        same column as the fitted ones, unless they are passed here. No new outcome is censored.
        """
        generator = checks.generator(rng)
        data = self._data(new_data, generator, {"trials": trials, "noise_scale": noise_scale})
        return self._simulate(fit, data, generator)

    def log_likelihood(
        self,
        fit: Any,
        new_data: Any = None,
        *,
        rng: Seed = 0,
        weights: Any = None,
        trials: Any = None,
        noise_scale: Any = None,
        censored: Any = None,
    ) -> Array:
        """Each row's normalised log likelihood times its weight, (chain, draw, row). `new_data` needs the outcome.

        The other arguments are as for `predict` and `simulate`.
        """
        options = {"weights": weights, "trials": trials, "noise_scale": noise_scale, "censored": censored}
        data = self._data(new_data, checks.generator(rng), options, outcomes=True)
        return self._log_likelihood(fit, data)

    def _data(
        self,
        new_data: Any,
        rng: np.random.Generator,
        options: dict[str, Any],
        *,
        groups: bool = True,
        outcomes: bool = False,
    ) -> Data:
        """The rows of `new_data`, with the per-row `options` that the caller needs."""
        if new_data is not None:
            table = Table("new_data", new_data)
            return self._specification.rows(table, rng, options, groups=None if groups else (), outcomes=outcomes)
        if given := [name for name, value in options.items() if value is not None]:
            raise ValueError(f"{given[0]} was given without new_data; pass the rows that it is for.")
        data = self._model.data
        return data if groups else replace(data, groupings=data.curves)

    @cached_property
    def _columns(self) -> dict[str, Column]:
        return columns_of(self._specification.sides, self._table)

    @cached_property
    def description(self) -> dict[str, Any]:
        return described(self.formula, self.family, self._specification, self._table)


def _listed(items: Any) -> str:
    return ", ".join(map(str, items))
