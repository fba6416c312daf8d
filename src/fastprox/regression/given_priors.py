"""The priors that a user gives: for a quantity, a term or a class."""

import difflib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastprox._validation import checks
from fastprox._validation.variables import Variable
from fastprox.regression.inputs import listed
from fastprox.regression.model import Layout, unit_triangular_inverse
from fastprox.regression.priors import Law, Priors, check_law

# Under a smaller shape, LKJ's law has mass at correlations that float64 cannot tell from one.
_LEAST_CORRELATION_SHAPE = 0.4


class Terms(NamedTuple):
    """The names of the coefficients' variables: those of each term, and those of the class "slopes"."""

    columns: Mapping[str, Sequence[str]]
    slopes: Sequence[str]


class _Key(NamedTuple):
    """The entries of x that a key stands for. Of two keys that share an entry, the one of higher rank wins."""

    rank: int
    places: Sequence[int]


_CORRELATIONS = _Key(0, ())  # it comes first, since it changes the defaults of the sds


def with_users_priors(
    layout: Layout, names: Sequence[str], variables: Sequence[Variable], terms: Terms, defaults: Priors, given: Any
) -> Priors:
    """Replace defaults by the `given` laws, which are never centred."""
    if given is None:
        return defaults
    if not isinstance(given, Mapping):
        raise TypeError(f"priors is a {type(given).__name__}; pass a dict from names to scipy.stats laws.")
    keys = _keys(layout, names, variables, terms)
    found = {key: keys[_spelled(key, keys)] for key in given}
    laws = list(defaults.laws)
    centring = dict(defaults.centring)
    effect_centring = dict(defaults.effect_centring)
    shape = defaults.correlation_shape
    for key in sorted(given, key=lambda key: found[key].rank):
        if found[key] is _CORRELATIONS:
            shape = _correlation_shape(given[key])
            laws = _at_reported_sds(layout, defaults)
            effect_centring = {}
            continue
        law = check_law(key, given[key])
        for at in found[key].places:
            laws[at] = law
            centring.pop(at, None)
            effect_centring.pop(at, None)
    return Priors(tuple(laws), centring, effect_centring, shape)


def _keys(layout: Layout, names: Sequence[str], variables: Sequence[Variable], terms: Terms) -> dict[str, _Key]:
    """Every key that this model takes. A quantity hides a class of the same name, and a class hides a term."""
    population = range(layout.population)
    columns = {each.name: population[each.places] for each in variables if each.start < layout.coefficients.stop}

    def of(some: Sequence[str]) -> list[int]:
        return [at for name in some for at in columns[name]]

    keys = {
        "coefficients": _Key(1, range(layout.coefficients.stop)),
        "slopes": _Key(2, of(terms.slopes)),
        "sd": _Key(1, layout.sds),
        "cor": _CORRELATIONS,
        "cutpoints": _Key(1, population[layout.parameters] if layout.family.has_cutpoints else ()),
    }
    for column, places in columns.items():  # it has several where each level of the outcome has a predictor
        keys.setdefault(column, _Key(4, places))
    for term, own in terms.columns.items():
        keys.setdefault(term, _Key(3, of(own)))
    return keys | {names[at]: _Key(5, [at]) for at in (*range(layout.parameters.stop), *layout.sds)}


def _spelled(key: Any, keys: Mapping[str, _Key]) -> str:
    """The key as the model spells it. A user may write it as in the formula, with backticks or other spacing."""
    if key in keys:
        return key
    text = str(key).replace("`", "")
    if text in keys and isinstance(key, str):
        return text
    alike = [each for each in keys if "(" in each and each.replace(" ", "") == text.replace(" ", "")]
    if len(alike) == 1:
        return alike[0]
    if text.startswith("cor("):
        raise ValueError(
            f"priors has the key {key!r}, but correlations share one LKJ prior; pass its shape, as in {{'cor': 2}}."
        )
    if own := [each for each in keys if each.startswith(f"{text}~")]:
        raise ValueError(
            f"priors has the key {key!r}, but that has a formula in parameters; give priors to the formula's "
            f"coefficients, such as {own[0]!r}."
        )
    near = _near_misses(text, list(keys))
    guess = f" Did you mean {' or '.join(map(repr, near))}?" if near else ""
    raise ValueError(
        f"priors has the key {key!r}, which is no quantity, term or class of this model; use {listed(keys)}.{guess}"
    )


def _near_misses(text: str, keys: Sequence[str]) -> list[str]:
    """Keys that differ by a slip, by case or by the order of a product's factors, or else that wrap the text."""
    by_form = {":".join(sorted(key.lower().split(":"))): key for key in keys}
    form = ":".join(sorted(text.lower().split(":")))
    if form in by_form:
        return [by_form[form]]
    wrapping = [key for key in keys if f"({text})" in key or f"({text}," in key or f"({text}|" in key]
    return wrapping[:3] or [by_form[each] for each in difflib.get_close_matches(form, by_form, cutoff=0.7)]


def _correlation_shape(given: Any) -> float:
    cure = "1 is uniform over all correlation matrices, and 2 leans towards zero"
    if given is None or hasattr(given, "dist"):
        found = "None" if given is None else "a law"
        raise ValueError(f"priors['cor'] is {found}; pass a number, the shape of the LKJ prior: {cure}.")
    shape = checks.positive("priors['cor']", given)
    if shape < _LEAST_CORRELATION_SHAPE:
        raise ValueError(
            f"priors['cor'] is {shape:g}, which puts mass on correlations that round to 1 or -1; pass at least "
            f"{_LEAST_CORRELATION_SHAPE}: {cure}."
        )
    return shape


def _at_reported_sds(layout: Layout, defaults: Priors) -> list[Law | None]:
    """The defaults, with those that are for sds at centred columns widened to suit the reported sds."""
    laws = list(defaults.laws)
    for block in layout.blocks:
        back = unit_triangular_inverse(defaults.effect_shift(block.sds))
        widths = np.linalg.norm(back * defaults.bulk[1][block.sds], axis=1)
        for at, width in zip(block.sds, widths.tolist(), strict=True):
            if (law := laws[at]) is not None:
                laws[at] = law._replace(scale=width)
    return laws
