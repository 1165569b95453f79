"""Each projection method as a function from some spectra to the grid's parameters."""

from dataclasses import dataclass

from fauve.grid.neighbours import Neighbours
from fauve.kernels.jit import Array
from fauve.models.spectrum.problem import Problem
from fauve.projection.coordinates import Observed, ReducedModels
from fauve.projection.kernel import Kernel, Regression
from fauve.projection.matisse import Matisse, Projector


@dataclass(frozen=True)
class Nearest:
    """The model of least distance (Equation 1 of the paper), which has no settings."""


Estimator = Matisse | Kernel | Nearest


def estimate(settings: Estimator, problem: Problem, rows: Array, parameters: Array) -> Array:
    """Return the (k, d) estimates of some rows, at the velocities in their (k, m) `parameters`."""
    reduced = ReducedModels.of(problem)
    observed = reduced.observe(problem, rows, parameters, nearest=not isinstance(settings, Matisse))
    if isinstance(settings, Matisse):
        projector = reduced.cached(Projector, settings)
        return projector.walk(observed, projector.first(observed)).points
    if isinstance(settings, Kernel):
        return reduced.cached(Regression, settings).estimate(observed.coordinates)
    return nearest_model(reduced, observed)


def nearest_model(reduced: ReducedModels, observed: Observed) -> Array:
    """Return the (k, d) parameters of the nearest models, for spectra observed with `nearest`."""
    nodes, uniform = observed.nearest, observed.is_uniform
    if uniform.any():
        nodes[uniform] = reduced.cached(_index).around(observed.coordinates[uniform]).closest
    return reduced.grid.parameters[nodes]


def _index(reduced: ReducedModels) -> Neighbours:
    return Neighbours(reduced.coordinates)
