"""The file beside a catalogue that holds the arrays which `keep_model` and `keep_path` ask for.

`stars.fits` and `stars.csv` give it the same name, so it records the run that it belongs to.
"""

import glob
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fauve.catalog import check_output, stored_meta
from fauve.catalog.heading import Heading
from fauve.errors import FileError
from fauve.survey.part import Part, array_shapes, place_of

SUFFIX, FORMAT, VERSION = ".models.h5", "fauve models", 1


def side_file(catalog: Path) -> Path:
    return catalog.with_suffix(SUFFIX)


def same_run(one: Mapping[str, Any], other: Mapping[str, Any]) -> bool:
    """Tell whether two provenances are those of one share of one run."""
    return "run" in one and all(one.get(key) == other.get(key) for key in ("run", "shard"))


def check_side_file(catalog: Path, *, overwrite: bool) -> None:
    """Refuse to replace the models of another catalogue, even with `overwrite`."""
    for other in _owners(side_file(catalog)):
        if other != catalog:
            raise FileError(
                side_file(catalog),
                f"this holds the models of {other.name}; give the catalogue another name, or "
                "remove those models",
            )
    check_output(side_file(catalog), overwrite=overwrite)


def is_sole_owner(catalog: Path) -> bool:
    """Tell whether there is a side file that belongs to this catalogue and to no other."""
    return _owners(side_file(catalog)) == [catalog]


def _owners(side: Path) -> list[Path]:
    """Return the catalogues beside a side file that were written by the same run."""
    if not side.is_file():
        return []
    import h5py

    try:
        with h5py.File(side) as file:
            meta = json.loads(file.attrs["fauve"])
    except (OSError, KeyError, ValueError):
        return []
    beside = side.parent.glob(glob.escape(side.name.removesuffix(SUFFIX)) + ".*")
    return [f for f in beside if side_file(f) == side and same_run(meta, stored_meta(f))]


def write_arrays(path: Path, heading: Heading, parts: Sequence[Part]) -> None:
    import h5py

    n_rows, first = sum(map(len, parts)), 0
    # Through a Python file, a full disk is an ordinary OSError.
    with path.open("w+b") as opened, h5py.File(opened, "w") as file:
        file.attrs.update(format=FORMAT, version=VERSION, fauve=heading.record())
        file.create_dataset(
            "id", (n_rows,), h5py.string_dtype(length=heading.dtypes["id"].itemsize)
        )
        for name, shape in array_shapes(parts).items():
            file.create_dataset(name, (n_rows, *shape), np.float64, fillvalue=np.nan)
        for part in filter(len, parts):
            ids = [name.encode() for rows in part.chunks() for name in rows["id"].to_pylist()]
            file["id"][first : first + len(part)] = np.array(ids, file["id"].dtype)
            for name, array in part.kept_arrays().items():
                file[name][place_of(array, first)] = array
            first += len(part)
