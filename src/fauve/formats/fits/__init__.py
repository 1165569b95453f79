"""FITS files: their headers, arrays and wavelength axes, as sheets."""
