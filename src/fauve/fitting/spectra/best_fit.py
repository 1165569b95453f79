"""Put fitted models back on the pixels that the user gave."""

from collections.abc import Sequence

import numpy as np

from fauve.kernels.jit import Array
from fauve.models.spectrum.arm import Arm
from fauve.models.spectrum.model import SpectrumModel
from fauve.models.spectrum.setup import Window
from fauve.spectra import Spectra


def best_fit(
    model: SpectrumModel,
    parameters: Array,
    spectra: Spectra,
    windows: Sequence[Window],
    wanted: Sequence[str] = ("model", "residuals", "pulls"),
) -> dict[str, Array]:
    """Return the (n, pixels) `model`, `residuals` and `pulls`, the residuals over their errors.

    The model is NaN where the grid does not reach, and the others wherever a pixel was not used.
    Where the data were smoothed for the fit, all three are at that lower resolution.
    This is the last use of the model, whose ripples it sets to zero.
    """
    parameters = _without_ripples(model, parameters)
    arrays = {name: np.full(spectra.flux.shape, np.nan) for name in wanted}
    for i, (arm, window) in enumerate(zip(model.arms, windows, strict=True)):
        fitted = model.predict(i, np.arange(model.n_rows), parameters)
        for name in wanted:
            _uncut(
                _derive(name, fitted, arm), window, arrays[name][:, spectra.arm_slices[window.arm]]
            )
    return arrays


def _without_ripples(model: SpectrumModel, parameters: Array) -> Array:
    """Refit the continuum as if there were no ripples, since they let it drift from the data."""
    if model.options.continuum == "scale" or not any(len(a.ripples.gains) for a in model.arms):
        return parameters
    rows, parameters = np.arange(model.n_rows), parameters.copy()
    for arm in model.arms:
        arm.ripples.sizes[:] = 0
        arm.ripples.update(rows)
    model.fit_continuum(rows, parameters)
    return parameters


def _derive(name: str, fitted: Array, arm: Arm) -> Array:
    pixels = arm.pixels
    if name == "model":
        low, high = arm.covered.T[:, :, None].astype(np.float32)
        covered = pixels.reached & (pixels.position >= low) & (pixels.position <= high)
        return np.where(covered, fitted, np.nan) * pixels.scale[:, None]
    residuals = np.where(pixels.root_weight > 0, pixels.flux - fitted, np.nan)
    if name == "residuals":
        return residuals * pixels.scale[:, None]
    return residuals * pixels.root_weight * np.sqrt(pixels.inflation)[:, None]


def _uncut(values: Array, window: Window, out: Array) -> None:
    """Undo a window's stride by straight lines, and put the values where they were cut from."""
    if window.stride > 1:
        below, remainder = np.divmod(np.arange(window.width), window.stride)
        low, high = values[:, below], values.take(below + 1, axis=1, mode="clip")
        values = np.where(remainder, low + (high - low) * remainder / window.stride, low)
    for first in np.unique(window.first):
        rows = window.first == first if len(window.first) > 1 else slice(None)
        width = min(window.width, out.shape[1] - first)
        out[rows, first : first + width] = values[rows, :width]
