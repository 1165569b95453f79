"""Fill in what spectra leave unsaid where the grid settles it, and refuse to guess the rest."""

from dataclasses import replace

import numpy as np

from fauve.errors import FauveError
from fauve.grid import Grid
from fauve.spectra import Spectra


def fill_unstated(spectra: Spectra, grid: Grid) -> Spectra:
    """Return spectra that have wavelengths, and whose medium and resolution can be relied on."""
    if spectra.wavelength is None or grid.wavelength is None:
        spectra = _on_the_grids_pixels(spectra, grid)
    if grid.wavelength is None:
        return spectra
    if (spectra.medium is None) != (grid.medium is None) and not _lie_on_grid(spectra, grid):
        which = "the spectra do" if spectra.medium is None else "the grid does"
        raise FauveError(
            f"{which} not say whether wavelengths are in air or in vacuum; "
            "give medium='air' or 'vacuum' (--medium)"
        )
    if grid.resolution is None and grid.fwhm is None:
        return _with_stated_width(spectra, grid)
    return spectra


def _on_the_grids_pixels(spectra: Spectra, grid: Grid) -> Spectra:
    if spectra.n_pixels != grid.n_pixels:
        raise FauveError(
            f"the spectra have {spectra.n_pixels} pixels and the grid has {grid.n_pixels}; "
            "give both their wavelengths, or put them on the same pixels"
        )
    if grid.wavelength is None:
        index = 1.0 + np.arange(grid.n_pixels)
        return replace(spectra, wavelength=index, resolution=None, fwhm=None, barycentric=None)
    if grid.was_reordered:
        raise FauveError(
            "the grid's pixels were put in rising order; give the spectra's wavelengths"
        )
    return replace(spectra, wavelength=grid.wavelength, medium=grid.medium)


def _lie_on_grid(spectra: Spectra, grid: Grid) -> bool:
    """Tell whether the spectra lie on a run of the grid's pixels."""
    wavelength = spectra.wavelength
    first = np.abs(grid.wavelength - wavelength.flat[0]).argmin()
    run = grid.wavelength[first : first + spectra.n_pixels]
    return len(run) == spectra.n_pixels and np.allclose(wavelength, run, rtol=2e-7, atol=0)


def _with_stated_width(spectra: Spectra, grid: Grid) -> Spectra:
    """Models that are not smoothed need the data's resolution. A spectrum without one is masked."""
    stated = spectra.stated_width
    unknown = np.isnan(np.atleast_2d(np.nan if stated is None else stated)).all(axis=1)
    if not unknown.any() or _lie_on_grid(spectra, grid):
        return spectra
    if unknown.all():
        raise FauveError(
            "the grid is not smoothed and the spectra do not state their resolution; "
            "give resolution or fwhm (--resolution R, or --fwhm in Angstrom)"
        )
    return replace(spectra, flux=np.where(unknown[:, None], np.nan, spectra.flux))
