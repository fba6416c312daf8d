"""The error message for each Status that a kernel can return, as `watch.pxd` numbers them."""

from fastprox.errors import SamplingError

DIVERGED, NOT_CONVEX, NOT_A_NUMBER, HOPELESS, FATAL_CODE, UNWRITTEN = range(2, 8)
BROKEN_BOUND = 8  # only the subsampled accept step returns it

_MESSAGES = {
    DIVERGED: (
        "LMC diverged at step {detail:.0f}: the gradient blew up or was NaN. "
        "step_size is too large for this target and start."
    ),
    NOT_CONVEX: (
        "The potential fell {drop:.3g} below its tangent plane, so the rejection oracle cannot be exact. "
        "The potential is not convex, its gradient is wrong, its convexity is overstated, or it is computed "
        "in less than float64. Correct it, or use oracle='metropolis', which needs none of these."
    ),
    NOT_A_NUMBER: (
        "The potential or its gradient was NaN, or not finite, where the oracle needed it. State the support "
        "with Composite(target, lower=..., upper=...), or use oracle='metropolis', which rejects such points."
    ),
    HOPELESS: (
        "The oracle had accepted nothing after {detail:.0f} trials: step_size is too large for V's curvature "
        "where the chain is. Start nearer the mode if V steepens far from it; else lower step_size, or pass None."
    ),
    FATAL_CODE: "The compiled log density returned the fatal code {detail:.0f}; it must return 0 on success.",
    UNWRITTEN: (
        "The compiled log density returned 0 without writing logp. A Numba cfunc does that when it raises; "
        "return a positive code for a bad point instead."
    ),
    BROKEN_BOUND: (
        "A row's term changed by {detail:.3g} times the bound that the subsampled accept step relies on, so its draws "
        "would not be exact. Pass sampler=Hamiltonian() and no tuning, which reads every row."
    ),
}


class KernelError(SamplingError):
    """A Status other than OK."""

    def __init__(self, status: int, detail: float, advice: str = "") -> None:
        super().__init__(status, detail, advice)
        self.status = status
        self.detail = detail
        self.advice = advice

    def __str__(self) -> str:
        message = _MESSAGES[self.status].format(detail=self.detail, drop=-self.detail)
        return f"{message} {self.advice}".strip()
