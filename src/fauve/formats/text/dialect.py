"""Work out how a table of text is laid out: its delimiter, its header, and where its data start."""

import re
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, islice
from typing import NamedTuple

from fauve.errors import FauveError
from fauve.formats.failures import NoSpectrum
from fauve.formats.names import FILE_COLUMNS, find_role, split_unit
from fauve.formats.text.lists import MISSING
from fauve.formats.units import angstroms_per

ECSV = b"# %ECSV"
COMMENT = r"#(?!N/A|[A-Z/0]+[!?])"
"""What starts one. A spreadsheet's "#N/A" and "#DIV/0!" are cells."""

LONGEST_LINE = 32 << 20
MOST_BYTES = 2**31 - 1
"""In a table with one number a cell, which is held whole. Tables of arrays may be of any size."""

MEND_NUMBER = "mend it, with one decimal mark throughout and no separator of thousands"

# The last lines show what a row looks like, since titles and headers come first.
_SAMPLE = 5
_MOST_TITLE_LINES = 5000
_LONGEST_ROW = 1 << 20
# A header in a comment may have a rule, units and an empty comment under it.
_HEADER_REACH = 4

_LINE = re.compile(rb"[^\r\n]+")
_DIGITS = re.compile("[0-9]+")
_is_number = re.compile(
    r"[+-]?([0-9]++[.,]?|[.,][0-9])[0-9]*+([EeDd][+-]?[0-9]+)?|\[\.\.\.\]"
).fullmatch
_ARRAY = re.compile(r"[\[({]\s*(?:[-+.\d]|nan|null)[^][(){}, ]*[, ][^][(){}]*[])}]", re.IGNORECASE)
_LIST = "[...]"
_COMMENT = re.compile(rf"\s*{COMMENT}")
_WORDED = re.compile(r"[^\W_]")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_COMMENT_MARKS = "#!%;/*\\ \t"
_FACT = re.compile(
    r"(?:K )?([A-Za-z][\w/ -]{0,30}?)\s*(?:[:=,;\t]|\s\s|\s(?=['\d]))\s*('[^']*'|[^,;\t]*)"
)


class Dialect(NamedTuple):
    """How to read a table of text.

    Attributes:
        start: the place of the first row of data.
        delimiter: one character, or "" for runs of blanks.
        point: the decimal mark.
        names: of the columns in lower case. Those without one are called "1", "2", ...
        units: of the columns that state one.
        arrays: the columns whose cells hold lists of numbers.
        steady: the cells that are the same in the first row and the last, by their columns.
        meta: what lines above the table state, such as "# medium: air", and the first as "title".
    """

    start: int
    delimiter: str
    point: str
    names: list[str]
    units: dict[str, str]
    arrays: set[str]
    steady: dict[str, str]
    meta: dict[str, object]


def find_dialect(text: bytes) -> Dialect:
    """Inspect the two ends of some whole lines."""
    last = list(islice(filter(_holds_cells, _lines_from_end(text)), _SAMPLE))
    if not last:
        raise FauveError("the file is empty, or holds only comments; fetch or write it again")
    # Without their digits, the rows of a survey's files take only a few forms.
    form = _form_of(_DIGITS.sub("1", "\n".join(map(_without_lists, last))))
    delimiter = form.delimiter
    above, start, first = _find_first_row(text, delimiter, form.width, form.numeric)
    n_filled = len(first) if first[-1] else max(form.n_filled, _count_filled(first))
    names, units = _name_columns(tuple(above), delimiter, len(first), n_filled)
    meta = {"title": "".join(above[:1])} | _facts(above)
    if text.startswith(ECSV):
        units, meta = _ecsv_header(above)
    arrays = {name for i, name in enumerate(names) if i in form.lists or first[i] == _LIST}
    point = "." if form.has_point else _find_point(first, last, delimiter)
    ends = zip(names, first, [] if arrays else _split(last[0], delimiter), strict=False)
    steady = {name: cell for name, cell, again in ends if cell == again}
    return Dialect(start, delimiter, point, names, units, arrays, steady, meta)


class _Form(NamedTuple):
    """What some rows have in common. `numeric` and `lists` are places among their cells."""

    delimiter: str
    width: int
    n_filled: int
    numeric: list[int]
    lists: list[int]
    has_point: bool


@lru_cache(maxsize=64)
def _form_of(text: str) -> _Form:
    delimiter = _find_delimiter(lines := text.split("\n"))
    rows = [_split(line, delimiter) for line in lines]
    width = Counter(map(len, rows)).most_common(1)[0][0]
    rows = [row for row in rows if len(row) == width]
    return _Form(
        delimiter,
        width,
        max(map(_count_filled, rows)),
        [i for i in range(width) if any(_is_number(row[i]) for row in rows)],
        [i for i in range(width) if any(row[i] == _LIST for row in rows)],
        _has_point(chain.from_iterable(rows)),
    )


