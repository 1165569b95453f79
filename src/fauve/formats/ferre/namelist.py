"""Fortran namelists, in which FERRE keeps the headers of its grids and its control files."""

import re
import warnings
from typing import IO, Any, TypeAlias

import f90nml

from fauve.errors import FauveError

Value: TypeAlias = str | float | None

_TEXT_OR_COMMENT = r"""'[^']*(?:'|\Z)|"[^"]*(?:"|\Z)|![^\n]*"""
_MOST_BYTES = 1 << 17
_MOST_VALUES = 10_000


class Namelist(dict[str, list[Value]]):
    """The values of each key, in upper case. Those that were left out of an array are None."""

    def one(self, key: str, kind: type, default: Value = None) -> Any:
        """Return a key's first value, or `default` if it has none."""
        return (self.many(key, kind) or [default])[0]

    def many(self, key: str, kind: type, size: int | None = None) -> list[Any]:
        """Return a key's values, or exactly its first `size`."""
        values = [str(value).strip() for value in self.get(key, [])[:size] if value is not None]
        try:
            if size not in (None, len(values)):
                raise ValueError
            return values if kind is str else [kind(float(value)) for value in values]
        except (ValueError, OverflowError):
            wanted = f"{size} numbers" if size and size > 1 else "a number"
            raise FauveError(f"{key} is {' '.join(values) or 'missing'}; give {wanted}") from None


def read_namelist(file: IO[bytes], name: str) -> Namelist:
    """Read the next `&name ... /`, and leave the file at the line after it."""
    text = _next_group(file, name)
    sizes = re.findall(r"(\d+)\s*[*:)]", _code(text))
    if sum(map(float, sizes)) > _MOST_VALUES:
        raise FauveError(
            f"&{name} claims over {_MOST_VALUES:,} values; mend its indices and repeats"
        )
    # gfortran lets `KEY(1) = a, b` fill the array from there on, for which f90nml needs `KEY(1:)`.
    text = re.sub(rf"({_TEXT_OR_COMMENT})|(?<=\d)\s*\)", lambda found: found[1] or ":)", text)
    parser = f90nml.Parser()
    parser.global_start_index = 1
    try:
        with warnings.catch_warnings(action="error"):  # It warns of values that it drops.
            group = parser.reads(text)[name]
    except (AssertionError, LookupError, TypeError, ValueError, UserWarning) as error:
        raise FauveError(f"the namelist &{name} is not valid Fortran ({error}); mend it") from None
    return Namelist((k.upper(), v if isinstance(v, list) else [v]) for k, v in group.items())


def _next_group(file: IO[bytes], name: str) -> str:
    """Return the lines of a group. f90nml would go on to read all the models that follow it."""
    text, end = "", file.tell() + _MOST_BYTES
    while line := file.readline(end - file.tell()).decode("utf-8-sig", "replace"):
        if text or re.match(rf"\s*[&$]{name}\b", line, re.IGNORECASE):
            text += line
        if re.search(ends := r"(?i)/|[&$]end", line) and re.search(ends, _code(text)):
            return text
    cause = "has no closing /" if text else "is missing"
    raise FauveError(f"the namelist &{name} {cause}; check that this is the right file, and whole")


def _code(text: str) -> str:
    return re.sub(_TEXT_OR_COMMENT, "", text)
