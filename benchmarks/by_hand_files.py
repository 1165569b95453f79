"""Each piece of fauve's own that reads or writes files, beside the library that it replaces.

Both sides of a line start from the same thing, and are checked to give the same numbers.
"""

import io
import re
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from astropy import units
from astropy.coordinates import EarthLocation, SkyCoord
from astropy.io import fits
from astropy.table import Table
from astropy.time import Time
from astropy.utils import iers
from astropy.wcs import WCS
from pyarrow import csv

from benchmarks.harness import DATA, seconds, show
from fauve.catalog import open_catalog, write_catalog
from fauve.catalog.heading import as_columns
from fauve.formats import list_files
from fauve.formats.containers import open_parts
from fauve.formats.ferre.rows import RowReader, write_rows
from fauve.formats.fits.axis import wavelength_axis
from fauve.formats.fits.header import Header
from fauve.formats.fits.observation import observer_velocity
from fauve.formats.text.lists import read_arrays, single_blanks

RNG = np.random.default_rng(0)


def compare(what, ours, libraries, numbers=np.asarray, rtol=1e-6):
    """Show how many times as fast ours is as the fastest of the libraries."""
    for theirs in libraries.values():
        np.testing.assert_allclose(numbers(ours()), numbers(theirs()), rtol=rtol)
    times = {name: seconds(theirs) for name, theirs in libraries.items()}
    best, own = min(times, key=times.get), seconds(ours)
    show(f"{what}, over {best}", f"{times[best] / own:.1f} times as fast", "> 1")


def fits_files():
    images, packed = (
        list_files(DATA / "spectra" / name) for name in ("lamost", "lamost_dr10_files")
    )
    compare(
        "a FITS image",
        lambda: [hdus[0].image[:] for path in images for _, hdus in open_parts(path)],
        {"astropy": lambda: [fits.getdata(path, memmap=False) for path in images]},
        np.hstack,
    )
    compare(
        "a gzipped FITS table",
        lambda: [h[1].sheet.columns["flux"][:] for path in packed for _, h in open_parts(path)],
        {"astropy": lambda: [fits.getdata(path, 1)["FLUX"] for path in packed]},
        np.hstack,
    )


def headers():
    header = fits.Header({"CTYPE1": "WAVE-LOG", "CRVAL1": 5e-7, "CDELT1": 1e-11, "CRPIX1": 1})
    cards, pixels = header.tostring().encode(), np.arange(4000)
    compare(
        "a wavelength axis",
        lambda: [wavelength_axis(Header(cards), len(pixels), "m") for _ in range(50)],
        {"astropy": lambda: [WCS(cards).wcs_pix2world(pixels, 0)[0] for _ in range(50)]},
    )

    def in_astropy(mjd):
        site, star = EarthLocation.from_geodetic(-70.4, -24.6), SkyCoord(30, -20, unit="deg")
        found = star.radial_velocity_correction(obstime=Time(mjd, format="mjd"), location=site)
        return found.to_value(units.km / units.s)

    dates = 58000.1 + np.arange(10)
    with iers.conf.set_temp("auto_download", False):
        compare(
            "a barycentric correction",
            lambda: [observer_velocity(30, -20, mjd, -70.4, -24.6) for mjd in dates],
            {"astropy": lambda: list(map(in_astropy, dates))},
            rtol=2e-3,
        )


