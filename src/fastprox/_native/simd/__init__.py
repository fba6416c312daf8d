"""Lane types and vectorised arithmetic: the only C in the package."""
