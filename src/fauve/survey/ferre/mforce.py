"""FERRE's `MFORCE`, which adds to each model what gives it the mean or the median of the data."""

from dataclasses import replace

import numpy as np

from fauve.fitting.functions.procedure import Procedure
from fauve.fitting.spectra.fitter import Fitter
from fauve.formats.ferre.inputs import Batch, mean_flux
from fauve.kernels.jit import Array
from fauve.likelihood.constraints import constrain
from fauve.likelihood.model import Constraints
from fauve.models.data import Data, DataModel
from fauve.result import Flag, Result

# Derivatives are differences over this share of an axis, which models in float32 can resolve.
_STEP = 1e-3

# A model's median passes from pixel to pixel as its parameters change. Each change is a crease in
# chi-square, and some stars have a lower minimum beyond one, ten errors away. Of 1,048 simulated
# stars, one start missed it in 13, eight in 1, and this many in none.
_MEDIAN_STARTS = 16


class _Levelled(DataModel):
    """A grid's models, each raised or lowered to the level of its spectrum."""

    def __init__(self, fitter: Fitter, batch: Batch, limits: Constraints, median: bool) -> None:
        spectra = batch.spectra
        data = Data.gather(spectra.flux, spectra.error, mask=spectra.mask)
        self._weights = np.where(np.isfinite(data.values), data.weights(), 0)
        super().__init__(data, np.count_nonzero(self._weights, axis=1))
        self._fitter, self._spectra, self._limits, self._median = fitter, spectra, limits, median
        self._present = batch.present
        self.data_level = self._level(spectra.flux, batch.present)

    def _level(self, flux: Array, present: Array) -> Array:
        average = np.ma.median if self._median else np.ma.mean
        return average(np.ma.array(flux, mask=~present), axis=1, keepdims=True).filled(0)

    def predict(self, rows: Array, parameters: Array) -> Array:
        models = self._fitter.predict(parameters, like=self._spectra[rows]).astype(float)
        level = self._level(models, self._present[rows] & np.isfinite(models))
        return models - level + self.data_level[rows]

    def linearise(self, rows: Array, parameters: Array) -> Array:
        models, (low, high) = self.predict(rows, parameters), self._fitter.grid.bounds
        design = np.zeros((len(rows), len(low) + 1, models.shape[1]))
        for j in np.flatnonzero(~self._limits.fixed.all(axis=0)):
            inwards = np.where(parameters[:, j, None] < (low[j] + high[j]) / 2, 1, -1)
            step = _STEP * (high[j] - low[j]) * inwards
            moved = parameters + step * (np.arange(len(low)) == j)
            design[:, j] = (self.predict(rows, moved) - models) / step
        design[:, -1] = self.data.values[rows] - models
        return np.nan_to_num(design, copy=False) * self._weights[rows, None]


def fit_levelled(fitter: Fitter, batch: Batch, fixed: dict[str, Array], median: bool) -> Result:
    """Fit with `MFORCE`, starting from a search of the whole grid with a free factor instead."""
    grid, spectra = fitter.grid, batch.spectra
    limits = constrain(grid.names, len(spectra), fixed=fixed)
    limits = limits._replace(
        lower=np.maximum(limits.lower, grid.bounds[0]),
        upper=np.minimum(limits.upper, grid.bounds[1]),
    )
    model = _Levelled(fitter, batch, limits, median)
    if not grid.is_absolute:
        spectra = replace(spectra, flux=spectra.flux - model.data_level + mean_flux(grid))
    first = fitter.replace(continuum=0, fixed=fixed, keep_model=False).fit(spectra)
    start = np.nan_to_num(first.values[:, : len(grid.names)])
    result = Procedure(starts=_MEDIAN_STARTS if median else 1, keep_model=True).run(
        model, start, limits, grid.names
    )
    fitted = np.isfinite(result.chi2)
    result.flags[fitted] |= Flag.IN_HOLE * grid.layout.in_hole(result.values[fitted])
    result.flags[:] |= first.flags & Flag.TOO_FEW_PIXELS
    poor = result.flagged(Flag.POOR_FIT)
    result.covariance[poor] *= (result.chi2[poor] / result.dof[poor])[:, None, None]
    return replace(result, source=first.source, units=first.units, meta=first.meta)
