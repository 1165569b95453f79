"""The default first guess: the nearest seeds, refined by a fit in the sketch's few components."""

from collections.abc import Sequence

import numpy as np

from fauve.kernels.jit import Array, Real, kernel, step
from fauve.kernels.products import combine, gram
from fauve.likelihood.engine import minimise
from fauve.likelihood.model import Constraints, Model, Solution, Stopping
from fauve.models.spectrum.model import SpectrumModel
from fauve.models.spectrum.sketch import Projection, Sketch
from fauve.projection.seeds import RIVAL, Seeds, choose_starts

# Searches that end within this many sigmas of each other have found the same minimum.
_SAME = 3.0


class _SketchModel(Model):
    """Spectra and models as coordinates in the sketch of each arm."""

    stopping = Stopping(tolerance=0.5, most_evaluations=10)

    def __init__(self, sketches: Sequence[Sketch], projections: Sequence[Projection]) -> None:
        self.arms = list(zip(sketches, projections, strict=True))

    def linearise(self, rows: Array, parameters: Array) -> Array:
        designs = [sketch.interpolator(parameters) for sketch, _ in self.arms]
        for design, (_, projection) in zip(designs, self.arms, strict=True):
            _whiten(design, rows, projection)
        return designs[0] if len(designs) == 1 else np.concatenate(designs, axis=2)

    def normal_equations(self, rows: Array, parameters: Array) -> Array:
        return _products(self.linearise(rows, parameters))


def refine_seeds(
    model: SpectrumModel, rows: Array, parameters: Array, constraints: Constraints
) -> tuple[Array, Array]:
    """Guess the grid's parameters for some rows, at the velocities in their (k, m) `parameters`.

    Returns which of the k each guess is for, in rising order, and the (guesses, d) values. A
    spectrum has several where distant models fit it about equally well.
    """
    sketches = [arm.prepared.part(Sketch) for arm in model.arms]
    projections = [
        sketch.project(arm.pixels, rows, model.shifts(i, parameters))
        for i, (sketch, arm) in enumerate(zip(sketches, model.arms, strict=True))
    ]
    owners, starts = choose_starts([arm.prepared.part(Seeds) for arm in model.arms], projections)
    leading = Constraints(*(array[:, model.leading].take(rows[owners], 0) for array in constraints))
    found = minimise(_SketchModel(sketches, projections), starts, leading, rows=owners)
    kept = contenders(owners, found)
    return owners[kept], found.parameters[kept]


def contenders(owners: Array, found: Solution) -> Array:
    """Pick each owner's best search, and then those that ended elsewhere but nearly as low."""
    order = np.lexsort((found.chi2, owners))
    kept = np.ones(len(order), bool)
    curvature = np.ascontiguousarray(found.curvature)
    _drop_repeats(order, owners, found.parameters, found.chi2, curvature, kept)
    return order[kept]


@kernel
def _drop_repeats(
    order: Array, owners: Array, parameters: Array, chi2: Array, curvature: Array, kept: Array
) -> None:
    first = 0
    for place, i in enumerate(order):
        if owners[i] != owners[order[first]]:
            first = place
        for earlier in range(first, place):
            j, apart = order[earlier], 0.0
            for a in range(parameters.shape[1]):
                for b in range(parameters.shape[1]):
                    apart += (
                        (parameters[i, a] - parameters[j, a])
                        * curvature[j, a, b]
                        * (parameters[i, b] - parameters[j, b])
                    )
            if not (apart > _SAME**2 and chi2[i] < chi2[order[first]] * 1.2 + RIVAL):
                kept[place] = False


@kernel
def _whiten(design: Array, rows: Array, projection: Projection) -> None:
    """Turn coordinates and their derivatives into the rows of `Model.linearise`."""
    whitened = np.empty(design.shape[1:], np.float32)
    for i, row in enumerate(rows):
        weight = np.float32(projection.even[row])
        if weight:
            _scale(design[i], weight, whitened)
        else:
            combine(design[i], projection.root[row], whitened)
        _scale(whitened[1:], np.float32(1), design[i])
        for k in range(design.shape[2]):
            design[i, -1, k] = projection.target[row, k] - whitened[0, k]


@step
def _scale(rows: Array, factor: Real, out: Array) -> None:
    for r in range(len(rows)):
        for k in range(rows.shape[1]):
            out[r, k] = factor * rows[r, k]


@kernel
def _products(design: Array) -> Array:
    systems = np.empty((len(design), design.shape[1], design.shape[1]))
    for i in range(len(design)):
        gram(design[i], systems[i])
    return systems
