"""Fit one block of spectra, from sorting them by instrument to their rows of the result."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fauve.fitting.spectra.best_fit import best_fit
from fauve.fitting.spectra.calibrated import model_error
from fauve.fitting.spectra.diagnosis import Diagnosis, diagnose, narrowing
from fauve.fitting.spectra.estimate import Estimate, Method
from fauve.fitting.spectra.parameters import (
    covariance_from_model,
    from_model,
    limits_of,
    model_constraints,
    to_model,
)
from fauve.kernels.jit import Array
from fauve.likelihood.model import Constraints
from fauve.likelihood.profile import profile_intervals
from fauve.likelihood.sampling import reshape_chains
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
        held_outside = (given.lower > limits[1]) | (given.upper < limits[0])
        estimate.flags[held_outside.any(axis=1)] |= Flag.AT_EDGE
        verdict = diagnose(model, estimate, constraints, to_model(model, limits))
        parameters, failed = estimate.parameters, verdict.failed
        covariance, flags, columns = _with_model_error(model, estimate, constraints, verdict)

        if self.profile:
            errors = np.sqrt(np.diagonal(covariance, axis1=1, axis2=2))
            ends = profile_intervals(model, parameters, constraints, _blanked(errors, failed))
            columns |= _interval_columns(model, names, parameters, ends)
        arrays = _paths_and_chains(model, estimate, constraints, covariance, failed)
        if self.keep_model:
            arrays |= best_fit(model, parameters, spectra, windows)
        edges = (array[:, model.leading] for array in (parameters, *constraints[:2]))
        factor = narrowing(covariance, *edges)
        covariance = covariance * factor[:, :, None] * factor[:, None, :]
        covariance = covariance_from_model(model, parameters, covariance)
        for j, name in enumerate(model.grid.names if model.grid.calibration else ()):
            columns[f"{name}_noise_error"] *= factor[:, j]
        values = from_model(model, parameters)
        for array in (values, covariance, *columns.values(), *arrays.values()):
            _blanked(array, failed)
        columns = _counts(model, estimate) | columns | estimate.columns
        return Result(
            names,
            values,
            covariance,
            verdict.chi2,
            verdict.dof,
            flags,
            columns=columns,
            arrays=arrays,
        )


def _counts(model: SpectrumModel, estimate: Estimate) -> dict[str, Array]:
    arms = [arm.pixels for arm in model.arms]
    count = np.maximum(sum(arm.count for arm in arms), 1)
    columns = {"snr": sum(np.nan_to_num(arm.snr) * arm.count for arm in arms) / count}
    if model.options.robust:
        columns["n_rejected"] = (estimate.n_rejected + sum(arm.n_spikes for arm in arms)).astype(
            np.int32
        )
    return columns


def _with_model_error(
    model: SpectrumModel, estimate: Estimate, constraints: Constraints, verdict: Diagnosis
) -> tuple[Array, Array, dict[str, Array]]:
    """Return the total covariance, the flags, and the columns that a calibration adds."""
    noise = estimate.noise * verdict.widening[:, None, None]
    if model.grid.calibration is None:
        return noise + estimate.systematic, verdict.flags, {}
    added = model_error(model, estimate, constraints)
    flags = np.where(verdict.failed, verdict.flags, verdict.flags | added.flags).astype(np.int32)
    errors = np.sqrt(np.abs(np.diagonal(noise, axis1=1, axis2=2)) * added.noise_share[:, None])
    columns = {f"{name}_noise_error": errors[:, j] for j, name in enumerate(model.grid.names)}
    return noise + estimate.systematic + added.covariance, flags, columns | added.columns


def _paths_and_chains(
    model: SpectrumModel,
    estimate: Estimate,
    constraints: Constraints,
    covariance: Array,
    failed: Array,
) -> dict[str, Array]:
    """Return the method's arrays in reported values, with chains as wide as the final errors."""
    if estimate.sampled is not None:
        r, rows, chain = model.n_reported, ~failed, estimate.arrays["chain"]
        centres, sampled = estimate.parameters[rows, :r], estimate.sampled[rows, :r, :r]
        chain[rows] = reshape_chains(chain[rows], centres, sampled, covariance[rows])
        chain.clip(constraints.lower[:, None, :r], constraints.upper[:, None, :r], out=chain)
    return {name: from_model(model, array) for name, array in estimate.arrays.items()}


def _blanked(array: Array, failed: Array) -> Array:
    array[failed] = np.nan
    return array


def _interval_columns(
    model: SpectrumModel, names: Sequence[str], parameters: Array, ends: Array
) -> dict[str, Array]:
    columns = {}
    for j, name in enumerate(names):
        for side, end in zip(("lower", "upper"), ends, strict=True):
            moved = parameters.copy()
            moved[:, j] = end[:, j]
            columns[f"{name}_{side}"] = from_model(model, moved)[:, j]
    return columns
