"""`Spectra`: a block of observed spectra, held in arrays."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import KW_ONLY, InitVar, dataclass, field
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fauve.checks import check_count
from fauve.correlation import check_correlation
from fauve.errors import FauveError
from fauve.spectra.instrument import Instrument, as_instrument
from fauve.spectra.wavelengths import as_floats, check_medium, in_angstrom, line_width

PIXEL_FIELDS = ("flux", "error", "mask", "wavelength", "resolution", "fwhm")
"""The fields whose last axis may run over pixels, and whose first over spectra if they have two."""

AT_REST = "rv_is_residual"
"""The column that marks spectra which came at rest, so that a fitted velocity is not the star's."""

COLUMN_UNITS = {"ra": "deg", "dec": "deg", "mjd": "d"}
"""Of the columns that readers add."""
COLUMN_UNITS |= {"rv_pipeline": "km / s", "rv_pipeline_error": "km / s"}


@dataclass(frozen=True, eq=False, repr=False)
class Spectra:
    """n observed spectra of p pixels.

    Pixels whose flux or error is not finite, or whose error is not positive, are left out of fits.
    Pixels are put in order of rising wavelength. `dataclasses.replace` changes any field.

    Attributes:
        flux: (n, p), or (p,) for one spectrum, in any unit.
        error: one-sigma errors, as a number, (p,), (n, 1) or (n, p). Without them, the noise is
            estimated from the fit's residuals.
        wavelength: Angstrom or a Quantity, (p,) or (n, p). NaN marks padding. Without it, the
            pixels are the grid's.
        medium: "air" or "vacuum".
        resolution: the resolving power, shaped like `error`.
        fwhm: the width of the line-spread function in Angstrom, in place of `resolution`.
        correlation: of the noise, at lags 1, 2, ..., as (lags,) or (n, lags).
        mask: true or non-zero for pixels to leave out, (p,) or (n, p).
        mask_bits: the bits of an integer `mask` that count. By default all do.
        ids: (n,) names, which are kept as text.
        columns: (n,) arrays to carry into the catalogue, such as `file`, `ra` and `dec`.
        arms: the number of pixels in each arm or exposure, where several lie side by side.
        barycentric: km/s to add to a measured velocity, as a number, (n,) or (n, arms).
        error_known: (n,) false where a spectrum's errors hold only up to a factor.
        notes: (n,) what the reader has to say of each spectrum, a line for each remark.
        instrument: an `Instrument` or its name, for all the spectra or (n,) for each.
    """

    flux: Any
    error: Any = None
    _: KW_ONLY
    wavelength: Any = None
    medium: str | None = None
    resolution: Any = None
    fwhm: Any = None
    correlation: Any = None
    mask: Any = None
    mask_bits: InitVar[int | None] = None
    ids: Any = None
    columns: Mapping[str, Any] = field(default_factory=dict)
    arms: tuple[int, ...] = ()
    barycentric: Any = None
    error_known: Any = None
    notes: Any = None
    instrument: Any = None

    def __post_init__(self, mask_bits: int | None) -> None:
        flux = np.atleast_2d(as_floats(self.flux, "flux"))
        if flux.ndim != 2 or not flux.shape[1]:
            raise FauveError(f"flux has shape {flux.shape}; give (spectra, pixels) or (pixels,)")
        self._set(flux=flux, medium=check_medium(self.medium), **self._errors(flux, self.flux))
        self._set(arms=tuple(map(int, self.arms)) or (self.n_pixels,))
        if sum(self.arms) != self.n_pixels or min(self.arms) < 1:
            raise FauveError(f"arms {self.arms} must add up to the {self.n_pixels} pixels")
        self._set(**self._instrument(), **self._per_spectrum())
        if self.mask is not None:
            self._set(mask=_rejected(self._per_pixel(np.asarray(self.mask), "mask"), mask_bits))
        if self.wavelength is not None:
            self._sort_pixels()

    def _set(self, **values: Any) -> None:
        self.__dict__.update(values)

    def changed(self, **values: Any) -> Spectra:
        """Return a copy with other fields, which must need none of the checks of `replace`."""
        other = object.__new__(Spectra)
        other._set(**self.__dict__ | values)
        return other

    def _errors(self, flux: NDArray[Any], given_flux: Any) -> dict[str, Any]:
        error = self.error
        if error is None:
            return {}
        if getattr(error, "unit", None) and getattr(given_flux, "unit", None):
            error = error.to(given_flux.unit)
        return {"error": _broadcastable(as_floats(error, "error"), flux.shape, "error")}

    def _instrument(self) -> dict[str, Any]:
        if self.resolution is not None and self.fwhm is not None:
            raise FauveError("both resolution and fwhm were given; give one of them")
        values = {}
        for name in ("wavelength", "resolution", "fwhm"):
            if (given := getattr(self, name)) is not None:
                array = in_angstrom(given, name) if name != "resolution" else as_floats(given, name)
                array = np.asarray(array, float)
                if np.count_nonzero(wrong := (array <= 0) | np.isinf(array)):
                    # Among a spectrum's own values, a wrong one is padding, or its own fault.
                    if array.ndim < 2 or wrong.all():
                        raise FauveError(f"{name} must be positive and finite; check its column")
                    array = np.where(wrong, np.nan, array)
                values[name] = self._per_pixel(array, name)
        if "wavelength" in values and values["wavelength"].shape[-1:] != (self.n_pixels,):
            raise FauveError(f"wavelength must have one value for each of {self.n_pixels} pixels")
        if self.correlation is not None:
            lags = check_correlation(self.correlation)
            if lags.ndim > 1 and lags.shape[:-1] != (len(self),):
                raise FauveError(f"correlation has shape {lags.shape}; give (lags,) or (n, lags)")
            values["correlation"] = lags
        return values

    def _per_pixel(self, array: NDArray[Any], name: str) -> NDArray[Any]:
        return _broadcastable(array, self.flux.shape, name)

    def _per_spectrum(self) -> dict[str, Any]:
        values: dict[str, Any] = {
            "columns": {name: self._column(column, name) for name, column in self.columns.items()}
        }
        if not isinstance(self.instrument, str | None) and np.ndim(self.instrument):
            values["instrument"] = self._column(self.instrument, "instrument")
        if self.ids is not None:
            values["ids"] = self._column(self.ids, "ids").astype(str, copy=False)
        if self.error_known is not None:
            values["error_known"] = self._column(self.error_known, "error_known").astype(bool)
        if self.notes is not None:
            values["notes"] = self._column(self.notes, "notes").astype(object, copy=False)
        if self.barycentric is not None:
            given = self.barycentric
            velocity = np.asarray(
                given.to_value("km/s") if hasattr(given, "unit") else given, float
            )
            if velocity.ndim < 2:
                velocity = self._column(velocity, "barycentric")[:, None]
            shape = (len(self), len(self.arms))
            velocity = _broadcastable(velocity, shape, "barycentric")
            values["barycentric"] = np.broadcast_to(velocity, shape)
        return values

    def _column(self, values: Any, name: str) -> NDArray[Any]:
        column = np.asarray(values)
        if column.ndim == 0:
            return column.repeat(len(self))
        if column.shape != (len(self),):
            raise FauveError(
                f"{name} has shape {column.shape}; give one for each of {len(self)} spectra"
            )
        return column

    def _sort_pixels(self) -> None:
        """Put each arm in order of rising wavelength, with its padding last."""
        arms = [self.wavelength[..., pixels] for pixels in self.arm_slices]
        rising = (w[..., 1:] >= w[..., :-1] for w in arms)
        if all(
            r.all() or (r | np.isnan(w[..., 1:])).all() for r, w in zip(rising, arms, strict=True)
        ):
            return
        starts = (pixels.start for pixels in self.arm_slices)
        order = np.concatenate(
            [start + np.argsort(w, kind="stable") for start, w in zip(starts, arms, strict=True)],
            -1,
        )
        for name, array in self._pixel_arrays().items():
            if order.ndim == 1:
                self._set(**{name: np.take(array, order, axis=-1)})
            else:
                self._set(**{name: np.take_along_axis(np.atleast_2d(array), order, axis=-1)})

    def _pixel_arrays(self) -> dict[str, NDArray[Any]]:
        """Return the fields that differ from pixel to pixel."""
        arrays = {name: getattr(self, name) for name in PIXEL_FIELDS}
        return {name: a for name, a in arrays.items() if np.shape(a)[-1:] == (self.n_pixels,)}

    def __len__(self) -> int:
        return len(self.flux)

    @property
    def n_pixels(self) -> int:
        """The number of pixels in all arms together."""
        return self.flux.shape[1]

    @property
    def arm_slices(self) -> list[slice]:
        """The pixels of each arm."""
        ends = accumulate(self.arms)
        return [slice(end - size, end) for size, end in zip(self.arms, ends, strict=True)]

    @property
    def stated_width(self) -> Any:
        """Whichever of `resolution` and `fwhm` was given, or None."""
        return self.resolution if self.fwhm is None else self.fwhm

    def note_counts(self) -> Counter[str]:
        """Return how many of the spectra each remark in `notes` is about."""
        notes = [] if self.notes is None else self.notes.tolist()
        return Counter("\n".join(filter(None, notes)).splitlines())

    def line_width(self) -> NDArray[np.float64]:
        """Return the line-spread function's sigma in ln(wavelength), or NaN if it is unknown."""
        return line_width(self.wavelength, self.resolution, self.fwhm)

    def instruments(self) -> tuple[list[Instrument], NDArray[np.intp]]:
        """Return the distinct instruments, and (n,) or (1,) which of them each spectrum has."""
        seen: dict[Instrument | str | None, int] = {}
        codes = [seen.setdefault(one, len(seen)) for one in np.ravel(self.instrument).tolist()]
        return list(map(as_instrument, seen)), np.array(codes[:1] if len(seen) == 1 else codes)

    def __getitem__(self, rows: Any) -> Spectra:
        """Return the spectra picked by a number, a slice, a mask or a list."""
        if np.ndim(rows) == 0 and not isinstance(rows, slice):
            rows = [rows]
        picked = self.changed()
        for name in (*PIXEL_FIELDS, "correlation", "barycentric"):
            if np.ndim(array := getattr(self, name)) == 2:
                picked._set(**{name: array[rows]})
        for name in ("ids", "error_known", "notes", "instrument"):
            if np.ndim(column := getattr(self, name)):
                picked._set(**{name: column[rows]})
        picked._set(columns={name: column[rows] for name, column in self.columns.items()})
        return picked

    def arm(self, index: int) -> Spectra:
        """Return one arm or exposure by itself."""
        pixels = self.arm_slices[index]
        picked = self.changed(**{name: a[..., pixels] for name, a in self._pixel_arrays().items()})
        picked._set(arms=(self.arms[index],))
        if self.barycentric is not None:
            picked._set(barycentric=self.barycentric[:, [index]])
        return picked

    def __repr__(self) -> str:
        arms = f" in {len(self.arms)} arms" if len(self.arms) > 1 else ""
        facts = [f"{len(self):,} x {self.n_pixels:,} pixels{arms}"]
        if self.wavelength is not None and np.isfinite(self.wavelength).any():
            span = f"{np.nanmin(self.wavelength):.1f} to {np.nanmax(self.wavelength):.1f} Angstrom"
            facts.append(f"{span} in {self.medium}" if self.medium else span)
        for name in ("resolution", "fwhm"):
            if (value := getattr(self, name)) is not None and np.isfinite(value).any():
                facts.append(f"{name} {np.nanmedian(value):.6g}")
        facts.append("no errors" if self.error is None else "with errors")
        return f"<Spectra: {', '.join(facts)}>"


def _rejected(mask: NDArray[Any], bits: int | None) -> NDArray[np.bool_]:
    """Return where a mask has any of `bits`. One of true and false has no bits to choose from."""
    if bits is not None:
        check_count("mask_bits", bits, 0, 2**64 - 1)
    if bits is None or (mask.dtype == bool and bits):
        return mask.astype(bool, copy=False)
    if mask.dtype.kind == "f":
        mask = np.where(np.abs(mask) < 2.0**63, mask, -1).astype(np.int64)
    return (mask.astype(np.uint64) & np.uint64(bits)) != 0


def _broadcastable(array: NDArray[Any], shape: tuple[int, ...], name: str) -> NDArray[Any]:
    """Return `array` as (), (p,), (n, 1) or (n, p), where `shape` is (n, p)."""
    n, p = shape
    if array.shape in ((), (p,), (n, 1), (n, p)):
        return array
    if array.shape == (n,):
        return array[:, None]
    if array.shape == (1, p):
        return array[0]
    raise FauveError(
        f"{name} has shape {array.shape}; give a number, ({p},), ({n}, 1) or ({n}, {p})"
    )
