"""The files of spectroscopic surveys and libraries."""

import math
import re
from dataclasses import replace
from functools import lru_cache
from pathlib import PurePath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fauve.formats.contents import Contents
from fauve.formats.layouts import exposures
from fauve.formats.layouts.layout import Layout
from fauve.formats.lazy import derived
from fauve.formats.sheet import Sheet, as_number, as_text
from fauve.spectra.wavelengths import FWHM_PER_SIGMA, SPEED_OF_LIGHT

# `wdisp` is a Gaussian's sigma, in pixels of 1e-4 in log10(wavelength).
_RESOLUTION_AT_UNIT_WDISP = 1 / (FWHM_PER_SIGMA * 1e-4 * math.log(10))
_SDSS_RESOLUTION, _GALAH_RESOLUTION = 2000.0, 28_000.0
_DESI_FWHM, _INDO_US_FWHM = 1.7, 1.35
_REDSHIFT = ("z", "z_err", SPEED_OF_LIGHT)


def _fill_gaps(widths: Any, nominal: float) -> NDArray[np.float64]:
    """Interpolate (n, pixels) widths across bad pixels. A row with no good one gets `nominal`."""
    widths = np.array(widths, np.float64, ndmin=2)
    good = np.isfinite(widths) & (widths > 0)
    pixels = np.arange(widths.shape[1])
    for row in np.flatnonzero(~good.all(axis=1)):
        known = good[row]
        widths[row] = (
            np.interp(pixels, pixels[known], widths[row, known]) if known.any() else nominal
        )
    return widths


@lru_cache(maxsize=16)
def _logarithmic_axis(start: float, step: float, n_pixels: int) -> NDArray[np.float64]:
    return 10 ** (start + step * np.arange(n_pixels))


def _coefficient_axis(sheet: Sheet) -> Any:
    return _logarithmic_axis(sheet.meta["COEFF0"], sheet.meta["COEFF1"], sheet.shape("image")[-1])


def _astra_axis(sheet: Sheet) -> Any:
    """Visits give their wavelengths in the header, and combined spectra in a column."""
    if "wavelength" in sheet.columns:
        return None
    return _logarithmic_axis(sheet.meta["CRVAL"], sheet.meta["CDELT"], sheet.shape("flux")[-1])


def _sdss_resolution(sheet: Sheet) -> Any:
    if not (wdisp := sheet.locate("wdisp") or sheet.locate("hdu4")):
        return None
    nominal = _RESOLUTION_AT_UNIT_WDISP / _SDSS_RESOLUTION
    widths = sheet.numbers(wdisp)
    return derived(
        widths, lambda w: (_RESOLUTION_AT_UNIT_WDISP / _fill_gaps(w, nominal)).reshape(w.shape)
    )


def _sdss_fibres(contents: Contents, sheet: Sheet) -> None:
    plate, day = sheet.fact("PLATEID") or sheet.fact("FIELDID"), sheet.fact("MJD")
    if not plate:
        return
    if len(contents) > 1:
        contents.ids = np.array([f"{plate:0>4}-{day}-{i + 1:04}" for i in range(len(contents))])
        return
    # SDSS-V has no fixed fibres, and keeps the star's number in the table that follows.
    star = sheet.fact("FIBERID") or sheet.look_up("catalogid", 1)
    star = as_text(star[:])[0] if hasattr(star, "shape") else star
    # RA and DEC are those of the plate's centre.
    contents.ra = as_number(sheet.fact("PLUG_RA") or sheet.fact("RAOBJ")) or np.nan
    contents.dec = as_number(sheet.fact("PLUG_DEC") or sheet.fact("DECOBJ")) or np.nan
    if not star and (named := re.search(r"spec-\d+-\d+-(\d+)\.fits", sheet.source)):
        star = named[1]
    if not star and np.isfinite(contents.ra + contents.dec):
        star = f"J{contents.ra:.5f}{contents.dec:+.5f}"
    contents.ids = f"{plate:0>4}-{day}-{star:0>4}" if star else None


def _on_apogee_axis(sheet: Sheet) -> bool:
    return sheet.meta.get("CRVAL1") == 4.179 and sheet.shape("image")[-1:] == (8575,)


