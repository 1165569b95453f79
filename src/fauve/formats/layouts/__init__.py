"""The layouts that fauve knows. The first that recognises a table or a set of images reads it."""

from fauve.formats.layouts import eso, gaia, pipelines, surveys
from fauve.formats.layouts.layout import UNKNOWN, Layout
from fauve.formats.sheet import Sheet

LAYOUTS = [*surveys.LAYOUTS, *gaia.LAYOUTS, *eso.LAYOUTS, *pipelines.LAYOUTS]


def layout_of(sheet: Sheet) -> Layout:
    return next((layout for layout in LAYOUTS if layout.recognises(sheet)), UNKNOWN)
