"""The value of an expression on a table, found by walking its tree through the allowed functions alone."""

import ast
import inspect
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastprox._validation import checks
from fastprox.regression.formula import functions
from fastprox.regression.formula.expression import NAMESPACES, Expression
from fastprox.regression.formula.functions import ALL, FIRST, FUNCTIONS, SECOND, Function, Refusal, at_most
from fastprox.regression.formula.table import (
    DATES,
    ColumnError,
    Table,
    Template,
    as_fitted,
    is_time,
    kind_of,
    template_of,
    time_as_number,
)

_OPERATORS: dict[type, str] = {
    ast.Add: "np.add",
    ast.Sub: "np.subtract",
    ast.Mult: "np.multiply",
    ast.Div: "np.divide",
    ast.FloorDiv: "np.floor_divide",
    ast.Mod: "np.mod",
    ast.Pow: "np.power",
    ast.MatMult: "np.dot",
    ast.USub: "np.negative",
    ast.UAdd: "np.positive",
    ast.Eq: ".eq",
    ast.NotEq: ".ne",
    ast.Lt: ".lt",
    ast.LtE: ".le",
    ast.Gt: ".gt",
    ast.GtE: ".ge",
    ast.BitAnd: "&",
    ast.BitOr: "|",
    ast.Invert: "~",
}
_CONDITIONS = "write conditions as (x > 0) & (z < 1), with & for and, | for or and ~ for not"
_INSTEAD: dict[type, tuple[str, str]] = {
    ast.BitXor: ("^, which is no power here", "write ** for a power, or != for exclusive or"),
    ast.IfExp: ("'if'", "write np.where(condition, a, b)"),
    ast.In: ("'in'", "write g.isin([...])"),
    ast.NotIn: ("'not in'", "write ~g.isin([...])"),
    ast.Not: ("'not'", _CONDITIONS),
    ast.BoolOp: ("'and' or 'or'", _CONDITIONS),
    ast.Compare: ("a chain of comparisons", _CONDITIONS),
}
_ORDERINGS = (".lt", ".le", ".gt", ".ge", ".between", ".min", ".max")  # these follow a declared order of levels
# These functions take a list of columns. All others read a list as one array.
_TAKE_LISTS = ("np.c_", "np.choose", "np.column_stack", "np.select")
# A spline may have this many pieces, since its basis is dense and is built one column at a time.
_MOST_PIECES = 1000
MOST_KNOTS = _MOST_PIECES + 2 * (functions.MOST_DEGREE + 1)  # formulaic repeats those at the ends


class Contrast(NamedTuple):
    """One of `functions.CONTRASTS`, with its arguments."""

    name: str
    arguments: Sequence[Any] = ()
    keywords: dict[str, Any] | None = None


class Coded(NamedTuple):
    """What C(...) gives: values that are to be taken as levels. The fields are its arguments."""

    data: Any
    contrasts: Any = None
    levels: Any = None
    spans_intercept: bool = True


class Basis(NamedTuple):
    """The columns of a polynomial or a spline. If they sum to one, they span the intercept."""

    columns: Any
    spans_intercept: bool


