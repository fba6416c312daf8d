"""Regressions for the benchmarks: as fastprox is given them, and as arrays for its peers.

A folder holds NAME.csv for each data set, and cases.json, which maps a case to its `data`, `formula`, `family` and
`priors` (a name in scipy.stats and its arguments).
"""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

_GROUP = re.compile(r"\+\s*\(([^|()]+)\|([^()]+)\)")
_INSTEVAL = {
    "data": "insteval",
    "formula": "rating ~ service + (1|student) + (1|lecturer)",
    "family": "gaussian",
    "priors": {"coefficients": ["norm", 0, 5], "sigma": ["expon", 0, 1], "sd": ["expon", 0, 1]},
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
    priors: dict[str, list]
    table: pd.DataFrame

    @classmethod
    def load(cls, name: str, folder: Path) -> "Case":
        about = (json.loads((folder / "cases.json").read_text()) | {"insteval": _INSTEVAL})[name]
        return cls(about["formula"], about["family"], about["priors"], pd.read_csv(folder / f"{about['data']}.csv"))

    def scale(self, key: str) -> float:
        """Of a prior: normal for the coefficients, and exponential for the rest."""
        return self.priors[key][2]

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

    def named(self, draws: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """A peer's (chain, draw, ...) arrays, under the names that fastprox gives each quantity."""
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
        return named
