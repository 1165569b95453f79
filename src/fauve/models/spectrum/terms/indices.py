"""What few spectra have, but what misleads a fit where they do: emission, and light from the sky.

Each has an index, whose tight prior costs the usual star next to nothing. Where the data reject
that prior, the fit goes on without it.
"""

from dataclasses import dataclass, replace

import numpy as np

from fauve.kernels.jit import Array
from fauve.likelihood.parameters import Parameter
from fauve.models.spectrum.preparing.prepared import PreparedGrid
from fauve.models.spectrum.terms.term import Term
from fauve.spectra.wavelengths import convert_medium

# The usual indices are those of the Indo-US library, whose lines have this sigma.
_WIDTH_OF_PRIORS = 6e-5


@dataclass(frozen=True, kw_only=True)
class Cores(Term):
    """Emission in the cores of some lines. Its index is the equivalent width of a line of share 1.

    Attributes:
        lines: the Angstrom in air of each, and its share.
        usual: the scatter of quiet stars' indices, in Angstrom.
        width: their sigma, as a share of the wavelength.
        loose: how many of the first lines have shares that are uncertain, and by how many Angstrom.
    """

    parameters: tuple[Parameter, ...]
    lines: tuple[tuple[float, float], ...]
    usual: float
    width: float
    loose: tuple[int, float]

    def seen_by(self, prepared: PreparedGrid) -> list["Cores"]:
        """Return the term for an arm, if it has any of the lines. Coarse data blur the index."""
        (low, high), (index,) = np.exp(prepared.axis[[0, -1]]), self.parameters
        blur = max(float(np.median(prepared.width)) / _WIDTH_OF_PRIORS, 1)
        index = replace(index, prior=(0, self.usual * blur))
        return [replace(self, parameters=(index,))] * any(low < at < high for at, _ in self.lines)

    def shapes(self, wavelength: Array, sigma: Array) -> Array:
        centres, shares = np.transpose(self.lines)
        centres, sigma = (
            convert_medium(centres, "air", "vacuum"),
            np.hypot(sigma, self.width * wavelength),
        )
        profiles = np.exp(-0.5 * ((wavelength - centres[:, None]) / sigma) ** 2) / (
            sigma * np.sqrt(2 * np.pi)
        )
        count, error = self.loose
        # With only some of the lines in sight, the index is theirs alone.
        both = profiles[:count].any() and profiles[count:].any()
        return np.array([shares @ profiles, error * shares[:count] @ profiles[:count]][: 1 + both])


@dataclass(frozen=True)
class Veiling(Term):
    """Light without lines, as a share of the continuum, such as a badly subtracted sky leaves."""

    parameters = (Parameter("veiling", prior=(0, 0.005), reported=False, index="either"),)

    def shapes(self, wavelength: Array, sigma: Array) -> Array:
        return np.ones(len(wavelength))


def _emission(name: str) -> tuple[Parameter]:
    return (Parameter(name, "Angstrom", reported=False, index="positive"),)


CALCIUM = Cores(
    parameters=_emission("ca_emission"),
    usual=0.015,
    lines=((3933.66, 1.0), (3968.47, 1.0), (8498.02, 1.0), (8542.09, 1.0), (8662.14, 1.0)),
    width=4e-5,
    loose=(2, 0.3),
)
BALMER = Cores(
    parameters=_emission("balmer_emission"),
    usual=0.03,
    lines=((4340.47, 0.2), (4861.33, 0.35), (6562.80, 1.0)),
    width=1e-4,
    loose=(2, 0.1),
)
EMISSION = (CALCIUM, BALMER)


EMISSION_NAMES = tuple(term.parameters[0].name for term in EMISSION)
INDEX_NAMES = (*EMISSION_NAMES, Veiling.parameters[0].name)
