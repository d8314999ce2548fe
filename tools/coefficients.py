"""Fit the polynomials of `_kernels/simd/math.pxd`, and print them with their worst errors.

Run it as `python tools/coefficients.py`.
"""

from collections.abc import Callable

import mpmath as mp
import numpy as np

mp.mp.dps = 60
Function = Callable[[mp.mpf], mp.mpf]


def minimax(f: Function, weight: Function, low: float, high: float, terms: int) -> list[mp.mpf]:
    """The polynomial with the least worst weighted error, by Lawson's reweighted least squares."""
    nodes = [(low + high + (high - low) * mp.cospi((i + 0.5) / 100)) / 2 for i in range(100)]
    basis = mp.matrix([[weight(x) * x**k for k in range(terms)] for x in nodes])
    goal = mp.matrix([weight(x) * f(x) for x in nodes])
    emphasis = [mp.mpf(1)] * len(nodes)
    for _ in range(20):
        stressed = mp.matrix(
            [[emphasis[i] * basis[i, k] for i in range(100)] for k in range(terms)]
        )
        fit = mp.lu_solve(stressed * basis, stressed * goal)
        errors = [abs(error) for error in basis * fit - goal]
        emphasis = [old * error / max(errors) for old, error in zip(emphasis, errors, strict=True)]
    print(f"worst relative error {mp.nstr(max(errors), 2)}")
    return list(fit)


def exp_slope(r: mp.mpf) -> mp.mpf:
    """S in exp(r) = 1 + r·S(r)."""
    return mp.expm1(r) / r


def exp_series(r: mp.mpf) -> mp.mpf:
    """P in expm1(r) = r + r²·P(r)."""
    return (mp.expm1(r) - r) / r**2


def atanh_series(square: mp.mpf) -> mp.mpf:
    """Q in 2·atanh(s) = s·(2 + s²·Q(s²))."""
    s = mp.sqrt(square)
    return (2 * mp.atanh(s) / s - 2) / square


def exp_quotient(reach: float) -> list[mp.mpf]:
    """a₀, a₁, a₂, b₀, b₁ in exp(r) = (A + r·B) / (A − r·B), for quadratics in r² with b₂ = 1.

    A/B = r·coth(r/2) is matched at Chebyshev's nodes.
    """
    squares = [reach**2 * (1 + mp.cospi(mp.mpf(2 * i + 1) / 10)) / 2 for i in range(5)]
    points = [(s, mp.sqrt(s) * mp.coth(mp.sqrt(s) / 2)) for s in squares]
    basis = mp.matrix([[1, s, s * s, -ratio, -ratio * s] for s, ratio in points])
    return list(mp.lu_solve(basis, mp.matrix([ratio * s * s for s, ratio in points])))


if __name__ == "__main__":
    for real, exp_terms, atanh_terms in [(np.float32, 5, 4), (np.float64, 10, 9)]:
        for fit in [
            (exp_slope, lambda r: abs(r) / mp.exp(r), -0.3467, 0.3467, exp_terms),
            (exp_series, lambda r: r**2 / abs(mp.expm1(r)), -0.3467, 0.3467, exp_terms),
            (atanh_series, lambda square: square / 2, 0.0, 1 / 9, atanh_terms),
        ]:
            print(real.__name__, fit[0].__name__, end=": ")
            print(*(real(float(c)) for c in minimax(*fit)), sep=", ")
    for real, reach, terms in [(np.float32, 0.01084, 2), (np.float64, 0.02167, 6)]:
        print(real.__name__, "exp_slope beside a table", end=": ")
        fit = minimax(exp_slope, lambda r: abs(r) / mp.exp(r), -reach, reach, terms)
        print(*(real(float(c)) for c in fit), sep=", ")
    print("float64 exp_quotient:", *(float(c) for c in exp_quotient(mp.mpf("0.3467"))))
