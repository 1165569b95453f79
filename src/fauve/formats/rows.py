"""Decide whether the rows of arrays are pixels, orders or stars, and arrange them as spectra."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fauve.errors import FauveError
from fauve.formats.failures import NoSpectrum
from fauve.formats.lazy import Lazy, derived, padded
from fauve.formats.names import letters
from fauve.formats.sheet import Sheet, as_ids

_ORDER_COLUMNS = {"order", "orders", "sporder", "echorder", "arm", "chip", "ccd", "segment"}
_MOST_ORDERS = 400
# Fewer pixels than this between two steps back are rows out of place, not an order or a star.
_SHORTEST_RUN = 10


@dataclass
class Arranged:
    """Arrays with a row for each spectrum, under their roles.

    Attributes:
        firsts: where each spectrum starts, in a table of one pixel a row.
    """

    arrays: dict[str, Any]
    ids: Any = None
    arms: tuple[int, ...] = ()
    firsts: NDArray[np.intp] | None = None

    def per_spectrum(self, column: Any) -> Any:
        """Return a column's value for each spectrum, or None if it has none."""
        if not isinstance(column, Lazy | np.ndarray):
            return column
        n = len(self.arrays["flux"]) if self.arrays["flux"].ndim > 1 else 1
        if self.firsts is None:
            return column if column.shape[:1] in ((), (n,)) else None
        return column[:1] if n == 1 else column[:][self.firsts]


def are_orders(ranges: NDArray[Any]) -> bool:
    """Tell whether (n, 2) ranges step through the spectrum, as an echelle's or arms' do.

    An image slicer gives each order twice. Fibres and slits all share much of their range.
    """
    low, high = ranges[np.argsort(ranges[:, 0])].T
    span = high - low
    apart = (low[2:] - low[:-2] > 0.2 * np.minimum(span[2:], span[:-2])).all()
    return len(low) > 1 and bool(apart and high.min() - low.max() < 0.5 * np.median(span))


def wavelength_ranges(wavelength: Any) -> NDArray[Any]:
    """Return (n, 2) limits of (n, pixels) wavelengths, with NaN for a row that has none."""
    known = np.where(wavelength > 0, wavelength, np.nan)
    return np.column_stack([np.fmin.reduce(known, axis=1), np.fmax.reduce(known, axis=1)])


def orders_or_stars(what: str) -> FauveError:
    return FauveError(
        f"its {what} cover different wavelengths, and nothing says whose they are; if they are "
        "different stars choose id=each, and if they are one star's give --column id=file"
    )


def one_spectrum_a_row(
    arrays: dict[str, Any], ids: Any, sheet: Sheet, grouping: str | None, is_named: bool
) -> Arranged:
    """Rows are stars, unless they are the orders of the one star that the file `is_named` for."""
    shape = arrays["flux"].shape
    if "wavelength" in arrays and arrays["wavelength"].shape == shape[:1] != shape[1:]:
        arrays = {role: a[:].T if a.shape == shape else a for role, a in arrays.items()}
    n, n_pixels = shape = arrays["flux"].shape
    for role, array in list(arrays.items()):
        if array.shape == (1, n_pixels) and n > 1:
            arrays[role] = array[:][0]
        elif array.shape == (n,) != (n_pixels,):
            arrays[role] = derived(array, lambda values: values[:, None], (n, 1))
            if role == "mask":  # A grade for the whole spectrum says nothing of its pixels.
                del arrays[role]
    if ids is not None and ids.shape != (n,):
        raise FauveError(f"there are {len(ids):,} ids for {n:,} spectra; give one for each")
    wavelength = arrays.get("wavelength")
    if n == 1 or wavelength is None or grouping == "each":
        return Arranged(arrays, ids)
    if grouping != "file":
        if wavelength.shape != shape or n > _MOST_ORDERS:
            return Arranged(arrays, ids)
        if ids is not None and len(np.unique(ids[:])) > 1:
            return Arranged(arrays, ids)
    ranges = wavelength_ranges(np.broadcast_to(wavelength[:], shape))
    order = np.argsort(ranges[:, 0], kind="stable")[: np.isfinite(ranges[:, 0]).sum()]
    if not len(order) or (grouping != "file" and not are_orders(ranges[order])):
        return Arranged(arrays, ids)
    if not (grouping or is_named or ids is not None or _order_columns(sheet)):
        raise orders_or_stars("rows")
    joined = {role: np.broadcast_to(a[:], shape)[order].ravel() for role, a in arrays.items()}
    return Arranged(joined, ids if ids is None else ids[:1], (n_pixels,) * len(order), order[:1])


def one_pixel_a_row(
    arrays: dict[str, Any], ids: Any, sheet: Sheet, grouping: str | None
) -> Arranged:
    """Rows with the same id make one spectrum. Without a `grouping`, none may start again."""
    n_rows = len(arrays["flux"])
    if n_rows < 2:
        raise NoSpectrum("the table has fewer than two pixels; fetch or write it again")
    arrays = {role: a[:] for role, a in arrays.items()}
    labels = None if ids is None or len(ids) not in (1, n_rows) else ids[:]
    if _ends_in_sum(arrays.get("wavelength"), arrays["flux"]):
        arrays = {role: a[: n_rows - 1] for role, a in arrays.items()}
        labels, n_rows = None if labels is None else labels[: n_rows - 1], n_rows - 1
    arrays = {role: a if len(a) > 1 else a[0] for role, a in arrays.items()}
    order, starts = _group(labels)
    firsts = starts if order is None else order[starts]
    if len(starts) == n_rows:  # An id that changes with every pixel only counts the rows.
        labels, order, starts, firsts = None, None, starts[:1], firsts[:1]
    names = None if labels is None else as_ids(labels[firsts])
    if order is not None:
        arrays = {role: values[order] for role, values in arrays.items()}
    if "wavelength" in arrays and arrays["wavelength"].shape == (n_rows,):
        runs = _runs(arrays["wavelength"], starts, sheet, order, grouping)
        if grouping == "each":
            starts = firsts = runs
        elif len(starts) == 1:
            arms = (end - start for start, end in pairwise([*runs.tolist(), n_rows]))
            return Arranged(arrays, names, tuple(arms), firsts)
    if len(starts) > 1:
        lengths = np.diff(starts, append=n_rows)
        for role, values in arrays.items():
            values = values if role == "mask" else values.astype(np.result_type(values, np.float32))
            arrays[role] = padded(values, starts, lengths)
    return Arranged(arrays, names, (), firsts)


