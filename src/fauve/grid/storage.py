"""fauve's own grid file: one versioned HDF5 file. The layout is in docs/grids.md."""

from __future__ import annotations

import json
from functools import cache, partial
from importlib import resources
from os import PathLike
from typing import TYPE_CHECKING, Any

from fauve.catalog import atomic_output
from fauve.errors import FauveError, FileError
from fauve.grid.compression import Factors

if TYPE_CHECKING:
    from fauve.grid.grid import Grid
    from fauve.grid.responses import Responses

FORMAT = "fauve grid"
VERSION = 2

BUNDLED = ("rvs", "rvs-raw", "optical", "optical-raw")
"""The bundled grids, each with its calibration and without."""

_FACTORS = ("coefficients", "components", "scale")
_OPTIONAL = ("wavelength", "resolution", "fwhm", "lengths")
_SETTINGS = ("names", "units", "medium", "tolerance", "description")
_OF_RESPONSES = ("elements", "names", "medium", "calibration")


def write_grid(grid: Grid, path: str | PathLike[str], *, overwrite: bool) -> None:
    """Write a grid, whole or not at all."""
    import h5py

    arrays = {"parameters": grid.parameters, "compression_error": grid.factors.error}
    arrays |= {name: getattr(grid.factors, name) for name in _FACTORS}
    arrays |= {name: getattr(grid, name) for name in _OPTIONAL if getattr(grid, name) is not None}
    if grid.calibration is not None:
        arrays |= {f"calibration/{name}": a for name, a in grid.calibration.arrays().items()}
    with atomic_output(path, overwrite=overwrite) as temporary, h5py.File(temporary, "w") as file:
        file.attrs.update(format=FORMAT, version=VERSION, was_reordered=grid.was_reordered)
        file.attrs["settings"] = json.dumps({name: getattr(grid, name) for name in _SETTINGS})
        if grid.calibration is not None:
            file.attrs["calibration"] = json.dumps(grid.calibration.record)
        for name, array in arrays.items():
            file.create_dataset(name, data=array, fletcher32=getattr(array, "size", 0) > 1)
        if grid.responses is not None:
            store_responses(grid.responses, file)


def store_responses(responses: Responses, file: Any) -> None:
    """Add responses to an open HDF5 file."""
    group = file.create_group("responses")
    group.attrs["settings"] = json.dumps({name: getattr(responses, name) for name in _OF_RESPONSES})
    for name, array in responses.arrays().items():
        group.create_dataset(name, data=array, fletcher32=True, shuffle=True, compression="gzip")


def load_grid(path: str | PathLike[str]) -> Grid:
    """Read a file that `write_grid` wrote."""
    import h5py

    try:
        with h5py.File(path, "r") as file:
            return _read(file)
    except FauveError as error:
        raise FileError(path, str(error)) from None
    except (OSError, KeyError, TypeError, ValueError, IndexError) as error:
        raise FileError(path, f"the grid is damaged ({error}); copy or build it again") from None


def load_bundled(name: str) -> Grid:
    """Read one of `BUNDLED`."""
    stem = name.removesuffix("-raw")
    with resources.as_file(resources.files("fauve.grid") / "data" / f"{stem}.h5") as path:
        grid = load_grid(path).with_responses(partial(_bundled_responses, stem))
    return grid if name == stem else grid.with_calibration(None)


@cache
def _bundled_responses(name: str) -> Responses:
    """They have a file of their own, so that a fit without elements never reads them."""
    import h5py

    source = resources.files("fauve.grid") / "data" / f"{name}-responses.h5"
    with resources.as_file(source) as path, h5py.File(path, "r") as file:
        return _read_responses(file["responses"])


def _read_responses(group: Any) -> Responses:
    from fauve.grid.responses import Responses

    found = json.loads(group.attrs["settings"]) | {name: _array(a) for name, a in group.items()}
    return Responses(**found | {name: tuple(found[name]) for name in ("elements", "names")})


def _read(file: Any) -> Grid:
    from fauve.grid.grid import Grid

    if file.attrs.get("format") != FORMAT:
        raise FauveError("this HDF5 file is not a fauve grid; make one with `fauve grid build`")
    if (version := file.attrs["version"]) > VERSION:
        raise FauveError(f"the grid is in format {version}, newer than {VERSION}; upgrade fauve")
    arrays = {name: _array(file[name]) for name in _FACTORS}
    factors = Factors(**arrays, error=float(file["compression_error"][()]))
    optional = {name: _array(file[name]) for name in _OPTIONAL if name in file}
    settings = json.loads(file.attrs["settings"])
    grid = Grid(_array(file["parameters"]), factors, **optional, **settings)
    grid.was_reordered = bool(file.attrs.get("was_reordered", False))
    if "responses" in file:
        grid = grid.with_responses(_read_responses(file["responses"]))
    if "calibration" not in file:
        return grid
    from fauve.grid.calibration import Calibration

    learnt = {name: _array(dataset) for name, dataset in file["calibration"].items()}
    return grid.with_calibration(
        Calibration(**learnt, record=json.loads(file.attrs["calibration"]))
    )


def _array(dataset: Any) -> Any:
    """Read a dataset, unless it claims more than the file holds."""
    if dataset.nbytes > dataset.id.get_storage_size() and dataset.compression is None:
        raise OSError(f"{dataset.name} claims more data than the file holds")
    return dataset[()]
