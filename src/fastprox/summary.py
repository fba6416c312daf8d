"""The table that describes a posterior, for draws from this or any other sampler."""

from fastprox._diagnostics.summary import Summary, summarize

__all__ = ["Summary", "summarize"]
