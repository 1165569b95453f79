"""Stream rows of arrays into FITS, HDF5, Parquet and npz files.

Each writer takes the path, the values that all spectra share, the chunks, and their total length.
"""

import json
import os
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import IO, Any
from zipfile import ZipFile

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from fauve.errors import FauveError
from fauve.formats.parquet import METADATA_KEY

Arrays = dict[str, NDArray[Any]]
"""Arrays with a row for each spectrum of a chunk."""

# The width of a text column is fixed by the first chunk, so it leaves room for longer ids.
_SPARE_CHARACTERS = 16
_FITS_KEYS = {"resolution": "SPEC_RES", "fwhm": "SPECFWHM"}
_UNITS = {"wavelength": "Angstrom", "fwhm": "Angstrom"}
_ROW_GROUP = 2048


def write_fits(path: Path, shared: Arrays, chunks: Iterator[Arrays], count: int) -> None:
    """Write a table with a row for each spectrum, after an image for each shared array."""
    from astropy.io import fits

    from fauve.catalog.fits_table import write_table

    images = [fits.ImageHDU(a, name=name) for name, a in shared.items() if a.ndim]
    for image in images:
        image.header["BUNIT"] = _UNITS.get(image.name.lower(), "")
    fits.HDUList([fits.PrimaryHDU(), *images]).writeto(path)
    single = {name: a.item() for name, a in shared.items() if not a.ndim and name != "unit"}
    cards = {"EXTNAME": "SPECTRA"} | {_FITS_KEYS.get(name, name): v for name, v in single.items()}
    first = next(chunks)
    dtypes = {name: np.dtype((_stored_type(a), a.shape[1:])) for name, a in first.items()}
    encoded = (
        {name: _encoded(values, dtypes[name], name) for name, values in rows.items()}
        for rows in chain([first], chunks)
    )
    with path.open("r+b") as file:
        file.seek(0, os.SEEK_END)
        write_table(file, dtypes, _UNITS, cards, encoded)


def _stored_type(values: NDArray[Any]) -> np.dtype[Any]:
    if values.dtype.kind != "U":
        return values.dtype
    return np.dtype(f"S{np.strings.encode(values, 'utf-8').itemsize + _SPARE_CHARACTERS}")


def _encoded(values: NDArray[Any], dtype: np.dtype[Any], name: str) -> NDArray[Any]:
    """Encode text, and refuse to cut it short."""
    if values.dtype.kind != "U":
        return values
    encoded = np.strings.encode(values, "utf-8")
    if encoded.itemsize > dtype.itemsize:
        raise FauveError(f"a later {name} is far longer than the first ones; write Parquet instead")
    return encoded


def write_hdf5(path: Path, shared: Arrays, chunks: Iterator[Arrays], count: int) -> None:
    """Write a dataset for each array, and an attribute for each single value."""
    import h5py

    with h5py.File(path, "w") as file:
        file.attrs.update({name: value.item() for name, value in shared.items() if not value.ndim})
        file.update({name: value for name, value in shared.items() if value.ndim})
        start = 0
        for rows in chunks:
            for name, values in rows.items():
                if not start:
                    file.create_dataset(name, (count, *values.shape[1:]), _stored_type(values))
                file[name][start : start + len(values)] = _encoded(values, file[name].dtype, name)
            start += len(rows["flux"])


def write_parquet(path: Path, shared: Arrays, chunks: Iterator[Arrays], count: int) -> None:
    """Write a list column for each array, with what is shared as JSON in the metadata."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    def column(values: NDArray[Any]) -> Any:
        flat = pa.array(values.ravel())
        if values.ndim == 1:
            return flat
        kind = pa.list_(pa.field("element", flat.type, nullable=False), values.shape[1])
        return pa.FixedSizeListArray.from_arrays(flat, type=kind)

    tables = (pa.table({name: column(a) for name, a in rows.items()}) for rows in chunks)
    first = next(tables)
    metadata = {METADATA_KEY: json.dumps({name: value.tolist() for name, value in shared.items()})}
    schema = pa.schema([field.with_nullable(False) for field in first.schema], metadata)
    # Noise does not compress, and dictionaries and statistics of it only cost time.
    plain = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    with pq.ParquetWriter(path, schema, **plain) as writer:
        for table in chain([first], tables):
            writer.write_table(table.cast(schema), _ROW_GROUP)


def write_npz(path: Path, shared: Arrays, chunks: Iterator[Arrays], count: int) -> None:
    """Write an uncompressed archive. Arrays must follow one another, so they wait on disk."""
    with ExitStack() as stack:
        waiting: dict[str, tuple[IO[bytes], NDArray[Any]]] = {}
        columns = defaultdict(list)
        for rows in chunks:
            for name, values in rows.items():
                if values.ndim == 1:
                    columns["ids" if name == "id" else name].append(values)
                    continue
                if name not in waiting:
                    spool: IO[bytes] = stack.enter_context(tempfile.TemporaryFile(dir=path.parent))
                    waiting[name] = spool, values[:0].copy()
                spool, like = waiting[name]
                spool.write(np.ascontiguousarray(values, like.dtype).data)
        archive = stack.enter_context(ZipFile(path, "w"))
        for name, values in (shared | {k: np.concatenate(v) for k, v in columns.items()}).items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                npy.write_array(member, values, allow_pickle=False)
        for name, (spool, like) in waiting.items():
            header = npy.header_data_from_array_1_0(like) | {"shape": (count, like.shape[1])}
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                npy.write_array_header_1_0(member, header)
                spool.seek(0)
                shutil.copyfileobj(spool, member, 1 << 22)
