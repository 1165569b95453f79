"""The layouts that fauve knows. The first that recognises a table or a set of images reads it."""

from fauve.formats.layouts import eso, gaia, pipelines, surveys
from fauve.formats.layouts.layout import UNKNOWN, Layout
from fauve.formats.sheet import Sheet

LAYOUTS = [*surveys.LAYOUTS, *gaia.LAYOUTS, *eso.LAYOUTS, *pipelines.LAYOUTS]


def layout_of(sheet: Sheet) -> Layout:
    # Trying every layout would take a twentieth of the time that a small table of text does.
    names = None if sheet.extensions else {"", *sheet.meta, *sheet.columns}
    for layout in LAYOUTS:
        if (names is None or layout.clue in names) and layout.recognises(sheet):
            return layout
    return UNKNOWN
