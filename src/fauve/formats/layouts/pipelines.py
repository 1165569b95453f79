"""The files of reduction pipelines, other than ESO's."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import PurePath
from typing import Any

import numpy as np

from fauve.formats.contents import Contents
from fauve.formats.fits.axis import polynomial_axes
from fauve.formats.layouts.layout import Layout
from fauve.formats.sheet import Sheet, as_number

_PYPEIT_OBJECT = re.compile(r"(SPAT|OBJ)\d+(-SLIT\d+)?(-(DET|MSC)\d+)?")
# The place of the errors, by the number of columns: a star alone; with a Stokes parameter and one
# or two checks of it; with its sum with the sky, the sky, and the errors of all three.
_ESPRIT_ERRORS = {3: 3, 5: 5, 6: 6, 7: 5}
_ESPADONS_MODES = {
    "POLARIMETRY, R=65,000": 65_000,
    "SPECTROSCOPY, STAR+SKY, R=65,000": 65_000,
    "SPECTROSCOPY, STAR ONLY, R=80,000": 80_000,
}
_MAKEE_FIELD = re.compile(".{1,17}")


def _pypeit_object(contents: Contents, sheet: Sheet) -> None:
    """An echelle has a table for each order of each object, and a slit one for each object."""

    def object_in(table: str) -> str:
        found = _PYPEIT_OBJECT.match(table)
        return "" if not found else found[0] if found[1] == "SPAT" else table.partition("-")[0]

    if "id" in contents.origin or not sheet.extensions:
        return
    target = contents.ids or PurePath(sheet.source).name.partition(".fits")[0]
    alone = len(set(map(object_in, sheet.extensions)) - {""}) < 2
    contents.ids = target if alone else f"{target}_{object_in(sheet.fact('EXTNAME'))}"


def _makee_axes(sheet: Sheet) -> Any:
    n_orders, n_pixels = sheet.shape("image")
    cards = (sheet.meta[f"WV_{i}_{order + 1:02}"] for order in range(n_orders) for i in (0, 4))
    terms = [float(field) for card in cards for field in _MAKEE_FIELD.findall(card)]
    return polynomial_axes(np.reshape(terms, (n_orders, -1)), np.arange(1, n_pixels + 1))


def _spextool_facts(contents: Contents, sheet: Sheet) -> None:
    contents.unit = sheet.meta["XUNITS"]
    # Other programs borrow the layout, but not the keys that count orders.
    if "NORDERS" in sheet.meta:
        contents.medium = contents.medium or "vacuum"
    contents.resolution = contents.resolution or as_number(sheet.fact("RP")) or None


def _bess_facts(contents: Contents, sheet: Sheet) -> None:
    power = as_number(sheet.fact("BSS_ESRP")) or as_number(sheet.fact("BSS_ITRP"))
    contents.resolution = np.full((1, 1), power) if power else contents.resolution
    # The correction that is still wanted, as a speed away from the star.
    if (wanted := as_number(sheet.fact("BSS_RQVH"))) and contents.frame is None:
        contents.frame, contents.barycentric = "TOPOCENT", -wanted


def _serious_flags(contents: Contents, sheet: Sheet) -> None:
    contents.mask_bits = sheet.meta.get("SDQFLAGS")


_POPLER = Layout(
    "UVES_popler",
    holds="normalized_flux_spectrum normalized_error",
    columns={"flux": "image:1", "error": "image:2", "good": "status"},
)
_PYPEIT = Layout(
    "PypeIt spec1d",
    when=lambda sheet: bool(sheet.columns.keys() & {"opt_wave", "box_wave"}),
    columns={
        "wavelength": "opt_wave box_wave",
        "flux": "opt_flam opt_counts box_flam box_counts",
        "good": "opt_mask box_mask",
        "fwhm": "opt_fwhm box_fwhm none",
    },
    tables="arms",
    medium="vacuum",
    id_keys=("TARGET",),
    finish=_pypeit_object,
)
_SPEXTOOL = Layout(
    "Spextool",
    keys={"XUNITS": "(?!PIX)"},
    holds="image:3",
    when=lambda sheet: sheet.fact("NAPS") in ("", "1") and len(sheet.shape("image")) == 2,
    columns={"wavelength": "image:1", "flux": "image:2", "error": "image:3", "mask": "image:4"},
    finish=_spextool_facts,
)
_HUBBLE = Layout(
    "STIS x1d",
    "STIS",
    keys={"INSTRUME": "STIS"},
    holds="wavelength flux",
    columns={"id": "file"},
    tables="each",
    medium="vacuum",
    frame="HELIOCEN",
    finish=_serious_flags,
)
_ESPRIT = Layout(
    "Libre-ESpRIT",
    keys={"TITLE": r"\*\*\*REDUCED SPECTRUM"},
    unit="nm",
    medium="air",
    frame="HELIOCEN",
)
# Of its four reductions, the first is normalised and has its wavelengths set by telluric lines.
_UPENA = replace(
    _ESPRIT,
    name="CFHT Upena",
    keys={"INSTRUME": "ESPADONS"},
    resolution=("INSTMODE", _ESPADONS_MODES),
)


def _esprit(layout: Layout, address: str, count: Callable[[Sheet], float]) -> Iterator[Layout]:
    """Yield the layout for each of the modes, which the `count` of their columns tells apart."""
    for size, error in _ESPRIT_ERRORS.items():
        places = {"wavelength": 1, "flux": 2, "error": error}
        yield replace(
            layout,
            when=lambda sheet, size=size: count(sheet) == size,  # type: ignore[misc]
            columns={role: f"{address}{place}" for role, place in places.items()} | {"id": "file"},
        )


LAYOUTS = [
    replace(_POPLER, keys={"UP_WLSRT": ""}, medium="vacuum", frame="BARYCENT"),
    _POPLER,
    Layout(
        "CarPy",
        keys={"BANDID3": ".*NOISE"},
        holds="image:3",
        columns={"flux": "image:2", "error": "image:3"},
        medium="air",
    ),
    Layout(
        "IRAF apertures", keys={"APNUM2": ""}, columns={"flux": "spectrum image", "error": "sigma"}
    ),
    Layout(
        "MAKEE",
        "HIRES",
        keys={"WV_0_01": ""},
        holds="image:1",
        columns={"wavelength": _makee_axes, "id": "file"},
        unit="Angstrom",
    ),
    Layout(
        "KOA flux table",
        "HIRES",
        holds="raw_col wave flux sig_to_noise",
        medium="vacuum",
        frame="BARYCENT",
    ),
    _SPEXTOOL,
    replace(
        _SPEXTOOL,
        holds="image::3",
        when=lambda sheet: sheet.fact("NAPS") in ("", "1") and len(sheet.shape("image")) == 3,
        columns={role: f"image::{i}" for i, role in enumerate(_SPEXTOOL.columns, 1)}
        | {"id": "file"},
    ),
    _PYPEIT,
    Layout(
        "PypeIt coadd",
        holds="wave flux",
        when=lambda sheet: "wave_grid_mid" in sheet.columns or sheet.fact("DMODCLS") == "ONESPEC",
        columns={"good": "mask"},
        medium="vacuum",
        id_keys=_PYPEIT.id_keys,
    ),
    _HUBBLE,
    replace(
        _HUBBLE,
        name="COS x1d",
        instrument="COS",
        keys={"INSTRUME": "COS$"},
        columns={"id": "file", "good": "dq_wgt"},
    ),
    Layout(
        "IGRINS PLP",
        "IGRINS",
        keys={"INSTRUME": "IGRINS"},
        holds="image hdu1",
        columns={
            "flux": "spec_divide_a0v image",
            "wavelength": "wavelength hdu3 hdu1",
            "id": "file",
        },
        medium="vacuum",
        resolution=45_000,
    ),
    Layout("BeSS", keys={"BSS_VHEL": ""}, medium="air", id_keys=("OBJNAME",), finish=_bess_facts),
    *_esprit(_ESPRIT, "", lambda sheet: len(sheet.columns)),
    *_esprit(_UPENA, "image:", lambda sheet: sum(sheet.shape("image")[:-1]) / 4),
]
