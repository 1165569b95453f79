"""MATISSE for a block of spectra: by stored projections where they apply, and by fits elsewhere."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fauve.fitting.spectra.estimate import Estimate, begin, best_of_each
from fauve.fitting.spectra.local import LocalFits
from fauve.fitting.spectra.maximum import Guess
from fauve.fitting.spectra.projected import (
    errors_of_any,
    needs_polish,
    polish,
    repeater,
)
from fauve.kernels.jit import Array
from fauve.likelihood.model import Constraints
from fauve.models.spectrum.model import SpectrumModel
from fauve.projection.estimators import nearest_model
from fauve.projection.matisse import Matisse, Projector
from fauve.projection.restored import Likeness, compare
from fauve.projection.space import Observed, Space
from fauve.projection.walk import Walk
from fauve.result import Flag


class Attempts(NamedTuple):
    """Walks of some rows, with their (k, m) parameters and how well those restore the spectra."""

    rows: Array
    parameters: Array
    observed: Observed
    walk: Walk
    likeness: Likeness


@dataclass(frozen=True)
class MatisseMethod:
    """MATISSE, from B0 or from another first guess."""

    settings: Matisse
    guess: Guess | None = None

    def __call__(self, model: SpectrumModel, constraints: Constraints) -> Estimate:
        _, parameters, observed, walk, likeness = self.locate(model, constraints)
        stored, slots = Space.of(model).part(Projector, self.settings).used(observed, walk)
        n, d, r = model.n_rows, model.leading.stop, model.n_reported
        noise, systematic = np.zeros((2, n, r, r))
        noise[:, :d, :d] = stored.gain.take(slots, axis=0) * observed.noise[:, None, None] ** 2
        systematic[:, :d, :d] = stored.bias.take(slots, axis=0)
        n_rejected = np.zeros(n, np.int64)

        rows = np.flatnonzero(
            ~observed.even | needs_polish(model) | _is_special(model, constraints)
        )
        if len(rows):
            if self.settings.is_tuned:
                fits = LocalFits(model, constraints, self.settings, observed.noise, walk.settled)
                n_rejected[rows] = polish(model, rows, parameters, constraints, fits.update)
                errors = fits.errors()
            else:
                update = repeater(self.settings, model, constraints)
                n_rejected[rows] = polish(model, rows, parameters, constraints, update)
                errors = errors_of_any(model, parameters, constraints)[:2]
            noise[rows], systematic[rows] = errors[0][rows], errors[1][rows]
            for old, new in zip(likeness, compare(model, rows, parameters[rows]), strict=True):
                old[rows] = new

        flags = np.where(walk.settled, 0, int(Flag.NOT_CONVERGED))
        flags[likeness.without_noise < self.settings.threshold] |= Flag.REJECTED
        chi2 = likeness.chi2 + np.sum(parameters[:, model.nuisance] ** 2, axis=1)
        columns = {"correlation": likeness.correlation}
        return Estimate(parameters, noise, systematic, chi2, flags, n_rejected, columns)

    def locate(self, model: SpectrumModel, constraints: Constraints) -> Attempts:
        """Return each row's best walk through the stored projections."""
        space = Space.of(model)
        projector = space.part(Projector, self.settings)
        rows, parameters = begin(model, constraints)
        if self.guess:
            owners, starts = self.guess(model, rows, parameters, constraints)
            rows, parameters = rows[owners], parameters[owners]
        observed = space.observe(model, rows, parameters)
        walk = projector.walk(observed, starts if self.guess else projector.first(observed))
        best = _judged(model, constraints, rows, parameters, observed, walk)
        if not np.array_equal(rows, np.arange(model.n_rows)):
            best = _select(best, best_of_each(rows, best.likeness.chi2, model.n_rows))
        if self.settings.retry and self.settings.local:
            _retry(model, constraints, projector, best)
        return best


def _judged(
    model: SpectrumModel,
    constraints: Constraints,
    rows: Array,
    parameters: Array,
    observed: Observed,
    walk: Walk,
) -> Attempts:
    """Restore each spectrum from where its walk ended, and compare."""
    parameters[:, model.leading] = walk.points
    parameters = parameters.clip(*(bound.take(rows, axis=0) for bound in constraints[:2]))
    model.fit_continuum(rows, parameters)
    return Attempts(rows, parameters, observed, walk, compare(model, rows, parameters, observed))


def _retry(
    model: SpectrumModel, constraints: Constraints, projector: Projector, best: Attempts
) -> None:
    """Walk the doubtful rows again from the nearest model, and put what fits better in `best`."""
    rows = np.flatnonzero(best.likeness.doubtful | ~best.walk.settled)
    if not len(rows):
        return
    observed = projector.space.observe(model, rows, best.parameters[rows], nearest=True)
    walk = projector.walk(observed, nearest_model(projector.space, observed))
    moved = np.flatnonzero(walk.nodes != best.walk.nodes[rows])
    if len(moved):
        rows, observed, walk = (_select(part, moved) for part in (rows, observed, walk))
        again = _judged(model, constraints, rows, best.parameters[rows], observed, walk)
        better = np.flatnonzero(again.likeness.chi2 < best.likeness.chi2[rows])
        _assign(best, rows[better], _select(again, better))


def _is_special(model: SpectrumModel, constraints: Constraints) -> Array:
    """Tell which rows have what no stored projection knows of: constraints or correlated noise."""
    lower, upper, _, precision = (array[:, model.leading] for array in constraints)
    bounds, special = model.grid.bounds, np.zeros(model.n_rows, bool)
    special[np.nonzero((lower > bounds[0]) | (upper < bounds[1]) | (precision > 0))[0]] = True
    return special | model.arms[0].pixels.lags.any(axis=1)


def _select(nested: Any, rows: Array) -> Any:
    if isinstance(nested, np.ndarray):
        return nested[rows]
    return nested._make(_select(part, rows) for part in nested)


def _assign(nested: Any, rows: Array, values: Any) -> None:
    if isinstance(nested, np.ndarray):
        nested[rows] = values
        return
    for part, value in zip(nested, values, strict=True):
        _assign(part, rows, value)
