"""How the state of a run is put into a `Record` and taken out. docs/format.md lists the fields."""

import math
import re
from dataclasses import asdict, fields
from typing import Any

import numpy as np

from fastprox._engine.chains import DIVERGENCES, MET, Chains
from fastprox._numerics.tuning import Tuning
from fastprox._state.batches import Batches
from fastprox._state.run_state import Goal, RunState
from fastprox._state.source import Fingerprint, Source
from fastprox._state.stats import Stats
from fastprox._storage.record import Record, require
from fastprox._validation import checks
from fastprox._validation.variables import DTYPES, Axis, Coords, Variable
from fastprox.samplers.base import OPTIONAL, SAMPLERS, Sampler, saved_fields
from fastprox.samplers.oracles.custom import Custom, unsaved_oracle

_PRECONDITIONER = ("centre", "scale", "directions", "stretch")
_CHAIN_ARRAYS = ("positions", "streams", "value", "moments", "counts")
# The columns that every file has, and those that go in an optional array beside them.
_COLUMNS = {"chains/tally": (7, 3), "trace": (2, 2)}


def to_record(state: RunState) -> Record:
    record = Record.new("fit" if state.is_fit else "run")
    state = state.trimmed()
    chains = state.chains
    plain, arrays = (None, {}) if state.tuning is None else tuning_fields(state.tuning)
    stats = asdict(Stats.of(chains, state.seconds, state.warmup))
    record.put(sampler=saved_fields(state.sampler), tuning=plain, stats=stats, call=state.source.call)
    record.put(chains={"step": chains.step, "seen": chains.seen}, log_concave=state.log_concave)
    record.put(success=state.source.caption, fit_class=state.source.fit_class)
    record.put_arrays("tuning", **arrays)
    record.put_arrays("chains", **{name: getattr(chains, name) for name in _CHAIN_ARRAYS})
    record.put_arrays("coordinates", **state.source.coordinates)
    fingerprint = state.source.fingerprint()._asdict()
    record.put_arrays("target", **fingerprint.pop("marks"), **fingerprint)
    _put_columns(record, "chains/tally", chains.tally)
    _put_columns(record, "trace", state.trace)
    record.put_arrays(draws=state.store, centre=state.centre, positions=state.positions)
    if state.batches is None:
        record.put(every=state.every, goal={"steps": state.goal.steps}, names=list(state.names))
        return record
    record.put(names=list(state.names), shortfall=state.shortfall, thin=state.every, batch_size=state.batches.size)
    if state.variables is not None:
        record.put(
            variables=[each._asdict() | {"axes": list(map(_axis_fields, each.axes))} for each in state.variables]
        )
    if state.source.description is not None:
        record.put(model=state.source.description)
    record.put(fixed=list(state.fixed), unvaried=list(state.unvaried), goal=asdict(state.goal))
    record.put_arrays(batches=np.reshape(state.batches.done, (-1, len(chains), 4 * len(state.names))))
    return record


