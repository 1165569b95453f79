"""Put fitted models back on the pixels that the user gave."""

from collections.abc import Sequence

import numpy as np

from fauve.kernels.jit import Array
from fauve.models.spectrum.arm import Arm
from fauve.models.spectrum.preparing.setup import Window
from fauve.models.spectrum.problem import Problem


def best_fit(
    problem: Problem, parameters: Array, wanted: Sequence[str] = ("model", "residuals", "pulls")
) -> dict[str, Array]:
    """Return the (n, pixels) `model`, `residuals` and `pulls`, the residuals over their errors.

    The model is NaN where the grid does not reach, and the others wherever a pixel was not used.
    Where the data were smoothed for the fit, all three are at that lower resolution.
    This is the last use of the problem, whose ripples it sets to zero.
    """
    rows, parameters = np.arange(problem.n_rows), parameters.copy()
    # Ripples let the continuum drift from the data, so it is fitted again without them.
    if problem.settings.continuum != "scale" and len(problem.arms[0].noise.ripples.gains):
        for arm in problem.arms:
            arm.noise.ripples.sizes[:] = 0
            arm.noise.ripples.plan(rows, arm.pixels, arm.noise.weight)
        problem.fit_continuum(rows, parameters)
    shape = len(rows), problem.arms[0].window.given[-1].stop
    arrays = {name: np.full(shape, np.nan) for name in wanted}
    for arm in problem.arms:
        fitted, window = problem.predict(arm, rows, parameters), arm.window
        for name in wanted:
            _uncut(_derive(name, fitted, arm), window, arrays[name][:, window.given[window.arm]])
    return arrays


def _derive(name: str, fitted: Array, arm: Arm) -> Array:
    if name == "model":
        return np.where(arm.reached(), fitted, np.nan) * arm.pixels.scale[:, None]
    residuals = np.where(arm.noise.weight > 0, arm.pixels.flux - fitted, np.nan)
    if name == "residuals":
        return residuals * arm.pixels.scale[:, None]
    return residuals * arm.noise.weight * np.sqrt(arm.noise.inflation)[:, None]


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
