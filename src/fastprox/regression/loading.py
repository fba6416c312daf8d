"""Read a saved result, and give a regression's fit the user's own family, which no file holds."""

from typing import cast

from fastprox._load import load as load_result
from fastprox._mixing import Cutoff, Mixing
from fastprox._results import Fit, Run
from fastprox._storage.record import Path
from fastprox.regression.families.definition import Family
from fastprox.regression.formula.saving import check_family


def load(path: Path, *, family: Family | None = None) -> Run | Fit | Mixing | Cutoff:
    """Read a result from a file that `save` or `checkpoint=` wrote. Nothing in the file is executed.

    It also reads a `Mixing` or a `Cutoff` that version 0.1 pickled, again without executing anything.

    Parameters
    ----------
    path : str or path-like
    family : Family, optional
        Your own family, if a `Regression` was fitted with one. Without it, the fit predicts only `kind="link"`.

    Returns
    -------
    Run, Fit, Mixing or Cutoff

    Raises
    ------
    ArchiveError
        A `ValueError`: the file is truncated, damaged, not from fastprox, or of a newer format.
    ValueError
        If `family` is not the one that was sampled, going by its parameters and its values at a few points.

    Examples
    --------
    >>> import tempfile, fastprox as fp
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     fp.evolve(fp.Gaussian([0, 0]), fp.MALA(), steps=10, rng=0).save(f"{folder}/run.npz")
    ...     fp.load(f"{folder}/run.npz").steps
    10
    """
    result = load_result(path)
    if family is not None:
        check_family(result._state.source.description if isinstance(result, Fit) else None, family)
        cast(Fit, result)._state.source.supplement = family
    return result
