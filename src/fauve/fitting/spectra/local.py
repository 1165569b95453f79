"""Walk through MATISSE's environments by fits to the pixels, and give the errors of the last."""

import numpy as np

from fauve.fitting.spectra.projected import ONE_STEP
from fauve.fitting.spectra.propagation import propagate
from fauve.kernels.jit import Array
from fauve.likelihood.covariance import error_matrix
from fauve.likelihood.engine import minimise
from fauve.likelihood.model import Constraints, Solution, Stopping
from fauve.models.spectrum.model import SpectrumModel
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

    def __init__(
        self,
        model: SpectrumModel,
        constraints: Constraints,
        settings: Matisse,
        noise: Array,
        settled: Array,
    ) -> None:
        self.model, self.local, self.settled = model, LocalModel(model, settings), settled
        self._noise, self._snr = noise, model.arms[0].pixels.snr.copy()
        n, size = model.n_rows, self.local.spectra.size
        self._shapes = slice(model.leading.stop, self.local.spectra.leading.stop)
        self._own = np.delete(np.arange(size), self._shapes)
        self.constraints = Constraints.none(n, size)
        for wider, given in zip(self.constraints, constraints, strict=True):
            wider[:, self._own] = given
        self.constraints.precision[:, self._shapes] = 1
        self.fits = Solution(
            np.zeros((n, size)), np.zeros(n), np.zeros((n, size, size)), settled.copy(), np.zeros(n)
        )

    def update(self, rows: Array, parameters: Array) -> None:
        """Walk some rows on from their (n, m) parameters, and change those in place."""
        model, fits = self.model, self.fits
        stopping = ONE_STEP if model.size == model.leading.stop else _NEARLY_LINEAR
        fits.parameters[rows[:, None], self._own] = parameters[rows]
        # Errors that were not given are rescaled as they are measured.
        snr = model.arms[0].pixels.snr
        noise = self._noise * np.divide(self._snr, snr, np.ones(len(snr)), where=snr != 0)

        def project(active: Array, nodes: Array) -> Array:
            some = rows[active]
            self.local.enter(some, nodes, noise[some])
            start, constraints = fits.parameters[some], self.constraints.select(some)
            start[:, self._shapes] = 0
            fits.update(
                some, minimise(self.local, start, constraints, rows=some, stopping=stopping)
            )
            return self._stretched(some, constraints)

        walk = settle(model.grid.layout, parameters[rows, model.leading], project)
        parameters[rows] = fits.parameters[rows[:, None], self._own]
        parameters[rows, model.leading] = walk.points
        self.settled[rows] = walk.settled & fits.converged[rows]

    def _stretched(self, rows: Array, constraints: Constraints) -> Array:
        """Return the fitted (k, d) parameters, moved out from their nodes as stored vectors are."""
        found, leading, entered = self.fits.select(rows), self.model.leading, self.local.entered
        held = constraints.fixed | constraints.at_bound(found.parameters)
        inverse = error_matrix(found.curvature, constraints.precision, held, leading.stop)
        errors = np.nan_to_num(inverse[:, :, leading], posinf=0)
        stretch = stretching(errors, entered.precision[rows], entered.steps[rows])
        points, centres = found.parameters[:, leading], self.local.centres[rows]
        moved = centres + np.sum(stretch * (points - centres)[:, None], axis=2)
        moved = moved.clip(constraints.lower[:, leading], constraints.upper[:, leading])
        return np.where(held[:, leading], points, moved)

    def errors(self) -> tuple[Array, Array]:
        """Return the `noise` and `systematic` of an `Estimate`, for the rows that were fitted."""
        local, constraints, d = self.local, self.constraints, self.model.leading.stop
        reported = self._own[: self.model.n_reported]
        noise, systematic = (
            matrix[:, reported[:, None], reported]
            for matrix in propagate(local.spectra, self.fits, constraints)
        )
        inverse = error_matrix(self.fits.curvature, constraints.precision, constraints.fixed, d)
        inverse = np.nan_to_num(inverse[:, :, reported], posinf=0)
        shrinkage = inverse.mT @ local.prior(np.arange(len(inverse))) @ inverse
        # `propagate` takes the environment's prior for data, unless it sums over the pixels.
        summed = sum(arm.pixels.lags.any(axis=1) for arm in self.model.arms)
        trust = local.trust[:, None, None]
        noise = np.where(np.reshape(summed, (-1, 1, 1)), noise * trust, noise - shrinkage)
        noise, systematic = noise * trust, systematic + shrinkage + noise * (1 - trust)
        span = np.ptp(self.model.grid.bounds, axis=0)
        entered = local.entered
        systematic[:, :d, :d] += stalling(inverse[:, :, :d], entered.precision, entered.steps, span)
        return noise, systematic
