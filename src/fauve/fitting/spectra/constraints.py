"""What is known about the stars before the fit: fixed values, bounds and priors."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fauve.errors import FauveError
from fauve.fitting.spectra.settings import Settings
from fauve.kernels.jit import Array
from fauve.likelihood.constraints import constrain
from fauve.likelihood.model import Constraints
from fauve.likelihood.parameters import ParameterTable
from fauve.spectra import Spectra

_ROLES = ("value", "error", "lower", "upper")


class UserConstraints:
    """The constraints that a user gave, by name and in a table.

    In the table, a column `logg` fixes that parameter, and with `logg_error` it is a prior.
    `logg_lower` and `logg_upper` are bounds. A star's row overrides what was given for all stars.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings: dict[str, Any] = {
            kind: getattr(settings, kind) or {} for kind in ("fixed", "bounds", "priors")
        }
        for setting, given in self.settings.items():
            if not isinstance(given, Mapping):
                raise FauveError(
                    f"give {setting} by name, in a dictionary; a table goes in per_star"
                )
            if "scale" in given:
                raise FauveError("scale cannot be constrained; to fix it, set continuum=None")
        self.index = None
        if settings.per_star is not None:
            from fauve.formats.tables import RowIndex, read_table

            self.index = RowIndex(read_table(settings.per_star))

    def of(self, spectra: Spectra, table: ParameterTable) -> tuple[Constraints, dict[str, Array]]:
        """Return each spectrum's constraints, and any column that says which had a row."""
        n, names, limits = len(spectra), table.names, table.limits
        shared = all(np.ndim(value) == 0 for value in self._numbers())
        wanted = constrain(names, 1 if shared else n, **self.settings)
        outside = (wanted.lower > limits[1]) | (wanted.upper < limits[0])
        for j in np.flatnonzero(outside.all(axis=0))[:1]:
            raise FauveError(
                f"{names[j]} is held outside its range; "
                f"give a value from {limits[0, j]:g} to {limits[1, j]:g}"
            )
        wanted = Constraints(*(np.broadcast_to(array, (n, len(names))) for array in wanted))
        if self.index is None:
            return wanted, {}
        match = self.index.match(spectra)
        own = constrain(names, n, **_table_settings(self.index.table, names, match))
        has_prior = own.precision > 0
        # A star's own prior frees what was fixed for all, and its own bounds replace the others.
        lower, upper = np.where(wanted.fixed & has_prior, [[[-np.inf]], [[np.inf]]], wanted[:2])
        bounded = np.isfinite(own.lower) | np.isfinite(own.upper)
        merged = Constraints(
            np.where(bounded, own.lower, lower),
            np.where(bounded, own.upper, upper),
            np.where(has_prior, own.mean, wanted.mean),
            np.where(has_prior | own.fixed, own.precision, wanted.precision),
        )
        return merged, {"per_star": match.found.astype(np.int32)}

    def _numbers(self) -> list[Any]:
        pairs = [*self.settings["bounds"].values(), *self.settings["priors"].values()]
        ends = [value for pair in pairs if np.iterable(pair) for value in pair]
        return [*self.settings["fixed"].values(), *ends]


def _table_settings(table: Any, names: Sequence[str], match: Any) -> dict[str, Any]:
    """Return the `fixed`, `bounds` and `priors` that a table gives for the spectra of a match."""
    found = {name: [table.find(name, role) for role in _ROLES] for name in names}
    found = {name: columns for name, columns in found.items() if any(columns)}
    if not found or "scale" in found:
        usable = ", ".join(name for name in names if name != "scale")
        raise FauveError(f"{table.source} must have columns for some of {usable}, and no scale")
    settings: dict[str, Any] = {"fixed": {}, "bounds": {}, "priors": {}}
    for name, columns in found.items():
        value, sigma, lower, upper = (
            match.take(table.numbers(c)) if c else np.nan for c in columns
        )
        has_value, has_error = columns[:2]
        if has_value and not has_error and (others := table.like(name)):
            raise FauveError(
                f"{table.source} would fix {name}, and has a column {others[0]} too; if that is "
                f"its error, rename it {name}_error, and if not, add {name}_error of 0"
            )
        sigma = sigma if has_error else 0.0
        if np.any(np.isfinite(value) & ~np.greater_equal(sigma, 0)):
            raise FauveError(
                f"{table.source} gives {name} without a valid {name}_error; "
                "give an error, or 0 to fix it, or leave both empty"
            )
        if len(rows := match.rows[np.broadcast_to(lower > upper, len(match.rows))]):
            raise FauveError(
                f"{table.source} has {name}'s bounds reversed in row {rows[0] + 1}; swap them"
            )
        settings["fixed"][name] = np.where(sigma == 0, value, np.nan)
        settings["priors"][name] = value, np.where(np.greater(sigma, 0), sigma, np.nan)
        settings["bounds"][name] = lower, upper
    return settings
