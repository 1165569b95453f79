"""Simulated surveys, whose true parameters are known."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from fauve.catalog import check_output
from fauve.checks import check_count
from fauve.correlation import draw_noise
from fauve.emulators import emulator_of
from fauve.errors import FauveError
from fauve.fitting.spectra.auto import AUTO, grid_for
from fauve.fitting.spectra.fitter import Fitter
from fauve.formats import write_spectra
from fauve.formats.contents import MOST_PIXELS
from fauve.formats.layouts import gaia
from fauve.grid import Grid, GridSource
from fauve.kernels.jit import Array
from fauve.kernels.parallel import map_blocks, one_blas_thread, split
from fauve.models.spectrum.preparing.unstated import fill_unstated
from fauve.models.spectrum.settings import OWN_LABELS, VELOCITIES
from fauve.models.spectrum.terms.indices import EMISSION_NAMES
from fauve.spectra import Spectra, concatenate

GAIA_PIXELS = 961

# Stars are drawn in blocks of this many, each from its own seed, so that a star does not depend
# on how many are asked for, or in what chunks. Changing it would change every seeded survey.
_BLOCK = 256
_PIXELS_AT_ONCE = 1 << 22
_MOST_THREADS = 8
_MOST_REDRAWS = 1000

_SECOND_STAR = ("teff_b", "logg_b", "rv_b", "light_ratio")
_BESIDES_LABELS = ("rv", "vsini", "broadening", *EMISSION_NAMES, *_SECOND_STAR)

_MOST_STARS, _MOST_FILES = 10**9, 10**6
_MOST_PIXELS_IN_MEMORY = 10**10


class Simulation:
    """A survey without end, any rows of which can be made on demand.

    Stars are uniform within the grid and outside its holes. Their noise is Gaussian, and the same
    in all pixels. Columns `true_teff`, `true_snr` and so on hold what they were made with.

    Args:
        grid: a `Grid`, a path, or the name of a bundled grid.
        snr: the mean flux over the error, or the (lowest, highest) to draw uniformly in its log.
        stars: name -> a value or a (lowest, highest) range, for any of the grid's parameters,
            `rv`, `vsini`, `broadening`, `ca_emission` and `balmer_emission`. Stars are at rest,
            sharp, quiet and single unless it says otherwise. Any of `teff_b`, `logg_b`, `rv_b` and
            `light_ratio` adds a second star, which is by default drawn as the first is.
        like: spectra whose first gives the wavelengths, resolution and correlation of the noise.
            By default `instrument(grid)`.
        seed: a whole number.
        threads: by default, one for each CPU that the process is allowed.
    """

    def __init__(
        self,
        grid: GridSource = AUTO,
        *,
        snr: float | tuple[float, float] = 50.0,
        stars: Mapping[str, Any] | None = None,
        like: Spectra | None = None,
        seed: int = 0,
        threads: int | None = None,
    ) -> None:
        self.grid = grid_for(grid, like)
        self.like = _blank(instrument(self.grid) if like is None else like)
        self.snr, self.ranges = _range(snr, "snr"), _ranges(self.grid, stars or {})
        self.seed = check_count("seed", seed, 0)
        if self.snr[0] <= 0:
            raise FauveError(f"snr is {snr!r}; give a positive number")
        fill_unstated(self.like, self.grid)
        # One range of velocities for all the blocks, so that they share one prepared grid.
        ends = [*VELOCITIES, *self.ranges.get("rv", ()), *self.ranges.get("rv_b", ())]
        speeds = min(ends), max(ends)
        self._fitter = Fitter(self.grid, rv=speeds, threads=threads)
        # Files of a few stars each take them from the same block.
        self._blocks = lru_cache(maxsize=1)(self._make_blocks)
        self._blocks_at_once = max(_PIXELS_AT_ONCE // self.like.n_pixels // _BLOCK, 1)

    def spectra(self, stop: int, start: int = 0) -> Spectra:
        """Return stars `start` to `stop`, whose ids are their numbers."""
        most = start + _MOST_PIXELS_IN_MEMORY // self.like.n_pixels
        blocks = range(start // _BLOCK, -(-check_count("n", stop, 1, most) // _BLOCK))
        threads = self._fitter.threads
        shares = [blocks[share] for share in split(len(blocks), self._blocks_at_once, threads)]
        with one_blas_thread():
            whole = concatenate(list(map_blocks(self._blocks, shares, threads)))
        first = blocks[0] * _BLOCK
        return replace(whole[start - first : stop - first], error_known=None)

    def chunks(self, stop: int, start: int = 0, size: int | None = None) -> Iterator[Spectra]:
        """Yield the same stars, at most `size` at a time."""
        check_count("n", stop - start, 0, _MOST_STARS)
        size = size or _BLOCK * self._blocks_at_once * min(self._fitter.threads, _MOST_THREADS)
        return (self.spectra(min(row + size, stop), row) for row in range(start, stop, size))

    def write(
        self,
        path: str | PathLike[str],
        n: int,
        per_file: int | None = None,
        *,
        overwrite: bool = False,
        progress: Callable[[int, int], None] = lambda done, total: None,
    ) -> list[Path]:
        """Write n stars as `write_spectra` does, to `path` or to numbered files named after it."""
        n = check_count("n", n, 1, _MOST_STARS)
        starts = range(0, n, n if per_file is None else check_count("per_file", per_file, 1))
        check_count("the number of files", len(starts), 1, _MOST_FILES)
        paths = [Path(path)] if per_file is None else _numbered(Path(path), len(starts))
        for file in paths:
            check_output(file, overwrite=overwrite)

        def reported(start: int, stop: int) -> Iterator[Spectra]:
            for chunk in self.chunks(stop, start):
                progress(start := start + len(chunk), n)
                yield chunk

        for file, (start, stop) in zip(paths, pairwise([*starts, n]), strict=True):
            write_spectra(file, reported(start, stop), stop - start, overwrite=overwrite)
        return paths

    def _make_blocks(self, numbers: range) -> Spectra:
        generators = [np.random.default_rng([self.seed, number]) for number in numbers]
        stars = np.vstack([self.draw_stars(generator) for generator in generators])
        truth = dict(zip(self.ranges, stars.T, strict=True))
        low, high = self.snr
        snr = low * (high / low) ** np.concatenate([g.random(_BLOCK) for g in generators])
        flux = self._fitter.predict(truth, self.like).astype(np.float32)
        reached = np.isfinite(flux)
        if not reached.any():
            raise FauveError("these wavelengths miss the grid's; choose another grid")
        level = np.abs(flux).sum(axis=1, where=reached) / np.maximum(reached.sum(axis=1), 1)
        error = (level / snr).astype(np.float32)[:, None]
        for i, generator in enumerate(generators):
            rows = slice(i * _BLOCK, (i + 1) * _BLOCK)
            flux[rows] += error[rows] * draw_noise(
                generator, flux[rows].shape, self.like.correlation
            )
        return replace(
            self.like,
            flux=flux,
            error=error,
            ids=np.arange(numbers.start * _BLOCK, numbers.stop * _BLOCK),
            columns={f"true_{name}": values for name, values in (truth | {"snr": snr}).items()},
        )

    def draw_stars(self, generator: np.random.Generator) -> Array:
        low, high = np.transpose(list(self.ranges.values()))
        points, unplaced = np.empty((_BLOCK, len(low))), np.arange(_BLOCK)
        for _ in range(_MOST_REDRAWS):
            points[unplaced] = generator.uniform(low, high, (len(unplaced), len(low)))
            unplaced = unplaced[self.grid.layout.in_hole(points[unplaced, : len(self.grid.names)])]
            if not len(unplaced):
                return points
        raise FauveError("the grid has next to no models in these ranges; choose others")


def simulate(grid: GridSource = AUTO, n: int = 1000, **settings: Any) -> Spectra:
    """Simulate n spectra, like Gaia's by default. `Simulation` describes the settings."""
    return Simulation(grid, **settings).spectra(n)


