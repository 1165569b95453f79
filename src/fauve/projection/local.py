"""Regularised MATISSE for a spectrum's own masks, errors, continuum and velocity.

No stored vector suits such a spectrum, but the same estimate is the solution of a linear fit. The
environment's models are the node, plus a slope for each parameter, plus a few shapes that hold the
curvature. Their spread over the environment is a Gaussian prior on the parameters and the shapes'
amplitudes. That fit takes the spectrum's other unknowns, and the user's constraints, in its stride.
"""

from typing import NamedTuple

import numpy as np

from fauve.kernels.jit import Array, kernel, padded
from fauve.likelihood.model import Model
from fauve.likelihood.parameters import amplitudes
from fauve.models.spectrum.arm import Arm
from fauve.models.spectrum.problem import Problem
from fauve.projection.cache import ProjectionCache
from fauve.projection.coordinates import ReducedModels
from fauve.projection.matisse import Matisse, Projector

_MOST_SHAPES = 12


class Linear(NamedTuple):
    """The linear models of n environments.

    Attributes:
        rows: (n, 1 + d + q, components of all arms) the node, the slopes and the shapes.
        precision: (n, d, d) of the parameters about the node, in steps.
        steps: (n, d).
    """

    rows: Array
    precision: Array
    steps: Array


class LinearModels:
    """The linear models of one instrument's environments, each built when it is first needed."""

    def __init__(self, reduced: ReducedModels, settings: Matisse) -> None:
        self.reduced, self.projector = reduced, reduced.cached(Projector, settings)
        tables = []
        for arm in reduced.arms:
            table = arm.factors.coefficients
            if arm.log_scale is not None and arm.degree < 0:
                table = table * arm.factors.scale[:, None].astype(np.float32)
            tables.append(np.pad(table, ((0, 0), (0, padded(table.shape[1]) - table.shape[1]))))
        self.edges = np.cumsum([0, *(table.shape[1] for table in tables)])
        self.coefficients = np.hstack(tables)
        d = len(reduced.grid.layout.varying)
        self.n_shapes = min(d * (d + 1) // 2 + 2, _MOST_SHAPES)
        self.cache = ProjectionCache(
            self._build, len(reduced.grid), self.projector.unit, self.projector.most_bytes
        )

    def _build(self, nodes: Array, noise: Array) -> Linear:
        around, parameters = self.projector.environments(nodes, noise), self.reduced.grid.parameters
        precision = around.precision(parameters)
        apart = around.offsets(parameters) / around.steps[:, None]
        to_slopes = precision @ apart.mT
        spectra, models = (
            around.offsets(self.reduced.coordinates),
            around.offsets(self.coefficients),
        )
        # The reduced basis says which mixtures matter, since it is free of the continuum.
        mixtures = np.linalg.svd(spectra - apart @ (to_slopes @ spectra), full_matrices=False).U
        slopes = to_slopes @ models
        shapes = mixtures[:, :, : self.n_shapes].mT @ (models - apart @ slopes)
        shapes = np.pad(shapes, ((0, 0), (0, self.n_shapes - shapes.shape[1]), (0, 0)))
        rows = self.coefficients[nodes, None], slopes / around.steps[:, :, None], shapes
        return Linear(np.concatenate(rows, axis=1, dtype=np.float32), precision, around.steps)


class LocalModel(Model):
    """A block of spectra, each against the linear model of the environment that it has entered.

    Attributes:
        spectra: the problem without the environments' priors, and with the shapes' amplitudes last.
        centres: (n, d) the nodes' parameters.
        entered: each row's linear model.
        trust: (n,) down-weights spectra whose noise is below the models' error.
    """

    stopping = Problem.stopping

    def __init__(self, problem: Problem, settings: Matisse) -> None:
        self.models = ReducedModels.of(problem).cached(LinearModels, settings)
        n, d = problem.n_rows, problem.labels.stop
        shapes = amplitudes("curvature", self.models.n_shapes)
        self.spectra = Problem(problem.reported, problem.arms, problem.given, self._source, shapes)
        self.centres, self.trust = np.zeros((n, d)), np.ones(n)
        rows = np.zeros((n, 1 + d + len(shapes), self.models.edges[-1]), np.float32)
        self.entered = Linear(rows, np.zeros((n, d, d)), np.ones((n, d)))

    def enter(self, rows: Array, nodes: Array, noise: Array) -> None:
        """Give some rows the environments of these nodes, tapered to suit their noise."""
        cache, tuned_to = self.models.cache, np.maximum(noise, self.models.reduced.least_noise)
        stored, slots = cache.fetch(nodes, cache.levels(tuned_to))
        self.trust[rows] = (noise / tuned_to) ** 2
        for mine, theirs in zip(self.entered, stored, strict=True):
            mine[rows] = theirs[slots]
        self.centres[rows] = self.spectra.grid.parameters[nodes]

    def prior(self, rows: Array) -> Array:
        """Return the (k, d, d) precision that the environments put on the grid's parameters."""
        steps = self.entered.steps[rows]
        return self.entered.precision[rows] / (steps[:, :, None] * steps[:, None])

    def _source(self, arm: Arm, rows: Array, amounts: Array) -> Array:
        i = self.spectra.arms.index(arm)
        first, last = self.models.edges[i : i + 2]
        coefficients = np.ascontiguousarray(self.entered.rows[rows, :, first:last])
        amounts[:, : self.centres.shape[1]] -= self.centres[rows]
        _add_to_nodes(amounts, coefficients)
        return coefficients

    def linearise(self, rows: Array, parameters: Array) -> Array:
        design, d = self.spectra.linearise(rows, parameters), self.centres.shape[1]
        root = np.linalg.cholesky(self.prior(rows))
        priors = np.zeros((*design.shape[:2], d), design.dtype)
        priors[:, :d] = root
        priors[:, -1] = np.sum(root * (self.centres[rows] - parameters[:, :d])[:, :, None], axis=1)
        design *= np.sqrt(self.trust[rows, None, None])
        return np.concatenate([design, priors], axis=2)

    def normal_equations(self, rows: Array, parameters: Array) -> Array:
        systems, d = self.spectra.normal_equations(rows, parameters), self.centres.shape[1]
        prior, back = self.prior(rows), self.centres[rows] - parameters[:, :d]
        pull = np.sum(prior * back[:, None], axis=2)
        systems *= self.trust[rows, None, None]
        systems[:, :d, :d] += prior
        systems[:, -1, :d] += pull
        systems[:, :d, -1] += pull
        systems[:, -1, -1] += np.sum(pull * back, axis=1)
        return systems


@kernel
def _add_to_nodes(amounts: Array, coefficients: Array) -> None:
    for i in range(len(amounts)):
        for r in range(amounts.shape[1]):
            for k in range(coefficients.shape[2]):
                coefficients[i, 0, k] += np.float32(amounts[i, r]) * coefficients[i, 1 + r, k]
