"""The one way from spectra to problems. What depends only on the instrument is kept."""

import threading
from collections import OrderedDict
from collections.abc import Iterator
from functools import cache, partial

from fauve.emulators import Emulator, emulator_of
from fauve.grid import Grid
from fauve.kernels.jit import Array
from fauve.kernels.parallel import one_blas_thread
from fauve.likelihood.model import Constraints
from fauve.models.spectrum.arm import Arm
from fauve.models.spectrum.noise.noise import Noise
from fauve.models.spectrum.preparing.pixels import load, share_scale
from fauve.models.spectrum.preparing.prepared import PreparedGrid
from fauve.models.spectrum.preparing.setup import Setup, group
from fauve.models.spectrum.problem import Problem
from fauve.models.spectrum.settings import ModelSettings
from fauve.spectra import Spectra

_MOST_BYTES = 1 << 30


class Problems:
    """Makes a grid's problems. The least recently used prepared grids go when they pass 1 GB.

    Attributes:
        emulator: gives the grid's emulator in a medium.
    """

    def __init__(self, grid: Grid) -> None:
        self.grid, self.emulator = grid, cache(partial(emulator_of, grid))
        self._prepared: OrderedDict[tuple[object, ...], PreparedGrid] = OrderedDict()
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[type, tuple[Grid]]:
        return Problems, (self.grid,)

    def of(
        self, spectra: Spectra, emulator: Emulator, settings: ModelSettings, given: Constraints
    ) -> Iterator[tuple[Array, Problem]]:
        """Yield the rows that share an instrument, with their problem. Some may miss the grid.

        The spectra are those that `fill_unstated` gives. Columns of `given` beyond the reported
        parameters are passed over.
        """
        reported = settings.reported(emulator.labels, len(spectra.arms))
        given = Constraints(*(array[:, : len(reported)] for array in given))
        spectra = emulator.with_true_width(spectra)
        for rows, windows in group(spectra, emulator, settings):
            some = slice(None) if len(rows) == len(spectra) else rows
            alike, arms = spectra[some], []
            grids = [self._prepare(emulator, window.setup, settings) for window in windows]
            loaded = [load(alike, w, g, settings) for w, g in zip(windows, grids, strict=True)]
            if settings.continuum == "scale" and len(loaded) > 1:
                share_scale(loaded)
            for window, grid, (pixels, errors) in zip(windows, grids, loaded, strict=True):
                noise = Noise.of(pixels, errors, grid, settings)
                arms.append(Arm(window, grid, settings, pixels, noise))
            yield rows, Problem(reported, arms, given.select(some))

    def _prepare(self, emulator: Emulator, setup: Setup, settings: ModelSettings) -> PreparedGrid:
        key = emulator, setup, settings.continuum, settings.velocities, settings.broadenings
        with self._lock:
            if key not in self._prepared:
                while sum(prepared.n_bytes for prepared in self._prepared.values()) > _MOST_BYTES:
                    self._prepared.popitem(last=False)
                with one_blas_thread():
                    self._prepared[key] = PreparedGrid(emulator, setup, settings)
            self._prepared.move_to_end(key)
            return self._prepared[key]