def _apogee_gaps_and_correction(contents: Contents, sheet: Sheet) -> None:
    contents.flux = np.where(contents.flux[:] == 0, np.nan, contents.flux[:])
    # In aspcapStar the third image is the pipeline's best model.
    if contents.mask is not None and contents.mask[:1].dtype.kind == "f":
        contents.mask = None
    if contents.frame == "TOPOCENT":
        contents.barycentric = sheet.meta.get("BC", contents.barycentric)


def _desi_widths(contents: Contents, sheet: Sheet) -> None:
    """Take the width of the Gaussian through the three central diagonals of each matrix.

    The outer diagonals ring about zero, which would spoil a second moment.
    """
    diagonals = sheet.columns.get(contents.origin["flux"].partition("_")[0] + "_resolution")

    def width(matrices: Any) -> Any:
        middle = matrices.shape[1] // 2
        before, peak, after = (matrices[:, middle + i].astype(float) for i in (-1, 0, 1))
        with np.errstate(divide="ignore", invalid="ignore"):
            sigma = np.log(peak**2 / (before * after)) ** -0.5
        return _fill_gaps(FWHM_PER_SIGMA * sigma * np.gradient(contents.wavelength), _DESI_FWHM)

    if contents.fwhm is None and contents.resolution is None:
        shape = contents.flux.shape
        contents.fwhm = _DESI_FWHM if diagonals is None else derived(diagonals, width, shape)


def _galah_width(sheet: Sheet) -> Any:
    """Return the FWHM of the Gaussian that has the variance of exp(-ln 2 |2x / fwhm|^B)."""
    if "resolution_profile" not in sheet.columns:
        return None
    b = as_number(sheet.fact("B")) or 2
    sigma = math.log(2) ** (-1 / b) * math.sqrt(math.gamma(3 / b) / math.gamma(1 / b)) / 2
    widths = FWHM_PER_SIGMA * sigma * sheet.numbers("resolution_profile")[:]
    return _fill_gaps(widths, sheet.meta["CRVAL1"] / _GALAH_RESOLUTION)[0]


def _galah_star(contents: Contents, sheet: Sheet) -> None:
    # DR4 gives the sobject_id only in the file's name, where the camera's number follows it.
    # Its OBJECT is then the field.
    names = f"{sheet.fact('OBJECT')} {PurePath(sheet.source).name}"
    contents.ids = found[1] if (found := re.search(r"\b(\d{15})[1-4]?\b", names)) else None
    if ra := as_number(sheet.fact("RA_ICRS")):
        contents.ra, contents.dec = ra, as_number(sheet.fact("DEC_ICRS"))


def _indo_us_gaps(contents: Contents, sheet: Sheet) -> None:
    contents.mask, contents.fwhm = contents.flux[:] == 1e-4, _INDO_US_FWHM


_LAMOST = Layout(
    "LAMOST",
    "LAMOST",
    keys={"TELESCOP": "LAMOST$"},
    holds="ivar",
    medium="vacuum",
    frame="BARYCENT",
    resolution=1800,
    id_keys=("OBSID",),
    integer_id="obsid",
    velocity=_REDSHIFT,
    split=exposures.lamost,
)
_MEDIUM_LAMOST = replace(_LAMOST, instrument="LAMOST-MRS", tables="arms", resolution=7500)
_SDSS = Layout(
    "SDSS spec",
    "SDSS",
    holds="loglam and_mask",
    columns={"resolution": _sdss_resolution},
    medium="vacuum",
    frame="BARYCENT",
    resolution=_SDSS_RESOLUTION,
    # FULLREJECT, BRIGHTSKY, NODATA, COMBINEREJ and BADSKYCHI. Bits under 16 mark whole fibres.
    mask_bits=sum(1 << bit for bit in (18, 22, 24, 25, 27)),
    velocity=_REDSHIFT,
    finish=_sdss_fibres,
)
_SDSS_IMAGE = replace(_SDSS, keys={"TELESCOP": "SDSS", "COEFF0": ""}, holds="image:4")
_APOGEE = Layout(
    "APOGEE apStar or aspcapStar",
    "APOGEE",
    holds="hdu1 hdu2 hdu3",
    when=_on_apogee_axis,
    columns={"flux": "hdu1:1 hdu1", "error": "hdu2:1 hdu2", "mask": "hdu3:1 hdu3"},
    medium="vacuum",
    frame="SOURCE",
    resolution=22_500,
    mask_bits=0x50FF,  # Bad pixels and calibrations, SIG_SKYLINE and NOT_ENOUGH_PSF.
    id_keys=("OBJID", "OBJ", "APOGEE_ID"),
    velocity=("vhelio", "verr", 1),
    finish=_apogee_gaps_and_correction,
    split=exposures.apogee,
)
_MWM = Layout(
    "SDSS-V mwmStar or mwmVisit",
    holds="flux ivar",
    columns={"wavelength": _astra_axis, "id": "sdss_id none"},
    tables="each",
    medium="vacuum",
    frame="SOURCE",
    id_keys=("SDSS_ID",),
    integer_id="sdss_id",
)

