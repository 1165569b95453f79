"""Closed forms for planning an observation (Condon 1997; Nikolic 2008, Equations 23 to 28).

Those for a Gaussian assume a known background, and a whole, well-sampled source with beta = 0.
"""

from typing import Any

import numpy as np

from fauve.errors import FauveError
from fauve.kernels.jit import Array
from fauve.models.gaussian.beam import correlation_width


def condon_curvature(amplitude: float, sx: float, sy: float, pixel: float = 1.0) -> Array:
    """Return Equation 23's D for (amplitude, x, y, sx, sy, beta). The covariance is error^2 / D."""
    a, ratio = amplitude, sy / sx
    diagonal = [
        2 * sx * sy / a,
        a * ratio,
        a / ratio,
        1.5 * a * ratio,
        1.5 * a / ratio,
        a * sx * sy / 2,
    ]
    matrix = np.diag(diagonal)
    matrix[[0, 0, 3], [3, 4, 4]] = matrix[[3, 4, 4], [0, 0, 3]] = sy, sx, a / 2
    return np.pi * a / (2 * pixel**2) * matrix


def condon_errors(
    amplitude: Any,
    sx: Any,
    sy: Any,
    error: Any = 1.0,
    *,
    pixel: float = 1.0,
    beam: float | None = None,
    beam_noise: str = "beam",
) -> dict[str, Any]:
    """Return the errors of amplitude, x, y, sx, sy, beta and flux that a fit would have.

    Args:
        error: the noise in each pixel.
        pixel: a pixel's side, in the units of sx, sy and the beam.
        beam: the full width at half maximum of a round beam, several pixels wide, over which the
            noise is correlated. `beam_noise` is as for `fit_gaussians`.
    """
    if not all(
        np.all(np.greater(value, 0)) for value in (amplitude, sx, sy, error, pixel, beam or 1)
    ):
        raise FauveError("the amplitude, the widths, the error and the pixel must all be positive")
    c = 0.0 if beam is None else correlation_width(beam, beam_noise)
    qx, qy = 1 + c**2 / (2 * sx**2), 1 + c**2 / (2 * sy**2)
    patch = pixel**2 if beam is None else 2 * np.pi * c**2 / np.sqrt(qx * qy)
    # Each error is its own scale times this (Equations 25 and 26), and a factor that is 1 at c = 0.
    relative = error / amplitude * np.sqrt(2 * patch / (np.pi * sx * sy))
    peak = (3 / qx**2 + 2 / (qx * qy) + 3 / qy**2) / 8
    terms = {
        "amplitude": (amplitude, peak),
        "x": (sx, 1 / qx),
        "y": (sy, 1 / qy),
        "sx": (sx, (qx**2 - 2 * qx + 3) / (2 * qx**2)),
        "sy": (sy, (qy**2 - 2 * qy + 3) / (2 * qy**2)),
        "beta": (2**0.5, 1 / (qx * qy)),
        "flux": (2 * np.pi * amplitude * sx * sy, 2 - 1 / qx - 1 / qy + peak),
    }
    return {name: scale * relative * np.sqrt(factor) for name, (scale, factor) in terms.items()}


def on_off_snr(source: Any, time: Any, *, noise: Any = None, background: Any = None) -> Any:
    """Return the signal-to-noise when half of the time is spent on empty sky, which is subtracted.

    Args:
        source: the signal, or the source's photons in unit time.
        noise: the noise in unit time. The result is half of what staring would give.
        background: in its place, the background's photons in unit time.
    """
    if (noise is None) == (background is None):
        raise FauveError("give either noise= (in unit time) or background= (a rate of photons)")
    if noise is not None:
        return source * np.sqrt(time) / (2 * noise)
    return source * np.sqrt(time / 2) / np.sqrt(source + 2 * background)
