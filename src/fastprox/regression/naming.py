"""The names of a regression's quantities, and their priors in words."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastprox._validation.variables import Axis, Variable
from fastprox.regression.model import Layout, Model, Outcome
from fastprox.regression.priors import Addition, Priors

_MOST_ADDED = 3  # where a prior applies to a sum, this many of the added terms are printed
_PARAMETERS = ("sigma", "nu", "shape", "precision", "zero", "cutpoint")  # those of the built-in families
_MOST_FEATURED = 6  # of a family's parameters, since there may be dozens of cutpoints


class GroupLabels(NamedTuple):
    name: str
    columns: Sequence[str]
    levels: Sequence[str]
    ids: Sequence[Any]  # the levels in the data's own type
    is_curve: bool = False  # its one column is the curve's whole name, and its levels are knots


def variables_of(
    layout: Layout, columns: Sequence[str], outcome: Outcome, groups: Sequence[GroupLabels]
) -> tuple[Variable, ...]:
    """The model's named variables. Where each level of the outcome has a predictor, the names include the level."""
    levels = outcome.levels or ()
    family = layout.family
    width = len(columns)
    by_level = family.has_predictor_per_level
    if by_level:
        axis = Axis.of(f"{outcome.name} level", levels[1:], list(map(str, levels[1:])))
        variables = [Variable(name, at, (axis,), width) for at, name in enumerate(columns)]
    else:
        variables = [Variable(name, at) for at, name in enumerate(columns)]
    start = layout.parameters.start
    stop = layout.parameters.stop
    if family.has_cutpoints:
        variables.append(Variable("cutpoint", start, (Axis("boundary", tuple(range(stop - start))),)))
    else:
        variables += [Variable(name, at) for at, name in enumerate(family.parameter_names(layout.data.response), start)]
    effects = []
    for block, (group, terms, labels, ids, is_curve) in zip(layout.blocks, groups, strict=True):
        terms = [f"{term}[{level}]" for level in levels[1:] for term in terms] if by_level else terms
        bar = "" if is_curve else f"|{group}"
        scales = [f"sd({term}{bar})" for term in terms]
        scales += [f"cor({terms[a]},{terms[b]}|{group})" for a, b in block.pairs]
        variables += [Variable(name, at) for at, name in enumerate(scales, block.scales.start)]
        axis = Axis.of(group, ids, labels)
        for at, term in enumerate(terms, block.effects.start):
            effects.append(Variable(f"{term}{bar}", at, (axis,), block.q, True))
    return (*variables, *effects)


def names_of(variables: Sequence[Variable], dim: int) -> tuple[str, ...]:
    names = [""] * dim
    for variable in variables:
        names[variable.places] = variable.names
    if len(set(names)) < dim:
        repeated = Counter(names).most_common(1)[0][0]
        raise ValueError(f"The model has two quantities called {repeated!r}; rename the column, or state it once.")
    return tuple(names)


def featured(names: Sequence[str], variables: Sequence[Variable], parameters: Sequence[str]) -> list[int]:
    """The places of the sds, and then of a few of the family's parameters. An older file has only their names."""
    population = names[: next((each.start for each in variables if each.is_effect), None)]
    known = {*_PARAMETERS, *parameters}
    sds = [at for at, name in enumerate(population) if name.startswith("sd(")]
    stems = [name.removesuffix("~Intercept").partition("[")[0] for name in population]
    return sds + [at for at, stem in enumerate(stems) if stem in known][:_MOST_FEATURED]


def prior_text(model: Model, at: int) -> str:
    """The prior of one of the population's quantities, with what it applies to if that is not the quantity itself."""
    priors = model.priors
    law = priors.laws[at]
    if law is None:
        return _correlation_text(model, at) or "flat"
    if at in priors.effect_centring:
        effects = {place: model.names[place][len("sd(") :].rpartition("|")[0] for place in range(model.population)}
        return f"{law}, for the sd of {_sum_text(effects, at, priors.effect_centring[at])}"
    is_intercept = at < model.coefficients.stop and model.names[at].rpartition("~")[2].partition("[")[0] == "Intercept"
    if at in priors.centring and (is_intercept or at >= model.coefficients.stop):
        return f"{law}, at centred predictors"
    if at in priors.centring:
        return f"{law}, for {_sum_text(dict(enumerate(model.names[: model.population])), at, priors.centring[at])}"
    least, most = (ends[at] for ends in model.supports)
    cuts = [f"{end:g}" if end else "zero" for end in (least, most) if law.lower < end < law.upper]
    return f"{law}, cut at {' and '.join(cuts)}" if cuts else str(law)


def _correlation_text(model: Model, at: int) -> str | None:
    for block in model.blocks:
        if at in block.correlations:
            pair = block.pairs[block.correlations.index(at)]
            is_centred = any(block.sds[a] in model.priors.effect_centring for a in pair)
            law = f"LKJ({model.priors.correlation_shape:g})"
            return f"{law}, for the sums above" if is_centred else law
    return None


def _sum_text(names: Mapping[int, str], at: int, addition: Addition) -> str:
    pairs = zip(addition.places[:_MOST_ADDED].tolist(), addition.factors, strict=False)
    terms = [f"{'-' if factor < 0 else '+'} {abs(factor):.6g} {names[place]}" for place, factor in pairs]
    rest = len(addition.places) - len(terms)
    return " ".join([names[at], *terms, *([f"and {rest} more"] if rest else [])])


def with_default_parameters(layout: Layout, coefficients: Priors) -> Priors:
    """The priors so far, and the family's own for its parameters. Like an intercept's, a cutpoint's is centred."""
    places = range(layout.parameters.start, layout.parameters.stop)
    data = layout.data
    if not places:
        return coefficients
    centring = dict(coefficients.centring)
    means = data.response.average(data.design.array) if layout.family.has_cutpoints else np.empty(0)
    if means.any():
        centring |= dict.fromkeys(places, Addition(np.arange(len(means)), -means))
    return Priors((*coefficients.laws, *layout.family.parameter_priors(data.response)), centring)
