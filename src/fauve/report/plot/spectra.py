"""Figures against wavelength."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib.figure import FigureBase
from scipy.ndimage import binary_opening

from fauve.assess.forecast import Forecast
from fauve.errors import FauveError
from fauve.fitting.spectra.vectors import ProjectionVectors
from fauve.formats import read_spectra
from fauve.kernels.jit import Array
from fauve.report.plot.canvas import (
    BLUE,
    GOLD,
    GREY,
    INK,
    MODEL,
    WIDE,
    extent,
    label,
    legend_above,
    literal,
    panels,
)
from fauve.result import Result

_WAVELENGTH = "wavelength [Å]"

# A step this many times the usual one is a gap between arms, which no line should cross.
_GAP = 20

_IN_A_LINE = 5

# A strip stays readable up to this span in ln(wavelength), and this many pixels.
_STRIP_SPAN, _STRIP_PIXELS = 0.3, 5000
_FEWEST_IN_A_STRIP, _MOST_STRIPS = 800, 4

# A longer run of pixels that were left out is drawn as a line, since crosses would merge.
_MOST_CROSSES = 12


def spectrum(
    spectra: Any, result: Result, row: int = 0, *, strips: int | None = 1, ax: Any = None
) -> Any:
    """Draw one spectrum with its model and the pixels left out, above its residuals.

    `result` is the fit of `spectra`, made with `keep_model=True`. The wavelengths are shared
    among `strips`, each of two panels. With None there are as many as keep the lines apart.
    """
    spectra = read_spectra(spectra)
    if "pulls" not in result.arrays or result.arrays["pulls"].shape != spectra.flux.shape:
        raise FauveError("the result has no models of these spectra; fit them with keep_model=True")
    star, fit = spectra[row], result.select(row)
    wavelength = None if star.wavelength is None else np.ravel(star.wavelength)
    arrays = {name: fit.arrays[name][0] for name in ("model", "residuals", "pulls")}
    axes = fitted(wavelength, star.flux[0], **arrays, strips=strips, ax=ax)
    _, (name, *cells, flags) = fit.cells()
    values = [f"{label(n, fit.units)} = {cell}" for n, cell in zip(fit.names, cells, strict=False)]
    lines = ["     ".join(values[i : i + _IN_A_LINE]) for i in range(0, len(values), _IN_A_LINE)]
    heading = literal(name) + (f" ({flags})" if flags else "")
    axes[0].set_title("\n".join([heading, *lines]), loc="left", pad=18, fontsize="medium")
    return axes


def fitted(
    wavelength: Array | None,
    flux: Array,
    model: Array,
    residuals: Array,
    pulls: Array,
    *,
    height: float = 3.8,
    strips: int | None = 1,
    ax: Any = None,
) -> Any:
    """Draw one fit from its (pixels,) arrays, over the range that the model reaches."""
    x = 1.0 + np.arange(len(flux)) if wavelength is None else wavelength
    reached = np.isfinite(model)
    axes, within = _strips(ax, x, reached if reached.any() else np.isfinite(x), strips, height)
    for top, bottom, pixels in zip(axes[::2], axes[1::2], within, strict=True):
        _fitted_strip(top, bottom, *(a[pixels] for a in (x, flux, model, residuals, pulls)))
    axes[-1].set_xlabel("pixel" if wavelength is None else _WAVELENGTH)
    legend_above(axes[0])
    return axes


def _fitted_strip(
    top: Any, bottom: Any, x: Array, flux: Array, model: Array, residuals: Array, pulls: Array
) -> None:
    used, seen = np.isfinite(residuals), model + residuals
    left_out = np.isfinite(model) & ~used
    if not used.any() or not np.allclose(seen[used], flux[used], rtol=1e-3, atol=0):
        _line(top, x, flux, color=GREY, lw=0.6, label="as observed")
    if used.any():
        smoothed = "smoothed for the fit" if top.lines else "data"
        _line(top, x, seen, color=INK, lw=0.6, label=smoothed)
        _line(top, x, model, color=MODEL, lw=0.9, label="model")
        ends = np.append(extent(model, 0, 0), extent(flux[used], 1e-3, 0))
        top.set_ylim(extent(ends, 0, 0.06))
    if left_out.any():
        in_band = binary_opening(left_out, np.ones(_MOST_CROSSES + 1, bool))
        lone, shown = left_out & ~in_band, np.clip(flux, *top.get_ylim())
        _line(top, x, np.where(in_band, shown, np.nan), color=BLUE, lw=0.5)
        top.plot(x[lone], shown[lone], "x", color=BLUE, ms=3, mew=0.7, label="left out")
        for each in (top, bottom):
            style = {"transform": each.get_xaxis_transform(), "color": BLUE, "lw": 0, "alpha": 0.12}
            each.fill_between(x, 0, 1, where=np.convolve(left_out, [1, 1, 1])[1:-1] > 0, **style)
    bottom.axhspan(-1, 1, color=GOLD, alpha=0.3, lw=0)
    _line(bottom, x, pulls, color=INK, lw=0.5)
    reach = max(4.0, *np.abs(extent(pulls, 0)))
    bottom.set(ylim=(-reach, reach), ylabel="residual\n/ error")
    bottom.locator_params("y", nbins=3, symmetric=True)
    top.set_ylabel("flux")


def stack(result: Result, *, strips: int | None = 1, ax: Any = None) -> Any:
    """Draw the mean model and the mean residual of the sample that a catalogue carries.

    What all the stars share is a fault of the models or of the instrument. `strips` are as
    for `spectrum`.
    """
    kept: Mapping[str, Array] = result.attachments
    if "stack_count" not in kept:
        raise FauveError(
            "this catalogue carries no residuals; make it with fauve fit or fit_survey"
        )
    # Few stars reach the ends, where the noise would hide the rest.
    well_covered = kept["stack_count"] > kept["stack_count"].max() / 3
    x, model, residuals = (
        kept[f"stack_{name}"][well_covered] for name in ("wavelength", "model", "residuals")
    )
    axes, within = _strips(ax, x, np.isfinite(x), strips, 3.8, ratios=(1, 1))
    for top, bottom, pixels in zip(axes[::2], axes[1::2], within, strict=True):
        _line(top, x[pixels], (model + residuals)[pixels], color=INK, lw=0.7, label="data")
        _line(top, x[pixels], model[pixels], color=MODEL, lw=0.9, label="model")
        bottom.axhline(0, color=GREY, lw=0.8)
        _line(bottom, x[pixels], 100 * residuals[pixels], color=INK, lw=0.6)
        top.set_ylabel("mean flux")
        bottom.set_ylabel("mean\nresidual [%]")
    axes[-1].set_xlabel(f"rest {_WAVELENGTH}")
    legend_above(axes[0])
    return axes


def projection_vectors(vectors: ProjectionVectors, row: int = 0, *, ax: Any = None) -> Any:
    """Draw a spectrum, and under it a panel with each vector that it was projected on."""
    axes = _under_spectrum(vectors.wavelength, vectors.flux[row], vectors.names, ax)
    for each, vector in zip(axes[1:], vectors.vectors[row], strict=True):
        each.axhline(0, color=GREY, lw=0.8)
        _line(each, vectors.wavelength, vector, color=BLUE, lw=0.7)
    return axes


def information(forecast: Forecast, *, ax: Any = None) -> Any:
    """Draw a star, and under it a panel with each pixel's share in measuring each parameter."""
    names, x = list(forecast.errors), forecast.wavelength
    axes = _under_spectrum(x, forecast.flux, names, ax)
    for each, name in zip(axes[1:], names, strict=True):
        for low, high, _ in forecast.bands(name):
            each.axvspan(low, high, color=GOLD, alpha=0.35, lw=0)
        shares = forecast.information[forecast.expected.names.index(name)]
        _line(each, x, 100 * shares, color=BLUE, lw=0.8)
        each.set(ylim=(0, None), ylabel=label(name, form="{}\n[%]"))
    return axes


