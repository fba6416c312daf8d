"""A family whose likelihood and derivatives come from the trace of its definition."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from fastprox._tracing._instructions import Op
from fastprox._tracing.array import GRAPH, Traced, traced
from fastprox._tracing.errors import UntraceableError
from fastprox._tracing.gradient import gradient
from fastprox._tracing.graph import Node, Slots
from fastprox._tracing.program import Program
from fastprox._tracing.trace import tracing
from fastprox._validation.checks import Array
from fastprox.regression.families.definition import FUNCTION_FOR, Family
from fastprox.regression.families.family import Defined, Likelihood, Weights, excess_share
from fastprox.regression.families.response import UNCENSORED, Response
from fastprox.regression.families.supports import Counts, Measurements, check_total

Positions = NDArray[np.intp]
MOST_ROWS = 2**17  # in one program, which keeps tall data far within the tracer's limits
# A first guess at a parameter is the best of these distances from its prior's centre, in its log or the like.
_STEPS = np.arange(-12.0, 13)
_STEP_SD = 2  # that of a normal penalty on the distance, since the likelihood may be level
# A likelihood has a positive limit if its log falls by under _LEVEL between _FAR units and twice that. Cauchy's
# falls by 1.4.
_FAR = 30
_LEVEL = 0.01
_SEARCHED_ROWS = 256  # these fix the best step, and the pilot does the rest


def pieces(response: Response, rows: Positions) -> list[Positions]:
    """These rows in sets that are censored alike, with any zeros apart. A trace then takes only each set's branch."""
    kinds = (response.y[rows] == 0) + (0 if response.censored is None else 2 * response.censored[rows])
    return [rows[kinds == kind] for kind in np.unique(kinds)]


