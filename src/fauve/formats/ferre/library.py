"""Read FERRE's grids: text or binary, with several headers, transposed, PCA or a node file."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fauve.errors import FauveError
from fauve.formats.failures import blaming
from fauve.formats.ferre.namelist import Namelist, read_namelist
from fauve.formats.ferre.rows import RowReader
from fauve.formats.lazy import check_size, stored
from fauve.grid import Grid
from fauve.grid.compression import CHUNK, TOLERANCE, compress
from fauve.kernels.parallel import one_blas_thread

UNSMOOTHED = 1e6
"""FERRE needs a resolution, so this one or more stands for models that are not smoothed."""

_USUAL_NAMES = {"m_h": "mh", "fe_h": "feh", "log_g": "logg", "t_eff": "teff"}
_USUAL_NAMES |= dict.fromkeys(("alpha_fe", "a_fe", "alpha_m", "o_mg_si_s_ca_ti"), "alpha")
_USUAL_NAMES |= {name: f"grid_{name}" for name in ("rv", "vsini", "broadening")}


@dataclass(frozen=True)
class Segment:
    """One arm or chip. Photometry and bare vectors have no wavelengths."""

    n_pixels: int
    wavelength: NDArray[np.float64] | None
    resolution: float | None
    medium: str


class SynthFile:
    """One grid file, with its headers read and checked against the size of its data."""

    def __init__(self, path: Path, binary: bool | None = None) -> None:
        self.path = path.with_suffix(".hdr") if path.suffix == ".unf" else path
        with blaming(self.path), self.path.open("rb") as file:
            self.header = read_namelist(file, "SYNTH")
            blocks = [self.header]
            for _ in range(self.header.one("MULTI", int, 0)):
                blocks.append(Namelist(blocks[-1] | read_namelist(file, "SYNTH")))
            self._rows_at = file.tell()
            axes = next((block for block in blocks if "N_OF_DIM" in block), self.header)
            sizes = [block.one("NPIX", int, 0) for block in blocks[1:] or blocks]
            self._sections = [size for size in self.header.many("NPCA", int) if size > 0]
            self._width = self.header.one("NPIX", int, 0) if self._sections else sum(sizes)
            if min(sizes) < 0 or self._width < 1:
                raise FauveError("NPIX is missing or not positive; mend the header")
            self._binary = self.path.suffix == ".hdr" if binary is None else binary
            self.names = _names(axes)
            self.nodes = self._read_nodes(axes)
            if self._sections:
                sizes = sizes if len(blocks) > 1 else [sum(self._sections)]
                self._check_pca(sum(sizes))
            self.segments = list(map(_segment, blocks[1:] or blocks, sizes))

    def _read_nodes(self, axes: Namelist) -> NDArray[np.float64]:
        size = len(self.names)
        if name := axes.one("NODEFILE", str):
            with blaming(path := self.path.parent / name):
                lines = path.read_text().replace(",", " ").splitlines()
                nodes = np.loadtxt(lines or ["none"], comments=("#", "!"), ndmin=2)
                if nodes.shape[1] != size:
                    raise FauveError(f"each line must hold the grid's {size} parameters; mend it")
            self._check_size(len(nodes))
            return nodes
        counts = axes.many("N_P", int, size)
        self._check_size(math.prod(counts) if min(counts) > 0 else -1)
        ends = zip(
            axes.many("LLIMITS", float, size), axes.many("STEPS", float, size), counts, strict=True
        )
        values = [np.round(first + step * np.arange(count), 10) for first, step, count in ends]
        return np.stack(np.meshgrid(*values, indexing="ij"), axis=-1).reshape(-1, size)

    def _check_size(self, n_models: int) -> None:
        if not self._binary:
            # A value takes at least two characters, and a hole may be a single value.
            least = (
                n_models + self._width - 1 if "NODEFILE" in self.header else n_models * self._width
            )
            check_size("the header", 2 * least - 1, self.path.stat().st_size - self._rows_at)
            return
        self._data = self.path.with_name(f"{self.path.name[:-3]}unf")
        if not self._data.is_file():
            packed = self._data.with_suffix(".u16").exists()
            remedy = "convert the 16-bit grid back to it" if packed else "put it beside the header"
            raise FauveError(f"its data file, {self._data.name}, is missing; {remedy}")
        held, needed = self._data.stat().st_size, 4 * n_models * self._width
        if held not in (needed, 2 * needed):
            raise FauveError(
                f"the header claims {needed:,} bytes but {self._data.name} holds {held:,}, so it "
                "is cut short or belongs to another header; fetch it again"
            )
        self._dtype = np.float32 if held == needed else np.float64

    def _check_pca(self, n_pixels: int) -> None:
        if sum(self._sections) != n_pixels or self._width % len(self._sections):
            raise FauveError("NPCA does not agree with NPIX; mend the header")
        tables = (2 + self._width // len(self._sections)) * n_pixels
        check_size("the header", 2 * tables - 1, self.path.stat().st_size - self._rows_at)

    def models(self) -> Iterator[NDArray[Any]]:
        """Yield the flux of the nodes a chunk at a time, with zeros for holes."""
        with blaming(self.path), self.path.open("rb") as file:
            file.seek(self._rows_at)
            reader = RowReader(file, lone_zero_is_row="NODEFILE" in self.header)
            if self._sections:
                mean, _, *vectors = reader.read(
                    2 + self._width // len(self._sections), sum(self._sections)
                )
                section = np.repeat(np.arange(len(self._sections)), self._sections)
                basis = np.vstack([(section == s) * np.array(vectors) for s in np.unique(section)])
            invalid = np.float32(self.header.one("INVALID_CODE", float, 0))
            for rows in self._stored_rows(reader):
                holes = (rows.astype(np.float32) == invalid).all(axis=1) | ~rows.any(axis=1)
                if self._sections:
                    rows = mean + (rows - self.header.one("CONSTANT", float, 0)) @ basis
                yield np.where(holes[:, None], 0, rows)

    def _stored_rows(self, reader: RowReader) -> Iterator[NDArray[Any]]:
        n, width = len(self.nodes), self._width
        chunks = [slice(start, min(start + CHUNK, n)) for start in range(0, n, CHUNK)]
        if self.header.one("TRANSPOSED", int, 0):
            binary = self._binary
            pixels = (
                np.memmap(self._data, self._dtype, "r", shape=(width, n))
                if binary
                else reader.read(width, n)
            )
            yield from (pixels[:, rows].T for rows in chunks)
        elif self._binary:
            with self._data.open("rb") as file:
                yield from map(stored(file, 0, self._dtype, (n, width)).__getitem__, chunks)
        else:
            yield from (reader.read(rows.stop - rows.start, width) for rows in chunks)


def _names(axes: Namelist) -> list[str]:
    size = axes.many("N_OF_DIM", int, 1)[0]
    if not 1 <= size <= 20:
        raise FauveError(f"N_OF_DIM is {size}; give 1 to 20")
    names: list[str] = []
    for i, label in enumerate((axes.get("LABEL", []) + [None] * size)[:size]):
        name = "_".join(re.findall(r"[a-z0-9]+", str(label or "").lower())) or f"p{i + 1}"
        name = _USUAL_NAMES.get(name, name)
        names.append(f"{name}_{i + 1}" if name in names else name)
    return names


def _segment(block: Namelist, n_pixels: int) -> Segment:
    resolution, wavelength = block.one("RESOLUTION", float), None
    if "WAVE" in block and resolution != 0:
        start, step = block.many("WAVE", float, 2)
        axis, scale = start + step * np.arange(n_pixels), block.one("LOGW", int, 0)
        with np.errstate(over="ignore"):
            wavelength = (
                (10**axis if scale == 1 else np.exp(axis) if scale == 2 else axis) if step else None
            )
    return Segment(
        n_pixels, wavelength, resolution, "vacuum" if block.one("VACUUM", int) else "air"
    )


class Library:
    """One or more grid files with the same nodes, whose pixels follow one another."""

    def __init__(self, paths: Sequence[Path], binary: bool | None = None) -> None:
        self._files = [SynthFile(path, binary) for path in paths]
        first = self._files[0]
        for other in self._files[1:]:
            if other.nodes.shape != first.nodes.shape or not np.allclose(other.nodes, first.nodes):
                raise FauveError(f"{other.path} and {first.path} have different axes; use one set")
        self.segments = [s for file in self._files for s in file.segments if s.n_pixels]

    def grid(self, tolerance: float = TOLERANCE, *, smoothed: bool | None = None) -> Grid:
        """Return the spectra on their wavelengths. Where arms overlap, each keeps its half.

        `smoothed` overrides what the headers say about whether the models have been smoothed.
        """
        spectral = [segment for segment in self.segments if segment.wavelength is not None]
        if not spectral:
            return self._grid(np.vstack(list(self._models())), tolerance)
        if len({segment.medium for segment in spectral}) > 1:
            raise FauveError("some headers are in air and some in vacuum; mend VACUUM")
        wavelength = self.wavelength()
        kept = np.flatnonzero(np.isfinite(wavelength))
        sizes = [segment.n_pixels for segment in self.segments]
        powers = np.repeat([s.resolution or UNSMOOTHED for s in self.segments], sizes)[kept]
        smoothed = powers.min() < UNSMOOTHED if smoothed is None else smoothed
        with one_blas_thread():
            factors = compress((rows[:, kept] for rows in self._models()), tolerance)
        resolution = (powers if np.ptp(powers) else powers[0]) if smoothed else None
        pixels = {"wavelength": wavelength[kept], "medium": spectral[0].medium}
        return self._grid(factors, tolerance, resolution=resolution, **pixels)

    def wavelength(self) -> NDArray[np.float64]:
        """Return each pixel's wavelength, or NaN if it has none or is left to another arm."""
        axes = [
            np.full(s.n_pixels, np.nan) if s.wavelength is None else s.wavelength.copy()
            for s in self.segments
        ]
        spectral = sorted((axis for axis in axes if np.isfinite(axis[0])), key=np.min)
        for i, red in enumerate(spectral):
            for blue in spectral[:i]:
                low, high = np.fmin.reduce(red), np.fmax.reduce(blue)
                border = (low + high) / 2 if np.fmax.reduce(red) > high else high
                blue[blue > border], red[red <= border] = np.nan, np.nan
        return np.concatenate(axes)

    def pixel_grid(self, axis: NDArray[Any], tolerance: float = TOLERANCE) -> Grid:
        """Return every pixel in the file's order, on a made-up `axis`, for data that match them."""
        with one_blas_thread():
            return self._grid(compress(self._models(), tolerance), tolerance, wavelength=axis)

    def _models(self) -> Iterator[NDArray[Any]]:
        for parts in zip(*(file.models() for file in self._files), strict=True):
            yield np.hstack(parts) * np.all([part.any(axis=1) for part in parts], axis=0)[:, None]

    def _grid(self, flux: Any, tolerance: float, **pixels: Any) -> Grid:
        first = self._files[0]
        description = first.header.one("ID", str, "")
        return Grid(
            first.nodes,
            flux,
            names=first.names,
            tolerance=tolerance,
            description=description,
            **pixels,
        )