def _under_spectrum(x: Array, flux: Array, names: Sequence[str], ax: Any) -> Any:
    rows = len(names) + 1
    axes = panels(ax, (WIDE, 0.6 + 0.95 * rows), rows, sharex=True)[:, 0]
    _line(axes[0], x, flux, color=INK, lw=0.7)
    for each, text in zip(axes, ["flux", *map(label, names)], strict=True):
        each.set(ylabel=text, xlim=extent(x, 0, 0.005))
    axes[-1].set_xlabel(_WAVELENGTH)
    axes[0].figure.align_ylabels(axes)
    return axes


def _strips(
    ax: Any,
    x: Array,
    shown: Array,
    n: int | None,
    height: float,
    ratios: tuple[float, float] = (2.6, 1),
) -> tuple[Any, list[Array]]:
    """Return two axes for each of n strips, and its pixels. Each has as many of those `shown`."""
    seen = x[shown] if shown.any() else np.ones(1)
    if n is None:
        wanted = max(np.log(seen.max() / seen.min()) / _STRIP_SPAN, len(seen) / _STRIP_PIXELS)
        n = max(min(math.ceil(wanted), len(seen) // _FEWEST_IN_A_STRIP, _MOST_STRIPS), 1)
    elif n < 1:
        raise FauveError(f"strips is {n}; give at least 1, or None")
    size = WIDE, height * (0.4 + 0.6 * n)
    axes, within = panels(ax, size, 2 * n, height_ratios=ratios * n)[:, 0], []
    edges = np.quantile(seen, np.linspace(0, 1, n + 1))
    for top, bottom, ends in zip(axes[::2], axes[1::2], pairwise(edges), strict=True):
        if ax is None or isinstance(ax, FigureBase):
            top.sharex(bottom)
            top.tick_params(labelbottom=False)
        low, high = top.set_xlim(extent(np.array(ends), 0, 0.005))
        within.append((x >= low) & (x <= high) if n > 1 else np.full(len(x), True))
    return axes, within


def _line(ax: Any, x: Array, y: Array, **style: Any) -> None:
    steps = np.nan_to_num(np.diff(x))
    usual = np.median(np.abs(steps)) if len(steps) else 0
    breaks = 1 + np.flatnonzero((steps < 0) | (steps > _GAP * usual))
    ax.plot(*(np.insert(a.astype(float), breaks, np.nan) for a in (x, y)), **style)
