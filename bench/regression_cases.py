"""Regressions for the benchmarks: as fastprox is given them, and as arrays for its peers."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bench import data

_GROUP = re.compile(r"\+\s*\(([^|()]+)\|([^()]+)\)")
# Each data set's formula, family and priors' scales. The coefficients' priors are normal, and the rest exponential.
CASES = {
    "radon": ("log_radon ~ floor + (1|county)", "gaussian", {"coefficients": 10, "sigma": 1, "sd": 1}),
    "sleepstudy": ("Reaction ~ Days + (Days|Subject)", "gaussian", {"coefficients": 500, "sigma": 50, "sd": 50}),
    "grouseticks": ("TICKS ~ C(YEAR) + cHEIGHT", "negative_binomial", {"coefficients": 2.5, "shape": 1}),
    "verbagg": (
        "agrees ~ Anger + Gender + btype + situ + (1|item) + (1|id)",
        "logistic",
        {"coefficients": 2.5, "sd": 1},
    ),
    "insteval": ("rating ~ service + (1|student) + (1|lecturer)", "gaussian", {"coefficients": 5, "sigma": 1, "sd": 1}),
}


@dataclass(frozen=True)
class Group:
    """Row i gains values[i] . effects[level[i]]. There are one or two columns."""

    name: str
    columns: list[str]
    labels: list[Any]
    level: np.ndarray
    values: np.ndarray


@dataclass(frozen=True)
class Case:
    formula: str
    family: str
    scales: dict[str, float]
    table: pd.DataFrame

    @classmethod
    def load(cls, name: str, folder: Path | None) -> "Case":
        return cls(*CASES[name], pd.read_csv(data.find(name, folder)))

    def arrays(self) -> tuple[np.ndarray, pd.DataFrame, list[Group]]:
        """y, X with the intercept first, and the groups."""
        from formulaic import model_matrix

        y, X = model_matrix(_GROUP.sub("", self.formula), self.table)
        groups = []
        for terms, name in _GROUP.findall(self.formula):
            values = model_matrix(terms, self.table)
            level, labels = pd.factorize(self.table[name], sort=True)
            groups.append(Group(name, list(values.columns), list(labels), level, values.to_numpy(float)))
        return y.to_numpy(float)[:, 0], X, groups

    def in_order_of_names(self, draws: dict[str, np.ndarray]) -> np.ndarray:
        """Stack a peer's (chain, draw, ...) arrays, sorted by the names that fastprox gives each quantity."""
        _, X, groups = self.arrays()
        named = {name: draws["beta"][..., at] for at, name in enumerate(X.columns)}
        named |= {name: draws[name] for name in ("sigma", "shape") if name in draws}
        for group in groups:
            if len(group.columns) == 2:
                named[f"cor({','.join(group.columns)}|{group.name})"] = draws[f"cor_{group.name}"]
            for a, column in enumerate(group.columns):
                named[f"sd({column}|{group.name})"] = draws[f"sd_{group.name}"][..., a]
                for j, label in enumerate(group.labels):
                    named[f"{column}|{group.name}[{label}]"] = draws[f"b_{group.name}"][..., j, a]
        return np.stack([named[name] for name in sorted(named)], axis=-1)
