"""`calibrate_elements`: put a calibrated grid's abundances on the scale of reference stars."""

from dataclasses import replace
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from fauve.errors import FauveError
from fauve.fitting.spectra.fitter import Fitter
from fauve.formats import read_grid, read_spectra, read_table
from fauve.grid import Grid
from fauve.grid.responses import Responses, fingerprint, ratio_name
from fauve.kernels.jit import Array
from fauve.learning.accuracy import covering_floor, scatter
from fauve.learning.labels import read_labels

# An element that fewer clean stars both measure and have a label for is left as it is.
_FEWEST_STARS = 30

# The trend is level beyond the stars' own labels, less this share of the stars at each end.
_TAIL = 0.02

# Each of its terms is held towards 0 as if by this many stars.
_RIDGE = 3.0

# Labels that differ from the trend by this many sigmas count for half.
_OUTLIER_SIGMAS = 2.5

# One star's abundances from two spectrographs differ by about this many dex each.
_LEAST_FLOOR = 0.035


def calibrate_elements(grid: Any, spectra: Any, labels: Any, **settings: Any) -> Grid:
    """Return the grid with zero points and error floors for the elements that have labels.

    Args:
        grid: a `Grid` with responses, its path or its name. Calibrate or train it first.
        spectra: the reference stars, as `Spectra` or a path.
        labels: a table as for `calibrate`, with columns such as `mg_fe` and `mg_fe_error`.
        settings: as for `Fitter`.
    """
    grid, spectra = read_grid(grid), read_spectra(spectra)
    if grid.responses is None:
        raise FauveError("the grid has no responses to elements; give it some with add_responses")
    responses = replace(grid.responses, zero_points=None, floors=None)
    names = list(map(ratio_name, responses.elements))
    known, _ = read_labels(read_table(labels), names, spectra)
    result = Fitter(grid.with_responses(responses), **settings | {"elements": True}).fit(spectra)
    points = responses.labels_of(grid.names, result.values[:, : len(grid.names)])
    zero_points, floors = np.zeros_like(responses.sizes), np.full(len(names), np.nan)
    for j, name in enumerate(names):
        if f"{name}_status" not in result.columns:
            continue
        misses = known.values[:, j] - result[name]
        if np.count_nonzero(rows := np.isfinite(misses) & result.clean) < _FEWEST_STARS:
            continue
        zero_points[:, j], left = _trend(responses, points[rows], misses[rows])
        noise = result.columns.get(f"{name}_noise_error", result[f"{name}_error"])[rows]
        variance = noise**2 + np.nan_to_num(known.errors[rows, j]) ** 2
        floor = covering_floor(left[:, None], variance[:, None])
        floors[j] = max(floor.item() ** 0.5, _LEAST_FLOOR)
    if np.isnan(floors).all():
        raise FauveError(
            f"no element has both a label and a measurement in {_FEWEST_STARS} stars; give more"
        )
    learnt = replace(responses, zero_points=zero_points, floors=floors)
    return grid.with_responses(replace(learnt, calibration=fingerprint(grid)))


def _trend(responses: Responses, points: Array, misses: Array) -> tuple[Array, Array]:
    """Return values at the nodes that follow some stars' misses once interpolated, and the rest."""

    def at_stars(values: Array) -> Array:
        return responses.layout.interpolator(values)(points)[:, 0, : values.shape[1]].astype(float)

    varying = [i for i, name in enumerate(responses.names) if name != "alpha"]
    terms = quadratic_terms(responses.parameters[:, varying], points[:, varying])
    trend = terms @ robust_fit(at_stars(terms), misses)[:, None]
    # Corners that have no stars may widen the trend's range by only a half.
    low, high = np.quantile(at_stars(trend), [_TAIL, 1 - _TAIL])
    trend = trend.clip(low - (high - low) / 4, high + (high - low) / 4)
    left = misses - at_stars(trend)[:, 0]
    return trend[:, 0] + np.median(left), left - np.median(left)


def quadratic_terms(points: Array, stars: Array) -> Array:
    """Return those of a quadratic in the labels, on the scale of the stars' own."""
    points = points.clip(*np.quantile(stars, [_TAIL, 1 - _TAIL], axis=0))
    scaled = (points - stars.mean(axis=0)) / (stars.std(axis=0) + 1e-30)
    pairs = combinations_with_replacement([np.ones(len(points)), *scaled.T], 2)
    return np.column_stack([first * second for first, second in pairs])


def robust_fit(terms: Array, values: Array) -> Array:
    ridge, misses = _RIDGE * np.diag(np.arange(terms.shape[1]) > 0), values - np.median(values)
    for _ in range(8):
        sigma = scatter(misses[:, None]) + 1e-6
        weighted = terms.T / (1 + (misses / (_OUTLIER_SIGMAS * sigma)) ** 2)
        coefficients = np.linalg.solve(weighted @ terms + ridge, weighted @ values)
        misses = values - terms @ coefficients
    return coefficients
