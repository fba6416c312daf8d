"""Degenerate, badly scaled, empty and unbounded sets of constraints."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from known_laws import assert_moments
from scipy import sparse
from scipy.optimize import LinearConstraint, linprog

import fastprox as fp
from fastprox._prepare.polyhedra import interior, least_squares

INF = np.inf


def test_an_implied_equality_fixes_its_coordinates():
    target = fp.Polytope(LinearConstraint([1, 1, 0], 2, INF), lower=0, upper=1, names=["a", "b", "c"])
    fit = fp.sample(target, rng=0)
    assert fit.converged and target.fixed.tolist() == [True, True, False]
    assert (fit.draws[..., :2] == 1).all()
    assert_moments(fit.draws[..., 2:], 0.5, 12**-0.5)


@pytest.mark.parametrize("keep", ["draws", "moments"])
def test_a_constant_does_not_alarm_the_summary(keep, tmp_path):
    target = fp.Composite(fp.Gaussian([0, 0, 0]), lower=[0.1, 0, -INF], upper=[0.1, INF, INF])
    fp.sample(target, keep=keep, rng=1).save(tmp_path / "fit.npz")
    summary = fp.load(tmp_path / "fit.npz").summary()
    assert summary.problems == () and "fixed" in str(summary) and "nan" not in str(summary)
    assert (summary["mean"][0], summary["sd"][0]) == (0.1, 0)


def test_a_single_point_is_reported_as_such():
    fit = fp.sample(fp.Polytope(LinearConstraint([1, 1], 2, INF), lower=0, upper=1), rng=2)
    assert fit.converged and (fit.draws == 1).all()


SUM = [1, 1, 1, 0]


@pytest.mark.parametrize(
    "rows",
    [
        [LinearConstraint(SUM, 1, 1)],
        [LinearConstraint([SUM, SUM], 1, 1), LinearConstraint([[1, 1, 0, 0]] * 50, -INF, 1.5)],
        [LinearConstraint(1e-9 * np.array(SUM), 1e-9, INF), LinearConstraint(1e9 * np.array(SUM), -INF, 1e9)],
        [LinearConstraint(sparse.coo_matrix([SUM, [0] * 4, [1, 1, 1, 1e-3]]), [1, -1, 0], [1, 1, 1e20])],
    ],
    ids=["plain", "repeated", "rescaled", "sparse and redundant"],
)
def test_the_way_that_rows_are_written_changes_nothing(rows):
    fit = fp.sample(fp.Polytope(rows, lower=[0, 0, 0, 100], upper=[INF, INF, INF, 600]), rng=3)
    assert fit.converged and fit.draws.min() >= 0
    np.testing.assert_allclose(fit.draws[..., :3].sum(axis=2), 1, rtol=1e-14)
    assert_moments(fit.draws, [1 / 3, 1 / 3, 1 / 3, 350], [18**-0.5] * 3 + [500 / 12**0.5])


@pytest.mark.parametrize("units", [[1e-9, 1, 1e9, 1], [1e-12] * 4, [1e12] * 4])
@pytest.mark.parametrize("lower_sum", [1, -INF])
def test_the_units_of_coordinates_change_nothing(units, lower_sum):
    fit = fp.sample(fp.Polytope(LinearConstraint(1 / np.array(units), lower_sum, 1), lower=0), rng=4)
    parts = 4 if lower_sum == 1 else 5
    assert_moments(fit.draws / units, 1 / parts, np.sqrt((parts - 1) / (parts + 1)) / parts)


def test_a_set_far_from_the_origin_keeps_its_width():
    target = fp.Polytope(LinearConstraint([1, 1], 2e8 + 1, INF), lower=1e8, upper=1e8 + 1)
    assert_moments(fp.sample(target, rng=5).draws - 1e8, 2 / 3, 18**-0.5)


def test_huge_bounds_that_stand_for_none_cost_no_digits():
    target = fp.Composite(fp.Gaussian([0, 0]), lower=-1e15, upper=1e15, constraints=LinearConstraint([1, 1], 1, 1))
    fit = fp.sample(target, rng=6)
    np.testing.assert_allclose(fit.draws.sum(axis=2), 1, rtol=1e-13)
    assert_moments(fit.draws, 0.5, 0.5**0.5)


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (LinearConstraint([1, 1, 0], 2.5, INF), r"row 0 of constraints, the bounds on 'x\[0\]' and the bounds on"),
        (LinearConstraint([[0, 1, 1], [1, 1, 0], [2, 2, 0]], [0, 1, 1], [2, 1, 1]), "row 1 of constraints and row 2"),
        ([LinearConstraint([1, 1, 1], 0, 1), LinearConstraint([0, 0, 2], 3, 4)], r"row 0 of constraints\[1\]"),
        (LinearConstraint([0, 0, 0], 1, 2), "row 0"),
        (LinearConstraint([1, 1, 1], 2, 1), "lb = 2 and ub = 1 in row 0"),
    ],
)
def test_an_empty_set_names_the_rows_that_conflict(rows, cause):
    for build in (fp.Polytope, lambda rows, **box: fp.Composite(fp.Gaussian(np.zeros(3)), constraints=rows, **box)):
        with pytest.raises(ValueError, match=cause) as error:
            build(rows, lower=0, upper=1)
        assert "empty" in str(error.value)


@pytest.mark.parametrize(
    ("rows", "box", "direction"),
    [
        (LinearConstraint([1, 1], 0, INF), {}, r"'a' by \+1 and 'b' by \+1"),
        (LinearConstraint([1, 1], 0, 1), {}, "'a' by .1 and 'b' by .1"),
        (LinearConstraint([1, 0], 0, 1), {"upper": 5}, r"changes 'b' by -1\."),
        (LinearConstraint([2, -1], 0, 0), {"lower": 0}, r"'a' by \+0.5 and 'b' by \+1"),
    ],
)
def test_an_unbounded_set_names_its_direction(rows, box, direction):
    with pytest.raises(ValueError, match=f"unbounded.*{direction}"):
        fp.Polytope(rows, names=["a", "b"], **box)


@pytest.mark.parametrize("centre", [0, 50])
def test_a_small_plain_polytope_needs_no_linear_program(centre, monkeypatch):
    monkeypatch.delattr(interior, "milp")
    rows = np.random.default_rng(0).normal(size=(30, 5))
    target = fp.Polytope(LinearConstraint(rows, ub=1 + centre * rows.sum(axis=1)))
    assert target.potential(target.mode()) == 0


def test_a_small_polytope_with_equalities_needs_no_linear_program(monkeypatch):
    monkeypatch.delattr(interior, "milp")
    rows = np.array([[1, 1, 1, 1, 1], [0, 0, 0, 1, 1], [0, 0, 0, 1, -1], [2, 2, 2, 2, 2]])
    totals = [1.5, 0.5, 0.5, 3]
    target = fp.Polytope(LinearConstraint(rows, totals, totals), lower=[0, 0, 0, -1, -1])
    fit = fp.sample(target, rng=0)
    assert target.fixed.tolist() == [False, False, False, True, True]
    assert (fit.draws[..., 3:] == [0.5, 0]).all()
    assert abs(fit.draws.sum(axis=2) - 1.5).max() < 1e-14
    assert_moments(fit.draws[..., :3], 1 / 3, 18**-0.5)


@pytest.mark.parametrize("seed", range(40))
def test_least_squares_and_linear_programs_find_the_same_set(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    rows = rng.integers(-2, 3, size=(rng.integers(3, 12), 3))
    upper = rows @ rng.integers(-2, 3, size=3) + rng.choice([-1, 0, 1, 2], len(rows), p=[0.05, 0.55, 0.2, 0.2])
    lower = np.where(rng.random(len(rows)) < 0.2 * (seed % 2), upper, -INF)

    def verdict():
        try:
            return fp.Polytope(LinearConstraint(rows, lower, upper)).form.dim
        except ValueError as error:
            return str(error)

    first = verdict()
    monkeypatch.setattr(least_squares, "_MOST_COORDINATES", 0)
    assert first == verdict()


def test_an_unbounded_set_is_fine_under_a_proper_law():
    fit = fp.sample(fp.Composite(fp.Gaussian([0, 0]), constraints=LinearConstraint([1, 1], 0, INF)), rng=7)
    assert fit.draws.sum(axis=2).min() >= 0
    assert_moments(fit.draws, np.pi**-0.5, np.sqrt(1 - 1 / np.pi))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"constraints": LinearConstraint([1, 1, 1], 0, 1)}, ValueError, r"constraints\.A has shape \(1, 3\)"),
        ({"constraints": LinearConstraint([1, np.nan], 0, 1)}, ValueError, r"constraints\.A"),
        ({"constraints": LinearConstraint([1, 1], np.nan, 1)}, ValueError, r"constraints\.lb"),
        ({"constraints": {"type": "ineq"}}, TypeError, "constraints holds a dict"),
        ({"l1": [1, 1], "l1_matrix": [[1, -1]]}, ValueError, "l1_matrix has 1 rows"),
        ({"l1": 1, "l1_matrix": np.eye(3)}, ValueError, r"l1_matrix has shape \(3, 3\)"),
        ({"l1": -1, "l1_matrix": np.eye(2)}, ValueError, "negative"),
    ],
)
def test_bad_arguments_are_named(options, error, message):
    with pytest.raises(error, match=message):
        fp.Composite(fp.Gaussian([0, 0]), **options)


def test_a_start_must_be_feasible_and_may_be_a_vertex():
    simplex = fp.Polytope(LinearConstraint(np.ones(4), 1, 1), lower=0)
    with pytest.raises(ValueError, match=r"start is outside the constraints: row 0 of constraints is 2"):
        fp.evolve(simplex, fp.Gibbs(), steps=1, start=np.full(4, 0.5))
    for sampler in (None, fp.Hamiltonian()):
        assert_moments(fp.sample(simplex, sampler, start=[1, 0, 0, 0], rng=8).draws, 0.25, 0.6**0.5 / 4)


def test_the_mode_is_the_constrained_minimiser():
    y = np.array([1, 3, 2, 4, 3.5, 3, 7])
    differences = np.diff(np.eye(7), axis=0)
    isotonic = fp.Composite(fp.Gaussian(y), constraints=LinearConstraint(differences, 0, INF))
    np.testing.assert_allclose(isotonic.mode(), [1, 2.5, 2.5, 3.5, 3.5, 3.5, 7], atol=1e-4)
    fused = fp.Composite(fp.Gaussian([0, 1, 5]), l1=1.5, l1_matrix=differences[:2, :3])
    np.testing.assert_allclose(fused.mode(), [1.25, 1.25, 3.5], atol=1e-6)


@st.composite
def degenerate_polytopes(draw):
    """Small integer rows through a lattice point of the box, so that many are tight, repeated or implied."""
    dim, count = draw(st.integers(2, 6)), draw(st.integers(1, 8))

    def integers(low, high, size):
        return np.array(draw(st.lists(st.integers(low, high), min_size=size, max_size=size)), dtype=float)

    A = integers(-2, 2, dim * count).reshape(count, dim)
    heights = A @ integers(0, 2, dim)
    lb = heights - np.take([0, 0, 1, INF], integers(0, 3, count).astype(int))
    ub = heights + np.take([0, 1, INF, INF], integers(0, 3, count).astype(int))
    return A, lb, ub, 10 ** integers(-6, 6, count), 10 ** integers(-4, 4, dim)


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(degenerate_polytopes())
def test_random_degenerate_polytopes_are_filled_and_never_left(problem):
    A, lb, ub, row_units, units = problem
    rows = LinearConstraint(A * row_units[:, None] / units, lb * row_units, ub * row_units)
    target = fp.Polytope(rows, lower=0, upper=2 * units)
    fit = fp.sample(target, ess=400, rng=9)
    x = fit.draws.reshape(-1, target.dim) / units
    assert fit.converged and np.isfinite(target.potential(fit.draws)).all()
    assert (x @ A.T > lb - 1e-10).all() and (x @ A.T < ub + 1e-10).all() and x.min() >= 0 and x.max() <= 2
    # Linear programs on the unscaled rows give the set's width along the coordinates and the rows.
    sides, limits = np.vstack([A, -A]), np.append(ub, -lb)
    probes, known = np.vstack([np.eye(target.dim), A[:3]]), np.isfinite(limits)
    ends = [linprog(c, sides[known], limits[known], bounds=(0, 2)).fun for c in [*probes, *-probes]]
    widths = -np.sum(np.split(np.array(ends), 2), axis=0)
    np.testing.assert_array_equal(target.fixed, widths[: target.dim] < 1e-9)
    # In d dimensions a width is at most 2 (d + 1) standard deviations (Kannan, Lovasz and Simonovits, 1995).
    assert ((x @ probes.T).std(axis=0) >= widths / (2 * target.dim + 2) - 1e-9).all()
