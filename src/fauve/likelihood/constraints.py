"""Turn the fixed values, bounds and priors that a user gives by name into `Constraints`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fauve.errors import FauveError
from fauve.kernels.jit import Array
from fauve.likelihood.model import Constraints

ByName = Mapping[str, Any] | None


def constrain(
    names: Sequence[str],
    n: int,
    *,
    fixed: ByName = None,
    bounds: ByName = None,
    priors: ByName = None,
) -> Constraints:
    """Return the constraints of n fits.

    Every number may be one for all fits or (n,) for each, and NaN or None leaves a fit free.

    Args:
        fixed: name -> value.
        bounds: name -> (lowest, highest).
        priors: name -> (mean, sigma) of a Gaussian.
    """
    constraints = Constraints.none(n, len(names))
    lower, upper, mean, precision = constraints
    for name, pair in _items(bounds, "bounds"):
        j = _index(names, name, "bounds")
        low, high = _pair(pair, n, f"the bounds of {name}", "(lowest, highest)")
        if (low > high).any():
            raise FauveError(f"the bounds of {name} are reversed; give (lowest, highest)")
        lower[:, j], upper[:, j] = np.fmax(low, -np.inf), np.fmin(high, np.inf)
    for name, value in _items(fixed, "fixed"):
        j = _index(names, name, "fixed")
        value = _column(value, n, f"the fixed value of {name}")
        given = np.isfinite(value)
        lower[given, j] = upper[given, j] = value[given]
    for name, pair in _items(priors, "priors"):
        j = _index(names, name, "priors")
        centre, sigma = _pair(pair, n, f"the prior on {name}", "(mean, sigma)")
        if (sigma <= 0).any():
            raise FauveError(f"the prior on {name} needs a positive sigma; or else fix {name}")
        given = np.isfinite(centre) & np.isfinite(sigma)
        mean[given, j], precision[given, j] = centre[given], sigma[given] ** -2.0
    return constraints


def _items(given: ByName, setting: str) -> list[tuple[str, Any]]:
    if not isinstance(given, Mapping | None):
        raise FauveError(f"give {setting} by name, in a dictionary")
    return list((given or {}).items())


def _index(names: Sequence[str], name: str, setting: str) -> int:
    if name not in names:
        raise FauveError(f"{setting} names {name!r}, which is not fitted; use {', '.join(names)}")
    return list(names).index(name)


def _pair(pair: Any, n: int, what: str, form: str) -> tuple[Array, Array]:
    try:
        first, second = pair
    except (TypeError, ValueError):
        raise FauveError(f"give {what} as {form}") from None
    return _column(first, n, what), _column(second, n, what)


def _column(value: Any, n: int, what: str) -> Array:
    try:
        column: Array = np.ma.filled(
            np.ma.asarray(np.nan if value is None else value, float), np.nan
        )
        return np.broadcast_to(np.asarray(column), (n,))
    except (TypeError, ValueError):
        raise FauveError(f"for {what}, give one number, or one for each of {n} fits") from None
