"""Copies of frozen dataclasses whose fields need no second check."""

from typing import Any, TypeVar

Record = TypeVar("Record")


def altered(record: Record, **fields: Any) -> Record:
    """As `dataclasses.replace`, in a tenth of the time. It checks nothing, and keeps what the record has cached."""
    copy = object.__new__(type(record))
    vars(copy).update(vars(record), **fields)
    return copy
