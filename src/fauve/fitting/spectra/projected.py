"""Complete an estimate that a projection made: its velocity, continuum, outliers and errors."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fauve.fitting.spectra.estimate import MOST_REVIEWS, Estimate, begin, best_of_each, needs_review
from fauve.fitting.spectra.propagation import propagate
from fauve.kernels.jit import Array
from fauve.likelihood.engine import minimise
from fauve.likelihood.model import Constraints, Model, Stopping
from fauve.models.spectrum.model import SpectrumModel
from fauve.models.spectrum.weights import review
from fauve.projection.estimators import Settings, estimate

ONE_STEP = Stopping(tolerance=1e30, most_evaluations=1)
"""Take one Gauss-Newton step, which solves a linear problem."""


@dataclass(frozen=True)
class Projected:
    """Kernel regression, or the nearest model, for a block of spectra."""

    settings: Settings

    def __call__(self, model: SpectrumModel, constraints: Constraints) -> Estimate:
        rows, starts = begin(model, constraints)
        starts[:, model.leading] = estimate(self.settings, model, rows, starts)
        model.fit_continuum(rows, starts)
        if len(rows) > model.n_rows:
            starts = starts[best_of_each(rows, model.misfit(rows, starts), model.n_rows)]
        n_rejected = np.zeros(model.n_rows, np.int64)
        rows = np.flatnonzero(needs_polish(model))
        n_rejected[rows] = polish(
            model, rows, starts, constraints, repeater(self.settings, model, constraints)
        )
        noise, systematic, chi2 = errors_of_any(model, starts, constraints)
        return Estimate(starts, noise, systematic, chi2, np.zeros(model.n_rows, int), n_rejected)


Update = Callable[[Array, Array], None]
"""Given some rows and all the (n, m) parameters, estimates those rows' grid parameters afresh."""


def repeater(settings: Settings, model: SpectrumModel, constraints: Constraints) -> Update:
    """Return the update that projects again, at a better velocity and with the latest weights."""

    def update(rows: Array, parameters: Array) -> None:
        if model.options.velocities:
            fit_the_rest(model, rows, parameters, constraints)
        parameters[rows, model.leading] = estimate(settings, model, rows, parameters[rows])

    return update


def needs_polish(model: SpectrumModel) -> Array:
    """Tell which rows have unknowns besides the grid's parameters, or weights to be settled."""
    return needs_review(model) | (model.size > model.leading.stop)


def polish(
    model: SpectrumModel, rows: Array, parameters: Array, constraints: Constraints, update: Update
) -> Array:
    """Estimate, fit the rest and review the weights in turn. Return the rejected counts."""
    n_rejected, active = np.zeros(model.n_rows, np.int64), rows
    unsettled = needs_review(model)
    for turn in range(MOST_REVIEWS + 1):
        if not len(active):
            break
        update(active, parameters)
        fit_the_rest(model, active, parameters, constraints)
        active = active[unsettled[active] & (turn < MOST_REVIEWS)]
        if len(active):
            changed, n_rejected[active] = review(model, active, parameters[active])
            active = active[changed]
    return n_rejected[rows]


def fit_the_rest(
    model: SpectrumModel, rows: Array, parameters: Array, constraints: Constraints
) -> None:
    """Fit all but the grid's parameters for some rows, in place."""
    if model.size > model.leading.stop:
        held = constraints.select(rows)
        held.lower[:, model.leading] = held.upper[:, model.leading] = parameters[
            rows, model.leading
        ]
        parameters[rows] = minimise(model, parameters[rows], held, rows=rows).parameters


def errors_of_any(
    model: SpectrumModel, parameters: Array, constraints: Constraints
) -> tuple[Array, Array, Array]:
    """Return the `noise`, `systematic` and `chi2` of an `Estimate`, however it was made.

    Given the data, the truth scatters about the likelihood's peak. So any other estimate is off by
    that scatter, plus its own distance from the peak, which one Gauss-Newton step measures.
    """
    here = _Linearised(model.normal_equations(np.arange(model.n_rows), parameters))
    peak = minimise(here, parameters, constraints, stopping=ONE_STEP)
    noise, systematic = propagate(model, peak, constraints)
    move = (peak.parameters - parameters)[:, : model.n_reported]
    chi2 = here.systems[:, -1, -1] + np.sum(parameters[:, model.nuisance] ** 2, axis=1)
    return noise, systematic + move[:, :, None] * move[:, None], chi2


class _Linearised(Model):
    """Normal equations that are already known, for a search of one step."""

    def __init__(self, systems: Array) -> None:
        self.systems = systems

    def linearise(self, rows: Array, parameters: Array) -> Array:
        values, axes = np.linalg.eigh(self.systems[rows])
        return axes * np.sqrt(np.maximum(values, 0))[:, None]

    def normal_equations(self, rows: Array, parameters: Array) -> Array:
        return self.systems[rows]
