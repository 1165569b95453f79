"""`Fitter` and `fit`: spectra in, parameters with errors out."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from fauve.errors import FauveError, NoOverlapError
from fauve.fitting.spectra.block import BlockFitter
from fauve.fitting.spectra.knowledge import Knowledge
from fauve.fitting.spectra.methods import choose_method
from fauve.fitting.spectra.parameters import limits_of
from fauve.fitting.spectra.prediction import predict
from fauve.fitting.spectra.settings import describe, model_options
from fauve.fitting.spectra.vectors import ProjectionVectors, projection_vectors
from fauve.grid import Grid
from fauve.kernels.jit import Array
from fauve.kernels.parallel import count_threads, map_blocks, one_blas_thread, split
from fauve.models.spectrum.completion import complete
from fauve.models.spectrum.instrument import Instruments
from fauve.models.spectrum.setup import grid_span
from fauve.projection.kernel import Kernel
from fauve.projection.matisse import Matisse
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
        continuum: the degree of a polynomial that multiplies the model in each arm; "auto" to
            choose it from the range; "scale" for one reported factor; None for none.
        rv: whether to fit a radial velocity, or the (lowest, highest) km/s to search.
        rv_per_arm: give each arm or exposure its own velocity, `rv_1`, `rv_2` and so on.
        vsini: fit the projected rotation in km/s.
        broadening: fit a further Gaussian broadening, as a sigma in km/s.
        robust: reject outlying pixels.
        exclude: (low, high) ranges of observed Angstrom to leave out, or "telluric", or a list.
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
    """

    def __init__(
        self,
        grid: Any = "rvs",
        *,
        method: str | Matisse | Kernel = "ml",
        start: Any = None,
        continuum: int | str | None = "auto",
        rv: bool | tuple[float, float] = True,
        rv_per_arm: bool = False,
        vsini: bool = False,
        broadening: bool = False,
        robust: bool = True,
        exclude: Any = (),
        fixed: Mapping[str, Any] | None = None,
        bounds: Mapping[str, Any] | None = None,
        priors: Mapping[str, Any] | None = None,
        per_star: Any = None,
        profile: bool = False,
        keep_model: bool = False,
        errors: str = "curvature",
        optimiser: str = "lm",
        starts: int = 1,
        steps: int | None = None,
        seed: int = 0,
        keep_path: bool = False,
        threads: int | None = None,
    ) -> None:
        self.settings: dict[str, Any] = {
            k: v for k, v in locals().items() if k not in ("self", "grid")
        }
        if not isinstance(grid, Grid):
            from fauve.formats import read_grid

            grid = read_grid(grid)
        self.grid: Grid = grid
        self.threads = count_threads(threads)
        self.options = model_options(
            grid,
            continuum=continuum,
            rv=rv,
            rv_per_arm=rv_per_arm,
            vsini=vsini,
            broadening=broadening,
            robust=robust,
            exclude=exclude,
        )
        self._knowledge = Knowledge(fixed, bounds, priors, per_star)
        if self._knowledge.index is not None:
            self.settings["per_star"] = self._knowledge.index.table
        instruments = Instruments(grid, self.options)
        method_of_block = choose_method(grid, self.settings)
        self._fit_block = BlockFitter(instruments, method_of_block, profile, keep_model)

    def replace(self, **changes: Any) -> Fitter:
        """Return a fitter with some settings changed, which shares what has been prepared."""
        fitter = Fitter(self.grid, **self.settings | changes)
        instruments = self._fit_block.instruments.with_options(fitter.options)
        fitter._fit_block = replace(fitter._fit_block, instruments=instruments)
        return fitter

    def names(self, n_arms: int = 1) -> tuple[str, ...]:
        """Return the parameters that a result will have."""
        return (*self.grid.names, *self.options.names(n_arms))

    def fit(self, spectra: Any) -> Result:
        """Fit `Spectra`, or anything that `read_spectra` takes. A bad one gets a flagged row."""
        if not isinstance(spectra, Spectra):
            from fauve.formats import read_spectra

            spectra = read_spectra(spectra)
        if not len(spectra):
            raise FauveError("there are no spectra to fit; check the selection")
        spectra = complete(spectra, self.grid)
        n, n_arms = len(spectra), len(spectra.arms)
        limits = limits_of(self.grid, self.options, n_arms)
        constraints, matched = self._knowledge.constraints(spectra, self.names(n_arms), limits)

        def work(block: slice) -> list[tuple[Array, Result]]:
            parts = self._fit_block(spectra[block], constraints.select(block))
            return [(block.start + rows, result) for rows, result in parts]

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
        result = replace(result, columns={**result.columns, **matched})
        ids = np.arange(n) if spectra.ids is None else spectra.ids
        return replace(
            result,
            source={"id": ids, **spectra.columns},
            units=self._units(n_arms),
            meta=self.meta(),
        )

    def predict(self, points: Any, like: Spectra) -> Array:
        """Return the (n, pixels) models at n points, as the instrument of `like` would see them.

        `points` is an (n, d) array of the grid's parameters, a `Result`, or a mapping of names to
        values, which may include `rv`, `vsini` and `broadening`. There is no continuum, and pixels
        that the grid does not reach are NaN.
        """
        return predict(self._fit_block.instruments, points, like)

    def projection_vectors(self, spectra: Spectra) -> ProjectionVectors:
        """Return the vectors that MATISSE, or the kernel, projects each of these spectra on."""
        spectra, n_arms = complete(spectra, self.grid), len(spectra.arms)
        limits = limits_of(self.grid, self.options, n_arms)
        constraints, _ = self._knowledge.constraints(spectra, self.names(n_arms), limits)
        return projection_vectors(self._fit_block, spectra, constraints)

    def meta(self) -> dict[str, Any]:
        """Return what a catalogue records of the grid and the settings."""
        settings = {k: describe(v) for k, v in self.settings.items() if k != "threads"}
        return {"grid": self.grid.digest, "settings": settings}

    def _units(self, n_arms: int) -> dict[str, str]:
        speeds = (*self.options.velocity_names(n_arms), *self.options.broadenings)
        return {"ra": "deg", "dec": "deg", **self.grid.units, **dict.fromkeys(speeds, "km / s")}

    def _no_overlap(self, spectra: Spectra) -> str:
        low, high = np.exp(grid_span(self.grid, spectra.medium))
        ends = (
            np.fmin.reduce(spectra.wavelength, axis=None),
            np.fmax.reduce(spectra.wavelength, axis=None),
        )
        return (
            f"the spectra span {ends[0]:.6g} to {ends[1]:.6g} Angstrom and miss the grid's "
            f"{low:.6g} to {high:.6g}; check their unit, or choose another grid"
        )


def fit(grid: Any, spectra: Any, **settings: Any) -> Result:
    """Fit spectra with a grid. The same as `Fitter(grid, **settings).fit(spectra)`."""
    if unknown := settings.keys() - inspect.signature(Fitter).parameters:
        raise FauveError(
            f"there is no setting {min(unknown)!r}; see help(fauve.Fitter), and give any options "
            "for reading to read_spectra"
        )
    return Fitter(grid, **settings).fit(spectra)
