"""The array that a function is traced with. It holds slots in place of numbers, and its arithmetic adds to a graph."""

import math
import operator
import sys
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastprox._tracing import elementwise
from fastprox._tracing._instructions import Op
from fastprox._tracing.errors import check_entries, refuse
from fastprox._tracing.graph import Graph, Node, Slots

# In an array of at most _THIN columns and at least _TALL rows, each column repays an instruction of its own.
_THIN = 12
_TALL = 64

_OBJECT = np.dtype(object)
_NUMBERS = frozenset([float, int, np.float64])

GRAPH: ContextVar[Graph] = ContextVar("graph")  # the one that is being traced into
# What stands for a NumPy function, by module and name, and for a ufunc's method. `handles` fills it.
HANDLERS: dict[Any, Callable[..., Any]] = {}


def _operator(name: str, reflected: bool = False) -> Callable[..., Any]:
    if reflected:
        return lambda self, other: ufunc(name, other, self)
    return lambda self, *other: ufunc(name, self, *other)


def _in_place(name: str) -> Callable[..., Any]:
    """NumPy's scalars are immutable, but its arrays' views see the change."""
    return lambda self, other: self.assign(ufunc(name, self, other)) if self.ndim else ufunc(name, self, other)


def _method(function: Any) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: function(self, *args, **kwargs)


def _rearranging(name: str) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: self.like(getattr(self.slots, name)(*map(plain, args), **kwargs))


