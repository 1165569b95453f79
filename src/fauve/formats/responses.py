"""`add_responses`: give a grid what it needs in order to measure single elements."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any
from zipfile import ZipFile, is_zipfile

from fauve.errors import FauveError
from fauve.formats.building import build_grid
from fauve.formats.failures import blaming
from fauve.formats.grids import read_grid
from fauve.formats.npz import npz_sheet
from fauve.grid import Grid, GridSource
from fauve.grid.differences import from_differences, from_models
from fauve.grid.responses import Responses
from fauve.grid.storage import BUNDLED
from fauve.kernels.parallel import one_blas_thread

# A response is the small difference of two models, so those are compressed less than usual.
_TOLERANCE = 1e-5


def add_responses(
    grid: GridSource, source: GridSource | Mapping[str, Any], **building: Any
) -> Grid:
    """Return the grid with responses to single elements, in place of any that it had.

    Args:
        grid: a `Grid`, a path, or the name of a bundled grid.
        source: one of these.
            A grid that has responses, such as "optical".
            A folder of models, or a grid, with parameters such as `mg_fe` and perhaps `vmic`.
            Arrays, in a dictionary or an `.npz` file: `wavelength` (p,), the `names` (d,) and
            `parameters` (k, d) of the nodes, their flux `base` (k, p), `elements` (e,), their
            `steps` (e, s) in dex, and the `difference` (k, e, s, p) that each step makes. Also
            `medium`, and any `resolution` or `fwhm`.
        building: for a folder, the options of `build_grid`.
    """
    grid = read_grid(grid)
    with one_blas_thread():
        return grid.with_responses(_read(source, building).scaled_to(grid))


def _read(source: GridSource | Mapping[str, Any], building: dict[str, Any]) -> Responses:
    is_path = isinstance(source, str | PathLike) and source not in BUNDLED
    path = Path(str(source)).expanduser() if is_path else None
    if path and path.is_dir():
        building.setdefault("tolerance", _TOLERANCE)
        with blaming(path):
            return from_models(build_grid(path, **building))
    if building:
        raise FauveError(f"{min(building)} is only for a folder of models; leave it out")
    if isinstance(source, Mapping):
        return from_differences(source)
    if path and is_zipfile(path):
        with blaming(path), path.open("rb") as file:
            sheet = npz_sheet(ZipFile(file), file)
            if "flux" not in sheet.columns:
                arrays = {key: array[:] for key, array in sheet.columns.items()}
                return from_differences({**sheet.meta, **arrays})
    models = read_grid(source)
    return models.responses or from_models(models)
