"""Design matrices from formulaic, held to stricter rules than its own."""

import re
import warnings
from typing import Any

import numpy as np

from fastprox._validation import checks
from fastprox._validation.checks import Array
from fastprox.regression.syntax import columns_in
from fastprox.regression.table import Table, check_same_kind

_FUNCTIONS = {name: getattr(np, name) for name in ("sqrt", "log1p", "sin", "cos")}  # beside formulaic's own
_KEPT_ROWS = 16  # fitted rows that are evaluated again beside new ones
_LARGE = 2e7  # entries of indicator columns, beyond which the matrix is built sparse


def formulaic() -> Any:
    try:
        import formulaic
    except ImportError:
        raise ImportError(
            'Regression needs formulaic; install it, or this package with its extra: pip install ".[formula]".'
        ) from None
    return formulaic


class Terms:
    """The columns of a formula's right-hand side, with what was learned from the fitted rows: levels, means, knots.

    Attributes
    ----------
    names : tuple of str
    has_intercept : bool
        The first column is the intercept.
    """

    def __init__(self, text: str, label: str | None = None) -> None:
        """`label` is what errors call it."""
        self.text, self.label = text, label or text.removeprefix("1 + ").strip()

    def fit(self, table: Table) -> Any:
        """The matrix for the rows that define the model. It is sparse if it has very many indicators."""
        self.reads = columns_in(self.text, table.names)
        self.spec = None
        if self.text == "1":
            self.names, self.has_intercept = ("Intercept",), True
            return np.ones((table.rows, 1))
        columns = {name: _without_unused_levels(column) for name, column in table.columns(self.reads).items()}
        matrix = self._evaluate(table, columns, table.rows, table.rows * self._indicators(columns) > _LARGE)
        assert self.spec is not None
        self.names = tuple(self.spec.column_names)
        self.has_intercept = any(str(term) == "1" for term in self.spec.terms)
        kept = np.unique(np.linspace(0, table.rows - 1, _KEPT_ROWS).astype(int))
        self.kept_columns = {name: column[kept] for name, column in columns.items()}
        self.kept_rows = _dense(matrix[kept])
        return matrix

    def of(self, table: Table) -> Any:
        """The matrix for new rows. Fitted rows go with them, and change if a term looks beyond its own row."""
        if self.spec is None:
            return np.ones((table.rows, 1))
        columns = {name: _joined(name, table[name], kept) for name, kept in self.kept_columns.items()}
        matrix = self._evaluate(table, columns, table.rows + len(self.kept_rows), self.spec.output == "sparse")
        tolerance = 1e-9 * abs(self.kept_rows).max(axis=0, initial=0)
        if (changed := (abs(_dense(matrix[table.rows :]) - self.kept_rows) > tolerance).any(axis=0)).any():
            raise ValueError(
                f"The term {self.names[changed.argmax()]!r} depends on other rows than its own, so it means something "
                "else in new_data; use center(x) or scale(x), which remember the fitted rows, or make it a column."
            )
        return matrix[: table.rows]

    def _indicators(self, columns: dict[str, Any]) -> int:
        """Roughly how many columns its categorical factors make."""
        coded = columns_in(" ".join(re.findall(r"\bC\(([^,)]*)", self.text)), columns)
        sizes = [len(column.categories) for column in columns.values() if hasattr(column, "categories")]
        return sum(sizes) + sum(len(np.unique(columns[name])) for name in coded)

    def _evaluate(self, table: Table, columns: dict[str, Any], rows: int, sparse: bool) -> Any:
        import pandas as pd

        library = formulaic()
        frame = pd.DataFrame(columns, pd.RangeIndex(rows), copy=False)
        materializer = library.materializers.PandasMaterializer(frame, _FUNCTIONS)
        try:
            with warnings.catch_warnings(), np.errstate(all="ignore"):
                warnings.simplefilter("ignore")  # what it warns of is refused below
                output = "sparse" if sparse else "numpy"
                spec = self.spec or library.ModelSpec(library.Formula(self.text), na_action="ignore", output=output)
                result = materializer.get_model_matrix(spec)
        except MemoryError:
            raise
        except Exception as error:
            if unknown := re.search(r"NameError: (?:`([^`]*)` is not present|name '([^']*)' is not)", str(error)):
                name = unknown[1] or unknown[2]
                if not re.search(rf"{re.escape(name)}\s*\(", self.text):
                    raise table.lacks(name) from None
                raise ValueError(
                    f"The formula calls {name!r}, which it cannot use there; write np.{name} for one of NumPy's "
                    "functions, or make the term a column."
                ) from None
            reason = re.sub(r"\x1b\[[\d;]*m", "", str(error))
            raise ValueError(
                f"The formula's part {self.label!r} cannot be evaluated on {table.name}: {reason}"
            ) from None
        self.spec = self.spec or result.model_spec
        _check_factors(materializer.factor_cache, self.spec.encoder_state, table.name)
        matrix = result.__wrapped__
        if sparse:
            from scipy.sparse import csr_array

            matrix = csr_array(matrix, dtype=float)
            entries = matrix.tocoo()
            bad = np.transpose(entries.coords)[~np.isfinite(entries.data)]
        else:
            matrix = checks.floats(f"the formula's part {self.label!r}", matrix, copy=False).reshape(rows, -1)
            bad = np.argwhere(~np.isfinite(matrix))
        if len(bad):
            row, column = bad[0]
            raise ValueError(
                f"The term {self.spec.column_names[column]!r} is {matrix[row, column]} in row {row} of {table.name}; "
                "drop those rows or change the term, since every value must be finite."
            )
        return matrix


