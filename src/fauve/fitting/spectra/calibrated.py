"""What a calibration adds to a fit's errors and flags."""

from typing import NamedTuple

import numpy as np

from fauve.fitting.spectra.estimate import Estimate
from fauve.grid.calibration import Calibration
from fauve.grid.interpolator import Interpolator
from fauve.kernels.jit import Array
from fauve.likelihood.model import Constraints
from fauve.models.spectrum.model import SpectrumModel
from fauve.models.spectrum.prepared import PreparedGrid
from fauve.result import Flag
from fauve.spectra.wavelengths import SPEED_OF_LIGHT

FEWEST_NEIGHBOURS = 3.0
"""A star with fewer reference stars like it is outside the calibration."""

# Ripples this large are more likely the broad lines of a star that the models do not describe.
_LARGEST_RIPPLE, _LARGEST_FOREIGN_RIPPLE = 0.012, 0.02

WIDTH_ERROR = 0.1
"""The share to which the line widths of two instruments are taken to match."""

# The variance that each broadening adds to a line, for a unit of its square.
_VARIANCE_PER_SQUARE = {"vsini": 0.225, "broadening": 1.0}


class ModelError(NamedTuple):
    """The part that the models' own errors play in n fits.

    Attributes:
        covariance: (n, r, r) to add to that of the fit.
        noise_share: (n,) how much of the pixels' variance was the data's noise.
        flags: (n,).
        columns: `neighbours`, how many reference stars are like each star; `strangeness`, the
            mean square of its patterns' amplitudes; and `ripple`, the size of those allowed for.
    """

    covariance: Array
    noise_share: Array
    flags: Array
    columns: dict[str, Array]


def model_error(model: SpectrumModel, estimate: Estimate, constraints: Constraints) -> ModelError:
    """Return the error floor, widened where a star is unlike the reference stars."""
    calibration, leading = model.grid.calibration, model.leading
    assert calibration is not None
    density = model.arms[0].prepared.part(_log_neighbours)
    neighbours = np.exp(density(estimate.parameters[:, leading])[:, 0, 0].astype(float))
    amplitudes = estimate.parameters[:, model.patterns]
    strangeness = np.sum(amplitudes**2, axis=1) / max(amplitudes.shape[1], 1)
    excess = excess_variance(calibration, neighbours, strangeness)[:, None] * np.eye(leading.stop)
    # Cross-validation cannot see how instruments differ, which is taken to cost as much again.
    foreign = any(arm.prepared.is_foreign for arm in model.arms)
    floor = excess + calibration.floor * (1 + foreign)

    # The floor is a shift of what the data say. A prior or a fixed value holds part of it back.
    fitted = np.nan_to_num((estimate.noise + estimate.systematic)[:, :, leading], posinf=0)
    response = (
        np.eye(model.n_reported)[:, leading] - fitted * constraints.precision[:, None, leading]
    )
    response *= ~constraints.fixed[:, : model.n_reported, None]
    covariance = np.einsum("nij,nlj->nil", np.einsum("nik,nkj->nij", response, floor), response)

    width = max(arm.prepared.width.mean() for arm in model.arms) * SPEED_OF_LIGHT
    for j, name in enumerate(model.options.broadenings, model.broadenings.start):
        error = 2 * WIDTH_ERROR * width**2 / _VARIANCE_PER_SQUARE[name]
        covariance[:, j, j] += foreign * error**2 * ~constraints.fixed[:, j]

    flags = np.where(neighbours < FEWEST_NEIGHBOURS, int(Flag.OUTSIDE_CALIBRATION), 0)
    ripple = np.mean([arm.ripples.sizes for arm in model.arms], axis=0, dtype=float)
    largest = _LARGEST_FOREIGN_RIPPLE if foreign else _LARGEST_RIPPLE
    flags[(strangeness > calibration.strangest) | (ripple > largest)] |= Flag.POOR_FIT
    share = np.mean([arm.pixels.noise_share for arm in model.arms], axis=0)
    columns = {"neighbours": neighbours, "strangeness": strangeness, "ripple": ripple}
    return ModelError(covariance, share, flags, columns)


def novelty(neighbours: Array) -> Array:
    """Return 1 for a star that no reference is like, falling to 0 among many."""
    return 1 / (1 + neighbours**2 / FEWEST_NEIGHBOURS)


def excess_variance(calibration: Calibration, neighbours: Array, strangeness: Array) -> Array:
    """Return (n, d) variances that grow to the plain models' as a star becomes unfamiliar."""
    oddity = np.minimum((strangeness / calibration.strangest) ** 2 / 2, 1)
    unfamiliar = np.maximum(novelty(neighbours), oddity)
    return (unfamiliar[:, None] * calibration.uncalibrated) ** 2


def _log_neighbours(prepared: PreparedGrid) -> Interpolator:
    assert prepared.grid.calibration is not None
    return prepared.grid.layout.interpolator(prepared.grid.calibration.log_neighbours[:, None])
