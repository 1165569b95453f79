"""`Fitter` and `fit`: spectra in, parameters with errors out."""

from __future__ import annotations

import warnings
from dataclasses import replace
from os import PathLike
from typing import Any, Literal

import numpy as np

from fauve.errors import FauveError, NoOverlapError
from fauve.fitting.spectra.constraints import UserConstraints
from fauve.fitting.spectra.methods import choose_method
from fauve.fitting.spectra.prediction import predict
from fauve.fitting.spectra.rows import rows_of
from fauve.fitting.spectra.settings import Settings, describe
from fauve.fitting.spectra.vectors import ProjectionVectors, projection_vectors
from fauve.grid import Grid
from fauve.kernels.jit import Array
from fauve.kernels.parallel import count_threads, map_blocks, one_blas_thread, split
from fauve.likelihood.parameters import ParameterTable
from fauve.models.spectrum.preparing.unstated import fill_unstated
from fauve.models.spectrum.problem import Problem
from fauve.models.spectrum.problems import Problems
from fauve.result import Result
from fauve.spectra import Spectra

# A block holds about this many pixels: enough to hide Python's share of the work, and few enough
# to stay in the last level of cache.
_BLOCK_PIXELS = 1 << 21
_MOST_ROWS = 4096


class Fitter:
    """Fits spectra with a grid of models. What it prepares for an instrument, it keeps.

    Args:
        grid: a `Grid`, a path, or the name of a bundled grid.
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
        robust: reject outlying pixels.
        exclude: (low, high) ranges of observed Angstrom to leave out, or "telluric", or a list.
        terms: a list of `Term`s to add to the model.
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

    All but the grid are keywords, and the attribute `settings` holds them.
    """

    def __init__(self, grid: Grid | str | PathLike[str] = "rvs", **settings: Any) -> None:
        if unknown := settings.keys() - Settings.__dataclass_fields__.keys():
            raise FauveError(
                f"there is no setting {min(unknown)!r}; see help(fauve.Fitter), and give any "
                "options for reading to read_spectra"
            )
        if not isinstance(grid, Grid):
            from fauve.formats import read_grid

            grid = read_grid(grid)
        self.grid, self.settings = grid, Settings(**settings).suited_to(grid)
        self.threads = count_threads(self.settings.threads)
        self._constraints = UserConstraints(self.settings)
        if self._constraints.index is not None:
            self.settings = replace(self.settings, per_star=self._constraints.index.table)
        self._method, self._problems = choose_method(grid.names, self.settings), Problems(grid)

    def replace(self, **changes: Any) -> Fitter:
        """Return a fitter with some settings changed, which shares what has been prepared."""
        fitter = Fitter(self.grid, **self.settings.keywords() | changes)
        fitter._problems = self._problems
        return fitter

    def names(self, n_arms: int = 1) -> tuple[str, ...]:
        """Return the parameters that a result will have."""
        return self._table(n_arms, None).names

    def _table(self, n_arms: int, medium: str | None) -> ParameterTable:
        return ParameterTable(
            self.settings.reported(self._problems.emulator(medium).labels, n_arms)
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
        emulator, table = (
            self._problems.emulator(spectra.medium),
            self._table(len(spectra.arms), spectra.medium),
        )
        given, matched = self._constraints.of(spectra, table)
        if (
            (index := self._constraints.index)
            and unmatched != "ignore"
            and not matched["per_star"].any()
        ):
            if unmatched == "raise":
                raise FauveError(index.why_unmatched(spectra))
            warnings.warn(index.why_unmatched(spectra), stacklevel=2)

        def work(block: slice) -> list[tuple[Array, Result]]:
            found = self._problems.of(spectra[block], emulator, self.settings, given.select(block))
            return [
                (block.start + rows, rows_of(p, self._method(p), self.settings))
                for rows, p in found
            ]

        size = min(max(_BLOCK_PIXELS // spectra.n_pixels, 16), _MOST_ROWS)
        blocks = split(n, size, self.threads)
        with one_blas_thread():
            parts = [part for found in map_blocks(work, blocks, self.threads) for part in found]
        if not parts:
            raise NoOverlapError(self._no_overlap(spectra))
        rows = np.concatenate([rows for rows, _ in parts])
        result = Result.concatenate([part for _, part in parts])
        if not np.array_equal(rows, np.arange(n)):
            result = result.spread(rows, n)
        source = {"id": np.arange(n) if spectra.ids is None else spectra.ids, **spectra.columns}
        units = {"ra": "deg", "dec": "deg"} | {p.name: p.unit for p in table.parameters if p.unit}
        columns = {**result.columns, **matched}
        return replace(result, source=source, units=units, columns=columns, meta=self.meta())

    def problem(self, spectra: Spectra) -> Problem:
        """Return the least-squares problem that `fit` solves, for spectra of one instrument."""
        spectra = fill_unstated(spectra, self.grid)
        given, _ = self._constraints.of(spectra, self._table(len(spectra.arms), spectra.medium))
        emulator = self._problems.emulator(spectra.medium)
        for rows, problem in self._problems.of(spectra, emulator, self.settings, given):
            if len(rows) < len(spectra):
                raise FauveError(
                    "these spectra differ in range or resolution; give them one at a time"
                )
            return problem
        raise NoOverlapError(self._no_overlap(spectra))

    def predict(self, points: Any, like: Spectra) -> Array:
        """Return the (n, pixels) models at n points, as the instrument of `like` would see them.

        `points` is an (n, d) array of the grid's parameters, a `Result`, or a mapping of names to
        values, which may include `rv`, `vsini` and `broadening`. There is no continuum, and pixels
        that the grid does not reach are NaN.
        """
        return predict(self._problems, self.settings, points, like)

    def projection_vectors(self, spectra: Spectra) -> ProjectionVectors:
        """Return the vectors that MATISSE, or the kernel, projects each of these spectra on."""
        return projection_vectors(self.problem(spectra), self.settings)

    def meta(self) -> dict[str, Any]:
        """Return what a catalogue records of the grid and the settings."""
        settings = {k: describe(v) for k, v in self.settings.keywords().items() if k != "threads"}
        return {"grid": self.grid.digest, "settings": settings}

    def _no_overlap(self, spectra: Spectra) -> str:
        low, high = np.exp(self._problems.emulator(spectra.medium).span)
        ends = (
            np.fmin.reduce(spectra.wavelength, axis=None),
            np.fmax.reduce(spectra.wavelength, axis=None),
        )
        return (
            f"the spectra span {ends[0]:.6g} to {ends[1]:.6g} Angstrom and miss the grid's "
            f"{low:.6g} to {high:.6g}; check their unit, or choose another grid"
        )


def fit(grid: Grid | str | PathLike[str], spectra: Any, **settings: Any) -> Result:
    """Fit spectra with a grid. The settings are those of `Fitter`."""
    return Fitter(grid, **settings).fit(spectra, unmatched="raise")