def instrument(grid: Grid, n_pixels: int | None = None) -> Spectra:
    """Return an empty spectrum from Gaia's RVS or, for a grid in another band, like its models.

    `n_pixels` replaces the usual number. Gaia DR3 has 2401 pixels.
    """
    if grid.wavelength is None:
        return Spectra(np.zeros(grid.n_pixels))
    count = None if n_pixels is None else check_count("the number of pixels", n_pixels, 2)
    if count and count > MOST_PIXELS:
        raise FauveError(f"{count:,} pixels are too many; ask for at most {MOST_PIXELS:,}")
    low, high = np.exp(emulator_of(grid, "vacuum").span) if grid.medium else (0, 0)
    # A grid that was cut to the band in air lacks an Angstrom or two of it in vacuum.
    if low < gaia.FIRST + 5 and high > gaia.LAST - 5 and high - low < 2 * (gaia.LAST - gaia.FIRST):
        wavelength = gaia.sampling(count or GAIA_PIXELS)
        lags = gaia.noise_correlation(wavelength[1] - wavelength[0])
        stated: dict[str, Any] = {"medium": "vacuum", "resolution": gaia.RESOLUTION}
        return Spectra(
            0 * wavelength, wavelength=wavelength, correlation=lags, instrument="Gaia RVS", **stated
        )
    own = grid.wavelength
    wavelength = own if count is None else np.geomspace(own[0], own[-1], count)
    widths = _widths(grid, wavelength)
    return Spectra(0 * wavelength, wavelength=wavelength, medium=grid.medium, **widths)


