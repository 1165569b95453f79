"""NIST's Statistical Reference Datasets for nonlinear regression, and how to score a fit of one."""

import re
from typing import NamedTuple

import numpy as np
from numpy import arctan, cos, exp, pi, sin


def _chwirut(x, a, b, c):
    return exp(-a * x) / (b + c * x)


def _saturation(x, a, b):
    return a * (1 - exp(-b * x))


def _gauss(x, a, b, c, d, e, f, g, h):
    return a * exp(-b * x) + c * exp(-((x - d) ** 2) / e**2) + f * exp(-((x - g) ** 2) / h**2)


def _lanczos(x, a, b, c, d, e, f):
    return a * exp(-b * x) + c * exp(-d * x) + e * exp(-f * x)


def _cubics(x, a, b, c, d, e, f, g):
    return (a + b * x + c * x**2 + d * x**3) / (1 + e * x + f * x**2 + g * x**3)


def _enso(x, a, b, c, d, e, f, g, h, i):
    cycles = ((12, b, c), (d, e, f), (g, h, i))
    return a + sum(p * cos(2 * pi * x / t) + q * sin(2 * pi * x / t) for t, p, q in cycles)


FUNCTIONS = {
    "Bennett5": lambda x, a, b, c: a * (b + x) ** (-1 / c),
    "BoxBOD": _saturation,
    "Chwirut1": _chwirut,
    "Chwirut2": _chwirut,
    "DanWood": lambda x, a, b: a * x**b,
    "ENSO": _enso,
    "Eckerle4": lambda x, a, b, c: a / b * exp(-0.5 * ((x - c) / b) ** 2),
    **{f"Gauss{i}": _gauss for i in (1, 2, 3)},
    "Hahn1": _cubics,
    "Kirby2": lambda x, a, b, c, d, e: (a + b * x + c * x**2) / (1 + d * x + e * x**2),
    **{f"Lanczos{i}": _lanczos for i in (1, 2, 3)},
    "MGH09": lambda x, a, b, c, d: a * (x**2 + x * b) / (x**2 + x * c + d),
    "MGH10": lambda x, a, b, c: a * exp(b / (x + c)),
    "MGH17": lambda x, a, b, c, d, e: a + b * exp(-x * d) + c * exp(-x * e),
    "Misra1a": _saturation,
    "Misra1b": lambda x, a, b: a * (1 - (1 + b * x / 2) ** -2),
    "Misra1c": lambda x, a, b: a * (1 - (1 + 2 * b * x) ** -0.5),
    "Misra1d": lambda x, a, b: a * b * x / (1 + b * x),
    "Nelson": lambda x, a, b, c: a - b * x[0] * exp(-c * x[1]),
    "Rat42": lambda x, a, b, c: a / (1 + exp(b - c * x)),
    "Rat43": lambda x, a, b, c, d: a / (1 + exp(b - c * x)) ** (1 / d),
    "Roszman1": lambda x, a, b, c, d: a - b * x - arctan(c / (x - d)) / pi,
    "Thurber": _cubics,
}


class Case(NamedTuple):
    name: str
    problem: tuple  # function, x, y, start
    values: np.ndarray
    errors: np.ndarray


def cases(folder):
    """Yield the 54 cases: each problem from each of its two starts."""
    for name, function in FUNCTIONS.items():
        path = folder / f"{name}.dat"
        table = np.loadtxt(re.findall(r"^ +b\d+ += (.*)$", path.read_text(), re.MULTILINE)).T
        y, *x = np.loadtxt(path, skiprows=60).T
        data = np.squeeze(x), np.log(y) if name == "Nelson" else y
        for i in (0, 1):
            yield Case(f"{name} from start {i + 1}", (function, *data, table[i]), *table[2:])


def digits(found, certified):
    """Return how many digits are right in the worst of the values."""
    worst = np.nan_to_num(np.abs(found / certified - 1), nan=1).max()
    return -np.log10(max(worst, 1e-11))
