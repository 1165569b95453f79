"""Tabulate the shapes of `Term`s, and add those that stay put to a model on the data's pixels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fauve.kernels.jit import Array, step
from fauve.likelihood.parameters import Parameter, amplitudes
from fauve.models.spectrum.preparing.pixels import Pixels
from fauve.models.spectrum.preparing.prepared import PreparedGrid
from fauve.models.spectrum.terms.term import Term
from fauve.spectra.resampling import REACH
from fauve.spectra.wavelengths import convert_medium

_SAMPLES_PER_SIGMA = 16


def tabulate(prepared: PreparedGrid, term: Term, axis: Array) -> tuple[list[Parameter], Array]:
    """Return a term's parameters, and their shapes at some ln(wavelength)s."""
    wavelength = convert_medium(np.exp(axis), prepared.emulator.medium, "vacuum")
    shapes = np.atleast_2d(term.shapes(wavelength, _sigma(prepared, np.exp(axis))))
    # Like exposures share their nuisance amplitudes, or many would make the fit too large.
    name = f"{type(term).__name__} {hash((term, prepared.setup))}"
    return [*term.parameters, *amplitudes(name, len(shapes) - len(term.parameters))], shapes


def _sigma(prepared: PreparedGrid, wavelength: Array) -> Array:
    """Return the line width in Angstrom, which is at least half a pixel's."""
    width = np.maximum(prepared.width, np.gradient(prepared.axis) / 2)
    return wavelength * np.interp(np.log(wavelength), prepared.axis, width)


class Stationary(NamedTuple):
    """The shapes that stay put in one arm of n spectra.

    Attributes:
        shapes: (samples, k) finely sampled, and 0 at both ends.
        samples: (n or 1, w) the one that is nearest to each pixel.
        sizes: (n, k) turn the shapes into each spectrum's `pixels.flux`.
    """

    shapes: Array
    samples: Array
    sizes: Array


def stationary(
    prepared: PreparedGrid, terms: Sequence[Term], pixels: Pixels, weight: Array
) -> tuple[list[Parameter], Stationary]:
    """Return the parameters and the shapes of some terms that stay put."""
    if not terms:
        nothing = np.empty((0, 0), np.float32)
        return [], Stationary(nothing, nothing.astype(np.int32), nothing)
    wavelength, parameters, shapes = prepared.cached(_finely, *terms)
    observed = pixels.abscissa + prepared.middle
    samples = np.rint((observed - wavelength[0]) / (wavelength[1] - wavelength[0]))
    sizes = [np.broadcast_to(term.sizes(observed, weight), len(weight)) for term in terms]
    return [parameter for own in parameters for parameter in own], Stationary(
        shapes,
        samples.clip(0, len(shapes) - 1).astype(np.int32),
        np.column_stack(sizes).repeat(list(map(len, parameters)), axis=1).astype(np.float32),
    )


def _finely(prepared: PreparedGrid, *terms: Term) -> tuple[Array, Sequence[list[Parameter]], Array]:
    ends = np.clip([term.window for term in terms], *prepared.observed)
    sigma = _sigma(prepared, np.array([(ends.min() + ends.max()) / 2])).item()
    margin = REACH * sigma
    wavelength = np.arange(ends.min() - margin, ends.max() + margin, sigma / _SAMPLES_PER_SIGMA)
    parameters, shapes = zip(
        *(tabulate(prepared, t, np.log(wavelength)) for t in terms), strict=True
    )
    table = np.ascontiguousarray(np.vstack(shapes).T, np.float32)
    table[[0, -1]] = 0
    return wavelength, parameters, table


@step
def sum_stationary(term: Stationary, row: int, amounts: Array, model: Array) -> None:
    """Set `model` to the sum of the shapes."""
    samples, sizes = term.samples[min(row, len(term.samples) - 1)], term.sizes[row]
    for p in range(len(samples)):
        shapes, total = term.shapes[samples[p]], np.float32(0)
        for k in range(len(amounts)):
            total += np.float32(amounts[k]) * sizes[k] * shapes[k]
        model[p] = total


@step
def differentiate_stationary(term: Stationary, row: int, weight: Array, derivatives: Array) -> None:
    """Put the shapes, weighted, in as many rows."""
    for k in range(len(derivatives)):
        samples, size = term.samples[min(row, len(term.samples) - 1)], term.sizes[row, k]
        for p in range(len(samples)):
            derivatives[k, p] = weight[p] * size * term.shapes[samples[p], k]
