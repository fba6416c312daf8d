"""Time what follows a mixed model's fit, in fits: post-stratifying, contrasts, slopes and cross-validation."""

import itertools
import tracemalloc
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import fastprox as fp
from bench import console, data
from bench.point_estimates import MODELS
from bench.timing import median_of

FORMULAS = {name: MODELS[name].formula for name in ("election", "verbagg")}


def census(survey: pd.DataFrame) -> pd.DataFrame:
    """Each sex, race, age and education in 51 states, of which the survey lacks two. The counts are made up."""
    states = survey.groupby("state")[["v_prev_full", "region_full"]].first().reindex(range(1, 52)).ffill().reset_index()
    kinds = itertools.product([0, 1], [0, 1], range(1, 5), range(1, 5))
    cells = states.merge(pd.DataFrame(kinds, columns=["black", "female", "age", "edu"]), how="cross")
    people = np.random.default_rng(0).integers(100, 100_000, len(cells))
    return cells.assign(age_edu=4 * (cells.age - 1) + cells.edu, people=people)


def calls(name: str, fit: fp.Fit, table: pd.DataFrame) -> Iterator[tuple[str, Callable[[], Any]]]:
    if name == "election":
        yield "averages by state of 3,264 cells", partial(fit.predict, census(table), by="state", weights="people")
    else:
        for groups in ("average", True):
            yield f"a contrast, with `groups={groups!r}`", partial(fit.contrast, "btype", groups=groups)
            yield f"a slope, with `groups={groups!r}`", partial(fit.slope, "Anger", groups=groups)
    yield "`loo()`", fit.loo
    yield "`kfold(10)`", partial(fit.kfold, progress=False)


def megabytes(call: Callable[[], Any]) -> float:
    """The most that the call's arrays take at once."""
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def report(name: str, folder: Path | None, repeats: int) -> None:
    table = pd.read_csv(data.find(name, folder))
    rng = np.random.default_rng(0)
    seconds, fit = median_of(
        lambda: fp.sample(fp.Regression(FORMULAS[name], table, family="logistic"), rng=rng, progress=False), repeats
    )
    for label, call in calls(name, fit, table):
        own = median_of(call, repeats).seconds
        figures = console.figure(own), console.ratio(own / seconds), console.figure(megabytes(call), 2)
        console.cells(f"`{name}`", label, *figures)


def main() -> None:
    parser = console.parser(__doc__, FORMULAS)
    console.add_data(parser)
    console.add_calls(parser)
    options = parser.parse_args()
    warnings.simplefilter("ignore", fp.ReliabilityWarning)
    console.table("Data", "Call", "Seconds", "Fits", "Added memory, MB")
    for name in options.workloads:
        report(name, options.data, options.calls)


if __name__ == "__main__":
    main()
