"""Fortran namelists, in which FERRE keeps the headers of its grids and its control files."""

import re
from typing import IO, Any

from fauve.errors import FauveError

_TOKEN = re.compile(
    r"""(?P<key>[A-Za-z]\w*)\s*(?:\(\s*(?P<index>\d*)[^)]*\))?\s*=
    | (?:(?P<repeat>\d+)\*)? (?: '(?P<single>(?:[^']|'')*)' | "(?P<double>(?:[^"]|"")*)"
                               | (?P<bare>[^\s,/!&$]+) )
    | (?P<end>/|[&$]end\b) | ![^\n]*""",
    re.VERBOSE | re.IGNORECASE,
)
_MOST_LINES = 2000
_LONGEST_LINE = 1 << 16
_MOST_VALUES = 10_000


class Namelist(dict[str, list[Any]]):
    """The values of each key, in upper case. Those that were left out of an array are None."""

    def one(self, key: str, kind: type, default: Any = None) -> Any:
        """Return a key's first value, or `default` if it has none."""
        return (self.many(key, kind) or [default])[0]

    def many(self, key: str, kind: type, size: int | None = None) -> list[Any]:
        """Return a key's values, or exactly its first `size`."""
        values = [value for value in self.get(key, [])[:size] if value is not None]
        try:
            if size not in (None, len(values)):
                raise ValueError
            return [
                v.strip() if kind is str else kind(float(v.lower().replace("d", "e")))
                for v in values
            ]
        except (ValueError, OverflowError):
            wanted = f"{size} numbers" if size and size > 1 else "a number"
            raise FauveError(f"{key} is {' '.join(values) or 'missing'}; give {wanted}") from None


def read_namelist(file: IO[bytes], name: str) -> Namelist:
    """Read the next `&name ... /`, and leave the file at the line after it."""
    lines: list[str] = []
    for _ in range(_MOST_LINES):
        if not (line := file.readline(_LONGEST_LINE).decode("utf-8-sig", "replace")):
            break
        if lines:
            lines.append(line)
        elif start := re.match(rf"\s*[&$]{name}\b", line, re.IGNORECASE):
            lines.append(line[start.end() :] + " ")
        may_end = lines and re.search(r"/|[&$]end", line, re.IGNORECASE)
        if may_end and (namelist := _parse("".join(lines))) is not None:
            return namelist
    cause = "has no closing /" if lines else "is missing"
    raise FauveError(f"the namelist &{name} {cause}; check that this is the right file, and whole")


def _parse(text: str) -> Namelist | None:
    """Return None if the text does not reach the namelist's end."""
    namelist, values, place = Namelist(), [], 0
    for token in _TOKEN.finditer(text):
        if token["end"]:
            return namelist
        if token["key"]:
            values = namelist.setdefault(token["key"].upper(), [])
            place = max(int(token["index"] or 1) - 1, 0)
        elif not token[0].startswith("!"):
            end = place + int(token["repeat"] or 1)
            if end > _MOST_VALUES:
                raise FauveError(f"a key claims over {_MOST_VALUES:,} values; mend the namelist")
            values.extend([None] * (end - len(values)))
            values[place:end], place = [_value(token)] * (end - place), end
    return None


def _value(token: re.Match[str]) -> str:
    if token["single"] is not None:
        return token["single"].replace("''", "'")
    return token["bare"] or token["double"].replace('""', '"')
