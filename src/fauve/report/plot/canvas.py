"""What all the figures share: colours, labels, panels and the ranges of axes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure, FigureBase
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from fauve.errors import FauveError
from fauve.kernels.jit import Array

INK, MODEL, BLUE, GOLD, GREY = "#22262e", "#e0501e", "#2a6fb0", "#f0b429", "#b4b9c2"
DENSITY = ListedColormap(colormaps["magma_r"](np.linspace(0.08, 1, 64)))
VALUES = colormaps["viridis"].resampled(64)
SIGNED = colormaps["RdBu_r"].resampled(63)

WIDE = 10.0
"""Inches across a page."""

_SYMBOLS = {
    "teff": r"$T_\mathrm{eff}$",
    "logg": "log $g$",
    "mh": "[M/H]",
    "feh": "[Fe/H]",
    "alpha": r"[$\alpha$/Fe]",
    "rv": "RV",
    "vsini": "$v$ sin $i$",
    "snr": "S/N",
}


def literal(text: str) -> str:
    """Keep Matplotlib from reading a user's text as mathematics."""
    return text.replace("$", r"\$")


def label(name: str, units: Mapping[str, str] | None = None, form: str = "{}") -> str:
    """Name a parameter on an axis, with its unit."""
    plain = f"[{name.removesuffix('_fe').title()}/Fe]" if name.endswith("_fe") else name
    text, unit = form.format(_SYMBOLS.get(name, literal(plain))), (units or {}).get(name, "dex")
    return text if unit in ("dex", "") else f"{text} [{literal(unit.replace(' / ', '/'))}]"


def panels(ax: Any, size: tuple[float, float], rows: int = 1, columns: int = 1, **how: Any) -> Any:
    """Return (rows, columns) axes: those given, or new ones. A new figure is `size` inches."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.figure(figsize=size, layout="constrained")
    elif isinstance(ax, Figure) and ax.canvas.manager is None:
        ax.set_size_inches(size)
    if isinstance(ax, FigureBase):
        return ax.subplots(rows, columns, squeeze=False, **how)
    if np.size(ax) != rows * columns:
        raise FauveError(f"this figure has {rows} x {columns} panels; give that many axes")
    return np.reshape(ax, (rows, columns))


def panel(ax: Any, size: tuple[float, float] = (5.0, 4.2)) -> Any:
    return panels(ax, size)[0, 0]


def tiles(ax: Any, n: int, height: float = 2.3) -> Any:
    """Return n axes in as few rows as fit across a page."""
    rows = -(-n // 5)
    columns = -(-n // rows)
    if ax is not None and not isinstance(ax, FigureBase):
        rows, columns = 1, n
    axes = panels(ax, (min(WIDE, 3.3 * columns), height * rows), rows, columns).ravel()
    for spare in axes[n:]:
        spare.remove()
    return axes[:n]


def plane(names: Sequence[str], x: str | None = None, y: str | None = None) -> tuple[str, str]:
    """Return the two parameters to draw against each other, unless they have been chosen."""
    usual = next((pair for pair in (("teff", "logg"), ("x", "y")) if set(pair) <= set(names)), ())
    others = (name for name in dict.fromkeys([*usual, *names]) if name not in (x, y))
    try:
        return x or next(others), y or next(others)
    except StopIteration:
        raise FauveError("this figure needs two parameters; try distributions") from None


def name_plane(ax: Any, x: str, y: str, units: Mapping[str, str] | None) -> None:
    """Label two axes, and turn them as astronomers do."""
    ax.set(xlabel=label(x, units), ylabel=label(y, units))
    ax.xaxis.set_inverted(x == "teff")
    ax.yaxis.set_inverted(y == "logg")


def extent(values: Array, tail: float = 5e-4, margin: float = 0.04) -> tuple[float, float]:
    """Return a range that holds all but the wildest of the finite values."""
    finite = values[np.isfinite(values)].astype(float)
    if not len(finite):
        return 0.0, 1.0
    low, high = np.quantile(finite, [tail, 1 - tail], method="nearest").tolist()
    spare = margin * (high - low) if high - low > 1e-9 * abs(high) else 0.05 * abs(high) or 0.5
    return low - spare, high + spare


def logarithmic(ax: Any, which: str) -> None:
    """Make axes "x", "y" or "xy" logarithmic, with plain numbers. Call it after drawing."""
    for name in which:
        ax.set(**{f"{name}scale": "log"})
        plain_ticks(getattr(ax, f"{name}axis"))


def plain_ticks(axis: Any) -> None:
    """Mark a logarithmic axis with a few plain numbers."""
    low, high = sorted(axis.get_view_interval())
    steps = (1,) if high > 100 * low else (1, 2, 5) if high > 3 * low else (1, 1.5, 2, 3, 4, 5, 7)
    axis.set_major_locator(LogLocator(subs=steps))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_formatter(NullFormatter())


def legend(ax: Any, **where: Any) -> None:
    ax.legend(frameon=False, fontsize="small", **where)


def legend_above(ax: Any) -> None:
    """Put the legend in a line over the axes, where it can hide nothing."""
    if ax.get_legend_handles_labels()[0]:
        legend(
            ax, ncols=4, loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0, borderpad=0.2
        )
