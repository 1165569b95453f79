"""Figures of how close fits come to the truth: measured, calibrated or forecast."""

from typing import Any

import numpy as np

from fauve.assess.forecast import Forecast
from fauve.assess.observing import noise_errors
from fauve.assess.validate import Validation
from fauve.grid import Grid
from fauve.kernels.jit import Array
from fauve.report.plot.canvas import (
    BLUE,
    GOLD,
    GREY,
    INK,
    MODEL,
    SIGNED,
    WIDE,
    extent,
    label,
    legend,
    logarithmic,
    name_plane,
    panels,
    plane,
    tiles,
)
from fauve.report.plot.catalog import MOST_POINTS, density
from fauve.report.plot.grids import calibration_record
from fauve.wording import number

_HONEST = 68.27
_FEWEST_STARS = 10
_MOST_COLUMNS = 5


def recovery(validation: Validation, *, ax: Any = None) -> Any:
    """Draw fitted against true values, above the misses over their errors, on (2, m) panels."""
    result, axes = validation.result, _columns(ax, len(validation.names))
    noise_only = validation.simulated and validation.has_floor
    edges = np.linspace(-5, 5, 41)
    for name, top, bottom in zip(validation.names, *axes, strict=True):
        _against_truth(top, validation.truth(name), result[name], BLUE)
        top.set(title=label(name, result.units), xlabel="true")
        pulls = validation.pulls(name, noise_only=noise_only)
        counts = np.histogram(pulls[np.isfinite(pulls)].clip(-5, 5), edges)[0]
        bottom.stairs(counts / max(counts.sum(), 1) / 0.25, edges, fill=True, color=BLUE, alpha=0.5)
        bottom.plot(edges, np.exp(-(edges**2) / 2) / np.sqrt(2 * np.pi), color=MODEL, lw=1.2)
        bottom.set(xlabel="noise / its error" if noise_only else "miss / error", yticks=[])
        bottom.spines[["left", "top", "right"]].set_visible(False)
    axes[0, 0].set_ylabel("fitted")
    return axes


def accuracy(validation: Validation, *, ax: Any = None) -> Any:
    """Draw scatter, bias and the bound against S/N, above the coverage, on (2, m) panels."""
    axes, snr = _columns(ax, len(validation.names), sharex=True), validation.truth("snr")
    groups = [stars for *_, stars in validation.slices("snr") if stars.any()]
    x = [np.median(snr[stars]) for stars in groups]
    for name, top, bottom in zip(validation.names, *axes, strict=True):
        rows = [validation.statistics(name, stars) for stars in groups]
        top.plot(x, [row.scatter for row in rows], "o", color=INK, ms=4, label="scatter")
        top.plot(x, [row.bound for row in rows], "_-", color=MODEL, lw=1, label="bound")
        top.plot(x, [row.bias for row in rows], "s", color=GOLD, ms=3.5, label="bias")
        top.axhline(0, color=GREY, lw=0.8, zorder=0)
        top.set_title(label(name, validation.result.units))
        bottom.axhline(_HONEST, color=GREY, lw=0.8)
        bottom.plot(x, [100 * row.coverage for row in rows], ".-", c=BLUE, label="reported")
        if validation.has_floor:
            bottom.plot(x, [100 * r.noise_coverage for r in rows], ".-", c=MODEL, label="by noise")
        bottom.set(xlabel="S/N", ylim=(0, 103))
        logarithmic(bottom, "x")
    axes[1, 0].set_ylabel("coverage [%]")
    legend(axes[0, 0])
    legend(axes[1, 0], loc="lower left")
    return axes


