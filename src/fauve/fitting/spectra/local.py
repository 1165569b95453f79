"""Walk through MATISSE's environments by fits to the pixels, and give the errors of the last."""

import numpy as np

from fauve.fitting.spectra.estimate import Covariance
from fauve.fitting.spectra.projected import ONE_STEP
from fauve.fitting.spectra.propagation import propagate
from fauve.kernels.jit import Array
from fauve.likelihood.covariance import error_matrix
from fauve.likelihood.engine import minimise
from fauve.likelihood.model import Constraints, Solution, Stopping
from fauve.models.spectrum.problem import Problem
from fauve.projection.environment import stalling, stretching
from fauve.projection.local import LocalModel
from fauve.projection.matisse import Matisse
from fauve.projection.walk import settle

# A fit in one environment is nearly linear, so a step that promises this little all but ends it.
_NEARLY_LINEAR = Stopping(tolerance=10.0, most_evaluations=20)


class LocalFits:
    """The latest fit of each row of a block.

    Args:
        noise: (n,) typical of each row, at its present weights.
        settled: (n,) is kept up to date with whether each row's walk has settled.
    """

    def __init__(self, problem: Problem, settings: Matisse, noise: Array, settled: Array) -> None:
        self.problem, self.local, self.settled = problem, LocalModel(problem, settings), settled
        self._noise, self._snr = noise, problem.arms[0].noise.snr.copy()
        self.constraints = self.local.spectra.constraints
        n, size = self.constraints.lower.shape
        self.fits = Solution(
            np.zeros((n, size)), np.zeros(n), np.zeros((n, size, size)), settled.copy(), np.zeros(n)
        )

    def update(self, rows: Array, parameters: Array) -> None:
        """Walk some rows on from their (n, m) parameters, and change those in place."""
        problem, fits = self.problem, self.fits
        stopping = ONE_STEP if problem.size == problem.labels.stop else _NEARLY_LINEAR
        fits.parameters[rows, : problem.size] = parameters[rows]
        self.constraints.precision[rows, : problem.size] = problem.constraints.precision[rows]
        # Errors that were not given are rescaled as they are measured.
        snr = problem.arms[0].noise.snr
        noise = self._noise * np.divide(self._snr, snr, np.ones(len(snr)), where=snr != 0)

        def project(active: Array, nodes: Array) -> Array:
            some = rows[active]
            self.local.enter(some, nodes, noise[some])
            start, constraints = fits.parameters[some], self.constraints.select(some)
            start[:, problem.size :] = 0
            fits.update(
                some, minimise(self.local, start, constraints, rows=some, stopping=stopping)
            )
            return self._stretched(some, constraints)

        walk = settle(problem.grid.layout, parameters[rows, problem.labels], project)
        parameters[rows] = fits.parameters[rows, : problem.size]
        parameters[rows, problem.labels] = walk.points
        self.settled[rows] = walk.settled & fits.converged[rows]

    def _stretched(self, rows: Array, constraints: Constraints) -> Array:
        """Return the fitted (k, d) parameters, moved out from their nodes as stored vectors are."""
        found, labels, entered = self.fits.select(rows), self.problem.labels, self.local.entered
        held = constraints.fixed | constraints.at_bound(found.parameters)
        inverse = error_matrix(found.curvature, constraints.precision, held, labels.stop)
        errors = np.nan_to_num(inverse[:, :, labels], posinf=0)
        stretch = stretching(errors, entered.precision[rows], entered.steps[rows])
        points, centres = found.parameters[:, labels], self.local.centres[rows]
        moved = centres + np.sum(stretch * (points - centres)[:, None], axis=2)
        moved = moved.clip(constraints.lower[:, labels], constraints.upper[:, labels])
        return np.where(held[:, labels], points, moved)

    def errors(self) -> Covariance:
        """Return the covariance of the rows that were fitted."""
        local, constraints, d = self.local, self.constraints, self.problem.labels.stop
        noise, systematic, indices, _ = propagate(local.spectra, self.fits)
        inverse = error_matrix(self.fits.curvature, constraints.precision, constraints.fixed, d)
        inverse = np.nan_to_num(inverse[:, :, : self.problem.n_reported], posinf=0)
        shrinkage = inverse.mT @ local.prior(np.arange(len(inverse))) @ inverse
        # `propagate` takes the environment's prior for data, unless it sums over the pixels.
        summed = sum(arm.noise.correlated for arm in self.problem.arms)
        trust = local.trust[:, None, None]
        noise = np.where(np.reshape(summed, (-1, 1, 1)), noise * trust, noise - shrinkage)
        noise, systematic = noise * trust, systematic + shrinkage + noise * (1 - trust)
        span = np.ptp(self.problem.grid.bounds, axis=0)
        entered = local.entered
        systematic[:, :d, :d] += stalling(inverse[:, :, :d], entered.precision, entered.steps, span)
        return Covariance(noise, systematic, indices)
