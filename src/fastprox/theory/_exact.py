"""Which targets and starts have laws that can be computed, with like coordinates grouped to make that cheap."""

import numpy as np

from fastprox.targets import Gaussian, Target
from fastprox.targets.radial import radial_part
from fastprox.theory._gaussian import GaussianLaws
from fastprox.theory._laws import ExactLaws, OutOfReach, Process, Start
from fastprox.theory._line import Line
from fastprox.theory._line_chain import LineProcess
from fastprox.theory._product import EqualCoordinates, ProductLaws
from fastprox.theory._radial import RadialLaws

_NODES = 6  # Gauss's rule has this many nodes in a bin, so it is exact for polynomials of degree 11
# This is a bin's width in the log of the variance v. Sums of exp(-2 t / v) are then right to 1e-10, for as long as the
# terms are above e^-30.
_BIN = 0.1
# Fewer distinct variances than this are kept as they are. Merging a spectrum of a few decades leaves half as many.
_MOST_KEPT = 2048


def gaussian_laws(target: Gaussian, process: Process, step_size: float, start: Start) -> GaussianLaws:
    mean, spread = start.turned(target.mean, target.axes)
    variances = target.variances
    if spread.ndim == 2 and np.ptp(variances) == 0:
        # Every basis diagonalises this target, so take the start's.
        spread, basis = np.linalg.eigh(spread)
        mean = mean @ basis
        spread = np.where(spread > 1e-14 * len(mean) * spread[-1], spread, 0)
    if process == "lmc" and step_size >= 2 * variances.min():
        raise ValueError(
            f"step_size is {step_size:g}, at which LMC diverges on this target; "
            f"pass a step_size below {2 * variances.min():g}."
        )
    if spread.ndim == 2:
        return GaussianLaws(process, step_size, variances, mean, spread)
    # LMC's limit has a pole where a variance is half the step, so the bins must narrow towards it.
    pole = step_size / 2 if process == "lmc" else 0.0
    return GaussianLaws(process, step_size, *_merge_spectrum(variances, mean, spread, pole))


def exact_laws(target: Target, process: Process, step_size: float, start: Start, most_blocks: int) -> ExactLaws:
    """The laws of the process, or `OutOfReach` with the reason why there are none."""
    gaussian = target.as_gaussian()
    if gaussian is not None:
        return gaussian_laws(gaussian, process, step_size, start)
    radial = radial_part(target.form)
    if radial is not None and not start.mean.any() and not start.spread.any():
        return RadialLaws(process, step_size, radial.dim, radial.power, radial.scale)
    factors = target.as_product()
    if factors is None:
        if radial is not None:
            raise OutOfReach("the law on a radial target is known only from its centre, and with no tuning")
        raise OutOfReach("the target is not Gaussian, radial, or a product with no constraints or l1_matrix")
    if start.spread.ndim == 2:
        raise OutOfReach("the start has correlated coordinates, so the law is not a product")
    tables = []
    for _, coordinates, loc, scale in factors:
        # Equal standardised starts must not be told apart by the rounding of loc and scale.
        mean = _round_mantissa((start.mean[coordinates] - loc) / scale)
        variance = _round_mantissa(start.spread[coordinates] / scale**2)
        table, (counts,) = _group_coordinates([scale, mean, variance])
        tables.append((table, counts))
    count = sum(len(copies) for _, copies in tables)
    if count > most_blocks:
        raise OutOfReach(f"the coordinates need {count} different grids, and at most {most_blocks} are computed")
    blocks = []
    for factor, (table, counts) in zip(factors, tables, strict=True):
        line = Line(factor.marginal)
        bounded = np.isfinite([line.lower, line.upper]).any()
        if bounded and (process == "lmc" or table[2].any()):
            raise OutOfReach("LMC and Gaussian starts both put mass outside the support of the target")
        for (scale, mean, variance), copies in zip(table.T.tolist(), counts.tolist(), strict=True):
            dynamics = LineProcess(
                line, process, step_size / scale**2, min(max(mean, line.lower), line.upper), variance
            )
            blocks.append(EqualCoordinates(copies, scale, dynamics))
    return ProductLaws(process, blocks)


