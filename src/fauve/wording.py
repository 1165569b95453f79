"""Counts, lists, figures and tables as text, which messages, the terminal and reports all show.

The command imports this at its start, so it imports nothing heavy.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

Cells = list[list[str]]
"""A heading and then the rows."""


def count(n: int, one: str, many: str) -> str:
    """Return "1 file" or "1,200 files"."""
    return f"{n:,} {one if n == 1 else many}"


def first_few(items: Any, most: int) -> str:
    """Join the first texts of a list or an array, and show whether there are more."""
    return ", ".join(items[:most]) + (", ..." if len(items) > most else "")


def number(value: float, like: float | None = None, digits: int = 2) -> str:
    """Format a value down to the second significant digit of `like`, or of itself."""
    size = abs(value if like is None else like)
    if not math.isfinite(value):
        return "-"
    if not (1e-6 < size < 1e7 and abs(value) < 1e7):
        return f"{value:.{digits + 1}g}"
    return f"{value:z.{max(0, digits - 1 - math.floor(math.log10(size)))}f}"


def percent(share: float, decimals: int = 0) -> str:
    """Format a share. One that is small but not nothing does not round to it."""
    if 0 < share < (least := 0.01 / 10**decimals) / 2:
        return f"<{least:.{decimals}%}"
    return f"{share:.{decimals}%}" if math.isfinite(share) else "-"


def with_unit(name: str, units: Mapping[str, str]) -> str:
    return f"{name} [{units[name]}]" if units.get(name) else name


def aligned(cells: Sequence[Sequence[str]]) -> str:
    """Return a table as lines, with its first column to the left and the others to the right."""
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    return "\n".join(
        "  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in cells
    )
