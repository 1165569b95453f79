"""Write Gaia's bulk layout: gzipped ECSV with a row for each star and each array in one cell."""

import csv
import gzip
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fauve.errors import FauveError
from fauve.formats.layouts import gaia
from fauve.formats.writing.binary import Arrays

_TRANSITS = ("combined_transits", "combined_ccds", "deblended_ccds")


def write_gaia_bulk(path: Path, shared: Arrays, chunks: Iterator[Arrays], count: int) -> None:
    wavelength = shared.get("wavelength", np.zeros(1))
    on_sampling = np.allclose(wavelength, gaia.sampling(len(wavelength)), rtol=1e-7)
    if not on_sampling or shared.get("medium") != "vacuum":
        raise FauveError(
            "Gaia's bulk layout holds only even samples from 8460 to 8700 Angstrom in vacuum; "
            "write FITS, HDF5, Parquet or npz instead"
        )
    with gzip.open(path, "wt", compresslevel=1, encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        start = 0
        for rows in chunks:
            places = np.arange(start, start := start + len(rows["flux"]))
            columns = _columns({"id": places.astype(str)} | rows)
            if not places[0]:
                file.write(_header(columns))
                writer.writerow(columns)
            writer.writerows(zip(*map(_cells, columns.values()), strict=True))


def _columns(rows: Arrays) -> Arrays:
    if "error" not in rows:
        raise FauveError("Gaia's bulk layout needs errors; give the spectra some")
    zeros = np.zeros(len(rows["id"]), np.int64)
    columns = {"source_id": rows["id"], "solution_id": zeros, "ra": zeros * np.nan}
    columns |= {"dec": zeros * np.nan, "flux": np.where(rows.get("mask", 0), np.nan, rows["flux"])}
    columns |= {"flux_error": rows["error"]} | dict.fromkeys(_TRANSITS, zeros)
    return columns | {k: a for k, a in rows.items() if a.ndim == 1 and k not in ("id", "source_id")}


def _header(columns: Arrays) -> str:
    # Without a stated frame, they would be taken to be at rest, as Gaia's own are.
    lines = ["%ECSV 1.0", "---", "delimiter: ','", "meta: {specsys: BARYCENT}", "datatype:"]
    for name, values in columns.items():
        kind = "string" if values.ndim == 2 or values.dtype.kind == "U" else values.dtype.name
        subtype = ", subtype: 'float32[null]'" if values.ndim == 2 else ""
        lines.append(f"- {{name: {json.dumps(name)}, datatype: {kind}{subtype}}}")
    return "".join(f"# {line}\n" for line in lines)


def _cells(values: NDArray[Any]) -> list[Any]:
    if values.ndim == 1:
        return values.tolist()
    import pyarrow as pa
    import pyarrow.compute as pc

    finite = np.where(np.isfinite(values), values, np.nan).astype(np.float32)
    numbers = pa.array(finite.ravel()).cast(pa.large_string())
    lists = pa.LargeListArray.from_arrays(np.arange(0, values.size + 1, values.shape[1]), numbers)
    joined = pc.binary_join(lists, pa.scalar(",", pa.large_string()))
    return [f"[{cell.replace('nan', 'NaN')}]" for cell in joined.to_pylist()]
