"""From a user's `family` and what comes with it to the class that serves them."""

from collections.abc import Collection
from typing import Any

from fastprox.regression.families import parametric
from fastprox.regression.families.definition import BUILT_IN, Family
from fastprox.regression.families.family import BaseFamily, KnownNoise, Logistic, Poisson, Probit
from fastprox.regression.families.traced import TracedFamily
from fastprox.regression.families.users import UsersFamily

# The families whose links are written by hand.
FAMILIES: dict[str, BaseFamily] = {
    "logistic": Logistic(),
    "probit": Probit(),
    "poisson": Poisson(),
    "gaussian": parametric.UnknownNoise(),
    "negative_binomial": parametric.NegativeBinomial(),
    "gamma": parametric.Gamma(),
    "ordinal": parametric.Ordinal(),
    "categorical": parametric.Categorical(),
}
_SYNONYMS = {"binomial": "logistic", "bernoulli": "logistic"}


def family_of(given: Any, noise_scale: Any, is_censored: bool = False, modelled: Collection[Any] = ()) -> BaseFamily:
    """A link that is written by hand serves wherever it can. `modelled` names the parameters that have formulas."""
    if isinstance(given, Family):
        return UsersFamily(given, _in_order(modelled, given._parameters, repr(given)))
    if callable(given):
        raise TypeError(f"family is {given!r:.60}; pass a name, or for a log probability of your own Family(function).")
    names = [*FAMILIES, *_SYNONYMS, *(name for name in BUILT_IN if name not in FAMILIES)]
    if not isinstance(given, str) or given not in names:
        raise ValueError(f"family is {given!r:.40}; pass one of {', '.join(map(repr, names))}, or a Family.")
    name = _SYNONYMS.get(given, given)
    definition = BUILT_IN.get(name)
    modelled = _in_order(modelled, definition._parameters if definition else (), repr(given))
    if definition is None or (name in FAMILIES and not is_censored and not modelled):
        return KnownNoise() if name == "gaussian" and noise_scale is not None else FAMILIES[name]
    return TracedFamily(definition, modelled, noise_scale is not None)


def _in_order(modelled: Collection[Any], parameters: Collection[str], family: str) -> tuple[str, ...]:
    for name in modelled:
        if name not in parameters:
            cure = f"use {' or '.join(map(repr, parameters))}" if parameters else "leave parameters out"
            raise ValueError(
                f"parameters has the key {name!r:.40}, but family={family} has no such quantity that can have a "
                f"formula; {cure}."
            )
    return tuple(name for name in parameters if name in modelled)
