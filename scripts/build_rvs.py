"""Build the bundled grid: python scripts/build_rvs.py ../shared/data"""

import sys
from pathlib import Path

import numpy as np

import fauve

BUNDLED = Path(__file__).resolve().parents[1] / "src" / "fauve" / "grid" / "data" / "rvs.h5"

DESCRIPTION = (
    "Ca II triplet window in LTE, computed with Turbospectrum v20 (Plez 2012; Gerber et al. 2023) "
    "from ATLAS9 atmospheres (Castelli & Kurucz 2003) and VALD3 lines (Ryabchikova et al. 2015). "
    "As bundled, it is calibrated on the Indo-US library (Valdes et al. 2004) with the parameters "
    "of Wu et al. (2011)."
)


def with_galactic_alpha(labels):
    """Add the [alpha/Fe] that is usual near the Sun: 0 at solar [M/H], rising to 0.4 at -1."""
    alpha = np.clip(-0.4 * labels["mh"], 0, 0.4)
    return {**labels, "alpha": alpha, "alpha_error": np.full(len(alpha), 0.1)}


def main(data):
    models = fauve.read_grid(data / "grids" / "rvs_starter.npz")
    models.description = DESCRIPTION
    labels = with_galactic_alpha(fauve.read_table(data / "spectra" / "indo_us_labels.csv"))
    fauve.calibrate(models, data / "spectra" / "indo_us.npz", labels).write(BUNDLED, overwrite=True)
    print(f"Wrote {BUNDLED}, {BUNDLED.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
