"""Users' tables of labels, priors and parameters."""

from fauve.formats.tables.columns import Columns, read_table
from fauve.formats.tables.matching import RowIndex, match_rows

__all__ = ["Columns", "RowIndex", "match_rows", "read_table"]
