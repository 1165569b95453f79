"""Figures of a grid's nodes, seen along all but two of its axes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.colors import LogNorm

from fauve.assess.grid_check import GridCheck
from fauve.errors import FauveError
from fauve.grid import Grid
from fauve.kernels.jit import Array
from fauve.report.plot.canvas import (
    BLUE,
    DENSITY,
    GOLD,
    GREY,
    MODEL,
    label,
    legend_above,
    name_plane,
    panel,
    plain_ticks,
    plane,
)


def grid_coverage(
    grid: Grid | GridCheck, x: str | None = None, y: str | None = None, *, ax: Any = None
) -> Any:
    """Draw where a grid has all its models, where it has some, and where it has none."""
    ax, columns = _plane(grid, x, y, ax)
    models, holes = (_project(points, columns) for points in (grid.parameters, grid.holes))
    places, index = np.unique(np.vstack([models, holes]), axis=0, return_inverse=True)
    present, absent = (np.isin(np.arange(len(places)), i) for i in np.split(index, [len(models)]))
    kinds = {
        "models": (present & ~absent, "o", BLUE),
        "some are missing": (present & absent, "s", GOLD),
        "holes": (~present, "X", MODEL),
    }
    for text, (chosen, marker, colour) in kinds.items():
        if chosen.any():
            ax.scatter(
                *places[chosen].T, _size(places) / 2, colour, marker=marker, lw=0, label=text
            )
    legend_above(ax)
    return ax


def grid_errors(
    check: GridCheck, x: str | None = None, y: str | None = None, *, ax: Any = None
) -> Any:
    """Draw the median error of interpolation at each place, and ring the models that stand out."""
    ax, columns = _plane(check, x, y, ax)
    models = _project(check.parameters, columns)
    places, index = np.unique(models, axis=0, return_inverse=True)
    counts = np.bincount(index)
    ordered = check.interpolation_errors[np.lexsort((check.interpolation_errors, index))]
    medians = 100 * np.fmax(ordered[counts.cumsum() - 1 - counts // 2], 1e-7)
    norm = LogNorm(medians.min(), max(medians.max(), 10 * medians.min()))
    squares = ax.scatter(
        *places.T, _size(places), medians, marker="s", cmap=DENSITY, norm=norm, lw=0
    )
    bar = ax.figure.colorbar(squares, ax=ax, aspect=30, label="error [% of flux]")
    plain_ticks(bar.ax.yaxis)
    if len(check.outliers):
        rings = {"fc": "none", "ec": BLUE, "lw": 1.5, "label": "stands out"}
        ax.scatter(*models[check.outliers].T, 3 * _size(places), **rings)
        legend_above(ax)
    return ax


def references(grid: Grid, x: str | None = None, y: str | None = None, *, ax: Any = None) -> Any:
    """Draw the stars that a grid was calibrated on, over its nodes."""
    labels = np.array(calibration_record(grid)["stars"]["labels"], float)
    ax, columns = _plane(grid, x, y, ax)
    nodes = np.unique(_project(grid.parameters, columns), axis=0)
    ax.scatter(*nodes.T, 14, GREY, marker="+", lw=0.7, label="nodes")
    ax.scatter(*_project(labels, columns).T, 9, BLUE, lw=0, label="reference stars")
    legend_above(ax)
    return ax


def calibration_record(grid: Grid) -> Mapping[str, Any]:
    if grid.calibration is None or "stars" not in grid.calibration.record:
        raise FauveError("the grid is not calibrated; give one that calibrate made")
    return grid.calibration.record


def _plane(grid: Any, x: str | None, y: str | None, ax: Any) -> tuple[Any, list[int]]:
    ax, units = panel(ax), getattr(grid, "units", {})
    if len(grid.names) == 1:
        ax.set(xlabel=label(grid.names[0], units), yticks=[])
        return ax, [0]
    names = plane(grid.names, x, y)
    name_plane(ax, *names, units)
    return ax, [grid.names.index(name) for name in names]


def _project(points: Array, columns: list[int]) -> Array:
    return np.pad(points[:, columns], ((0, 0), (0, 2 - len(columns))))


def _size(places: Array) -> float:
    longest = max(len(np.unique(axis)) for axis in places.T)
    return float(np.clip((200 / longest) ** 2, 6, 110))
