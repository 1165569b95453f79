"""`validate`: fit simulated or labelled stars, and find each one's Cramer-Rao bound."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from fauve.assess.observing import (
    choose_instrument,
    describe_instrument,
    fit_without_noise,
    noise_errors,
    take_reading,
)
from fauve.assess.simulate import Simulation
from fauve.assess.validate.statistics import Validation
from fauve.checks import check_count
from fauve.errors import FauveError, FileError
from fauve.fitting.spectra.auto import AUTO
from fauve.fitting.spectra.fitter import Fitter
from fauve.formats import read_spectra, read_table
from fauve.formats.reading import CHUNK_PIXELS
from fauve.grid import Grid, GridSource
from fauve.kernels.jit import Array
from fauve.kernels.parallel import split
from fauve.learning.labels import labelled_inside, read_labels
from fauve.result import Result
from fauve.spectra import Spectra

MOST_STARS = 10_000_000

_BROADENINGS = {"vsini": (0, 50), "broadening": (0, 30)}

# A star's continuum is followed over this share of its pixels.
_CONTINUUM_WIDTH = 1 / 8


def validate(
    grid: GridSource = AUTO,
    spectra: Any = None,
    labels: Any = None,
    *,
    n: int = 10_000,
    snr: float | tuple[float, float] = (10, 200),
    stars: Mapping[str, Any] | None = None,
    like: Any = None,
    pixels: int | None = None,
    window: tuple[float, float] | None = None,
    progress: Callable[[int, int], None] = lambda done, total: None,
    **settings: Any,
) -> Validation:
    """Measure bias, scatter, coverage and efficiency, by S/N and by region of the grid.

    Args:
        grid: a `Grid`, a path, or the name of a bundled grid.
        spectra: your own, as `Spectra` or a path. Without them, stars are simulated.
        labels: their known parameters, as for `calibrate`. By default, columns such as `true_teff`.
        n, snr, stars: how many stars to simulate and which, as for `simulate`. Whatever is fitted
            varies from star to star.
        like, pixels, window: the instrument, as for `forecast`.
        progress: called with the stars done so far, and their total.
        settings: those of `Fitter`, such as `method`. Its `seed` also draws the stars. Options
            of `read_spectra`, such as `resolution`, apply to your spectra or to the instrument.
    """
    reading = take_reading(settings)
    if spectra is None:
        if labels is not None:
            raise FauveError("labels need their spectra; give those too")
        check_count("n", n, 1, MOST_STARS)
        grid, template = choose_instrument(grid, like, pixels, window, reading)
        fitter = Fitter(grid, **settings)
        ranges, seed = _usual_stars(fitter) | dict(stars or {}), fitter.settings.seed
        simulation = Simulation(
            fitter.grid, snr=snr, stars=ranges, like=template, seed=seed, threads=fitter.threads
        )
        chunks, what = simulation.chunks(n), f"simulated spectra ({describe_instrument(template)})"
    else:
        if any(given is not None for given in (stars, like, pixels, window)):
            raise FauveError("stars, like, pixels and window are for simulations; leave them out")
        fitter = Fitter(grid, **settings)
        own = _labelled(fitter, spectra, labels, **reading)
        fitter = Fitter(fitter.grid_for(own), **settings)
        inside = own[_inside(fitter.grid, own)]
        n, chunks, what = len(inside), _chunks(inside), "spectra with known parameters"
        if n < len(own):
            what += f" (leaving out {len(own) - n:,} with no labels, or labels outside the grid)"
    parts: list[Result] = []
    for chunk in chunks:
        parts.append(_fit(fitter, chunk))
        progress(sum(map(len, parts)), n)
    title = f"{n:,} {what}, fitted with the method {fitter.settings.method}."
    validation = Validation(Result.concatenate(parts), title, simulated=spectra is None)
    if not validation.names:
        raise FauveError("no star has both a fit and a known value; check the labels")
    return validation


def _usual_stars(fitter: Fitter) -> dict[str, Any]:
    """Return ranges for what the fit looks for, which keep to what it has been told."""
    ranges: dict[str, Any] = {p.name: _BROADENINGS[p.name] for p in fitter.settings.broadenings}
    if fitter.settings.velocities:
        low, high = fitter.settings.velocities
        ranges["rv"] = (2 * low + high) / 3, (low + 2 * high) / 3
    ranges |= dict(zip(fitter.grid.names, fitter.grid.bounds.T.tolist(), strict=True))
    ranges |= {"light_ratio": (0.25, 1.0)} if fitter.settings.binary else {}
    for name, ends in (fitter.settings.bounds or {}).items():
        if name in ranges:
            low, high = np.array(ends, float)
            ranges[name] = np.fmax(low, ranges[name][0]), np.fmin(high, ranges[name][1])
    return ranges | dict(fitter.settings.fixed or {})


def _labelled(fitter: Fitter, source: Any, labels: Any, **reading: Any) -> Spectra:
    """Read spectra, with their true values in columns."""
    names = fitter.grid.names
    if labels is None and not isinstance(source, Spectra):
        reading["carry"] = (*reading.get("carry", ()), *(f"true_{name}" for name in names))
    try:
        spectra = read_spectra(source, **reading)
    except FileError as error:
        if "'true_" not in error.cause:
            raise
        cause = f"it has no true values, such as true_{names[0]}; give a table of them (--labels)"
        raise FileError(error.path, cause) from None
    columns = dict(spectra.columns)
    if labels is not None:
        known, _ = read_labels(read_table(labels), names, spectra)
        for name, values, errors in zip(names, known.values.T, known.errors.T, strict=True):
            columns |= {f"true_{name}": values, f"true_{name}_error": errors}
    elif not any(f"true_{name}" in columns for name in names):
        raise FauveError(f"the spectra have no true_{names[0]}; give their labels (--labels)")
    ids = np.arange(len(spectra)) if spectra.ids is None else spectra.ids
    return replace(spectra, columns=columns, ids=ids)


def _inside(grid: Grid, spectra: Spectra) -> Array:
    """Return which spectra have some true values, and none that the grid could not reach."""
    unknown = np.full(len(spectra), np.nan)
    truth = np.column_stack([spectra.columns.get(f"true_{name}", unknown) for name in grid.names])
    if not (inside := labelled_inside(truth, grid.bounds)).any():
        raise FauveError("no spectrum has labels inside the grid; check their units and names")
    return inside


def _chunks(spectra: Spectra) -> Iterator[Spectra]:
    size = max(CHUNK_PIXELS // spectra.n_pixels, 1)
    return (spectra[rows] for rows in split(len(spectra), size, 1))


def _fit(fitter: Fitter, spectra: Spectra) -> Result:
    result = fitter.fit(spectra)
    if spectra.error is None:
        return result
    ideal, columns = _noiseless(fitter, spectra, result), {}
    stated = True if spectra.error_known is None else spectra.error_known
    for name, values, bound in zip(ideal.names, ideal.values.T, noise_errors(ideal).T, strict=True):
        columns[f"{name}_bound"] = np.where(stated, bound, np.nan)
        if fitter.grid.calibration is not None:
            columns[f"{name}_noiseless"] = values
    if "true_snr" not in spectra.columns:
        ratio = np.ma.masked_invalid(np.ma.divide(spectra.flux, spectra.error))
        columns["snr"] = np.ma.median(ratio, axis=1).filled(np.nan)
    return replace(result, columns={**result.columns, **columns}, arrays={})


def _noiseless(fitter: Fitter, spectra: Spectra, result: Result) -> Result:
    """Fit the exact models at the true parameters, or at the fitted ones where none are known."""
    truth = result.values.copy()
    for j, name in enumerate(result.names):
        known = np.asarray(spectra.columns.get(f"true_{name}", np.nan), float)
        truth[:, j] = np.where(np.isfinite(known), known, truth[:, j])
    d, r = len(fitter.grid.names), len(result.names) - len(fitter.elements)
    usable = np.isfinite(truth[:, :r]).all(axis=1)
    truth[:, :d] = truth[:, :d].clip(*fitter.grid.bounds)  # Projections may overshoot.
    nothing = dict(zip(fitter.grid.names, fitter.grid.parameters[0], strict=True))
    truth[~usable] = [nothing.get(name.removesuffix("_b"), 0) for name in result.names]
    models = fitter.predict(dict(zip(result.names, truth.T, strict=True)), spectra)
    models[~usable] = models[~np.isfinite(spectra.flux)] = np.nan
    error = spectra.error
    if fitter.settings.continuum is not None:
        error = error / _continuum(spectra.flux, models)
    return fit_without_noise(fitter, models, error, spectra)


def _continuum(flux: Array, models: Array) -> Array:
    """Return the smooth factor between the two, so that the models can take the data's S/N."""
    from scipy.ndimage import uniform_filter1d

    used, width = np.isfinite(models), max(round(_CONTINUUM_WIDTH * flux.shape[1]), 1)
    above, below = (uniform_filter1d(np.where(used, a, 0), width) for a in (flux, models))
    return np.divide(above, below, out=np.full(flux.shape, np.nan), where=used & (above > 0))
