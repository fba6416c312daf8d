"""Reach the functions that do not dispatch on their arguments' type, such as `np.zeros` and `special.logsumexp`.

The user's function is traced as a copy, with copies of the functions, classes, objects and containers that it names.
In those, the names of such functions mean our own. Nothing that other code can see is changed.
"""

import builtins
import sys
import warnings
from abc import ABCMeta
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from types import CellType, CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType, SimpleNamespace
from typing import Any, Generic

import numpy as np

from fastprox._tracing import stand_ins
from fastprox._tracing.array import HANDLERS, handle, holds_traced, traced
from fastprox._tracing.errors import MOST_ARRAY, is_users

# These make arrays that may be filled later, or from an iterator, so they are traced whatever their arguments.
_CREATING = {"zeros", "ones", "empty", "full", "zeros_like", "ones_like", "empty_like", "full_like", "fromiter"}
_ATOMS = frozenset([bool, int, float, str, np.float64, np.int64, type(None)])
_OWN_TO_A_CLASS = {"__dict__", "__weakref__", "__slots__", "__abstractmethods__", "_abc_impl"}


def rebound(function: Callable[..., Any], *, fills: bool = False) -> Callable[..., Any]:
    """The copy of a function. Its data are read only, unless it `fills` them: then arrays of floats become traced."""
    return _Rebinder(_package(getattr(function, "func", function)), fills).replace(function)


def _package(value: Any) -> str:
    name = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
    return (name or "").partition(".")[0]