def from_record(record: Record) -> RunState:
    kind = record.get("kind", str)
    require(kind in ("run", "fit"), f"kind is {kind!r:.40}")
    dim, state = _fit_fields(record) if kind == "fit" else _run_fields(record)
    chains = state["chains"]
    if state["every"] and "draws" in record.arrays:
        state["store"] = record.array("draws", len(chains), chains.step // state["every"], dim)
    tuning = get_tuning(record)
    require(tuning is not None or kind == "run", "tuning is null")
    own = chains.positions.shape[1]
    if tuning is not None:  # its coordinates are the reported ones or, where those differ, the chains' own
        own = own if tuning.directions is None else len(tuning.directions)
        tuning.map_for(own if np.shape(tuning.centre) == (own,) else dim)
    return RunState(
        get_sampler(record),
        tuning,
        source=_get_source(record, dim, own, len(chains)),
        warmup=None if record.get("stats/warmup", dict, None) is None else _get_stats(record, "stats/warmup"),
        seconds=record.get("stats/seconds", float, int),
        log_concave=record.get("log_concave", bool, None, default=None),
        **state,
    )


def _get_source(record: Record, dim: int, own_dim: int, chains: int) -> Source:
    points = record.array("target/points", None, dim)
    lower, upper = (record.array(f"target/{side}", dim) for side in ("lower", "upper"))
    lengths = {"rows": None, "likelihood": len(points)}
    marks = {
        name: record.array(f"target/{name}", lengths[name]) for name in lengths if f"target/{name}" in record.arrays
    }
    saved = {name: array for name, array in record.arrays.items() if name.startswith("coordinates/")}
    coordinates = {name.removeprefix("coordinates/"): array for name, array in saved.items()}
    if "target/constraints" in record.arrays:  # version 0.2.0 joined three numbers for each row to those of any hull
        rows = record.array("target/constraints", None)
        if own_dim < dim or len(rows) % 3:
            rows, coordinates["hull"] = np.split(rows, [-own_dim - 1])
        marks |= {"rows": rows} if len(rows) else {}
    fingerprint = Fingerprint(points, record.array("target/values", len(points)), lower, upper, marks)
    caption = record.get("success", str, None, default=None)
    fit_class = record.get("fit_class", str, default="RegressionFit")  # a file that does not say may be a regression's
    call = record.get("call", dict, None)
    description = record.get("model", dict, default=None)
    return Source(None, points, chains, coordinates, call, fingerprint, caption, fit_class, description)


def _run_fields(record: Record) -> tuple[int, dict[str, Any]]:
    positions = record.array("positions", None, None)
    chains = _get_chains(record, 2 * positions.shape[1])
    every = record.count("every", 1, optional=True)
    require(len(chains) == len(positions), "positions and chains/positions differ in length")
    require(chains.seen == (chains.step // every if every else 0), "chains/seen does not follow from every")
    goal = Goal(record.count("goal/steps", chains.step))
    dim = positions.shape[1]
    saved = record.get("names", list, default=[])
    names = checks.labels(saved, dim) if saved else ()
    return dim, {"chains": chains, "goal": goal, "every": every, "positions": positions, "names": names}


def _fit_fields(record: Record) -> tuple[int, dict[str, Any]]:
    centre = record.array("centre", None, finite=True)
    thin = record.count("thin", 1)
    dim = len(centre)
    size = record.count("batch_size", 1)
    chains = _get_chains(record, 4 * dim)
    draws = chains.step // thin
    require(chains.seen == draws % size, "chains/seen does not follow from thin and batch_size")
    length = record.count("goal/draws", max(draws, 1), optional=True)
    fixed = record.get("fixed", list, default=[])
    thins = record.get("goal/thins", bool) and length is None
    restarts = record.get("goal/restarts", int, default=0)
    least_steps = record.get("goal/least_steps", int, default=0)
    require(all(type(index) is int and 0 <= index < dim for index in fixed), "fixed is out of range")
    unvaried = record.get("unvaried", list, default=[])
    return dim, {
        "chains": chains,
        "fixed": tuple(fixed),
        "unvaried": tuple(index for index in fixed if index in unvaried),
        "goal": Goal(None, record.count("goal/ess", 1), length, thins, restarts, least_steps),
        "every": thin,
        "trace": _get_columns(record, "trace", len(chains), draws) if "draws" in record.arrays else None,
        "batches": Batches(size, tuple(record.array("batches", draws // size, len(chains), 4 * dim))),
        "centre": centre,
        "names": checks.labels(record.get("names", list), dim),
        "variables": _get_variables(record) if "variables" in record.header else None,
        "shortfall": record.get("shortfall", str, None),
    }


def _get_variables(record: Record) -> tuple[Variable, ...] | None:
    """None where version 0.2.0 gave a checkpoint new names and left it the old variables."""
    names = record.get("names", list)
    variables = []
    for saved in record.get("variables", list):
        entry = Record({"variables": saved}, {})
        name = entry.get("variables/name", str)
        axes = tuple(map(_get_axis, entry.get("variables/axes", list)))
        start = entry.count("variables/start")
        stride = entry.count("variables/stride", 1)
        variable = Variable(name, start, axes, stride, entry.get("variables/is_effect", bool))
        fits = 0 < math.prod(variable.shape) == len(names[variable.places])
        require(fits, f"the variable {name!r:.40} does not match names")
        variables.append(variable)
    return tuple(variables) if all(each.names == names[each.places] for each in variables) else None


def _axis_fields(axis: Axis) -> dict[str, Any]:
    return axis._asdict() | {"coords": axis.coords and axis.coords._asdict()}


def _get_axis(saved: Any) -> Axis:
    entry = Record({"axes": saved}, {})
    axis = Axis(entry.get("axes/name", str), _get_labels(entry, "axes/labels"))
    if entry.get("axes/coords", dict, None, default=None) is None:
        return axis
    dtype = entry.get("axes/coords/dtype", str)
    require(re.fullmatch(DTYPES, dtype), f"axes/coords/dtype is {dtype!r:.40}")
    values = _get_labels(entry, "axes/coords/values")
    require(np.array(values, dtype).shape == (len(axis.labels),), "axes/coords does not match axes/labels")
    return axis._replace(coords=Coords(dtype, values, entry.get("axes/coords/zone", str, int, None)))


def _get_labels(record: Record, name: str) -> tuple[str | int, ...]:
    return tuple(label if type(label) is int else str(label) for label in record.get(name, list))


def tuning_fields(tuning: Tuning) -> tuple[dict[str, Any], dict[str, Any]]:
    """Its plain values and its arrays."""
    plain = {"step_size": tuning.step_size, "leaps": tuning.leaps, "method": tuning.method}
    if tuning.sweeps:  # the format gives the sweeps of a Gibbs tuning as its leaps
        plain["leaps" if tuning.method == "gibbs" and not tuning.leaps else "sweeps"] = tuning.sweeps
    plain |= {"guided": bool(tuning.guided)} | ({} if tuning.convex else {"convex": False})
    plain |= {name: True for name in ("subsampled", "locally_convex") if getattr(tuning, name)}
    return plain, {name: getattr(tuning, name) for name in _PRECONDITIONER}


def get_sampler(record: Record) -> Sampler:
    name = record.get("sampler/name", str)
    require(name in SAMPLERS, f"sampler/name is {name!r:.40}")
    present = record.get("sampler", dict)
    settings = [
        field.name for field in fields(SAMPLERS[name]) if field.name in present or OPTIONAL not in field.metadata
    ]
    saved = {setting: record.get(f"sampler/{setting}", float, int, str, bool) for setting in settings}
    saved |= {key: unsaved_oracle for key, value in saved.items() if value == Custom.name}
    return SAMPLERS[name](**saved)


def get_tuning(record: Record) -> Tuning | None:
    if record.get("tuning", dict, None) is None:
        return None
    leaps = record.count("tuning/leaps", 1, optional=True)
    sweeps = record.get("tuning/sweeps", int, default=None)
    are_sweeps = sweeps is None and record.get("tuning/method", str, None) == "gibbs"
    return Tuning(
        record.get("tuning/step_size", float, int, None),
        leaps=None if are_sweeps else leaps,
        sweeps=leaps if are_sweeps else sweeps,
        guided=record.get("tuning/guided", bool),
        subsampled=record.get("tuning/subsampled", bool, default=False),
        convex=record.get("tuning/convex", bool, default=True),
        locally_convex=record.get("tuning/locally_convex", bool, default=False),
        method=record.get("tuning/method", str, None),
        **{name: record.arrays.get(f"tuning/{name}") for name in _PRECONDITIONER},
    )


def _put_columns(record: Record, name: str, array: Any) -> None:
    if array is not None:
        record.arrays[name], record.arrays[f"{name}_extra"] = np.split(array, _COLUMNS[name][:1], axis=-1)


def _get_columns(record: Record, name: str, *shape: int) -> Any:
    first, extra = _COLUMNS[name]
    other = f"{name}_extra"
    rest = record.array(other, *shape, extra) if other in record.arrays else np.zeros((*shape, extra))
    return np.concatenate([record.array(name, *shape, first), rest], axis=-1)


def _get_stats(record: Record, group: str) -> Stats:
    counts = {name: record.count(f"{group}/{name}") for name in ("values", "gradients", "trials", "invalid")}
    counts |= {name: record.get(f"{group}/{name}", float, int) for name in ("acceptance", "seconds")}
    counts["divergences"] = record.get(f"{group}/divergences", int, default=0)
    return Stats(**counts)


def _get_chains(record: Record, moments: int) -> Chains:
    """Chains with this many columns of moments, and no gradient."""
    positions = record.array("chains/positions", None, None, finite=True)
    count = len(positions)
    seen = record.count("chains/seen")
    tally = _get_columns(record, "chains/tally", count)
    counts = record.array("chains/counts", 5, dtype=np.int64)
    totals = tally[:, [*range(MET), DIVERGENCES]]
    require(((totals >= 0) & (totals < 2**62)).all(), "chains/tally is out of range")
    require((counts >= 0).all(), "chains/counts is negative")
    return Chains(
        positions,
        record.array("chains/streams", count, 4, dtype=np.uint64),
        tally,
        step=record.count("chains/step"),
        value=record.array("chains/value", count, 1) if "chains/value" in record.arrays else None,
        moments=record.array("chains/moments", count, moments) if seen else None,
        seen=seen,
        counts=counts,
    )
