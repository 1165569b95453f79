"""What the Earth's air absorbs and emits. Wavelengths are Angstrom in air."""

from dataclasses import dataclass

import numpy as np

from fauve.spectra.wavelengths import convert_medium

BRIGHT_LINES = ((5571.0, 5584.0), (6358.0, 6370.0))
"""The (low, high) about the lines of O I that no subtraction removes, outside the bands below."""

TELLURIC_BANDS = (
    (6270.0, 6330.0),  # O2 gamma
    (6860.0, 6970.0),  # O2 B
    (7160.0, 7340.0),  # H2O
    (7585.0, 7715.0),  # O2 A
    (8125.0, 8360.0),  # H2O
    (8930.0, 9870.0),  # H2O
    (11_000.0, 11_650.0),  # H2O
    (12_570.0, 12_780.0),  # O2
    (13_300.0, 15_000.0),  # H2O, between J and H
    (17_800.0, 19_700.0),  # H2O, between H and K
    (19_970.0, 20_250.0),  # CO2
    (20_480.0, 20_750.0),  # CO2
    (24_500.0, 29_500.0),  # H2O
)
"""The (low, high) ends of the bands that absorb too much for a fit."""

Lines = tuple[tuple[float, float], ...]
"""The wavelength and the relative flux of each."""


@dataclass(frozen=True)
class Sky:
    """The absorption and the emission that an instrument looks through.

    Attributes:
        opaque: ranges that a fit across much of the spectrum leaves out.
        window: the range in which the rest is known.
        lines: those that stand alone.
        band: those that blend into a molecular band.
        residue: what is likely left of the strongest line, over the error of measuring it.
    """

    opaque: tuple[tuple[float, float], ...]
    window: tuple[float, float]
    lines: Lines
    band: Lines
    residue: float


def _oxygen_band(total: float) -> Lines:
    """Return O2's atmospheric (0-1) band, as a rigid rotor gives it."""
    origin, upper_b, lower_b, thermal = 11_565.5, 1.391, 1.422, 132.0  # In 1/cm; kT at 190 K.
    j = np.arange(0, 30, 2)
    upper, lower = upper_b * j * (j + 1), np.array([j + 1, j - 1])
    lines = 1e8 / np.ravel(origin + upper - lower_b * lower * (lower + 1))
    flux = np.ravel(np.array([j + 1, j]) * np.exp(-upper / thermal))
    return tuple(
        zip(convert_medium(lines, "vacuum", "air"), total * flux / flux.sum(), strict=True)
    )


# O I, the P branch of OH's (6-2) band, and O2, with fluxes measured in a sky spectrum from SDSS.
# The marginal likelihood of LAMOST's spectra peaks near this residue, for bright and faint stars.
NIGHT_SKY = Sky(
    opaque=BRIGHT_LINES + TELLURIC_BANDS,
    window=(8440.0, 8730.0),
    lines=(
        *((8446.50, 0.14), (8452.25, 0.44), (8465.36, 1.0), (8493.39, 0.29), (8504.84, 0.58)),
        *((8538.68, 0.12), (8548.70, 0.27), (8588.10, 0.06), (8597.00, 0.09)),
    ),
    band=_oxygen_band(2.1),
    residue=5.0,
)
