"""Chi-square over two parameters, with all the others fitted again at each point."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fauve.assess.solved import Solved
from fauve.errors import FauveError
from fauve.fitting.spectra.fitter import Fitter
from fauve.formats import read_spectra
from fauve.kernels.jit import Array
from fauve.result import Result

_POINTS = 31
_SIGMAS = 4.5

Profile = Callable[[list[int], Array], Array]


class Surface(NamedTuple):
    """The likelihood around one fit.

    Attributes:
        best: the fit, with its optimiser's `path` if it has one.
        names: the two parameters.
        x, y: their values.
        rise: (len(y), len(x)) chi-square above its lowest.
    """

    best: Result
    names: tuple[str, ...]
    x: Array
    y: Array
    rise: Array


def chi2_surface(
    fit: Fitter | Callable[..., Result],
    data: Any,
    names: Sequence[str] | None = None,
    ranges: Mapping[str, tuple[float, float]] | None = None,
) -> Surface:
    """Map one fit. `fauve.plot.surface` describes the arguments."""
    best, profile, limits = (_of_spectrum if isinstance(fit, Fitter) else _of_function)(fit, data)
    errors = best.errors[0]
    free = [n for n, e in zip(best.names, errors, strict=True) if 0 < e < np.inf and n != "scale"]
    names = tuple(free[:2] if names is None else names)
    if len(set(names)) != 2 or len(names) != 2 or not set(names) <= set(free):
        found = ", ".join(free) or "none"
        raise FauveError(f"a surface needs two parameters that the fit measured; it has {found}")
    columns = [best.names.index(name) for name in names]
    usual = best.values[0] + np.outer([-_SIGMAS, _SIGMAS], errors)
    ends = [(ranges or {}).get(best.names[j], usual[:, j]) for j in columns]
    low, high = np.transpose(ends).clip(*limits[:, columns])
    x, y = np.linspace(low, high, _POINTS).T
    points = np.stack(np.meshgrid(x, y), axis=-1).reshape(-1, 2)
    chi2 = profile(columns, np.vstack([best.values[:, columns], points]))
    return Surface(best, names, x, y, (chi2[1:] - np.nanmin(chi2)).reshape(_POINTS, _POINTS))


def _of_spectrum(fitter: Any, data: Any) -> tuple[Result, Profile, Array]:
    if len(star := read_spectra(data)) != 1:
        raise FauveError(f"a surface is of one spectrum, not {len(star):,}; give spectra[0]")
    best = fitter.replace(keep_path=fitter.settings.method == "ml").fit(star)
    problem = Solved(fitter, star)
    return best, problem.profile, problem.limits()


def _of_function(fit: Any, data: Any) -> tuple[Result, Profile, Array]:
    best = fit(data, keep_path=True)
    if len(best) != 1:
        raise FauveError(f"a surface is of one data set, not {len(best):,}; give data[0]")
    each = zip(best.names, best.values[0], best.errors[0], strict=True)
    fixed = {name: value for name, value, error in each if error == 0}
    variance = best["noise"][0] ** 2 if best.meta.get("noise") == "estimated" else 1.0

    def profile(columns: list[int], points: Array) -> Array:
        held = {best.names[j]: values for j, values in zip(columns, points.T, strict=True)}
        copies = np.broadcast_to(data, (len(points), *np.shape(data)))
        return fit(copies, fixed=fixed | held, optimiser="lm").chi2 / variance

    return best, profile, np.outer([-np.inf, np.inf], np.ones(len(best.names)))
