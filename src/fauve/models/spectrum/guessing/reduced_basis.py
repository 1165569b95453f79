"""The reduced basis: a few components, at rest and without continuum, for guesses and projections.

Models and data are each divided by their own continuum, and projected on the models' leading
principal components. A fit there costs a tenth of one on the pixels, and ends close to it.
"""

from typing import NamedTuple

import numpy as np

from fauve.grid.compression import CHUNK, compress, truncate
from fauve.kernels.jit import Array, aligned, aligned_copy, kernel, row_length, step
from fauve.kernels.products import gram
from fauve.likelihood.cholesky import factorise, solve
from fauve.models.spectrum.preparing.pixels import Pixels
from fauve.models.spectrum.preparing.prepared import PreparedGrid
from fauve.models.spectrum.terms.spline import Spline, eliminate_spline, fit_spline, piece_length
from fauve.spectra.resampling import resampling

BINNING = 2
"""Equal steps of a prepared grid in one pixel of its reduced basis."""

_BASIS_MODELS = 512

# A polynomial through a jagged spectrum can reach zero, so it is held above this share of its mean.
_LOWEST_CONTINUUM = 0.1
_LOWEST_SPLINE = 0.01


class Reduced(NamedTuple):
    """n spectra in a reduced basis, where chi-square = |root (coordinates - model)|^2.

    Attributes:
        target: (n, k) root times the coordinates.
        root: (n, k, k), stored transposed. It is filled in only where `uniform` is 0.
        uniform: (n,) the weight of a spectrum whose root is that multiple of the identity.
    """

    target: Array
    root: Array
    uniform: Array


class _Shapes(NamedTuple):
    """Rows on the pixels of a reduced basis. The first `n_terms` of `free` are polynomials."""

    mean: Array
    basis: Array
    free: Array
    n_terms: int
    spline: Spline