class Expression(Terms):
    """One number per row, from Python such as `log(t)`."""

    def __init__(self, text: str) -> None:
        super().__init__(f"0 + I({text})", text)

    def _evaluate(self, table: Table, columns: dict[str, Any], rows: int, sparse: bool) -> Array:
        matrix = super()._evaluate(table, columns, rows, False)
        assert self.spec is not None
        if matrix.shape[1] != 1 or self.spec.factor_contrasts:
            raise ValueError(f"The formula's part {self.label!r} must give one number for each row, but it does not.")
        return matrix


def _check_factors(factors: Any, states: Any, table: str) -> None:
    """formulaic would code an unknown level as the reference level, and read a date as nanoseconds."""
    import pandas as pd

    for name, (_, state) in states.items():
        values = getattr(factors[name].values, "__wrapped__", None)
        if getattr(getattr(values, "dtype", None), "kind", "") in ("M", "m") and "categories" not in state:
            raise ValueError(f"The term {name!r} holds dates or durations; turn it into numbers, such as days.")
        if "categories" in state and values is not None:
            known = set(state["categories"])
            if unknown := [level for level in np.asarray(pd.unique(values)).tolist() if level not in known]:
                listed = ", ".join(map(repr, state["categories"][:10]))
                raise ValueError(
                    f"{name} is {unknown[0]!r} in {table}, a level that the model has no coefficient for; "
                    f"its levels are {listed}{', ...' if len(known) > 10 else ''}."
                )


def _without_unused_levels(column: Any) -> Any:
    is_full = not hasattr(column, "categories") or np.bincount(column.codes, minlength=len(column.categories)).all()
    return column if is_full else column.remove_unused_categories()


def _joined(name: str, new: Any, kept: Any) -> Any:
    """New values and then fitted ones, in the fitted column's type and order of levels."""
    import pandas as pd

    check_same_kind(name, kept, new)
    values = np.concatenate([np.asarray(new), np.asarray(kept)])
    if not hasattr(kept, "categories"):
        return values
    unseen = pd.Index(pd.unique(values)).difference(kept.categories, sort=False)
    return pd.Categorical(values, kept.categories.append(unseen) if len(unseen) else kept.categories, kept.ordered)


def _dense(matrix: Any) -> Array:
    return matrix.toarray() if hasattr(matrix, "toarray") else matrix
