"""Checks of settings that any part of fauve may have. Each says how to mend a wrong one."""

from numbers import Integral
from typing import Any

from fauve.errors import FauveError


def check_count(name: str, value: Any, least: int) -> int:
    """Return a whole number of `least` or more, and refuse anything else."""
    if not isinstance(value, Integral) or int(value) < least:
        raise FauveError(f"{name} is {value!r}; give a whole number of {least} or more")
    return int(value)