def _round_mantissa(values: np.ndarray) -> np.ndarray:
    mantissa, exponent = np.frexp(values)
    return np.ldexp(np.rint(mantissa * 2.0**40), exponent - 40)


def _group_coordinates(keys: list[np.ndarray], *amounts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Merge coordinates that agree in every key.

    Returns the distinct keys, shape (keys, groups), and the totals, shape (1 + amounts, groups): the
    size of each group, then its sum of each of `amounts`.
    """

    def merge_runs(table: np.ndarray, totals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        firsts = np.flatnonzero(np.append(True, (table[:, 1:] != table[:, :-1]).any(axis=0)))
        return table[:, firsts], np.add.reduceat(totals, firsts, axis=1)

    # Equal coordinates are usually adjacent, and merging them first leaves little to sort.
    table, totals = merge_runs(np.array(keys), np.array([np.ones(len(keys[0])), *amounts]))
    order = np.lexsort(table)
    return merge_runs(table[:, order], totals[:, order])


def _merge_spectrum(
    variances: np.ndarray, mean: np.ndarray, spread: np.ndarray, pole: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Variances, lengths of the mean, starting variances and counts that have the same distances to the target.

    Every distance is a function of two sums over the coordinates, one plain and one weighted by the squared
    mean. Their terms are smooth in log(variance - `pole`) if the start's variances are linear in the target's.
    """
    order = np.argsort(variances, kind="stable" if np.ptp(variances) == 0 else None)
    variances = variances[order]
    squares = mean[order] ** 2
    spread = spread[order]
    slope = (spread[-1] - spread[0]) / (variances[-1] - variances[0] or 1)
    level = spread[0] - slope * variances[0]
    many = np.count_nonzero(variances[1:] > variances[:-1]) >= _MOST_KEPT
    if not many or (spread.any() and not np.allclose(spread, level + slope * variances, rtol=1e-12, atol=0)):
        (variances, spread), (counts, squares) = _group_coordinates([variances, spread], squares)
        return variances, np.sqrt(squares), spread, counts
    plain, counts = _gauss_rule(variances - pole, np.ones(len(variances)))
    weighted, squares = _gauss_rule(variances - pole, squares)
    # The two extremes have no weight, but they decide the Poincare constant and whether chi-squared is finite.
    variances = np.concatenate([plain + pole, weighted + pole, variances[[0, -1]]])
    mean = np.concatenate([0 * plain, np.sqrt(squares), [0, 0]])
    return variances, mean, np.maximum(level + slope * variances, 0), np.concatenate([counts, 0 * weighted, [0, 0]])


def _gauss_rule(values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and positive weights that stand in for these, given positive `values` in increasing order.

    Each bin gets the Gauss rule of its own weights, from Stieltjes's recurrence for their orthogonal polynomials.
    """
    values = values[weights > 0]
    weights = weights[weights > 0]
    if not len(values):
        return values, weights
    logs = np.log(values / values[0]) / _BIN
    bins = np.floor(logs)
    firsts = np.flatnonzero(np.append(True, bins[1:] > bins[:-1]))
    sizes = np.diff(firsts, append=len(values))
    places = logs - bins
    totals = np.add.reduceat(weights, firsts)

    jacobi = np.zeros((len(firsts), _NODES, _NODES))
    earlier = 0 * places
    current = np.sqrt(weights / totals.repeat(sizes))
    link = 0 * totals
    for order in range(_NODES):
        following = places * current - link.repeat(sizes) * earlier
        jacobi[:, order, order] = np.add.reduceat(following * current, firsts)
        if order + 1 < _NODES:
            following -= jacobi[:, order, order].repeat(sizes) * current
            link = np.sqrt(np.add.reduceat(following * following, firsts))
            link[link < 1e-8] = 0  # the bin has no more distinct values, and further nodes get no weight
            jacobi[:, order + 1, order] = link
            earlier = current
            current = following * np.divide(1, link, out=0 * link, where=link > 0).repeat(sizes)

    nodes, vectors = np.linalg.eigh(jacobi)
    shares = totals[:, None] * vectors[:, 0] ** 2
    nodes = np.clip(values[0] * np.exp(_BIN * (bins[firsts, None] + nodes)), values[0], values[-1])
    return nodes[shares > 0], shares[shares > 0]
