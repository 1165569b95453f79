"""HDF5: each group's datasets, or a table stored as one compound dataset."""

from collections.abc import Iterator
from typing import Any

from fauve.formats.lazy import Lazy, check_size
from fauve.formats.names import find_role
from fauve.formats.sheet import Sheet, as_text, sheet_from_arrays

# No filter shrinks measurements by more than this.
_BEST_RATIO = 2000
# Small datasets are often left unwritten on purpose.
_HARMLESS = 1 << 20


def hdf5_sheets(file: Any) -> Iterator[Sheet]:
    """Yield a sheet for each group and each table in an open file."""
    import h5py

    groups = [file]
    file.visititems(lambda _, item: groups.append(item) if isinstance(item, h5py.Group) else None)
    axis = find_role("wavelength", (name for name in file if isinstance(file[name], h5py.Dataset)))
    for group in groups:
        datasets = {name: item for name, item in group.items() if isinstance(item, h5py.Dataset)}
        if axis and find_role("flux", datasets) and not find_role("wavelength", datasets):
            datasets[axis] = file[axis]
        for dataset in datasets.values():
            ratio = _BEST_RATIO if dataset.id.get_create_plist().get_nfilters() else 1
            if dataset.nbytes > _HARMLESS and not (dataset.is_virtual or dataset.dtype.hasobject):
                check_size(dataset.name, dataset.nbytes, ratio * dataset.id.get_storage_size())
        meta = {**file.attrs, **group.attrs}
        plain = {name: item for name, item in datasets.items() if not item.dtype.names}
        stated = {name: d.attrs.get("unit", d.attrs.get("units")) for name, d in plain.items()}
        units = {name: as_text(unit).item() for name, unit in stated.items() if unit is not None}
        shared = meta | {name: _lazy(d) if d.shape else d[()] for name, d in plain.items()}
        for table in (item for item in datasets.values() if item.dtype.names):
            fields = {name: _lazy(table.fields(name), table, name) for name in table.dtype.names}
            yield sheet_from_arrays(shared | dict(table.attrs) | fields, units)
        if plain:
            yield sheet_from_arrays(shared, units)


def _lazy(view: Any, table: Any = None, field: str = "") -> Lazy:
    shape = view.shape if table is None else table.shape + table.dtype[field].shape
    return Lazy(shape, lambda start, stop: view[start:stop])
