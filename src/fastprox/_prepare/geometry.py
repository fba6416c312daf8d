"""Where a form has its mass, and how wide that is. Each answer is found when it is first needed, and then kept."""

from dataclasses import replace

import numpy as np

from fastprox._form.form import NormalForm, memoised
from fastprox._form.smooth import Expansion
from fastprox._native.threads import serial_blas
from fastprox._numerics.coordinates import AffineMap, Subspace
from fastprox._numerics.operators import Dense, Operator
from fastprox._prepare.barrier import Barrier, Centre
from fastprox._prepare.conditioning import conditioning_map, has_precise_rows
from fastprox._prepare.curvature import measured_curvature, narrowed
from fastprox._prepare.propriety import is_plainly_proper
from fastprox._prepare.search import find_mode
from fastprox._validation.checks import Array, frozen


@memoised
def mode(form: NormalForm) -> Array:
    """A minimiser of V. Raises `ConvergenceError` if the target is improper."""
    with serial_blas():
        found = form.known_mode()
        if found is None:
            found = _searched_mode(form)
    return frozen(np.clip(found, form.lower, form.upper))


def _searched_mode(form: NormalForm) -> Array:
    if form.origin is not None:
        outer, map = form.origin
        return map.enter(mode(outer) if has_oblique_terms(outer) else anchor(outer, map.centre))
    if has_oblique_terms(form):
        near = Barrier(form).mode(centre(form))
        # Where it can, the search lands on the walls and kinks, which the barrier only nears.
        return near if form.matrix_terms else find_mode(form, near)
    better = _conditioned(form)
    if better is not None:
        return better[0].leave(mode(better[1]))
    if form.normal is not None:
        return form.normal.centre
    smaller = reduced(form)
    if smaller is not None:
        return smaller[0].leave(mode(smaller[1]))
    shortcuts = form.smooth.shortcuts() if form.is_smooth else None
    return find_mode(form, None if shortcuts is None else shortcuts.rough_mode())


@memoised
def centre(form: NormalForm) -> Centre:
    """A typical point, well clear of the walls, with the precision of a normal law that resembles the target."""
    with serial_blas():
        if form.origin is None:
            return Barrier(form).centre(inner_point(form))
        outer, map = form.origin
        x, curvature = centre(outer)
        return Centre(map.enter(x), curvature.congruent(map.matrix))


def anchor(form: NormalForm, guess: Array | None = None) -> Array:
    """Where chains begin: the mode, or among oblique terms the centre, since a mode in a corner would trap them.

    The search begins at any `guess` if V is the user's own code, which may be undefined at the usual first points.
    """
    if has_oblique_terms(form):
        return centre(form).x
    if guess is not None and form.smooth.is_callback and form.known_mode() is None:
        return find_mode(form, guess)
    return mode(form)


def check_proper(form: NormalForm) -> None:
    """Raise `ConvergenceError` if the target is improper. This spares the search for its anchor where it can."""
    stated = form if form.origin is None else form.origin[0]
    if not is_plainly_proper(stated):
        anchor(stated)


def inner_point(form: NormalForm) -> Array:
    """A point strictly inside every wall, which takes no search."""
    if form.origin is not None:
        outer, map = form.origin
        return map.enter(inner_point(outer))
    if form.interior is not None:
        return form.interior
    # The margin is 1, or more where rounding would hide that, but at most half the box.
    margin = np.maximum(1, 1e-6 * abs(np.clip(0, form.lower, form.upper)))
    margin = np.minimum(margin, (form.upper - form.lower) / 2)
    fallback = form.smooth.fallback_start()
    return np.clip(np.zeros(form.dim) if fallback is None else fallback, form.lower + margin, form.upper - margin)


def curvature_at(form: NormalForm, x: Array) -> Operator:
    """The precision of a normal law that resembles the target, whose anchor is x."""
    known = form.known_curvature()
    if known is not None:
        return known
    if has_oblique_terms(form):
        return centre(form).curvature
    if form.origin is not None and form.matrix_terms:  # differences of gradients cannot see past walls
        outer, map = form.origin
        return curvature_at(outer, map.leave(x)).congruent(map.matrix)
    return measured_curvature(form, x)


def laplace_map(form: NormalForm, x: Array) -> AffineMap:
    """The map that whitens that normal law."""
    better = _conditioned(form)
    if better is not None:
        map, inner = better
        return AffineMap(x, map.matrix.after(laplace_map(inner, mode(inner)).matrix))
    curvature = curvature_at(form, x)
    whitener = curvature.whitener()
    if form.smooth.is_callback and whitener.is_dense:
        whitener = Dense(narrowed(form, x, curvature, whitener.array))
    return AffineMap(x, whitener)


@memoised
def spectrum(form: NormalForm) -> Array:
    """The eigenvalues of the curvature at the anchor."""
    with serial_blas():
        values = curvature_at(form, anchor(form)).eigenvalues()
    return frozen(np.maximum(values, form.smooth.convexity or 1e-32 * values.max()))


@memoised
def has_oblique_terms(form: NormalForm) -> bool:
    """Whether the target as the user stated it has a penalty or a constraint that acts through a matrix.

    Very precise observations count as constraints, unless a change of coordinates already deals with them.
    """
    if form.origin is not None:
        return has_oblique_terms(form.origin[0])
    if form.matrix_terms:
        return True
    with serial_blas():
        return has_precise_rows(form) and reduced(form) is None and _conditioned(form) is None


@memoised
def reduced(form: NormalForm) -> tuple[Subspace, NormalForm] | None:
    """A subspace across which the target can be drawn exactly, and V along it."""
    shortcuts = None if form.matrix_terms else form.smooth.shortcuts()
    found = None if shortcuts is None else shortcuts.subspace(form.restricted)
    if found is None:
        return None
    subspace, smooth, axes = found
    terms = form.terms and form.terms.in_terms_of(subspace.centre, subspace.scale).take(axes).padded(smooth.dim)
    names = np.array(form.names, object)[axes]
    labels = (*names, *["other columns"] * (smooth.dim - len(names)))
    return subspace, NormalForm(smooth, terms, labels=labels)


@memoised
def expansion(form: NormalForm) -> Expansion | None:
    """What a subsampled move needs, if V has it."""
    shortcuts = form.smooth.shortcuts()
    if shortcuts is None or not form.is_smooth:
        return None
    return shortcuts.expansion(lambda: laplace_map(form, mode(form)))


@memoised
def _conditioned(form: NormalForm) -> tuple[AffineMap, NormalForm] | None:
    """A map and V in its coordinates, where V's own Hessian is too ill-conditioned to use."""
    map = conditioning_map(form)
    if map is None:
        return None
    return map, replace(form.mapped(map), origin=None, labels=form.labels)
