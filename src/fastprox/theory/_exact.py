"""Which targets and starts have laws that can be computed."""

import numpy as np

from fastprox.targets import Gaussian, Target
from fastprox.targets.radial import radial_part
from fastprox.theory._blocks import group_coordinates
from fastprox.theory._gaussian_laws import GaussianLaws
from fastprox.theory._laws import Laws, OutOfReach, Process
from fastprox.theory._line import Line
from fastprox.theory._line_chain import LineProcess
from fastprox.theory._product_laws import EqualCoordinates, ProductLaws
from fastprox.theory._radial_laws import RadialLaws
from fastprox.theory._spectrum import merge_spectrum
from fastprox.theory._start import Start


def gaussian_laws(target: Gaussian, process: Process, step_size: float, start: Start) -> GaussianLaws:
    (mean, spread), variances = start.turned(target.mean, target.axes), target.variances
    if spread.ndim == 2 and np.ptp(variances) == 0:
        # Every basis diagonalises this target, so take the start's.
        spread, basis = np.linalg.eigh(spread)
        mean, spread = mean @ basis, np.where(spread > 1e-14 * len(mean) * spread[-1], spread, 0)
    if process == "lmc" and step_size >= 2 * variances.min():
        raise ValueError(
            f"step_size is {step_size:g}, at which LMC diverges on this target; "
            f"pass a step_size below {2 * variances.min():g}."
        )
    if spread.ndim == 2:
        return GaussianLaws(process, step_size, variances, mean, spread)
    # LMC's limit has a pole where a variance is half the step, so the bins must narrow towards it.
    pole = step_size / 2 if process == "lmc" else 0.0
    return GaussianLaws(process, step_size, *merge_spectrum(variances, mean, spread, pole))


def exact_laws(target: Target, process: Process, step_size: float, start: Start, most_blocks: int) -> Laws:
    """The laws of the process, or `OutOfReach` with the reason why there are none."""
    if (gaussian := target.as_gaussian()) is not None:
        return gaussian_laws(gaussian, process, step_size, start)
    radial = radial_part(target.form)
    if radial is not None and not start.mean.any() and not start.spread.any():
        return RadialLaws(process, step_size, radial.dim, radial.power, radial.scale)
    if (factors := target.as_product()) is None:
        if radial is not None:
            raise OutOfReach("the law on a radial target is known only from its centre, and with no tuning")
        raise OutOfReach("the target is not Gaussian, radial, or a product with no constraints or l1_matrix")
    if start.spread.ndim == 2:
        raise OutOfReach("the start has correlated coordinates, so the law is not a product")
    tables = []
    for _, coordinates, loc, scale in factors:
        mean, variance = (start.mean[coordinates] - loc) / scale, start.spread[coordinates] / scale**2
        # Equal standardised starts must not be told apart by the rounding of loc and scale.
        mean, variance = _round_mantissa(mean), _round_mantissa(variance)
        table, (counts,) = group_coordinates([scale, mean, variance])
        tables.append((table, counts))
    if (count := sum(len(copies) for _, copies in tables)) > most_blocks:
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
