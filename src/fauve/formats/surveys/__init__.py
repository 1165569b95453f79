"""One small module for each survey's files.

Each has `recognises(x)` and `read(x, options) -> Contents`, where `x` is the list of a FITS
file's HDUs for those in `OF_FITS`, and a `Sheet` from any kind of file for those in `OF_SHEETS`.
"""

from fauve.formats.surveys import apogee, desi, eso, gaia, galah, indo_us, lamost, matisse, sdss

OF_FITS = [lamost, sdss, apogee, desi, galah, eso, matisse]
OF_SHEETS = [gaia, indo_us]
