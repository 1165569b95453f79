"""First guesses: a projection method as one, several together, and the default."""

from dataclasses import dataclass

import numpy as np

from fauve.fitting.spectra.maximum import Guess
from fauve.kernels.jit import Array
from fauve.likelihood.model import Constraints
from fauve.models.spectrum.model import SpectrumModel
from fauve.models.spectrum.prepared import PreparedGrid
from fauve.projection.estimators import Settings, estimate
from fauve.projection.guess import refine_seeds
from fauve.projection.kernel import Kernel
from fauve.projection.matisse import Matisse

# Grids of ordinary stars and of white dwarfs are under 0.02. Cloudy brown dwarfs are near 0.1, and
# there the seeds alone miss one minimum in eight.
_ROUGH = 0.04


@dataclass(frozen=True)
class Start:
    """A projection method as a first guess. It is called as `refine_seeds` is."""

    settings: Settings

    def __call__(
        self, model: SpectrumModel, rows: Array, parameters: Array, constraints: Constraints
    ) -> tuple[Array, Array]:
        lower, upper = (bound[rows, model.leading] for bound in constraints[:2])
        points = estimate(self.settings, model, rows, parameters)
        return np.arange(len(rows)), points.clip(lower, upper)


@dataclass(frozen=True)
class Several:
    """All the starts of several first guesses."""

    guesses: tuple[Guess, ...]

    def __call__(
        self, model: SpectrumModel, rows: Array, parameters: Array, constraints: Constraints
    ) -> tuple[Array, Array]:
        found = [guess(model, rows, parameters, constraints) for guess in self.guesses]
        owners, points = map(np.concatenate, zip(*found, strict=True))
        order = np.argsort(owners, kind="stable")
        return owners[order], points[order]


def default_guess(
    model: SpectrumModel, rows: Array, parameters: Array, constraints: Constraints
) -> tuple[Array, Array]:
    """Start from the seeds, which miss fewest minima for their cost where models vary smoothly.

    Between the nodes of a rough grid, chi-square has false minima that a regression does not see.
    """
    is_rough = any(arm.prepared.part(_roughness) > _ROUGH for arm in model.arms)
    guess = Several((refine_seeds, Start(Matisse()), Start(Kernel()))) if is_rough else refine_seeds
    return guess(model, rows, parameters, constraints)


def _roughness(prepared: PreparedGrid) -> float:
    """Return by how much a typical model's neighbours miss it, relative to the models' spread."""
    coordinates = prepared.factors.coefficients[:, :16]
    misses = np.linalg.norm(prepared.grid.layout.left_out(coordinates)[0], axis=1)
    spread = np.linalg.norm(coordinates - np.median(coordinates, axis=0), axis=1)
    return float(np.median(misses) / max(np.median(spread), 1e-30))
