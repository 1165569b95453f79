"""Write many spectra to one file, a chunk at a time, in the layouts that fauve reads."""

from collections.abc import Iterable, Iterator
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from fauve.catalog import atomic_output
from fauve.errors import FauveError, FileError
from fauve.formats.columns import LAYOUT_VERSION
from fauve.formats.writing.binary import Arrays, write_fits, write_hdf5, write_npz, write_parquet
from fauve.formats.writing.gaia_bulk import write_gaia_bulk
from fauve.spectra import Spectra

WRITERS = {
    ".fits": write_fits,
    ".h5": write_hdf5,
    ".hdf5": write_hdf5,
    ".parquet": write_parquet,
    ".npz": write_npz,
    ".csv.gz": write_gaia_bulk,
    ".ecsv.gz": write_gaia_bulk,
}
"""By the end of the file's name."""

_OPTIONAL = ("wavelength", "resolution", "fwhm", "correlation")


def write_spectra(
    path: str | PathLike[str],
    chunks: Spectra | Iterable[Spectra],
    count: int | None = None,
    *,
    overwrite: bool = False,
) -> None:
    """Write spectra, with their ids and columns, whole or not at all.

    Args:
        path: ending in one of `WRITERS`. Gaia's bulk layout, `.csv.gz`, stores no wavelengths, so
            it takes only spectra on `layouts.gaia.sampling`, and is read back with Gaia's
            resolution and `layouts.gaia.noise_correlation`.
        chunks: spectra, or an iterator of them with the same pixels and columns.
        count: the number of spectra in all the chunks of an iterator.
    """
    suffix = next((end for end in WRITERS if Path(path).name.lower().endswith(end)), None)
    if suffix is None:
        raise FileError(path, f"spectra cannot be written so; end the name in {', '.join(WRITERS)}")
    if isinstance(chunks, Spectra):
        chunks, count = [chunks], len(chunks)
    if not count:
        raise FauveError("give the count of spectra to write, which must be at least one")
    with atomic_output(path, overwrite=overwrite) as temporary:
        remaining = iter(chunks)
        if (first := next(remaining, None)) is None:
            raise FauveError("there are no spectra to write")
        shared = _shared(first)
        WRITERS[suffix](temporary, shared, _rows(chain([first], remaining), shared, count), count)


def _shared(spectra: Spectra) -> dict[str, Any]:
    """Return what holds for every spectrum."""
    shared: dict[str, Any] = {"fauvever": LAYOUT_VERSION, "unit": "Angstrom"}
    for name in ("medium", *_OPTIONAL):
        if (value := getattr(spectra, name)) is not None and np.ndim(value) < 2:
            shared[name] = value
    if isinstance(spectra.instrument, str) and spectra.instrument:
        shared["fauveins"] = spectra.instrument
    if len(spectra.arms) > 1:
        shared["arms"] = spectra.arms
    return {name: np.asarray(value) for name, value in shared.items()}


def _rows(chunks: Iterable[Spectra], shared: dict[str, Any], count: int) -> Iterator[Arrays]:
    written, first = 0, None
    for chunk in filter(len, chunks):
        rows = _per_spectrum(chunk)
        shapes = {name: array.shape[1:] for name, array in rows.items()}
        first, own = first or shapes, _shared(chunk)
        alike = own.keys() == shared.keys() and all(np.array_equal(own[k], shared[k]) for k in own)
        if shapes != first or not alike:
            raise FauveError("the chunks differ in their pixels or columns; write them apart")
        if (written := written + len(chunk)) > count:
            break
        yield rows
    if written != count:
        raise FauveError(f"the chunks do not hold the {count:,} spectra that were announced")


def _per_spectrum(spectra: Spectra) -> Arrays:
    if spectra.error_known is not None and not spectra.error_known.all():
        raise FauveError("some of these spectra have no errors; write those apart, with error=None")
    rows = {} if spectra.ids is None else {"id": spectra.ids}
    rows |= {name: a for name, a in spectra.columns.items() if name not in ("file", "index", "id")}
    for name, dtype in (("flux", None), ("error", spectra.flux.dtype), ("mask", np.uint8)):
        if (values := getattr(spectra, name)) is not None:
            rows[name] = np.ascontiguousarray(np.broadcast_to(values, spectra.flux.shape), dtype)
    for name in (*_OPTIONAL, "barycentric"):
        if np.ndim(values := getattr(spectra, name)) == 2:
            rows[name] = values[:, 0] if values.shape[1] == 1 and name != "correlation" else values
    return rows
