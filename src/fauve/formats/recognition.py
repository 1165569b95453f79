"""Hand each part of a file to the module that knows its format."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from fauve.formats import columns, surveys
from fauve.formats.containers import Part
from fauve.formats.contents import Contents
from fauve.formats.failures import NoSpectrum
from fauve.formats.fits import images, observation
from fauve.formats.fits.hdus import Hdu
from fauve.formats.names import find_role
from fauve.formats.options import ReadOptions
from fauve.formats.sheet import Sheet, as_number
from fauve.formats.surveys.gaia import XpSpectrum, is_other_product


def find_spectra(
    parts: Iterable[tuple[str, Part]], options: ReadOptions
) -> Iterator[tuple[str, Contents]]:
    """Yield the spectra in each part, with the name of the file or member that holds it.

    Parts with none are passed over, but every member of an archive must have some, unless it is
    another of Gaia's products.
    """
    refusals: dict[str, NoSpectrum] = {}
    found = set()
    for name, part in parts:
        try:
            for contents in filter(len, _describe(part, options)):
                found.add(name)
                yield name, contents
        except NoSpectrum as refusal:
            refusals.setdefault(name, refusal)
    if not found:
        empty = NoSpectrum("the file holds no spectra; check that it is the right one")
        raise _most_telling([*refusals.values(), empty])
    for name, cause in refusals.items():
        if name not in found and not is_other_product(name):
            raise NoSpectrum(f"in {name}, {cause}")


def _describe(part: Part, options: ReadOptions) -> list[Contents]:
    return [_in_sheet(part, options)] if isinstance(part, Sheet) else _in_fits(part, options)


def _most_telling(refusals: list[NoSpectrum]) -> NoSpectrum:
    return next((refusal for refusal in refusals if isinstance(refusal, XpSpectrum)), refusals[0])


def _in_sheet(sheet: Sheet, options: ReadOptions) -> Contents:
    if sheet.meta.get("format") == "fauve grid":
        raise NoSpectrum("this is a grid of models, not spectra; give it as the grid (--grid)")
    survey = next((module for module in surveys.OF_SHEETS if module.recognises(sheet)), columns)
    return survey.read(sheet, options)


def _in_fits(hdus: list[Hdu], options: ReadOptions) -> list[Contents]:
    for survey in surveys.OF_FITS:
        if survey.recognises(hdus):
            return [_completed(survey.read(hdus, options), hdus[:1], hdus)]
    found, refusals = [], []
    has_images = any(hdu.shape for hdu in hdus)
    for hdu in (hdu for hdu in hdus if hdu.is_table):
        if has_images and not options.columns and not find_role("flux", hdu.sheet.columns):
            continue
        try:
            found.append(_completed(_in_sheet(_table(hdu, hdus), options), [hdu, hdus[0]], hdus))
        except NoSpectrum as refusal:
            refusals.append(refusal)
    if found:
        return found
    if refusals and not has_images:
        raise _most_telling(refusals)
    described = [hdu for hdu in hdus if hdu.shape][:1] + hdus[:1]
    return [_completed(images.read(hdus, options), described, hdus)]


def _table(hdu: Hdu, hdus: list[Hdu]) -> Sheet:
    """Return a table with what its rows share, which may lie in images of one dimension."""
    shared = images.named_images([other for other in hdus if len(other.shape) == 1])
    own = hdu.sheet.columns
    beside = {name: a for name, a in shared.columns.items() if name not in (*own, "flux")}
    # Other keys mean other things in FITS: FWHM is the seeing, and OBJECT may be a whole field.
    keys = ("sourceid", "solution", "pos", "fauvever")
    meta = {key: hdu.header[key] for key in keys if key in hdu.header}
    return Sheet(own | beside, {**shared.units, **hdu.sheet.units}, meta)


def _completed(contents: Contents, described: list[Hdu], hdus: list[Hdu]) -> Contents:
    """Fill in what the format left open from the usual keys of the `described` headers."""
    for header in (hdu.header for hdu in described):
        contents.medium = contents.medium or observation.stated_medium(header)
        if contents.resolution is None and contents.fwhm is None:
            # Files of one star each have their own resolution, whereas a file of many has one.
            shape = (1, 1) if len(contents) == 1 and "FAUVEVER" not in header else ()
            if power := observation.stated_resolution(header):
                contents.resolution = np.full(shape, power)
            elif width := as_number(header.get("SPECFWHM")):
                contents.fwhm = np.full(shape, width)
        if len(contents) > 1:
            continue
        if contents.ids is None:
            contents.ids = header.first("OBJECT", "TARGNAME", "OBJNAME")
        if contents.ra is None:
            contents.ra, contents.dec = observation.position(header)
        if contents.barycentric is None and header.text("SPECSYS") in ("TOPOCENT", "GEOCENTR"):
            contents.barycentric = observation.barycentric_correction(header)
    contents.look_up = partial(_look_up, contents.look_up, [*described, *hdus], len(contents))
    return contents


def _look_up(own: Any, hdus: list[Hdu], n_spectra: int, name: str) -> Any:
    """Try the format's own columns, any table with a row for each spectrum, then the headers."""
    if (value := own(name)) is not None:
        return value
    for hdu in hdus:
        if hdu.is_table and hdu.header["NAXIS2"] == n_spectra and name in hdu.sheet.columns:
            return hdu.sheet.columns[name]
    return next((hdu.header[name] for hdu in hdus if name in hdu.header), None)
