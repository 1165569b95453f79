"""One spectrum's least-squares problem, opened up to see what a fit depends on."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fauve.errors import FauveError
from fauve.fitting.spectra.fitter import Fitter
from fauve.fitting.spectra.knowledge import Knowledge
from fauve.fitting.spectra.maximum import MaximumLikelihood
from fauve.fitting.spectra.parameters import from_model, limits_of, model_constraints, to_model
from fauve.kernels.jit import Array
from fauve.likelihood.covariance import error_matrix
from fauve.likelihood.engine import minimise
from fauve.likelihood.model import Constraints
from fauve.models.spectrum.completion import complete
from fauve.models.spectrum.instrument import Instruments
from fauve.models.spectrum.model import SpectrumModel
from fauve.models.spectrum.setup import group
from fauve.spectra import Spectra

_ONLY_ROW = np.zeros(1, np.int64)


@dataclass(frozen=True, eq=False)
class Problem:
    """A spectrum at its maximum likelihood, with the weights of its pixels settled.

    Attributes:
        parameters: (1, m) the model's own, with the continuum and any nuisance amplitudes.
    """

    model: SpectrumModel
    constraints: Constraints
    parameters: Array

    @staticmethod
    def of(fitter: Fitter, star: Spectra) -> Problem:
        """Fit one spectrum, with the model and the constraints of `fitter`."""
        grid, options, n_arms = fitter.grid, fitter.options, len(star.arms)
        star, limits = complete(star, grid), limits_of(grid, options, n_arms)
        ((_, windows),) = group(star, grid, options)
        if not windows:
            raise FauveError("these wavelengths miss the grid's; choose another grid")
        known = Knowledge(*(fitter.settings[s] for s in ("fixed", "bounds", "priors", "per_star")))
        model = Instruments(grid, options).model(star, windows)
        given, _ = known.constraints(star, fitter.names(n_arms), limits)
        constraints = model_constraints(model, given, limits)
        return Problem(model, constraints, MaximumLikelihood()(model, constraints).parameters)

    def influence(self) -> tuple[Array, Array]:
        """Return the wavelengths in use, and (r, pixels) how far a sigma in each moves the fit."""
        model, constraints = self.model, self.constraints
        curvature = model.normal_equations(_ONLY_ROW, self.parameters)[:, :-1, :-1]
        inverse = error_matrix(curvature, constraints.precision, constraints.fixed)[0]
        inverse = np.nan_to_num(inverse[: model.n_reported], posinf=0)
        jacobian = model.linearise(_ONLY_ROW, self.parameters)[0, :-1]
        used = np.concatenate([arm.pixels.root_weight[0] > 0 for arm in model.arms])
        wavelength = np.concatenate(
            [arm.pixels.abscissa[0] + arm.prepared.middle for arm in model.arms]
        )
        return wavelength[used], inverse @ jacobian[:, used]

    def limits(self) -> Array:
        """Return the (2, r) lowest and highest values that the reported parameters may take."""
        ends = np.vstack([self.constraints.lower, self.constraints.upper])
        return ends if "scale" in self.model.options.names(1) else from_model(self.model, ends)

    def profile(self, columns: list[int], points: Array) -> Array:
        """Return the least chi-square with some reported parameters held at each of n points."""
        rows = _ONLY_ROW.repeat(len(points))
        start, constraints = self.parameters[rows], self.constraints.select(rows)
        held = np.zeros_like(start)
        held[:, columns] = points
        held = to_model(self.model, held)[:, columns]
        for array in (start, constraints.lower, constraints.upper):
            array[:, columns] = held
        return minimise(self.model, start, constraints, rows=rows).chi2
