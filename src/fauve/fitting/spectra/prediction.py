"""Models at given parameters, as an instrument would see them."""

from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from fauve.errors import FauveError
from fauve.fitting.spectra.best_fit import best_fit
from fauve.fitting.spectra.settings import VELOCITIES
from fauve.kernels.jit import Array
from fauve.kernels.parallel import split
from fauve.models.spectrum.completion import complete
from fauve.models.spectrum.instrument import Instruments
from fauve.models.spectrum.options import LARGEST_BROADENING, Options
from fauve.models.spectrum.setup import group
from fauve.models.spectrum.weights import settle_at
from fauve.result import Result
from fauve.spectra import Spectra
from fauve.spectra.resampling import resampling

_BLOCK_PIXELS = 1 << 20
_DECONVOLUTION_STEPS = 4


def predict(instruments: Instruments, points: Any, like: Spectra) -> Array:
    """Return (n, pixels) models on the pixels of `like`, which holds one spectrum or n."""
    if isinstance(points, Result):
        points = dict(zip(points.names, points.values.T, strict=True))
    grid, given = instruments.grid, points.keys() if hasattr(points, "keys") else ()
    options = _options(instruments.options, points, list(given))
    extras = options.names(len(like.arms))
    columns = np.broadcast_arrays(*grid.check_points(points).T, *(points[name] for name in extras))
    values = np.column_stack(columns).astype(float)
    if not np.isfinite(values).all():
        raise FauveError(f"{', '.join(extras)} must be finite; drop the rows that are not")
    like = complete(like if len(like) == len(values) else like[:1], grid)
    like = replace(like, error=1.0, mask=None, error_known=None, correlation=None)
    instruments = _sharp_enough(instruments, like).with_options(options)

    models = np.full((len(values), like.n_pixels), np.nan)
    for block in split(len(values), max(_BLOCK_PIXELS // like.n_pixels, 1), 1):
        spectra = like[np.arange(block.start, block.stop) % len(like)]
        for rows, windows in group(spectra, instruments.grid, options):
            if windows:
                model = instruments.model(spectra[rows], windows)
                parameters = np.zeros((len(rows), model.size))
                parameters[:, : model.n_reported] = values[block][rows]
                parameters[:, model.broadenings] **= 2
                settle_at(model, parameters)
                models[block][rows] = best_fit(
                    model, parameters, spectra[rows], windows, ["model"]
                )["model"]
    return models


def _sharp_enough(instruments: Instruments, like: Spectra) -> Instruments:
    grid = instruments.grid
    if grid.calibration is None:
        return instruments
    stated = np.fmin.reduce(like.line_width(), axis=None)
    wanted = float(np.nan_to_num(stated, nan=grid.line_width().min()))
    is_sharper = wanted < 0.98 * grid.calibration.line_width.max()
    return _sharpened(instruments, wanted) if is_sharper else instruments


@lru_cache(maxsize=2)
def _sharpened(instruments: Instruments, wanted: float) -> Instruments:
    """Deconvolve a calibration's correction to a line width that is finer than its own.

    A fit smooths such data to the calibration's resolution, and so finds the correction again.
    """
    grid, calibration = instruments.grid, instruments.grid.calibration
    assert calibration is not None
    axis, width = np.log(calibration.wavelength), calibration.line_width
    smooth = resampling(axis, axis, np.sqrt(np.maximum(width**2 - wanted**2, 0)))
    correction = calibration.correction.copy()
    for _ in range(_DECONVOLUTION_STEPS):
        correction += calibration.correction - smooth(correction)
    finer = replace(
        calibration, correction=correction, line_width=np.minimum(width, wanted), sharpness=1.0
    )
    return Instruments(grid.with_calibration(finer), instruments.options)


def _options(fitted: Options, points: Any, names: list[str]) -> Options:
    """Return options that have just the velocities and broadenings which the points name."""
    moving = [name for name in names if name == "rv" or name.removeprefix("rv_").isdigit()]
    velocities = (fitted.velocities or VELOCITIES) if moving else None
    for name in moving:
        assert velocities is not None
        velocities = (
            min(np.min(points[name]), velocities[0]),
            max(np.max(points[name]), velocities[1]),
        )
    broadenings = tuple(name for name in LARGEST_BROADENING if name in names)
    for name in broadenings:
        if np.min(points[name]) < 0 or np.max(points[name]) > LARGEST_BROADENING[name]:
            raise FauveError(f"{name} is out of range; give 0 to {LARGEST_BROADENING[name]:g} km/s")
    return Options(velocities=velocities, velocity_per_arm="rv_1" in names, broadenings=broadenings)
