"""Read a saved result."""

from typing import cast

from fastprox._mixing import Cutoff, Mixing
from fastprox._mixing.cutoff import get_cutoff
from fastprox._mixing.old_pickles import is_pickle, read_pickle
from fastprox._mixing.saving import get_curve
from fastprox._results import Fit, Run, result_of
from fastprox._storage.format import from_record
from fastprox._storage.record import Path, Record, check_path, reading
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
    name = check_path("path", path)
    with reading(name, read_pickle(name) if is_pickle(name) else None) as record:
        result = _result(record)
    if family is not None:
        check_family(record.header.get("model") if isinstance(result, Fit) else None, family)
        cast(Fit, result)._state.source.supplement = family
    return result


def _result(record: Record) -> Run | Fit | Mixing | Cutoff:
    match record.get("kind", str):
        case "mixing":
            return Mixing(**get_curve(record, "curve"))
        case "cutoff":
            return get_cutoff(record)
    return result_of(from_record(record))
