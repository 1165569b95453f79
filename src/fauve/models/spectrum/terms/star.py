"""The star: the emulator's model and any shapes that move with it, broadened and shifted.

A matrix product expands the model and its derivatives on the prepared grid's pixels. Unless those
are the data's own, operators then take them to each spectrum's resolution and wavelengths.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fauve.kernels.jit import LANES, Array, aligned, kernel, step
from fauve.kernels.products import combine, combine_one, multiply, scale
from fauve.likelihood.parameters import Parameter
from fauve.models.spectrum.preparing.local_bases import LocalBases
from fauve.models.spectrum.preparing.pixels import Pixels
from fauve.models.spectrum.preparing.prepared import PreparedGrid
from fauve.models.spectrum.settings import ModelSettings
from fauve.models.spectrum.terms import operators
from fauve.models.spectrum.terms.additive import tabulate
from fauve.models.spectrum.terms.indices import EMISSION, INDEX_NAMES, Veiling
from fauve.models.spectrum.terms.operators import (
    blur,
    broaden,
    interpolate,
    interpolate_across,
    locate,
)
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
        tables: (kinds, t, pixels, 16) the first 16 t of those again, for `interpolate_across`.
        profiles: which of `operators.PROFILES` each broadening has.
        pixel_size: in km/s, or 0 on the data's own pixels.
        at_rest: each star's model and its derivatives, on the prepared grid's pixels.
        knots, weights: what `locate` found for each star.
    """

    components: Array
    rotations: Array
    responses: Array
    shapes: Array
    vectors: Array
    tables: Array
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
    starts: Array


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
        self._vectors, self._tables = prepared.cached(_vectors)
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

    def optics(self, n_stars: int, n_rows: int, width: int) -> Optics:
        """Return what the kernels need in order to fill so many rows of the data's `width`."""
        components = self.bases.components
        size = self.prepared.pixel_size * SPEED_OF_LIGHT
        at_rest = aligned(n_stars, n_rows, components.shape[2])
        widest = [p.bounds[1] * operators.GAUSSIAN_REACH for p in self.broadenings]
        n_taps = 2 * int(1.1 * max(widest) / size) + 16 if widest else 0
        return Optics(
            components,
            self.bases.rotations,
            self.responses,
            self._shapes,
            self._vectors,
            self._tables,
            self.kinds,
            np.array([operators.PROFILES[p.name] for p in self.broadenings], np.int64),
            size,
            bool(self.velocity),
            len(self.parameters),
            self._blur,
            aligned(n_rows, components.shape[1]),
            at_rest,
            knots=np.empty((n_stars, width), np.uint32),
            weights=aligned(n_stars, 8, width),
            taps=aligned(2, max(n_taps, len(self.parameters), self.responses.shape[1])),
            scratch=aligned(at_rest.shape[2] + n_taps),
            starts=np.empty(LANES, np.uint32),
        )


