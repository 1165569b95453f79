"""`Contents`: what a format's module finds in a file, and how that becomes `Spectra`."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fauve.errors import FauveError
from fauve.formats.lazy import Lazy
from fauve.formats.options import ReadOptions
from fauve.formats.sheet import as_number, as_text, as_values
from fauve.formats.units import to_angstrom
from fauve.spectra import Spectra

MOST_PIXELS = 20_000_000
"""In one spectrum. The largest solar atlases have a quarter of this."""

_OF_PIXELS = ("flux", "error", "ivar", "variance", "mask", "wavelength", "resolution", "fwhm")


@dataclass
class Contents:
    """The spectra in a file, described but not yet read.

    Fields mean what they do in `Spectra`. Arrays may be `Lazy`: those with two dimensions have a
    row for each spectrum, as do `ids`, `ra` and `dec` unless they are single values.

    Attributes:
        ivar: inverse variances, in place of `error`.
        variance: likewise.
        unit: of `wavelength`, or None if the file does not say.
        mask_bits: the bits of `mask` that reject a pixel unless the user chooses others.
        look_up: returns the column or header value with a given name, or None.
    """

    flux: Any
    _: KW_ONLY
    error: Any = None
    ivar: Any = None
    variance: Any = None
    wavelength: Any = None
    unit: str | None = "Angstrom"
    medium: str | None = None
    resolution: Any = None
    fwhm: Any = None
    correlation: Any = None
    mask: Any = None
    mask_bits: int | None = None
    arms: tuple[int, ...] = ()
    barycentric: Any = None
    ids: Any = None
    ra: Any = None
    dec: Any = None
    look_up: Callable[[str], Any] = lambda name: None

    def __post_init__(self) -> None:
        if self.flux.ndim > 2 or self.flux.shape[-1] > MOST_PIXELS:
            raise FauveError(
                f"the flux has shape {self.flux.shape}; give (spectra, pixels), with at most "
                f"{MOST_PIXELS:,} pixels"
            )
        if self.flux.ndim == 1:
            self.flux = self.flux[:][None]
        for name in _OF_PIXELS:
            shape = getattr(getattr(self, name), "shape", ())
            if shape not in ((), self.flux.shape[1:], self.flux.shape, (len(self), 1)):
                raise FauveError(
                    f"{name} has shape {shape} but the flux has {self.flux.shape}; make them agree"
                )
            if len(shape) == 1:
                setattr(self, name, getattr(self, name)[:])

    def __len__(self) -> int:
        return len(self.flux)

    def read(self, rows: slice, options: ReadOptions, ids: Any, columns: dict[str, Any]) -> Spectra:
        """Read some rows. `ids()` stands in where the file has none, and `columns` come first."""
        stated = options.resolution or options.fwhm
        return Spectra(
            self.flux[rows],
            self._error(rows),
            wavelength=self._wavelength(rows, options.unit or self.unit),
            medium=options.medium or self.medium,
            resolution=options.resolution if stated else _pixels(self.resolution, rows),
            fwhm=options.fwhm if stated else _pixels(self.fwhm, rows),
            correlation=_either(options.correlation, _pixels(self.correlation, rows)),
            mask=_pixels(self.mask, rows),
            mask_bits=_either(options.mask_bits, self.mask_bits),
            ids=ids() if self.ids is None else as_text(_per_spectrum(self.ids, rows)),
            columns=columns | self._columns(rows, options.carry),
            arms=self.arms,
            barycentric=_either(options.barycentric, _per_spectrum(self.barycentric, rows)),
        )

    def _error(self, rows: slice) -> Any:
        with np.errstate(divide="ignore", invalid="ignore"):
            if self.error is None and self.ivar is not None:
                return 1 / np.sqrt(_pixels(self.ivar, rows))
            if self.error is None and self.variance is not None:
                return np.sqrt(_pixels(self.variance, rows))
        return _pixels(self.error, rows)

    def _wavelength(self, rows: slice, unit: str | None) -> Any:
        if self.wavelength is None:
            return None
        values = _pixels(self.wavelength, rows)
        if values.ndim == 2 and self._common_row is not None and (values == self._common_row).all():
            values = self._common_row
        # Archives fill out short rows with zeros.
        return to_angstrom(np.where(values == 0, np.nan, values.astype(np.float64)), unit)

    @cached_property
    def _common_row(self) -> Any:
        """The first row of wavelengths, if the file seems to repeat it for every spectrum."""
        first = self.wavelength[:2]
        return first[0] if (first == first[0]).all() else None

    def _columns(self, rows: slice, carry: tuple[str, ...]) -> dict[str, Any]:
        position = {"ra": self.ra, "dec": self.dec}
        columns = {
            k: _degrees(_per_spectrum(v, rows)) for k, v in position.items() if v is not None
        }
        for name in carry:
            value = self.look_up(name.lower())
            if value is None or getattr(value, "shape", ()) not in ((), (len(self),)):
                raise FauveError(
                    f"there is no header key or column {name!r} with one value for each "
                    "spectrum; check --carry"
                )
            columns[name] = as_values(_per_spectrum(value, rows))
        return columns


def _degrees(values: Any) -> Any:
    """Keep a position's column numeric, whatever one file has in it."""
    values = as_values(values)
    if values.dtype.kind == "U":
        return np.array([as_number(value) for value in values.flat], float).reshape(values.shape)
    return values.astype(np.float64)


def _either(given: Any, default: Any) -> Any:
    return default if given is None else given


def _pixels(value: Any, rows: slice) -> Any:
    return value[rows] if getattr(value, "ndim", 0) == 2 else value


def _per_spectrum(value: Any, rows: slice) -> Any:
    return value[rows] if isinstance(value, Lazy) or np.ndim(value) else value