LAYOUTS = [
    replace(_MEDIUM_LAMOST, name="LAMOST-MRS", keys={**_LAMOST.keys, "EXTNAME": "COADD_[BR]"}),
    # Single exposures follow the sums, so they serve only if asked for, or if there are no sums.
    replace(_MEDIUM_LAMOST, name="LAMOST-MRS exposures", keys={**_LAMOST.keys, "EXTNAME": "[BR]-"}),
    _LAMOST,
    # The third row holds wavelengths only in later releases, and the header always does.
    replace(
        _LAMOST,
        holds="image:4",
        columns={
            "wavelength": _coefficient_axis,
            "flux": "image:1",
            "ivar": "image:2",
            "mask": "image:4",
        },
    ),
    _SDSS,
    replace(
        _SDSS_IMAGE,
        name="SDSS spPlate",
        holds="image:1 hdu1:1 hdu2:1 hdu4:1",
        columns={**_SDSS.columns, "wavelength": _coefficient_axis}
        | {"flux": "image", "ivar": "hdu1", "mask": "hdu2"},
    ),
    replace(
        _SDSS_IMAGE,
        name="SDSS spSpec",
        columns={
            "wavelength": _coefficient_axis,
            "flux": "image:1",
            "error": "image:3",
            "mask": "image:4",
        },
    ),
    _APOGEE,
    replace(
        _APOGEE,
        name="APOGEE apVisit",
        keys={"TELESCOP": "APO|LCO"},
        when=lambda sheet: sheet.shape("hdu4") in ((3, 2048), (3, 4096)),
        columns={
            "flux": "hdu1",
            "error": "hdu2",
            "mask": "hdu3",
            "wavelength": "hdu4",
            "id": "file",
        },
        frame="TOPOCENT",
        velocity=("vhelio", "vraderr", 1),
    ),
    *(
        replace(
            _MWM,
            instrument=like.instrument,
            keys={"EXTNAME": f"{spectrograph}/(APO|LCO)"},
            resolution=like.resolution,
            mask_bits=like.mask_bits,
        )
        for spectrograph, like in (("BOSS", _SDSS), ("APOGEE", _APOGEE))
    ),
    Layout(
        "DESI coadd or spectra",
        "DESI",
        holds="image targetid",
        when=lambda sheet: any(f"{arm}_ivar" in sheet.columns for arm in ("b", "r", "z", "brz")),
        columns={role: f"{{arm}}_{role}" for role in ("flux", "ivar", "mask", "wavelength")}
        | {"id": "targetid"},
        arms=("b", "r", "z", "brz"),
        medium="vacuum",
        frame="BARYCENT",
        finish=_desi_widths,
    ),
    # The spectrum as observed: DR3's normalised one is shifted off its errors' axis.
    Layout(
        "GALAH",
        "GALAH",
        keys={"INSTRUME": "HERMES"},
        when=lambda sheet: bool(sheet.columns.keys() & {"input_sigma", "relative_error"}),
        columns={
            "flux": "image",
            "relative_error": "input_sigma relative_error",
            "fwhm": _galah_width,
        },
        medium="air",
        resolution=_GALAH_RESOLUTION,
        integer_id="sobject_id",
        velocity=("rv", "e_rv", 1),
        finish=_galah_star,
    ),
    Layout(
        "WEAVE L1",
        "WEAVE",
        keys={"INSTRUME": "WEAVE"},
        columns={
            "flux": "red_data blue_data green_data",
            "id": "cname targid",
            "ra": "targra",
            "dec": "targdec",
        },
    ),
    Layout(
        "Indo-US",
        "Indo-US",
        keys={"TELESCOP": "KPCDF$", "COVERAGE": ""},
        medium="air",
        frame="SOURCE",
        finish=_indo_us_gaps,
    ),
]
