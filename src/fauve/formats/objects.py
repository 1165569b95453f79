"""Spectra that are already in memory, as astropy tables or specutils objects."""

from typing import Any

import numpy as np

from fauve.formats.sheet import Sheet, sheet_from_table


def as_sheet(source: Any) -> Sheet | None:
    """Return a table or a `Spectrum` as a sheet, and None for anything else."""
    if hasattr(source, "colnames"):
        return sheet_from_table(source)
    return _from_specutils(source) if hasattr(source, "spectral_axis") else None


def _from_specutils(spectrum: Any) -> Sheet:
    from astropy.nddata import StdDevUncertainty

    def rows(values: Any) -> Any:
        values = np.moveaxis(np.asarray(values), getattr(spectrum, "spectral_axis_index", -1), -1)
        return values.reshape(-1, values.shape[-1])

    axis = spectrum.spectral_axis
    arrays = {"wavelength": np.asarray(axis.value), "flux": rows(spectrum.flux.value)}
    if spectrum.uncertainty is not None:
        with np.errstate(divide="ignore"):
            error = spectrum.uncertainty.represent_as(StdDevUncertainty).quantity
        arrays["error"] = rows(error.to_value(spectrum.flux.unit))
    if spectrum.mask is not None:
        arrays["mask"] = rows(spectrum.mask)
    meta = {str(key).lower(): value for key, value in spectrum.meta.items()}
    return Sheet(arrays, {"wavelength": str(axis.unit)}, meta)
