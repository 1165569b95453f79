"""Add what an emulator and an instrument know of their own errors to those of a fit."""

import numpy as np

from fauve.fitting.spectra.estimate import Estimate
from fauve.kernels.jit import Array
from fauve.models.spectrum.problem import Problem
from fauve.models.spectrum.terms.operators import VARIANCE_PER_SQUARE
from fauve.result import Flag, Misfit
from fauve.spectra.wavelengths import SPEED_OF_LIGHT


def with_floor(
    problem: Problem, estimate: Estimate, noise: Array
) -> tuple[Array, Array | int, Array | int, dict[str, Array]]:
    """Return the whole (n, r, r) covariance, of which `noise` is part, and more.

    That is (n,) bits of `Flag`, (n,) bits of `Misfit`, and columns.
    """
    arms, labels, constraints = problem.arms, problem.labels, problem.constraints
    foreign = any(arm.prepared.is_foreign for arm in arms)
    amplitudes = estimate.parameters[:, problem.table.columns(arms[0].prepared.amplitudes)]
    own = problem.emulator.own_error(estimate.parameters[:, labels], amplitudes, foreign)
    covariance = noise + estimate.covariance.systematic
    _doubt_zero_point(problem, covariance)
    if foreign or problem.settings.doubts_width:
        _doubt_width(problem, covariance)
    if own is None:
        return covariance, 0, 0, {}

    # The floor is a shift of what the data say. A prior or a fixed value holds part of it back.
    fitted = np.nan_to_num(estimate.covariance.total[:, :, labels], posinf=0)
    response = (
        np.eye(problem.n_reported)[:, labels] - fitted * constraints.precision[:, None, labels]
    )
    response *= ~constraints.fixed[:, : problem.n_reported, None]
    floor = np.einsum("nij,nlj->nil", np.einsum("nik,nkj->nij", response, own.floor), response)

    ripple = np.mean([arm.noise.ripples.sizes for arm in arms], axis=0, dtype=float)
    rippled = ripple > max(arm.noise.ripples.largest for arm in arms)
    tests = int(Misfit.RIPPLES) * rippled + int(Misfit.STRANGENESS) * own.strange
    share = np.mean([arm.noise.share for arm in arms], axis=0)
    errors = np.sqrt(np.abs(np.diagonal(noise, axis1=1, axis2=2)) * share[:, None])
    names = enumerate(problem.table.names)
    columns = {
        f"{n}_noise_error": errors[:, j] for j, n in names if j < labels.stop or n.endswith("_fe")
    }
    return (
        covariance + floor,
        int(Flag.OUTSIDE_CALIBRATION) * own.outside,
        tests,
        columns | own.columns | {"ripple": ripple},
    )


def _doubt_zero_point(problem: Problem, covariance: Array) -> None:
    """Add to each velocity's variance that of the instrument's zero point."""
    error = min(arm.prepared.setup.instrument.velocity_error for arm in problem.arms)
    for j in problem.velocities:
        covariance[:, j, j] += error**2 * ~problem.constraints.fixed[:, j]


def _doubt_width(problem: Problem, covariance: Array) -> None:
    """Add to each broadening's variance what an error in the stated resolution would put there."""
    prepared = min((arm.prepared for arm in problem.arms), key=lambda arm: arm.width.mean())
    error = (
        2 * prepared.setup.instrument.width_error * (prepared.width.mean() * SPEED_OF_LIGHT) ** 2
    )
    for broadening in problem.settings.broadenings:
        (j,), square = (
            problem.table.columns([broadening]),
            error / VARIANCE_PER_SQUARE[broadening.name],
        )
        covariance[:, j, j] += square**2 * ~problem.constraints.fixed[:, j]
