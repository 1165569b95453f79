"""The grid `optical` on real stars that took no part in it. Its rebuilds take four minutes."""

import zlib
from functools import cache

import numpy as np

import fauve
from benchmarks.harness import DATA, show
from benchmarks.real_stars import columns, triple
from fauve.learning.accuracy import scatter
from scripts.build_grids import developed_on, optical

N_FOLDS = 5

# The method was chosen on the other three.
SCORED_FOLDS = 3, 4

LABEL_ERRORS = 60, 0.1, 0.06
PERCENT = [".0%"] * 3


@cache
def stars(name):
    folder = DATA / "spectra"
    return fauve.read_spectra(folder / f"{name}.npz"), fauve.read_table(
        folder / f"{name}_labels.csv"
    )


def lamost(grid, developed):
    """Score one half of the plates."""
    spectra, table = stars("lamost_dr10")
    rows = developed_on(table["plate"]) == developed
    result, labels, snr = fauve.fit(grid, spectra[rows]), columns(table)[rows], table["snr_g"][rows]
    misses, teff = result.values[:, :3] - labels, labels[:, 0]
    pulls = np.abs(misses) / np.hypot(result.errors[:, :3], LABEL_ERRORS)
    groups = {
        "under 7000 K": (teff < 7000, ""),
        "under 7000 K, above S/N 30": ((teff < 7000) & (snr > 30), "<= 60 / 0.09 / 0.06"),
        "under 7000 K, below S/N 30": ((teff < 7000) & (snr <= 30), "<= 95 / 0.18 / 0.11"),
        "7000 to 8500 K": ((teff >= 7000) & (teff < 8500), "<= 110 / 0.14 / 0.10"),
        "above 8500 K": (teff >= 8500, ""),
    }
    for name, (group, target) in groups.items():
        what, clean = f"{group.sum()} {name}", group & result.clean
        show(f"{what}: scatter", triple(scatter(misses[group])), target)
        show(f"{what}: coverage", triple(np.mean(pulls[group] < 1, axis=0), PERCENT), "60 to 85%")
        show(f"{what}: clean", f"{clean.sum() / group.sum():.0%}")
        far = np.mean((pulls[clean] > 5).any(axis=1))
        show(f"{what}: clean rows beyond five sigma", f"{far:.1%}", "< 1%")


def repeats(grid):
    spectra = fauve.read_spectra(DATA / "spectra" / "lamost_repeats.npz")
    result, star = fauve.fit(grid, spectra), np.char.partition(spectra.ids, "-")[:, 0]
    first, second = np.nonzero(np.tril(star == star[:, None], -1))
    differences = (result.values[first] - result.values[second])[:, :3]
    errors = np.hypot(result.errors[first], result.errors[second])[:, :3]
    show(f"{len(first)} pairs of repeats", triple(scatter(differences)), "<= 35 / 0.05 / 0.045")
    show("Repeats: coverage", triple(np.mean(np.abs(differences) < errors, axis=0), PERCENT))


def folds_of(names):
    return np.array([zlib.crc32(name.encode()) % N_FOLDS for name in names])


def without_fold(fold):
    """Return `optical`, built from scratch without a fifth of the stars."""
    return optical(DATA, lambda names: folds_of(names) != fold)


def held_out(grids, name):
    """Return the fits and the labels of the stars that each grid was built without."""
    spectra, table = stars(name)
    rows = [np.flatnonzero(folds_of(table["star"]) == fold) for fold in SCORED_FOLDS]
    parts = [fauve.fit(grid, spectra[some]) for grid, some in zip(grids, rows, strict=True)]
    rows = np.concatenate(rows)
    return fauve.Result.concatenate(parts), {key: column[rows] for key, column in table.items()}


def _show_group(what, result, labels, rows, target=""):
    rows = rows & ((labels >= [3500, 0.5, -3]) & (labels <= [12_000, 5, 0.5])).all(axis=1)
    misses = (result.values[:, :3] - labels)[rows]
    covered = np.mean(np.abs(misses) < result.errors[rows, :3], axis=0)
    show(f"{what}, {rows.sum()}: scatter", triple(scatter(misses)), target)
    show(f"{what}: coverage; clean", f"{triple(covered, PERCENT)}; {result.clean[rows].mean():.0%}")


def libraries(grids):
    (result, table), (miles, of_miles) = (held_out(grids, n) for n in ("indo_us_optical", "miles"))
    teff, logg, mh = (labels := columns(table)).T
    everything, usual = np.ones(len(labels), bool), (teff > 4100) & (teff < 7000)
    _show_group("Indo-US", result, labels, everything, "<= 18 / 0.035 / 0.022")
    groups = {
        "Indo-US, 4100 to 7000 K": usual,
        "Indo-US, above 7000 K": teff >= 7000,
        "K dwarfs": (teff > 3900) & (teff < 5300) & (logg > 4),
        "M stars": teff <= 3900,
        "[M/H] under -1": mh < -1,
    }
    for what, rows in groups.items():
        _show_group(what, result, labels, rows)
    _show_group("Indo-US, literature", result, columns(table, "literature_{}"), everything)

    by_star = dict(zip(table["star"], labels, strict=True))
    shared = np.array([by_star.get(star, [np.nan] * 3) for star in of_miles["star"]])
    known = np.isfinite(shared[:, 0])
    _show_group("MILES spectra of those stars", miles, shared, known, "<= 28 / 0.055 / 0.03")
    _show_group(
        "MILES, 4100 to 7000 K", miles, shared, (shared[:, 0] > 4100) & (shared[:, 0] < 7000)
    )
    _show_group("MILES's other stars, literature", miles, columns(of_miles), ~known)


def main():
    for developed in (False, True):
        print("LAMOST:", "the plates developed on" if developed else "the other plates")
        lamost("optical", developed)
    repeats("optical")
    libraries([without_fold(fold) for fold in SCORED_FOLDS])


if __name__ == "__main__":
    main()
