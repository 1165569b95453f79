"""Build the bundled grids: python scripts/build_grids.py ../shared/data [rvs] [optical]"""

import sys
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np

import fauve
from fauve.learning.accuracy import disagreement, pairs_of, scatter, strangest
from fauve.learning.fits import Fits

BUNDLED = Path(__file__).resolve().parents[1] / "src" / "fauve" / "grid" / "data"

MODELS = (
    "in LTE, computed with Turbospectrum v20 (Plez 2012; Gerber et al. 2023) from ATLAS9 "
    "atmospheres (Castelli & Kurucz 2003) and VALD3 lines (Ryabchikova et al. 2015). As bundled, "
    "it is calibrated on the Indo-US library (Valdes et al. 2004) with the parameters of Wu et "
    "al. (2011)"
)
HYPATIA = "[alpha/Fe] follows the Hypatia catalogue (Hinkel et al. 2014)."

ALPHA_ELEMENTS = ("mg_fe", "si_fe", "ca_fe", "ti_fe")

# The error of [alpha/Fe] where Hypatia has it, and where it is only that of like stars.
ALPHA_ERRORS = 0.06, 0.1

# Above every low-resolution survey's but DESI's, and near enough to that of MILES.
OPTICAL_RESOLUTION = 2500

OPTICAL_RANGE = 3780, 8930
OPTICAL_ALPHAS = -0.2, 0.6

# Across these temperatures the Balmer lines peak, and the labels part from the literature's.
BALMER_MAXIMUM = 7000, 9000

# The reference stars are near, and most others are seen through more gas: Na D, and the diffuse
# bands at 4429, 5780, 5797 and 6614 Angstrom. With this scatter, chi-square hardly
# rises with the S/N of LAMOST's spectra.
OPTICAL_ALLOWANCES = fauve.Allowances(
    scatter=2.0,
    offset=0.025,
    distrusted=(
        (5884, 5902, 0.3),
        (4415, 4443, 0.01),
        (5776, 5785, 0.03),
        (5794, 5800, 0.02),
        (6610, 6617, 0.02),
    ),
)


def with_galactic_alpha(labels):
    """Add the [alpha/Fe] that is usual near the Sun: 0 at solar [M/H], rising to 0.4 at -1."""
    alpha = np.clip(-0.4 * labels["mh"], 0, 0.4)
    return {**labels, "alpha": alpha, "alpha_error": np.full(len(alpha), 0.1)}


def with_measured_alpha(data, labels):
    """Add Hypatia's [alpha/Fe], or else its median among the stars of like [M/H]."""
    hypatia = fauve.read_table(data / "spectra" / "abundance_labels.csv")
    ratios = np.ma.masked_invalid([hypatia[name] for name in ALPHA_ELEMENTS])
    known = (ratios.count(axis=0) >= 3) & np.isfinite(hypatia["fe_h"])
    alpha, iron = np.ma.median(ratios, axis=0).filled()[known], hypatia["fe_h"][known]
    knots = np.arange(-2, 0.5, 0.25)
    trend = [np.median(alpha[np.argsort(np.abs(iron - knot))[:25]]) for knot in knots]
    usual = np.interp(labels["mh"], knots, trend)
    by_star = dict(zip(hypatia["star"][known], alpha, strict=True))
    own = np.array([by_star.get(star, np.nan) for star in labels["star"]])
    # A few of the compiled values are absurd, such as +1.5.
    measured = np.abs(own - usual) < 0.25
    return {
        **labels,
        "alpha": np.where(measured, own, usual),
        "alpha_error": np.where(measured, *ALPHA_ERRORS),
    }


def library(data, name, bounds):
    """Return a library's spectra and labels. Those just beyond the grid are put on its edge."""
    table = fauve.read_table(data / "spectra" / f"{name}_labels.csv")
    labels = with_measured_alpha(
        data, {key: table[key] for key in ("id", "star", "teff", "logg", "mh")}
    )
    for key, margin, (low, high) in zip(
        ("teff", "logg", "mh", "alpha"), (0, 0.2, 0.1, 1), bounds.T, strict=True
    ):
        near = (labels[key] >= low - margin) & (labels[key] <= high + margin)
        labels[key] = np.where(near, labels[key].clip(low, high), labels[key])
    return fauve.read_spectra(data / "spectra" / f"{name}.npz"), labels


def developed_on(plates):
    """Tell which of LAMOST's plates may be learnt from. The other half is kept for scoring."""
    return np.array([zlib.crc32(plate.encode()) % 2 == 0 for plate in plates])


