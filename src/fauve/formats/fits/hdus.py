"""The header and data units of a FITS file.

astropy takes several milliseconds to open a small file, and a quarter of a second to import, so
plain images and binary tables are read here. It still reads the rarer kinds.
"""

import math
import os
import re
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import IO, Any, NamedTuple

import numpy as np

from fauve.errors import FauveError
from fauve.formats.fits.header import CARD, Header
from fauve.formats.lazy import Lazy, check_size, derived, stored
from fauve.formats.sheet import Sheet, sheet_from_table, with_gaps

BLOCK = 2880

_MOST_HEADER_BLOCKS = 10_000
_BARE_KEYS = 10
# Bytes of a table at a time, so that one narrow column does not cost the memory of them all.
_MOST_READ = 1 << 26
_END = b"END".ljust(CARD)
_PIXELS = {8: "u1", 16: ">i2", 32: ">i4", 64: ">i8", -32: ">f4", -64: ">f8"}
_FORM = re.compile(r"(\d*)([LBIJKEDA])\d*")

COLUMN_TYPES = {"L": "S1", "B": "u1", "I": ">i2", "J": ">i4", "K": ">i8", "E": ">f4", "D": ">f8"}


class _Column(NamedTuple):
    name: str
    logical: bool
    null: int | None
    scale: float
    zero: float


