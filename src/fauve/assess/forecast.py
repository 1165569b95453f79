"""`forecast`: the precision to expect before observing, from the Fisher matrix of the real fit."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Real
from textwrap import fill
from typing import Any

import numpy as np

from fauve.assess.observing import (
    FLOOR_NOTE,
    choose_instrument,
    describe_instrument,
    fit_without_noise,
    noise_errors,
    take_reading,
)
from fauve.assess.simulate import star_names
from fauve.assess.solved import Solved
from fauve.errors import FauveError
from fauve.fitting.spectra.auto import AUTO
from fauve.fitting.spectra.fitter import Fitter
from fauve.grid import GridSource
from fauve.kernels.jit import Array
from fauve.result import Flag, Result
from fauve.wording import Cells, aligned, number, percent, with_unit

HIGHEST_SNR = 3000.0

_LADDER = np.geomspace(1, HIGHEST_SNR, 64)
_SETTINGS = (
    "continuum",
    "rv",
    "vsini",
    "broadening",
    "exclude",
    "fixed",
    "priors",
    "threads",
    "elements",
)
_SUN = {"teff": 5772.0, "logg": 4.44, "mh": 0.0, "feh": 0.0, "alpha": 0.0}

# The bands that are named are this share of the pixels wide: about one strong line.
_BAND = 1 / 60


@dataclass(frozen=True, eq=False, repr=False)
class Forecast:
    """What a fit of one star will give.

    Attributes:
        star: its parameters.
        instrument: in words.
        snr: in each pixel.
        expected: one row, whose errors, covariance and flags are those to expect.
        snrs: (k,) rising, and `ladder`, a row like `expected` for each.
        wavelength: (pixels,) those that the fit uses, and `flux`, the star's there.
        information: (m, pixels) each pixel's share in the measurement of each parameter, after
            what the others and the continuum take from it.
    """

    star: Mapping[str, float]
    instrument: str
    snr: float
    expected: Result
    snrs: Array
    ladder: Result
    wavelength: Array
    flux: Array
    information: Array

    @property
    def errors(self) -> dict[str, float]:
        """The error that the catalogue will give for each parameter that it will measure."""
        each = zip(self.expected.names, self.expected.errors[0].tolist(), strict=True)
        return {name: error for name, error in each if error > 0 and name != "scale"}

    @property
    def unmeasured(self) -> list[str]:
        """The elements that this S/N does not measure. `snr_for` says what would."""
        each = zip(self.expected.names, self.expected.errors[0], strict=True)
        return [name for name, error in each if np.isnan(error)]

    @property
    def noise_errors(self) -> dict[str, float]:
        """The part of `errors` that is due to noise. A calibrated grid adds to it."""
        noise = noise_errors(self.expected)[0]
        return {name: float(noise[self._column(name)]) for name in self.errors}

    @property
    def has_floor(self) -> bool:
        return self.errors != self.noise_errors

    def snr_for(self, name: str, precision: float, *, noise_only: bool = False) -> float:
        """Return the S/N that gives this error, or infinity if none up to `HIGHEST_SNR` does."""
        if not 0 < precision < np.inf:
            raise FauveError(f"the precision of {name} is {precision:g}; give a positive number")
        errors = noise_errors(self.ladder) if noise_only else self.ladder.errors
        # Where the noise is huge, the grid's own range holds the errors down.
        falling = np.fmax.accumulate(np.nan_to_num(errors[::-1, self._column(name)], nan=np.inf))
        found = np.interp(np.log(precision), np.log(falling), np.log(self.snrs[::-1]), left=np.inf)
        return float(np.exp(found))

    def bands(self, name: str, n: int = 3) -> list[tuple[float, float, float]]:
        """Return the n narrow bands that say most about a parameter, as (low, high, share)."""
        order = np.argsort(self.wavelength)
        shares, wavelength = self.information[self._column(name), order], self.wavelength[order]
        width = max(round(_BAND * len(shares)), 1)
        sums = np.convolve(shares, np.ones(width), "valid")
        found: list[tuple[float, float, float]] = []
        while len(found) < n and sums[first := int(sums.argmax())] > 0:
            low, high = wavelength[[first, first + width - 1]].tolist()
            found.append((low, high, float(sums[first])))
            sums[max(first - width + 1, 0) : first + width] = 0
        return found

    def _column(self, name: str) -> int:
        if name not in self.errors and name not in self.unmeasured:
            raise FauveError(f"{name!r} is not fitted; choose from {', '.join(self.errors)}")
        return self.expected.names.index(name)

    def title(self) -> str:
        star = ", ".join(f"{name}={value:g}" for name, value in self.star.items())
        return f"A star with {star}, at S/N {self.snr:g}: {self.instrument}."

    def cells(self) -> Cells:
        """Return the errors and the best bands, as a table."""
        floor = ["from noise"] * self.has_floor
        cells = [["", "error", *floor, "best bands", "", ""]]
        for name, error in self.errors.items():
            noise = [number(self.noise_errors[name], error) for _ in floor]
            bands = [
                f"{number(low, high - low, 1)}-{number(high, high - low, 1)} ({percent(share)})"
                for low, high, share in self.bands(name)
            ]
            label = with_unit(name, self.expected.units)
            cells.append([label, number(error), *noise, *(bands + ["-"] * 3)[:3]])
        return cells

    def notes(self) -> list[str]:
        """Return what to bear in mind."""
        floor = f"{FLOOR_NOTE} Only the part from noise keeps falling as the S/N rises."
        floor += " Spectra sharper than its reference stars' are smoothed to match them."
        no_floor = "These errors are from noise alone. Real stars add the errors of the models."
        flags = Flag(int(self.expected.flags[0]))
        bands = "The best bands are the wavelengths with the largest shares in each measurement."
        lacking = [f"Not measured at this S/N: {', '.join(self.unmeasured)}."] * bool(
            self.unmeasured
        )
        return [*lacking, f"{bands} {floor if self.has_floor else no_floor}"] + [
            f"Expect the flag '{flag.words}'. {flag.advice}" for flag in flags
        ]

    def __repr__(self) -> str:
        notes = (fill(note, 100) for note in self.notes())
        return "\n\n".join([fill(self.title(), 100), aligned(self.cells()), *notes])


def forecast(
    grid: GridSource = AUTO,
    star: Mapping[str, float] | None = None,
    *,
    snr: float = 50.0,
    like: Any = None,
    pixels: int | None = None,
    window: tuple[float, float] | None = None,
    **settings: Any,
) -> Forecast:
    """Return the errors to expect, how they fall with S/N, and the wavelengths that they come from.

    Args:
        grid: a `Grid`, a path, or the name of a bundled grid.
        star: name -> value, for the grid's parameters, `rv`, `vsini` and `broadening`. Those that
            are left out are the Sun's where the grid reaches them, or else its middle.
        snr: the mean flux over the error of a pixel.
        like: a spectrum, or its path, whose instrument to copy. By default that of `simulate`.
        pixels: the number across the usual instrument's whole range.
        window: the (lowest, highest) Angstrom to keep.
        settings: `continuum`, `rv`, `vsini`, `broadening`, `elements`, `exclude`, `fixed`,
            `priors` and `threads`, as for `Fitter`. Options of `read_spectra`, such as `resolution`
            and `correlation`, change the instrument.
    """
    reading = take_reading(settings)
    if unknown := set(settings) - set(_SETTINGS):
        raise FauveError(f"forecast has no setting {min(unknown)!r}; use {', '.join(_SETTINGS)}")
    if not (isinstance(snr, Real) and 0 < float(snr) <= HIGHEST_SNR):
        raise FauveError(f"snr is {snr!r}; give a positive number up to {HIGHEST_SNR:g}")
    given = dict(star or {})
    grid, template = choose_instrument(grid, like, pixels, window, reading)
    # A star that is said to be broadened is fitted so. With a velocity and no other broadening,
    # the default already fits rotation, and also doubts the resolution, as a real fit would.
    broadened = {name: True for name in ("vsini", "broadening") if given.get(name)}
    if settings.get("rv", True) and "broadening" not in broadened:
        broadened.pop("vsini", None)
    fitter = Fitter(grid, **broadened | settings)
    truth = _whole_star(fitter, given)
    at_rest = {"rv": 0.0} if fitter.settings.velocities else {}
    model = fitter.predict(at_rest | truth, template)
    if not np.isfinite(model).any():
        raise FauveError("these wavelengths miss the grid's; choose others, or another grid")

    snrs = np.append(snr, _LADDER)
    error, rows = np.nanmean(np.abs(model)) / snrs[:, None], np.zeros(len(snrs), int)
    fits = fit_without_noise(fitter, model[rows], error, template[rows])
    if np.isnan(fits.chi2[0]):
        raise FauveError("too few pixels are left to fit; widen the window, or exclude less")
    seen = replace(template, flux=model, error=error[0, 0])
    wavelength, influence = Solved(fitter.replace(robust=False), seen).influence()
    variance = np.sum(influence**2, axis=1, keepdims=True)
    return Forecast(
        star=truth,
        instrument=describe_instrument(template),
        snr=float(snr),
        expected=fits.select(0),
        snrs=_LADDER,
        ladder=fits.select(slice(1, None)),
        wavelength=wavelength,
        flux=_flux_at(wavelength, template.wavelength, model[0]),
        information=influence**2 / np.where(variance > 0, variance, 1),
    )


def _whole_star(fitter: Fitter, given: Mapping[str, Any]) -> dict[str, float]:
    grid = fitter.grid
    known = star_names(grid)
    for name, value in given.items():
        if name not in known or not isinstance(value, Real):
            raise FauveError(f"the star has {name}={value!r}; give numbers for {', '.join(known)}")
    star = {}
    for name, low, high in zip(grid.names, *grid.bounds.tolist(), strict=True):
        star[name] = _SUN[name] if low <= _SUN.get(name, np.nan) <= high else (low + high) / 2
    priors = {name: prior[0] for name, prior in (fitter.settings.priors or {}).items()}
    return {**star, **priors, **(fitter.settings.fixed or {}), **given}


def _flux_at(wanted: Array, wavelength: Array | None, flux: Array) -> Array:
    axis = 1.0 + np.arange(len(flux)) if wavelength is None else np.ravel(wavelength)
    order = np.argsort(axis)[: np.isfinite(axis).sum()]
    return np.interp(wanted, axis[order], flux[order])
