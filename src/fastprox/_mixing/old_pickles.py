"""Read a `Mixing` or a `Cutoff` that version 0.1 pickled, as the record that `save` writes now.

Every class and function that the pickle names is replaced by an inert stand-in, so nothing in it runs.
"""

import os
import pickle
from typing import Any

import numpy as np

from fastprox._mixing.guarantees import Guarantees
from fastprox._mixing.saving import put_curve
from fastprox._storage.archive import ArchiveError
from fastprox._storage.record import Record, require
from fastprox.samplers.base import SAMPLERS
from fastprox.samplers.oracles.custom import unsaved_oracle
from fastprox.theory._gaussian import GaussianLaws
from fastprox.theory.bracket import Bracket

_OLD_MODULE = "fastprox.convergence.results"
_NO_ESTIMATE = "Version 0.1 made this band and had no estimate, so the estimate here is the band's middle."


class _StandIn:
    """Keeps the arguments of a call, and the state that the result was given."""

    module: str
    arguments: tuple
    state: Any = None

    def __new__(cls, *arguments: Any, **keywords: Any) -> "_StandIn":
        made = super().__new__(cls)
        made.arguments = arguments
        return made

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def _ignore(self, *arguments: Any) -> "_StandIn":
        return _StandIn()

    __call__ = __setitem__ = append = extend = _ignore


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        return type(name, (_StandIn,), {"module": module})


def is_pickle(path: str) -> bool:
    """Protocols 2 and up, which include every default, begin with this byte."""
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return file.read(1) == pickle.PROTO


def read_pickle(path: str) -> Record:
    try:
        with open(path, "rb") as file:
            return _record_of(_InertUnpickler(file).load())
    except Exception as error:  # a damaged pickle can fail in any way
        raise ArchiveError(
            f"path {path!r} is a pickle, but not of a Mixing or a Cutoff from fastprox 0.1 ({error!r:.80}); "
            "pass a file that save wrote."
        ) from error


def _record_of(result: Any) -> Record:
    kind = type(result).__name__.lower()
    require(getattr(result, "module", None) == _OLD_MODULE and kind in ("mixing", "cutoff"), f"it holds a {kind}")
    record = Record.new(kind)
    if kind == "mixing":
        put_curve(record, "curve", _fields_of(result.state))
        return record
    record.put(sizes=list(result.state["sizes"]), eps=result.state["eps"])
    for index, curve in enumerate(result.state["curves"]):
        put_curve(record, f"curve{index}", _fields_of(curve.state))
    return record


def _fields_of(old: dict[str, Any]) -> dict[str, Any]:
    fields = {name: _plain(value) for name, value in old.items() if not name.startswith("_") and name != "sampler"}
    settings = {name: _plain(value) for name, value in old["sampler"].state.items() if name != "oracle"}
    if "oracle" in old["sampler"].state:
        oracle = old["sampler"].state["oracle"]
        settings["oracle"] = oracle if isinstance(oracle, str) else unsaved_oracle
    sampler = SAMPLERS[type(old["sampler"]).__name__](**settings)

    laws = None
    if type(old["_laws"]).__name__ == "GaussianLaws":
        state = {name: _plain(value) for name, value in old["_laws"].state.items()}
        lengths = state["mean"] * np.sqrt(state["counts"])
        process = state["process"]
        step_size = state["step_size"]
        variances = state["variances"]
        laws = GaussianLaws(process, step_size, variances, lengths, state["spread"], state["counts"])

    known = old["_problem"].state.get("guarantees", "version 0.1 had not computed them when it pickled this")
    if not isinstance(known, str):
        state = known.state
        options = {name: _plain(value) for name, value in state["options"].items()}
        poincare = Bracket(*map(_plain, state["poincare"].arguments))
        known = Guarantees(
            options, poincare, _plain(state["start_poincare"]), Bracket(0.0, _plain(state["wasserstein"]))
        )
    return fields | {
        "estimate": (fields["lower"] + fields["upper"]) / 2,
        "notes": (*fields["notes"], *([] if fields["method"] == "exact" else [_NO_ESTIMATE])),
        "sampler": sampler,
        "_continuous": sampler.method == "langevin",
        "_monotone": fields["against"] == "limit" or not sampler.biased,
        "_guarantees": known,
        "_laws": laws,
        "_exact_times": {_plain(eps): _plain(time) for eps, time in old["_crossings"].items()},
    }


def _plain(value: Any) -> Any:
    """A NumPy array or number, from the ways in which NumPy pickles them. Anything else is left as it is."""
    if not isinstance(value, _StandIn):
        return value
    match type(value).__name__:
        case "encode":  # how protocol 2 holds bytes
            return value.arguments[0].encode("latin-1")
        case "scalar":
            return _array(value.arguments[1], value.arguments[0], (), False).item()
        case "_frombuffer":
            data, dtype, shape, order = value.arguments[:4]
            return _array(data, dtype, shape, order == "F")
        case "_reconstruct":
            _, shape, dtype, is_fortran, data = value.state
            return _array(data, dtype, shape, is_fortran)
    raise ValueError(f"it holds a {type(value).__name__}")


def _array(data: Any, dtype: Any, shape: tuple[int, ...], is_fortran: bool) -> np.ndarray:
    code = dtype.arguments[0]
    byte_order = dtype.state[1]
    require(code in ("f8", "i8", "b1"), f"it holds an array of {code!r:.20}")
    values = np.frombuffer(_plain(data), np.dtype(code).newbyteorder(byte_order))
    return values.reshape(shape, order="F" if is_fortran else "C")
