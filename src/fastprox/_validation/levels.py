"""Checks on levels of total variation and of confidence."""

from typing import Any

from fastprox._validation import checks


def level(name: str, value: Any) -> float:
    result = checks.number(name, value)
    if not 0 < result < 1:
        raise ValueError(f"{name} is {value}; pass a number strictly between 0 and 1.")
    return result


def window_level(eps: Any) -> float:
    if (result := level("eps", eps)) >= 0.5:
        raise ValueError(f"eps is {eps}, but a window runs from level 1 - eps to eps; pass eps below 0.5.")
    return result
