"""How the parts that a `Run` and a `Fit` share are put into a `Record` and taken out."""

from dataclasses import asdict
from typing import Any, NoReturn

import numpy as np

from fastprox._engine.chains import MET, Chains
from fastprox._geometry.tuning import Tuning
from fastprox._state.stats import Stats
from fastprox._storage.record import Record, require
from fastprox.samplers import LMC, MALA, Hamiltonian, Langevin, Proximal, Sampler

_SAMPLERS = {"LMC": LMC, "MALA": MALA, "Langevin": Langevin, "Hamiltonian": Hamiltonian, "Proximal": Proximal}
_PRECONDITIONER = ("centre", "scale", "directions", "stretch")


def unsaved_oracle(*arguments: Any) -> NoReturn:
    """Stands in for a user's oracle in a loaded result."""
    raise ValueError("The oracle was your own function, which a file cannot hold; pass it to resume as oracle=.")


def sampler_fields(sampler: Sampler) -> dict[str, Any]:
    name = next(name for name, kind in _SAMPLERS.items() if isinstance(sampler, kind))
    fields: dict[str, Any] = {"name": name, "step_size": sampler.step_size}
    if isinstance(sampler, Hamiltonian):
        fields["leaps"] = sampler.leaps
    if isinstance(sampler, Proximal):
        fields.update(oracle=sampler.method, accuracy=sampler.accuracy)
    return fields


def tuning_fields(tuning: Tuning) -> tuple[dict[str, Any], dict[str, Any]]:
    """Its plain values and its arrays."""
    plain = {
        "step_size": tuning.step_size,
        "leaps": tuning.leaps,
        "guided": bool(tuning.guided),
        "method": tuning.method,
    }
    return plain, {name: getattr(tuning, name) for name in _PRECONDITIONER}


def put_shared(record: Record, sampler: Sampler, tuning: Tuning | None, stats: Stats, chains: Chains) -> None:
    plain, arrays = (None, {}) if tuning is None else tuning_fields(tuning)
    record.put(sampler=sampler_fields(sampler), tuning=plain, stats=asdict(stats))
    record.put_arrays("tuning", **arrays)
    record.put("chains", step=chains.step, seen=chains.seen)
    names = ("positions", "streams", "value", "tally", "moments", "counts")
    record.put_arrays("chains", **{name: getattr(chains, name) for name in names})


def get_sampler(record: Record) -> Sampler:
    name = record.get("sampler/name", str)
    require(name in _SAMPLERS, f"sampler/name is {name!r:.40}")
    options = {}
    if name == "Hamiltonian":
        options["leaps"] = record.count("sampler/leaps", 1)
    if name == "Proximal":
        oracle = record.get("sampler/oracle", str)
        options["oracle"] = unsaved_oracle if oracle == "custom" else oracle
        options["accuracy"] = record.get("sampler/accuracy", float, int)
    return _SAMPLERS[name](record.get("sampler/step_size", float, int), **options)


def get_tuning(record: Record, dim: int) -> Tuning | None:
    if record.get("tuning", dict, None) is None:
        return None
    arrays = {name: record.arrays.get(f"tuning/{name}") for name in _PRECONDITIONER}
    tuning = Tuning(
        record.get("tuning/step_size", float, int, None),
        leaps=record.count("tuning/leaps", 1, optional=True),
        guided=record.get("tuning/guided", bool),
        method=record.get("tuning/method", str, None),
        **arrays,
    )
    tuning.map_for(dim)
    return tuning


def get_stats(record: Record, group: str = "stats") -> Stats:
    fields = {name: record.count(f"{group}/{name}") for name in ("values", "gradients", "trials", "invalid")}
    fields |= {name: float(record.get(f"{group}/{name}", float, int)) for name in ("acceptance", "seconds")}
    warmed = group == "stats" and record.get("stats/warmup", dict, None) is not None
    return Stats(**fields, warmup=get_stats(record, "stats/warmup") if warmed else None)


def get_chains(record: Record, moments: int) -> Chains:
    """Chains with this many columns of moments, and no gradient."""
    positions = record.array("chains/positions", None, None, finite=True)
    count, seen = len(positions), record.count("chains/seen")
    tally, counts = record.array("chains/tally", count, 7), record.array("chains/counts", 5, dtype=np.int64)
    require(((tally[:, :MET] >= 0) & (tally[:, :MET] < 2**62)).all(), "chains/tally is out of range")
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
