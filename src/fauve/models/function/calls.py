"""Call a user's function(x, *parameters) for many sets of parameters."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fauve.errors import FauveError
from fauve.kernels.jit import Array
from fauve.likelihood.model import Constraints
from fauve.models.data import as_numbers

_PROBES = 3


@dataclass(frozen=True, eq=False)
class Function:
    """A user's function, and its x.

    Attributes:
        shape: of what it returns for one set of parameters.
        own_x: whether each data set has its own x, along the axis where the data have theirs.
        broadcasts: whether it takes a column for each parameter, and returns a row for each set.
        last: a further axis of what it returns, as a Jacobian has.
    """

    function: Callable[..., Any]
    x: Any
    shape: tuple[int, ...]
    own_x: bool = False
    broadcasts: bool = False
    last: tuple[int, ...] = ()

    def __call__(self, rows: Array, parameters: Array) -> Array:
        """Return contiguous float64 (k, n_pixels), for (k, m) parameters of these data sets."""
        shape = (len(rows), *self.shape, *self.last)
        with np.errstate(all="ignore"):
            if self.broadcasts:
                columns = parameters.T.copy().reshape(-1, len(rows), *[1] * len(self.shape))
                values = np.asarray(self.function(self._x_of(rows), *columns), float)
                if values.shape != shape:
                    values = np.broadcast_to(values, shape)
            else:
                values = np.empty(shape)
                for i, row in enumerate(rows):
                    values[i] = call(self.function, self._x_of(row), *parameters[i])
        return np.require(values.reshape(len(rows), -1), requirements=["C", "W"])

    def probed(self, start: Array, constraints: Constraints) -> Function:
        """Find out whether the function broadcasts, by comparing with separate calls."""
        rows = np.linspace(0, len(start) - 1, _PROBES).astype(int)
        # Different sets show up a function that sums or normalises over all that it is given.
        centre, lower, upper = start[rows], constraints.lower[rows], constraints.upper[rows]
        moves = np.minimum(0.01 * (1e-3 + np.abs(centre)), (upper - lower) / (2 * _PROBES))
        moves *= np.where(centre + _PROBES * moves < upper, 1, -1)
        parameters = centre + moves * np.arange(_PROBES)[:, None]
        together = replace(self, broadcasts=True)
        try:
            found, expected = together(rows, parameters), self(rows, parameters)
        except Exception:  # whatever the function makes of columns, it can still be looped over
            return self
        same = np.allclose(found, expected, rtol=1e-12, atol=0, equal_nan=True)
        return together if same and np.isfinite(expected[1:]).any() else self

    def derivatives(
        self, jacobian: Callable[..., Any], start: Array, constraints: Constraints
    ) -> Function:
        """Return the user's Jacobian as a function with the parameters on its last axis."""
        shape = (*self.shape, start.shape[1])

        def stacked(x: Any, *parameters: Any) -> Any:
            slopes = jacobian(x, *parameters)
            if isinstance(slopes, list | tuple) and len(slopes) == len(parameters):
                return np.stack(np.broadcast_arrays(*slopes, np.empty(self.shape))[:-1], axis=-1)
            return slopes

        with np.errstate(all="ignore"):
            found = np.shape(stacked(self._x_of(0), *start[0]))
        if found != shape:
            raise FauveError(
                f"the jacobian returns shape {found}; give {shape}, or a list of derivatives"
            )
        return replace(self, function=stacked, broadcasts=False, last=shape[-1:]).probed(
            start, constraints
        )

    def without_gaps(self, values: Array) -> Array:
        """Return (n, *shape) data with NaN wherever x has one."""
        axes = len(self.shape) + self.own_x
        for array in self.x if isinstance(self.x, tuple) else (self.x,):
            if isinstance(array, np.ndarray) and array.dtype == float and np.isnan(array).any():
                gaps = np.isnan(array).any(axis=tuple(range(array.ndim - axes)))
                if gaps.shape == values.shape[-axes:]:
                    values = np.where(gaps, np.nan, values)
        return values

    def select(self, rows: slice) -> Function:
        """Return the function for some of the data sets."""
        return replace(self, x=self._x_of(rows))

    def _x_of(self, rows: Any) -> Any:
        if not self.own_x:
            return self.x

        def pick(array: Any) -> Any:
            if np.ndim(array) <= len(self.shape) or array.shape[-1 - len(self.shape)] == 1:
                return array
            return array[(..., rows, *[slice(None)] * len(self.shape))]

        return tuple(map(pick, self.x)) if isinstance(self.x, tuple) else pick(self.x)


def call(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function, and return NaN where Python's own arithmetic refuses what NumPy's allows."""
    try:
        return function(*arguments)
    except (ArithmeticError, np.linalg.LinAlgError):
        return np.nan
    except ValueError as error:
        # The math module has no exception of its own.
        if str(error).startswith(("math domain", "expected a ")):
            return np.nan
        raise


def as_x(x: Any) -> Any:
    """Turn lists and arrays of numbers into float64 arrays, and pass anything else as it is."""
    if isinstance(x, tuple) and not all(map(np.isscalar, x)):
        return tuple(map(as_x, x))
    try:
        array = np.asarray(x)
    except ValueError:
        return x
    return as_numbers(x, "x").astype(float) if array.dtype.kind in "iuf" and array.ndim else x


def name_start(
    function: Callable[..., Any], start: Any, names: Sequence[str] | None, skip: int
) -> tuple[tuple[str, ...], Array]:
    """Return the parameters' names, and the start as (m,) or (n, m).

    The names are those of the function's arguments after the first `skip`, where it has enough.
    """
    try:
        arguments = list(inspect.signature(function).parameters.values())[skip:]
    except (TypeError, ValueError):
        arguments = [inspect.Parameter("p", inspect.Parameter.VAR_POSITIONAL)]
    plain = [a for a in arguments if a.kind in (a.POSITIONAL_ONLY, a.POSITIONAL_OR_KEYWORD)]
    known = list(names or (argument.name for argument in plain))
    if isinstance(start, Mapping):
        known = known[: len(start)] or list(start)
        if set(known) != set(start):
            raise FauveError(f"start names {', '.join(start)}; give values for {', '.join(known)}")
        start = np.stack(np.broadcast_arrays(*(start[name] for name in known)), axis=-1)
    values = np.atleast_1d(as_numbers(start, "start")).astype(float)
    m = values.shape[-1]
    if values.ndim > 2 or not m:
        raise FauveError(f"start has shape {values.shape}; give a value for each parameter")
    open_ended = any(argument.kind == argument.VAR_POSITIONAL for argument in arguments)
    needed = sum(argument.default is argument.empty for argument in plain)
    if m < needed or (m > len(plain) and not open_ended):
        takes = ", ".join(argument.name for argument in plain) or "none"
        raise FauveError(f"start has {m} values; give one for each parameter ({takes})")
    if names is not None and (len(names) != m or len(set(names)) != m):
        raise FauveError(f"start has {m} values; give {m} different names")
    return (*known[:m], *(f"p{j}" for j in range(len(known), m))), values
