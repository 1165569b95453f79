"""`fit_model` on NIST's certified problems, and on a batch beside a loop of `curve_fit`."""

import warnings

import numpy as np
from scipy.optimize import curve_fit

import fauve
from benchmarks import nist
from benchmarks.harness import DATA, seconds, show


def decay(x, amplitude, rate, floor):
    return amplitude * np.exp(-rate * x) + floor


def line(x, height, centre, width, floor):
    return height * np.exp(-0.5 * ((x - centre) / width) ** 2) + floor


def ours(*problem):
    result = fauve.fit_model(*problem)
    return result.values[0], result.errors[0]


def scipys(*problem):
    with warnings.catch_warnings(action="ignore"):
        try:
            values, covariance = curve_fit(*problem)
        except RuntimeError:
            return np.nan, np.nan
        return values, np.sqrt(np.diag(covariance))


def certified(name, fit, targets=("", "")):
    values = errors = 0
    for case in nist.cases(DATA / "nist"):
        found = fit(*case.problem)
        values += nist.digits(found[0], case.values) >= 6
        errors += nist.digits(found[1], case.errors) >= 4
    show(f"NIST cases with values to six digits, {name}", f"{values} of 54", targets[0])
    show(f"NIST cases with deviations to four digits, {name}", f"{errors} of 54", targets[1])


def batch(function, typical, n_points, n=10_000, few=500):
    rng, x = np.random.default_rng(0), np.linspace(0, 5, n_points)
    truth = np.array(typical) * rng.uniform(0.8, 1.2, (n, len(typical)))
    y = function(x, *truth.T[:, :, None]) + 0.1 * rng.standard_normal((n, n_points))
    fast = n / seconds(lambda: fauve.fit_model(function, x, y, typical), 5)
    slow = few / seconds(lambda: [curve_fit(function, x, row, typical) for row in y[:few]], 5)
    what = f"{function.__name__} of {n_points} points"
    show(f"{what}: fits a second, fauve and curve_fit", f"{fast:,.0f} and {slow:,.0f}")
    show(f"{what}: ratio", f"{fast / slow:.1f}", "at least 10")


def main():
    certified("fit_model", ours, ("at least 52", "at least 50"))
    certified("curve_fit", scipys)
    batch(decay, [3, 1.2, 0.5], 30)
    batch(decay, [3, 1.2, 0.5], 50)
    batch(line, [3, 2.5, 0.6, 0.5], 50)


if __name__ == "__main__":
    main()
