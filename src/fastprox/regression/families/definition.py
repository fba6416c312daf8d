"""A family as a few NumPy functions. Users write theirs so, and so are most of ours written."""

import inspect
import keyword
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastprox._tracing.namespace import rebound
from fastprox._validation import checks
from fastprox._validation.checks import Array
from fastprox.regression.families import special
from fastprox.regression.families.response import LEFT, RIGHT, UNCENSORED, Response
from fastprox.regression.families.supports import Support
from fastprox.regression.priors import Law, check_law

Function = Callable[..., Any]
BUILT_IN: dict[str, "BuiltIn"] = {}
# The function that gives a row's log likelihood, by how the row is censored.
FUNCTION_FOR = {UNCENSORED: "log_probability", LEFT: "log_cdf", RIGHT: "log_survival"}


class Parameter(NamedTuple):
    """A family's further quantity. `prior` gives its default for some outcomes."""

    prior: Callable[[Response], Law]
    lower: float = 0.0
    upper: float = np.inf

    def from_line(self, predictor: Any) -> Any:
        """Its value where its own formula gives this."""
        if self.lower == -np.inf:
            return predictor
        if self.upper == np.inf:
            return self.lower + special.exp(predictor)
        return self.lower + (self.upper - self.lower) * special.expit(predictor)

    def typical(self, response: Response) -> tuple[float, float]:
        """The centre and the spread that its prior suggests for that formula."""
        centre, spread = self.prior(response).bulk
        if self.lower == -np.inf:
            return centre, spread
        excess = centre - self.lower if centre > self.lower else spread
        room = self.upper - self.lower - excess
        return float(np.log(excess / room if room < np.inf else excess)), 1.0

    def scale(self, name: str) -> str:
        """What its formula is for, in words."""
        if self.lower == -np.inf:
            return name
        excess = name if self.lower == 0 else f"{name} {'-' if self.lower > 0 else '+'} {abs(self.lower):g}"
        span = self.upper - self.lower
        if span in (1, np.inf):
            return f"{'logit' if span == 1 else 'log'}({excess})"
        return f"logit({excess if self.lower == 0 else f'({excess})'} / {span:g})"


@dataclass(frozen=True)
class Fixed:
    """A prior that does not depend on the outcomes."""

    law: Law

    def __call__(self, response: Response) -> Law:
        return self.law


class Family:
    """Your own law of a regression's outcome, to pass as `family` to `Regression` or `GLM`.

    The functions are plain NumPy, as for `Potential`, and work row by row: y, the linear predictor eta and each
    parameter are numbers or arrays of one length. Derivatives come from their trace. Nothing tells the units of eta,
    so the model needs priors for its coefficients, and without an intercept for its sds too.

    Parameters
    ----------
    log_probability : callable
        `log_probability(y, eta, **parameters)`. It must be normalised, since LOO compares its values.
    parameters : dict, optional
        From the name of each further quantity to its prior, a frozen `scipy.stats` law. The prior's support is the
        quantity's own.
    mean : callable, optional
        `mean(eta, **parameters)`, the outcome's expectation, for `predict`.
    draw : callable, optional
        `draw(rng, eta, **parameters)`, an outcome for each entry of eta, for `simulate`.
    log_cdf, log_survival : callable, optional
        Like `log_probability`: the logs of the chances of at most y and of more than y, for rows that are censored on
        the left and on the right.
    support : (lower, upper) or callable, optional
        The least and greatest outcome, or a function of y that is True for the possible ones. Others are refused.

    Examples
    --------
    >>> from scipy import stats
    >>> def laplace(y, eta, scale):
    ...     return -abs(y - eta) / scale - np.log(2 * scale)
    >>> Family(laplace, parameters={"scale": stats.expon(0, 10)}, mean=lambda eta, scale: eta)
    Family(laplace, parameters=['scale'])
    """

    # The rest of the package reads these, and only `BuiltIn` sets the last four.
    _name: str
    _functions: dict[str, Function]
    _parameters: Mapping[str, Parameter]
    _support: Any
    _dispersion_power: float = 0
    _options: Mapping[str, str] = {}
    _is_log_concave = False
    _has_outliers = True

    def __init__(
        self,
        log_probability: Function,
        *,
        parameters: Mapping[str, Any] | None = None,
        mean: Function | None = None,
        draw: Function | None = None,
        log_cdf: Function | None = None,
        log_survival: Function | None = None,
        support: tuple[float | None, float | None] | Function | None = None,
    ) -> None:
        self._parameters = _checked_parameters({} if parameters is None else parameters)
        optional = {"mean": mean, "draw": draw, "log_cdf": log_cdf, "log_survival": log_survival}
        self._functions = {"log_probability": log_probability}
        self._functions |= {name: function for name, function in optional.items() if function is not None}
        for name, function in self._functions.items():
            _check_signature(name, function, list(self._parameters))
        self._name = getattr(log_probability, "__name__", type(log_probability).__name__)
        self._support = _checked_support(support)

    def __repr__(self) -> str:
        return f"Family({self._name}{f', parameters={list(self._parameters)}' if self._parameters else ''})"

    def _traceable(self, name: str) -> Function:
        return rebound(self._functions[name])

    def _call(self, name: str, *arguments: Any, **parameters: Any) -> Array:
        """One of the functions, on arrays that broadcast. Since it works row by row, it is given them flat."""
        if name not in self._functions:
            link = "or ask for kind='link' in a fit's predict, or link=True in a model's"
            use = f"to predict, {link}" if name == "mean" else "to simulate"
            raise ValueError(f"{self!r} has no {name}; give Family {name}={_call_of(name, self._parameters)} {use}.")
        shape = np.broadcast_shapes(*map(np.shape, [*arguments, *parameters.values()]))

        def flat(value: Any) -> Any:
            return value if isinstance(value, np.random.Generator) else np.broadcast_to(value, shape).flatten()

        keywords = {key: flat(value) for key, value in parameters.items()}
        values = np.asarray(self._functions[name](*map(flat, arguments), **keywords), float)
        if values.shape != (np.prod(shape),):
            raise ValueError(
                f"The family's {name} returned shape {values.shape} for {np.prod(shape)} rows; return one number for "
                "each entry of eta."
            )
        return values.reshape(shape)

    def _log_likelihood(self, response: Response, eta: Array, parameters: Mapping[str, Any]) -> Array:
        """(..., rows), for eta of that shape and parameters that broadcast with it."""
        if response.censored is None:
            return self._call("log_probability", response.y, eta, **parameters)
        logs = np.empty(eta.shape)
        for side in np.unique(response.censored).tolist():
            rows = response.censored == side
            own = {
                name: each[..., rows] if np.shape(each)[-1:] == rows.shape else each
                for name, each in parameters.items()
            }
            logs[..., rows] = self._call(FUNCTION_FOR[side], response.y[rows], eta[..., rows], **own)
        return logs


