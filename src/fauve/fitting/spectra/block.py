"""Fit one block of spectra, as single stars or as pairs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from fauve.fitting.spectra.companion import pair_starts
from fauve.fitting.spectra.elements import ElementFit
from fauve.fitting.spectra.estimate import Estimate, Method, best_of_each
from fauve.fitting.spectra.maximum import search_from
from fauve.fitting.spectra.rows import rows_of
from fauve.fitting.spectra.settings import Settings
from fauve.kernels.jit import Array
from fauve.likelihood.engine import minimise
from fauve.likelihood.model import Constraints, Stopping
from fauve.models.spectrum.problem import Problem
from fauve.models.spectrum.problems import Problems
from fauve.models.spectrum.settings import OWN_LABELS
from fauve.result import Result
from fauve.spectra import Spectra

# The starts of a pair need only be ranked. At 5, or after a few steps, the best is often missed.
_TRIAL = Stopping(tolerance=2.0, most_evaluations=40)


@dataclass(frozen=True)
class BlockFitter:
    """What a `Fitter` does to each block, on one thread."""

    problems: Problems
    method: Method
    settings: Settings
    elements: tuple[str, ...]

    def __call__(self, spectra: Spectra, given: Constraints) -> Iterator[tuple[Array, Result]]:
        """Yield the results of some rows at a time. Rows that miss the grid are in none."""
        for rows, problem in self._problems(spectra, given, self.settings):
            estimate = self._solve(spectra, rows, problem)
            yield rows, self._rows(problem, estimate, given.select(rows))

    def _rows(self, problem: Problem, estimate: Estimate, given: Constraints) -> Result:
        if self.elements:
            return ElementFit(problem, estimate, self.settings, self.elements, given).rows()
        return rows_of(problem, estimate, self.settings)

    def _problems(
        self, spectra: Spectra, given: Constraints, settings: Settings
    ) -> Iterator[tuple[Array, Problem]]:
        return self.problems.of(spectra, self.problems.emulator(spectra.medium), settings, given)

    def _solve(self, spectra: Spectra, rows: Array, problem: Problem) -> Estimate:
        if not self.settings.binary:
            return self.method(problem)
        settings = replace(self.settings, binary=False)
        r = len(settings.reported(problem.emulator.labels, len(spectra.arms)))
        ((_, single),) = self._problems(
            spectra[rows], Constraints(*(a[:, :r] for a in problem.given)), settings
        )
        return _as_pair(problem, single, self.method(single).parameters, self.settings)


def _as_pair(pair: Problem, single: Problem, found: Array, settings: Settings) -> Estimate:
    """Fit two stars, from the fit of one. The first is the brighter, unless the user says more."""
    table, n = pair.table, pair.n_rows
    first = np.array([table[name] for name in (*OWN_LABELS, "rv")])
    second = np.array([table[f"{name}_b"] for name in (*OWN_LABELS, "rv")])
    start = np.zeros((n, pair.size))
    start[:, table.columns(single.table.parameters)] = found
    pair.place(start)
    start[:, second], start[:, table.squared] = (
        start[:, first],
        np.minimum(start[:, table.squared], 0),
    )
    starts = np.tile(start, (4, 1, 1))
    *offsets, starts[:, :, table["light_ratio"]] = pair_starts(single, found)
    starts[:, :, first[-1]] += offsets[0]
    starts[:, :, second[-1]] += offsets[1]
    rows, starts = np.tile(np.arange(n), len(starts)), starts.reshape(-1, pair.size)
    tried = minimise(pair, starts, pair.constraints.select(rows), rows=rows, stopping=_TRIAL)
    best = tried.parameters[best_of_each(rows, tried.chi2, n)]
    alike = np.all([(a[:, first] == a[:, second]).all(axis=1) for a in pair.given], axis=0)
    ratio, limits = table["light_ratio"], pair.constraints
    alike &= (limits.lower[:, ratio] == 0) & (limits.precision[:, ratio] == 0)
    swapped = np.flatnonzero(alike & (best[:, ratio] > 1))[:, None]
    best[swapped, first], best[swapped, second] = best[swapped, second], best[swapped, first]
    best[swapped, ratio] **= -1
    return search_from(pair, np.arange(n), best, settings)
