"""`Result`, which every fit returns, and the flags that it carries."""

from __future__ import annotations

import enum
import html
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fauve.catalog import open_catalog, write_catalog
from fauve.catalog.heading import Heading, Rows, as_columns
from fauve.catalog.meanings import meanings
from fauve.errors import FauveError, FileError
from fauve.version import __version__
from fauve.wording import count, with_unit

if TYPE_CHECKING:
    from astropy.table import Table
    from pandas import DataFrame


class _Bits(enum.IntFlag):
    @property
    def words(self) -> str:
        """The names of the bits in plain words, such as "at edge, poor fit"."""
        return ", ".join(str(bit.name).lower().replace("_", " ") for bit in self)


class Misfit(_Bits):
    """The tests that a spectrum flagged `POOR_FIT` has failed, as bits of the column `poor_fit`."""

    CHI_SQUARE = 1
    OUTLIERS = 2
    STRUCTURE = 4
    RIPPLES = 8
    STRANGENESS = 16
    PRIOR = 32
    NO_STAR = 64


class Flag(_Bits):
    """Reasons to distrust a row. A clean fit has none. The bits never change between releases."""

    NOT_CONVERGED = 1
    AT_EDGE = 2
    IN_HOLE = 4
    POOR_FIT = 8
    TOO_FEW_PIXELS = 16
    UNCONSTRAINED = 32
    SECOND_SOLUTION = 64
    OUTSIDE_CALIBRATION = 128
    REJECTED = 256
    NOT_DETECTED = 512
    ANGLE_UNDETERMINED = 1024
    BINARY = 2048
    EMISSION = 4096

    @property
    def advice(self) -> str:
        """What the flag means, and what to do about it."""
        return " ".join(_ADVICE[flag] for flag in self)


_ADVICE = {
    Flag.NOT_CONVERGED: "The search stopped before it reached a minimum. Try another start.",
    Flag.AT_EDGE: "A parameter ended on a bound or on the grid's edge. Treat it as a limit.",
    Flag.IN_HOLE: "Some of the models around the solution are missing, so it is extrapolated.",
    Flag.POOR_FIT: (
        "The model does not describe the data, so distrust the errors. Look at the residuals."
    ),
    Flag.TOO_FEW_PIXELS: "Too few usable pixels were left. Check the wavelengths, mask and errors.",
    Flag.UNCONSTRAINED: (
        "The data say next to nothing about a parameter. Fix it, or give it a prior."
    ),
    Flag.SECOND_SOLUTION: (
        "A distant solution fits nearly as well, and the errors leave it out. A prior can decide."
    ),
    Flag.OUTSIDE_CALIBRATION: (
        "No reference star is like this one, so the correction fades and the errors were widened."
    ),
    Flag.REJECTED: (
        "The restored spectrum correlates poorly with the observed one. Try maximum likelihood."
    ),
    Flag.NOT_DETECTED: "There is no significant source here. Ignore the position and the shape.",
    Flag.ANGLE_UNDETERMINED: "The source is round within its errors, so its angle means nothing.",
    Flag.BINARY: "The lines are those of two stars, and the values fit neither. Use binary=True.",
    Flag.EMISSION: "The lines' cores glow. That is allowed for, but the star may be peculiar.",
}

