"""Figures, as `fauve.plot`.

Each function draws on `ax` and returns the axes that it used. `ax` is Matplotlib axes (as many as
the figure has panels), an empty figure or subfigure to fill, or None for a new figure of pyplot's.
"""

from fauve.report.plot.catalog import abundances, distributions, errors, kiel
from fauve.report.plot.grids import grid_coverage, grid_errors, references
from fauve.report.plot.likelihood import corner, surface
from fauve.report.plot.spectra import information, projection_vectors, spectrum, stack
from fauve.report.plot.stamps import stamp
from fauve.report.plot.truth import accuracy, accuracy_map, calibration, precision, recovery

__all__ = [
    "abundances",
    "accuracy",
    "accuracy_map",
    "calibration",
    "corner",
    "distributions",
    "errors",
    "grid_coverage",
    "grid_errors",
    "information",
    "kiel",
    "precision",
    "projection_vectors",
    "recovery",
    "references",
    "spectrum",
    "stack",
    "stamp",
    "surface",
]
