"""Plant plausible bugs in a copy of the source, one at a time, and check that the tests catch each.

Run it in a built checkout, through `make mutants`. Name some of the bugs, or of their groups, to plant only those.
"""

import re
import shutil
import subprocess
import sys
import tempfile
from os import environ
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]


class Bug(NamedTuple):
    """`wrong` replaces `right` in `file`. `tests` checks laws, so that no bug is caught for merely changing bits."""

    file: str
    right: str
    wrong: str
    tests: str


CLOSED_FORMS, INVARIANCE = "samplers/test_closed_forms.py", "samplers/test_invariance.py"
STREAMS, GLM, STOP_RULE = "_native/test_streams.py", "targets/test_glm.py", "sample/test_stop_rule.py"
FAR_TAILS, HARD = "sample/test_far_tails.py", "sample/test_hard_posteriors.py"
ADJUSTED, FAMILIES, STOPPING = "samplers/moves/_adjusted.pyx", "regression/families/family.py", "_inference/stopping.py"
LAWS, BOUNDS = "theory/test_laws.py", "theory/test_bounds.py"
REGIONS = "sample/test_regions.py"
DRAWN = "_tracing/test_against_jax.py"
REMAINDER, SUBSAMPLING = "regression/glm/_subsample.pyx", "samplers/test_subsampling.py"

GROUPS = {
    "warm-up": {
        "one_long_leap": Bug("_inference/warmup/exploration.py", "if leaps > self.leaps:", "if False:", FAR_TAILS),
        "rare_rows_merged": Bug("regression/glm/surrogate.py", "sizes.sum() <= _TAIL_ERROR", "True", FAR_TAILS),
        "rounding_ignored": Bug(
            "regression/glm/_rounded.pyx", "while close:", "while False:", "targets/test_rounded_values.py"
        ),
        "starts_in_a_corner": Bug("_inference/warmup/starts.py", "if whitening is None else", "if True else", HARD),
        "way_back_is_kept": Bug("_inference/warmup/regions.py", "chains.step < _LONGEST_RETURN", "False", REGIONS),
        "columns_unconditioned": Bug("_prepare/conditioning.py", "> _ILL_CONDITIONED:", "> -1:", HARD),
        "oracle_unchecked": Bug(
            "samplers/oracles/verification.py", "score > _LIMIT", "False", "samplers/test_outside_oracles.py"
        ),
    },
    "stop-rule": {
        "half_the_draws": Bug(STOPPING, "return state.goal.ess * (", "return state.goal.ess / 2 * (", STOP_RULE),
        "squares_ignored": Bug(STOPPING, "np.minimum(found.ess[0], 2 * found.ess[1])", "found.ess[0]", STOP_RULE),
        "lax_rhat": Bug(STOPPING, "_RHAT = 1.01 ", "_RHAT = 1.1 ", STOP_RULE),
        "drift_ignored": Bug(STOPPING, "found.drift.max() > _DRIFT", "False", STOP_RULE),
        "way_in_ignored": Bug(STOPPING, ".max() > _FROM_STARTS", ".max() > 1", STOP_RULE),
        "correlation_ignored": Bug(
            "_state/batches.py", "np.maximum(time, 1)", "np.ones_like(time)", "_state/test_batches.py"
        ),
    },
    "tracing": {
        "tail_not_mirrored": Bug("_tracing/graph.py", "apply(_MIRRORED[op], b)", "apply(op, b)", DRAWN),
        "scale_left_out_of_sum": Bug(
            "_tracing/graph.py", "return sums if scale is None else", "return sums if True else", DRAWN
        ),
        "any_gap_is_rounding": Bug("_tracing/trace.py", "_MARGIN = 5", "_MARGIN = 5000", "_tracing/test_check.py"),
    },
    "families": {
        "unweighted_failures": Bug(FAMILIES, "response.weights * failures", "1.0 * failures", GLM),
        "zero_counts_as_one": Bug(FAMILIES, "np.minimum(y, 1), response", "np.ones_like(y), response", GLM),
        "noise_not_squared": Bug(FAMILIES, "response.weights / noise**2", "response.weights / noise", GLM),
        "probit_slope_sign": Bug(
            FAMILIES, "_mills(-eta) - likelihood.a", "_mills(-eta) + likelihood.a", "targets/test_surrogate.py"
        ),
    },
    "subsampling": {
        "no_subsampled_test": Bug(REMAINDER, "if rise <= (", "if True or rise <= (", SUBSAMPLING),
        "far_moves_untested": Bug(REMAINDER, "at_most(level, ", "at_most(level - 1e300, ", SUBSAMPLING),
        "half_the_bound": Bug("regression/glm/expansion.py", "norm * norm / 6)", "norm * norm / 12)", SUBSAMPLING),
    },
    "theory": {
        "proximal_rate_of_the_diffusion": Bug("theory/_gaussian.py", "np.log1p(relative)", "relative", LAWS),
        "lmc_bias_to_first_order": Bug("theory/_gaussian.py", "/ (2 - relative)", "/ (2 + 0 * relative)", LAWS),
        "poincare_grows_too_slowly": Bug(
            "theory/bounds.py", "start + 2 * step * times", "start + step * times", BOUNDS
        ),
        "chi2_falls_too_fast": Bug("theory/bounds.py", "np.exp(-_rate(", "np.exp(-2 * _rate(", BOUNDS),
    },
    "mixing": {
        "weights_without_a_determinant": Bug(
            "_mixing/paths/backward.py", "float(np.linalg.slogdet(first)[1].sum())", "0.0", "_mixing/test_paths.py"
        ),
        "counted_where_learned": Bug(
            "_mixing/discriminant.py", "np.s_[0:fold]", "np.s_[0 : fold + 1]", "_mixing/test_estimate.py"
        ),
        "one_dimension_too_many": Bug(
            "theory/_radial_chain.py", "dim / 2 - 1,", "dim / 2 - 0.5,", "theory/test_radial_laws.py"
        ),
    },
    "kernels": {
        "lmc_noise_2%_off": Bug(
            "samplers/_lmc.pyx", "drift, sqrt(2 * self.h)", "drift, 1.02 * sqrt(2 * self.h)", CLOSED_FORMS
        ),
        "forward_noise_2%_off": Bug("samplers/_proximal.pyx", "sqrt(self.h)", "0.98 * sqrt(self.h)", CLOSED_FORMS),
        "no_accept_step": Bug(ADJUSTED, "valid & at_most(scratch[g], log_ratio[g])", "valid", INVARIANCE),
        "stale_gradient": Bug(
            ADJUSTED, "copy_where(accept, block.gradient", "copy_where(valid, block.gradient", INVARIANCE
        ),
        "whole_last_kick": Bug("samplers/_hamiltonian.pyx", "kick_after(&path, leap + 1)", "1", INVARIANCE),
        "one_end_trimmed": Bug("samplers/moves/_momenta.pxd", "leap == 0 or ", "", CLOSED_FORMS),
        "gap_without_convexity": Bug(
            "samplers/oracles/_rejection.pyx", "splat(0.5 * alpha)", "splat(0)", "samplers/test_oracles.py"
        ),
        "half_a_reflection": Bug(
            "samplers/moves/_proposal.pyx", "-2 * along / length", "-along / length", "samplers/test_coupling.py"
        ),
        "two_chains_on_one_stream": Bug("_native/streams.pyx", "a + index * ", "a + (index >> 1) * ", STREAMS),
        "normals_left_unfinished": Bug(
            "_native/simd/ziggurat.h", "if (any) fp_finish_lanes", "if (0) fp_finish_lanes", STREAMS
        ),
    },
}


