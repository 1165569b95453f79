"""A FITS file as sheets: one for each table, and one for the images that go together."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from fauve.formats.fits.axis import axis_unit, is_multispec, wavelength_axis
from fauve.formats.fits.hdus import Hdu
from fauve.formats.names import medium_in, words
from fauve.formats.sheet import Sheet

# The keys in which IRAF, UVES_popler and CFHT say what each band or row of an image is.
_LABELS = ("BANDID", "ARRAY", "COL")


@dataclass(kw_only=True)
class FitsSheet(Sheet):
    """Its `meta` is its first header over the primary one. "image" is its first image.

    Attributes:
        hdus: of the whole file.
        hdu: the table, or the first image.
        images: the HDU of each column that is an image.
    """

    hdus: list[Hdu]
    hdu: Hdu
    images: dict[str, Hdu] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.meta = self.hdu.header.over(self.hdus[0].header)
        self.source, self.extensions = self.hdu.source, [hdu.name for hdu in self.hdus]

    def axis(self, flux: str, unit: str | None) -> tuple[Any, str | None]:
        own = self.images.get(flux.partition(":")[0])
        for header in (own.header, self.hdus[0].header) if own else ():
            if "CRVAL1" in header or "W0" in header or is_multispec(header):
                unit = unit or axis_unit(header)
                return wavelength_axis(header, self.shape(flux)[-1], unit), unit
        return None, None

    def medium(self, name: str) -> str | None:
        number = list(self.columns).index(name) + 1 if name in self.columns else 0
        in_air = "OBS.ATMOS" in self.fact(f"TUCD{number}")
        stated = "air" if in_air else medium_in(self.fact(f"TCOMM{number}"))
        return super().medium(name) or stated

    def look_up(self, name: str, n_spectra: int) -> Any:
        """Try this sheet's columns, any table with a row for each spectrum, then the headers."""
        if name in self.columns:
            return self.columns[name]
        for hdu in self.hdus:
            if hdu.is_table and hdu.header["NAXIS2"] == n_spectra and name in hdu.sheet.columns:
                return hdu.sheet.columns[name]
        return next(
            (hdu.header[name] for hdu in (self.hdu, *self.hdus) if name in hdu.header), None
        )


def table_sheets(hdus: list[Hdu]) -> Iterator[FitsSheet]:
    """Yield each table with what its rows share, which may lie in images of one dimension."""
    beside = {hdu.name.lower(): hdu for hdu in hdus if len(hdu.shape) == 1 and hdu.name}
    for hdu in (hdu for hdu in hdus if hdu.is_table and hdu.header["NAXIS2"]):
        own = hdu.sheet
        shared = {name: h for name, h in beside.items() if name not in (*own.columns, "flux")}
        columns = own.columns | {name: image.image for name, image in shared.items()}
        yield FitsSheet(columns, {**_units(shared), **own.units}, hdus=hdus, hdu=hdu)


def image_sheets(hdus: list[Hdu]) -> list[FitsSheet]:
    """Return the images as one sheet, or as several if the first is repeated on other axes."""
    groups: list[list[Hdu]] = []
    for hdu in (hdu for hdu in hdus if hdu.shape):
        if not groups or _repeats(groups[-1][0], hdu):
            groups.append([])
        groups[-1].append(hdu)
    return [_image_sheet(group, hdus) for group in groups]


def _repeats(first: Hdu, hdu: Hdu) -> bool:
    names = [re.sub(r"\d+", "", one.name) for one in (first, hdu)]
    starts = [one.header.get("CRVAL1") for one in (first, hdu)]
    if names[0] != names[1] or None in starts:
        return False
    return starts[0] != starts[1] or (bool(names[0]) and first.name == hdu.name)


def _image_sheet(group: list[Hdu], hdus: list[Hdu]) -> FitsSheet:
    images: dict[str, Hdu] = {}
    aliases = {}
    for hdu in group:
        name, number = "_".join(hdu.name.lower().split()), f"hdu{hdus.index(hdu)}"
        aliases[number] = name if name and name not in images else number
        images[aliases[number]] = hdu
    aliases["image"] = first = next(iter(images))
    columns = {name: hdu.image for name, hdu in images.items()}
    for i, label in reversed(list(enumerate(_labels(group[0]), 1))):
        aliases[label] = f"{first}:{i}"
    if len(group) == 1 and len(group[0].shape) > 1:
        aliases |= {str(i): f"{first}:{i}" for i in range(1, min(group[0].shape[0], 20) + 1)}
    units = _units(images)
    # A table beside them may have a row for each spectrum, or for each pixel.
    sizes = {size for hdu in group for size in hdu.shape[-2:]}
    for hdu in (hdu for hdu in hdus if hdu.is_table and hdu.header["NAXIS2"] in sizes):
        added = {k: c for k, c in hdu.sheet.columns.items() if c.ndim == 1 and k not in columns}
        aliases |= {f"hdu{hdus.index(hdu)}.{name}": name for name in added}
        columns, units = columns | added, {**hdu.sheet.units, **units}
    return FitsSheet(columns, units, aliases=aliases, hdus=hdus, hdu=group[0], images=images)


def _labels(hdu: Hdu) -> list[str]:
    """Return what the header calls each band or row, such as "sigma", if it names them all."""
    # IRAF leaves the names of bands in the header after it has taken one band out.
    if len(hdu.shape) < 2 or (len(hdu.shape) == 2 and "APNUM2" in hdu.header):
        return []
    for key in _LABELS:
        if f"{key}{hdu.shape[0]}" in hdu.header:
            texts = (hdu.header.text(f"{key}{i + 1}") for i in range(hdu.shape[0]))
            return ["_".join(words(re.split(" - |:", text)[0])) for text in texts]
    return []


def _units(images: dict[str, Hdu]) -> dict[str, str]:
    return {name: str(unit) for name, hdu in images.items() if (unit := hdu.header.get("BUNIT"))}