class _Rebinder:
    def __init__(self, package: str, fills: bool) -> None:
        self.package = package
        self.fills = fills
        self.copies: dict[int, Any] = {}
        self.originals: list[Any] = []  # kept alive, so that their ids stay theirs
        self.namespaces: dict[int, dict[str, Any]] = {}
        self.builtins = vars(builtins) | stand_ins.BUILTINS | {"__import__": self._import}

    def _import(self, *args: Any, **options: Any) -> Any:
        return self.replace(__import__(*args, **options))

    def _is_users(self, value: Any) -> bool:
        return is_users(_package(value), self.package)

    def replace(self, value: Any) -> Any:
        if type(value) in _ATOMS:
            return value
        if id(value) not in self.copies:
            self._remember(value, self._replacement(value))
        return self.copies[id(value)]

    def _remember(self, value: Any, copy: Any) -> Any:
        """A copy is remembered before its parts are replaced, since one of them may lead back to it."""
        self.originals.append(value)
        self.copies[id(value)] = self.copies[id(copy)] = copy
        return copy

    def _replacement(self, value: Any) -> Any:
        kind = type(value)
        if kind is np.ndarray:
            return self._data(value)
        if kind in (tuple, list, dict):
            return self._container(value)
        if isinstance(value, ModuleType):
            is_reached = _package(value) in ("numpy", "scipy") or self._is_users(value)
            return _Module(value, self.replace) if is_reached else value
        if kind is FunctionType and self._is_users(value):
            return self._function(value)
        if kind is MethodType:
            return MethodType(self.replace(value.__func__), self.replace(value.__self__))
        if kind is partial:
            return partial(self.replace(value.func), *self.replace(value.args), **self.replace(value.keywords))
        if kind in (staticmethod, classmethod):
            return kind(self.replace(value.__func__))
        if kind is property:
            return property(*self.replace((value.fget, value.fset, value.fdel)))
        if isinstance(value, type):
            return self._class(value) if self._is_plain_class(value) else value
        if kind is SimpleNamespace:
            return self._instance(value, kind(), vars(value))
        if self._is_plain_class(kind):
            return self._instance(value, object.__new__(self.replace(kind)), _attributes(value))
        if _package(kind) == "numba" and hasattr(value, "py_func"):
            return self.replace(value.py_func)
        if kind is np.ufunc:
            return stand_ins.Ufunc(value)
        if callable(value) and _package(value) in ("numpy", "scipy"):
            return self._dispatching(value) if hasattr(value, "__name__") else value
        return stand_ins.for_object(value)

    def _data(self, array: np.ndarray) -> Any:
        if self.fills:
            return self._made(array.copy())
        view = self._made(array)
        view.flags.writeable = False
        return view

    def _made(self, array: np.ndarray) -> Any:
        is_fillable = self.fills and array.dtype == float and array.size <= MOST_ARRAY
        return traced(array) if is_fillable else array.view(stand_ins.Data)

    def _container(self, value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(self.replace, value))
        copy = self._remember(value, type(value)())
        if type(value) is dict:
            copy.update(map(self.replace, list(value.items())))
        else:
            copy += value if _ATOMS.issuperset(map(type, value)) else map(self.replace, value)
        return copy

    def _function(self, function: FunctionType) -> FunctionType:
        shared = function.__globals__
        if id(shared) not in self.namespaces:
            self.namespaces[id(shared)] = shared | {"__builtins__": self.builtins}
        namespace = self.namespaces[id(shared)]
        originals = function.__closure__ or ()
        unfilled = [cell for cell in originals if id(cell) not in self.copies]
        cells = [self._remember(cell, CellType()) for cell in unfilled]
        closure = tuple(self.copies[id(cell)] for cell in originals)
        copy = self._remember(function, FunctionType(function.__code__, namespace, function.__name__, None, closure))
        copy.__defaults__ = self.replace(function.__defaults__)
        copy.__kwdefaults__ = self.replace(function.__kwdefaults__)
        copy.__dict__ = self.replace(function.__dict__)
        for cell, original in zip(cells, unfilled, strict=True):
            if original != CellType():  # an empty cell has no contents to read
                cell.cell_contents = self.replace(original.cell_contents)
        for name in _names(function.__code__) & namespace.keys():
            namespace[name] = self.replace(namespace[name])
        return copy

    def _instance(self, value: Any, copy: Any, attributes: dict[str, Any]) -> Any:
        self._remember(value, copy)
        vars(copy).update({name: self.replace(part) for name, part in attributes.items()})
        return copy

    def _is_plain_class(self, kind: type) -> bool:
        """Whether it is the user's, and making another like it, or dropping an instance, runs nobody's code."""
        if type(kind) not in (type, ABCMeta) or kind.__new__ is not object.__new__ or not self._is_users(kind):
            return False
        bases = set(kind.__mro__) - {object, Generic}
        return not any(name in vars(base) for base in bases for name in ["__del__", "__init_subclass__"])

    def _class(self, kind: type) -> type:
        bases = tuple(self.replace(base) for base in kind.__bases__ if base is not Generic)
        if id(kind) in self.copies:  # a method of a base named it
            return self.copies[id(kind)]
        copy = self._remember(kind, type(kind)(kind.__name__, bases, {}))
        for name, part in vars(kind).items():
            if name not in _OWN_TO_A_CLASS and type(part) is not MemberDescriptorType:  # the copy needs no slots
                setattr(copy, name, self.replace(part))
        return copy

    def _dispatching(self, function: Any) -> Any:
        """NumPy's or SciPy's function, but with its handler for a call that has a traced array, even inside a list."""
        name = function.__name__
        homes = [home for home, handled in HANDLERS if handled == name]
        homes = [home for home in homes if getattr(sys.modules.get(home), name, None) is function]

        def dispatch(*args: Any, like: Any = None, **options: Any) -> Any:
            is_traced = holds_traced((like, args, [*options.values()]))
            if homes and (name in _CREATING or is_traced):
                return handle((homes[0], name), *args, **options)
            # SciPy deprecates the arrays of objects that traced ones become, which the user never passed.
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning) if is_traced else nullcontext():
                result = function(*args, **options)
            return self._made(result) if type(result) is np.ndarray else result

        return dispatch


def _attributes(value: Any) -> dict[str, Any]:
    """Those in its dict and those in its slots."""
    state: Any = object.__getstate__(value)
    in_dict, in_slots = state if type(state) is tuple else (state, {})
    return (in_dict or {}) | in_slots


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(each) for each in code.co_consts if isinstance(each, CodeType)))


class _Module:
    """A module whose attributes are replaced as they are read."""

    def __init__(self, module: ModuleType, replace: Callable[[Any], Any]) -> None:
        self.__module = module
        self.__replace = replace

    def __getattr__(self, name: str) -> Any:
        value = self.__replace(getattr(self.__module, name))
        setattr(self, name, value)
        return value
