"""Table 1 of the MATISSE paper on `rvs_3d`: each method's errors on the grid's own spectra."""

import numpy as np

import fauve
from benchmarks.harness import DATA, show

PLAIN = {"continuum": None, "rv": False, "robust": False, "threads": 1}
STATED_SNR = 1000

PAPER = {
    "Kernel": (122, 13, 0.42, 0.06, 0.17, 0.03),
    "MATISSE B0": (1402, 451, 2.95, 0.69, 1.32, 0.26),
    "MATISSE B0+Bf": (1709, 104, 6.0, 0.19, 1.34, 0.08),
    "B0+Bf, not rejected": (0, 0, 0, 0, 0, 0),
}

_AS_PUBLISHED = {"inversion": "direct", "global_inversion": "landweber", "centre": "mean"}
THEIRS = {
    "Kernel": fauve.Kernel(threshold=0.995, iterations=10),
    "MATISSE B0": fauve.Matisse(**_AS_PUBLISHED, local=False),
    "MATISSE B0+Bf": fauve.Matisse(**_AS_PUBLISHED, retry=False, threshold=0.999),
}
OURS = {"Kernel": "kernel", "MATISSE B0": fauve.Matisse(local=False), "MATISSE B0+Bf": "matisse"}


def load_grid(name="3d", **settings):
    """Return a benchmark grid, and its uncompressed flux in the order of its nodes."""
    file = np.load(DATA / "grids" / f"rvs_{name}.npz")
    optics = {"medium": str(file["medium"]), "resolution": float(file["resolution"])}
    grid = fauve.Grid(
        file["parameters"],
        file["flux"],
        names=file["names"],
        wavelength=file["wavelength"],
        **optics,
        **settings,
    )
    return grid, file["flux"][np.lexsort(file["parameters"].T[::-1])]


def row(name, figures, note=""):
    digits = (0, 0, 2, 2, 2, 2)
    cells = " | ".join(f"{value:>7.{n}f}" for value, n in zip(figures, digits, strict=True))
    print(f"| {name:<20} | {cells} | {note}".rstrip())


def largest_and_rms(misses):
    return np.column_stack(
        [np.abs(misses).max(axis=0), np.sqrt(np.mean(misses**2, axis=0))]
    ).ravel()


def table(title, methods, grid, spectra):
    print(f"\n{title}")
    steps = [np.diff(np.unique(column)).min() for column in grid.parameters.T]
    for name, method in methods.items():
        result = fauve.fit(grid, spectra, method=method, **PLAIN)
        misses = result.values - grid.parameters
        restored = (np.abs(misses) <= 0.01 * np.array(steps)).all(axis=1)
        row(name, largest_and_rms(misses), f"{restored.mean():.1%} restored")
    kept = ~result.flagged(fauve.Flag.REJECTED)
    row("B0+Bf, not rejected", largest_and_rms(misses[kept]), f"{kept.mean():.1%} kept")
    return np.abs(misses / steps).max()


def main():
    grid, flux = load_grid()
    spectra = fauve.Spectra(flux, 1 / STATED_SNR)
    print("Columns: the largest and the rms error in Teff (K), then in log g, then in [M/H].")
    print("\nThe paper, on its own grid")
    for name, figures in PAPER.items():
        row(name, figures)
    # A direct inversion would amplify even the error of the usual compression.
    table("The paper's settings", THEIRS, load_grid(tolerance=1e-5)[0], spectra)
    worst = table("Our defaults", OURS, grid, spectra)
    print()
    show("MATISSE's worst miss of a node, in steps", f"{worst:.1e}", "under 0.01")


if __name__ == "__main__":
    main()
