"""Figures of a whole catalogue, which stay readable from one row to millions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.colors import LogNorm, Normalize

from fauve.errors import FauveError
from fauve.kernels.jit import Array
from fauve.report.plot.canvas import (
    BLUE,
    DENSITY,
    GREY,
    MODEL,
    VALUES,
    extent,
    label,
    legend,
    legend_above,
    logarithmic,
    name_plane,
    panel,
    plain_ticks,
    plane,
    tiles,
)
from fauve.result import Result

MOST_POINTS = 3000
"""Any more are counted in cells."""

_MOST_ERROR_BARS = 60
_MOST_LIMITS = 300
_SNR_BINS = 16


def kiel(
    result: Result,
    x: str | None = None,
    y: str | None = None,
    *,
    colour: str | None = None,
    ax: Any = None,
) -> Any:
    """Draw log g against Teff, or any two columns. Flagged rows are grey, behind the clean ones.

    Many stars are shown by their density or, if `colour` names a column, by its mean in each cell.
    """
    ax, (x, y) = panel(ax), plane(result.names, x, y)
    points = np.array([result[x], result[y]], float)
    shade = None if colour is None else result[colour].astype(float)
    known = np.isfinite(points).all(axis=0) & (shade is None or np.isfinite(shade))
    clean = known & result.clean
    if not clean.any():  # Grey alone would hide the colours.
        clean = known
    limits = [extent(axis[known], 2e-4, 0.06) for axis in points]
    norm = None if shade is None else Normalize(*extent(shade[clean], 0.02, 0))
    shade = None if shade is None else shade[clean]
    if known.sum() > MOST_POINTS:
        bins = int(np.clip(np.sqrt(known.sum()), 60, 220))
        density(ax, points[:, known & ~clean], limits, bins, cmap="Greys", vmin=-2, vmax=12)
        if shade is None:
            image = density(ax, points[:, clean], limits, bins)
        else:
            image = density(ax, points[:, clean], limits, bins, shade, cmap=VALUES, norm=norm)
    else:
        size = float(np.clip(4000 / max(known.sum(), 1), 5, 36))
        if known.sum() <= _MOST_ERROR_BARS and {x, y} <= set(result.names):
            bars = np.nan_to_num([result[f"{n}_error"][known] for n in (y, x)], posinf=0)
            ax.errorbar(*points[:, known], *bars, fmt="none", color=GREY, lw=0.8, zorder=0)
        if (known & ~clean).any():
            ax.scatter(*points[:, known & ~clean], size, GREY, lw=0, label="flagged")
            legend_above(ax)
        paint = {"c": BLUE} if shade is None else {"c": shade, "cmap": VALUES, "norm": norm}
        image = ax.scatter(*points[:, clean], size, lw=0, **paint)
    if colour is not None:
        ax.figure.colorbar(image, ax=ax, aspect=30, label=label(colour, result.units))
    elif known.sum() > MOST_POINTS:
        plain_ticks(ax.figure.colorbar(image, ax=ax, aspect=30, label="rows in a cell").ax.yaxis)
    name_plane(ax, x, y, result.units)
    return ax


def density(
    ax: Any, points: Array, limits: Any, bins: int, values: Array | None = None, **paint: Any
) -> Any:
    """Draw how many of (2, n) points lie in each cell, or the mean of their values there."""
    counts = np.histogram2d(points[0], points[1], bins, limits)[0]
    cells = np.where(counts > 0, counts, np.nan)
    if values is not None:
        cells = np.histogram2d(points[0], points[1], bins, limits, weights=values)[0] / cells
    paint = paint or {"cmap": DENSITY, "norm": LogNorm(1, max(counts.max(), 10))}
    where = {"origin": "lower", "extent": np.ravel(limits), "aspect": "auto"}
    return ax.imshow(cells.T, interpolation="nearest", **where, **paint)


def distributions(result: Result, names: Sequence[str] | None = None, *, ax: Any = None) -> Any:
    """Draw a histogram of each parameter, or of the columns named, with flagged rows on top."""
    columns = {**result.to_dict(), "chi2/dof": reduced_chi2(result)}
    names = result.names if names is None else names
    axes, clean = tiles(ax, len(names), 2.0), result.clean
    bins = int(np.clip(np.sqrt(len(result)), 12, 70))
    for each, name in zip(axes, names, strict=True):
        limits = extent(columns[name], 2e-3)
        whole, edges = np.histogram(columns[name], bins, limits)
        each.stairs(whole, edges, fill=True, color=GREY)
        each.stairs(np.histogram(columns[name][clean], bins, limits)[0], edges, fill=True, fc=BLUE)
        each.set(xlabel=label(name, result.units), yticks=[])
        each.locator_params("x", nbins=4)
        each.spines[["left", "top", "right"]].set_visible(False)
    return axes


def errors(result: Result, *, ax: Any = None) -> Any:
    """Draw each parameter's median error against S/N, in a band that holds 68% of the rows."""
    axes, snr = tiles(ax, len(result.names)), result["snr"]
    rows = np.flatnonzero((snr > 0) & np.isfinite(snr))
    rows = rows[np.argsort(snr[rows])]
    groups = np.array_split(rows, int(np.clip(len(rows) // 10, 1, _SNR_BINS)))
    for each, name, error in zip(axes, result.names, result.errors.T, strict=True):
        each.set(xlabel="S/N", ylabel=label(name, result.units, "{} error"))
        usable = [some for g in groups if len(some := g[(error[g] > 0) & (error[g] < np.inf)])]
        if not usable:
            continue
        x = [np.median(snr[some]) for some in usable]
        low, middle, high = np.transpose([np.quantile(error[g], [0.16, 0.5, 0.84]) for g in usable])
        each.fill_between(x, low, high, color=BLUE, alpha=0.2, lw=0)
        each.plot(x, middle, ".-", color=BLUE, ms=4, label="reported")
        if (noise := result.columns.get(f"{name}_noise_error")) is not None:
            each.plot(x, [np.median(noise[g]) for g in usable], color=MODEL, label="from noise")
        logarithmic(each, "xy")
    if len(axes[0].lines) > 1:
        legend(axes[0])
    return axes


def abundances(result: Result, *, ax: Any = None) -> Any:
    """Draw each element that clean rows measure against [Fe/H], with upper limits as triangles."""
    columns, clean = result.to_dict(), result.clean
    names = [name for name in element_names(result) if np.isfinite(columns[name][clean]).any()]
    if not names:
        raise FauveError("no clean row has measured an element; fit with elements=True")
    against = next((name for name in ("feh", "mh") if name in result.names), result.names[0])
    axes, x = tiles(ax, len(names)), columns[against][clean]
    for each, name in zip(axes, names, strict=True):
        values, limits = columns[name][clean], columns[f"{name}_limit"][clean]
        known = np.isfinite(values)
        ranges = [extent(x), extent(np.append(values, np.repeat([-0.3, 0.5], len(x))), 2e-3)]
        if known.sum() > MOST_POINTS:
            density(each, np.array([x, values])[:, known], ranges, 70)
        else:
            few = np.flatnonzero(np.isfinite(limits))[:_MOST_LIMITS]
            each.scatter(x[few], limits[few], 9, GREY, marker="v", lw=0)
            each.scatter(x, values, np.clip(1500 / known.sum(), 3, 20), BLUE, lw=0)
        each.axhline(0, color=GREY, lw=0.6, zorder=0)
        each.set(xlim=ranges[0], ylim=ranges[1], ylabel=label(name))
        each.set_xlabel(label("feh" if against == "mh" else against, result.units))
    return axes


def element_names(result: Result) -> list[str]:
    return [name for name in result.names if f"{name}_status" in result.columns]


def reduced_chi2(result: Result) -> Array:
    return result.chi2 / np.where(result.dof > 0, result.dof, np.nan)
