"""Checks of settings that any part of fauve may have. Each says how to mend a wrong one."""

from numbers import Integral, Real
from typing import Any

from fauve.errors import FauveError


def check_count(name: str, value: Any, least: int, most: int | None = None) -> int:
    """Return a whole number from `least` to `most`, and refuse anything else."""
    if most is not None and isinstance(value, Real) and float(value) > most:
        raise FauveError(f"{name} is {value:,}, past the limit of {most:,}; ask for fewer")
    if not isinstance(value, Integral) or int(value) < least:
        raise FauveError(f"{name} is {value!r}; give a whole number of {least} or more")
    return int(value)


def in_unit_of(data: Any, error: Any) -> Any:
    """Return errors in the unit of their data, if both are astropy quantities."""
    if not (hasattr(data, "to_value") and hasattr(error, "to_value")):
        return error
    if not error.unit.is_equivalent(data.unit):
        raise FauveError(f"the errors are in {error.unit}; give them in the data's {data.unit}")
    return error.to_value(data.unit)
