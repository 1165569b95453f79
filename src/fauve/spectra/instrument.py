"""What a fit needs to know of an instrument, besides each spectrum's wavelengths and resolution."""

from dataclasses import dataclass

from fauve.spectra.sky import NIGHT_SKY, Sky


@dataclass(frozen=True)
class Instrument:
    """The habits of a spectrograph and its pipeline. The defaults suit one on the ground.

    Attributes:
        name: as a reader or a user gives it.
        width_error: the share by which its stated line width may be off.
        sky: what it looks through, or None in space.
        ripple: the usual rms change in its flux calibration, across `ripple_length`.
        ripple_length: as a share of the wavelength.
    """

    name: str = ""
    width_error: float = 0.1
    sky: Sky | None = NIGHT_SKY
    ripple: float = 0.01
    ripple_length: float = 1.75e-3


_KNOWN = {name.lower(): Instrument(name, sky=None) for name in ("Gaia RVS", "STIS", "COS")}


def as_instrument(given: Instrument | str | None) -> Instrument:
    """Return the instrument of a name, which has the default habits unless others are known."""
    if isinstance(given, Instrument):
        return given
    return _KNOWN.get((given or "").lower()) or Instrument(given or "")