def optical_models(data):
    """Return the models, with [alpha/Fe] continued in a straight line beyond their two values.

    Half of all stars lie near 0, and a fit that ends on an edge is flagged.
    """
    starter = fauve.read_grid(data / "grids" / "optical_starter.npz")
    nodes, factors = starter.parameters.copy(), starter.factors
    lower = np.flatnonzero((nodes[1:, :3] == nodes[:-1, :3]).all(axis=1))
    pairs = np.array([lower, lower + 1])
    ends = (factors.coefficients * factors.scale[:, None])[pairs]
    beyond = (np.array(OPTICAL_ALPHAS) - nodes[lower[0], 3]) / np.ptp(nodes[:, 3])
    coefficients = np.vstack([ends[0] + share * (ends[1] - ends[0]) for share in beyond])
    nodes[pairs, 3] = np.array(OPTICAL_ALPHAS)[:, None]
    return fauve.Grid(
        nodes[pairs.ravel()],
        replace(factors, coefficients=np.float32(coefficients), scale=np.ones(pairs.size)),
        names=starter.names,
        wavelength=starter.wavelength,
        medium=starter.medium,
        resolution=starter.resolution,
        description=f"The optical spectrum {MODELS}, and on MILES (Sanchez-Blazquez et al. 2006; "
        f"Falcon-Barroso et al. 2011; Cenarro et al. 2007). {HYPATIA}",
    )


def optical(data, chosen=lambda stars: np.ones(len(stars), bool)):
    """Calibrate the optical grid, on the stars that `chosen` picks by their names."""
    models, sets, tables = optical_models(data), [], []
    for name in ("indo_us_optical", "miles"):
        spectra, labels = library(data, name, models.bounds)
        rows = chosen(labels["star"])
        inside = (spectra.wavelength > OPTICAL_RANGE[0]) & (spectra.wavelength < OPTICAL_RANGE[1])
        sets.append(replace(spectra, mask=~inside)[rows])
        tables.append({key: column[rows] for key, column in labels.items()})
    grid = fauve.calibrate(
        models, sets, tables, highest_resolution=OPTICAL_RESOLUTION, allowances=OPTICAL_ALLOWANCES
    )
    return with_habits_of_lamost(data, with_scale_error(data, grid, chosen))


def with_scale_error(data, grid, chosen):
    """Give hot stars the error by which their labels miss the literature's more than cool ones'."""
    table = fauve.read_table(data / "spectra" / "indo_us_optical_labels.csv")
    ours, theirs = (
        np.column_stack([table[prefix + name] for name in grid.names[:3]])
        for prefix in ("", "literature_")
    )
    # The table marks a missing value with a huge negative one.
    misses = np.where(theirs > -10, ours - theirs, np.nan)
    known = chosen(table["star"]) & (ours[:, 0] < grid.bounds[1, 0])
    hot = ours[:, 0] > np.mean(BALMER_MAXIMUM)
    excess = np.sqrt(scatter(misses[known & hot]) ** 2 - scatter(misses[known & ~hot]) ** 2)
    errors = np.outer(np.interp(grid.parameters[:, 0], BALMER_MAXIMUM, (0, 1)), [*excess, 0])
    errors = np.hypot(grid.calibration.local_error, np.float32(errors))
    return grid.with_calibration(replace(grid.calibration, local_error=errors))


def with_habits_of_lamost(data, grid):
    """Let LAMOST's spectra, without their labels, show how a survey's differ from a library's.

    Its repeat visits add to the floor for other instruments, and half of its plates show how
    strange an ordinary star can look.
    """
    repeats = fauve.read_spectra(data / "spectra" / "lamost_repeats.npz")
    survey = fauve.read_spectra(data / "spectra" / "lamost_dr10.npz")
    plates = fauve.read_table(data / "spectra" / "lamost_dr10_labels.csv")["plate"]
    fitter, learnt = fauve.Fitter(grid), grid.calibration
    visits, stars = (
        Fits.of(fitter.fit(s), grid.names) for s in (repeats, survey[developed_on(plates)])
    )
    first, later = pairs_of(np.char.partition(repeats.ids, "-")[:, 0])
    floor = learnt.foreign_floor + disagreement(visits[first], visits[later]) / 2
    limit = max(learnt.strangest, strangest(stars))
    return grid.with_calibration(replace(learnt, foreign_floor=floor, strangest=limit))


def rvs(data):
    models = fauve.read_grid(data / "grids" / "rvs_starter.npz")
    models.description = f"Ca II triplet window {MODELS}."
    labels = with_galactic_alpha(fauve.read_table(data / "spectra" / "indo_us_labels.csv"))
    return fauve.calibrate(models, data / "spectra" / "indo_us.npz", labels)


def main(data, names):
    for build in (rvs, optical):
        if build.__name__ in names or not names:
            path = BUNDLED / f"{build.__name__}.h5"
            build(data).write(path, overwrite=True)
            print(f"Wrote {path}, {path.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
