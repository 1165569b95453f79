"""The vectors on which spectra are projected, which show the pixels that carry each parameter."""

from dataclasses import dataclass

import numpy as np

from fauve.errors import FauveError
from fauve.fitting.spectra.estimate import begin
from fauve.fitting.spectra.matisse import locate
from fauve.fitting.spectra.methods import first_guess, projection_named
from fauve.fitting.spectra.settings import Settings
from fauve.kernels.jit import Array
from fauve.models.spectrum.guessing.reduced_basis import BINNING
from fauve.models.spectrum.problem import Problem
from fauve.projection.coordinates import ReducedModels
from fauve.projection.kernel import Kernel, Regression
from fauve.projection.matisse import Matisse, Projector


@dataclass(frozen=True, eq=False)
class ProjectionVectors:
    """The projections of n spectra: their parameters are offsets + sum(vectors x flux).

    Attributes:
        names: the grid's d parameters.
        wavelength: (pixels,) Angstrom at rest. These are the spectra's own pixels, unless a
            velocity was fitted or each spectrum has its own.
        vectors: (n, d, pixels) the change in each parameter for a unit of flux in each pixel.
        offsets: (n, d).
        flux: (n, pixels) the spectra as they were projected: at rest, divided by any continuum,
            with bad pixels filled in, and without the noise that no model resembles.
    """

    names: tuple[str, ...]
    wavelength: Array
    vectors: Array
    offsets: Array
    flux: Array

    def __getitem__(self, name: str) -> Array:
        """Return the (n, pixels) vectors of one parameter."""
        if name not in self.names:
            raise KeyError(f"there is no vector for {name!r}; use one of {', '.join(self.names)}")
        return self.vectors[:, self.names.index(name)]


def projection_vectors(problem: Problem, settings: Settings) -> ProjectionVectors:
    """Return the vectors of a problem's spectra. For maximum likelihood, they are MATISSE's."""
    reduced, method = ReducedModels.of(problem), projection_named("method", settings.method, "ml")
    if isinstance(method, Kernel) and method.shape == "epanechnikov":
        rows, parameters = (array[: problem.n_rows] for array in begin(problem))
        coordinates = reduced.observe(problem, rows, parameters, nearest=True).coordinates
        vectors, offsets = reduced.cached(Regression, method).projection(coordinates)
    elif isinstance(method, Matisse | None):
        best = locate(problem, method or Matisse(), first_guess(settings.start) if method else None)
        stored, slots = reduced.cached(Projector, method or Matisse()).used(
            best.observed, best.walk
        )
        coordinates, vectors, offsets = (
            best.observed.coordinates,
            stored.vectors[slots],
            stored.offsets[slots],
        )
    else:
        raise FauveError(
            "only MATISSE and the Epanechnikov kernel are projections; use one of them"
        )
    mean, basis = reduced.pixels()
    vectors = vectors @ basis
    axis = np.concatenate([arm.axis[:: BINNING if arm.pixel_size else 1] for arm in reduced.arms])
    unit = problem.emulator.unit if settings.continuum is None else 1.0
    projected = vectors / unit, offsets - vectors @ mean, unit * (mean + coordinates @ basis)
    return ProjectionVectors(problem.grid.names, np.exp(axis), *projected)