class Factor:
    """An expression, with what it learned from the first table that it saw. None of that is code or a row of data.

    Attributes
    ----------
    templates : dict
        For each column that it reads, the fitted one's kind and order.
    learned : dict
        By the text of each call of `scale`, `bs` and the like, its means or knots; and by their own text, the
        further arguments of those and of `C`.
    reads_other_rows : bool
        A row's value depends on other rows or on its own position, so it has none in a new table.
    """

    def __init__(self, expression: Expression) -> None:
        self.expression = expression
        self.templates: dict[str, Template] = {}
        self.learned: dict[str, Any] = {}
        self.reads_other_rows = False

    def values(self, table: Table) -> Any:
        """A column, a `Coded` or a `Basis`."""
        expression = self.expression
        if self.reads_other_rows and not (table.is_fitted and table.changed.isdisjoint(expression.reads)):
            raise ValueError(
                f"The term {expression.name!r} depends on other rows than its own, so it means something else in "
                "new_data; use center(x) or scale(x), which remember the fitted rows, or make it a column."
            )
        columns = {name: table[name] for name in expression.reads}
        if self.templates:
            columns = {name: as_fitted(name, column, self.templates[name]) for name, column in columns.items()}
        else:
            self.templates = {name: template_of(column) for name, column in columns.items()}
        if expression.is_column:
            return columns[expression.name]
        try:
            with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):  # what is not finite is refused
                return _Walk(self, columns, table).result()
        except Refusal as reason:
            raise expression.error(reason) from None
        except ColumnError:
            raise
        except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
            raise expression.error(f"cannot be evaluated on {table.name}: {str(error).rstrip('.')}") from None

    def numbers(self, values: Any, table: Table) -> checks.Array:
        """A finite float for each row, from what `values` gave."""
        expression = self.expression
        is_column = not isinstance(values, Coded | Basis)
        if is_column and is_time(values):
            raise time_as_number(next((name for name in expression.reads if is_time(table[name])), expression.text))
        if not is_column or kind_of(values) != "numbers":
            raise expression.error("must give one number for each row, but it does not")
        numbers = checks.floats(expression.text, np.asarray(values), copy=False)
        is_finite = np.isfinite(numbers)
        if not is_finite.all():
            raise ValueError(
                f"The term {expression.name!r} is {numbers[is_finite.argmin()]} in row {is_finite.argmin()} of "
                f"{table.name}; drop those rows or change the term, since every value must be finite."
            )
        return numbers


