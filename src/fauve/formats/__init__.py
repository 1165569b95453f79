"""Other people's file formats, as `Spectra` or a `Grid`."""