def _count_filled(cells: list[str]) -> int:
    return max((i for i, cell in enumerate(cells, 1) if cell), default=0)


def _without_lists(text: str) -> str:
    return _ARRAY.sub(_LIST, text) if "[" in text or "(" in text or "{" in text else text


def _decode(line: bytes) -> str:
    return line.removeprefix(BOM_UTF8).decode("utf-8", "replace")


def _lines_from_end(text: bytes) -> Iterator[str]:
    end, mark = len(text), b"\n" if b"\n" in text else b"\r"
    while end > 0:
        start = text.rfind(mark, 0, end)
        yield _decode(text[start + 1 : end]).strip("\r")
        end = start


def _holds_cells(line: str) -> bool:
    return bool(line.strip(' \t,;|"\x1a')) and not _COMMENT.match(line)


def _split(line: str, delimiter: str) -> list[str]:
    """Cut a line into cells, with `_LIST` in place of each list of numbers."""
    line = _without_lists(line)
    if len(line) > _LONGEST_ROW:
        raise FauveError("a line is over the limit of 1 MB outside its lists; check the file")
    if not (delimiter or '"' in line or "#" in line):
        return line.split()
    if not delimiter:
        cells = re.findall(r'"(?:[^"]|"")*"|\S+', re.split(r"\s#", line)[0])
    elif '"' in line:
        mark = re.escape(delimiter)
        cells = re.findall(rf'(?:^|{mark})( *"(?:[^"]|"")*" *|[^{mark}]*)', line)
    else:
        cells = line.split(delimiter)
    return [cell.strip().strip('"') for cell in cells]


def _find_delimiter(lines: list[str]) -> str:
    for delimiter in "\t;|,":
        rows = [_split(line, delimiter) for line in lines if delimiter in line]
        rows = [row for row in rows if len(row) > 1]
        if 2 * len(rows) < len(lines) or not rows:
            continue
        # A cell such as "0 0" shows that blanks part the columns, and this mark does not.
        parted = (cell.split() for cell in rows[0] if " " in cell)
        if delimiter in "\t," and any(all(map(_is_value, cell)) for cell in parted):
            widths = {len(_split(line, "")) for line in lines}
            if len(widths) == 1 and all(map(_is_value, _split(lines[0], "")[1:])):
                continue
        return delimiter
    return ""


def _is_value(cell: str) -> bool:
    return bool(_is_number(cell)) or cell.lower() in MISSING


def _find_first_row(
    text: bytes, delimiter: str, width: int, numeric: list[int]
) -> tuple[list[str], int, list[str]]:
    """Return the lines above the data, the place of the first row, and its cells.

    A row that is mostly numbers is data. So are the rows between it and a header, which may have
    names or gaps where later rows have numbers.
    """
    above: list[str] = []
    headed, keyed, first = False, False, None
    for found in islice(_LINE.finditer(text), _MOST_TITLE_LINES):
        line = _decode(found[0])
        is_row = _holds_cells(line)
        cells = _split(line if is_row else line.lstrip("# "), delimiter)
        judged = [cells[i] for i in numeric if i < len(cells)] if numeric else cells
        numbers = len(list(filter(_is_number, judged)))
        words = len(judged) - numbers
        words -= words and sum(not cell or cell.lower() in MISSING for cell in judged)
        start = found.start() + (len(BOM_UTF8) if found[0].startswith(BOM_UTF8) else 0)
        here = (len(above), start, cells + [""] * (width - len(cells)))
        full = len(cells) > width // 2 and (headed or sum(map(bool, cells)) >= min(width, 2))
        # Libre-ESpRIT counts its rows, and its columns after the first, in a line of their own.
        is_row &= width < 3 or cells[1:] != [str(width - 1)]
        if is_row and full and (numbers > words if numeric else headed):
            n_above, start, cells = first or here
            return above[:n_above], start, cells
        heading = not numbers and (words >= min(len(judged), 2) or _are_units(cells))
        # Below a header that names the ids, a row of words is more likely data with a slip in it.
        has_key = is_row and bool(find_role("id", cells) or set(cells) & set(FILE_COLUMNS))
        heading &= has_key or not keyed or _are_units(cells)
        if heading and (is_row or not headed):
            keyed |= has_key and len(cells) >= width and not any(cells[width:])
            headed, first = headed or (len(cells) >= width and words > 0 and full), None
        elif is_row and headed and (keyed or len(cells) >= width) and _WORDED.search(line):
            first = first or here
        above.append(line)
    raise NoSpectrum("the file holds no rows of data; check that it is the right one, and whole")


