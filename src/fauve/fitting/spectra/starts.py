"""First guesses: a projection method as one, several together, and the default."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from fauve.fitting.spectra.estimate import Guess
from fauve.kernels.jit import Array
from fauve.models.spectrum.preparing.prepared import PreparedGrid
from fauve.models.spectrum.problem import Problem
from fauve.projection.estimators import Estimator, estimate
from fauve.projection.guess import refine_seeds
from fauve.projection.kernel import Kernel
from fauve.projection.matisse import Matisse

# Grids of ordinary stars and of white dwarfs are under 0.02. Cloudy brown dwarfs are near 0.1, and
# there the seeds alone miss one minimum in eight.
_ROUGH = 0.04


def from_projection(
    estimator: Estimator, problem: Problem, rows: Array, parameters: Array
) -> tuple[Array, Array]:
    """Guess by a projection method."""
    lower, upper = (bound[rows, problem.labels] for bound in problem.constraints[:2])
    return np.arange(len(rows)), estimate(estimator, problem, rows, parameters).clip(lower, upper)


def from_several(
    guesses: Sequence[Guess], problem: Problem, rows: Array, parameters: Array
) -> tuple[Array, Array]:
    """Give all the starts of several first guesses."""
    found = [guess(problem, rows, parameters) for guess in guesses]
    owners, points = map(np.concatenate, zip(*found, strict=True))
    order = np.argsort(owners, kind="stable")
    return owners[order], points[order]


def default_guess(problem: Problem, rows: Array, parameters: Array) -> tuple[Array, Array]:
    """Start from the seeds, which miss fewest minima for their cost where models vary smoothly.

    Between the nodes of a rough grid, chi-square has false minima that a regression does not see.
    """
    if all(arm.prepared.cached(_roughness) <= _ROUGH for arm in problem.arms):
        return refine_seeds(problem, rows, parameters)
    projections = (partial(from_projection, estimator) for estimator in (Matisse(), Kernel()))
    return from_several([refine_seeds, *projections], problem, rows, parameters)


def _roughness(prepared: PreparedGrid) -> float:
    """Return by how much a typical model's neighbours miss it, relative to the models' spread."""
    coordinates = prepared.factors.coefficients[:, :16]
    misses = np.linalg.norm(prepared.emulator.grid.layout.left_out(coordinates)[0], axis=1)
    spread = np.linalg.norm(coordinates - np.median(coordinates, axis=0), axis=1)
    return float(np.median(misses) / max(np.median(spread), 1e-30))
