"""The star: the emulator's model and any shapes that move with it, broadened and shifted.

A matrix product expands the model and its derivatives on the prepared grid's pixels. Unless those
are the data's own, operators then take them to each spectrum's resolution and wavelengths.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fauve.kernels.jit import Array, aligned, kernel, step
from fauve.kernels.products import combine, combine_one, scale
from fauve.likelihood.parameters import Parameter
from fauve.models.spectrum.preparing.local_bases import LocalBases
from fauve.models.spectrum.preparing.pixels import Pixels
from fauve.models.spectrum.preparing.prepared import PreparedGrid
from fauve.models.spectrum.settings import ModelSettings
from fauve.models.spectrum.terms import operators
from fauve.models.spectrum.terms.additive import tabulate
from fauve.models.spectrum.terms.indices import EMISSION, INDEX_NAMES, Veiling
from fauve.models.spectrum.terms.operators import blur, broaden, interpolate, locate
from fauve.models.spectrum.terms.term import Term
from fauve.spectra.wavelengths import SPEED_OF_LIGHT

# Lines may prove sharper than stated by up to this share of their variance.
_SHARPEST = 0.6


class Optics(NamedTuple):
    """What the kernels read of a `Star`, and their scratch space.

    Attributes:
        components, rotations: those of `LocalBases`.
        responses: (e, c, pixels) the components of the responses to e elements.
        shapes: those of the terms that move with the star.
        vectors: (kinds, a, pixels) the emulator's errors, and `kinds`, which each spectrum has.
        profiles: which of `operators.PROFILES` each broadening has.
        pixel_size: in km/s, or 0 on the data's own pixels.
        at_rest: the model and its derivatives on the prepared grid's pixels.
    """

    components: Array
    rotations: Array
    responses: Array
    shapes: Array
    vectors: Array
    kinds: Array
    profiles: Array
    pixel_size: float
    moves: bool
    n_parameters: int
    blur: Array
    local: Array
    at_rest: Array
    knots: Array
    weights: Array
    taps: Array
    scratch: Array


class Star:
    """The star in one arm of n spectra. Its `parameters` are those besides the labels."""

    def __init__(self, prepared: PreparedGrid, settings: ModelSettings, arm: int, n: int) -> None:
        self.prepared, self.broadenings = prepared, settings.broadenings
        if settings.doubts_width:
            (rotation,), width = self.broadenings, prepared.width.min() * SPEED_OF_LIGHT
            lowest = -width * (_SHARPEST / operators.VARIANCE_PER_SQUARE["vsini"]) ** 0.5
            self.broadenings = (replace(rotation, bounds=(lowest, rotation.bounds[1])),)
        self.velocity, self.bases = settings.velocity(arm), prepared.cached(LocalBases)
        terms, is_normalised = (
            [term for term in settings.terms if term.moves],
            not prepared.emulator.grid.is_absolute,
        )
        # A grid whose models vary in emission or veiling fits that for itself.
        is_quiet = prepared.is_stellar and set(INDEX_NAMES).isdisjoint(prepared.emulator.grid.names)
        self.has_indices = bool(settings.emission and self.velocity and is_quiet and is_normalised)
        if self.has_indices:
            terms += [term for cores in EMISSION for term in cores.seen_by(prepared)]
            # Uncalibrated models miss the depths of lines by more than any sky does.
            # A trained grid's labels and vectors already allow for its instrument's veiling.
            if prepared.is_foreign or not prepared.emulator.grid.is_trained:
                terms += [Veiling()] * bool(prepared.amplitudes and prepared.setup.instrument.sky)
        amounts, self._shapes = prepared.cached(_shapes, *terms)
        self.parameters = [*amounts, *self.broadenings, *prepared.amplitudes, *self.velocity]
        self._vectors = prepared.cached(_vectors)
        self.responses = np.empty((0, 0, 0), np.float32)
        self.kinds, self.cells = np.full(n, len(self._vectors) - 1), np.zeros(n, int)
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
        components, width = self.bases.components, rows.shape[1]
        size = self.prepared.pixel_size * SPEED_OF_LIGHT
        at_rest = aligned(len(rows), components.shape[2]) if size else rows
        widest = [p.bounds[1] * operators.GAUSSIAN_REACH for p in self.broadenings]
        n_taps = 2 * int(1.1 * max(widest) / size) + 16 if widest else 0
        return Optics(
            components,
            self.bases.rotations,
            self.responses,
            self._shapes,
            self._vectors,
            self.kinds,
            np.array([operators.PROFILES[p.name] for p in self.broadenings], np.int64),
            size,
            bool(self.velocity),
            len(self.parameters),
            self._blur,
            aligned(len(rows), components.shape[1]),
            at_rest,
            knots=np.empty(width, np.uint32),
            weights=aligned(8, width),
            taps=aligned(2, max(n_taps, len(self.parameters))),
            scratch=aligned(at_rest.shape[1] + n_taps),
        )


def _vectors(prepared: PreparedGrid) -> Array:
    return prepared.for_kernels(prepared.vectors)


def _shapes(prepared: PreparedGrid, *terms: Term) -> tuple[list[Parameter], Array]:
    parts = [tabulate(prepared, term, prepared.axis) for term in terms]
    shapes = np.vstack([np.empty((0, len(prepared.axis))), *(shapes for _, shapes in parts)])
    return [amount for amounts, _ in parts for amount in amounts], prepared.for_kernels(shapes)


@step
def expand_star(
    star: Optics,
    row: int,
    cell: int,
    coefficients: Array,
    responses: Array,
    own: Array,
    position: Array,
    rows: Array,
) -> None:
    """Fill rows[0] with the model. Any more rows get its derivatives, in the parameters' order."""
    n_rows, derivatives = len(coefficients), len(rows) > 1
    if len(star.rotations):
        combine(coefficients, star.rotations[cell], star.local)
        coefficients = star.local[:n_rows]
    combine(coefficients, star.components[cell], star.at_rest)
    for j in range(len(responses)):
        _respond(star, star.responses[j], responses[j], star.at_rest[n_rows : n_rows + derivatives])
        n_rows += derivatives
    _add(star, star.shapes, own)
    for k in range(len(star.shapes) * derivatives):
        scale(star.shapes[k], 1, star.at_rest[n_rows + k])
    n_rows, own = n_rows + len(star.shapes) * derivatives, own[len(star.shapes) :]
    if len(star.blur):
        blur(star.at_rest, n_rows, star.blur[row], star.scratch)
    for b, profile in enumerate(star.profiles):
        new, to_pixels = star.at_rest[n_rows : n_rows + derivatives], star.pixel_size**-2
        broaden(star.at_rest, n_rows, new, profile, own[b] * to_pixels, star.taps, star.scratch)
        if derivatives:
            scale(new[0], to_pixels, new[0])
            n_rows += 1
    # The emulator's errors are not known well enough to be worth broadening.
    vectors, own = star.vectors[star.kinds[row]], own[len(star.profiles) :]
    _add(star, vectors, own)
    velocity = own[len(vectors)] if star.moves else 0.0
    _shift(
        star, star.at_rest[:n_rows], vectors[: len(vectors) * derivatives], velocity, position, rows
    )