@dataclass(eq=False)
class Hdu:
    """One header, and the image or table that follows it, in the file named `source`.

    Attributes:
        shape: of the image, with the fastest axis last. It is empty if there is no image.
        name: EXTNAME in upper case, unless it is one that libraries give to any image.
    """

    file: IO[bytes]
    source: str
    number: int
    header: Header
    offset: int
    shape: tuple[int, ...]

    def __post_init__(self) -> None:
        name, is_packed = self.header.text("EXTNAME"), self.header.get("ZIMAGE")
        self.name = "" if name in ("PRIMARY", "COMPRESSED_IMAGE") else name
        self.is_table = "TFIELDS" in self.header and not is_packed
        shape = _axes(self.header, "ZNAXIS") if is_packed else self.shape
        self.shape = shape if all(shape) and not self.is_table else ()

    @cached_property
    def image(self) -> Any:
        """The image, still unread."""
        if not self.shape:
            raise FauveError(f"HDU {self.number} holds no image; fetch the file again")
        if self.header.get("ZIMAGE"):
            section = self._in_astropy().section
            return Lazy(self.shape, lambda start, stop: section[start:stop])
        raw = stored(self.file, self.offset, _PIXELS[bits := self.header["BITPIX"]], self.shape)
        blank = self.header.get("BLANK") if bits > 0 else None
        return _scaled(raw, blank, self.header.get("BSCALE", 1), self.header.get("BZERO", 0))

    @cached_property
    def sheet(self) -> Sheet:
        """The table, still unread, with the header as its metadata."""
        header = self.header
        row, columns, units = _table_form(header.cards)
        if row is not None:
            return Sheet(self._columns(row, columns), units, header)
        from astropy.table import Table

        return Sheet(sheet_from_table(Table(self._in_astropy().data)).columns, units, header)

    def _columns(self, row: np.dtype[np.void], columns: list[_Column]) -> dict[str, Lazy]:
        n_rows = self.header["NAXIS2"]
        # All columns of the same rows come from one read.
        rows = lru_cache(1)(stored(self.file, self.offset, row, (n_rows,)).read)

        def read(field: str, logical: bool, start: int, stop: int) -> Any:
            if stop - start <= (most := _MOST_READ // row.itemsize + 1):
                values = rows(start, stop)[field]
            else:
                firsts = range(start, stop, most)
                values = np.concatenate(
                    [rows(i, min(i + most, stop))[field].copy() for i in firsts]
                )
            return values == b"T" if logical else values

        arrays = {}
        for field, (name, logical, null, scale, zero) in zip(row.names or (), columns, strict=True):
            raw = Lazy((n_rows, *row[field].shape), partial(read, field, logical))
            arrays[name] = _scaled(raw, null, scale, zero)
        return arrays

    def _in_astropy(self) -> Any:
        from astropy.io import fits

        self.file.seek(0)
        # Kept, since astropy closes the file when its list of HDUs goes.
        self._opened = fits.open(self.file, memmap=False)
        return self._opened[self.number]


def read_hdus(file: IO[bytes], source: str) -> list[Hdu]:
    """Read every header, and check that the file holds the data that they claim."""
    end, place = file.seek(0, os.SEEK_END), 0
    hdus: list[Hdu] = []
    while place < end:
        file.seek(place)
        if hdus and not b"XTENSION".startswith(file.read(8)):
            break  # The standard allows other records after the last HDU.
        header, place = _read_header(file, place)
        shape = _axes(header, "NAXIS")
        values = (math.prod(shape) if shape else 0) + header.get("PCOUNT", 0)
        size = abs(header["BITPIX"]) // 8 * values if min(shape, default=0) >= 0 else -1
        check_size(f"the header of HDU {len(hdus)}", size, end - place)
        hdus.append(Hdu(file, source, len(hdus), header, place, shape))
        place += -(-size // BLOCK) * BLOCK
    # Compression moves a primary image into the first extension.
    was_moved = len(hdus) > 1 and "ZSIMPLE" in hdus[1].header and len(hdus[0].header) < _BARE_KEYS
    return hdus[1:] if was_moved else hdus


def _read_header(file: IO[bytes], place: int) -> tuple[Header, int]:
    file.seek(place)
    blocks: list[bytes] = []
    while len(block := file.read(BLOCK)) == BLOCK and len(blocks) < _MOST_HEADER_BLOCKS:
        if (end := block.rfind(_END)) >= 0 and not end % CARD:
            cards = b"".join([*blocks, block[:end]])
            return Header(cards), place + BLOCK * (len(blocks) + 1)
        blocks.append(block)
    raise EOFError("a FITS header has no end")


def _axes(header: Header, key: str) -> tuple[int, ...]:
    return tuple([int(header[f"{key}{i}"]) for i in range(header[key], 0, -1)])


# A survey's files have the same few tables.
@lru_cache(maxsize=64)
def _table_form(cards: bytes) -> tuple[np.dtype[np.void] | None, list[_Column], dict[str, str]]:
    """Return a row's type, which is None if the table is not plain, its columns and their units."""
    header = Header(cards)
    fields, columns, units = [], [], {}
    for i in range(1, header["TFIELDS"] + 1):
        name = header.text(f"TTYPE{i}").lower() or str(i)
        if unit := header.get(f"TUNIT{i}"):
            units[name] = str(unit)
        if form := _FORM.fullmatch(header.text(f"TFORM{i}")):
            fields.append(("", *_field(int(form[1] or 1), form[2], header.text(f"TDIM{i}"))))
            scaling = header.get(f"TSCAL{i}", 1), header.get(f"TZERO{i}", 0)
            columns.append(_Column(name, form[2] == "L", header.get(f"TNULL{i}"), *scaling))
    if header.text("XTENSION") != "BINTABLE" or len(columns) < header["TFIELDS"]:
        return None, [], units
    if (row := np.dtype(fields)).itemsize != header["NAXIS1"]:
        raise ValueError("a table's columns do not add up to its width")
    return row, columns, units


def _field(repeat: int, code: str, dimensions: str) -> tuple[str, tuple[int, ...]]:
    if code == "A":
        return f"S{repeat}", ()
    shape = tuple(int(n) for n in dimensions.strip("()").split(",")[::-1] if n and int(n) != 1)
    return COLUMN_TYPES[code], shape if math.prod(shape) == repeat else (repeat,)


def _scaled(raw: Lazy, null: int | None, scale: float, zero: float) -> Lazy:
    if null is not None:
        raw = derived(raw, lambda values: with_gaps(values, values == null))

    def apply(values: Any) -> Any:
        # FITS stores unsigned integers as signed ones with an offset.
        if scale == 1 and values.dtype.kind == "i" and zero == 2 ** (8 * values.itemsize - 1):
            unsigned = values.astype(f"u{values.itemsize}")
            return unsigned ^ unsigned.dtype.type(zero)
        return values * np.float64(scale) + zero

    return raw if (scale, zero) == (1, 0) else derived(raw, apply)
