"""The exceptions and warnings that fastprox defines."""

from typing import Any


class SamplingError(ValueError, RuntimeError):
    """A chain cannot go on: it diverged, or the target is not what its sampler requires."""


class ConvergenceError(SamplingError):
    """`sample` cannot reach a trustworthy answer, or the target has no mode.

    Attributes
    ----------
    result : Fit or None
        The work so far, if any draws were kept.
    """

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result


class ConvergenceWarning(UserWarning):
    """A fit of fixed length has not converged."""


class ReliabilityWarning(UserWarning):
    """Some rows' leave-one-out estimates cannot be trusted."""


class TooLargeError(MemoryError, ValueError):
    """A request does not fit in the memory that is available.

    Attributes
    ----------
    result : Fit, Run or None
        The work so far, if a run was under way.
    """

    result: Any = None
