"""Everything that depends only on the grid and the instrument, computed once and kept."""

import threading
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import numpy as np

from fauve.grid import Grid
from fauve.kernels.parallel import one_blas_thread
from fauve.models.spectrum.arm import Arm
from fauve.models.spectrum.model import SpectrumModel
from fauve.models.spectrum.options import Options
from fauve.models.spectrum.pixels import load
from fauve.models.spectrum.prepared import PreparedGrid
from fauve.models.spectrum.setup import Setup, Window
from fauve.spectra import Spectra

_MOST_BYTES = 1 << 30


class Instruments:
    """The grids prepared so far. The least recently used go when they pass a gigabyte."""

    def __init__(self, grid: Grid, options: Options) -> None:
        self.grid, self.options = grid, options
        self._prepared: OrderedDict[tuple[Setup, Options], PreparedGrid] = OrderedDict()
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Instruments, (self.grid, self.options)

    def with_options(self, options: Options) -> "Instruments":
        """Return the instruments for other options, which share this store."""
        other = Instruments(self.grid, options)
        other._prepared, other._lock = self._prepared, self._lock
        return other

    def model(self, spectra: Spectra, windows: Sequence[Window]) -> SpectrumModel:
        """Return the model of spectra that `group` found to share these windows."""
        prepared = [self._prepare(window.setup) for window in windows]
        seen = [load(spectra.arm(w.arm), w, p) for w, p in zip(windows, prepared, strict=True)]
        if self.options.continuum == "scale" and len(seen) > 1:
            fullest = np.argmax([pixels.count for pixels in seen], axis=0)
            scale = np.array([pixels.scale for pixels in seen])[fullest, np.arange(len(spectra))]
            for pixels in seen:
                pixels.rescale(scale)
        arms = list(map(Arm, prepared, seen))
        return SpectrumModel(arms, [window.arm for window in windows], len(spectra.arms))

    def _prepare(self, setup: Setup) -> PreparedGrid:
        key = setup, self.options
        with self._lock:
            if key not in self._prepared:
                while sum(prepared.n_bytes for prepared in self._prepared.values()) > _MOST_BYTES:
                    self._prepared.popitem(last=False)
                with one_blas_thread():
                    self._prepared[key] = PreparedGrid(self.grid, setup, self.options)
            self._prepared.move_to_end(key)
            return self._prepared[key]
