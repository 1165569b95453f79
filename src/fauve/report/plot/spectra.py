"""Figures against wavelength."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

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


def spectrum(spectra: Any, result: Result, row: int = 0, *, ax: Any = None) -> Any:
    """Draw one spectrum with its model and the pixels left out, above its residuals.

    `result` is the fit of `spectra`, made with `keep_model=True`. There are two panels.
    """
    spectra = read_spectra(spectra)
    if "pulls" not in result.arrays or result.arrays["pulls"].shape != spectra.flux.shape:
        raise FauveError("the result has no models of these spectra; fit them with keep_model=True")
    star, fit = spectra[row], result.select(row)
    wavelength = None if star.wavelength is None else np.ravel(star.wavelength)
    arrays = {name: fit.arrays[name][0] for name in ("model", "residuals", "pulls")}
    axes = fitted(wavelength, star.flux[0], **arrays, ax=ax)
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
    ax: Any = None,
) -> Any:
    """Draw one fit from its (pixels,) arrays, over the range that the model reaches."""
    top, bottom = axes = _pair(ax, height)
    x = 1.0 + np.arange(len(flux)) if wavelength is None else wavelength
    reached, used, seen = np.isfinite(model), np.isfinite(residuals), model + residuals
    left_out = reached & ~used
    if not used.any() or not np.allclose(seen[used], flux[used], rtol=1e-3, atol=0):
        _line(top, x, flux, color=GREY, lw=0.6, label="as observed")
    if used.any():
        smoothed = "smoothed for the fit" if top.lines else "data"
        _line(top, x, seen, color=INK, lw=0.7, label=smoothed)
        _line(top, x, model, color=MODEL, lw=0.9, label="model")
        ends = np.append(extent(model, 0, 0), extent(flux[used], 1e-3, 0))
        top.set(xlim=extent(x[reached], 0, 0.005), ylim=extent(ends, 0, 0.06))
    if left_out.any():
        crosses = np.clip(flux[left_out], *top.get_ylim())
        top.plot(x[left_out], crosses, "x", color=BLUE, ms=3, mew=0.7, label="left out")
        for each in axes:
            style = {"transform": each.get_xaxis_transform(), "color": BLUE, "lw": 0, "alpha": 0.12}
            each.fill_between(x, 0, 1, where=np.convolve(left_out, [1, 1, 1])[1:-1] > 0, **style)
    bottom.axhspan(-1, 1, color=GOLD, alpha=0.3, lw=0)
    _line(bottom, x, pulls, color=INK, lw=0.6)
    reach = max(4.0, *np.abs(extent(pulls, 0)))
    bottom.set(ylim=(-reach, reach), ylabel="residual\n/ error")
    bottom.locator_params("y", nbins=3, symmetric=True)
    bottom.set_xlabel("pixel" if wavelength is None else _WAVELENGTH)
    top.set_ylabel("flux")
    legend_above(top)
    return axes


def stack(result: Result, *, ax: Any = None) -> Any:
    """Draw the mean model and the mean residual of the sample that a catalogue carries.

    What all the stars share is a fault of the models or of the instrument. There are two panels.
    """
    kept: Mapping[str, Array] = result.attachments
    if "stack_count" not in kept:
        raise FauveError(
            "this catalogue carries no residuals; make it with fauve fit or fit_survey"
        )
    top, bottom = axes = _pair(ax, 3.8, ratios=(1, 1))
    # Few stars reach the ends, where the noise would hide the rest.
    well_covered = kept["stack_count"] > kept["stack_count"].max() / 3
    x, model, residuals = (
        kept[f"stack_{name}"][well_covered] for name in ("wavelength", "model", "residuals")
    )
    _line(top, x, model + residuals, color=INK, lw=0.7, label="data")
    _line(top, x, model, color=MODEL, lw=0.9, label="model")
    bottom.axhline(0, color=GREY, lw=0.8)
    _line(bottom, x, 100 * residuals, color=INK, lw=0.6)
    top.set(ylabel="mean flux", xlim=extent(x, 0, 0.005))
    bottom.set(xlabel=f"rest {_WAVELENGTH}", ylabel="mean residual [%]")
    legend_above(top)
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


def _pair(ax: Any, height: float, ratios: tuple[float, float] = (2.6, 1)) -> Any:
    return panels(ax, (WIDE, height), 2, sharex=True, height_ratios=ratios)[:, 0]


def _line(ax: Any, x: Array, y: Array, **style: Any) -> None:
    steps = np.nan_to_num(np.diff(x))
    usual = np.median(np.abs(steps)) if len(steps) else 0
    breaks = 1 + np.flatnonzero((steps < 0) | (steps > _GAP * usual))
    ax.plot(*(np.insert(a.astype(float), breaks, np.nan) for a in (x, y)), **style)
