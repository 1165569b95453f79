"""Compress models to principal components, in one pass and within a stated tolerance."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fauve.errors import FauveError
from fauve.kernels.jit import padded

TOLERANCE = 2.5e-4
"""The default rms error relative to each model's flux: unseen below a S/N of about 1000."""

CHUNK = 256
"""Models taken at a time."""

# The pass over the models keeps more than it needs, so that the final cut can choose well.
_FIRST_PASS_SHARE = 0.25


@dataclass(frozen=True, eq=False)
class Factors:
    """Models as flux = scale[:, None] * (coefficients @ components).

    Attributes:
        coefficients: (n_models, k).
        components: (k, n_pixels).
        scale: (n_models,), and 0 for a model that is missing.
        error: the rms error of the compression, relative to each model's rms flux.
    """

    coefficients: NDArray[np.float32]
    components: NDArray[np.float32]
    scale: NDArray[np.float64]
    error: float = 0.0

    def expand(self, rows: slice | NDArray[np.intp] = slice(None)) -> NDArray[np.float64]:
        """Return the flux of the chosen models."""
        return self.scale[rows, None] * (self.coefficients[rows] @ self.components)


def compress(chunks: Iterable[NDArray[np.floating]], tolerance: float = TOLERANCE) -> Factors:
    """Compress models that arrive as (n, n_pixels) chunks, holding one chunk at a time.

    Each model is scaled to unit rms first, so that faint ones count as much as bright ones. A
    model that is all zero, or not finite, gets a scale of 0.
    """
    basis = None
    scales, projections, lost = [], [], 0.0
    for chunk in chunks:
        for first in range(0, len(chunk), CHUNK):
            models, scale = _normalise(chunk[first : first + CHUNK])
            basis = np.empty((0, models.shape[1])) if basis is None else basis
            basis, missed = _extend(basis, models, tolerance * _FIRST_PASS_SHARE)
            projections.append((models @ basis.T).astype(np.float32))
            scales.append(scale)
            lost += missed
    if basis is None or not len(basis):
        raise FauveError("every model is empty, zero or not finite; check the flux")
    coefficients = np.vstack(
        [np.pad(p, ((0, 0), (0, len(basis) - p.shape[1]))) for p in projections]
    )
    scale = np.concatenate(scales)
    error = np.sqrt(lost / np.count_nonzero(scale) / basis.shape[1])
    return truncate(Factors(coefficients, basis.astype(np.float32), scale, error), tolerance)


def _normalise(flux: NDArray[np.floating]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    models = np.array(flux, np.float64)
    models[~np.isfinite(models).all(axis=1)] = 0
    scale = np.sqrt(np.mean(models**2, axis=1))
    return models / np.where(scale > 0, scale, 1)[:, None], scale


def _extend(
    basis: NDArray[np.float64], models: NDArray[np.float64], tolerance: float
) -> tuple[NDArray[np.float64], float]:
    """Add to an orthonormal basis what it needs to hold `models`. Also return the power missed."""
    residuals = models - (models @ basis.T) @ basis
    allowed = max(tolerance, 1e-7) ** 2 * np.sum(models**2)
    if (missed := float(np.sum(residuals**2))) <= allowed:
        return basis, missed
    power, mixtures = np.linalg.eigh(residuals @ residuals.T)
    needed = np.cumsum(power) > allowed / 2
    new = mixtures[:, needed].T @ residuals
    # Weak directions are mostly rounding error, and one pass would leave them leaning on the basis.
    for _ in range(2):
        new = np.linalg.qr((new - (new @ basis.T) @ basis).T)[0].T
    new = new[: basis.shape[1] - len(basis)]
    return np.vstack([basis, new]), max(float(power[~needed].sum()), 0)


def truncate(factors: Factors, tolerance: float, most: int | None = None) -> Factors:
    """Rotate any factors to orthonormal principal components, and keep as few as will do."""
    components = factors.components.astype(np.float64)
    coefficients = factors.coefficients.astype(np.float64)
    overlap, axes = np.linalg.eigh(components @ components.T)
    real = overlap > 1e-13 * overlap[-1]
    to_orthonormal = axes[:, real] * np.sqrt(overlap[real])
    moments = to_orthonormal.T @ (coefficients.T @ coefficients) @ to_orthonormal
    power, rotation = np.linalg.eigh(moments)
    # dropped[i] is the relative variance lost with the i weakest components.
    dropped = np.concatenate([[0], np.cumsum(np.maximum(power, 0))]) / power.sum()
    spare = int(np.count_nonzero(dropped[1:] + factors.error**2 <= tolerance**2))
    # Components come in whole vector registers, so a few spare ones cost nothing.
    kept = min(padded(max(len(power) - spare, 1)), most or len(power), len(power))
    rotation = rotation[:, ::-1][:, :kept]
    return Factors(
        (coefficients @ (to_orthonormal @ rotation)).astype(np.float32),
        ((axes[:, real] / np.sqrt(overlap[real]) @ rotation).T @ components).astype(np.float32),
        factors.scale,
        float(np.sqrt(factors.error**2 + dropped[len(power) - kept])),
    )