def catalogues(folder, n=5000):
    columns = {"id": (4 * 10**18 + np.arange(n)).astype(str), "flags": np.zeros(n, np.int32)}
    columns |= {f"value_{i}": RNG.normal(size=n) for i in range(40)}
    table = Table(columns)
    forms = {
        "fits": {},
        "vot": {"format": "votable", "tabledata_format": "binary"},
        "ecsv": {},
        "csv": {},
    }
    for suffix, options in forms.items():
        ours, theirs = folder / f"ours.{suffix}", folder / f"theirs.{suffix}"
        compare(
            f"writing a catalogue as .{suffix}",
            lambda path=ours: write_catalog(path, columns, {}, {}, overwrite=True) or path,
            {"astropy": lambda p=theirs, o=options: table.write(p, overwrite=True, **o) or p},
            lambda path: Table.read(path)["value_7"],
        )
        compare(
            f"reading a catalogue from .{suffix}",
            lambda path=ours: as_columns(*open_catalog(path)),
            {"astropy": lambda path=ours: Table.read(path).as_array()},
            lambda found: found["value_7"],
        )


def gaias_cells(n=300, width=2401):
    flux = RNG.normal(1, 0.05, (n, width)).astype(np.float32)
    cells = ["[" + ",".join(map(str, row)) + "]" for row in flux]
    text, strings = np.frombuffer("".join(cells).encode(), np.uint8), pa.array(cells)
    offsets = np.cumsum([0, *map(len, cells)])

    def ours():
        read_arrays(text, offsets, arrays := np.full((n, width), np.nan), np.zeros(n, np.int64))
        return arrays.ravel()

    def with_pyarrow():
        numbers = pc.split_pattern(pc.ascii_trim(strings, "[]"), ",").flatten()
        return numbers.cast(pa.float64()).to_numpy()

    def with_numpy():
        return np.loadtxt([cell[1:-1] for cell in cells], delimiter=",").ravel()

    compare("the lists in Gaia's cells", ours, {"pyarrow": with_pyarrow, "NumPy": with_numpy})


def ferres_rows(n=1000, width=961):
    rows = RNG.normal(1, 0.05, (n, width))

    def written(write):
        write(file := io.BytesIO())
        return file.getvalue()

    def write_with_pyarrow(file):
        table = pa.table(list(rows.T.astype(np.float32)), list(map(str, range(width))))
        csv.write_csv(table, file, csv.WriteOptions(include_header=False, delimiter=" "))

    compare(
        "writing FERRE's rows",
        lambda: written(lambda file: write_rows(file, rows)),
        {
            "pyarrow": lambda: written(write_with_pyarrow),
            "NumPy": lambda: written(lambda file: np.savetxt(file, rows, "%12.5E")),
        },
        lambda text: np.loadtxt(io.BytesIO(text)),
        rtol=1e-5,
    )
    text = written(lambda file: write_rows(file, rows))

    def read_with_pyarrow():
        return pc.ascii_split_whitespace(pa.array([text.strip()], pa.string())).flatten()

    compare(
        "reading FERRE's rows",
        lambda: RowReader(io.BytesIO(text)).read(n, width).ravel(),
        {
            "pyarrow": lambda: read_with_pyarrow().cast(pa.float64()).to_numpy(),
            "NumPy": lambda: np.loadtxt(io.BytesIO(text)).ravel(),
        },
    )


def aligned_columns(n=100_000):
    np.savetxt(file := io.BytesIO(), RNG.normal(1, 0.05, (n, 3)), "%12.5f")
    text = file.getvalue()

    def parsed(squeezed):
        reading = csv.ReadOptions(column_names=list("abc"), use_threads=False)
        table = csv.read_csv(pa.BufferReader(squeezed), reading, csv.ParseOptions(delimiter=" "))
        return table["b"].to_numpy()

    compare(
        "aligned columns, squeezed for pyarrow",
        lambda: parsed(single_blanks(text)),
        {
            "re": lambda: parsed(re.sub(rb"(?m)^ +| +(?= )", b"", text)),
            "NumPy": lambda: np.loadtxt(io.BytesIO(text))[:, 1],
        },
    )


def main():
    warnings.simplefilter("ignore")
    fits_files()
    headers()
    with tempfile.TemporaryDirectory() as name:
        catalogues(Path(name))
    gaias_cells()
    ferres_rows()
    aligned_columns()


if __name__ == "__main__":
    main()
