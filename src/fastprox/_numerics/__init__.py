"""Matrices by structure, and the changes of coordinates that are built from them."""