@step
def mix_stars(first: Array, second: Array, ratio: float) -> None:
    """Add the second star's light to the first's model. Its own becomes the slope in `ratio`."""
    share = np.float32(ratio / (1 + ratio))
    for p in range(first.shape[1]):
        difference = second[0, p] - first[0, p]
        first[0, p] += share * difference
        second[0, p] = difference * (np.float32(1) - share) ** 2
    for r in range(1, len(first)):
        scale(first[r], 1 / (1 + ratio), first[r])
        scale(second[r], ratio / (1 + ratio), second[r])


@step
def _respond(star: Optics, components: Array, coefficients: Array, slope: Array) -> None:
    """Add one element's response to the model, and put its slope in any row that is given."""
    model, change = star.at_rest[0], star.scratch[: star.at_rest.shape[1]]
    combine_one(coefficients[0], components, len(model), change)
    for p in range(len(model)):
        model[p] += change[p]
    if len(slope):
        combine_one(coefficients[1], components, len(model), slope[0])


@step
def _add(star: Optics, shapes: Array, amounts: Array) -> None:
    if not len(shapes):
        return
    model, weights = star.at_rest[0], star.taps[0, : len(shapes)]
    for k in range(len(shapes)):
        weights[k] = amounts[k]
    combine_one(weights, shapes, len(model), star.scratch[: len(model)])
    for p in range(len(model)):
        model[p] += star.scratch[p]


@step
def _shift(
    star: Optics, first: Array, more: Array, velocity: float, position: Array, rows: Array
) -> None:
    """Move two sets of rows onto the data's pixels. Any next row gets the slope in velocity."""
    if not star.pixel_size:
        for r in range(len(more)):
            scale(more[r], 1, rows[len(first) + r])
        return
    pixels_per_unit, n_rows = SPEED_OF_LIGHT / star.pixel_size, len(first) + len(more)
    shift = np.log1p(velocity / SPEED_OF_LIGHT) * pixels_per_unit
    locate(position, shift, first.shape[1], star.knots, star.weights)
    for r in range(n_rows):
        at_rest = first[r] if r < len(first) else more[r - len(first)]
        interpolate(at_rest, star.knots, star.weights, rows[r])
    if len(rows) > n_rows:
        interpolate(first[0], star.knots, star.weights[4:], rows[n_rows])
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