def _find_header(above: Sequence[str], delimiter: str, width: int) -> tuple[list[str], list[str]]:
    """Return the cells of the line that names the columns, and of one with units under it."""
    lines = [line for line in above if _WORDED.search(line)]
    plain = [line for line in lines if _holds_cells(line)]
    labels: list[str] = []
    for line in (*plain[::-1][:2], *lines[::-1][:_HEADER_REACH]):
        cells = _split_header(line.lstrip(_COMMENT_MARKS.replace(delimiter, "")), delimiter, width)
        if not labels and _are_units(cells):
            labels = cells
        elif cells != labels and len(cells) == width and (width < 3 or sum(map(bool, cells)) > 1):
            return cells, labels
    return [], labels


@lru_cache(maxsize=16)
def _split_header(line: str, delimiter: str, width: int) -> list[str]:
    line = line.replace("#", " ")
    ways = (
        _split(line, delimiter),
        re.findall(r"\S+(?:\s+[(\[][^][()]*[)\]])?", line),
        re.split(r"\s*\|\s*|\s\s+|\t|,", line.strip(" \t|")),
    )
    for cells in ways:
        if len(cells) >= width and not any(cells[width:]):
            return [cell.strip() for cell in cells[:width]]
    # Spreadsheets may end each row of data, but not the header, with a delimiter.
    return [*ways[0], ""] if delimiter and len(ways[0]) == width - 1 > 1 else ways[0]


def _are_units(cells: list[str]) -> bool:
    """Look for a unit of wavelength or, in tables of labels, of temperature."""
    filled = [cell for cell in cells if cell]
    bare = (cell.strip("()[]") for cell in filled)
    known = any(angstroms_per(cell) for cell in bare if len(cell) > 1 or cell in ("A", "Å"))
    return bool(filled) and (known or filled[0] == "K" or all(cell[0] in "([" for cell in filled))


@lru_cache(maxsize=16)
def _name_columns(
    above: tuple[str, ...], delimiter: str, width: int, n_filled: int
) -> tuple[list[str], dict[str, str]]:
    """Return names and units, up to the last column that has a heading or a value."""
    headings, labels = _find_header(above, delimiter, width)
    units: dict[str, str] = {}
    for i in range(max(n_filled, _count_filled(headings))):
        name, unit = split_unit(headings[i]) if i < len(headings) else ("", "")
        name = name or str(i + 1)
        while name in units:
            name += f"_{i + 1}"
        units[name] = unit or (labels[i].strip("()[]") if i < len(labels) else "")
    return list(units), {name: unit for name, unit in units.items() if unit}


def _has_point(cells: Iterable[str]) -> bool:
    return any("." in cell and _is_number(cell) for cell in cells)


def _find_point(first: list[str], last: list[str], delimiter: str) -> str:
    """Return "," only where commas cannot be grouping thousands."""
    if _has_point(cells := [*first, *(cell for line in last for cell in _split(line, delimiter))]):
        return "."
    commas = [cell for cell in cells if "," in cell and _is_number(cell)]
    return "," if delimiter == ";" or not all(map(_THOUSANDS.fullmatch, commas)) else "."


def _facts(above: list[str]) -> dict[str, object]:
    """Collect lines such as "# teff = 10000 K", "medium: air" and "#K OBJECT  'HD 1'"."""
    return dict(filter(None, map(_fact, reversed(above))))


# The files of a library repeat most of their lines.
@lru_cache(maxsize=256)
def _fact(line: str) -> tuple[str, str] | None:
    if (found := _FACT.match(line.lstrip(_COMMENT_MARKS + '"'))) and found[2]:
        return "_".join(found[1].lower().split()), found[2].strip("'\" ")
    return None


def _ecsv_header(above: list[str]) -> tuple[dict[str, str], dict[str, object]]:
    """Return the units and the metadata of an ECSV header."""
    import yaml

    # The base loader builds only text, lists and mappings, whatever tags the file carries.
    loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
    lines = (line[2:] for line in above[1:] if line.startswith("# "))
    try:
        header = yaml.load("\n".join(lines), loader)
        units = {c["name"].lower(): c["unit"] for c in header["datatype"] if "unit" in c}
    except (yaml.YAMLError, LookupError, TypeError):
        raise FauveError("the ECSV header is damaged; fetch or write the file again") from None
    meta = header.get("meta") or {}
    entries = meta if isinstance(meta, list) else [meta]
    return units, {key.lower(): value for entry in entries for key, value in entry.items()}
