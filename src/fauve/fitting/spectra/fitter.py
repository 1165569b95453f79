"""`Fitter` and `fit`: spectra in, parameters with errors out."""

from __future__ import annotations

import warnings
from copy import copy
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from fauve.emulators import Emulator
from fauve.errors import FauveError, NoOverlapError
from fauve.fitting.spectra.auto import AUTO, CHOICES, choose, grid_for, is_auto
from fauve.fitting.spectra.block import BlockFitter
from fauve.fitting.spectra.constraints import UserConstraints
from fauve.fitting.spectra.credit import citations, describe_grids
from fauve.fitting.spectra.elements import choose_elements
from fauve.fitting.spectra.methods import choose_method
from fauve.fitting.spectra.prediction import predict
from fauve.fitting.spectra.settings import Settings, describe
from fauve.fitting.spectra.vectors import ProjectionVectors, projection_vectors
from fauve.grid import Grid, GridSource
from fauve.kernels.jit import Array
from fauve.kernels.parallel import count_threads, map_blocks, one_blas_thread, split
from fauve.likelihood.model import Constraints
from fauve.likelihood.parameters import ParameterTable
from fauve.models.spectrum.elements import ratio
from fauve.models.spectrum.preparing.unstated import fill_unstated
from fauve.models.spectrum.problem import Problem
from fauve.models.spectrum.problems import Problems
from fauve.models.spectrum.terms.indices import EMISSION_NAMES
from fauve.result import Result
from fauve.spectra import Spectra
from fauve.spectra.spectra import COLUMN_UNITS

# A block holds about this many pixels: enough to hide Python's share of the work, and few enough
# to stay in the last level of cache.
_BLOCK_PIXELS = 1 << 21
_MOST_ROWS = 4096


