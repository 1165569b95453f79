"""The reference stars: their labels, and how their spectra differ from the plain models."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fauve.emulators import emulator_of
from fauve.errors import FauveError
from fauve.fitting.spectra.fitter import Fitter
from fauve.fitting.spectra.prediction import observed_shifts
from fauve.formats import match_rows, read_table
from fauve.grid import Grid
from fauve.grid.calibration import Calibration
from fauve.kernels.jit import Array
from fauve.models.spectrum.preparing.unstated import fill_unstated
from fauve.result import Flag
from fauve.spectra import Spectra
from fauve.spectra.resampling import resampling
from fauve.spectra.wavelengths import FWHM_PER_SIGMA, convert_medium

FEWEST_STARS = 10

_PIXELS_PER_FWHM = 3.2

# The calibration reaches as far as this share of the stars does.
_LEAST_COVERAGE = 0.5

# Nearly all the references are at least as sharp as the calibration, and are smoothed to it.
_COARSEST = 90

_SAMPLE = 200
_SHARPNESSES = 1.04 ** np.arange(8)


@dataclass(frozen=True, eq=False)
class Labels:
    """What is known of n stars, as (n, d) arrays with NaN where nothing is."""

    values: Array
    errors: Array

    def __getitem__(self, rows: Any) -> Labels:
        return Labels(self.values[rows], self.errors[rows])

    @property
    def informative(self) -> Array:
        """(d,) true for the parameters whose labels tell the stars apart."""
        known = np.isfinite(self.values)
        informative = known.sum(axis=0) >= FEWEST_STARS
        for j in np.flatnonzero(informative):
            errors = np.nan_to_num(self.errors[known[:, j], j])
            informative[j] = np.var(self.values[known[:, j], j]) > 2 * np.median(errors) ** 2
        return informative


def labelled_inside(values: Array, grid: Grid) -> Array:
    """Tell which stars have some of their (n, d) labels, and none that the grid cannot reach."""
    outside = (values < grid.bounds[0]) | (values > grid.bounds[1])
    return np.isfinite(values).any(axis=1) & ~outside.any(axis=1)


def read_labels(source: Any, grid: Grid, spectra: Spectra) -> tuple[Labels, str]:
    """Return the labels in the order of the spectra, and a line on any that did not match."""
    table = read_table(source)
    if not any(map(table.find, grid.names)):
        raise FauveError(
            f"{table.source} labels none of {', '.join(grid.names)}; name its columns so"
        )
    n_rows = len(next(iter(table.values())))
    found_columns = ([table.find(name, role) for name in grid.names] for role in ("value", "error"))
    values, errors = (
        np.column_stack([table.numbers(c) if c else np.full(n_rows, np.nan) for c in columns])
        for columns in found_columns
    )
    if (table.id_column and spectra.ids is not None) or (
        table.file_column and "file" in spectra.columns
    ):
        match = match_rows(table, spectra)
        found = (np.column_stack([match.take(c) for c in array.T]) for array in (values, errors))
        return Labels(*found), match.report()
    if n_rows != len(spectra):
        raise FauveError(
            f"{table.source} has {n_rows} rows for {len(spectra)} spectra; give one each, or ids"
        )
    return Labels(values, errors), ""


@dataclass(frozen=True, eq=False)
class References:
    """n reference stars on the calibration's p pixels.

    Attributes:
        points: (n, d) their parameters: the labels, or fitted values where there are none.
        residuals: (n, p) at rest, in the units of the grid's components. NaN where unmeasured.
        models: (n, p) the plain models, likewise.
        noise: (n,) the stated noise relative to the flux, or 0 where none was stated.
    """

    points: Array
    residuals: Array
    models: Array
    noise: Array

    def __getitem__(self, rows: Any) -> References:
        return References(
            self.points[rows], self.residuals[rows], self.models[rows], self.noise[rows]
        )


def measure_sharpness(fitter: Fitter, spectra: Spectra) -> float:
    """Return how many times sharper the spectra are than the one resolution that they state.

    Stated resolutions are often averages. Lines that are broader than stated may be the stars'
    own, but none can be narrower than the instrument makes them. The parameters are left free,
    so that lines which are merely deeper than the models' do not pass for narrower ones.
    """
    name = "resolution" if spectra.fwhm is None else "fwhm"
    stated = getattr(spectra, name)
    if stated is None or np.ndim(stated):
        return 1.0
    rows = slice(None, None, -(-len(spectra) // _SAMPLE))
    sample, limit = (
        replace(spectra[rows], error=None, error_known=None),
        fitter.grid.line_width().max(),
    )
    factors = [f for f in _SHARPNESSES if np.nanmin(sample.line_width()) / f > limit] or [1.0]
    widths = (stated * f if name == "resolution" else stated / f for f in factors)
    # With no errors given, the S/N that a fit reports is that of its residuals.
    quality = [
        np.nanmedian(fitter.fit(replace(sample, **{name: width}))["snr"]) for width in widths
    ]
    return float(factors[np.argmax(quality)])


def blank_calibration(grid: Grid, spectra: Spectra, sharpness: float) -> Calibration:
    """Return a calibration that has the references' range and resolution, and changes no model."""
    spectra, own = fill_unstated(spectra, grid), emulator_of(grid, grid.medium).axis
    sample = spectra[np.linspace(0, len(spectra) - 1, min(len(spectra), _SAMPLE)).astype(int)]
    observed = np.log(convert_medium(sample.wavelength, sample.medium, grid.medium))
    axes, widths = np.broadcast_arrays(observed, sample.line_width(), sample.flux)[:2]
    knots = np.linspace(max(own[0], np.nanmin(axes)), min(own[-1], np.nanmax(axes)), 65)
    profiles = []
    for axis, width in zip(axes, widths, strict=True):
        known = np.flatnonzero(np.isfinite(axis + width))
        known = known[np.argsort(axis[known])]
        profiles.append(np.interp(knots, axis[known], width[known]) if len(known) else 0 * knots)
    profile = np.maximum(
        np.percentile(profiles, _COARSEST, axis=0) / sharpness,
        emulator_of(grid, grid.medium).line_width(knots),
    )
    size = max(profile.min() * FWHM_PER_SIGMA / _PIXELS_PER_FWHM, np.median(np.diff(own)) / 2)
    axis = np.linspace(knots[0], knots[-1], max(int((knots[-1] - knots[0]) / size), 1) + 1)
    d, nothing = len(grid.names), np.zeros((0, len(axis)), np.float32)
    return Calibration(
        wavelength=np.exp(axis),
        line_width=np.interp(axis, knots, profile),
        sharpness=sharpness,
        weights=np.zeros((len(grid), 0), np.float32),
        correction=nothing,
        nuisance=nothing,
        scatter=0.0,
        floor=np.zeros((d, d)),
        log_neighbours=np.zeros(len(grid), np.float32),
        uncalibrated=np.zeros(d),
        strangest=np.inf,
        prior=np.full((2, d), np.nan),
    )


