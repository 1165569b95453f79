"""Figures of one fit's likelihood: its surface, and samples of it."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from fauve.assess.surface import chi2_surface
from fauve.errors import FauveError
from fauve.kernels.jit import Array
from fauve.likelihood.simulation import Distribution
from fauve.report.plot.canvas import BLUE, INK, MODEL, extent, label, legend_above, panel, panels
from fauve.result import Result

_SIGMAS = np.array([1.0, 2.0, 3.0])
_BLUES = ("#7fb0dc", "#b3d1ec", "#e0edf8")
_BINS = 36


def surface(
    fit: Any,
    data: Any,
    names: Sequence[str] | None = None,
    *,
    ranges: Mapping[str, tuple[float, float]] | None = None,
    ax: Any = None,
) -> Any:
    """Draw chi-square over two parameters, with the error ellipses and the optimiser's path.

    The other parameters are fitted again at each point. Where the errors tell the whole story, the
    ellipses of 1, 2 and 3 sigma lie on the contours at 1, 4 and 9.

    Args:
        fit: a `Fitter`, or a function `fit(data, **settings)` that passes them on to `fit_model` or
            `fit_gaussians`, such as `partial(fit_model, line, x, start=[1, 0], error=0.1)`.
        data: one spectrum, data set or stamp.
        names: two parameters. By default the first two.
        ranges: name -> (lowest, highest). By default 4.5 sigma each way.
    """
    best, names, x, y, rise = chi2_surface(fit, data, names, ranges)
    ax, columns = panel(ax), [best.names.index(name) for name in names]
    ax.contourf(x, y, rise, [-1, *_SIGMAS**2], colors=_BLUES)
    lines = ax.contour(x, y, rise, np.arange(1, 11) ** 2, colors=BLUE, linewidths=0.5)
    ax.clabel(lines, lines.levels[:5], fmt="%g", fontsize="x-small")
    centre, covariance = best.values[0, columns], best.covariance[0][np.ix_(columns, columns)]
    _ellipses(ax, centre, covariance, _SIGMAS, label="errors: 1, 2 and 3 sigma")
    if "path" in best.arrays:
        ax.plot(*best.arrays["path"][0][:, columns].T, ".-", c=INK, lw=0.8, ms=4, label="path")
    ax.plot(*centre, "+", color=MODEL, ms=9)
    ax.set(xlim=x[[0, -1]], ylim=y[[0, -1]])
    ax.set(xlabel=label(names[0], best.units), ylabel=label(names[1], best.units))
    legend_above(ax)
    return ax


def corner(
    source: Result | Distribution,
    names: Sequence[str] | None = None,
    row: int = 0,
    *,
    ax: Any = None,
) -> Any:
    """Draw each parameter and each pair of them, on (m, m) panels.

    Samples are blue, with contours at 1 and 2 sigma: a fit's MCMC chain, or what `monte_carlo` or
    `bootstrap` returned. The Gaussian of the fit's covariance, or of the samples', is red.
    """
    samples, centre, covariance, units = _posterior(source, row)
    spreads = dict(zip(source.names, np.sqrt(np.diag(covariance)), strict=True))
    free = [name for name, spread in spreads.items() if 0 < spread < np.inf]
    if not (names := free if names is None else names) or not set(names) <= set(free):
        raise FauveError(f"choose from the parameters measured: {', '.join(free) or 'none'}")
    m, columns = len(names), [source.names.index(name) for name in names]
    axes = panels(ax, (1.0 + 1.4 * m,) * 2, m, m)
    limits = {}
    for i, (j, name) in enumerate(zip(columns, names, strict=True)):
        ends = centre[j] + spreads[name] * np.array([-3.5, 3.5])
        drawn = ends if samples is None else extent(samples[:, j], 2e-3)
        limits[j] = extent(np.append(ends, drawn), 0, 0)
        _marginal(axes[i, i], samples, j, limits[j], centre[j], spreads[name])
        axes[-1, i].set_xlabel(label(name, units))
    for (a, first), (b, second) in combinations(enumerate(columns), 2):
        pair, below = [first, second], axes[b, a]
        axes[a, b].set_axis_off()
        if samples is not None:
            _contours(below, samples[:, pair], [limits[first], limits[second]])
        _ellipses(below, centre[pair], covariance[np.ix_(pair, pair)], _SIGMAS[:2])
        below.set(xlim=limits[first], ylim=limits[second], ylabel=label(names[b], units))
    for (i, j), each in np.ndenumerate(axes):
        each.locator_params(nbins=3)
        each.tick_params(labelbottom=i == m - 1, labelleft=j == 0 < i, left=i != j)
        each.yaxis.label.set_visible(j == 0)
    return axes


def _posterior(source: Any, row: int) -> tuple[Array | None, Array, Array, Mapping[str, str]]:
    if isinstance(source, Distribution):
        samples = source.samples[source.succeeded]
        return samples, samples.mean(axis=0), source.covariance, {}
    chain = source.arrays["chain"][row] if "chain" in source.arrays else None
    return chain, source.values[row], source.covariance[row], source.units


def _marginal(
    ax: Any, samples: Array | None, j: int, limits: Any, centre: float, spread: float
) -> None:
    if samples is not None:
        ax.stairs(*np.histogram(samples[:, j], _BINS, limits, True), fill=True, color=_BLUES[1])
    x = np.linspace(limits[0], limits[1], 200)
    ax.plot(x, np.exp(-0.5 * ((x - centre) / spread) ** 2) / spread / np.sqrt(2 * np.pi), c=MODEL)
    ax.set(xlim=limits, ylim=(0, None))


def _contours(ax: Any, samples: Array, limits: Any) -> None:
    """Fill the regions that hold as many samples as a Gaussian's ellipses of 1 and 2 sigma do."""
    from scipy.ndimage import gaussian_filter

    counts, *edges = np.histogram2d(samples[:, 0], samples[:, 1], _BINS, limits)
    counts = gaussian_filter(counts, 0.8)
    falling = np.sort(counts, axis=None)[::-1]
    held = np.searchsorted(falling.cumsum(), falling.sum() * -np.expm1(-(_SIGMAS[:2] ** 2) / 2))
    levels = np.unique([*falling[held], falling[0] + 1])
    centres = ((edge[1:] + edge[:-1]) / 2 for edge in edges)
    ax.plot(*samples[:: -(-len(samples) // 1000)].T, ".", color=_BLUES[0], ms=1, zorder=0)
    ax.contourf(*centres, counts.T, levels, colors=_BLUES[1::-1])


def _ellipses(ax: Any, centre: Array, covariance: Array, sigmas: Array, label: str = "") -> None:
    spreads = np.sqrt(np.diag(covariance))
    lag = np.arccos(np.clip(covariance[0, 1] / spreads.prod(), -1, 1))
    angles = np.linspace(0, 2 * np.pi, 121)
    outline = spreads[:, None] * np.cos([angles, angles + lag])
    for k in sigmas:
        ax.plot(*(centre[:, None] + k * outline), c=MODEL, lw=1, label=label if k == 1 else None)
