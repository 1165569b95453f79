"""Add what an emulator knows of its own errors to those of a fit."""

import numpy as np

from fauve.fitting.spectra.estimate import Estimate
from fauve.kernels.jit import Array
from fauve.models.spectrum.problem import Problem
from fauve.result import Flag
from fauve.spectra.wavelengths import SPEED_OF_LIGHT

# The variance that each broadening adds to a line, for a unit of its square.
_VARIANCE_PER_SQUARE = {"vsini": 0.225, "broadening": 1.0}


def with_floor(
    problem: Problem, estimate: Estimate, noise: Array
) -> tuple[Array, Array | int, dict[str, Array]]:
    """Return the whole (n, r, r) covariance, of which `noise` is part, with flags and columns."""
    arms, labels, constraints = problem.arms, problem.labels, problem.constraints
    foreign = any(arm.prepared.is_foreign for arm in arms)
    amplitudes = estimate.parameters[:, problem.table.columns(arms[0].prepared.amplitudes)]
    own = problem.emulator.own_error(estimate.parameters[:, labels], amplitudes, foreign)
    if own is None:
        return noise + estimate.systematic, 0, {}

    # The floor is a shift of what the data say. A prior or a fixed value holds part of it back.
    fitted = np.nan_to_num((estimate.noise + estimate.systematic)[:, :, labels], posinf=0)
    response = (
        np.eye(problem.n_reported)[:, labels] - fitted * constraints.precision[:, None, labels]
    )
    response *= ~constraints.fixed[:, : problem.n_reported, None]
    floor = np.einsum("nij,nlj->nil", np.einsum("nik,nkj->nij", response, own.floor), response)
    width = max(arm.prepared.width.mean() for arm in arms) * SPEED_OF_LIGHT
    for j in problem.table.squared:
        error = 2 * arms[0].prepared.setup.instrument.width_error * width**2
        error /= _VARIANCE_PER_SQUARE.get(problem.table.names[j], np.inf)
        floor[:, j, j] += foreign * error**2 * ~constraints.fixed[:, j]

    ripple = np.mean([arm.noise.ripples.sizes for arm in arms], axis=0, dtype=float)
    own.flags[ripple > max(arm.noise.ripples.largest for arm in arms)] |= Flag.POOR_FIT
    share = np.mean([arm.noise.share for arm in arms], axis=0)
    errors = np.sqrt(np.abs(np.diagonal(noise, axis1=1, axis2=2)) * share[:, None])
    columns = {f"{name}_noise_error": errors[:, j] for j, name in enumerate(problem.grid.names)}
    return (
        noise + estimate.systematic + floor,
        own.flags,
        columns | own.columns | {"ripple": ripple},
    )