def measure(fitter: Fitter, spectra: Spectra, points: Array) -> References:
    """Fit each star's velocity and continuum, and those of its `points` that are NaN."""
    grid, blank = fitter.grid, fitter.grid.calibration
    assert blank is not None
    spectra = fill_unstated(spectra, grid)
    weak = {
        name: (np.mean(ends), np.ptp(ends) / 4 or 1)
        for name, ends in zip(grid.names, grid.bounds.T, strict=True)
    }
    fixed = dict(zip(grid.names, points.T, strict=True))
    # A model's worst faults look like outliers, and they are what must be learnt.
    found = fitter.replace(fixed=fixed, priors=weak, robust=False, keep_model=True).fit(spectra)
    usable = np.flatnonzero(~found.flagged(Flag.TOO_FEW_PIXELS) & np.isfinite(found.chi2))
    axis, d = np.log(blank.wavelength), len(grid.names)
    ratio = np.full((len(spectra), len(axis)), np.nan)
    observed = np.log(convert_medium(spectra.wavelength, spectra.medium, grid.medium))
    observed = np.broadcast_to(observed, spectra.flux.shape)
    relative = found["residuals"] / np.where(found["model"] > 0, found["model"], np.nan)
    shifts = observed_shifts(spectra, found)
    for i in usable:
        moved = [
            _to_axis(observed[i, pixels] - shift, relative[i, pixels], axis)
            for pixels, shift in zip(spectra.arm_slices, shifts[i], strict=True)
        ]
        ratio[i] = np.ma.masked_invalid(moved).mean(axis=0).filled(np.nan)
    points = np.where(
        np.isfinite(found.values[:, :d]), found.values[:, :d], grid.bounds.mean(axis=0)
    )
    models = _unit_models(grid, points)
    noise = (
        np.zeros(len(spectra))
        if spectra.error is None
        else np.nan_to_num(1 / np.maximum(found["snr"], 1))
    )
    return References(points, ratio * models, models, noise)


def _to_axis(rest: Array, values: Array, axis: Array) -> Array:
    """Interpolate to the calibration's pixels, with NaN beside any pixel that has no value."""
    rest, values = rest[np.isfinite(rest)], values[np.isfinite(rest)]
    good = np.isfinite(values)
    if good.sum() < 2:
        return np.full(len(axis), np.nan)
    moved = resampling(rest, axis)(np.interp(rest, rest[good], values[good])[None])[0]
    return np.where(np.interp(axis, rest, good, left=0, right=0) > 0.5, moved, np.nan)


def _unit_models(grid: Grid, points: Array) -> Array:
    """Return the models on the calibration's pixels, without each one's own scale."""
    assert grid.calibration is not None
    axis, factors = np.log(grid.calibration.wavelength), grid.factors
    own = np.interp(axis, np.log(grid.wavelength), grid.line_width())
    kernel = np.sqrt(np.maximum(grid.calibration.line_width**2 - own**2, 0))
    components = resampling(np.log(grid.wavelength), axis, kernel)(factors.components)
    coefficients = grid.layout.interpolator(factors.coefficients)(points)[:, 0, : len(components)]
    return (coefficients @ components).astype(float)


def trim(blank: Calibration, references: References) -> tuple[Calibration, References]:
    """Cut both down to the range that most of the stars cover."""
    covered = np.flatnonzero(np.isfinite(references.residuals).mean(axis=0) >= _LEAST_COVERAGE)
    if len(covered) < 2:
        raise FauveError("the reference stars have no wavelengths in common; use one instrument")
    kept = slice(covered[0], covered[-1] + 1)
    changes: Mapping[str, Any] = {
        name: getattr(blank, name)[..., kept]
        for name in ("wavelength", "line_width", "correction", "nuisance")
    }
    cut = replace(
        references, residuals=references.residuals[:, kept], models=references.models[:, kept]
    )
    return replace(blank, **changes), cut