def _ends_in_sum(wavelength: Any, flux: Any) -> bool:
    """Tell whether the last row is a spreadsheet's totals, with no label."""
    if wavelength is None or len(flux) < _SHORTEST_RUN or wavelength[-1] < 2 * wavelength[-2]:
        return False
    return bool(np.isclose(flux[-1], np.nansum(flux[:-1]), rtol=1e-3, atol=0))


def _group(labels: Any) -> tuple[Any, Any]:
    """Return an order that brings equal labels together, or None, and where each group starts."""
    # Comparing all the bytes at once is ten times faster than comparing text.
    if labels is None or labels.tobytes() == labels[:1].tobytes() * len(labels):
        return None, np.zeros(1, int)
    starts = np.append(0, np.flatnonzero(labels[1:] != labels[:-1]) + 1)
    if len(set(labels[starts].tolist())) == len(starts):
        return None, starts
    _, first, group = np.unique(labels, return_index=True, return_inverse=True)
    order = np.argsort(first[group], kind="stable")
    return order, np.flatnonzero(np.diff(first[group][order], prepend=-1))


def _runs(wavelength: Any, starts: Any, sheet: Sheet, order: Any, grouping: str | None) -> Any:
    """Return the rows at which a spectrum starts, or within one an order or an exposure."""
    rising = wavelength[1:] > wavelength[:-1]
    if len(starts) > 1:
        rising[starts[1:] - 1] = True
    if np.count_nonzero(rising) == len(rising):
        return starts
    ends, runs = np.append(starts[1:], len(wavelength)), [starts]
    for i in np.unique(np.searchsorted(starts, np.flatnonzero(~rising), "right") - 1):
        rows = starts[i] + np.flatnonzero(wavelength[starts[i] : ends[i]] > 0)
        in_file = rows if order is None else order[rows]
        restarts = _restarts(wavelength[rows], sheet, in_file, grouping)
        runs.append(rows[restarts])
    return np.unique(np.concatenate(runs))


def _restarts(wavelength: Any, sheet: Sheet, rows: Any, grouping: str | None) -> Any:
    """Return where one spectrum's later arms start, if it has any. `rows` are the sheet's."""
    steps = np.diff(wavelength)
    back = steps < 0 if np.sum(steps > 0) >= np.sum(steps < 0) else steps > 0
    edges = np.concatenate([[0], np.flatnonzero(back) + 1, [len(wavelength)]])
    long = np.diff(edges) >= _SHORTEST_RUN
    starts, ends = edges[:-1][long], edges[1:][long]
    # The ends of a run may be rows out of place.
    ranges = np.sort(np.column_stack([wavelength[starts + 1], wavelength[ends - 2]]), axis=1)
    low, high = ranges[np.argsort(ranges[:, 0])].T
    overlap = (low[1:] < high[:-1]).any()
    repeated = len(np.unique(wavelength)) < 0.6 * len(wavelength)
    is_one_run = len(starts) < 2
    if is_one_run and (not repeated or grouping not in (None, "each")):
        return starts[:0]
    if not is_one_run and (grouping or (overlap and _order_columns(sheet))):
        return starts[1:]

    def tells_apart(column: Any) -> bool:
        values = column[rows]
        if not is_one_run:
            firsts = values[starts + 1]
            return len(np.unique(firsts)) > 1 and bool((firsts == values[ends - 2]).all())
        n_stars = len(np.unique(values))
        return 1 < n_stars <= 2 * len(wavelength) / len(np.unique(wavelength))

    label = _label_column(sheet, tells_apart)
    if not label and not (overlap or repeated):
        return starts[:0]
    if not label and are_orders(ranges):
        return starts[1:]
    if is_one_run and not label:
        raise FauveError(
            "the wavelengths are repeated; if that is not from rounding them or from mixing "
            "stars without their ids, give --column id=file"
        )
    where = "are repeated" if is_one_run else f"start again in row {rows[starts[1]] + 1:,}"
    raise FauveError(
        f"the wavelengths {where}, so this is not one spectrum; if it is all one star's choose "
        f"id=file, and if not, give --column id={label or 'each'}"
    )


def _label_column(sheet: Sheet, tells_apart: Callable[[Any], bool]) -> str | None:
    """Return the first column of text or whole numbers that could be the stars' ids."""
    n_rows = max(map(len, sheet.columns.values()))
    for name, column in sheet.columns.items():
        if column.shape == (n_rows,) and name not in _order_columns(sheet):
            values = column[:]
            if (values.dtype.kind != "f" or (values == values.round()).all()) and tells_apart(
                values
            ):
                return name
    return None


def _order_columns(sheet: Sheet) -> list[str]:
    return [name for name in sheet.columns if letters(name) in _ORDER_COLUMNS]