class ReducedBasis:
    """The reduced basis of one prepared grid.

    Attributes:
        mean: (pixels,) the typical normalised model, from which coordinates are measured.
        basis: (k, pixels) orthonormal components.
        free: (f, pixels) shapes that the data may hold besides: polynomials in any amount, and
            then the emulator's vectors, which have unit priors.
        coordinates: (n_nodes, k) of the grid's models.
        interpolator: from the labels to coordinates.
    """

    def __init__(self, prepared: PreparedGrid) -> None:
        self.prepared, self.n_terms = prepared, (prepared.degree + 1) * (not prepared.has_spline)
        self.components, nuisance = prepared.factors.components, prepared.vectors[-1]
        if prepared.pixel_size:
            pixels = np.arange(float(len(prepared.axis)))
            # `bin_pixels` shares each pixel between two bins, which smooths by this much.
            to_bins = resampling(pixels, pixels[::BINNING], BINNING / 6**0.5)
            self.components, nuisance = to_bins(self.components), to_bins(nuisance)
        n_pixels = self.components.shape[1]
        abscissa = np.exp(prepared.axis[:: BINNING if prepared.pixel_size else 1])
        abscissa = np.interp(abscissa, abscissa[[0, -1]], [-1, 1])
        legendre = np.polynomial.legendre.legvander(abscissa, max(prepared.degree, 0))
        self._polynomials = np.linalg.qr(legendre)[0].T[: self.n_terms].astype(np.float32)
        width, self._piece = row_length(n_pixels), piece_length(n_pixels, np.ptp(prepared.axis))
        self._piece *= prepared.has_spline
        free = np.vstack([self._polynomials * n_pixels**0.5, nuisance])
        self.free = aligned_copy(free, width=width)

        self._continua = self.components @ self._polynomials.T @ self._polynomials
        if self._piece:
            places = (np.arange(n_pixels) + 0.5) / self._piece
            hats = np.maximum(1 - np.abs(places - np.arange(places[-1] + 1)[:, None]), 0)
            self._continua = (self.components @ np.linalg.pinv(hats) @ hats).astype(np.float32)

        n_nodes = len(prepared.emulator.grid)
        sample = self.models(np.random.default_rng(0).permutation(n_nodes)[:_BASIS_MODELS])
        # Coordinates that scale with an absolute brightness must be measured from zero.
        scaled = prepared.log_scale is not None and prepared.degree < 0
        mean = np.zeros(n_pixels, np.float32) if scaled else sample.mean(axis=0)
        size = 32 if prepared.is_bare else 16
        sample = sample - mean
        if prepared.has_spline:
            # Or the molecular bands of a few cool stars would take most of the components.
            sizes = np.linalg.norm(sample, axis=1, keepdims=True)
            sample /= np.maximum(sizes, np.median(sizes))
        basis = _principal_components(sample, size)
        chunks = np.array_split(np.arange(n_nodes), -(-n_nodes // (8 * CHUNK)))
        shapes = np.vstack([(self.models(rows) - mean) @ basis.T for rows in chunks])
        self.mean = aligned_copy(mean[None], 1, width)[0]
        self.basis = aligned_copy(basis, size, width)
        shapes = aligned_copy(shapes, width=size)
        self.interpolator = prepared.interpolate(shapes)
        self.coordinates = shapes * prepared.factors.scale[:, None] if scaled else shapes

    def models(self, nodes: Array) -> Array:
        """Return some nodes' models on the basis's pixels, normalised as the data will be."""
        coefficients = self.prepared.factors.coefficients[nodes]
        models = coefficients @ self.components
        if self.prepared.degree < 0:
            return models
        continuum = coefficients @ self._continua
        lowest = _LOWEST_CONTINUUM * np.abs(models).mean(axis=1, keepdims=True)
        return models / np.maximum(continuum, lowest + np.float32(1e-30))

    def reduce(
        self,
        pixels: Pixels,
        weight: Array,
        rows: Array,
        shifts: Array,
        most_vectors: int,
        uniform: Array,
    ) -> Reduced:
        """Project some rows, each moved to rest from a shift, unless it has a `uniform` weight."""
        n, (k, width), size = len(rows), self.basis.shape, self.prepared.pixel_size
        out = Reduced(np.empty((n, k), np.float32), np.empty((n, k, k), np.float32), uniform)
        if not uniform.all():
            free = self.free[: self.n_terms + most_vectors]
            spline = Spline.of(self._piece, width, len(free) + k + 1)
            shapes = _Shapes(self.mean, self.basis, free, self.n_terms, spline)
            position = pixels.position if size else pixels.position[:0]
            work = aligned(len(shapes.free) + k + 3, width)
            _project(rows, shifts / (size or 1), pixels.flux, weight, position, shapes, work, out)
        return out


def _principal_components(models: Array, most: int) -> Array:
    if not models.any():
        return np.eye(1, models.shape[1], dtype=np.float32)
    return truncate(compress([models], 1e-2), 0, most).components


@kernel
def _project(
    rows: Array,
    shifts: Array,
    flux: Array,
    root_weight: Array,
    position: Array,
    shapes: _Shapes,
    work: Array,
    out: Reduced,
) -> None:
    """Project with each pixel's weight, marginalising over the free shapes."""
    mean, basis, free, n_terms, spline = shapes
    size = len(free) + len(basis)
    system, values, weights = np.empty((size + 1, size + 1)), work[-2], work[-1]
    for i, row in enumerate(rows):
        if out.uniform[i]:
            continue
        if len(position):
            places = position[min(row, len(position) - 1)]
            bin_pixels(flux[row], root_weight[row], places, shifts[i], values, weights)
        else:
            for p in range(len(values)):
                values[p], weights[p] = flux[row, p], root_weight[row, p]
        if n_terms:
            _normalise(values, weights, free[:n_terms], work, system)
        elif len(spline.ramp):
            work[0] = 1
            fit_spline(spline, work[0], values, weights, work[1])
            _divide(values, weights, work[1], _LOWEST_SPLINE)
            # The rest of the continuum's effect is marginalised, by a spline at the new weights.
            fit_spline(spline, mean, values, weights, work[1])
        for p in range(len(values)):
            values[p] -= mean[p]
        _weighted(free, weights, work)
        _weighted(basis, weights, work[len(free) :])
        _weighted(work[-2:-1], weights, work[size:])
        gram(work[: size + 1], system)
        if len(spline.ramp):
            eliminate_spline(spline, work[: size + 1], system)
        _eliminate(system, n_terms, len(free), out.root[i], out.target[i])


@step
def bin_pixels(
    flux: Array, root_weight: Array, position: Array, shift: float, values: Array, weights: Array
) -> None:
    """Share each pixel between the two nearest bins, and give their means and root weights."""
    for q in range(len(values)):
        values[q] = weights[q] = 0
    offset, last = np.float32(shift), np.float32(len(values) - 1)
    for p in range(len(flux)):
        place = (position[p] - offset) * np.float32(1 / BINNING)
        if 0 <= place < last:
            b, weight = np.uint32(place), root_weight[p] * root_weight[p]
            upper = weight * (place - np.float32(b))
            lower = weight - upper
            values[b] += lower * flux[p]
            weights[b] += lower
            values[b + np.uint32(1)] += upper * flux[p]
            weights[b + np.uint32(1)] += upper
    for q in range(len(values)):
        values[q] = values[q] / weights[q] if weights[q] > 0 else np.float32(0)
        weights[q] = np.sqrt(weights[q])


@step
def _weighted(rows: Array, weights: Array, out: Array) -> None:
    for r in range(len(rows)):
        for p in range(len(weights)):
            out[r, p] = rows[r, p] * weights[p]


@step
def _normalise(
    values: Array, weights: Array, polynomials: Array, work: Array, system: Array
) -> None:
    """Divide the values by the polynomial that fits them."""
    n_terms = len(polynomials)
    _weighted(polynomials, weights, work)
    _weighted(work[-2:-1], weights, work[n_terms:])
    gram(work[: n_terms + 1], system)
    level = (system[n_terms, n_terms] / system[0, 0]) ** 0.5
    for k in range(1, n_terms):
        system[k, k] += 1e-5 * system[0, 0]
    factorise(system, n_terms)
    solve(system, system[n_terms], n_terms)
    continuum = work[0]
    for p in range(len(values)):
        continuum[p] = 0
    for k in range(n_terms):
        term = np.float32(system[n_terms, k])
        for p in range(len(values)):
            continuum[p] += term * polynomials[k, p]
    _divide(values, weights, continuum, _LOWEST_CONTINUUM * level if level > 0 else 1.0)


@step
def _divide(values: Array, weights: Array, continuum: Array, lowest: float) -> None:
    for p in range(len(values)):
        divisor = max(continuum[p], np.float32(lowest))
        values[p] /= divisor
        weights[p] *= divisor


@step
def _eliminate(system: Array, n_terms: int, n_free: int, root: Array, target: Array) -> None:
    """Factorise the normal equations, and keep what is left for the components."""
    size = len(system) - 1
    for j in range(size):
        # The sums were made in float32, so directions weaker than this are rounding noise.
        system[j, j] += 1e-5 * system[j, j] + (n_terms <= j < n_free)
    factorise(system, size + 1)
    for j in range(len(target)):
        target[j] = system[size, n_free + j]
        for k in range(len(target)):
            root[j, k] = system[n_free + j, n_free + k] if k < j else 0.0
        pivot = system[n_free + j, n_free + j]
        root[j, j] = 1 / pivot if pivot > 0 else 0.0
