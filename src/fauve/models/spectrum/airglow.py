"""What is left of the night sky's emission after it has been subtracted.

In spectra that are coarser than a calibration's references, those residues blend with the star's
lines, and no longer stand out as outliers. So they get nuisance vectors: two for each sky line,
whose strength and place may be wrong, and a few for the shape of O2's band. The vectors add to the
flux, and stay put whatever the star's velocity.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fauve.kernels.jit import Array, step
from fauve.models.spectrum.pixels import Pixels
from fauve.models.spectrum.prepared import PreparedGrid
from fauve.spectra.resampling import REACH
from fauve.spectra.wavelengths import convert_medium

# Only the airglow about the Ca II triplet is known here.
_RANGE = (8440.0, 8730.0)

# O I, and then the P branch of OH's (6-2) band, in Angstrom in air. Their fluxes, and that of O2's
# band, were measured in a sky spectrum from SDSS.
_LINES = {
    8446.50: 0.14,
    8452.25: 0.44,
    8465.36: 1.0,
    8493.39: 0.29,
    8504.84: 0.58,
    8538.68: 0.12,
    8548.70: 0.27,
    8588.10: 0.06,
    8597.00: 0.09,
}
_BAND_FLUX = 2.1

# The error in the band runs straight between knots that are this many Angstrom apart.
_KNOT_SPACING = 12.0

# The likely residue of the strongest line, in units of the error with which it can be measured.
# The marginal likelihood of LAMOST's spectra peaks near this, for bright and faint stars alike.
_SIGMAS = 5.0

# A vector that nowhere reaches this share of the strongest is lost in the noise.
_FAINTEST = 0.02

_SAMPLES_PER_SIGMA = 16


class Airglow(NamedTuple):
    """The vectors of one arm of n spectra. Their amplitudes have unit priors.

    Attributes:
        shapes: (samples, vectors) finely sampled, and 0 at both ends.
        samples: (n or 1, w) the one that is nearest to each pixel.
        sizes: (n,) turn the shapes into each spectrum's `pixels.flux`.
        share: of the arm's range in which there are vectors.
    """

    shapes: Array
    samples: Array
    sizes: Array
    share: float

    @classmethod
    def of(cls, prepared: PreparedGrid, pixels: Pixels) -> Airglow:
        span = prepared.setup.span
        ends = np.exp(np.clip(prepared.valid + prepared.shifts, *span))
        low, high = np.clip(ends, *_RANGE).tolist()
        if not prepared.is_coarser or low >= high:
            nothing = np.empty((0, 0), np.float32)
            return cls(nothing, nothing.astype(np.int32), nothing.ravel(), 0.0)
        wavelength, shapes = prepared.part(_tabulate, low, high)
        observed = pixels.abscissa + prepared.middle
        samples = np.rint((observed - wavelength[0]) / (wavelength[1] - wavelength[0]))
        # The noise in an Angstrom does not depend on how finely the data are sampled.
        near = (observed > low) & (observed < high)
        weight = np.sum(np.square(pixels.base_weight * near, dtype=float), axis=1)
        noise = np.sqrt((high - low) / np.where(weight > 0, weight, np.inf))
        return cls(
            shapes,
            samples.clip(0, len(shapes) - 1).astype(np.int32),
            noise.astype(np.float32),
            (high - low) / float(np.ptp(ends)),
        )

    @property
    def n_vectors(self) -> int:
        return self.shapes.shape[1]


def _tabulate(prepared: PreparedGrid, low: float, high: float) -> tuple[Array, Array]:
    """Return wavelengths, and the shapes that show in a range, for unit noise in an Angstrom."""
    middle = (low + high) / 2
    sigma = middle * np.interp(np.log(middle), prepared.axis, prepared.width)
    margin = REACH * sigma
    wavelength = np.arange(low - margin, high + margin, sigma / _SAMPLES_PER_SIGMA)
    in_vacuum = convert_medium(wavelength, prepared.setup.medium, "vacuum")
    shapes = np.vstack([_line_shapes(in_vacuum, sigma), _band_shapes(in_vacuum, sigma)])
    seen = np.abs(shapes) * ((wavelength > low) & (wavelength < high))
    shapes = shapes[seen.max(axis=1) > _FAINTEST]
    shapes[:, [0, -1]] = 0
    error_of_a_line = (sigma * np.pi**0.5) ** -0.5
    return wavelength, np.ascontiguousarray(_SIGMAS * error_of_a_line * shapes.T, np.float32)


def _line_shapes(wavelength: Array, sigma: float) -> Array:
    """Return each line's profile, and then its slope with the same norm."""
    lines, flux = np.transpose(list(_LINES.items()))
    x = (wavelength - convert_medium(lines, "air", "vacuum")[:, None]) / sigma
    # Like photon noise, the residues grow as the root of the flux.
    profiles = np.sqrt(flux[:, None]) * np.exp(-0.5 * x**2)
    return np.vstack([profiles, 2**0.5 * x * profiles])


def _band_shapes(wavelength: Array, sigma: float) -> Array:
    """Return O2's atmospheric (0-1) band as a rigid rotor gives it, whole and about each knot."""
    origin, upper_b, lower_b, thermal = 11_565.5, 1.391, 1.422, 132.0  # In 1/cm; kT at 190 K.
    j = np.arange(0, 30, 2)
    upper, lower = upper_b * j * (j + 1), np.array([j + 1, j - 1])
    lines = 1e8 / np.ravel(origin + upper - lower_b * lower * (lower + 1))
    flux = np.ravel(np.array([j + 1, j]) * np.exp(-upper / thermal))
    profiles = np.exp(-0.5 * ((wavelength - lines[:, None]) / sigma) ** 2)
    knots = np.arange(lines.min(), lines.max() + _KNOT_SPACING, _KNOT_SPACING)
    shares = np.maximum(1 - np.abs(lines - knots[:, None]) / _KNOT_SPACING, 0)
    return np.vstack([np.ones(len(lines)), shares]) * (_BAND_FLUX * flux / flux.sum()) @ profiles


@step
def add_airglow(
    airglow: Airglow,
    row: int,
    amplitudes: Array,
    root_weight: Array,
    rows: Array,
    n_rows: int,
    derivatives: bool,
) -> int:
    """Add it to the model in rows[0], and put its derivatives before the residuals, which are last.

    Returns how many rows there are then.
    """
    samples = airglow.samples[min(row, len(airglow.samples) - 1)]
    first, n_new = n_rows - 1, len(amplitudes) * derivatives
    for p in range(len(samples)):
        shapes, glow = airglow.shapes[samples[p]], np.float32(0)
        for k in range(len(amplitudes)):
            glow += np.float32(amplitudes[k]) * shapes[k]
        gain = root_weight[p] * airglow.sizes[row]
        rows[0, p] += airglow.sizes[row] * glow
        rows[first + n_new, p] = rows[first, p] - gain * glow
        for k in range(n_new):
            rows[first + k, p] = gain * shapes[k]
    return n_rows + n_new
