"""The Indo-US library's text files (Valdes et al. 2004)."""

from dataclasses import replace

from fauve.formats import columns
from fauve.formats.contents import Contents
from fauve.formats.options import ReadOptions
from fauve.formats.sheet import Sheet

FWHM = 1.35
"""Angstrom, roughly."""

_MISSING = 1e-4


def recognises(sheet: Sheet) -> bool:
    return sheet.meta.get("telescop") == "kpcdf" and "coverage" in sheet.meta


def read(sheet: Sheet, options: ReadOptions) -> Contents:
    contents = columns.read(sheet, options)
    return replace(contents, mask=contents.flux == _MISSING, medium="air", fwhm=FWHM)
