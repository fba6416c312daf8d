"""Print src/fastprox/_simd/coefficients.h: near-minimax polynomials and other constants, at 50 digits."""

from collections.abc import Callable

import mpmath as mp

mp.mp.dps = 50
MILLS_PIVOT = 4
LAYERS = 2048


def emit(name: str, about: str, function: Callable, low: float, high: float, terms: int) -> None:
    coefficients, error = mp.chebyfit(function, [low, high], terms, error=True)
    emit_table(name, about, coefficients[::-1], error)


def emit_table(name: str, about: str, coefficients: list, error: mp.mpf) -> None:
    print(f"\n/* {about}; error {mp.nstr(error, 2)}. */")
    print(f"static const double {name}[{len(coefficients)}] = {{")
    numbers = [float(c).hex() for c in coefficients]
    for first in range(0, len(numbers), 4):
        print("    " + ", ".join(numbers[first : first + 4]) + ",")
    print("};")


def emit_fraction(name: str, about: str, function: Callable, high: float) -> None:
    """A ratio of quadratics that interpolates at Chebyshev's nodes on [0, high]; the lower one is monic."""
    nodes = [high * (1 + mp.cospi((k + 0.5) / 5)) / 2 for k in range(5)]
    system = mp.matrix([[1, z, z * z, -function(z), -function(z) * z] for z in nodes])
    c = list(mp.lu_solve(system, [function(z) * z * z for z in nodes]))
    grid = mp.linspace(1e-9, high, 200)
    error = max(abs(mp.polyval(c[2::-1], z) / (c[3] + c[4] * z + z * z) - function(z)) for z in grid)
    emit_table(name, f"{about} as (c0 + c1 z + c2 z^2) / (c3 + c4 z + z^2)", c, error)


def emit_quantile(degree: int) -> None:
    """A ratio of polynomials that interpolates at Chebyshev's nodes in log r, where p = exp(-r^2) >= 1e-305."""
    median = mp.sqrt(mp.log(2))

    def at(place: mp.mpf) -> tuple[mp.mpf, mp.mpf]:
        r = median * (26.5 / median) ** ((1 + mp.cospi(place)) / 2)
        depth = mp.findroot(lambda z: mp.log(mp.ncdf(-z)) + r * r, mp.sqrt(2) * (r - median))
        return r - median, depth / (r - median)

    nodes = [at((k + mp.mpf(0.5)) / (2 * degree + 1)) for k in range(2 * degree + 1)]
    powers = range(degree + 1)
    system = mp.matrix([[t**k for k in powers] + [-f * t**k for k in powers[1:]] for t, f in nodes])
    c = list(mp.lu_solve(system, [f for _, f in nodes]))
    above, below = c[: degree + 1], [1, *c[degree + 1 :]]
    grid = map(at, mp.linspace(0, 0.999, 200))
    error = max(abs(mp.polyval(above[::-1], t) / mp.polyval(below[::-1], t) / f - 1) for t, f in grid)
    emit_table("FP_QUANTILE_ABOVE", "-Phi^-1(p) / t in t = sqrt(-log p) - sqrt(log 2): the numerator", above, error)
    emit_table("FP_QUANTILE_BELOW", "Its denominator", below, error)


def half_tanh(z: mp.mpf) -> mp.mpf:
    return mp.tanh(mp.sqrt(z) / 2) / mp.sqrt(z)


def exp_tail(r: mp.mpf) -> mp.mpf:
    return mp.hyp1f1(1, 3, r) / 2


def log_tail(z: mp.mpf) -> mp.mpf:
    return 2 * mp.hyp2f1(1, 1.5, 2.5, z) / 3


def sine(z: mp.mpf) -> mp.mpf:
    return mp.pi / 2 * mp.sinc(mp.pi / 2 * mp.sqrt(z))


def cosine(z: mp.mpf) -> mp.mpf:
    return mp.cos(mp.pi / 2 * mp.sqrt(z))


def mills(q: mp.mpf) -> mp.mpf:
    if q > 1 - mp.mpf(10) ** -12:
        return 1 / mp.sqrt(2 * mp.pi)
    s = MILLS_PIVOT * (1 + q) / (1 - q)
    return (s + 1) * mp.ncdf(-s) * mp.exp(s * s / 2)


print("/* Written by tools/coefficients.py. Lowest power first. */")
print("#pragma once")
print(f"\n#define FP_MILLS_PIVOT {MILLS_PIVOT}.0")
emit("FP_EXP_TAIL", "(exp(r) - 1 - r) / r^2 for |r| <= log(2) / 2", exp_tail, -0.3466, 0.3466, 10)
emit_fraction("FP_TANH", "tanh(r / 2) / r, for z = r^2,", half_tanh, 0.3466**2)
emit("FP_ROUGH_EXP2", "2^t for |t| <= 1/2", lambda t: 2**t, -0.5, 0.5, 5)
emit("FP_LOG_TAIL", "(2 atanh(s) / s - 2) / z for z = s^2 <= (3 - sqrt(8))^2", log_tail, 0, 0.02944, 7)
emit("FP_SINE", "sin(pi t / 2) / t for z = t^2 <= 1/4", sine, 0, 0.25, 7)
emit("FP_COSINE", "cos(pi t / 2) for z = t^2 <= 1/4", cosine, 0, 0.25, 7)
emit("FP_MILLS", "(s + 1) Phi(-s) exp(s^2 / 2) in q = (s - pivot) / (s + pivot)", mills, -1, 1, 25)
emit_quantile(11)


def layer_area(edge: mp.mpf) -> mp.mpf:
    return edge * mp.exp(-(edge**2) / 2) + mp.sqrt(2 * mp.pi) * mp.ncdf(-edge)


def overshoots(edge: mp.mpf) -> bool:
    """Whether equal layers, stacked on a base that ends at `edge`, pass the top of the bell."""
    area, height = layer_area(edge), mp.exp(-(edge**2) / 2)
    for _ in range(LAYERS - 1):
        height += area / mp.sqrt(-2 * mp.log(height))
        if height >= 1:
            return True
    return False


narrow, wide = mp.mpf(3), mp.mpf(5)
for _ in range(70):
    middle = (narrow + wide) / 2
    narrow, wide = (middle, wide) if overshoots(middle) else (narrow, middle)
print("\n/* The ziggurat: where its base ends, and the area of each layer under exp(-x^2 / 2). */")
print(f"#define FP_LAYERS {LAYERS}")
print(f"#define FP_BASE_EDGE {float(wide).hex()}")
print(f"#define FP_LAYER_AREA {float(layer_area(wide)).hex()}")
