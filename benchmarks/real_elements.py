"""Single elements in real stars that took no part in the calibration or its zero points.

The stars are split in three by name. The method was chosen on the first third, so the other two
are scored, each with an optical grid that is calibrated from scratch without it.
"""

import zlib
from dataclasses import replace

import numpy as np
from scipy.interpolate import RegularGridInterpolator
from scipy.stats import spearmanr

import fauve
from benchmarks.elements import cost, scatter
from benchmarks.harness import DATA, show
from fauve.grid.responses import ratio_name, symbol
from fauve.learning.accuracy import pairs_of
from fauve.learning.zero_points import quadratic_terms, robust_fit
from fauve.spectra.resampling import resampling
from fauve.spectra.wavelengths import line_width
from scripts.build_grids import optical
from scripts.build_responses import with_abundances, with_zero_points

SCORED = (1, 2)
ATMOSPHERE = ("teff", "logg", "mh")


def third(stars):
    return np.array([zlib.crc32(star.encode()) % 3 for star in stars])


def fitter_without(left_out):
    def chosen(stars):
        return third(stars) != left_out

    grid = optical(DATA, chosen).with_responses(fauve.read_grid("optical").responses)
    return fauve.Fitter(with_zero_points(DATA, grid, chosen), elements=True)


def library(name, fitters):
    """Return the spectra that are scored, their labels, and a function that fits such spectra."""
    spectra, labels = with_abundances(DATA, name)
    thirds = third(labels["star"])
    rows = np.concatenate([np.flatnonzero(thirds == k) for k in fitters])

    def fit(some):
        parts = [fitter.fit(some[thirds[rows] == k]) for k, fitter in fitters.items()]
        return clean_columns(fauve.Result.concatenate(parts))

    return spectra[rows], {key: column[rows] for key, column in labels.items()}, fit


def clean_columns(result):
    numbers = {key: c for key, c in result.to_dict().items() if c.dtype.kind == "f"}
    return {key: np.where(result.clean, column, np.nan) for key, column in numbers.items()}


def ratios(found):
    return [name for name in found if name.endswith("_fe") and not name.startswith("cov_")]


def without_trend(values, found, rows):
    """Take out a quadratic in the atmosphere's parameters."""
    points = np.column_stack([found[label][rows] for label in ATMOSPHERE])
    terms = quadratic_terms(points, points)
    return values - terms @ robust_fit(terms, values)


def against_hypatia(found, labels, targets=()):
    print("About Hypatia: stars, scatter, coverage with its 0.06, rank correlation without trends")
    for name in (name for name in ratios(found) if name in labels):
        known = np.isfinite(found[name] + labels[name])
        ours, theirs = found[name][known], labels[name][known]
        rank = spearmanr(*(without_trend(values, found, known) for values in (ours, theirs)))
        errors = np.hypot(found[f"{name}_error"], labels[f"{name}_error"])[known]
        covered = np.mean(np.abs(ours - theirs) < errors)
        text = f"{known.sum()} {scatter(ours - theirs):.3f} {covered:.0%} {rank.statistic:.2f}"
        show(f"  {symbol(name)}", text, dict(targets).get(name, ""))


def between_spectra(what, first, second, target):
    print(f"{what}: pairs, scatter, that without trends, coverage, that by noise alone")
    for name in ratios(first):
        apart = first[name] - second[name]
        known = np.isfinite(apart)
        left = without_trend(apart[known], first, known)
        text = f"{known.sum()} {scatter(apart):.3f} {scatter(left):.3f}"
        for errors in (f"{name}_error", f"{name}_noise_error"):
            text += (
                f" {np.mean((np.abs(apart) < np.hypot(first[errors], second[errors]))[known]):.0%}"
            )
        show(f"  {symbol(name)}", text, target(name))


def rows_of(found, rows):
    return {key: column[rows] for key, column in found.items()}


def added_changes(spectra, fit, before):
    """Raise each element by 0.2, with the computed differences interpolated in straight lines."""
    raw = np.load(DATA / "grids" / "optical_responses.npz")
    axes, difference = [np.unique(column) for column in raw["parameters"].T[:3]], raw["difference"]
    order = np.lexsort(raw["parameters"].T[2::-1])
    points = np.column_stack([before[name] for name in ATMOSPHERE])
    inside = (points[:, 0] > 4500) & (points[:, 0] < 6500) & (points[:, 2] > -1)
    points = np.nan_to_num(points).clip(*np.transpose([axis[[0, -1]] for axis in axes]))
    variance = (
        spectra.line_width() ** 2 - line_width(spectra.wavelength, raw["resolution"], None) ** 2
    )
    axis = np.log(spectra.wavelength).clip(np.log(raw["wavelength"][0]))
    smooth = resampling(np.log(raw["wavelength"]), axis, np.sqrt(np.maximum(variance, 0)))
    print("+0.2 in one element, in MILES: the median that comes back, and the most in another")
    for j, element in enumerate(raw["elements"][:-1]):
        share = smooth(difference[order, j, 1].astype("f4")) / smooth(raw["base"][order])
        change = RegularGridInterpolator(axes, share.reshape(*map(len, axes), -1))(points)
        after = fit(replace(spectra, flux=spectra.flux * (1 + change)))
        moves = {name: np.nanmedian((after[name] - before[name])[inside]) for name in ratios(after)}
        own, other = moves.pop(ratio_name(element)), max(moves, key=lambda name: abs(moves[name]))
        show(f"  {element}", f"{own:.3f} {moves[other]:+.3f} in {symbol(other)}", "0.17, 0.04")


def main():
    fitters = {k: fitter_without(k) for k in SCORED}
    (spectra, labels, fit), (miles, miles_labels, fit_miles) = (
        library(name, fitters) for name in ("indo_us_optical", "miles")
    )
    found, in_miles = fit(spectra), fit_miles(miles)
    against_hypatia(found, labels, {"mg_fe": "0.085, 0.31", "c_fe": "0.38"})
    _, first, second = np.intersect1d(labels["star"], miles_labels["star"], return_indices=True)
    pairs, named = (
        (rows_of(found, first), rows_of(in_miles, second)),
        ("c_fe", "mg_fe", "ca_fe", "ti_fe"),
    )
    between_spectra("Indo-US less MILES", *pairs, lambda name: "0.04" * (name in named))
    added_changes(miles, fit_miles, in_miles)

    repeats = fauve.read_spectra(DATA / "spectra" / "lamost_repeats.npz")
    visits = clean_columns(fauve.fit("optical", repeats, elements=True))
    pairs = (rows_of(visits, rows) for rows in pairs_of(np.char.partition(repeats.ids, "-")[:, 0]))
    between_spectra("LAMOST's repeats", *pairs, lambda name: "68% or more")
    cost("LAMOST", fauve.read_spectra(DATA / "spectra" / "lamost_dr10.npz")[:400])

    print("With rvs, on the stars that it was calibrated on, so not blind")
    spectra, labels = with_abundances(DATA, "indo_us_optical")
    against_hypatia(clean_columns(fauve.fit("rvs", spectra, elements=True)), labels)


if __name__ == "__main__":
    main()