def accuracy_map(
    validation: Validation, x: str | None = None, y: str | None = None, *, ax: Any = None
) -> Any:
    """Draw each parameter's bias, above its coverage, across two parameters, on (2, m) panels."""
    (x, y), units = plane(validation.names, x, y), validation.result.units
    n = int(np.clip(np.sqrt(len(validation.result) / 150), 2, 8))
    across, up = validation.slices(x, n), validation.slices(y, n)
    edges = [[side[0][0], *(high for _, high, _ in side)] for side in (across, up)]
    axes = _columns(ax, len(validation.names), sharex=True, sharey=True)
    for name, top, bottom in zip(validation.names, *axes, strict=True):
        pulls, strays = (
            validation.pulls(name, noise_only=b) for b in (False, validation.simulated)
        )
        maps = np.full((2, len(up), len(across)), np.nan)
        for i, j in np.ndindex(maps.shape[1:]):
            if (stars := up[i][2] & across[j][2] & np.isfinite(pulls)).sum() >= _FEWEST_STARS:
                maps[:, i, j] = np.median(pulls[stars]), 100 * np.mean(np.abs(strays[stars]) <= 1)
        bias = top.pcolormesh(*edges, maps[0], cmap=SIGNED, vmin=-1.5, vmax=1.5)
        covered = bottom.pcolormesh(
            *edges, maps[1], cmap="PuOr_r", vmin=2 * _HONEST - 100, vmax=100
        )
        top.set_title(label(name))
        for each in (top, bottom):
            name_plane(each, x, y, units)
            each.locator_params(nbins=3)
            each.label_outer()
    top.figure.colorbar(bias, ax=top, label="median miss / error")
    top.figure.colorbar(covered, ax=bottom, label="coverage [%]")
    return axes


def calibration(grid: Grid, *, ax: Any = None) -> Any:
    """Draw the reference stars' fits against their labels, before and after, on (2, m) panels."""
    record = calibration_record(grid)
    stars = {stage: np.array(values, float) for stage, values in record["stars"].items()}
    labelled = [name for name in grid.names if name in record["accuracy"]]
    names = [name for name in labelled if name not in record["unlabelled"]] or labelled
    names, shared = names[:_MOST_COLUMNS], "col" if "before" in stars else False
    axes = _columns(ax, len(names), sharex="col", sharey=shared, height=5.4)
    for name, column in zip(names, axes.T, strict=True):
        j = grid.names.index(name)
        if "before" not in stars:
            # A trained grid has no plain models, so that panel shows the misses.
            misses = stars["after"][:, j] - stars["labels"][:, j]
            column[0].plot(stars["labels"][:, j], misses, ".", color=BLUE, ms=3)
            column[0].set_ylabel("fitted less labelled")
        for each, stage, colour in zip(column, ("before", "after"), (MODEL, BLUE), strict=True):
            if stage not in stars:
                continue
            _against_truth(each, stars["labels"][:, j], stars[stage][:, j], colour)
            scatter = number(record["accuracy"][name][stage]["scatter"])
            each.text(0.04, 0.97, f"{stage}: scatter {scatter}", va="top", transform=each.transAxes)
            each.set_ylabel(label(name, grid.units, "fitted {}"))
        column[1].set_xlabel(label(name, grid.units, "labelled {}"))
    return axes


def precision(forecast: Forecast, *, ax: Any = None) -> Any:
    """Draw each parameter's error against S/N, on a panel of its own."""
    axes, ladder = tiles(ax, len(forecast.errors)), forecast.ladder
    shown = (forecast.snrs >= min(5, forecast.snr / 2)) & (forecast.snrs <= max(1e3, forecast.snr))
    for each, (name, error) in zip(axes, forecast.errors.items(), strict=True):
        j, x = ladder.names.index(name), forecast.snrs[shown]
        if forecast.has_floor:
            each.plot(x, noise_errors(ladder)[shown, j], color=MODEL, lw=1, label="from noise")
        each.plot(x, ladder.errors[shown, j], color=BLUE, label="reported")
        each.plot(forecast.snr, error, "o", color=INK, ms=4)
        each.set(xlabel="S/N", ylabel=label(name, ladder.units, "{} error"))
        logarithmic(each, "xy")
    if forecast.has_floor:
        legend(axes[0], loc="lower left")
    return axes


def _columns(ax: Any, n: int, height: float = 4.0, **how: Any) -> Any:
    return panels(ax, (min(3.2 * n, max(WIDE, 1.6 * n)), height), 2, n, **how)


def _against_truth(ax: Any, truth: Array, fitted: Array, colour: str) -> None:
    points = np.array([truth, fitted])[:, np.isfinite(truth) & np.isfinite(fitted)]
    limits = extent(points.ravel(), margin=0.08)
    if points.shape[1] > MOST_POINTS:
        density(ax, points, [limits, limits], 70)
    else:
        ax.scatter(*points, 6, colour, lw=0, alpha=0.7)
        ax.plot(limits, limits, color=INK, lw=0.6)
    ax.set(xlim=limits, ylim=limits)
    ax.locator_params(nbins=4)
