"""One spectrum's least-squares problem, opened up to see what a fit depends on."""

import numpy as np

from fauve.fitting.spectra.elements import ElementFit
from fauve.fitting.spectra.fitter import Fitter
from fauve.fitting.spectra.maximum import maximum_likelihood
from fauve.fitting.spectra.settings import Settings
from fauve.kernels.jit import Array
from fauve.likelihood.covariance import error_matrix
from fauve.likelihood.engine import minimise
from fauve.projection.guess import refine_seeds
from fauve.spectra import Spectra

_ONLY_ROW = np.zeros(1, np.int64)


class Solved:
    """One spectrum at its maximum likelihood, with the weights of its pixels settled."""

    def __init__(self, fitter: Fitter, star: Spectra) -> None:
        self.problem = fitter.problem(star)
        found = maximum_likelihood(self.problem, refine_seeds, Settings())
        self._places = np.arange(self.problem.n_reported)
        if fitter.elements:
            fit = ElementFit(
                self.problem, found, Settings(), fitter.elements, fitter.constraints(star)
            )
            self.problem, found, self._places = fit.problem, fit.estimate, fit.places
        self.parameters = found.parameters

    def influence(self) -> tuple[Array, Array]:
        """Return the wavelengths in use, and (r, pixels) how far a sigma in each moves the fit."""
        problem, constraints = self.problem, self.problem.constraints
        curvature = problem.normal_equations(_ONLY_ROW, self.parameters)[:, :-1, :-1]
        inverse = error_matrix(curvature, constraints.precision, constraints.fixed)[0]
        inverse = np.nan_to_num(inverse[self._places], posinf=0) * (self._places >= 0)[:, None]
        jacobian = problem.linearise(_ONLY_ROW, self.parameters)[0, :-1]
        used = np.concatenate([arm.noise.weight[0] > 0 for arm in problem.arms])
        wavelength = np.concatenate(
            [arm.pixels.abscissa[0] + arm.prepared.middle for arm in problem.arms]
        )
        return wavelength[used], inverse @ jacobian[:, used]

    def limits(self) -> Array:
        """Return the (2, r) lowest and highest values that the reported parameters may take."""
        return self.problem.table.to_reported(np.vstack(self.problem.constraints[:2]))[
            :, self._places
        ]

    def profile(self, columns: list[int], points: Array) -> Array:
        """Return the least chi-square with some reported parameters held at each of n points."""
        rows, columns = _ONLY_ROW.repeat(len(points)), self._places[columns].tolist()
        start, constraints = self.parameters[rows], self.problem.constraints.select(rows)
        held = np.zeros_like(start)
        held[:, columns] = points
        held = self.problem.table.to_fitted(held)[:, columns]
        for array in (start, constraints.lower, constraints.upper):
            array[:, columns] = held
        return minimise(self.problem, start, constraints, rows=rows).chi2