def _vectors(prepared: PreparedGrid) -> tuple[Array, Array]:
    """Return `Optics.vectors` and `Optics.tables`."""
    vectors = prepared.for_kernels(prepared.vectors)
    n_kinds, count, width = vectors.shape
    tables = aligned(n_kinds, count // LANES if prepared.pixel_size else 0, width, LANES)
    tables.mT[:] = vectors[:, : LANES * tables.shape[1]].reshape(tables.mT.shape)
    return vectors, tables


def _shapes(prepared: PreparedGrid, *terms: Term) -> tuple[list[Parameter], Array]:
    parts = [tabulate(prepared, term, prepared.axis) for term in terms]
    shapes = np.vstack([np.empty((0, len(prepared.axis))), *(shapes for _, shapes in parts)])
    return [amount for amounts, _ in parts for amount in amounts], prepared.for_kernels(shapes)


@step
def expand_star(
    star: Optics, which: int, row: int, cell: int, coefficients: Array, responses: Array, own: Array
) -> None:
    """Fill one star's `at_rest` with its model, and with derivatives if the coefficients have any.

    Those along the emulator's vectors and the velocity are left to `differentiate_star`.
    """
    at_rest, n_rows, derivatives = star.at_rest[which], len(coefficients), len(coefficients) > 1
    model = at_rest[0]
    if len(star.rotations):
        combine(coefficients, star.rotations[cell], star.local)
        coefficients = star.local[:n_rows]
    combine(coefficients, star.components[cell], at_rest)
    for j in range(len(responses)):
        _add(responses[j, 0], star.responses[j], star, model)
        if derivatives:
            combine_one(responses[j, 1], star.responses[j], len(model), at_rest[n_rows])
            n_rows += 1
    _add(own, star.shapes, star, model)
    for k in range(len(star.shapes) * derivatives):
        scale(star.shapes[k], 1, at_rest[n_rows + k])
    n_rows, own = n_rows + len(star.shapes) * derivatives, own[len(star.shapes) :]
    if len(star.blur):
        blur(at_rest, n_rows, star.blur[row], star.scratch)
    for b, profile in enumerate(star.profiles):
        new, to_pixels = at_rest[n_rows : n_rows + derivatives], star.pixel_size**-2
        broaden(at_rest, n_rows, new, profile, own[b] * to_pixels, star.taps, star.scratch)
        if derivatives:
            scale(new[0], to_pixels, new[0])
            n_rows += 1
    # The emulator's errors are not known well enough to be worth broadening.
    _add(own[len(star.profiles) :], star.vectors[star.kinds[row]], star, model)


@step
def _add(amounts: Array, shapes: Array, star: Optics, model: Array) -> None:
    if not len(shapes):
        return
    weights, change = star.taps[0, : len(shapes)], star.scratch[: len(model)]
    for k in range(len(shapes)):
        weights[k] = amounts[k]
    combine_one(weights, shapes, len(model), change)
    for p in range(len(model)):
        model[p] += change[p]


@step
def shift_star(star: Optics, which: int, own: Array, position: Array, model: Array) -> None:
    """Move an expanded model onto the data's pixels."""
    at_rest, knots, weights = star.at_rest[which, 0], star.knots[which], star.weights[which]
    if not star.pixel_size:
        scale(at_rest, 1, model)
        return
    velocity = own[star.n_parameters - 1] if star.moves else 0.0
    shift = np.log1p(velocity / SPEED_OF_LIGHT) * SPEED_OF_LIGHT / star.pixel_size
    locate(position, shift, len(at_rest), knots, weights)
    interpolate(at_rest, knots, weights, model)


@step
def differentiate_star(
    star: Optics, which: int, row: int, own: Array, gain: Array, share: float, out: Array
) -> None:
    """Fill `out` with a shifted star's derivatives, times gain x share."""
    at_rest, knots, weights = star.at_rest[which], star.knots[which], star.weights[which]
    vectors = star.vectors[star.kinds[row]]
    n_expanded = len(out) - len(vectors) - star.moves
    tables = star.tables[star.kinds[row]]
    if star.pixel_size:
        # Scaling the B-splines spares a pass over every row.
        for j in range(4):
            multiply(weights[j], gain, share, weights[j])
    for j in range(len(tables)):
        interpolate_across(tables[j], knots, weights, star.starts, out[n_expanded + LANES * j :])
    for r in range(len(out) - star.moves):
        rest = at_rest[1 + r] if r < n_expanded else vectors[r - n_expanded]
        if not star.pixel_size:
            multiply(rest, gain, share, out[r])
        elif not 0 <= r - n_expanded < LANES * len(tables):
            interpolate(rest, knots, weights, out[r])
    if star.moves:
        per_velocity = -1 / (star.pixel_size * (1 + own[star.n_parameters - 1] / SPEED_OF_LIGHT))
        interpolate(at_rest[0], knots, weights[4:], out[-1])
        multiply(out[-1], gain, share * per_velocity, out[-1])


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
