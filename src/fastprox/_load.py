"""Read a saved result."""

from fastprox._mixing import Cutoff, Mixing
from fastprox._mixing.cutoff import get_cutoff
from fastprox._mixing.old_pickles import is_pickle, read_pickle
from fastprox._mixing.saving import get_curve
from fastprox._results import Fit, Run, result_of
from fastprox._storage.format import from_record
from fastprox._storage.record import Path, check_path, reading


def load(path: Path) -> Run | Fit | Mixing | Cutoff:
    """The public `load` adds to this what only a regression needs."""
    name = check_path("path", path)
    with reading(name, read_pickle(name) if is_pickle(name) else None) as record:
        match record.get("kind", str):
            case "mixing":
                return Mixing(**get_curve(record, "curve"))
            case "cutoff":
                return get_cutoff(record)
        return result_of(from_record(record))
