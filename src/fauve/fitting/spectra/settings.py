"""Check the settings of a `Fitter`, and say how to mend a wrong one."""

import hashlib
from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np

from fauve.errors import FauveError
from fauve.grid import Grid
from fauve.models.spectrum.options import Options
from fauve.spectra.tellurics import TELLURIC_BANDS
from fauve.spectra.wavelengths import SPEED_OF_LIGHT, in_angstrom

VELOCITIES = (-600.0, 600.0)
"""km/s that are searched by default."""

MOST_DEGREE = 50
_HIGHEST_REDSHIFT = 10
_LONGEST_LISTED = 16


def model_options(
    grid: Grid,
    *,
    continuum: Any,
    rv: Any,
    rv_per_arm: bool,
    vsini: bool,
    broadening: bool,
    robust: bool,
    exclude: Any,
) -> Options:
    """Return the options of the model. A grid of plain vectors has no velocity or continuum."""
    broadenings = ("vsini",) * bool(vsini) + ("broadening",) * bool(broadening)
    continuum, velocities, ranges = _continuum(continuum), _velocities(rv), _ranges(exclude)
    if grid.wavelength is None:
        if broadenings or ranges:
            raise FauveError("the grid has no wavelengths; leave out vsini, broadening and exclude")
        continuum, velocities = None if continuum == "auto" else continuum, None
    elif typed := [(low, high) for low, high, medium in ranges if medium is None]:
        first, last = grid.wavelength[[0, -1]]
        meet = [
            any(low * k < last and high * k > first for low, high in typed) for k in (1, 10, 1e4)
        ]
        if any(meet) and not meet[0]:
            raise FauveError(
                f"exclude misses the grid's {first:.0f} to {last:.0f}; give it in Angstrom"
            )
    if rv_per_arm and velocities is None:
        raise FauveError("rv_per_arm needs a velocity to be fitted; set rv=True")
    return Options(
        continuum=continuum,
        velocities=velocities,
        velocity_per_arm=bool(rv_per_arm),
        broadenings=broadenings,
        robust=bool(robust),
        exclude=ranges,
    )


def _continuum(continuum: Any) -> Any:
    if continuum is None or (isinstance(continuum, str) and continuum in ("auto", "scale")):
        return continuum
    if isinstance(continuum, bool) or not (
        isinstance(continuum, Integral) and 0 <= int(continuum) <= MOST_DEGREE
    ):
        raise FauveError(
            f"continuum is {continuum!r}; give a degree from 0 to {MOST_DEGREE}, "
            "'auto', 'scale' or None"
        )
    return int(continuum)


def _velocities(rv: Any) -> tuple[float, float] | None:
    if rv is None or isinstance(rv, bool | np.bool_):
        return VELOCITIES if rv else None
    try:
        low, high = map(float, rv.to_value("km/s") if hasattr(rv, "unit") else rv)
    except (TypeError, ValueError):
        raise FauveError(f"rv is {rv!r}; give True, False, or the (lowest, highest) km/s") from None
    if not -SPEED_OF_LIGHT / 2 < low < high <= _HIGHEST_REDSHIFT * SPEED_OF_LIGHT:
        raise FauveError(
            f"rv is {rv!r}; give the lowest km/s first, and stay between redshifts -0.5 and "
            f"{_HIGHEST_REDSHIFT}"
        )
    return low, high


def _ranges(exclude: Any) -> tuple[tuple[float, float, str | None], ...]:
    ranges: list[tuple[float, float, str | None]] = []
    for item in [exclude] if isinstance(exclude, str) else () if exclude is None else exclude:
        if isinstance(item, str) and item.lower() == "telluric":
            ranges += [(low, high, "air") for low, high in TELLURIC_BANDS]
            continue
        try:
            low, high = sorted(
                float(in_angstrom(end)) for end in ([] if isinstance(item, str) else item)
            )
        except (TypeError, ValueError):
            raise FauveError(
                f"exclude holds {item!r}; give a list of (low, high) in Angstrom, or 'telluric'"
            ) from None
        ranges.append((low, high, None))
    return tuple(ranges)


def describe(setting: Any) -> Any:
    """Return a setting in values that JSON can hold. A long array becomes its fingerprint."""
    if isinstance(setting, Mapping):
        return {str(name): describe(value) for name, value in setting.items()}
    if isinstance(setting, np.ndarray | np.generic):
        if setting.size > _LONGEST_LISTED:
            text = setting.dtype.kind in "OUS"
            values = "\n".join(map(str, setting.flat)).encode() if text else setting.tobytes()
            return f"{setting.size} values, sha256 {hashlib.sha256(values).hexdigest()[:16]}"
        return describe(np.asarray(setting).tolist())
    if isinstance(setting, list | tuple):
        return [describe(value) for value in setting]
    if isinstance(setting, float) and not np.isfinite(setting):
        return str(setting)
    return setting if isinstance(setting, str | int | float | None) else str(setting)