class Fitter:
    """Fits spectra with a grid of models. What it prepares for an instrument, it keeps.

    Args:
        grid: a `Grid`, a path, or the name of a bundled grid. "auto" gives each spectrum `rvs` or
            `optical` by its wavelengths, and the column `grid` says which.
        method: "ml" for maximum likelihood, "matisse", "kernel" or "nearest"; or the settings
            `Matisse(...)` or `Kernel(...)`.
        start: the first guess of "ml" or "matisse": "seeds", a projection given as `method` is, or
            a list of these. By default maximum likelihood starts from "seeds", and on a rough grid
            from the projections too. MATISSE starts from its global B0.
        continuum: the degree of a polynomial that multiplies the model in each arm; "spline"
            for many straight pieces; "auto" to choose from the range; "scale" for one reported
            factor; None for none.
        rv: whether to fit a radial velocity, or the (lowest, highest) km/s to search.
        rv_per_arm: give each arm or exposure its own velocity, `rv_1`, `rv_2` and so on.
        vsini: whether to fit the projected rotation in km/s. By default it is fitted along with any
            velocity, and also takes up an error in the stated resolution, which True trusts.
        broadening: fit a further Gaussian broadening, as a sigma in km/s.
        emission: allow for emission in the cores of Ca II and the Balmer lines, and for a badly
            subtracted sky, wherever a star's velocity is fitted.
        binary: fit two stars of one composition, which adds `teff_b`, `logg_b`, `rv_b` and
            `light_ratio`.
        elements: True, or some such as ["Mg", "Ca"], to add their ratios to iron, as `mg_fe`.
            Each is NaN where it is not measured, and has the columns `_status` and `_limit`.
        robust: reject outlying pixels.
        exclude: (low, high) ranges of observed Angstrom to leave out, or "telluric", or a list.
        terms: a list of `Term` objects to add to the model.
        fixed: name -> value.
        bounds: name -> (lowest, highest).
        priors: name -> (mean, sigma). Here and above, a number may be an array with one value for
            each spectrum, in which NaN leaves that spectrum free.
        per_star: a table, or its path, with a row for each `id`. A column `logg` fixes that
            parameter, `logg` with `logg_error` is a prior, and `logg_lower` and `logg_upper` are
            bounds. The result's column `per_star` is 0 for spectra that have no row.
        profile: add `teff_lower`, `teff_upper` and so on, from the profile of the likelihood.
        keep_model: keep each spectrum's `model`, `residuals` and `pulls` in the result.
        errors, optimiser, starts, steps, seed, keep_path: as for `fit_model`.
        threads: by default, one for each CPU that the process is allowed.

    All but the grid are keywords, and the attribute `settings` holds them. The attribute
    `grid` is the `Grid`, which for "auto" is `rvs`.
    """

    def __init__(self, grid: GridSource = AUTO, **settings: Any) -> None:
        self.grid, self._is_auto = grid_for(grid), is_auto(grid)
        self._problems = {0: Problems(self.grid)}
        self._configure(settings)

    def _configure(self, settings: dict[str, Any]) -> None:
        if unknown := settings.keys() - Settings.__dataclass_fields__.keys():
            raise FauveError(
                f"there is no setting {min(unknown)!r}; see help(fauve.Fitter), and give any "
                "options for reading to read_spectra"
            )
        self.settings = Settings(**settings).suited_to(self.grid)
        self.threads = count_threads(self.settings.threads)
        self._constraints = UserConstraints(self.settings)
        if self._constraints.index is not None:
            self.settings = replace(self.settings, per_star=self._constraints.index.table)
        self._method = choose_method(self.grid.names, self.settings)
        self.elements = choose_elements(self.settings.elements, self.grid, self._is_auto)

    def replace(self, **changes: Any) -> Fitter:
        """Return a fitter with some settings changed, which shares what has been prepared."""
        fitter = copy(self)
        fitter._configure(self.settings.keywords() | changes)
        return fitter

    def names(self, n_arms: int = 1) -> tuple[str, ...]:
        """Return the parameters that a result will have."""
        return self._table(self._problems[0].emulator(None), n_arms).names

    def grid_for(self, spectra: Spectra) -> Grid:
        """Return the grid that most of these spectra get."""
        return self._most_suited(spectra).grid

    def _most_suited(self, spectra: Spectra) -> Problems:
        return self._problems_of(int(np.bincount(choose(spectra)).argmax()) * self._is_auto)

    def _problems_of(self, choice: int) -> Problems:
        if choice not in self._problems:
            self._problems[choice] = Problems(grid_for(CHOICES[choice]))
        return self._problems[choice]

    def _table(self, emulator: Emulator, n_arms: int) -> ParameterTable:
        return ParameterTable(
            [*self.settings.reported(emulator.labels, n_arms), *map(ratio, self.elements)]
        )

    def fit(
        self, spectra: Any, *, unmatched: Literal["raise", "warn", "ignore"] = "warn"
    ) -> Result:
        """Fit `Spectra`, or anything that `read_spectra` takes. A bad one gets a flagged row.

        `unmatched` is what to do if the table `per_star` has a row for none of these spectra.
        """
        if not isinstance(spectra, Spectra):
            from fauve.formats import read_spectra

            spectra = read_spectra(spectra)
        if not len(spectra):
            raise FauveError("there are no spectra to fit; check the selection")
        spectra, n = fill_unstated(spectra, self.grid), len(spectra)
        choices, parts = choose(spectra) if self._is_auto else np.zeros(1, int), []
        for choice in np.unique(choices):
            emulator = self._problems_of(choice).emulator(spectra.medium)
            table = self._table(emulator, len(spectra.arms))
            given, matched = self._constraints.of(spectra, table)
            chosen = np.flatnonzero(np.broadcast_to(choices == choice, n))
            parts += self._fit_rows(spectra, chosen, choice, given)
        index = self._constraints.index
        if index and unmatched != "ignore" and not matched["per_star"].any():
            if unmatched == "raise":
                raise FauveError(index.why_unmatched(spectra))
            warnings.warn(index.why_unmatched(spectra), stacklevel=2)
        if not parts:
            raise NoOverlapError(self.why_missed(spectra))
        rows = np.concatenate([rows for rows, _ in parts])
        result = Result.concatenate([part for _, part in parts])
        if not np.array_equal(rows, np.arange(n)):
            result = result.spread(rows, n)
        source = {"id": np.arange(n) if spectra.ids is None else spectra.ids, **spectra.columns}
        units = COLUMN_UNITS | {p.name: p.unit for p in table.parameters if p.unit}
        units |= {
            f"{name}{suffix}": "Angstrom"
            for name in EMISSION_NAMES
            for suffix in ("", "_error")
            if name in result.columns
        }
        units |= {f"{ratio(element).name}_limit": "dex" for element in self.elements}
        columns = {**result.columns, **matched}
        used = describe_grids(self._problems[choice].grid for choice in np.unique(choices))
        meta = self.meta() | {"grids": used}
        return replace(result, source=source, units=units, columns=columns, meta=meta)

    def _fit_rows(
        self, spectra: Spectra, chosen: Array, choice: int, given: Constraints
    ) -> list[tuple[Array, Result]]:
        """Fit some rows with one grid. Return the results for each block and instrument."""
        fit_block = BlockFitter(self._problems[choice], self._method, self.settings, self.elements)

        def work(block: slice) -> list[tuple[Array, Result]]:
            some, parts = block if len(chosen) == len(spectra) else chosen[block], []
            for rows, result in fit_block(spectra[some], given.select(some)):
                named = (
                    {"grid": np.array(CHOICES)[np.full(len(rows), choice)]} if self._is_auto else {}
                )
                parts.append(
                    (chosen[block][rows], replace(result, columns={**result.columns, **named}))
                )
            return parts

        size = min(max(_BLOCK_PIXELS // spectra.n_pixels, 16), _MOST_ROWS)
        with one_blas_thread():
            found = map_blocks(work, split(len(chosen), size, self.threads), self.threads)
            return [part for parts in found for part in parts]

    def constraints(self, spectra: Spectra) -> Constraints:
        """Return the fixed values, bounds and priors that the settings give these spectra."""
        emulator = self._most_suited(spectra).emulator(spectra.medium)
        return self._constraints.of(spectra, self._table(emulator, len(spectra.arms)))[0]

    def problem(self, spectra: Spectra) -> Problem:
        """Return the least-squares problem that `fit` solves first, for one instrument."""
        spectra, problems = fill_unstated(spectra, self.grid), self._most_suited(spectra)
        emulator, given = problems.emulator(spectra.medium), self.constraints(spectra)
        for rows, problem in problems.of(spectra, emulator, self.settings, given):
            if len(rows) < len(spectra):
                raise FauveError(
                    "these spectra differ in range or resolution; give them one at a time"
                )
            return problem
        raise NoOverlapError(self.why_missed(spectra))

    def predict(self, points: Any, like: Spectra) -> Array:
        """Return the (n, pixels) models at n points, as the instrument of `like` would see them.

        `points` is an (n, d) array of the grid's parameters, a `Result`, or a mapping of names to
        values, which may include `rv`, `vsini`, `broadening` and `mg_fe`. There is no continuum,
        and pixels that the grid does not reach are NaN.
        """
        return predict(self._most_suited(like), self.settings, points, like)

    def projection_vectors(self, spectra: Spectra) -> ProjectionVectors:
        """Return the vectors that MATISSE, or the kernel, projects each of these spectra on."""
        return projection_vectors(self.problem(spectra), self.settings)

    def meta(self) -> dict[str, Any]:
        """Return what a catalogue records of the grid and the settings."""
        settings = {k: describe(v) for k, v in self.settings.keywords().items() if k != "threads"}
        meta = {"grid": AUTO if self._is_auto else self.grid.digest, "settings": settings}
        meta["cite"] = citations(settings)
        if self.elements and self.grid.responses and not self._is_auto:
            meta["responses"] = self.grid.responses.digest
        return meta

    def missed(self, spectra: Spectra) -> Array:
        """Tell which spectra have wavelengths, but none within the grid's."""
        if spectra.wavelength is None or self.grid.wavelength is None:
            return np.zeros(len(spectra), bool)
        (low, high), own = (
            self._range(spectra),
            np.broadcast_to(spectra.wavelength, spectra.flux.shape),
        )
        return np.isfinite(own).any(axis=1) & ~((own > low) & (own < high)).any(axis=1)

    def why_missed(self, spectra: Spectra) -> str:
        """Say what to do about spectra that get no fit for want of models at their wavelengths."""
        low, high = self._range(spectra)
        first, last = (ends.reduce(spectra.wavelength, axis=None) for ends in (np.fmin, np.fmax))
        whose = "the bundled grids'" if self._is_auto else "the grid's"
        other = "give a grid (--grid) from `fauve grid build` or `fauve train`"
        return (
            f"the spectra span {first:.6g} to {last:.6g} Angstrom and miss {whose} {low:.6g} to "
            f"{high:.6g}; check their unit, or {other if self._is_auto else 'choose another grid'}"
        )

    def _range(self, spectra: Spectra) -> Array:
        widest = self._problems_of((len(CHOICES) - 1) * self._is_auto)
        return np.exp(widest.emulator(spectra.medium).span)


def fit(grid: GridSource, spectra: Any, **settings: Any) -> Result:
    """Fit spectra with a grid. The settings are those of `Fitter`.

    Spectra that do not state them, such as a specutils `Spectrum`, also need `medium`, and
    `resolution` or `fwhm`. Those mean what they do for `read_spectra`.
    """
    stated = {key: settings.pop(key) for key in ("medium", "resolution", "fwhm") if key in settings}
    fitter = Fitter(grid, **settings)
    if stated:
        from fauve.formats import read_spectra

        spectra = read_spectra(spectra, **stated)
    return fitter.fit(spectra, unmatched="raise")
