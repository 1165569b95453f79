"""Fit one block of spectra, from sorting them by instrument to their rows of the result."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fauve.fitting.best_fit import best_fit
from fauve.fitting.calibrated import model_error
from fauve.fitting.diagnosis import diagnose
from fauve.fitting.estimate import Method
from fauve.fitting.parameters import (
    covariance_from_model,
    from_model,
    limits_of,
    model_constraints,
    to_model,
)
from fauve.jit import Array
from fauve.likelihood.model import Constraints
from fauve.likelihood.profile import profile_intervals
from fauve.models.spectrum.instrument import Instruments
from fauve.models.spectrum.model import SpectrumModel
from fauve.models.spectrum.setup import Window, group
from fauve.result import Flag, Result
from fauve.spectra import Spectra


@dataclass(frozen=True)
class BlockFitter:
    """What a `Fitter` does to each block, on one thread."""

    instruments: Instruments
    method: Method
    profile: bool
    keep_model: bool

    def __call__(self, spectra: Spectra, given: Constraints) -> list[tuple[Array, Result]]:
        """Fit spectra that `complete` has passed, under constraints on the reported parameters.

        Returns each instrument's rows with their results. Rows that miss the grid are in none.
        """
        parts = []
        for rows, windows in group(spectra, self.instruments.grid, self.instruments.options):
            if windows:
                some = slice(None) if len(rows) == len(spectra) else rows
                parts.append((rows, self._fit_group(spectra[some], windows, given.select(some))))
        return parts

    def _fit_group(self, spectra: Spectra, windows: Sequence[Window], given: Constraints) -> Result:
        model = self.instruments.model(spectra, windows)
        names = (*model.grid.names, *model.options.names(model.n_arms))
        limits = limits_of(model.grid, model.options, model.n_arms)
        constraints = model_constraints(model, given, limits)
        estimate = self.method(model, constraints)
        # A star that was held outside the grid is fitted on its edge.
        estimate.flags[((given.lower > limits[1]) | (given.upper < limits[0])).any(axis=1)] |= (
            Flag.AT_EDGE
        )
        verdict = diagnose(model, estimate, constraints, to_model(model, limits))

        parameters, pixels = estimate.parameters, [arm.pixels for arm in model.arms]
        noise = estimate.noise * verdict.widening[:, None, None]
        covariance, flags = noise + estimate.systematic, verdict.flags
        count = np.maximum(sum(arm.count for arm in pixels), 1)
        columns = {"snr": sum(np.nan_to_num(arm.snr) * arm.count for arm in pixels) / count}
        if model.options.robust:
            columns["n_rejected"] = estimate.n_rejected.astype(np.int32)
        if model.grid.calibration is not None:
            added = model_error(model, estimate, constraints)
            covariance += added.covariance
            flags = np.where(verdict.failed, flags, flags | added.flags).astype(np.int32)
            variance = np.abs(np.diagonal(noise, axis1=1, axis2=2)) * added.noise_share[:, None]
            found = {
                f"{name}_noise_error": np.sqrt(variance[:, j])
                for j, name in enumerate(model.grid.names)
            }
            columns |= {
                name: _blanked(c, verdict.failed) for name, c in (found | added.columns).items()
            }
        if self.profile:
            errors = np.sqrt(np.diagonal(covariance, axis1=1, axis2=2))
            ends = profile_intervals(
                model, parameters, constraints, _blanked(errors, verdict.failed)
            )
            columns |= _interval_columns(model, names, parameters, ends, verdict.failed)
        arrays = {name: from_model(model, array) for name, array in estimate.arrays.items()}
        if self.keep_model:
            fitted = best_fit(model, parameters, spectra, windows)
            arrays |= {name: _blanked(array, verdict.failed) for name, array in fitted.items()}
        return Result(
            names,
            _blanked(from_model(model, parameters), verdict.failed),
            _blanked(covariance_from_model(model, parameters, covariance), verdict.failed),
            verdict.chi2,
            verdict.dof,
            flags,
            columns=columns | estimate.columns,
            arrays=arrays,
        )


def _blanked(array: Array, failed: Array) -> Array:
    array[failed] = np.nan
    return array


def _interval_columns(
    model: SpectrumModel, names: Sequence[str], parameters: Array, ends: Array, failed: Array
) -> dict[str, Array]:
    columns = {}
    for j, name in enumerate(names):
        for side, end in zip(("lower", "upper"), ends, strict=True):
            moved = parameters.copy()
            moved[:, j] = end[:, j]
            columns[f"{name}_{side}"] = _blanked(from_model(model, moved)[:, j], failed)
    return columns
