"""Open a grid of models, in fauve's own file or in someone else's."""

from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np

from fauve.errors import FauveError, FileError
from fauve.formats.containers import kind_of
from fauve.formats.failures import blaming
from fauve.formats.ferre.export import write_ferre_grid
from fauve.formats.ferre.library import Library
from fauve.formats.npz import is_npz, npz_sheet
from fauve.formats.sheet import Sheet, as_text
from fauve.grid import Grid, GridSource
from fauve.grid.compression import CHUNK, TOLERANCE, Factors, compress, truncate
from fauve.grid.storage import BUNDLED, load_bundled, load_grid
from fauve.kernels.parallel import one_blas_thread


def read_grid(source: GridSource = "rvs") -> Grid:
    """Open a grid.

    Args:
        source: "rvs" or "optical", or either with "-raw" for no calibration; the path
            of fauve's HDF5 file, an `.npz` file or a FERRE grid; or a `Grid`, which is returned.
    """
    if isinstance(source, Grid):
        return source
    is_bundled = isinstance(source, str) and source in BUNDLED
    grid = load_bundled(str(source)) if is_bundled else _load(Path(source).expanduser())
    grid.name = Path(source).name
    return grid


def _load(path: Path) -> Grid:
    with blaming(path):
        if not path.is_file():
            folder = "this is a folder; make a grid of its models with `fauve grid build`"
            absent = f"there is no such grid; give a file, or one of {', '.join(BUNDLED)}"
            raise FauveError(folder if path.is_dir() else absent)
        return _read(path)


def write_grid(grid: Grid, path: str | PathLike[str], *, overwrite: bool = False) -> list[str]:
    """Write FERRE's form if the name ends in `.dat` or `.hdr`, and fauve's own for `.h5`.

    Returns a note on each thing that the form could not hold as it was.
    """
    if Path(path).suffix in (".dat", ".hdr"):
        return write_ferre_grid(grid, Path(path), overwrite=overwrite)
    if Path(path).suffix.lower() not in (".h5", ".hdf5"):
        raise FileError(path, "grids are not written in this form; name it .h5, .dat or .hdr")
    grid.write(path, overwrite=overwrite)
    return []


def _read(path: Path) -> Grid:
    with path.open("rb") as file:
        kind = kind_of(file)
        if kind == "hdf5":
            return load_grid(path)
        if path.suffix == ".unf" or b"&SYNTH" in file.read(4096).upper():
            return Library([path]).grid()
        if kind == "zip" and is_npz(archive := ZipFile(file)):
            return _from_arrays(npz_sheet(archive, file))
    raise FauveError(
        "this is not a grid in fauve's, FERRE's or the .npz form; make one with `fauve grid build`"
    )


def _from_arrays(sheet: Sheet) -> Grid:
    arrays = sheet.columns
    factored = {"coefficients", "components"} <= arrays.keys()
    for key in ["parameters"] + ([] if factored else ["flux"]):
        if key not in arrays:
            raise FauveError(f"there is no array {key!r}; a grid needs `parameters` and `flux`")
    stated = ("wavelength", "resolution", "fwhm", "medium")
    given: dict[str, Any] = {
        key: arrays[key][:] if key in arrays else sheet.meta.get(key) for key in stated
    }
    names = arrays["names"][:] if "names" in arrays else sheet.meta.get("names")
    models = arrays["coefficients" if factored else "flux"]
    if models.ndim != 2 or len(models) != len(arrays["parameters"]):
        raise FauveError(
            f"the models have shape {models.shape}; give a row for each of the "
            f"{len(arrays['parameters'])} rows of parameters"
        )
    with one_blas_thread():
        if factored:
            flux: Any = _from_factors(arrays)
        else:
            flux = models[:] if given["wavelength"] is None else compress(_chunks(models))
    return Grid(
        arrays["parameters"][:],
        flux,
        names=None if names is None else np.atleast_1d(as_text(names)).tolist(),
        description=str(sheet.meta.get("description", "")),
        **given,
    )


def _chunks(models: Any) -> Iterator[Any]:
    return (models[row : row + CHUNK] for row in range(0, len(models), CHUNK))


def _from_factors(arrays: dict[str, Any]) -> Factors:
    """Convert flux = mean + coefficients @ components, without ever forming the flux."""
    coefficients, components = (
        arrays[key][:].astype(float) for key in ("coefficients", "components")
    )
    if "mean" in arrays:
        coefficients = np.column_stack([np.ones(len(coefficients)), coefficients])
        components = np.vstack([arrays["mean"][:], components])
    coefficients[~np.isfinite(coefficients).all(axis=1)] = 0
    power = np.sum(coefficients @ (components @ components.T) * coefficients, axis=1)
    scale = np.sqrt(power / components.shape[1])
    coefficients /= np.where(scale > 0, scale, 1)[:, None]
    factors = Factors(coefficients.astype(np.float32), components.astype(np.float32), scale)
    return truncate(factors, TOLERANCE)
