"""Fit the reference stars themselves, whichever instruments they are from."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from fauve.fitting.spectra.fitter import Fitter
from fauve.fitting.spectra.prediction import observed_shifts
from fauve.kernels.jit import Array
from fauve.result import Result
from fauve.spectra import Spectra


@dataclass(frozen=True, eq=False)
class Fits:
    """What learning needs of n fits of d parameters. NaN stands for what was not fitted.

    Attributes:
        values: (n, d).
        covariance: (n, d, d).
        noise: (n, d) the errors that are due to noise alone.
        velocities: (n, 2) km/s, and their errors.
        neighbours, strangeness: (n,) a calibration's columns.
    """

    values: Array
    covariance: Array
    noise: Array
    velocities: Array
    neighbours: Array
    strangeness: Array

    @classmethod
    def of(cls, result: Result, names: Sequence[str]) -> Fits:
        d, columns, absent = len(names), result.to_dict(), np.full(len(result), np.nan)
        return cls(
            result.values[:, :d],
            result.covariance[:, :d, :d],
            np.column_stack([columns.get(f"{name}_noise_error", absent) for name in names]),
            np.column_stack([columns.get(name, absent) for name in ("rv", "rv_error")]),
            *(columns.get(name, absent) for name in ("neighbours", "strangeness")),
        )

    @classmethod
    def join(cls, parts: Sequence[Fits]) -> Fits:
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))

    def __getitem__(self, rows: Array) -> Fits:
        return Fits(*(getattr(self, field.name)[rows] for field in fields(self)))

    @property
    def variance(self) -> Array:
        return np.diagonal(self.covariance, axis1=1, axis2=2)


def select(sets: Sequence[Spectra], chosen: Array) -> list[Spectra]:
    """Pick from each set, given one mask for all their spectra in turn."""
    masks = np.split(chosen, np.cumsum(list(map(len, sets)))[:-1])
    return [spectra[mask] for spectra, mask in zip(sets, masks, strict=True) if mask.any()]


def fit_sets(fitter: Fitter, sets: Sequence[Spectra]) -> tuple[Fits, list[Array]]:
    """Return the fits of all the spectra, and each set's (n, arms) shifts in ln(wavelength)."""
    results = list(map(fitter.fit, sets))
    fits = Fits.join([Fits.of(result, fitter.grid.names) for result in results])
    return fits, [np.nan_to_num(shifts) for shifts in map(observed_shifts, sets, results)]
