"""Each projection method as a function from some spectra to the grid's parameters."""

from dataclasses import dataclass

from fauve.grid.neighbours import Neighbours
from fauve.kernels.jit import Array
from fauve.models.spectrum.model import SpectrumModel
from fauve.projection.kernel import Kernel, Regression
from fauve.projection.matisse import Matisse, Projector
from fauve.projection.space import Observed, Space


@dataclass(frozen=True)
class Nearest:
    """The model of least distance (Equation 1 of the paper), which has no settings."""


Settings = Matisse | Kernel | Nearest


def estimate(settings: Settings, model: SpectrumModel, rows: Array, parameters: Array) -> Array:
    """Return the (k, d) estimates of some rows, at the velocities in their (k, m) `parameters`."""
    space = Space.of(model)
    observed = space.observe(model, rows, parameters, nearest=not isinstance(settings, Matisse))
    if isinstance(settings, Matisse):
        projector = space.part(Projector, settings)
        return projector.walk(observed, projector.first(observed)).points
    if isinstance(settings, Kernel):
        return space.part(Regression, settings).estimate(observed.coordinates)
    return nearest_model(space, observed)


def nearest_model(space: Space, observed: Observed) -> Array:
    """Return the (k, d) parameters of the nearest models, for spectra observed with `nearest`."""
    nodes, even = observed.nearest, observed.even
    if even.any():
        nodes[even] = space.part(_index).around(observed.coordinates[even]).closest
    return space.grid.parameters[nodes]


def _index(space: Space) -> Neighbours:
    return Neighbours(space.coordinates)
