"""Build the bundled responses to elements: python -m scripts.build_responses ../shared/data

Their zero points hold only for the calibrations that are bundled, so run this after those change.
"""

import sys
from pathlib import Path

import h5py
import numpy as np

import fauve
from fauve.grid.storage import store_responses
from scripts.build_grids import BUNDLED

# Hypatia compiles many authors, who differ by this many dex and more.
HYPATIA_ERROR = 0.06

# Abundances of cooler and hotter stars are too few and too doubtful to set a scale.
TEMPERATURES = 4000, 7000


def with_abundances(data, name):
    """Return a library's spectra, and its labels with Hypatia's ratios to iron, or NaN."""
    table = fauve.read_table(data / "spectra" / f"{name}_labels.csv")
    hypatia = fauve.read_table(data / "spectra" / "abundance_labels.csv")
    row_of = {star: row for row, star in enumerate(hypatia["star"])}
    kept = (table["teff"] > TEMPERATURES[0]) & (table["teff"] < TEMPERATURES[1])
    labels = {key: table[key][kept] for key in ("id", "star", "teff", "logg", "mh")}
    rows = [row_of.get(star, -1) for star in labels["star"]]
    for ratio in (key for key in hypatia if key.endswith("_fe")):
        labels[ratio] = np.append(hypatia[ratio], np.nan)[rows]
        labels[f"{ratio}_error"] = np.full(len(rows), HYPATIA_ERROR)
    return fauve.read_spectra(data / "spectra" / f"{name}.npz")[kept], labels


def with_zero_points(data, grid, chosen=lambda stars: np.ones(len(stars), bool)):
    """Learn them from those of the Indo-US stars that `chosen` picks by their names."""
    spectra, labels = with_abundances(data, "indo_us_optical")
    rows = chosen(labels["star"]) & np.isfinite(labels["ca_fe"])
    return fauve.calibrate_elements(grid, spectra[rows], labels)


def main(data):
    for name in ("rvs", "optical"):
        plain = fauve.add_responses(f"{name}-raw", data / "grids" / f"{name}_responses.npz")
        grid = with_zero_points(data, fauve.read_grid(name).with_responses(plain.responses))
        with h5py.File(path := BUNDLED / f"{name}-responses.h5", "w") as file:
            store_responses(grid.responses, file)
        print(f"Wrote {path}, {path.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
