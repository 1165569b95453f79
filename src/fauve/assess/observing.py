"""The instrument that a forecast or a validation is for, and what it would see without noise."""

from collections.abc import Mapping
from dataclasses import fields, replace
from os import PathLike
from typing import Any

import numpy as np

from fauve.assess.simulate import instrument
from fauve.errors import FauveError
from fauve.fitting.spectra.auto import grid_for
from fauve.fitting.spectra.fitter import Fitter
from fauve.formats import ReadOptions, iter_spectra, read_spectra
from fauve.grid import Grid, GridSource
from fauve.kernels.jit import Array
from fauve.result import Result
from fauve.spectra import Spectra
from fauve.spectra.spectra import PIXEL_FIELDS
from fauve.spectra.wavelengths import FWHM_PER_SIGMA, in_angstrom

FLOOR_NOTE = (
    "The grid is calibrated, so its errors include a floor for the ways in which real stars differ "
    "from its models."
)

_FEWEST_PIXELS = 10
_PLAIN_SEARCH = {"method": "ml", "start": None, "optimiser": "lm", "starts": 1, "steps": None}
_NO_EXTRAS = dict.fromkeys(("robust", "profile", "keep_model", "keep_path"), False)


def take_reading(settings: dict[str, Any]) -> dict[str, Any]:
    """Remove the options of `read_spectra` from some settings, and return them."""
    return {f.name: settings.pop(f.name) for f in fields(ReadOptions) if f.name in settings}


def choose_instrument(
    source: GridSource, like: Any, pixels: int | None, window: Any, reading: Mapping[str, Any]
) -> tuple[Grid, Spectra]:
    """Return the grid, and one spectrum of `like` or of its usual instrument with these changes."""
    if like is None:
        source = grid_for(source)
        like = instrument(source, pixels)
    elif pixels:
        raise FauveError("like sets the pixels; leave pixels out")
    elif isinstance(like, str | PathLike):
        like = next(iter_spectra(like, ReadOptions(**reading), stop=1))
    like = read_spectra(like, **reading)[:1]
    like = replace(like, error=None, mask=None, error_known=None, barycentric=None, columns={})
    like = like if window is None else _cut(like, window)
    return grid_for(source, like), like


def _cut(like: Spectra, window: Any) -> Spectra:
    if like.wavelength is None:
        raise FauveError("the instrument has no wavelengths; leave window out")
    if (ends := in_angstrom(window)).shape != (2,):
        raise FauveError(f"window is {window!r}; give the lowest and the highest Angstrom")
    wavelength = np.ravel(like.wavelength)
    kept = (wavelength >= ends.min()) & (wavelength <= ends.max())
    if kept.sum() < _FEWEST_PIXELS:
        raise FauveError(
            f"the window holds {kept.sum()} pixels; choose another grid, or a wider one between "
            f"{np.nanmin(wavelength):.6g} and {np.nanmax(wavelength):.6g} Angstrom"
        )
    arrays = {name: getattr(like, name) for name in PIXEL_FIELDS}
    cut = {name: a[..., kept] for name, a in arrays.items() if np.shape(a)[-1:] == kept.shape}
    counts = (int(kept[arm].sum()) for arm in like.arm_slices)
    return replace(like, **cut, arms=tuple(filter(None, counts)))


def describe_instrument(like: Spectra) -> str:
    """Say in a line what an instrument is."""
    facts = [f"{like.n_pixels:,} pixels"]
    if like.wavelength is not None:
        low, high = np.nanmin(like.wavelength), np.nanmax(like.wavelength)
        facts[0] += f" from {low:.0f} to {high:.0f} Å" + f" in {like.medium}" * bool(like.medium)
        if np.isfinite(width := like.line_width()).any():
            facts.append(f"R = {1 / (FWHM_PER_SIGMA * np.nanmedian(width)):,.0f}")
    correlated = like.correlation is not None and np.any(like.correlation)
    return ", ".join([*facts, "correlated noise" if correlated else "independent noise"])


def fit_without_noise(fitter: Fitter, models: Array, error: Array, like: Spectra) -> Result:
    """Fit models as if they had these errors. The covariance is then the inverse Fisher matrix."""
    spectra = replace(like, flux=models, error=error, error_known=None)
    return fitter.replace(errors="curvature", **_PLAIN_SEARCH, **_NO_EXTRAS).fit(spectra)


def noise_errors(result: Result) -> Array:
    """Return the (n, m) errors without what a calibration adds for real stars."""
    columns: Mapping[str, Array] = result.columns
    each = zip(result.names, result.errors.T, strict=True)
    return np.column_stack([columns.get(f"{name}_noise_error", total) for name, total in each])
