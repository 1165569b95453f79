"""The star: the emulator's model and any shapes that move with it, broadened and shifted.

A matrix product expands the model and its derivatives on the prepared grid's pixels. Unless those
are the data's own, operators then take them to each spectrum's resolution and wavelengths.
"""

from typing import NamedTuple

import numpy as np

from fauve.kernels.jit import Array, aligned, kernel, step
from fauve.kernels.products import combine, combine_one, scale
from fauve.likelihood.parameters import Parameter
from fauve.models.spectrum.preparing.pixels import Pixels
from fauve.models.spectrum.preparing.prepared import PreparedGrid
from fauve.models.spectrum.settings import ModelSettings
from fauve.models.spectrum.terms import operators
from fauve.models.spectrum.terms.additive import tabulate
from fauve.models.spectrum.terms.operators import blur, broaden, gather, interpolate, locate
from fauve.models.spectrum.terms.term import Term
from fauve.spectra.wavelengths import SPEED_OF_LIGHT


class Optics(NamedTuple):
    """What the kernels read of a `Star`, and their scratch space.

    Attributes:
        profiles: which of `operators.PROFILES` each broadening has.
        pixel_size: in km/s, or 0 on the data's own pixels.
        at_rest: the model and its derivatives on the prepared grid's pixels.
        windows, neighbours, as_floats: `at_rest` in runs of four, and one such run for each pixel.
    """

    components: Array
    vectors: Array
    profiles: Array
    pixel_size: float
    moves: bool
    blur: Array
    at_rest: Array
    windows: Array
    neighbours: Array
    as_floats: Array
    knots: Array
    weights: Array
    taps: Array
    scratch: Array


class Star:
    """The star in one arm of n spectra. Its `parameters` are those besides the labels."""

    def __init__(self, prepared: PreparedGrid, settings: ModelSettings, arm: int) -> None:
        self.prepared, self.broadenings = prepared, settings.broadenings
        self.velocity = settings.velocity(arm)
        amounts, self._vectors = prepared.cached(_vectors, *(t for t in settings.terms if t.moves))
        self.parameters = [*amounts, *self.broadenings, *self.velocity]
        self._blur = np.empty((0, 0), np.float32)

    def place(self, pixels: Pixels, shifts: Array) -> None:
        """Find the blur that gives the models each spectrum's own resolution, at (n,) shifts."""
        if len(pixels.own_variance):
            size = self.prepared.pixel_size
            present = np.square(self.prepared.width / size, dtype=np.float32)
            self._blur = np.zeros((len(shifts), len(present) + 1), np.float32)
            _lacking_variance(pixels, shifts / size, present, self._blur)

    def optics(self, rows: Array) -> Optics:
        """Return what `expand_star` needs in order to fill these rows."""
        components, width = self.prepared.components, rows.shape[1]
        size = self.prepared.pixel_size * SPEED_OF_LIGHT
        at_rest = aligned(len(rows), components.shape[1]) if size else rows
        widest = [p.bounds[1] * operators.GAUSSIAN_REACH for p in self.broadenings]
        n_taps = 2 * int(1.1 * max(widest) / size) + 16 if widest else 0
        neighbours = aligned(4 * width)
        return Optics(
            components,
            self._vectors,
            np.array([operators.PROFILES[p.name] for p in self.broadenings], np.int64),
            size,
            bool(self.velocity),
            self._blur,
            at_rest,
            operators.windows(at_rest),
            neighbours.view(np.complex128),
            neighbours,
            knots=np.empty(width, np.uint32),
            weights=aligned(8, width),
            taps=aligned(2, max(n_taps, len(self._vectors))),
            scratch=aligned(at_rest.shape[1] + n_taps),
        )


def _vectors(prepared: PreparedGrid, *terms: Term) -> tuple[list[Parameter], Array]:
    """Return the amounts and the shapes of the emulator's errors and of some terms."""
    parts = [(list(prepared.amplitudes), prepared.vectors)]
    parts += [tabulate(prepared, term, prepared.axis) for term in terms]
    shapes = np.vstack([shapes for _, shapes in parts])
    return [amount for amounts, _ in parts for amount in amounts], prepared.for_kernels(shapes)


@step
def expand_star(
    star: Optics, row: int, coefficients: Array, own: Array, position: Array, rows: Array
) -> None:
    """Fill rows[0] with the model. Any more rows get its derivatives, in the parameters' order."""
    n_rows, amounts = len(coefficients), own[: len(star.vectors)]
    combine(coefficients, star.components, star.at_rest)
    if len(amounts):
        _add_vectors(star, amounts)
    for k in range(len(amounts) * (len(rows) > 1)):
        scale(star.vectors[k], 1, star.at_rest[n_rows])
        n_rows += 1
    if not star.pixel_size:
        return
    if len(star.blur):
        blur(star.at_rest, n_rows, star.blur[row], star.scratch)
    to_pixels = star.pixel_size**-2
    for b, profile in enumerate(star.profiles):
        new, squared = star.at_rest[n_rows : len(rows)][:1], own[len(amounts) + b] * to_pixels
        broaden(star.at_rest, n_rows, new, profile, squared, star.taps, star.scratch)
        if len(new):
            scale(new[0], to_pixels, new[0])
            n_rows += 1
    _shift(star, own[-1] if star.moves else 0.0, position, n_rows, rows)


@step
def _add_vectors(star: Optics, amounts: Array) -> None:
    model, weights = star.at_rest[0], star.taps[0, : len(amounts)]
    for k in range(len(amounts)):
        weights[k] = amounts[k]
    combine_one(weights, star.vectors, len(model), star.scratch[: len(model)])
    for p in range(len(model)):
        model[p] += star.scratch[p]


@step
def _shift(star: Optics, velocity: float, position: Array, n_rows: int, rows: Array) -> None:
    """Move `n_rows` onto the data's pixels. Any row after them gets the slope along velocity."""
    pixels_per_unit = SPEED_OF_LIGHT / star.pixel_size
    shift = np.log1p(velocity / SPEED_OF_LIGHT) * pixels_per_unit
    locate(position, shift, star.at_rest.shape[1], star.knots, star.weights)
    for r in range(n_rows - 1, -1, -1):
        gather(star.windows[r], star.knots, star.neighbours)
        interpolate(star.as_floats, star.weights, rows[r])
    if len(rows) > n_rows:
        interpolate(star.as_floats, star.weights[4:], rows[n_rows])
        scale(rows[n_rows], -pixels_per_unit / (SPEED_OF_LIGHT + velocity), rows[n_rows])


@kernel
def _lacking_variance(pixels: Pixels, shifts: Array, present: Array, variance: Array) -> None:
    """Give each pixel of the models what it lacks of the variance at the data's nearest pixel.

    Each row of `variance` ends with its largest value.
    """
    for i in range(len(variance)):
        own = pixels.own_variance[min(i, len(pixels.own_variance) - 1)]
        places, q, wanted = pixels.position[min(i, len(pixels.position) - 1)], 0, np.float32(0)
        for p in range(len(own) + 1):
            end = len(present)
            if p < len(own):
                if not (own[p] > 0 and places[p] > 0):
                    continue
                wanted, end = own[p], min(int(places[p] - shifts[i]) + 1, end)
            while q < end:
                variance[i, q] = max(wanted - present[q], np.float32(0))
                variance[i, -1] = max(variance[i, -1], variance[i, q])
                q += 1
