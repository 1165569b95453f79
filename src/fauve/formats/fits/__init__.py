"""FITS files: their headers and arrays, and the spectra in those that no survey claims."""