class _Walk:
    """One evaluation of a factor's tree. Exactly those values that vary by row are pandas Series or DataFrames."""

    def __init__(self, factor: Factor, columns: dict[str, Any], table: Table) -> None:
        self.factor = factor
        self.table = table
        self.columns = {spelling: columns[name] for spelling, name in factor.expression.columns.items()}

    def result(self) -> Any:
        value = self._value(self.factor.expression.tree)
        if not isinstance(value, Coded | Basis):
            value = self._whole_column(value)
            value = Basis(value, False) if value.ndim == 2 else value
        if isinstance(value, Basis) and value.columns.empty:
            raise Refusal("gives no column; raise its degree")
        return value

    def _whole_column(self, value: Any) -> Any:
        if _is_per_row(value) and len(value) == self.table.rows:
            return value
        if isinstance(value, int | float | np.number):
            return _per_row(np.full(self.table.rows, value))
        if isinstance(value, Contrast) or np.shape(value)[:1] != (self.table.rows,):
            raise Refusal("must give one value for each row, but it does not")
        self.factor.reads_other_rows = True
        return _per_row(value)

    def _value(self, node: ast.AST) -> Any:
        match node:
            case ast.Constant(value=int(value)) if abs(value) >= 2**63:
                return float(value)
            case ast.Constant(value=int() | float() | str() | None):
                return node.value
            case ast.Name(id=name) if name in self.columns:
                return _per_row(self.columns[name].copy())
            case ast.Name() | ast.Attribute():
                return self._named(node)
            case ast.List(elts=items) | ast.Set(elts=items):
                return [self._operand(item) for item in items]
            case ast.Tuple(elts=items):
                return tuple(self._operand(item) for item in items)
            case ast.Dict(keys=keys, values=items) if all(keys):
                return {self._value(key): self._operand(item) for key, item in zip(keys, items, strict=True) if key}
            case ast.Slice(lower=lower, upper=upper, step=step):
                return slice(*(part and self._value(part) for part in (lower, upper, step)))
            case ast.UnaryOp(op=operator, operand=operand):
                return self._operator(operator, [operand])
            case ast.BinOp(left=left, op=operator, right=right) | ast.Compare(left, [operator], [right]):
                return self._operator(operator, [left, right])
            case ast.Subscript(value=owner, slice=index):
                return self._subscript(owner, index)
            case ast.Call():
                return self._call(node)
        raise _unsupported(node)

    def _operand(self, node: ast.AST, keeps_order: bool = False) -> Any:
        """Its value as functions take it: categories as their values, and dates of any kind as pandas' own."""
        import pandas as pd

        value = self._value(node)
        if isinstance(value, Coded):
            raise Refusal("has C(...) inside another call; write C around the whole of it")
        if isinstance(value, Basis):
            return value.columns
        if isinstance(value, pd.Series):
            if isinstance(value.dtype, pd.CategoricalDtype) and not (keeps_order and value.dtype.ordered):
                value = value.astype(value.dtype.categories.dtype)
            if value.dtype == object and kind_of(value) == "numbers":
                value = value.astype(float)
            elif value.dtype == object and is_time(value):
                value = pd.to_datetime(value) if kind_of(value) in DATES else value.infer_objects()
        return value

    def _resolve(self, node: ast.AST) -> tuple[str, ast.AST | None]:
        """The name that a function or a constant is listed under, and for a method what it is called on."""
        path = ""
        while isinstance(node, ast.Attribute):
            path = f".{node.attr}{path}"
            node = node.value
            is_namespace = isinstance(node, ast.Attribute) and node.attr in ("dt", "str", "cat")
            if not is_namespace and not self._is_dotted_name(node):
                return path, node
        if not isinstance(node, ast.Name):
            raise _unsupported(node)
        return node.id + path, None

    def _is_dotted_name(self, node: ast.AST) -> bool:
        while isinstance(node, ast.Attribute):
            node = node.value
        return isinstance(node, ast.Name) and (node.id in NAMESPACES or node.id not in self.columns)

    def _named(self, node: ast.AST) -> Any:
        name, owner = self._resolve(node)
        if name == ".cat.codes" and owner is not None:
            column = self._value(owner)
            self.factor.reads_other_rows |= not column.cat.ordered  # its levels are then whichever the rows have
            return column.cat.codes.astype(np.int64)
        if name in functions.ATTRIBUTES and owner is not None:
            return self._apply(name, functions.ATTRIBUTES[name], [self._operand(owner)], {})
        if name in functions.CONTRASTS:
            return Contrast(name)
        values = functions.CONSTANTS | functions.TYPES
        if name in values:
            return values[name]
        if name in FUNCTIONS:
            raise Refusal(f"names the function {name!r} without calling it; write {name}(...)")
        if name in ("TRUE", "FALSE"):
            raise Refusal(f"has {name}; write {name.title()}")
        if owner is not None or name.startswith(("np.", "contr.")) or f"np.{name}" in functions.CONSTANTS:
            raise functions.unknown_function(name)
        raise self.table.lacks(name)

    def _operator(self, operator: ast.AST, nodes: list[ast.expr]) -> Any:
        if type(operator) not in _OPERATORS:
            raise _unsupported(operator)
        if any(isinstance(node, ast.List | ast.Tuple) for node in nodes) and not isinstance(operator, ast.MatMult):
            raise Refusal("applies an operator to a list; write g.isin([...]), np.array([...]) or the list in full")
        name = _OPERATORS[type(operator)]
        return self._apply(name, FUNCTIONS[name], [self._operand(node, name in _ORDERINGS) for node in nodes], {})

    def _subscript(self, owner: ast.expr, node: ast.expr) -> Any:
        index = self._operand(node)
        if ast.unparse(owner) == "np.c_":
            return self._apply("np.c_", FUNCTIONS["np.column_stack"], [index], {})
        if isinstance(owner, ast.Attribute) and owner.attr == "str" and isinstance(index, int | slice):
            return self._operand(owner.value).str[index]
        value = self._operand(owner)
        parts = index if isinstance(index, tuple) else (index,)
        if np.ndim(value) != 1 and not all(isinstance(part, int | slice) for part in parts):
            raise Refusal("indexes a matrix by other than numbers and slices; make the term a column")
        if _is_per_row(value) and value.ndim == 2 and parts[0] == slice(None):
            return self._apply("[]", Function(lambda frame: frame.iloc[index], FIRST, 1), [value], {})
        return self._apply("[]", Function(lambda items, at: items[at], SECOND, 2), [value, index], {})

    def _call(self, node: ast.Call) -> Any:
        name, owner = self._resolve(node.func)
        if any(each.arg is None or each.arg.startswith("_") for each in node.keywords):
            raise _unsupported(node)
        if name in functions.CONTRASTS:
            return Contrast(name, *self._settings(node.args, node.keywords))
        if name in ("I", "Q", "C", *functions.TRANSFORMS):
            return self._special(name, node)
        if name not in FUNCTIONS:
            raise functions.unknown_function(name)
        nodes = node.args if owner is None else [owner, *node.args]
        arguments = [self._operand(each, name in _ORDERINGS) for each in nodes]
        keywords = {str(each.arg): self._operand(each.value) for each in node.keywords}
        return self._apply(name, FUNCTIONS[name], arguments, keywords)

    def _apply(self, name: str, function: Function, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        if len(arguments) > function.positional:
            cure = "write log10(x), or log(x) / log(base)" if name in ("log", "np.log") else "pass fewer, or name them"
            raise Refusal(f"gives {name} too many arguments; {cure}")
        if extra := keywords.keys() - function.keywords:
            raise Refusal(f"gives {name} the argument {min(extra)!r}, which a formula cannot; leave it out")
        values = _entries([*arguments, *keywords.values()], function.by_row is not ALL or name in _TAKE_LISTS)
        columns = list(filter(_is_per_row, values))
        if function.by_row is ALL:
            arrays = [value for value in values if not isinstance(value, type) and np.ndim(value)]
            if len({np.shape(value) for value in arrays}) > 1:
                raise Refusal("combines arrays of different shapes; give each one value for each row")
            is_by_row = len(arrays) == len(columns)
        else:
            is_by_row = len(columns) == sum(map(_is_per_row, arguments[function.by_row]))
            is_by_row |= name in functions.REDUCTIONS and _is_across_columns(arguments, keywords)
            is_by_row |= name == "np.stack" and keywords.get("axis") in (1, -1) and len(columns) == len(arguments[0])
        has_time = any(map(is_time, columns))
        wants_number = name in functions.TYPES or name in (".astype", "np.array", "np.asarray", "np.interp")
        try:
            result = function.call(*arguments, **keywords)
        except TypeError:
            if not has_time or name in (*_ORDERINGS, ".eq", ".ne"):
                raise
            raise self._time_as_number() from None
        if has_time and wants_number and np.asarray(result).dtype.kind in "iuf":  # a time's unit varies by table
            raise self._time_as_number()
        if columns and is_by_row and np.ndim(result):
            return _per_row(result)
        self.factor.reads_other_rows |= bool(columns)
        return result.to_numpy() if _is_per_row(result) and len(result) != self.table.rows else result

    def _special(self, name: str, node: ast.Call) -> Any:
        if not node.args or (name in ("I", "Q") and len(node.args) + len(node.keywords) > 1):
            raise Refusal(f"gives {name} the wrong arguments; write it as in {name}(x)")
        if name == "I":
            return self._value(node.args[0])
        if name == "Q":
            return _per_row(self.columns[ast.unparse(node)].copy())
        arguments, keywords = self._settings(node.args[1:], node.keywords)
        if name == "C":
            if len(arguments) > 1 or keywords.keys() - set(Coded._fields[1:]):
                raise Refusal("gives C the wrong arguments; write it as in C(g, contr.sum, levels=['b', 'a'])")
            data = self._value(node.args[0])
            if not isinstance(data, Coded | Basis):
                data = self._whole_column(data)
            if isinstance(data, Coded | Basis) or data.ndim > 1:
                raise Refusal("gives C other than one plain column; write it as in C(g)")
            return Coded(data, *arguments, **keywords)
        data = self._whole_column(self._operand(node.args[0]))
        if is_time(data):
            raise self._time_as_number()
        if data.ndim == 1 and kind_of(data) != "numbers":
            raise Refusal(f"passes text to {name}; convert the column to numbers")
        state = self.factor.learned.setdefault(f"state of {ast.unparse(node)}", {})
        result = _transformed(name, data.to_numpy(float), arguments, keywords, state)
        # A centre or a scale that is a list may still have an entry for each row.
        shapes = [np.shape(state.get(key)) for key in ("center", "scale")]
        self.factor.reads_other_rows |= any(len(shape) == data.ndim and shape[0] > 1 for shape in shapes)
        return result

    def _settings(self, nodes: list[ast.expr], named: list[ast.keyword]) -> tuple[list[Any], dict[str, Any]]:
        return list(map(self._remembered, nodes)), {str(each.arg): self._remembered(each.value) for each in named}

    def _remembered(self, node: ast.expr) -> Any:
        """A setting such as knots=np.quantile(x, [0.3, 0.7]) keeps the value that the fitted rows gave it."""
        factor = self.factor
        text = ast.unparse(node)
        if text not in factor.learned:
            before = factor.reads_other_rows
            factor.learned[text] = self._operand(node)
            factor.reads_other_rows = before or _is_per_row(factor.learned[text])
        return factor.learned[text]

    def _time_as_number(self) -> ColumnError:
        return time_as_number(next(name for name in self.factor.expression.reads if is_time(self.table[name])))


def _transformed(name: str, x: checks.Array, arguments: list[Any], keywords: dict[str, Any], state: dict) -> Any:
    import pandas as pd
    from formulaic.transforms import TRANSFORMS

    transform = TRANSFORMS[name]
    settings = inspect.signature(transform).bind(x, *arguments, **keywords).arguments
    degree = settings.get("degree", 1)
    pieces = settings.get("df") or np.size(settings.get("knots", ()))
    at_most("a degree", degree, functions.MOST_DEGREE)
    at_most("a df", pieces, _MOST_PIECES)
    checks.fits_in_memory(f"{name}'s columns for {len(x)} rows", 3.0 * len(x) * (pieces + degree), "lower its df")
    is_orthogonal = name == "poly" and not settings.get("raw")
    if is_orthogonal and not state and degree >= len(np.unique(x)):
        raise Refusal(f"has the degree {degree} on only {len(np.unique(x))} distinct values; lower it")
    result = transform(x, *arguments, _state=state, **keywords)
    if isinstance(result, dict):
        is_cubic_basis = name != "bs" and settings.get("constraints") is None
        return Basis(pd.DataFrame(dict(result)), is_cubic_basis or bool(settings.get("include_intercept")))
    return pd.DataFrame(np.asarray(result), columns=range(1, degree + 1)) if is_orthogonal else _per_row(result)


def _is_per_row(value: Any) -> bool:
    return hasattr(value, "iloc")


def _per_row(values: Any) -> Any:
    import pandas as pd

    if _is_per_row(values):
        return values
    return pd.DataFrame(values) if np.ndim(values) == 2 else pd.Series(values)


def _entries(arguments: list[Any], opens_lists: bool) -> list[Any]:
    """The arguments, with the entries of any dicts, and perhaps of lists, in their place."""
    entries: list[Any] = []
    for argument in arguments:
        if isinstance(argument, dict):
            entries += argument.values()
        else:
            entries += argument if opens_lists and isinstance(argument, list | tuple) else [argument]
    return entries


def _is_across_columns(arguments: list[Any], keywords: dict[str, Any]) -> bool:
    """As in np.mean([a, b], axis=0), or np.mean(np.c_[a, b], axis=1)."""
    data = arguments[0]
    axis = keywords.get("axis", arguments[1] if len(arguments) > 1 else None)
    if isinstance(data, list | tuple):
        return axis == 0 and all(_is_per_row(each) and each.ndim == 1 for each in data)
    return axis in (1, -1) and _is_per_row(data)


def _unsupported(node: ast.AST) -> Refusal:
    what, cure = _INSTEAD.get(type(node), ("Python that a formula cannot", "compute the term, and make it a column"))
    return Refusal(f"uses {what}; {cure}")
