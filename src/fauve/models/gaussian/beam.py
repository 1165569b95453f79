"""A radio telescope's beam, and the correlation that it gives to an image's noise."""

from contextlib import suppress
from typing import Any

import numpy as np

from fauve.errors import FauveError
from fauve.likelihood.noise import Correlation
from fauve.models.gaussian.shapes import second_moments
from fauve.spectra.wavelengths import FWHM_PER_SIGMA

BEAM_NOISES = {"beam": 1.0, "smoothed": 2**0.5}
"""The width of the noise's autocorrelation, in beams, for each meaning of "beam-correlated"."""

# Wider beams want an image with larger pixels, and are most likely in the wrong units.
WIDEST_BEAM = 200


def as_ellipse(given: Any, what: str) -> tuple[Any, Any, Any]:
    """Return (major, minor, angle) from that, or from one width for a circle."""
    parts = given if np.iterable(given) else (given, given, 0.0)
    with suppress(TypeError, ValueError):
        major, minor, angle = (np.asarray(part, float) for part in parts)
        if np.all((minor > 0) & (major >= minor) & np.isfinite(major + angle)):
            return major[()], minor[()], angle[()]
    raise FauveError(f"give {what} as one positive width in pixels, or as (major, minor, angle)")


def correlation_width(fwhm: float, beam_noise: str) -> float:
    """Return the sigma of the noise's autocorrelation, for a beam of this width."""
    if beam_noise not in BEAM_NOISES:
        raise FauveError(f'beam_noise is {beam_noise!r}; use "beam" or "smoothed"')
    return BEAM_NOISES[beam_noise] * fwhm / FWHM_PER_SIGMA


def beam_correlation(beam: Any, beam_noise: str = "beam") -> Correlation:
    """Return the correlation of the noise in an image with this beam.

    Args:
        beam: its full width at half maximum in pixels, or (major, minor, angle).
        beam_noise: "beam" if the noise's autocorrelation is the beam, as in a naturally weighted
            interferometer image, or "smoothed" if white noise was smoothed by the beam.
    """
    major, minor, angle = as_ellipse(beam, "the beam")
    if np.size(major + minor + angle) > 1 or major > WIDEST_BEAM:
        raise FauveError(f"give one beam for all stamps, at most {WIDEST_BEAM} pixels wide")
    scale = correlation_width(1, beam_noise)
    return Correlation.gaussian(second_moments(scale * major, scale * minor, angle))
