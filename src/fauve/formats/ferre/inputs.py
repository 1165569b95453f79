"""The grid and the spectra of a FERRE job, masked and weighted as FERRE would."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from fauve.errors import FauveError, FileError
from fauve.formats.ferre.arms import arrange, is_within, placed
from fauve.formats.ferre.control import Control
from fauve.formats.ferre.library import Library
from fauve.formats.ferre.objects import first_width, read_ipf, read_together
from fauve.grid import Grid
from fauve.grid.compression import TOLERANCE
from fauve.kernels.jit import Array
from fauve.spectra import Spectra

# Data on the grid's own pixels get made-up wavelengths, one Angstrom apart from here on, which
# keeps them in FERRE's order even where arms overlap or have no wavelengths.
_FIRST_PIXEL = 100_000.0

# Models that are only interpolated keep about the digits that their file has.
_INTERPOLATION_TOLERANCE = 1e-5

_OF_PIXELS = ["FFILE", "ERFILE", "WFILE"]


@dataclass(frozen=True)
class Batch:
    """Some of a job's objects.

    Attributes:
        points: (n, d) parameters from PFILE.
        weight: (n,) the sum of the pixels' weights, where a full one is 1.
        snr: (n,) the median of flux over error.
        present: (n, pixels) true where there is flux and a model, whatever the weight.
        places: (n, the files' pixels) where each is in `spectra`, if they had to be rearranged.
    """

    spectra: Spectra
    points: Array
    weight: Array
    snr: Array
    present: Array
    places: Array | None

    def in_file_order(self, rows: Array) -> Array:
        return rows if self.places is None else np.take_along_axis(rows, self.places, axis=1)

    @property
    def n_pixels(self) -> int:
        """The number on a line of the files."""
        return self.spectra.n_pixels if self.places is None else self.places.shape[1]


class Inputs:
    """Opens the grid, and checks the other files against it."""

    def __init__(self, control: Control) -> None:
        self._control = control
        self._library = Library(control.grids, binary=bool(control.integer("F_FORMAT")))
        segments = self._library.segments
        self.has_photometry = any(segment.resolution == 0 for segment in segments)
        self.n_segments = len(segments)
        self._n_models_pixels = sum(segment.n_pixels for segment in segments)
        tolerance = TOLERANCE if control.free else _INTERPOLATION_TOLERANCE
        if "WFILE" in control.files:
            if any(segment.wavelength is None for segment in segments):
                raise FauveError("WINTER needs wavelengths in every header of the grid; give WAVE")
            # Whatever RESOLUTION says, FERRE smooths by LSFFILE and by nothing else.
            self.grid = self._library.grid(tolerance, smoothed="LSFFILE" not in control.files)
            self.arms: tuple[int, ...] = (self._own_width(),)
        else:
            axis = _FIRST_PIXEL + np.arange(self._n_models_pixels)
            self.grid = self._library.pixel_grid(axis, tolerance)
            self.arms = tuple(segment.n_pixels for segment in segments)
        size = len(self.grid.names)
        if control.integer("NDIM", size) != size or not set(control.free) <= set(range(size)):
            raise FauveError(f"the grid has {size} parameters; mend NDIM and INDV")
        self._ids, self._points = read_ipf(control.files["PFILE"], size)
        first, last = [*control.keys.many("ONLY_OBJECT", int), 0, 0][:2]
        ends = (end for end in (len(self._ids), control.integer("NOBJ"), last) if end > 0)
        self._rows = range(max(first - 1, 0), min(ends))
        self.n_objects = len(self._rows)
        if not self.n_objects:
            raise FauveError(f"ONLY_OBJECT leaves none of the {len(self._ids):,} objects; mend it")
        self._files = self._per_object_files()
        self._shared = self._read_shared()
        self._longer: list[Path] = []

    def _own_width(self) -> int:
        width, held = self._control.integer("NLAMBDA"), self._control.files["WFILE"].stat().st_size
        if width > held:
            raise FauveError(f"NLAMBDA is {width:,}, more than WFILE can hold; mend it")
        return width if width > 0 else first_width(self._control.files["WFILE"])

    def _lsf_width(self) -> int:
        return self._n_models_pixels if self._control.integer("LSF") in (4, 14) else 1

    def _per_object_files(self) -> dict[str, Any]:
        paths, width = self._control.files, sum(self.arms)
        files = {key: (paths[key], width) for key in _OF_PIXELS if key in paths}
        for path, _ in files.values():
            if (found := first_width(path)) > width and not self._control.integer("NLAMBDA"):
                raise FileError(
                    path, f"its lines have {found:,} values, not {width:,}; check the grid"
                )
        if self._control.integer("LSF") > 10:
            files["LSFFILE"] = paths["LSFFILE"], self._lsf_width()
        return files

    def _read_shared(self) -> dict[str, Array]:
        """Read the files that have one line for all objects."""
        paths = self._control.files
        # With WINTER = 1 the weights belong to the grid's pixels.
        on_models = self._control.integer("WINTER") == 1
        widths = {"FILTERFILE": self._n_models_pixels if on_models else sum(self.arms)}
        widths["LSFFILE"] = self._lsf_width()
        files = {k: (paths[k], w) for k, w in widths.items() if k in paths and k not in self._files}
        return next(read_together(files, 1))[1]

    def notes(self) -> list[str]:
        """Name the files that had rows to spare, once all the batches have been read."""
        if self._rows.stop < len(self._ids):
            return []
        return [
            f"{path}: only the first {len(self._ids):,} rows were used, since PFILE has no more; "
            "check that no line of PFILE is missing"
            for path in self._longer
        ]

    def batches(self) -> Iterator[Batch]:
        for rows, arrays in read_together(self._files, self._rows.stop, self._longer):
            if (skipped := max(self._rows.start - rows.start, 0)) < rows.stop - rows.start:
                kept = {key: array[skipped:] for key, array in arrays.items()}
                yield self._batch(slice(rows.start + skipped, rows.stop), self._shared | kept)

    def _batch(self, rows: slice, arrays: dict[str, Array]) -> Batch:
        ids = self._ids[rows]
        flux = arrays["FFILE"] if "FFILE" in arrays else np.ones((len(ids), sum(self.arms)))
        error = arrays["ERFILE"] if "ERFILE" in arrays else self._uniform_error(flux)
        wavelength, present = self.grid.wavelength, flux > 0
        if "WFILE" in arrays:
            wavelength = np.where(arrays["WFILE"] > 0, arrays["WFILE"], np.nan)
            wavelength = wavelength[0] if (wavelength == wavelength[0]).all() else wavelength
            present &= is_within(wavelength, self._spans).any(axis=0)
        usable = present & (flux >= self._control.real("YCUTOFF", 0))
        with np.errstate(divide="ignore", invalid="ignore"):
            snr = _median(
                np.where((error > 0) & np.isfinite(flux), flux / error, 0).astype(np.float32)
            )
            weight: Any = usable
            if "FILTERFILE" in arrays:
                weights = arrays["FILTERFILE"] / arrays["FILTERFILE"].max()
                if self._control.integer("WINTER") == 1:
                    weights = self._on_data(weights, wavelength)
                weight, error = usable * weights, error / np.sqrt(weights)
        fwhm = self._fwhm(arrays["LSFFILE"], wavelength) if "LSFFILE" in arrays else None
        arms, places = self.arms, None
        if "WFILE" in arrays:
            # Each of the grid's segments has a continuum of its own, and so needs an arm.
            spans = self._spans if self._control.integer("CONT") else self._spans[:1]
            arms, places = arrange(np.atleast_2d(wavelength), spans)
        if places is not None:
            move = partial(placed, places=places, width=sum(arms))
            flux, error, usable, present = map(move, (flux, error, usable, present))
            wavelength, fwhm = move(wavelength), None if fwhm is None else move(fwhm)
        spectra = Spectra(
            flux,
            np.broadcast_to(error, flux.shape),
            wavelength=wavelength,
            medium=self.grid.medium,
            fwhm=fwhm,
            mask=~usable,
            ids=ids,
            arms=arms,
        )
        return Batch(spectra, self._points[rows], weight.sum(axis=1), snr, present, places)

    def _uniform_error(self, flux: Array) -> Array:
        """FERRE takes SNR to hold at the grid's mean flux, which suits only data on its scale."""
        level: Array | float = mean_flux(self.grid)
        if self.grid.is_absolute or self._control.integer("CONT"):
            level = _median(np.nan_to_num(flux))[:, None]
        return np.broadcast_to(level / self._control.real("SNR", 1), flux.shape)

    @cached_property
    def _spans(self) -> Array:
        """(segments, 2) the lowest and highest wavelength of each."""
        axes: list[Any] = [segment.wavelength for segment in self._library.segments]
        return np.array([(axis.min(), axis.max()) for axis in axes])

    def _on_data(self, values: Array, wavelength: Array) -> Array:
        """Move (1 or n, the grid's pixels) values to the data's wavelengths."""
        if "WFILE" not in self._control.files:
            return values
        axis = self._library.wavelength()
        known = np.argsort(axis)[: np.isfinite(axis).sum()]
        n = max(len(values), len(np.atleast_2d(wavelength)))
        pairs = zip(
            np.broadcast_to(wavelength, (n, sum(self.arms))),
            np.broadcast_to(values, (n, len(axis))),
            strict=True,
        )
        return np.array([np.interp(at, axis[known], row[known]) for at, row in pairs])

    def _fwhm(self, pixels: Array, wavelength: Array) -> Array:
        """Convert widths in the grid's pixels to Angstrom."""
        steps = np.ones(self._n_models_pixels)
        if "WFILE" in self._control.files:
            axes: list[Any] = [segment.wavelength for segment in self._library.segments]
            steps = np.abs(np.concatenate([np.gradient(axis) for axis in axes]))
        return self._on_data(pixels * steps, wavelength)


def mean_flux(grid: Grid) -> float:
    """Return the mean over all the models and pixels."""
    factors = grid.factors
    return float(np.mean(factors.scale * (factors.coefficients @ factors.components.mean(axis=1))))


def _median(rows: Array) -> Array:
    """Sorting is vectorised, and several times faster than `np.median`."""
    ordered, size = np.sort(rows, axis=1), rows.shape[1]
    return (ordered[:, (size - 1) // 2] + ordered[:, size // 2]) / 2
