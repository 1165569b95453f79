"""The default first guess: the nearest seeds, refined by a fit in the reduced basis."""

from collections.abc import Sequence

import numpy as np

from fauve.kernels.jit import Array, kernel
from fauve.kernels.products import combine, products, scale
from fauve.likelihood.engine import minimise
from fauve.likelihood.model import Constraints, Model, Solution, Stopping
from fauve.models.spectrum.arm import Arm
from fauve.models.spectrum.guessing.reduced_basis import Reduced, ReducedBasis
from fauve.models.spectrum.problem import Problem
from fauve.projection.seeds import RIVAL, Seeds, choose_starts

# A first guess allows for this many of the emulator's vectors.
_MOST_VECTORS = 8

# Searches that end within this many sigmas of each other have found the same minimum.
_SAME = 3.0


class _ReducedProblem(Model):
    """Spectra and models as coordinates in the reduced basis of each arm."""

    stopping = Stopping(tolerance=0.5, most_evaluations=10)

    def __init__(self, bases: Sequence[ReducedBasis], spectra: Sequence[Reduced]) -> None:
        self.arms = list(zip(bases, spectra, strict=True))

    def linearise(self, rows: Array, parameters: Array) -> Array:
        designs = [basis.interpolator(parameters) for basis, _ in self.arms]
        for design, (_, reduced) in zip(designs, self.arms, strict=True):
            _whiten(design, rows, reduced)
        return designs[0] if len(designs) == 1 else np.concatenate(designs, axis=2)

    def normal_equations(self, rows: Array, parameters: Array) -> Array:
        return products(self.linearise(rows, parameters))


def refine_seeds(problem: Problem, rows: Array, parameters: Array) -> tuple[Array, Array]:
    """Guess the grid's parameters for some rows, at the velocities in their (k, m) `parameters`.

    Returns which of the k each guess is for, in rising order, and the (guesses, d) values. A
    spectrum has several where distant models fit it about equally well.
    """
    arms, bases = problem.arms, [arm.prepared.cached(ReducedBasis) for arm in problem.arms]
    spectra = [_reduce(arm, rows, problem.shifts(arm, parameters)) for arm in arms]
    owners, starts = choose_starts([arm.prepared.cached(Seeds) for arm in arms], spectra)
    limits = Constraints(*(a[:, problem.labels].take(rows[owners], 0) for a in problem.constraints))
    found = minimise(_ReducedProblem(bases, spectra), starts, limits, rows=owners)
    kept = contenders(owners, found)
    return owners[kept], found.parameters[kept]


def _reduce(arm: Arm, rows: Array, shifts: Array) -> Reduced:
    basis, bare = arm.prepared.cached(ReducedBasis), arm.prepared.is_bare
    uniform = arm.uniform.rough[rows] if bare else np.zeros(len(rows))
    found = basis.reduce(arm.pixels, arm.noise.weight, rows, shifts, _MOST_VECTORS, uniform)
    if bare:
        coordinates, weight = arm.uniform.coordinates[rows, : len(basis.basis)], uniform[:, None]
        np.multiply(coordinates, weight.astype(np.float32), out=found.target, where=weight > 0)
    return found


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
def _whiten(design: Array, rows: Array, spectra: Reduced) -> None:
    """Turn coordinates and their derivatives into the rows of `Model.linearise`."""
    whitened = np.empty(design.shape[1:], np.float32)
    for i, row in enumerate(rows):
        if spectra.uniform[row]:
            scale(design[i].ravel(), spectra.uniform[row], whitened.ravel())
        else:
            combine(design[i], spectra.root[row], whitened)
        scale(whitened[1:].ravel(), 1, design[i].ravel())
        for k in range(design.shape[2]):
            design[i, -1, k] = spectra.target[row, k] - whitened[0, k]
