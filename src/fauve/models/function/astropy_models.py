"""An astropy model as a function(x, *parameters), with the start and constraints that it holds."""

from __future__ import annotations

from collections.abc import Mapping
from threading import Lock
from typing import TYPE_CHECKING, Any

from fauve.errors import FauveError

if TYPE_CHECKING:
    from astropy.modeling import Model
    from astropy.units import UnitBase


def is_astropy_model(function: object) -> bool:
    return hasattr(function, "param_names") and hasattr(function, "evaluate")


class AstropyFunction:
    """A copy of a model, which takes and returns plain numbers in the units of `x` and `y`.

    Attributes:
        names: of the parameters, leaving out those that are tied to others.
        start, fixed, bounds, units: by name, as the model states them.
    """

    def __init__(self, model: Model, x: Any, y: Any) -> None:
        if len(model.parameters) != len(model.param_names) or model.n_outputs != 1:
            raise FauveError("give a model with one output, and one value for each parameter")
        inputs = x if model.n_inputs > 1 else (x,)
        if len(inputs) != model.n_inputs:
            raise FauveError(f"the model takes {model.n_inputs} inputs; give x as a tuple of them")
        self._model, self._lock = model.copy(), Lock()
        self._all = {name: getattr(self._model, name) for name in model.param_names}
        free = {name: p for name, p in self._all.items() if not p.tied}
        self.names = tuple(free)
        self.start = {name: p.value for name, p in free.items()}
        self.fixed = {name: p.value for name, p in free.items() if p.fixed}
        self.bounds = {name: p.bounds for name, p in free.items() if p.bounds != (None, None)}
        self.units = {name: str(p.unit) for name, p in free.items() if p.unit is not None}
        self._x_units = [getattr(array, "unit", None) if self.units else None for array in inputs]
        self._y_unit: UnitBase | None = getattr(y, "unit", None)
        # `evaluate` takes a column for each parameter, but knows nothing of ties or conversions.
        converts = any(p._setter for p in free.values())
        self._is_plain = not (self.units or converts) and len(free) == len(self._all)

    def __call__(self, x: Any, *parameters: Any) -> Any:
        inputs = x if self._model.n_inputs > 1 else (x,)
        if self._is_plain:
            return self._model.evaluate(*inputs, *parameters)
        inputs = [a if u is None else a * u for a, u in zip(inputs, self._x_units, strict=True)]
        with self._lock:
            values = dict(zip(self.names, map(float, parameters), strict=True))
            for name, value in values.items():
                self._all[name].value = value
            for parameter in self._all.values():
                if parameter.tied:
                    parameter.value = _in_unit(parameter.tied(self._model), parameter.unit)
            return _in_unit(self._model(*inputs), self._y_unit)

    def started_at(self, start: Any) -> Any:
        """Return the user's start, where a dictionary need name only what differs."""
        return {**self.start, **(start or {})} if isinstance(start, Mapping | None) else start


def _in_unit(values: Any, unit: UnitBase | None) -> Any:
    return values.to_value(unit) if hasattr(values, "to_value") else values
