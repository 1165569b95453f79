"""Other people's file formats, as `Spectra` or a `Grid`.

A file goes through three steps. `containers` recognises its kind and opens its parts.
`recognition` hands each part to a module of `surveys`, or to the general `columns` or
`fits.images`, which describes it as `Contents`. `reading` turns rows of those into `Spectra`.
"""

from fauve.formats.building import build_grid
from fauve.formats.grids import read_grid, write_grid
from fauve.formats.options import ReadOptions
from fauve.formats.reading import count_spectra, iter_spectra, read_spectra
from fauve.formats.sources import list_files
from fauve.formats.tables import match_rows, read_table
from fauve.formats.writing import write_spectra

__all__ = [
    "ReadOptions",
    "build_grid",
    "count_spectra",
    "iter_spectra",
    "list_files",
    "match_rows",
    "read_grid",
    "read_spectra",
    "read_table",
    "write_grid",
    "write_spectra",
]
