"""Other people's file formats, as `Spectra` or a `Grid`.

A file goes through three steps. `containers` recognises its kind and opens its parts.
`recognition` finds each part's entry in `layouts`, if it has one, and `columns` describes it as
`Contents`, with `roles` to say what each array is and `rows` what each row is. `reading` turns
rows of those into `Spectra`.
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
