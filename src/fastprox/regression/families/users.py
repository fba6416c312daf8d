"""A user's own family, of which nothing is known but its functions. They are checked before anything is fitted."""

from copy import copy
from typing import Any

import numpy as np

from fastprox._tracing.errors import UntraceableError, for_library
from fastprox._tracing.trace import checked_program
from fastprox._validation import checks
from fastprox._validation.checks import Array
from fastprox.regression.families.definition import FUNCTION_FOR
from fastprox.regression.families.family import Likelihood
from fastprox.regression.families.response import UNCENSORED, Response
from fastprox.regression.families.supports import Support
from fastprox.regression.families.traced import TracedFamily, pieces

_CHECKED_ROWS = 5  # of each kind are traced and compared, which shows any row that reads another
_AGREEMENT = 1e-9  # NumPy may round an entry differently in a longer array, but by far less than this share
# A parameter is tried at these distances from its prior's centre, in its log or the like, before a row is refused.
_TRIED = (0, -3, 3, -10, 10)


class UsersFamily(TracedFamily):
    def __getstate__(self) -> dict[str, Any]:
        """Another process needs only the traced programs, and could not load a lambda or a notebook's function."""
        definition = copy(self.definition)
        definition._functions = {}
        definition._support = None
        return vars(self) | {"definition": definition}

    @property
    def label(self) -> str:
        return repr(self.definition)

    def typical(self, response: Response) -> tuple[float, float]:
        return Support().typical(response)

    def first_spread(self, likelihood: Likelihood) -> float:
        return float(np.std(likelihood.b) or 1)

    def face_value(self, response: Response) -> None:
        return None

    def guess(self, response: Response) -> tuple[Array, Array]:
        """The common link under which the outcomes are likeliest."""
        candidates = _candidates(response.y)
        counts = response.weights > 0
        totals = np.array(
            [np.sum(self._logs(response, eta, 0)[counts] * response.weights[counts]) for eta in candidates]
        )
        eta = candidates[np.where(np.isfinite(totals), totals, -np.inf).argmax()]
        return eta, np.full(len(eta), 1 / (np.var(eta) or 1))

    def _parameters_at(self, response: Response, distances: Any) -> dict[str, Any]:
        """Each at its distance from its prior's centre, in its log or the like."""
        keywords = {}
        for (name, parameter), distance in zip(self.definition._parameters.items(), distances, strict=True):
            centre, spread = parameter.typical(response)
            keywords[name] = parameter.from_line(centre + distance * spread)
        return keywords

    def _logs(self, response: Response, eta: Array, distance: float) -> Array:
        """Each row's log likelihood, with all parameters at this distance."""
        keywords = self._parameters_at(response, np.full((len(self.definition._parameters), 1), distance))
        with np.errstate(all="ignore"):
            return self.definition._log_likelihood(response, eta, keywords)

    def check(self, response: Response, name: str = "y") -> None:
        y = response.y
        support = self.definition._support
        if callable(support):
            is_possible = np.asarray(support(y))
            if is_possible.shape != y.shape or is_possible.dtype != bool:
                raise ValueError("The family's support must return True or False for each y, as lambda y: y > 0 does.")
            cure = "the family's support excludes it. Drop or correct the row"
            checks.require(name, y, is_possible, cure, item="row")
        elif support is not None:
            cure = f"the family's support is from {support[0]:g} to {support[1]:g}. Drop or correct the row"
            checks.require(name, y, (support[0] <= y) & (y <= support[1]), cure, item="row")

    def check_functions(self, response: Response) -> None:
        """Refuse functions that have no trace or that mix rows, and outcomes that they give no chance."""
        for rows in pieces(response, np.arange(len(response.y))):
            some = response.take(rows[np.linspace(0, len(rows) - 1, min(len(rows), _CHECKED_ROWS)).astype(np.intp)])
            function = FUNCTION_FOR[UNCENSORED if some.censored is None else int(some.censored[0])]
            self._check_row_by_row(function, some, len(response.y))
            self._check_trace(function, some)
        is_possible = response.weights == 0
        for distance in _TRIED:
            for eta in _candidates(response.y):
                if is_possible.all():
                    return
                is_possible = is_possible | np.isfinite(self._logs(response, eta, distance))
        cure = "the family's log likelihood is not finite there. Drop or correct the row, or correct the family"
        checks.require("The outcome", response.y, is_possible, cure, item="row")

    def _check_row_by_row(self, function: str, some: Response, count: int) -> None:
        cure = "Each row's value may depend only on that row's y, eta and parameters, and on no other array of data."
        eta = np.linspace(0.25, 0.75, len(some.y))
        try:
            together = self._logs(some, eta, 0)
            apart = [self._logs(some.take([row]), eta[[row]], 0)[0] for row in range(len(eta))]
        except ValueError as error:
            if f"({count},)" not in str(error):
                raise
            raise ValueError(f"The family's {function} fails on some of the rows alone: {error}. {cure}") from error
        if not np.allclose(together, apart, _AGREEMENT, _AGREEMENT, equal_nan=True):
            raise ValueError(f"The family's {function} changes with the rows that come with a row. {cure}")

    def _check_trace(self, function: str, some: Response) -> None:
        count = len(some.y)
        guess = self.guess(some)[0]

        def total(x: Any) -> Any:
            keywords = self._parameters_at(some, x[count:])
            return -self.definition._traceable(function)(some.y, guess + x[:count], **keywords).sum()

        def at(x: Array) -> float:
            return -self.definition._log_likelihood(some, guess + x[:count], self._parameters_at(some, x[count:])).sum()

        try:
            checked_program(total, (count + len(self.definition._parameters),), at)
        except UntraceableError as error:
            raise TypeError(
                f"The family's {function} cannot be traced. {_in_a_familys_terms(error)}"
            ) from error.__cause__


def _candidates(y: Array) -> list[Array]:
    """Linear predictors that suit these outcomes under the common links."""
    with np.errstate(all="ignore"):
        links = [0 * y, y, np.log(y), -np.log(y), np.log(y + 0.5), np.log(y / (1 - y)), 1 / y]
    return [eta for eta in links if np.isfinite(eta).all()]


def _in_a_familys_terms(error: Exception) -> str:
    message = for_library(error).replace("depends on x", "depends on eta or a parameter").replace("like=x", "like=eta")
    return message.replace("; for a support, use Composite(target, lower=..., upper=...)", "")
