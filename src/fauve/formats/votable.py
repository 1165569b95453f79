"""VOTables, through astropy."""

from collections.abc import Iterator
from typing import IO

from fauve.formats.sheet import Sheet, sheet_from_table


def votable_sheets(file: IO[bytes]) -> Iterator[Sheet]:
    """Yield each table, with its parameters as metadata."""
    from fauve.catalog.votable import parsed_tables

    for table in parsed_tables(file):
        sheet = sheet_from_table(table.to_table(use_names_over_ids=True))
        sheet.meta = {param.name.lower(): param.value for param in table.params}
        yield sheet
