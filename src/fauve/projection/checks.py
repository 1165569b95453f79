"""Check the settings of the projection methods, and say how to mend a wrong one."""

from collections.abc import Collection
from numbers import Real
from typing import Any

from fauve.errors import FauveError


def check_choice(name: str, value: Any, choices: Collection[str]) -> None:
    """Refuse a value that is not one of the choices."""
    if not (isinstance(value, str) and value in choices):
        raise FauveError(f"there is no {name} {value!r}; use one of {', '.join(choices)}")


def check_threshold(value: Any) -> None:
    """Refuse a threshold that is no correlation."""
    if not (isinstance(value, Real) and 0 <= float(value) < 1):
        raise FauveError(f"threshold is {value!r}; give a correlation below 1, such as 0.995")
