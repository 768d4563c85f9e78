"""Prints the polynomials of src/ops/elementwise/vector_math.h, highest power first."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

Function = Callable[[float], float]


class Fit(NamedTuple):
    name: str
    degree: int
    low: float
    high: float
    target: Function
    weight: Function  # turns an error in the polynomial into a relative error in the result


def tail(x: float) -> float:
    return math.erfc(x / math.sqrt(2)) / 2


def scaled_normal_tail(t: float) -> float:
    x = 4 * (1 - t) / (1 + t)
    return tail(x) * math.exp(x * x / 2) * (4 + x)


FITS = [
    Fit("expm1", 4, -0.347, 0.347, lambda r: (math.expm1(r) - r) / r**2, abs),
    Fit("log", 2, 0, 0.0295, lambda z: (2 * math.atanh(z**0.5) / z**0.5 - 2) / z, lambda z: z / 2),
    Fit("erf below 1", 6, 0, 1, lambda z: math.erf(z**0.5) / z**0.5 - 1, lambda _: 1),
    Fit(
        "erf from 1",
        6,
        0,
        3,
        lambda d: math.pow(math.erfc(d + 1), 1 / 8),
        lambda d: 8 * math.pow(math.erfc(d + 1), 7 / 8),
    ),
    Fit("normal tail", 8, -0.58, 1, scaled_normal_tail, lambda t: 1 / scaled_normal_tail(t)),
    Fit("power of two", 4, -0.5, 0.5, lambda f: (2**f - 1) / f, lambda f: abs(f) / 2**f),
    Fit("log of the tail", 7, 0, 6, lambda a: math.log2(tail(a)), lambda a: max(tail(a), 1e-5)),
]


def minimax(fit: Fit) -> tuple[list[float], float]:
    """Lawson's method: least squares, reweighted toward the points of largest error."""
    count = 2000
    nodes = np.cos(np.pi * (np.arange(count) + 0.5) / count)
    points = fit.low + (fit.high - fit.low) * (nodes + 1) / 2
    weights = np.array([fit.weight(point) for point in points])
    targets = np.array([fit.target(point) for point in points]) * weights
    basis = np.vander(points, fit.degree + 1) * weights[:, None]
    emphasis = np.ones(count)
    for _ in range(300):
        root = np.sqrt(emphasis)
        coefficients = np.linalg.lstsq(basis * root[:, None], targets * root, rcond=None)[0]
        errors = np.abs(basis @ coefficients - targets)
        emphasis *= errors / (errors @ emphasis)
    return [float(c) for c in coefficients], float(errors.max())


def main() -> None:
    for fit in FITS:
        coefficients, error = minimax(fit)
        print(f"{fit.name}, error {error:.1e}:", ", ".join(f"{c:.9g}f" for c in coefficients))


if __name__ == "__main__":
    main()
