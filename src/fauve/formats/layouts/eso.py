"""ESO: phase 3 spectra from the archive, and the products of its pipelines."""

from dataclasses import replace
from typing import Any

import numpy as np

from fauve.formats.contents import Contents
from fauve.formats.fits.axis import polynomial_axes
from fauve.formats.layouts.layout import Layout
from fauve.formats.sheet import Sheet

# For each arm: its longest wavelength in nm, its slit's key, and resolving powers by slit width.
_XSHOOTER_ARMS = (
    (600, "ESO INS OPTI3 NAME", {"0.5": 9700, "0.8": 6700, "1.0": 5400, "1.3": 4100, "1.6": 3200}),
    (
        1100,
        "ESO INS OPTI4 NAME",
        {"0.4": 18400, "0.7": 11400, "0.9": 8900, "1.2": 6500, "1.5": 5000},
    ),
    (2600, "ESO INS OPTI5 NAME", {"0.4": 11600, "0.6": 8100, "0.9": 5600, "1.2": 4300}),
)
_MODES = {"HARPS": 115e3, "EGGS": 80e3, "SINGLEHR": 140e3, "SINGLEUHR": 190e3, "MULTIMR": 70e3}


def _xshooter_resolution(contents: Contents, sheet: Sheet) -> None:
    if contents.resolution is None and contents.unit == "nm":
        longest = np.nanmax(contents.wavelength[:])
        powers = (by.get(sheet.fact(key)[:3]) for end, key, by in _XSHOOTER_ARMS if longest < end)
        contents.resolution = np.full((1, 1), power, float) if (power := next(powers, 0)) else None


def _harps_axes(sheet: Sheet) -> Any:
    observatory = "ESO" if "ESO DRS BERV" in sheet.meta else "TNG"
    (n_orders, n_pixels), key = sheet.shape("image"), f"{observatory} DRS CAL TH"
    n_terms = sheet.meta[f"{key} DEG LL"] + 1
    terms = [sheet.meta[f"{key} COEFF LL{i}"] for i in range(n_orders * n_terms)]
    return polynomial_axes(np.reshape(terms, (n_orders, n_terms)), np.arange(n_pixels))


_UVES = Layout("UVES", "UVES", keys={"INSTRUME": "UVES"}, frame="TOPOCENT")
_XSHOOTER = Layout(
    "X-shooter",
    "X-shooter",
    keys={"INSTRUME": "X?SHOOT"},
    frame="TOPOCENT",
    # All but a corrected telluric line, a removed cosmic ray, and interpolated flux.
    mask_bits=0x7FFFFFFF & ~(1 << 0 | 1 << 4 | 1 << 22),
    finish=_xshooter_resolution,
)
_HARPS = Layout(
    "HARPS s1d",
    "HARPS",
    keys={"INSTRUME": "HARP[SN]"},
    holds="image",
    when=lambda sheet: "ESO DRS BERV" in sheet.meta or "TNG DRS BERV" in sheet.meta,
    medium="air",
    frame="BARYCENT",
    resolution=("ESO INS MODE", _MODES),
    id_keys=("ESO OBS TARG NAME", "TNG OBS TARG NAME"),
)
_MEDIA = dict.fromkeys(("GIRAFFE", "FEROS", "FORS", "EFOSC"), "air")
_MEDIA |= dict.fromkeys(("ESPRESSO", "CRIRES", "NIRPS"), "vacuum")


def _products(layout: Layout, pipelines_medium: str | None = None) -> list[Layout]:
    """Return the layouts of an instrument's phase 3 spectra and of its pipeline's."""
    archived = {**layout.keys, "PRODCATG": "SCIENCE.SPECTRUM"}
    return [
        replace(layout, name=f"{layout.name}, phase 3", keys=archived),
        replace(
            layout,
            name=f"{layout.name} pipeline",
            keys={**layout.keys, "ESO PRO CATG": ""},
            medium=layout.medium or pipelines_medium,
            resolution=_HARPS.resolution,
            id_keys=_HARPS.id_keys,
        ),
    ]


LAYOUTS = [
    # The same pipeline serves HARPS, HARPS-N and NIRPS.
    Layout(
        "ESPRESSO S2D",
        holds="scidata wavedata_vac_bary",
        columns={
            "flux": "scidata",
            "wavelength": "wavedata_vac_bary",
            "mask": "qualdata",
            "id": "file",
        },
        frame="BARYCENT",
        resolution=_HARPS.resolution,
        id_keys=_HARPS.id_keys,
    ),
    replace(
        _HARPS,
        name="HARPS e2ds",
        holds="image:2",
        columns={"wavelength": _harps_axes, "id": "file"},
        frame="TOPOCENT",
    ),
    _HARPS,
    replace(_HARPS, keys={"PROCSOFT": "HARPS_"}, holds="wave", when=lambda sheet: True),
    # The archive has these three both in air and in vacuum, so its files must say which.
    *_products(_UVES, "air"),
    *_products(_XSHOOTER, "air"),
    *_products(Layout("HARPS", "HARPS", keys=_HARPS.keys)),
    *(
        product
        for name, medium in _MEDIA.items()
        for product in _products(Layout(name, name, keys={"INSTRUME": name}, medium=medium))
    ),
]