_SHOWN_ROWS = 10


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """The outcome of n fits, one row each, in input order.

    Attributes:
        names: the m parameters.
        values: (n, m) best estimates, NaN where no fit was possible.
        covariance: (n, m, m).
        chi2: (n,) chi-square, or its equivalent for other likelihoods.
        dof: (n,) degrees of freedom.
        flags: (n,) bits of `Flag`, 0 for a clean fit.
        units: the unit of each parameter or column that has one.
        source: (n,) columns that say what was fitted, such as `id`, `file` and `ra`.
        columns: (n,) columns that the fit measured, such as `snr`.
        arrays: larger things kept on request, such as `model` and `residuals`, each with n rows.
            They are not written to catalogues.
        meta: how the fit was made, in values that JSON can hold.
        attachments: small arrays of numbers that belong to the catalogue as a whole.
    """

    names: tuple[str, ...]
    values: NDArray[np.float64]
    covariance: NDArray[np.float64]
    chi2: NDArray[np.float64]
    dof: NDArray[Any]
    flags: NDArray[Any]
    units: Mapping[str, str] = field(default_factory=dict)
    source: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    columns: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    arrays: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    meta: Mapping[str, Any] = field(default_factory=dict)
    attachments: Mapping[str, NDArray[Any]] = field(default_factory=dict)

    @cached_property
    def errors(self) -> NDArray[np.float64]:
        """(n, m) one-sigma errors."""
        return np.sqrt(np.diagonal(self.covariance, axis1=1, axis2=2))

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, name: str) -> NDArray[Any]:
        """Return a column of the catalogue, such as "teff" or "teff_error", or one of `arrays`."""
        everything = {**self.to_dict(), **self.arrays}
        if name not in everything:
            raise KeyError(f"no column {name!r}; choose from {', '.join(everything)}")
        return everything[name]

    def flagged(self, flag: Flag) -> NDArray[np.bool_]:
        """Return which rows carry any bit of `flag`."""
        return (self.flags & int(flag)) != 0

    @property
    def clean(self) -> NDArray[np.bool_]:
        """Which rows have no flag against them. Being round is no fault in a source."""
        return ~self.flagged(~Flag.ANGLE_UNDETERMINED)

    def select(self, rows: Any) -> Result:
        """Return the rows picked by a number, a slice, a mask or a list."""
        rows = np.atleast_1d(np.arange(len(self))[rows])
        changes = {name: getattr(self, name)[rows] for name in ROW_FIELDS}
        for name in _ROW_MAPPINGS:
            changes[name] = {key: array[rows] for key, array in getattr(self, name).items()}
        return replace(self, **changes, attachments={})  # They refer to rows by number.

    def spread(self, rows: NDArray[np.intp], n: int) -> Result:
        """Return n rows with these at `rows`. The rest are empty, flagged for too few pixels."""

        def place(array: NDArray[Any]) -> NDArray[Any]:
            whole = np.zeros((n, *array.shape[1:]), array.dtype)
            if array.dtype.kind == "f":
                whole[:] = np.nan
            whole[rows] = array
            return whole

        changes: dict[str, Any] = {name: place(getattr(self, name)) for name in ROW_FIELDS}
        changes["flags"][np.setdiff1d(np.arange(n), rows)] = Flag.TOO_FEW_PIXELS
        for name in _ROW_MAPPINGS:
            changes[name] = {key: place(array) for key, array in getattr(self, name).items()}
        return replace(self, **changes)

    @staticmethod
    def concatenate(parts: Sequence[Result]) -> Result:
        """Join results that have the same columns, end to end."""
        changes: dict[str, Any] = {
            name: np.concatenate([getattr(part, name) for part in parts]) for name in ROW_FIELDS
        }
        for name in _ROW_MAPPINGS:
            mappings = [getattr(part, name) for part in parts]
            changes[name] = {key: np.concatenate([m[key] for m in mappings]) for key in mappings[0]}
        if grids := {k: grid for part in parts for k, grid in part.meta.get("grids", {}).items()}:
            changes["meta"] = {**parts[0].meta, "grids": grids}
        return replace(parts[0], **changes)

    def to_dict(self) -> dict[str, NDArray[Any]]:
        """Return the catalogue's columns, in order."""
        fitted = {}
        for i, name in enumerate(self.names):
            fitted[name] = self.values[:, i]
            fitted[f"{name}_error"] = self.errors[:, i]
        for (i, first), (j, second) in combinations(enumerate(self.names), 2):
            fitted[f"cov_{first}_{second}"] = self.covariance[:, i, j]
        fitted |= {"chi2": self.chi2, "dof": self.dof, **self.columns, "flags": self.flags}
        source = {f"input_{key}" if key in fitted else key: v for key, v in self.source.items()}
        return source | fitted

    @staticmethod
    def from_catalog(heading: Heading, chunks: Iterable[Rows]) -> Result:
        """Gather a catalogue's rows, which undoes `to_dict`."""
        columns, meta = as_columns(heading, chunks), dict(heading.meta)
        names = tuple(meta.pop("parameters"))
        source = {key: columns.pop(key) for key in list(columns)[: list(columns).index(names[0])]}
        values = np.column_stack([columns.pop(name) for name in names])
        covariance = np.empty((*values.shape, len(names)))
        for i, name in enumerate(names):
            covariance[:, i, i] = columns.pop(f"{name}_error") ** 2
        for (i, first), (j, second) in combinations(enumerate(names), 2):
            covariance[:, i, j] = covariance[:, j, i] = columns.pop(f"cov_{first}_{second}", np.nan)
        chi2, dof, flags = (columns.pop(name) for name in ("chi2", "dof", "flags"))
        # Attachments refer to rows by number, so they are void once rows have been cut out.
        attached = heading.attachments if meta.get("n_rows", len(flags)) == len(flags) else {}
        described: Any = heading.units, source, columns, {}, meta, attached
        return Result(names, values, covariance, chi2, dof, flags, *described)

    def column_units(self) -> dict[str, str]:
        """Return the unit of each column of the catalogue that has one."""
        units = dict(self.units)
        for name in self.names:
            for suffix in ("error", "noise_error", "lower", "upper"):
                units[f"{name}_{suffix}"] = units.get(name, "")
        for first, second in combinations(self.names, 2):
            factors = (_without_slash(self.units.get(name, "")) for name in (first, second))
            units[f"cov_{first}_{second}"] = " ".join(filter(None, factors))
        return {name: units[name] for name in self.to_dict() if units.get(name)}

    def provenance(self) -> dict[str, Any]:
        """Return what a catalogue records about how it was made."""
        return {"version": __version__, "parameters": list(self.names), **self.meta}

    def to_table(self) -> Table:
        """Return the catalogue as an astropy table, with units, descriptions and UCDs."""
        from astropy.table import Table

        table = Table(self.to_dict(), units=self.column_units(), meta=self.provenance())
        for name, (description, ucd) in meanings(table.colnames, table.meta).items():
            table[name].description = description
            table[name].meta = {"ucd": ucd} if ucd else {}
        return table

    def to_pandas(self) -> DataFrame:
        """Return the catalogue as a data frame, with `units` and `provenance` in its `attrs`."""
        try:
            from pandas import DataFrame
        except ImportError:
            raise FauveError("to_pandas needs pandas; install it, or use to_table") from None
        frame = DataFrame(self.to_dict())
        frame.attrs = {"units": self.column_units(), "provenance": self.provenance()}
        return frame

    def write(self, path: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Write the catalogue as FITS, VOTable, Parquet, ECSV or CSV, by the suffix."""
        described = self.column_units(), self.provenance(), self.attachments
        write_catalog(path, self.to_dict(), *described, overwrite=overwrite)

    def cells(self, n_rows: int = _SHOWN_ROWS) -> list[list[str]]:
        """Return a heading and the first rows as text."""
        heading = [with_unit(name, self.units) for name in self.names]
        cells = [["id", *heading, "chi2/dof", "flags"]]
        for row in range(min(len(self), n_rows)):
            label = self.source["id"][row] if "id" in self.source else row
            measured = map(_plus_or_minus, self.values[row], self.errors[row])
            reduced = f"{self.chi2[row] / self.dof[row]:.2f}" if self.dof[row] > 0 else "-"
            cells.append([str(label), *measured, reduced, self.reasons(row)])
        return cells

    def reasons(self, row: int) -> str:
        """Return a row's flags in words, with the tests that a poor fit failed."""
        words, tests = Flag(int(self.flags[row])).words, self.columns.get("poor_fit")
        failed = (
            "" if tests is None or not tests[row] > 0 else f" ({Misfit(int(tests[row])).words})"
        )
        return words.replace("poor fit", f"poor fit{failed}")

    def _footer(self) -> str:
        shown = f", the first {_SHOWN_ROWS} shown" if len(self) > _SHOWN_ROWS else ""
        fits = count(len(self), "fit", "fits")
        return f"{fits}, {np.count_nonzero(~self.clean):,} flagged{shown}"

    def to_text(self, n_rows: int | None = None) -> str:
        """Return all the rows, or the first few, as a table for reading."""
        cells = self.cells(len(self) if n_rows is None else n_rows)
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)

    def __repr__(self) -> str:
        return f"{self.to_text(_SHOWN_ROWS)}\n{self._footer()}"

    def _repr_html_(self) -> str:
        rows = (
            "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row)
            for tag, row in zip(["th"] + ["td"] * _SHOWN_ROWS, self.cells(), strict=False)
        )
        return f"<table><tr>{'</tr><tr>'.join(rows)}</tr></table><p>{self._footer()}</p>"


ROW_FIELDS = ("values", "covariance", "chi2", "dof", "flags")
_ROW_MAPPINGS = ("source", "columns", "arrays")


def read_catalog(path: str | PathLike[str]) -> Result:
    """Read back a catalogue of fits, in any of the formats that fauve writes."""
    try:
        return Result.from_catalog(*open_catalog(path))
    except FileError:
        raise
    except (LookupError, ValueError):
        cause = "this table lacks some columns of a catalogue of fits; give the original file"
        raise FileError(path, cause) from None


def _without_slash(unit: str) -> str:
    """Write km / s as km s-1, so that another unit can follow it."""
    return re.sub(r" ?/ ?([A-Za-z]+)(\d*)", lambda below: f" {below[1]}-{below[2] or 1}", unit)


def _plus_or_minus(value: float, error: float) -> str:
    """Format a value down to the second digit of its error."""
    if not np.isfinite(value):
        return "-"
    if not 1e-7 < error < 1e6:
        return f"{value:.6g} ± {error:.2g}"
    decimals = max(0, 1 - int(np.floor(np.log10(error))))
    return f"{value:.{decimals}f} ± {error:.{decimals}f}"
