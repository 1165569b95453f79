"""Find the spectra in each part of a file, by its layout if that is known."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from fauve.formats import advice, columns, rows
from fauve.formats.companions import companion
from fauve.formats.containers import Part
from fauve.formats.contents import Contents, join_as_arms
from fauve.formats.failures import NoSpectrum, Unclear
from fauve.formats.fits.hdus import Hdu
from fauve.formats.fits.sheets import image_sheets, table_sheets
from fauve.formats.layouts import layout_of
from fauve.formats.layouts.gaia import XpSpectrum, is_other_product
from fauve.formats.layouts.layout import UNKNOWN, Layout
from fauve.formats.names import find_role
from fauve.formats.options import ReadOptions
from fauve.formats.sheet import Sheet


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
            if name not in refusals and name not in found:
                refusals[name] = _with_advice(refusal, part, options)
    if not found:
        empty = NoSpectrum("the file holds no spectra; check that it is the right one")
        raise _most_telling([*refusals.values(), empty])
    for name, cause in refusals.items():
        if name not in found and not is_other_product(name):
            raise NoSpectrum(f"in {name}, {cause}")


def _most_telling(refusals: list[NoSpectrum]) -> NoSpectrum:
    return next((refusal for refusal in refusals if isinstance(refusal, XpSpectrum)), refusals[0])


def _describe(part: Part, options: ReadOptions) -> list[Contents]:
    if not isinstance(part, Sheet):
        return _in_fits(part, options)
    if part.fact("format") == "FAUVE GRID":
        raise NoSpectrum("this is a grid of models, not spectra; give it as the grid (--grid)")
    sheet = part.without_totals()
    return [columns.read(sheet, layout_of(sheet), options)]


def _in_fits(hdus: list[Hdu], options: ReadOptions) -> list[Contents]:
    """Read the first table or images that hold spectra, and all others of the same kind."""
    found: list[Contents] = []
    refusals: list[NoSpectrum] = []
    first = None
    for sheet, layout, chosen in _candidates(hdus, options):
        kind = layout.name, "image" in sheet.aliases
        if first in (None, kind):
            try:
                found.append(columns.read(sheet, layout, chosen))
            except NoSpectrum as refusal:
                refusals.append(refusal)
                continue
            first, tables = kind, layout.tables
            if tables == "first" and "image" not in sheet.aliases:
                break
    if not found:
        raise _most_telling([*refusals, Unclear("no spectrum was recognised")])
    return _grouped(found, tables, dict(options.columns).get("id")) if found[1:] else found


def _candidates(
    hdus: list[Hdu], options: ReadOptions
) -> Iterator[tuple[Sheet, Layout, ReadOptions]]:
    """Yield images of a known layout, then tables that may be spectra, then other images."""
    images = [(sheet, layout_of(sheet), options) for sheet in image_sheets(hdus)]
    if images and (beside := companion(hdus[0].source, images[0][0].hdu)):
        images[0][0].columns.setdefault(beside.role, beside.values)
    is_known = bool(images) and images[0][1] is not UNKNOWN
    yield from images if is_known else ()
    # Of a table's address, such as "hdu2.flux", the first part picks the table.
    tables = {address.rpartition(".")[0] for _, address in options.columns} - {""}
    for sheet in table_sheets(hdus):
        names = {f"hdu{hdus.index(sheet.hdu)}", sheet.hdu.name.lower()}
        if tables and tables <= names:
            within = {role: address.rpartition(".")[2] for role, address in options.columns}
            yield sheet, layout_of(sheet), replace(options, columns=within)
            continue
        layout = layout_of(sheet)
        if not images or options.columns or layout.columns or find_role("flux", sheet.columns):
            yield sheet, layout, options
    yield from () if is_known else images


def _grouped(found: list[Contents], tables: str, grouping: str | None) -> list[Contents]:
    """Join the tables or images that are the orders or arms of one star, at one date."""
    if grouping == "each" or any(len(one) > 1 or one.wavelength is None for one in found):
        return found
    stars: dict[tuple[str | None, str], list[Contents]] = {}
    for contents in found:
        name = None if grouping == "file" else contents.first_id()
        stars.setdefault((name, str(contents.facts.get("mjd"))), []).append(contents)
    grouped = []
    for (name, _), parts in stars.items():
        if parts[1:] and not (tables == "arms" or grouping == "file"):
            axes = (np.atleast_2d(part.wavelength[:]) for part in parts)
            if not rows.are_orders(np.vstack(list(map(rows.wavelength_ranges, axes)))):
                grouped += parts
                continue
            if name is None:
                raise rows.orders_or_stars("extensions")
        grouped.append(join_as_arms(parts))
    return grouped


def _with_advice(refusal: NoSpectrum, part: Part, options: ReadOptions) -> NoSpectrum:
    """Add what the file holds, and columns to choose that have been tried and found to work."""
    if not isinstance(refusal, Unclear):
        return refusal
    sheets = [part] if isinstance(part, Sheet) else [*image_sheets(part), *table_sheets(part)]
    remedy = "give a spectrum that has wavelengths"
    for choice in ({}, *advice.choices(sheets)):
        with suppress(NoSpectrum):
            contents = _describe(part, replace(options, columns=choice))[0]
            flux = contents.origin["flux"]
            if choice:
                remedy = f"if that is right, give {advice.as_options(choice)}"
            elif contents.parts or " " in flux:
                remedy = "it can be read with no column chosen"
            else:
                remedy = f"the usual flux is {advice.as_options({'flux': flux})}"
            break
    return NoSpectrum(f"{refusal}. The file holds {advice.holdings(sheets)}; {remedy}")
