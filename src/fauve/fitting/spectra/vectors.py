"""The vectors on which spectra are projected, which show the pixels that carry each parameter."""

from dataclasses import dataclass

import numpy as np

from fauve.errors import FauveError
from fauve.fitting.spectra.block import BlockFitter
from fauve.fitting.spectra.estimate import begin
from fauve.fitting.spectra.matisse import MatisseMethod
from fauve.fitting.spectra.parameters import limits_of, model_constraints
from fauve.fitting.spectra.projected import Projected
from fauve.kernels.jit import Array
from fauve.likelihood.model import Constraints
from fauve.models.spectrum.model import SpectrumModel
from fauve.models.spectrum.setup import group
from fauve.models.spectrum.sketch import BINNING
from fauve.projection.kernel import Kernel, Regression
from fauve.projection.matisse import Matisse, Projector
from fauve.projection.space import Space
from fauve.spectra import Spectra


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


def projection_vectors(
    fitter: BlockFitter, spectra: Spectra, given: Constraints
) -> ProjectionVectors:
    """Return the vectors of spectra that `complete` has passed. For ml, they are MATISSE's."""
    grid, options = fitter.instruments.grid, fitter.instruments.options
    (_, windows), *others = group(spectra, grid, options)
    if others or not windows:
        raise FauveError("projection vectors need spectra of one instrument that meet the grid")
    model = fitter.instruments.model(spectra, windows)
    constraints = model_constraints(model, given, limits_of(grid, options, model.n_arms))
    if isinstance(fitter.method, Projected):
        coordinates, vectors, offsets = _of_kernel(fitter.method, model, constraints)
    else:
        method = (
            fitter.method if isinstance(fitter.method, MatisseMethod) else MatisseMethod(Matisse())
        )
        coordinates, vectors, offsets = _of_matisse(method, model, constraints)
    space = Space.of(model)
    mean, basis = space.pixels()
    vectors = vectors @ basis
    axis = np.concatenate([arm.axis[:: BINNING if arm.pixel_size else 1] for arm in space.arms])
    unit = space.arms[0].unit if options.continuum is None else 1.0
    flux = unit * (mean + coordinates @ basis)
    return ProjectionVectors(
        grid.names, np.exp(axis), vectors / unit, offsets - vectors @ mean, flux
    )


def _of_matisse(
    method: MatisseMethod, model: SpectrumModel, given: Constraints
) -> tuple[Array, ...]:
    best = method.locate(model, given)
    stored, slots = Space.of(model).part(Projector, method.settings).used(best.observed, best.walk)
    return best.observed.coordinates, stored.vectors[slots], stored.offsets[slots]


def _of_kernel(method: Projected, model: SpectrumModel, given: Constraints) -> tuple[Array, ...]:
    if not (isinstance(method.settings, Kernel) and method.settings.shape == "epanechnikov"):
        raise FauveError(
            "only MATISSE and the Epanechnikov kernel are projections; use one of them"
        )
    rows, parameters = (array[: model.n_rows] for array in begin(model, given))
    space = Space.of(model)
    coordinates = space.observe(model, rows, parameters, nearest=True).coordinates
    return coordinates, *space.part(Regression, method.settings).projection(coordinates)
