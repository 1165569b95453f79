"""VOTables, through astropy."""

import re
from collections.abc import Iterator
from typing import IO

from fauve.errors import FauveError
from fauve.formats.lazy import check_size
from fauve.formats.sheet import Sheet, sheet_from_table

_BLOCK = 1 << 22
_REMOTE = re.compile(rb"<(\w+:)?STREAM[^>]*\bhref\s*=")
_SIZE = re.compile(rb"""\b(?:nrows|arraysize)\s*=\s*["'](\d+)""")


def votable_sheets(file: IO[bytes]) -> Iterator[Sheet]:
    """Yield each table, with its parameters as metadata."""
    from astropy.io import votable

    _check(file)
    for table in votable.parse(file, verify="ignore").iter_tables():
        sheet = sheet_from_table(table.to_table(use_names_over_ids=True))
        sheet.meta = {param.name.lower(): param.value for param in table.params}
        yield sheet


def _check(file: IO[bytes]) -> None:
    """astropy would fetch any address, and take memory for any size, that a file names."""
    claimed, block = 0, b""
    while more := file.read(_BLOCK):
        block = block[-_BLOCK:] + more  # A tag may lie across two blocks.
        if _REMOTE.search(block):
            raise FauveError("this VOTable keeps its data elsewhere; save it with the data inside")
        claimed = max([claimed, *map(int, _SIZE.findall(block))])
    check_size("the VOTable", claimed, max(file.tell(), 1 << 16))
    file.seek(0)
