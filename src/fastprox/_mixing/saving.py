"""How the fields of a `Mixing` are put into a `Record` and taken out. docs/format.md lists them."""

from collections.abc import Mapping
from typing import Any, get_args

import numpy as np

from fastprox._mixing.guarantees import Guarantees
from fastprox._storage.format import get_sampler
from fastprox._storage.record import Record, require
from fastprox._validation import checks
from fastprox.samplers.base import saved_fields
from fastprox.theory._gaussian import GaussianLaws
from fastprox.theory._laws import ExactLaws, Process
from fastprox.theory._radial import RadialLaws
from fastprox.theory.bounds import relaxation_time
from fastprox.theory.bracket import Bracket

# Where the laws cannot be saved, their mixing times at these levels are. Both ends of each window are here.
SAVED_LEVELS = tuple({end for eps in (0.01, 0.05, 0.1, 0.25, 0.5) for end in (eps, 1 - eps)})
_CURVES = ("lower", "upper", "estimate")
_PLAIN: dict[str, tuple[type | None, ...]] = {
    "method": (str,),
    "against": (str,),
    "certified": (bool,),
    "confidence": (float, int),
    "bias": (float, int, None),
    "_continuous": (bool,),
    "_monotone": (bool,),
}


def can_save(laws: ExactLaws) -> bool:
    """Whether a file can hold these laws. Those on a product need its marginals, which may be the user's code."""
    return isinstance(laws, GaussianLaws | RadialLaws)


def put_curve(record: Record, group: str, fields: Mapping[str, Any]) -> None:
    sampler = fields["sampler"]
    known = fields["_guarantees"]
    laws = fields["_laws"]
    header = {name.lstrip("_"): fields[name] for name in _PLAIN} | {"notes": list(fields["notes"]), "laws": None}
    header["sampler"] = sampler and saved_fields(sampler)
    header["exact_times"] = [list(pair) for pair in sorted(fields["_exact_times"].items())]
    record.put_arrays(group, **{name: fields[name] for name in ("times", *_CURVES)})
    if isinstance(known, Guarantees):
        brackets = {"poincare": known.poincare, "wasserstein": known.wasserstein}
        known = vars(known) | {name: [*bracket, bracket.estimate] for name, bracket in brackets.items()}
    header["theory"] = known
    if isinstance(laws, GaussianLaws):
        header["laws"] = {"kind": "gaussian", "process": laws.process, "step_size": laws.step_size}
        arrays = {name: getattr(laws, name) for name in ("variances", "mean", "spread", "counts")}
        record.put_arrays(f"{group}/laws", **arrays)
    elif isinstance(laws, RadialLaws):
        target = {"dim": laws.target.dim, "power": laws.target.power, "scale": laws.scale}
        header["laws"] = {"kind": "radial", "process": laws.process, "step_size": laws.step_size} | target
    record.put(**{group: header})


def get_curve(whole: Record, group: str) -> dict[str, Any]:
    """The arguments of a `Mixing`."""
    arrays = {name.removeprefix(f"{group}/"): array for name, array in whole.arrays.items()}
    record = Record(whole.get(group, dict), arrays)
    fields = {name: record.get(name.lstrip("_"), *types) for name, types in _PLAIN.items()}
    checks.choice("method", fields["method"], ("exact", "coupling", "draws"))
    checks.choice("against", fields["against"], ("target", "limit"))
    is_whole = "times" in arrays and arrays["times"].dtype.kind == "i"
    times = record.array("times", None, dtype=np.int64 if is_whole else np.float64, finite=True)
    lower, upper, estimate = (record.array(name, len(times), finite=True) for name in _CURVES)
    require((np.diff(times) > 0).all(), "times do not increase")
    require(np.all((lower >= 0) & (lower <= estimate) & (estimate <= upper) & (upper <= 1)), "the band is out of order")
    notes = record.get("notes", list)
    pairs = record.get("exact_times", list)
    require(all(isinstance(note, str) for note in notes), "notes are not text")
    return fields | {
        "times": times,
        "lower": lower,
        "upper": upper,
        "estimate": estimate,
        "notes": tuple(notes),
        "sampler": None if record.get("sampler", dict, None) is None else get_sampler(record),
        "_guarantees": _get_guarantees(record),
        "_laws": _get_laws(record),
        "_exact_times": dict(_numbers("exact_times", pair, 2) for pair in pairs),
    }


def _numbers(name: str, values: Any, length: int) -> tuple[Any, ...]:
    """A list of `length` numbers, none of them negative."""
    fits = isinstance(values, list) and len(values) == length
    require(fits and all(type(value) in (int, float) and value >= 0 for value in values), f"{name} is {values!r:.40}")
    return tuple(values)


def _get_guarantees(record: Record) -> Guarantees | str:
    reason = record.get("theory", dict, str)
    if isinstance(reason, str):
        return reason
    options: dict[str, Any] = {
        "process": checks.choice("process", record.get("theory/options/process", str), get_args(Process))
    }
    for name in record.get("theory/options", dict).keys() & {"step_size", "smoothness"}:
        options[name] = record.get(f"theory/options/{name}", float, int)

    relaxation_time(1.0, **options)  # this refuses options that do not go together

    def bracket(name: str) -> Bracket:
        values = record.get(f"theory/{name}", list)
        return Bracket(*(_numbers(name, values[:2], 2) if values[2:] == [None] else _numbers(name, values, 3)))

    start_poincare = checks.positive("start_poincare", record.get("theory/start_poincare", float, int), zero=True)
    discretised = record.get("theory/discretised", bool, default=False)
    return Guarantees(options, bracket("poincare"), start_poincare, bracket("wasserstein"), discretised)


def _get_laws(record: Record) -> ExactLaws | None:
    if record.get("laws", dict, None) is None:
        return None
    process: Any = checks.choice("process", record.get("laws/process", str), get_args(Process))
    step_size = checks.positive("step_size", record.get("laws/step_size", float, int))
    if checks.choice("kind", record.get("laws/kind", str), ("gaussian", "radial")) == "radial":
        power, scale = (record.get(f"laws/{name}", float, int) for name in ("power", "scale"))
        require(power >= 1, f"laws/power is {power}")
        return RadialLaws(process, step_size, record.count("laws/dim", 1), power, checks.positive("scale", scale))
    variances = record.array("laws/variances", None, finite=True)
    require((variances > (step_size / 2 if process == "lmc" else 0)).all(), "laws/variances is out of range")
    mean, counts = (record.array(f"laws/{name}", len(variances), finite=True) for name in ("mean", "counts"))
    is_matrix = np.ndim(record.arrays.get("laws/spread", 0)) == 2
    spread = record.array("laws/spread", *[len(variances)] * (1 + is_matrix), finite=True)
    return GaussianLaws(process, step_size, variances, mean, spread, counts)
