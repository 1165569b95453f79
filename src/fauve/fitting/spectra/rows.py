"""Turn a method's estimate into the rows of a result."""

import numpy as np

from fauve.fitting.spectra.best_fit import best_fit
from fauve.fitting.spectra.companion import LEAST_FALL, companion_fall
from fauve.fitting.spectra.diagnosis import diagnose, narrowing
from fauve.fitting.spectra.estimate import Estimate
from fauve.fitting.spectra.floor import with_floor
from fauve.fitting.spectra.indices import index_columns
from fauve.fitting.spectra.misfits import senseless
from fauve.fitting.spectra.settings import Settings
from fauve.kernels.jit import Array
from fauve.likelihood.profile import profile_intervals
from fauve.likelihood.sampling import reshape_chains
from fauve.models.spectrum.problem import Problem
from fauve.result import Flag, Result


def rows_of(problem: Problem, estimate: Estimate, settings: Settings) -> Result:
    """Judge a problem's fits, and give them their final errors, columns and arrays."""
    verdict, parameters, constraints = (
        diagnose(problem, estimate),
        estimate.parameters,
        problem.constraints,
    )
    noise, failed = estimate.covariance.noise * verdict.widening[:, None, None], verdict.failed
    covariance, flags, tests, columns = with_floor(problem, estimate, noise)
    variances = (np.diagonal(c, axis1=1, axis2=2) for c in (estimate.covariance.total, covariance))
    tests = (
        verdict.tests | tests | senseless(problem, parameters[:, : problem.n_reported], *variances)
    )
    flags = flags | int(Flag.POOR_FIT) * (tests > 0)
    if problem.arms[0].star.has_indices:
        indices, glowing = index_columns(problem, estimate, verdict.widening)
        flags, columns = flags | int(Flag.EMISSION) * glowing, columns | indices
    if settings.doubts_width and problem.arms[0].prepared.is_stellar and not settings.binary:
        columns["companion"] = companion_fall(problem, parameters)
        flags |= int(Flag.BINARY) * (columns["companion"] > LEAST_FALL)
    flags = np.where(failed, verdict.flags, verdict.flags | flags).astype(np.int32)
    if settings.profile:
        columns |= _intervals(problem, parameters, covariance, failed)
    arrays = _paths_and_chains(problem, estimate, covariance, failed)
    if settings.keep_model:
        arrays |= best_fit(problem, parameters)
    factor = narrowing(covariance, *(a[:, problem.labels] for a in (parameters, *constraints[:2])))
    covariance = covariance * factor[:, :, None] * factor[:, None, :]
    for j, name in enumerate(problem.table.names):
        if f"{name}_noise_error" in columns:
            columns[f"{name}_noise_error"] *= factor[:, j]
    values, covariance = (
        problem.to_reported(parameters),
        problem.reported_covariance(parameters, covariance),
    )
    for array in (values, covariance, *columns.values(), *arrays.values()):
        array[failed] = np.nan
    measured = values, covariance, verdict.chi2, verdict.dof, flags
    columns = _counts(problem) | columns | estimate.columns
    columns["poor_fit"] = np.where(failed, 0, tests).astype(np.int32)
    # A user's parameter keeps its name, even if a diagnostic has it too.
    columns = {name: column for name, column in columns.items() if name not in problem.table.names}
    return Result(problem.table.names, *measured, columns=columns, arrays=arrays)


def _counts(problem: Problem) -> dict[str, Array]:
    arms = [arm.noise for arm in problem.arms]
    count = np.maximum(sum(arm.n_used for arm in arms), 1)
    columns = {"snr": sum(np.nan_to_num(arm.snr) * arm.n_used for arm in arms) / count}
    if problem.settings.robust:
        columns["n_rejected"] = np.sum([a.n_rejected + a.n_spikes for a in arms], 0, np.int32)
    return columns


def _paths_and_chains(
    problem: Problem, estimate: Estimate, covariance: Array, failed: Array
) -> dict[str, Array]:
    """Return the method's arrays in reported values, with chains as wide as the final errors."""
    if estimate.sampled is not None:
        r, rows, chain = problem.n_reported, ~failed, estimate.arrays["chain"]
        centres, sampled = estimate.parameters[rows, :r], estimate.sampled[rows, :r, :r]
        chain[rows] = reshape_chains(chain[rows], centres, sampled, covariance[rows])
        chain.clip(*(bound[:, None, :r] for bound in problem.constraints[:2]), out=chain)
    return {name: problem.to_reported(array) for name, array in estimate.arrays.items()}


def _intervals(
    problem: Problem, parameters: Array, covariance: Array, failed: Array
) -> dict[str, Array]:
    errors = np.where(failed[:, None], np.nan, np.diagonal(covariance, axis1=1, axis2=2)) ** 0.5
    ends, columns = profile_intervals(problem, parameters, problem.constraints, errors), {}
    for j, name in enumerate(problem.table.names):
        for side, end in zip(("lower", "upper"), ends, strict=True):
            moved = parameters.copy()
            moved[:, j] = end[:, j]
            columns[f"{name}_{side}"] = problem.to_reported(moved)[:, j]
    return columns
