"""`Contents`: the spectra that were found in a file, and how they become `Spectra`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property, reduce
from operator import and_
from typing import Any

import numpy as np

from fauve.errors import FauveError
from fauve.formats.lazy import side_by_side
from fauve.formats.names import NOISE
from fauve.formats.options import ReadOptions
from fauve.formats.sheet import Sheet, as_ids, as_text, as_values, floats_or_nan
from fauve.formats.units import to_angstrom
from fauve.spectra import Spectra
from fauve.spectra.spectra import AT_REST, PIXEL_FIELDS
from fauve.wording import first_few

MOST_PIXELS = 20_000_000
"""In one spectrum. The largest solar atlases have a quarter of this."""

# A flux of exactly zero in this many pixels running is padding, whatever its errors say.
_PADDING = 5
_VOID_ROWS = 64
_NEARLY_ALL = 0.9
_FRAME_NOTES = {
    "SOURCE": "came already at rest, so rv is only a residual",
    "DOPCOR": "came already shifted by IRAF's dopcor, so rv was not corrected again",
    "TOPOCENT": "lacked the time or position to correct rv to the barycentre",
}
_FRAME_NOTES["GEOCENTR"] = _FRAME_NOTES["TOPOCENT"]


@dataclass
class Contents:
    """The spectra in a file, described but not yet read.

    Fields mean what they do in `Spectra`. Arrays may be `Lazy`: those with two dimensions have a
    row for each spectrum, as do `ids`, `ra` and `dec` unless they are single values.

    Attributes:
        unit: of `wavelength`, or None if the file does not say.
        mask_bits: the bits of `mask` that reject a pixel unless the user chooses others.
        look_up: returns the column or header value with a given name, or None.
        integer_id: the name under which the ids are also kept as integers, if any.
        facts: further columns of numbers for the catalogue, such as `mjd`.
        frame: of the wavelengths, as in SPECSYS; or "DOPCOR" if IRAF's task has shifted them.
        void: the address of errors that were dropped for having no usable value.
        layout: its name.
        instrument: its name, where the layout tells.
        origin: the address in `sheet` of each role.
        parts: the arms, if they were joined from several sheets or sets of addresses.
    """

    flux: Any
    _: KW_ONLY
    error: Any = None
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
    integer_id: str = ""
    facts: dict[str, Any] = field(default_factory=dict)
    frame: str | None = None
    void: str = ""
    layout: str = ""
    instrument: str | None = None
    origin: Mapping[str, str] = field(default_factory=dict)
    parts: Sequence["Contents"] = ()
    sheet: Sheet = field(default_factory=lambda: Sheet({}))

    def __post_init__(self) -> None:
        if self.flux.ndim > 2 or self.flux.shape[-1] > MOST_PIXELS:
            raise FauveError(
                f"the flux has shape {self.flux.shape}; give (spectra, pixels), with at most "
                f"{MOST_PIXELS:,} pixels"
            )
        if self.flux.ndim == 1:
            self.flux = self.flux[:][None]
        for name in PIXEL_FIELDS:
            shape = getattr(getattr(self, name), "shape", ())
            if shape not in ((), self.flux.shape[1:], self.flux.shape, (len(self), 1)):
                raise FauveError(
                    f"{name} has shape {shape} but the flux has {self.flux.shape}; make them agree"
                )
            if len(shape) == 1:
                setattr(self, name, getattr(self, name)[:])

    def __len__(self) -> int:
        return len(self.flux)

    def first_id(self) -> str | None:
        return None if self.ids is None else as_ids(_per_spectrum(self.ids, slice(1))).item()

    def passed_over(self) -> list[str]:
        """Return the arrays with a value for each pixel that were given no role."""
        sheet = self.sheet
        used = {name for part in self.parts or [self] for name in part.origin.values()}
        shape = sheet.shape(self.origin.get("flux", ""))
        stacks = sorted({name.rpartition(":")[0] for name in used if name not in sheet.columns})
        others = [*sheet.columns, *(f"{name}:{i}" for name in stacks for i in range(1, 13))]
        return [name for name in others if name not in used and sheet.shape(name) == shape]

    def drop_void_errors(self) -> None:
        """Take errors of which not one is positive and finite for a placeholder."""
        if not getattr(self.error, "ndim", 0):
            return
        for start in range(0, len(self) if self.error.ndim == 2 else 1, _VOID_ROWS):
            for rows in (slice(start, start + 1), slice(start + 1, start + _VOID_ROWS)):
                values = _pixels(self.error, rows)
                is_usual = values.size and 0 < values.item(values.size // 2) < np.inf
                if is_usual or ((values > 0) & (values < np.inf)).any():
                    return
        self.error = None
        self.void = next((self.origin[role] for role in NOISE if role in self.origin), "")
        self.origin = {role: name for role, name in self.origin.items() if role not in NOISE}

    def read(self, rows: slice, options: ReadOptions, ids: Any, columns: dict[str, Any]) -> Spectra:
        """Read some rows. `ids()` stands in where the file has none, and `columns` come first."""
        stated = options.resolution or options.fwhm
        at_rest = {AT_REST: True} if self.frame == "SOURCE" else {}
        names = ids() if self.ids is None else as_ids(_per_spectrum(self.ids, rows))
        is_carried = self.integer_id in map(str.lower, options.carry)
        if self.integer_id and self.ids is not None and not is_carried:
            columns = _as_integers(self.integer_id, names) | columns
        spectra = Spectra(
            self.flux[rows],
            _pixels(self.error, rows),
            wavelength=self._wavelength(rows, options.unit or self.unit),
            medium=options.medium or self.medium,
            resolution=options.resolution if stated else _pixels(self.resolution, rows),
            fwhm=options.fwhm if stated else _pixels(self.fwhm, rows),
            correlation=_either(options.correlation, _pixels(self.correlation, rows)),
            mask=_pixels(self.mask, rows),
            mask_bits=_either(options.mask_bits, self.mask_bits),
            ids=names,
            columns=columns | self._columns(rows, options.carry) | at_rest,
            arms=self.arms,
            instrument=self.instrument,
            barycentric=_either(options.barycentric, _per_spectrum(self.barycentric, rows)),
        )
        # What fauve wrote itself is read back as it was.
        padding = {} if "fauvever" in self.sheet.meta else _padding_masked(spectra)
        notes = self._notes(spectra, rows)
        return spectra.changed(notes=notes, **padding) if padding or notes is not None else spectra

    def _notes(self, spectra: Spectra, rows: slice) -> Any:
        """Return what the user should hear of each spectrum, or None."""
        notes = []
        if self.error is None:
            notes.append(f"had no errors, so the noise was estimated from the fit{self._unused()}")
        if self.frame == "SOURCE" or spectra.barycentric is None:
            notes += filter(None, [_FRAME_NOTES.get(self.frame or "")])
        own = self._lost_positions(spectra, rows)
        if spectra.mask is not None and np.count_nonzero(masked := _nearly_all(spectra.mask)):
            note = (
                "had a mask that rejects every pixel, or nearly; if it marks the good ones give "
                f"--column good={self.origin.get('mask', 'NAME')}, or choose its bits with "
                "--mask-bits"
            )
            own[note] = np.broadcast_to(masked, len(spectra))
        if not notes and not own:
            return None
        said = np.array(["\n".join(notes)], object).repeat(len(spectra))
        for note, whose in own.items():
            said[whose] = [f"{text}\n{note}".lstrip() for text in said[whose]]
        return said

    def _lost_positions(self, spectra: Spectra, rows: slice) -> dict[str, Any]:
        """Return a note on each coordinate that was not a number, with whose it was."""
        lost = {}
        for name, given in (("ra", self.ra), ("dec", self.dec)):
            if getattr(given, "ndim", 0) and np.count_nonzero(
                empty := np.isnan(spectra.columns[name])
            ):
                whose = empty & ~np.isin(as_text(given[rows]), ("", "nan"))
                lost[f"had {name} in some form other than degrees, so it is left empty"] = whose
        return lost

    def _unused(self) -> str:
        if self.void:
            return f"; passed over: {self.void}, which has no usable value"
        names = first_few(self.passed_over(), 6)
        return f"; passed over: {names} (to use one, give --column error=NAME)" if names else ""

    def _wavelength(self, rows: slice, unit: str | None) -> Any:
        if self.wavelength is None:
            return None
        values = _pixels(self.wavelength, rows)
        if values.ndim == 2 and len(self) == 1:
            values = values[0]
        elif (
            values.ndim == 2 and self._common_row is not None and (values == self._common_row).all()
        ):
            values = self._common_row
        # Archives fill out short rows with zeros or negative numbers.
        values = values.astype(np.float64)
        if np.count_nonzero(void := values <= 0):
            values[void] = np.nan
        return to_angstrom(values, unit)

    @cached_property
    def _common_row(self) -> Any:
        """The first row of wavelengths, if the file seems to repeat it for every spectrum."""
        first = self.wavelength[:2]
        return first[0] if (first == first[0]).all() else None

    def _columns(self, rows: slice, carry: tuple[str, ...]) -> dict[str, Any]:
        position = {"ra": self.ra, "dec": self.dec}
        columns = {
            k: floats_or_nan(_per_spectrum(v, rows)) for k, v in position.items() if v is not None
        }
        columns |= {name: _per_spectrum(value, rows) for name, value in self.facts.items()}
        for name in carry:
            value = self.look_up(name.lower())
            if value is None or getattr(value, "shape", ()) not in ((), (len(self),)):
                raise FauveError(
                    f"there is no header key or column {name!r} with one value for each "
                    "spectrum; check --carry"
                )
            columns[name] = as_values(_per_spectrum(value, rows))
        return columns


def join_as_arms(parts: Sequence[Contents]) -> Contents:
    """Put the arms or orders of the same stars side by side."""
    if len(parts) == 1:
        return parts[0]
    if len({(part.unit, part.medium, part.error is None) for part in parts}) > 1:
        raise FauveError(
            "the arms differ in their unit, medium or errors; put them in separate files"
        )

    def joined(name: str) -> Any:
        values = [getattr(part, name) for part in parts]
        if any(value is None for value in values):
            return None
        if all(np.shape(v) in ((), (1, 1)) and np.array_equal(v, values[0]) for v in values):
            return values[0]
        if len(parts[0]) > 1 and np.ndim(values[0]) == 2:
            return side_by_side(values)
        rows = (np.ravel(_pixels(value, slice(None))) for value in values)
        return np.concatenate(list(map(np.broadcast_to, rows, sizes)))

    sizes = [part.flux.shape[1] for part in parts]
    arms = [part.arms or (size,) for part, size in zip(parts, sizes, strict=True)]
    fields = {name: joined(name) for name in PIXEL_FIELDS}
    return replace(parts[0], **fields, arms=sum(arms, ()), parts=parts)


def _nearly_all(mask: Any) -> Any:
    """Return which spectra are nearly all masked, or just False if too few pixels are for any."""
    most = _NEARLY_ALL * mask.shape[-1] if mask.ndim else 0
    if np.count_nonzero(mask) <= most:
        return False
    return np.count_nonzero(np.atleast_2d(mask), axis=1) > most


def _padding_masked(spectra: Spectra) -> dict[str, Any]:
    """Return a mask that takes in the runs of zero flux, if any of them would be fitted."""
    if np.count_nonzero(zero := spectra.flux == 0) < _PADDING or spectra.n_pixels < _PADDING:
        return {}
    mask = False if spectra.mask is None else spectra.mask
    if spectra.error is not None:
        zero &= (spectra.error > 0) & (spectra.error < np.inf)
    if not np.count_nonzero(zero > mask):
        return {}
    runs = reduce(and_, (zero[:, i : i + 1 - _PADDING or None] for i in range(_PADDING)))
    padding = np.zeros(zero.shape, bool)
    for shift in range(_PADDING):
        padding[:, shift : shift + runs.shape[1]] |= runs
    return {"mask": padding | mask} if np.count_nonzero(padding) else {}


def _as_integers(name: str, ids: Any) -> dict[str, Any]:
    """Return a column with 0 for each id that is no integer of 64 bits, unless none is."""
    try:
        return {name: ids.astype(np.int64)}
    except (ValueError, OverflowError):
        numbers = [
            int(i) if i.isdecimal() and int(i) < 2**63 else 0 for i in np.ravel(ids).tolist()
        ]
        return {name: np.array(numbers, np.int64)} if any(numbers) else {}


def _either(given: Any, default: Any) -> Any:
    return default if given is None else given


def _pixels(value: Any, rows: slice) -> Any:
    return value[rows] if getattr(value, "ndim", 0) == 2 else value


def _per_spectrum(value: Any, rows: slice) -> Any:
    return value[rows] if getattr(value, "ndim", 0) else value