def star_names(grid: Grid) -> tuple[str, ...]:
    """Return all that can be said of a star. Plain vectors cannot move or be broadened."""
    return (*grid.names, *(() if grid.wavelength is None else _BESIDES_LABELS))


def _widths(grid: Grid, wavelength: Array) -> dict[str, Any]:
    stated = {"resolution": grid.resolution, "fwhm": grid.fwhm}
    return {
        name: np.interp(wavelength, grid.wavelength, width) if np.ndim(width) else width
        for name, width in stated.items()
    }


def _numbered(path: Path, count: int) -> list[Path]:
    """Return names such as rvs_007.csv.gz, which sort in their order."""
    suffix = "".join(path.suffixes[-2:]) if path.suffix == ".gz" else path.suffix
    stem, digits = path.name.removesuffix(suffix), len(str(count - 1))
    return [path.with_name(f"{stem}_{i:0{digits}d}{suffix}") for i in range(count)]


def _blank(like: Spectra) -> Spectra:
    """Keep only the first spectrum's instrument, as one that all spectra share."""
    shared = {}
    for name in ("wavelength", "resolution", "fwhm", "correlation"):
        values = getattr(like, name)
        shared[name] = values[0].squeeze() if np.ndim(values) == 2 else values
    flux = np.zeros(like.n_pixels, np.float32)
    exact = replace(like[0].instruments()[0][0], width_error=0.0, velocity_error=0.0)
    return Spectra(flux, medium=like.medium, arms=like.arms, instrument=exact, **shared)


def _ranges(grid: Grid, stars: Mapping[str, Any]) -> dict[str, tuple[float, float]]:
    ranges = dict(zip(grid.names, map(tuple, grid.bounds.T), strict=True))
    known = star_names(grid)
    for name in stars.keys() - set(known):
        raise FauveError(f"stars have no {name!r} here; choose from {', '.join(known)}")
    ranges |= {name: _range(stars[name], name) for name in known if name in stars}
    grid.check_points(np.transpose([ranges[name] for name in grid.names]))
    if ranges.keys() & set(_SECOND_STAR):
        if not set(OWN_LABELS) <= set(grid.names):
            raise FauveError(
                "a second star needs a grid with teff and logg; name its parameters so"
            )
        ranges.setdefault("rv", (0.0, 0.0))
        ranges = ranges | {
            f"{name}_b": ranges.get(f"{name}_b", ranges[name]) for name in (*OWN_LABELS, "rv")
        }
        ranges.setdefault("light_ratio", (0.25, 1.0))
        grid.check_points(
            np.transpose([ranges.get(f"{name}_b", ranges[name]) for name in grid.names])
        )
    return ranges


def _range(given: Any, name: str) -> tuple[float, float]:
    try:
        low, high = np.broadcast_to(np.asarray(given, float), 2).tolist()
    except (TypeError, ValueError):
        low = high = np.nan
    if not -np.inf < low <= high < np.inf:
        raise FauveError(f"{name} is {given!r}; give a number, or the lowest and the highest")
    return low, high
