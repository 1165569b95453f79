"""What is left of the night sky's emission after it has been subtracted.

In spectra that are coarser than a calibration's references, those residues blend with the star's
lines, and no longer stand out as outliers. So they get nuisance shapes: two for each sky line,
whose strength and place may be wrong, and a few for the profile of a band.
"""

from dataclasses import dataclass

import numpy as np

from fauve.kernels.jit import Array
from fauve.models.spectrum.preparing.prepared import PreparedGrid
from fauve.models.spectrum.terms.term import Term
from fauve.spectra.sky import Lines, Sky
from fauve.spectra.wavelengths import convert_medium

# The error in a band runs straight between knots that are this many Angstrom apart.
_KNOT_SPACING = 12.0

# A shape that nowhere reaches this share of the strongest is lost in the noise.
_FAINTEST = 0.02


@dataclass(frozen=True)
class Airglow(Term):
    """The residues of a sky, within a window."""

    sky: Sky
    window: tuple[float, float]
    moves = False

    @classmethod
    def of(cls, prepared: PreparedGrid) -> list["Airglow"]:
        """Return the term that an arm needs, if any."""
        if (
            (sky := prepared.setup.instrument.sky) is None
            or prepared.has_spline
            or not prepared.is_coarser
        ):
            return []
        low, high = np.clip(prepared.observed, *sky.window).tolist()
        return [cls(sky, (low, high))] * (low < high)

    def shapes(self, wavelength: Array, sigma: Array) -> Array:
        """Return those that show in the window, for unit noise in an Angstrom."""
        low, high = self.window
        width = np.interp((low + high) / 2, wavelength, sigma)
        shapes = np.vstack([self.lines(wavelength, width), self.band(wavelength, width)])
        seen = np.abs(shapes) * ((wavelength > low) & (wavelength < high))
        error_of_a_line = (width * np.pi**0.5) ** -0.5
        return self.sky.residue * error_of_a_line * shapes[seen.max(axis=1) > _FAINTEST]

    def sizes(self, wavelength: Array, weight: Array) -> Array:
        """Return the noise in an Angstrom, which does not depend on the pixels' size."""
        low, high = self.window
        inside = (wavelength > low) & (wavelength < high)
        total = np.sum(np.square(weight * inside, dtype=float), axis=1)
        return np.sqrt((high - low) / np.where(total > 0, total, np.inf))

    def lines(self, wavelength: Array, sigma: float) -> Array:
        """Return each line's profile, and then its slope with the same norm."""
        centres, flux = _in_vacuum(self.sky.lines)
        x = (wavelength - centres[:, None]) / sigma
        # Like photon noise, the residues grow as the root of the flux.
        profiles = np.sqrt(flux[:, None]) * np.exp(-0.5 * x**2)
        return np.vstack([profiles, 2**0.5 * x * profiles])

    def band(self, wavelength: Array, sigma: float) -> Array:
        """Return the band as a whole, and then its part about each knot."""
        centres, flux = _in_vacuum(self.sky.band)
        knots = np.arange(centres.min(), centres.max() + _KNOT_SPACING, _KNOT_SPACING)
        shares = np.maximum(1 - np.abs(centres - knots[:, None]) / _KNOT_SPACING, 0)
        profiles = np.exp(-0.5 * ((wavelength - centres[:, None]) / sigma) ** 2)
        return np.vstack([flux, shares * flux]) @ profiles


def _in_vacuum(lines: Lines) -> tuple[Array, Array]:
    centres, flux = np.transpose(lines)
    return convert_medium(centres, "air", "vacuum"), flux