def batches(count: int, most: int = MOST_ROWS) -> list[Positions]:
    return np.array_split(np.arange(count), -(-count // most))


@dataclass(frozen=True, eq=False)
class TracedLikelihood(Likelihood):
    """The rows of `response`, once for each formula. a is the weight, and eta is measured from a first guess, b."""

    response: Response = field(kw_only=True)
    first_weight: Array = field(kw_only=True)

    @cached_property
    def derivatives(self) -> list[tuple[Positions, Program]]:
        """For each batch, its rows in the order of its program."""
        family = cast(TracedFamily, self.family)
        parts = [pieces(self.response, rows) for rows in batches(len(self.response.y))]
        return [(np.concatenate(each), family.derivatives(list(map(self.response.take, each)))) for each in parts]


class TracedFamily(Defined):
    """The `definition`, with formulas for the `modelled` parameters. With `has_noise_scale`, that one is known."""

    is_traced = True
    has_outliers: bool  # it can give up on a row whose outcome is far from its predictor

    def __init__(self, definition: Family, modelled: tuple[str, ...] = (), has_noise_scale: bool = False) -> None:
        self.definition = definition
        self.name = definition._name
        self.modelled = modelled
        self.options = tuple(
            option
            for option, keyword in definition._options.items()
            if keyword not in definition._parameters or (has_noise_scale and keyword not in modelled)
        )
        if next(iter(definition._parameters), None) in self.unknown:
            self.dispersion_power = definition._dispersion_power
        self.noise_can_vanish = bool(self.dispersion_power) and isinstance(definition._support, Measurements)
        self.is_log_concave = definition._is_log_concave and not modelled
        self.has_outliers = definition._has_outliers

    @property
    def noise_formula(self) -> int | None:
        """The number of the formula for a measurement's noise, if that has one."""
        definition = self.definition
        first = next(iter(definition._parameters), None)
        is_noise = definition._dispersion_power and isinstance(definition._support, Measurements)
        return 1 + self.modelled.index(first) if is_noise and first in self.modelled else None

    def check(self, response: Response, name: str = "y") -> None:
        super().check(response, name)
        if isinstance(self.definition._support, Counts):
            check_total(response, name)

    def scale_of(self, name: str) -> str:
        return self.definition._parameters[name].scale(name)

    def typical_of(self, response: Response, formula: int) -> tuple[float, float]:
        if formula == 0:
            return self.typical(response)
        centre, spread = self.definition._parameters[self.modelled[formula - 1]].typical(response)
        offset = response.offset_of(formula)
        return centre if offset is None else centre - response.average(offset), spread

    # The trace.

    def terms(self, response: Response, etas: Sequence[Any], parameters: Any) -> Traced:
        """The traced log likelihood of each row of one of the `pieces`, given each formula's predictor."""
        side = UNCENSORED if response.censored is None else int(response.censored[0])
        function = self.definition._traceable(FUNCTION_FOR[side])
        return traced(function(response.y, etas[0], **self.keywords(response, parameters, etas[1:])))

    def derivatives(self, parts: Sequence[Response]) -> Program:
        """From (formulas, rows) predictors and the parameters, to each formula's first and second derivatives."""
        count = 1 + len(self.modelled)
        edges = np.cumsum([0, *(len(part.y) for part in parts)]).tolist()
        with tracing(count * edges[-1] + len(self.unknown)) as x:
            graph = GRAPH.get()
            etas = x[: count * edges[-1]].reshape(count, -1)
            totals = []
            for part, start, stop in zip(parts, edges, edges[1:], strict=False):
                variables = [eta[start:stop].node().apply(Op.COPY) for eta in etas]
                own = [Traced.of(variable, part.y.shape) for variable in variables]
                totals.append((self.terms(part, own, x[etas.size :]).sum().node(), variables))
        slots = [[*_two_derivatives(total, variables)] for total, variables in totals]
        return Program.of(graph, np.hstack(slots).ravel())

    # The pilot's guesses and approximations.

    def guess(self, response: Response) -> tuple[Array, Array]:
        return self.definition._support.guess(response)

    def face_value(self, response: Response) -> tuple[Array, Array] | None:
        return self.definition._support.face_value(response)

    def likelihood(self, response: Response) -> Likelihood:
        eta, precision = self.guess(response)
        guesses = [eta]
        precisions = [precision]
        for name in self.modelled:
            centre, spread = self.definition._parameters[name].typical(response)
            guesses.append(np.full(len(eta), centre))
            precisions.append(np.full(len(eta), spread**-2))
        offsets = [response.offset_of(formula) for formula in range(len(guesses))]
        offset = np.concatenate([np.zeros(len(eta)) if each is None else each for each in offsets])
        a = np.tile(response.row_weights, len(guesses))
        b = np.concatenate(guesses)
        return TracedLikelihood(self, a, b, offset - b, response=response, first_weight=a * np.concatenate(precisions))

    def first_fit(self, likelihood: Likelihood) -> tuple[Array, Array]:
        return 0 * likelihood.a, cast(TracedLikelihood, likelihood).first_weight

    def first_spread(self, likelihood: Likelihood) -> float:
        return self.definition._support.first_spread(cast(TracedLikelihood, likelihood).response)

    def first_parameters(self, likelihood: Likelihood, eta: Array) -> Array:
        return self._searched(cast(TracedLikelihood, likelihood), eta, is_robust=False)

    def robust_parameters(self, likelihood: TracedLikelihood, eta: Array) -> Array:
        """Where rows may be outliers, the first parameter suits the better half, and the others explain the rest."""
        return self._searched(likelihood, eta, self.has_outliers)

    def _searched(self, likelihood: TracedLikelihood, eta: Array, is_robust: bool) -> Array:
        """Each in turn is sought on a grid, for a few rows. They include the worst fitted, which overflow first."""
        response = likelihood.response
        count = len(response.y)
        misfit = eta[0, :count]
        rows = np.unique([*range(0, count, -(-count // _SEARCHED_ROWS)), misfit.argmin(), misfit.argmax()])
        some = response.take(rows)
        weights = some.weights * min(1, _SEARCHED_ROWS / some.weights.sum())
        etas = np.tile((eta[0] + likelihood.b).reshape(-1, count)[:, rows], (len(_STEPS), 1, 1))
        typicals = [(each, *each.typical(response)) for each in self.unknown.values()]
        grids = np.array([each.from_line(centre + spread * _STEPS) for each, centre, spread in typicals])
        best = grids[:, len(_STEPS) // 2].copy() if typicals else np.empty(0)
        for at, grid in enumerate(grids):
            trials = np.tile(best, (len(grid), 1))
            trials[:, at] = grid
            heeded = abs(misfit[rows]) <= np.median(abs(misfit[rows])) if is_robust and at == 0 else slice(None)
            by_row = self.log_probability(some, etas if self.modelled else etas[:, 0], trials)
            logs = by_row[:, heeded] @ weights[heeded] - (_STEPS / _STEP_SD) ** 2 / 2
            if np.isfinite(logs).any():
                best[at] = grid[np.where(np.isfinite(logs), logs, -np.inf).argmax()]
        return best

    def working_weight(self, likelihood: Likelihood, eta: Array, parameters: Array) -> Weights:
        """The size of each row's curvature in each formula's predictor. In Student's tails that is the weight of IRLS.

        The squared slope has the same expectation, and stands in where there is no curvature. A parameter's own is
        often near zero, so a share of the slope keeps Newton's steps short there.
        """
        assert isinstance(likelihood, TracedLikelihood)
        etas = (eta[0] + likelihood.b).reshape(1 + len(self.modelled), -1)
        found = np.empty((2, *etas.shape))
        for rows, program in likelihood.derivatives:
            point = np.append(etas[:, rows], parameters)
            found[..., rows] = program.routine(0)(point[None]).reshape(len(etas), 2, -1).swapaxes(0, 1)
        slope, weight = abs(np.nan_to_num(found, posinf=0, neginf=0))
        weight[0] = np.where(weight[0] > 0, weight[0], slope[0] ** 2)
        weight[1:] = np.maximum(weight[1:], slope[1:] * slope[1:].clip(max=1) / 2)
        return Weights(likelihood.a * weight.reshape(1, -1))

    def dispersion_share(self, likelihood: Likelihood, weight: Array, parameter: float) -> float:
        """Counts keep their Poisson noise whatever their shape."""
        if self.noise_can_vanish:
            return 1.0
        rows = len(cast(TracedLikelihood, likelihood).response.y)
        return excess_share(weight[:rows], likelihood.a[:rows], parameter)

    def open_sides(self, likelihood: TracedLikelihood, eta: Array, parameters: Array) -> Any:
        """(2, formulas x rows): whether a row's likelihood stays positive as that predictor falls, and as it rises."""
        etas = (eta[0] + likelihood.b).reshape(1 + len(self.modelled), -1)
        units = [self.first_spread(likelihood)]
        units += [self.typical_of(likelihood.response, formula)[1] for formula in range(1, len(etas))]
        sides = []
        for move in np.diag(units):
            far = etas + _FAR * np.multiply.outer([-1, 1, -2, 2], move)[..., None]
            logs = self.log_probability(
                likelihood.response, far if self.modelled else far[:, 0], np.tile(parameters, (4, 1))
            )
            sides.append(np.isfinite(logs[2:]) & (logs[2:] > logs[:2] - _LEVEL))
        return np.hstack(sides)

    def bounds_parameter(self, likelihood: Likelihood, flat_coefficients: int) -> bool:
        """Each uncensored row makes the likelihood fall as one over the noise, as that grows."""
        response = cast(TracedLikelihood, likelihood).response
        uncensored = response.weights.sum() * response.uncensored_share
        return self.noise_can_vanish and bool(uncensored > flat_coefficients + 1)


def _two_derivatives(total: Node, variables: Sequence[Node]) -> Iterator[Slots]:
    """Of a sum over rows, in each entry of each variable. A second one that the tracer lacks is given as zero."""
    graph = total.graph
    for variable in variables:
        slope = gradient(total, variable)
        yield slope.slots(variable.size)
        try:
            yield gradient(graph.total(slope, variable.size), variable).slots(variable.size)
        except UntraceableError:
            yield graph.number(0.0).slots(variable.size)
