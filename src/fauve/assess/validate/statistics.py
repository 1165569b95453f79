"""`Validation`: bias, scatter, coverage and efficiency, for any group of stars."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, product
from textwrap import fill
from typing import NamedTuple

import numpy as np

from fauve.assess.observing import FLOOR_NOTE
from fauve.errors import FauveError
from fauve.kernels.jit import Array
from fauve.learning.accuracy import scatter
from fauve.models.spectrum.terms.indices import EMISSION_NAMES
from fauve.result import Flag, Result
from fauve.wording import Cells, aligned, number, percent, with_unit

_SNR_EDGES = np.outer(10.0 ** np.arange(-2, 6), [1, 2, 5]).ravel()
_FEWEST_STARS = 5
_OUTLYING = 5.0


class Statistics(NamedTuple):
    """How well one parameter was measured in a group of stars. Flagged stars count too.

    Attributes:
        n: the stars that have both a fit and a known value.
        bias, scatter: the mean and the standard deviation of fit - truth.
        robust: 1.4826 x the median size of fit - truth, which a few wild stars do not move.
        error: the rms of the reported errors.
        bound: the rms of the stars' Cramer-Rao bounds.
        efficiency: 1 / the mean of ((fit - truth) / bound)^2. It is 1 for the best unbiased fit.
        coverage: the share of truths within the reported error. It should be 0.68.
        noise_coverage: with a calibration, the share of fits that lie within the noise's part of
            the error from where they would have been without noise. It should be 0.68 too.
        outliers: the share that miss by over five times the reported error.
        flagged: the share that have a flag, with those that have no fit at all.
    """

    n: int
    bias: float = np.nan
    scatter: float = np.nan
    robust: float = np.nan
    error: float = np.nan
    bound: float = np.nan
    efficiency: float = np.nan
    coverage: float = np.nan
    noise_coverage: float = np.nan
    outliers: float = np.nan
    flagged: float = np.nan


@dataclass(frozen=True, eq=False, repr=False)
class Validation:
    """Fits of stars whose parameters are known.

    Attributes:
        result: the fits. The truth is in columns such as `true_teff`, beside any `true_teff_error`,
            `teff_bound`, the Cramer-Rao bound, and `teff_noiseless`, the fit of the exact model.
        title: what was fitted, in words.
        simulated: whether the stars were made from the grid itself.
    """

    result: Result
    title: str = ""
    simulated: bool = False

    @cached_property
    def _columns(self) -> dict[str, Array]:
        return self.result.to_dict()

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The parameters that were fitted, and whose true values are known."""
        each = ((n, self._optional(f"{n}_error")) for n in (*self.result.names, *EMISSION_NAMES))
        return tuple(n for n, e in each if (np.isfinite(self.truth(n)) & (e > 0)).any())

    @property
    def has_floor(self) -> bool:
        return any(f"{name}_noise_error" in self._columns for name in self.names)

    def truth(self, name: str) -> Array:
        """Return the true values of a parameter or of "snr", with NaN where they are unknown."""
        if name == "snr" and "true_snr" not in self._columns:
            return self._optional("snr")
        return self._optional(f"true_{name}")

    def _optional(self, column: str) -> Array:
        values = self._columns.get(column)
        is_numeric = values is not None and values.dtype.kind in "fiu"
        return np.asarray(values, float) if is_numeric else np.full(len(self.result), np.nan)

    @cached_property
    def _stars(self) -> dict[str, Array]:
        """For each parameter, (5, n): the miss and its error, the noise's two, and the bound."""
        stars = {}
        for name in self.names:
            whole, own = self._columns[f"{name}_error"], self._optional(f"true_{name}_error")
            noise = self._columns.get(f"{name}_noise_error", whole)
            errors = np.hypot([whole, noise], np.nan_to_num(own))
            # A calibration's prior moves a fit with or without noise, which is bias, not scatter.
            centre = self._optional(f"{name}_noiseless")
            centre = np.where(np.isfinite(centre + self.truth(name)), centre, self.truth(name))
            misses = self._columns[name] - [self.truth(name), centre]
            bound = self._optional(f"{name}_bound")
            stars[name] = np.array([misses[0], errors[0], misses[1], errors[1], bound])
        return stars

    def pulls(self, name: str, *, noise_only: bool = False) -> Array:
        """Return each star's fit - truth, over its error and its label's; or the noise's parts."""
        miss, error = self._stars[name][2:4] if noise_only else self._stars[name][:2]
        return miss / np.where(error > 0, error, np.nan)

    def statistics(self, name: str, rows: Array | slice = slice(None)) -> Statistics:
        """Return the figures of one parameter, for all the stars or for some."""
        if name not in self.names:
            raise FauveError(f"{name!r} was not validated; choose from {', '.join(self.names)}")
        stars = self._stars[name][:, rows]
        miss, error, stray, noise, bound = stars[:, np.isfinite(stars[0])]
        if not len(miss):
            return Statistics(0)
        bounded, size = np.isfinite(bound) & (bound > 0), np.abs(miss)
        figures = (
            *(miss.mean(), miss.std(), scatter(miss[:, None])[0]),
            *(_rms(error[np.isfinite(error)]), _rms(bound[bounded])),
            np.maximum(_rms(miss[bounded] / bound[bounded]), 1e-9) ** -2,
            *(np.mean(size <= error), np.mean(np.abs(stray) <= noise)),
            *(np.mean(size > _OUTLYING * error), np.mean(self.result.flags[rows] != 0)),
        )
        return Statistics(len(miss), *map(float, figures))

    def slices(self, name: str, n: int = 4) -> list[tuple[float, float, Array]]:
        """Divide the stars by a true parameter, or by "snr", into (low, high, which stars)."""
        values = self.truth(name)
        if not np.isfinite(values).any():
            return []
        low, high = np.nanmin(values), np.nanmax(values)
        if low == high:
            return [(low, high, values == low)]
        edges = _snr_edges(low, high) if name == "snr" else _round_edges(low, high, n)
        place = np.searchsorted(edges[1:-1], values, "right")
        known = np.isfinite(values)
        return [(*ends, known & (place == i)) for i, ends in enumerate(pairwise(edges.tolist()))]

    @cached_property
    def groups(self) -> dict[str, Array]:
        """Which stars are in each group: all, by S/N, and by the first two parameters."""

        def named(name: str, n: int = 4) -> dict[str, Array]:
            slices = self.slices(name, n)
            label = "S/N" if name == "snr" else name
            return {f"{label} {a:g} to {b:g}": s for a, b, s in slices if len(slices) > 1}

        axes = [named(name, n).items() for name, n in zip(self.names, (3, 2), strict=False)]
        groups = named("snr")
        for cell in product(*filter(None, axes)) if any(axes) else ():
            groups[", ".join(label for label, _ in cell)] = np.all([s for _, s in cell], axis=0)
        everyone = {"all": np.ones(len(self.result), bool)}
        return everyone | {label: s for label, s in groups.items() if s.sum() >= _FEWEST_STARS}

    def to_dict(self) -> dict[str, Array]:
        """Return columns with a row for each parameter in each of `groups`."""
        keys = list(product(self.names, self.groups))
        rows = [(name, label, *self.statistics(name, self.groups[label])) for name, label in keys]
        columns = map(np.array, zip(*rows, strict=True))
        return dict(zip(("parameter", "group", *Statistics._fields), columns, strict=True))

    def cells(self, name: str | None = None) -> Cells:
        """Return a table of one parameter by group, or else of all parameters."""
        units = self.result.units
        if name is None:
            rows = {with_unit(n, units): self.statistics(n) for n in self.names}
        else:
            rows = {label: self.statistics(name, stars) for label, stars in self.groups.items()}
        shown = {
            "n": "stars",
            "bias": "bias",
            "scatter": "scatter",
            "robust": "robust",
            "error": "error",
        }
        if any(np.isfinite(row.bound) for row in rows.values()):
            shown |= {"bound": "bound", "efficiency": "efficiency"}
        shown["coverage"] = "coverage"
        if self.has_floor:
            shown["noise_coverage"] = "by noise"
        shown |= {"outliers": "> 5 sigma", "flagged": "flagged"}
        body = [[label, *(_cell(row, key) for key in shown)] for label, row in rows.items()]
        return [[with_unit(name or "", units), *shown.values()], *body]

    def notes(self) -> list[str]:
        """Return how to read the tables."""
        notes = [
            "The scatter is a standard deviation, and the robust one is 1.4826 times the median "
            "miss. Flagged stars count too. Honest errors have a coverage of 68%."
        ]
        if any(f"{name}_bound" in self._columns for name in self.names):
            notes[0] += (
                " The best unbiased fit reaches the Cramér-Rao bound, for an efficiency of 100%. "
                "Both figures go higher where the grid's edges or a prior keep fits from straying."
            )
        if self.has_floor and self.simulated:
            notes.append(
                f"{FLOOR_NOTE} Simulated stars do not differ, so those errors cover them too "
                "often, by design. The column 'by noise' tests the noise's part alone. "
                "A bias here comes from the calibration's weak prior on a parameter without labels."
            )
        elif self.has_floor:
            notes.append(f"{FLOOR_NOTE} The column 'by noise' is the coverage without it.")
        shares = {flag.words: self.result.flagged(flag).mean() for flag in Flag}
        if listed := [f"{words} {share:.0%}" for words, share in shares.items() if share >= 0.01]:
            notes.append(f"The common flags: {', '.join(listed)}.")
        return notes

    def __repr__(self) -> str:
        tables = (aligned(self.cells(name)) for name in self.names)
        notes = (fill(note, 100) for note in self.notes())
        return "\n\n".join([fill(self.title, 100), *tables, *notes])


def _snr_edges(low: float, high: float) -> Array:
    edges = _SNR_EDGES[max(np.searchsorted(_SNR_EDGES, low, "right") - 1, 0) :]
    return edges[: np.searchsorted(edges, high) + 1]


def _round_edges(low: float, high: float, n: int) -> Array:
    """Return the ends of n nearly equal parts of a range, in round numbers."""
    step = 10 ** np.floor(np.log10((high - low) / n)) / 4
    ends = np.floor(low / step + 1e-6), np.ceil(high / step - 1e-6)
    return step * np.linspace(*ends, n + 1).round() + 0.0


def _rms(values: Array) -> float:
    return float(np.sqrt(np.mean(values**2))) if len(values) else np.nan


def _cell(row: Statistics, key: str) -> str:
    value = getattr(row, key)
    if key in ("bias", "scatter", "robust", "error", "bound"):
        return number(value, row.scatter if key in ("bias", "scatter") else None)
    return f"{value:,}" if key == "n" else percent(value, int(key == "outliers"))