class Traced:
    """An array of float64, or of truth values, that depends on the input in a way that the graph records."""

    __slots__ = ("is_bool", "slots")
    __array_priority__ = 1000
    __pandas_priority__ = 10_000
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, slots: Any, is_bool: bool = False) -> None:
        self.slots: Slots = np.asarray(slots)
        self.is_bool = is_bool

    @staticmethod
    def of(node: Node, shape: tuple[int, ...], is_bool: bool = False) -> "Traced":
        return Traced(node.slots(math.prod(shape)).reshape(shape) if shape else node.first_slot(), is_bool)

    def like(self, slots: Any) -> "Traced":
        return Traced(slots, self.is_bool)

    def node(self) -> Node:
        """Its entries in C order."""
        return GRAPH.get().select(self.slots.reshape(-1))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.slots.shape

    @shape.setter
    def shape(self, shape: Any) -> None:
        self.slots = self.slots.reshape(shape)

    @property
    def ndim(self) -> int:
        return self.slots.ndim

    @property
    def size(self) -> int:
        return self.slots.size

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(bool if self.is_bool else float)

    @property
    def T(self) -> "Traced":
        return self.like(self.slots.T)

    @property
    def mT(self) -> "Traced":
        return self.like(self.slots.swapaxes(-1, -2))

    @property
    def real(self) -> "Traced":
        return self

    @property
    def values(self) -> "Traced":
        """Arithmetic with a column of a table gives a traced array, where the function expects another column."""
        return self

    def to_numpy(self) -> "Traced":
        return self

    @property
    def flat(self) -> "_Flat":
        return _Flat(self)

    def __repr__(self) -> str:
        return f"Traced(shape={self.shape})"

    def __format__(self, spec: str) -> str:
        return repr(self)

    def __len__(self) -> int:
        return len(self.slots)

    def __iter__(self) -> Iterator["Traced"]:
        return map(self.like, self.slots)

    def __getitem__(self, key: Any) -> Any:
        if type(key) in (int, slice):
            return Traced(self.slots[key], self.is_bool)
        if _is_moving_mask(key) and key.shape == self.shape:
            return _Selection(self.copy(), key.copy())
        return Traced(self.slots[_index(key)], self.is_bool)

    def __setitem__(self, key: Any, value: Any) -> None:
        if _is_moving_mask(key):
            value = _spread(value, key)
            self.assign(np.where(key.reshape(key.shape + (1,) * (self.ndim - key.ndim)), value, self))
        else:
            self.slots[_index(key)] = traced(value).astype(self.dtype).slots

    def assign(self, value: Any) -> "Traced":
        self[...] = value
        return self

    def fill(self, value: Any) -> None:
        self.assign(value)

    def astype(self, dtype: Any, **options: Any) -> Any:
        kind = np.dtype(dtype).kind
        if kind not in "biuf" or (kind == "f" and np.dtype(dtype).itemsize < 8):
            refuse(f"A trace computes in float64, not {np.dtype(dtype)}. Leave out the conversion.")
        if kind == "b" and not self.is_bool:
            return ufunc("not_equal", self, 0.0)
        if kind in "iu" and self.is_constant:
            return plain(self).astype(dtype)
        return ufunc("trunc", self) if kind in "iu" and not self.is_bool else Traced(self.slots.copy(), kind == "b")

    def sort(self, axis: int = -1) -> None:
        self.assign(np.sort(self, axis))

    def item(self, *index: Any) -> "Traced":
        return self.like(self.slots.item(*index))

    def tolist(self) -> Any:
        return [row.tolist() for row in self] if self.ndim else self

    @property
    def is_constant(self) -> bool:
        return not self.size or all(node.op is Op.CONSTANT for node in GRAPH.get().owners(self.slots.reshape(-1)))

    def __bool__(self) -> bool:
        return bool(
            plain(
                self,
                "It branches on a value that depends on x. Write np.where(condition, a, b); for a "
                "support, use Composite(target, lower=..., upper=...).",
            )
        )

    def __float__(self) -> float:
        return float(plain(self, _NOT_A_FLOAT))

    def __int__(self) -> int:
        return int(plain(self, _NOT_AN_INDEX))

    def __index__(self) -> int:
        return operator.index(plain(self, _NOT_AN_INDEX))

    def __array__(self, dtype: Any = None, copy: Any = None) -> NDArray[Any]:
        """Code that cannot be given our own `asarray` gets an array of objects, each a traced number."""
        if self.is_constant:
            return np.asarray(plain(self), dtype)
        if dtype is not None and np.dtype(dtype).kind != "O":
            refuse(_NOT_A_FLOAT)
        # SciPy's sparse matrices leave a product to their operand if it converts to a single object.
        is_opaque = sys._getframe(1).f_globals.get("__name__", "").startswith("scipy.sparse")
        objects = np.empty(1 if is_opaque else self.size, object)
        for at, entry in enumerate([self] if is_opaque else self.ravel()):
            objects[at] = entry
        return objects.reshape(() if is_opaque else self.shape)

    def __array_ufunc__(self, function: np.ufunc, method: str, *args: Any, out: Any = None, **options: Any) -> Any:
        name = function.__name__
        if method != "__call__":
            result = handle(("ufunc", method), function, *args, **options)
        elif function.signature:
            result = call(("numpy", name), function, args, options)
        else:
            mask = options.pop("where", True)
            _check_options(name, options)
            result = ufunc(name, *args, on_constants=function)
            result = result if mask is True or out is None else np.where(mask, result, out[0])
        if out and isinstance(out[0], Traced):
            return out[0].assign(result)
        # A plain array cannot hold the result. `a += x` then rebinds a, and the trace's check finds any other use.
        if out and out[0] is not args[0]:
            refuse(_NOT_FILLABLE)
        return result

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return call((function.__module__, function.__name__), function, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        """NumPy applies a ufunc to an array of objects by calling each one's method of that name."""
        if name in elementwise.FUNCTIONS:
            return lambda *others: ufunc(name, self, *others)
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        return getattr(plain(self, f"An array's {name} has no trace. Use a NumPy function in its place."), name)

    def __mul__(self, other: Any) -> Any:
        return self @ other if type(other).__name__.endswith("_matrix") else ufunc("multiply", self, other)

    def __rmul__(self, other: Any) -> Any:
        """For SciPy's older sparse classes, * is the matrix product."""
        return self.__rmatmul__(other) if type(other).__name__.endswith("_matrix") else ufunc("multiply", other, self)

    def __matmul__(self, other: Any) -> Any:
        return HANDLERS["numpy", "matmul"](self, other)

    def __rmatmul__(self, other: Any) -> Any:
        return HANDLERS["numpy", "matmul"](other, self)

    def __imatmul__(self, other: Any) -> Any:
        return self.assign(self @ other)

    def __copy__(self) -> "Traced":
        return self.like(self.slots.copy())

    def __round__(self, digits: int = 0) -> Any:
        return np.round(self, digits)

    __add__, __radd__, __iadd__ = _operator("add"), _operator("add", True), _in_place("add")
    __sub__, __rsub__, __isub__ = _operator("subtract"), _operator("subtract", True), _in_place("subtract")
    __truediv__, __rtruediv__, __itruediv__ = _operator("divide"), _operator("divide", True), _in_place("divide")
    __pow__, __rpow__, __ipow__ = _operator("power"), _operator("power", True), _in_place("power")
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _operator("floor_divide", True)
    __mod__, __rmod__ = _operator("remainder"), _operator("remainder", True)
    __imul__, __ifloordiv__, __imod__ = map(_in_place, ["multiply", "floor_divide", "remainder"])
    __iand__, __ior__, __ixor__ = map(_in_place, ["bitwise_and", "bitwise_or", "bitwise_xor"])
    __and__ = __rand__ = _operator("bitwise_and")
    __or__ = __ror__ = _operator("bitwise_or")
    __xor__ = __rxor__ = _operator("bitwise_xor")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")
    __neg__, __pos__, __abs__, __invert__ = map(_operator, ["negative", "positive", "absolute", "invert"])
    reshape, ravel, flatten, copy = map(_rearranging, ["reshape", "ravel", "flatten", "copy"])
    transpose, swapaxes, squeeze = map(_rearranging, ["transpose", "swapaxes", "squeeze"])
    diagonal, repeat, take = map(_rearranging, ["diagonal", "repeat", "take"])
    sum, prod, mean, var, std, max, min = map(_method, [np.sum, np.prod, np.mean, np.var, np.std, np.max, np.min])
    any, all, cumsum, cumprod = map(_method, [np.any, np.all, np.cumsum, np.cumprod])
    dot, trace, clip, round = map(_method, [np.dot, np.trace, np.clip, np.round])


class _Selection(np.lib.mixins.NDArrayOperatorsMixin):
    """a[mask], where the mask depends on the input. Its length is unknown, so it keeps every entry of a."""

    dtype = np.dtype(float)

    def __init__(self, entries: Traced, mask: Traced) -> None:
        self.entries = entries
        self.mask = mask

    def __array_ufunc__(self, function: np.ufunc, method: str, *args: Any, out: Any = None) -> Any:
        if method != "__call__" or function.signature:
            refuse(_NOT_AN_INDEX)
        result = _Selection(function(*[_spread(each, self.mask) for each in args]), self.mask)
        if out:
            out[0].entries = result.entries
        return out[0] if out else result

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return getattr(self, function.__name__)(*args[1:], **kwargs)

    def sum(self) -> Any:
        return np.where(self.mask, self.entries, 0.0).sum()

    def mean(self) -> Any:
        return self.sum() / self.mask.sum()

    def _refuse(self, *args: Any, **options: Any) -> Any:
        refuse(_NOT_AN_INDEX)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        refuse(_NOT_AN_INDEX)

    __array__ = __len__ = __getitem__ = __setitem__ = __bool__ = __float__ = _refuse


def _is_moving_mask(key: Any) -> bool:
    return type(key) is Traced and key.is_bool and not key.is_constant


def _spread(value: Any, mask: Traced) -> Any:
    """A single number, or a selection by this mask, as an operand for every entry."""
    if type(value) is _Selection and np.array_equal(value.mask.slots, mask.slots):
        return value.entries
    return refuse(_NOT_AN_INDEX) if np.ndim(value) else value


class _Flat:
    """An array's entries in C order, to read or to write."""

    def __init__(self, array: Traced) -> None:
        self.array = array

    def __getitem__(self, key: Any) -> Traced:
        return self.array.like(self.array.slots.flat[plain(key)])

    def __setitem__(self, key: Any, value: Any) -> None:
        self.array.slots.flat[plain(key)] = traced(value).slots


_NOT_FILLABLE = "It writes a value that depends on x into a plain array. Make that array by np.zeros(shape, like=x)."
_NOT_A_FLOAT = (
    "It needs a plain number where there is one that depends on x. Use np.exp and its like in place of math's, leave "
    "out np.float64(...), and make an array that is to be filled by np.zeros(shape, like=x)."
)
_NOT_AN_INDEX = (
    "It uses a value that depends on x as an index, a mask or a count. Write np.where(condition, a, b), or np.interp "
    "to look a value up in a table."
)


def _index(key: Any) -> Any:
    return tuple(map(_index, key)) if type(key) is tuple else plain(key, _NOT_AN_INDEX)


def _check_options(name: str, options: dict[str, Any]) -> None:
    if options.keys() - {"dtype"} or np.dtype(options.get("dtype")) != np.dtype(float):
        refuse(f"{name} has no trace with {', '.join(options)}. Leave that out.")


def plain(value: Any, reason: str = _NOT_AN_INDEX) -> Any:
    """The numbers in a traced array that is constant. Lists and tuples are searched for such arrays."""
    if type(value) in (list, tuple):
        return type(value)(plain(each, reason) for each in value)
    if not isinstance(value, Traced):
        return value
    if not value.is_constant:
        refuse(reason)
    values = GRAPH.get().values(value.slots.reshape(-1)) if value.size else np.empty(0)
    return values.reshape(value.shape).astype(value.dtype)[()]


def holds_traced(value: Any, test: Callable[[Traced], bool] = lambda array: True) -> bool:
    """Whether it is a traced array that passes the test, or a list, tuple or array of objects with one inside."""
    if type(value) is Traced:
        return test(value)
    if getattr(value, "dtype", None) is _OBJECT:
        value = np.ravel(value).tolist()
    if type(value) in (list, tuple):
        return not _NUMBERS.issuperset(map(type, value)) and any(holds_traced(each, test) for each in value)
    return False


def depends_on_input(value: Any) -> bool:
    return holds_traced(value, lambda array: not array.is_constant)


def traced(value: Any) -> Traced:
    """Any array of real numbers, or nested lists of those and of traced arrays, as a traced array."""
    if type(value) is Traced:
        return value
    graph = GRAPH.get()
    if type(value) in _NUMBERS:
        return Traced(graph.number(float(value)).first_slot())
    if holds_traced(value):
        if isinstance(value, np.ndarray) and not value.ndim:
            return traced(value.item())
        return joined(np.array, value)
    array = numbers(value)
    if not array.size:
        return Traced(np.empty(array.shape, np.int64), array.dtype == bool)
    return Traced.of(graph.constant(array), array.shape, array.dtype == bool)


def joined(function: Callable[[list[Slots]], Any], arrays: Iterable[Any]) -> Traced:
    """What the function makes of the list of these arrays, whose entries it only moves."""
    parts = [traced(each) for each in arrays]
    check_entries(sum(part.size for part in parts))
    return Traced(function([part.slots for part in parts]), all(part.is_bool for part in parts))


def numbers(value: Any) -> NDArray[Any]:
    """Data as an array of float64 or of truth values."""
    if isinstance(value, np.matrix) or hasattr(value, "tocsr"):
        refuse(f"A {type(value).__name__} has no trace here. Convert it to a plain NumPy array.")
    if type(value).__name__ == "MaskedArray" and value.mask.any():
        refuse("A masked array has no trace. Select the rows that are known, as in y[known] - mean[known].")
    array = np.asarray(value)
    if array.dtype.kind not in "biufO":
        refuse(f"A trace holds real numbers, not {array.dtype}.")
    return array if array.dtype == bool else np.asarray(value, float)


def apply(function: Callable[..., Node], *operands: Any, is_bool: bool = False) -> Traced:
    """A function of nodes, row by row, on operands that are broadcast together."""
    graph = GRAPH.get()
    arrays = [each.slots if type(each) is Traced else _constant_or_slots(each) for each in operands]
    shape = arrays[0].shape
    for array in arrays:
        if array.shape != shape and array.shape:
            shape = np.broadcast_shapes(shape, array.shape) if shape else array.shape
            check_entries(math.prod(shape))
    if 0 in shape:
        return Traced(np.empty(shape, np.int64), is_bool)
    if len(shape) > 1 and _is_better_by_columns(arrays, shape):
        wholes = [Traced(array) if array.dtype == np.int64 else array for array in np.broadcast_arrays(*arrays)]
        columns = [apply(function, *[whole[..., at].ravel() for whole in wholes]).slots for at in range(shape[-1])]
        return Traced(np.stack(columns, -1).reshape(shape), is_bool)
    nodes = []
    for array in arrays:
        flat = (array if array.size == 1 or array.shape == shape else np.broadcast_to(array, shape)).reshape(-1)
        nodes.append(graph.select(flat) if flat.dtype == np.int64 else graph.constant(flat))
    return Traced.of(function(*nodes), shape, is_bool)


def _is_better_by_columns(arrays: list[NDArray[Any]], shape: tuple[int, ...]) -> bool:
    """Whether the array is tall and thin, and an operand would have to be gathered, as in y[:, None] - means."""
    if not 1 < shape[-1] <= _THIN or math.prod(shape[:-1]) < _TALL:
        return False
    slots = (np.broadcast_to(array, shape) for array in arrays if array.dtype == np.int64 and array.size > 1)
    return any(np.diff(each.ravel(), 2).any() for each in slots)


def _constant_or_slots(value: Any) -> NDArray[Any]:
    if type(value) in _NUMBERS:
        return np.array(value, float)
    return traced(value).slots if holds_traced(value) else numbers(value).astype(float, copy=False)


def holds_truth_values(value: Any) -> bool:
    if type(value) in _NUMBERS or type(value) is Traced:
        return getattr(value, "is_bool", False)
    if hasattr(value, "tocoo"):
        return value.dtype == bool
    return traced(value).is_bool if holds_traced(value) else np.asarray(value).dtype == bool


def ufunc(name: str, *operands: Any, on_constants: Callable[..., Any] | None = None) -> Any:
    last = operands[-1]
    if type(last) is _Selection:
        entries = [_spread(each, last.mask) for each in operands]
        return _Selection(ufunc(name, *entries, on_constants=on_constants), last.mask)
    if name in elementwise.ON_TRUTH_VALUES and all(map(holds_truth_values, operands)):
        return apply(elementwise.ON_TRUTH_VALUES[name], *operands, is_bool=True)
    if name in elementwise.FUNCTIONS:
        return apply(elementwise.FUNCTIONS[name], *operands)
    if name in elementwise.PREDICATES:
        return apply(elementwise.PREDICATES[name], *operands, is_bool=True)
    return (on_constants or getattr(np, name))(*plain(operands, _missing(name)))


def call(key: Any, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """The handler under this key. Without one, the `function` itself can still be applied to constants."""
    if key in HANDLERS:
        return handle(key, *args, **kwargs)
    reason = _missing(".".join(key))
    return function(*plain(args, reason), **{name: plain(value, reason) for name, value in kwargs.items()})


def handle(key: Any, /, *args: Any, out: Any = None, **options: Any) -> Any:
    """Call the handler under this key. No handler takes `out`."""
    result = HANDLERS[key](*args, **options)
    return result if out is None else fillable(out).assign(result)


def fillable(array: Any) -> Traced:
    if not isinstance(array, Traced):
        refuse(_NOT_FILLABLE)
    return array


def _missing(name: str) -> str:
    return f"{name} has no trace. Write it with functions that have one, or pass the gradient."


def handles(module: str, *names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Register a function as the trace of these functions."""

    def register(handler: Callable[..., Any]) -> Callable[..., Any]:
        HANDLERS.update({(module, name): handler for name in names})
        return handler

    return register
