"""Spectra stored as FITS images: on an axis in the header, or beside an image of wavelengths."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fauve.errors import FauveError
from fauve.formats import columns
from fauve.formats.contents import Contents
from fauve.formats.failures import NoSpectrum
from fauve.formats.fits.axis import axis_unit, is_multispec, multispec_axes, wavelength_axis
from fauve.formats.fits.hdus import Hdu
from fauve.formats.names import find_role
from fauve.formats.options import ReadOptions
from fauve.formats.sheet import Sheet


def named_images(hdus: Sequence[Hdu]) -> Sheet:
    """Return the images that have a name, as columns."""
    images = {hdu.name.lower(): hdu for hdu in reversed(hdus) if hdu.shape and hdu.name}
    units = {name: str(h.header["BUNIT"]) for name, h in images.items() if h.header.get("BUNIT")}
    return Sheet({name: hdu.image for name, hdu in images.items()}, units)


def read(hdus: Sequence[Hdu], options: ReadOptions) -> Contents:
    """Describe the image named like a flux, or else the first, with the others that go with it."""
    sheet = named_images(hdus)
    name = dict(options.columns).get("flux") or find_role("flux", sheet.columns)
    images = [hdu for hdu in hdus if hdu.shape]
    if not images:
        raise NoSpectrum("this FITS file holds no data; fetch or write it again")
    hdu = next((hdu for hdu in images if hdu.name.lower() == name), images[0])
    header = hdu.header if "CRVAL1" in hdu.header or is_multispec(hdu.header) else hdus[0].header
    sheet.columns.pop(hdu.name.lower(), None)
    sheet.columns |= {name or "flux": hdu.image} | _bands(hdu)
    flux = sheet.columns[name or "flux"]
    if not find_role("wavelength", sheet.columns) and not find_role("loglam", sheet.columns):
        axes = multispec_axes if is_multispec(header) else wavelength_axis
        sheet.columns["wavelength"] = axes(header, hdu.shape[-1])
        sheet.units = {"wavelength": axis_unit(header) or ""}
        if flux.ndim == 2 and _are_orders(sheet.columns["wavelength"]):
            return _join_orders(sheet, flux.shape, options)
        if flux.ndim == 1:
            sheet.columns["wavelength"] = sheet.columns["wavelength"].reshape(-1)[: len(flux)]
    if flux.ndim == 2:
        tables = (h.sheet for h in hdus if h.is_table and h.header["NAXIS2"] == len(flux))
        for table in tables:
            sheet.columns |= {
                key: column
                for key, column in table.columns.items()
                if column.ndim == 1 and key not in sheet.columns
            }
    return columns.read(sheet, options)


def _bands(hdu: Hdu) -> dict[str, Any]:
    """Pick the flux and its error out of IRAF's (bands, apertures, pixels) stack."""
    if len(hdu.shape) < 3 and "BANDID2" not in hdu.header:
        return {}
    if len(hdu.shape) > 3 or ("BANDID1" not in hdu.header and hdu.shape[0] > 1):
        raise NoSpectrum(f"the image has shape {hdu.shape}; extract its spectra first")
    bands = hdu.image[:]
    kinds = [hdu.header.text(f"BANDID{i + 1}") for i in range(len(bands))]
    errors = [band for band, kind in zip(bands, kinds, strict=True) if kind.startswith("SIGMA")]
    return {"flux": bands[0]} | ({"error": errors[0]} if errors else {})


def _are_orders(wavelength: Any) -> bool:
    """Tell an echelle's orders, which cover different ranges, from fibres, which do not."""
    if wavelength.ndim == 1 or len(wavelength) == 1:
        return False
    low, high = wavelength.min(axis=1), wavelength.max(axis=1)
    shared = high.min() - low.max()
    return bool(shared < 0.5 * np.median(high - low))


def _join_orders(sheet: Sheet, shape: tuple[int, ...], options: ReadOptions) -> Contents:
    if sheet.columns["wavelength"].shape != shape:
        raise FauveError("the header and the image differ in their number of apertures; mend one")
    order = np.argsort(sheet.columns["wavelength"].min(axis=1))
    joined = {name: a[:][order].ravel() for name, a in sheet.columns.items() if a.shape == shape}
    return columns.read(Sheet(joined, sheet.units, {"arms": [shape[1]] * shape[0]}), options)
