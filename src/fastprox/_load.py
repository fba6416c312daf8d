"""Read a saved result."""

from fastprox._results import Fit, Run, result_of
from fastprox._storage.format import from_record
from fastprox._storage.record import Path, reading


def load(path: Path) -> Run | Fit:
    """Read a result from a file that `save` or `checkpoint=` wrote. Nothing in the file is executed.

    Parameters
    ----------
    path : str or path-like

    Returns
    -------
    Run or Fit

    Raises
    ------
    ArchiveError
        A `ValueError`: the file is truncated, damaged, not from fastprox, or of a newer format.

    Examples
    --------
    >>> import tempfile, fastprox as fp
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     fp.evolve(fp.Gaussian([0, 0]), fp.MALA(), steps=10, rng=0).save(f"{folder}/run.npz")
    ...     fp.load(f"{folder}/run.npz").steps
    10
    """
    with reading(path) as record:
        return result_of(from_record(record))
