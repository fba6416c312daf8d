"""Fits of random small posteriors, scored against quadrature."""