class BuiltIn(Family):
    """A family of ours, which knows what its outcomes suggest, and so has default priors.

    Parameters
    ----------
    dispersion_power : float
        The power of its first parameter that is the noise's variance.
    options : dict
        From each per-row option that it takes to the keyword under which its functions get it. If that is a parameter,
        the option makes it known.
    is_log_concave : bool
        In eta, for any parameters and with any censoring. Given its scales, the posterior then has one mode.
    has_outliers : bool
        Its tails are so heavy that it can give up on a row.
    tail_logit : callable, optional
        The logit of the chance of at most y, which stands for both tails.
    """

    def __init__(
        self,
        name: str,
        log_probability: Function,
        *,
        support: Support,
        parameters: Mapping[str, Parameter] = {},
        dispersion_power: float = 0,
        options: Mapping[str, str] = {},
        is_log_concave: bool = False,
        has_outliers: bool = False,
        tail_logit: Function | None = None,
        **functions: Function,
    ) -> None:
        self._name = name
        self._functions = {"log_probability": log_probability, **functions}
        if tail_logit is not None:
            self._functions["log_cdf"] = lambda y, eta, **rest: special.log_expit(tail_logit(y, eta, **rest))
            self._functions["log_survival"] = lambda y, eta, **rest: special.log_expit(-tail_logit(y, eta, **rest))
        self._parameters = parameters
        self._support = support
        self._dispersion_power = dispersion_power
        self._options = options
        self._is_log_concave = is_log_concave
        self._has_outliers = has_outliers
        BUILT_IN[name] = self

    def __repr__(self) -> str:
        return repr(self._name)

    def __reduce__(self) -> tuple[Any, ...]:
        return _built_in, (self._name,)

    def _traceable(self, name: str) -> Function:
        return self._functions[name]

    def _call(self, name: str, *arguments: Any, **parameters: Any) -> Array:
        with np.errstate(divide="ignore"):
            return self._functions[name](*arguments, **parameters)


def _built_in(name: str) -> BuiltIn:
    return BUILT_IN[name]


def _leading(function: str) -> list[str]:
    return {"mean": ["eta"], "draw": ["rng", "eta"]}.get(function, ["y", "eta"])


def _call_of(function: str, parameters: Any) -> str:
    return f"lambda {', '.join([*_leading(function), *parameters])}: ..."


def _check_signature(name: str, function: Any, parameters: list[str]) -> None:
    if not callable(function):
        raise TypeError(f"{name} is {function!r:.60}; pass a function, as in {_call_of(name, parameters)}")
    if isinstance(function, np.ufunc) and not parameters and function.nin == len(_leading(name)):
        return
    try:
        inspect.signature(function).bind(*_leading(name), **dict.fromkeys(parameters))
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"{name} is called as {name}({', '.join([*_leading(name), *parameters])}), which fails: {error}. Give it "
            "those arguments, and give each further quantity a prior in parameters."
        ) from None


def _checked_parameters(given: Any) -> dict[str, Parameter]:
    if not isinstance(given, Mapping):
        raise TypeError(f"parameters is {given!r:.60}; pass a dict from each name to its prior, a scipy.stats law.")
    parameters = {}
    for name, prior in given.items():
        if not isinstance(name, str) or not name.isidentifier() or keyword.iskeyword(name):
            raise ValueError(f"parameters has the key {name!r:.40}; pass the names of log_probability's arguments.")
        if prior is None:
            raise ValueError(
                f"parameters[{name!r}] is None, but a prior must tell that quantity's range; pass a frozen scipy.stats "
                "law, such as expon(0, 10) or norm(0, 10)."
            )
        try:
            law = check_law(name, prior)
        except ValueError as error:
            message = str(error).replace("priors[", "parameters[").replace("None for a flat prior, or ", "")
            raise ValueError(message) from None
        assert law is not None
        parameters[name] = Parameter(Fixed(law), law.lower, law.upper)
    return parameters


def _checked_support(support: Any) -> Any:
    if support is None or callable(support):
        return support
    if np.shape(support) == (2,):
        lower = -np.inf if support[0] is None else checks.number("support[0]", support[0])
        upper = np.inf if support[1] is None else checks.number("support[1]", support[1])
        if lower < upper:
            return lower, upper
    raise ValueError(
        f"support is {support!r:.60}; pass the least and the greatest outcome, as in (0, np.inf), or a function such "
        "as lambda y: y > 0."
    )
