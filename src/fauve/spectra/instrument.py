"""What a fit needs to know of an instrument, besides each spectrum's wavelengths and resolution."""

from dataclasses import dataclass

from fauve.spectra.sky import NIGHT_SKY, Sky


@dataclass(frozen=True)
class Instrument:
    """The habits of a spectrograph and its pipeline. The defaults suit one on the ground.

    Attributes:
        name: as a reader or a user gives it.
        width_error: the share by which its stated line width may be off.
        velocity_error: by how many km/s its zero point wanders from one spectrum to the next.
        sky: what it looks through, or None in space.
        ripple: the usual rms change in its flux calibration, across `ripple_length`.
        ripple_length: as a share of the wavelength.
    """

    name: str = ""
    width_error: float = 0.1
    velocity_error: float = 0.0
    sky: Sky | None = NIGHT_SKY
    ripple: float = 0.01
    ripple_length: float = 1.75e-3


_IN_SPACE = [Instrument(name, sky=None) for name in ("Gaia RVS", "STIS", "COS")]
# Measured from LAMOST's repeats, and from the line widths of its cool stars, typically 11% over the
# nominal one. SDSS states each spectrum's width, and its zero point is taken to be alike.
_COARSE_FIBRES = [
    Instrument("LAMOST", width_error=0.15, velocity_error=3.0),
    Instrument("SDSS", velocity_error=3.0),
]
_KNOWN = {known.name.lower(): known for known in _IN_SPACE + _COARSE_FIBRES}


def as_instrument(given: Instrument | str | None) -> Instrument:
    """Return the instrument of a name, which has the default habits unless others are known."""
    if isinstance(given, Instrument):
        return given
    return _KNOWN.get((given or "").lower()) or Instrument(given or "")