def first_failure(copy: Path, tests: set[str], rebuild: bool) -> str | None:
    """Name the first of these test files' tests that fails in the copy."""
    if rebuild:
        subprocess.run(
            [sys.executable, "setup.py", "build_ext", "--inplace"], cwd=copy, check=True, capture_output=True
        )
    command = [sys.executable, "-B", "-m", "pytest", "--exitfirst", "--quiet", *(f"tests/{name}" for name in tests)]
    environment = {**environ, "PYTHONPATH": str(copy / "src")}
    output = subprocess.run(command, cwd=copy, env=environment, capture_output=True, text=True)
    if output.returncode not in (0, 1):
        raise SystemExit(f"The tests did not run:\n{output.stdout[-2000:]}")
    failed = re.search(r"^(?:FAILED|ERROR) (.*?)( - |$)", output.stdout, re.MULTILINE)
    return failed[1] if failed else None


def chosen(names: set[str]) -> dict[str, Bug]:
    """The bugs that are named or in a named group, or else all. Those in Python come first, and need no build."""
    if unknown := names.difference(GROUPS, *GROUPS.values()):
        raise SystemExit(f"No bug or group is called {', '.join(unknown)}; the groups are {', '.join(GROUPS)}.")
    bugs = {
        name: bug
        for group, members in GROUPS.items()
        for name, bug in members.items()
        if not names or names & {group, name}
    }
    for name, bug in bugs.items():
        if (ROOT / "src" / "fastprox" / bug.file).read_text().count(bug.right) != 1:
            raise SystemExit(f"{bug.file} no longer holds {bug.right!r} exactly once; update {name}.")
    return bugs


def main() -> int:
    bugs, missed = chosen(set(sys.argv[1:])), 0
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copytree(ROOT, Path(folder, "copy"), ignore=shutil.ignore_patterns(".*", "__pycache__"))
        if failure := first_failure(copy, {bug.tests for bug in bugs.values()}, rebuild=False):
            raise SystemExit(f"{failure} fails with no bug planted.")
        for name, bug in bugs.items():
            path = copy / "src" / "fastprox" / bug.file
            source = path.read_text()
            path.write_text(source.replace(bug.right, bug.wrong))
            failure = first_failure(copy, {bug.tests}, rebuild=path.suffix != ".py")
            path.write_text(source)
            print(f"{name}: {f'caught by {failure}' if failure else 'MISSED'}", flush=True)
            missed += failure is None
    return missed


if __name__ == "__main__":
    raise SystemExit(main())
