"""NumPy's `.npz` archives, read a few rows at a time and never unpickled."""

import math
import struct
from typing import IO, Any
from zipfile import ZIP_STORED, ZipFile, ZipInfo

from numpy.lib import format as npy

from fauve.errors import FauveError
from fauve.formats.lazy import check_size, stored
from fauve.formats.sheet import Sheet, sheet_from_arrays

# Deflate cannot shrink anything by more than this.
_BEST_RATIO = 1032
_LOCAL_HEADER = struct.Struct("<26xHH")


def is_npz(archive: ZipFile) -> bool:
    names = archive.namelist()
    return bool(names) and all(name.endswith(".npy") for name in names)


def npz_sheet(archive: ZipFile, file: IO[bytes]) -> Sheet:
    """Return the arrays of `archive`, which was opened on `file`."""
    size = file.seek(0, 2)
    members = {info.filename[:-4]: _array(archive, file, info, size) for info in archive.filelist}
    return sheet_from_arrays(members)


def _array(archive: ZipFile, file: IO[bytes], info: ZipInfo, size: int) -> Any:
    member = archive.open(info)
    first_version = npy.read_magic(member) == (1, 0)
    read_header = npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0
    shape, by_columns, dtype = read_header(member)
    if dtype.hasobject:
        raise FauveError(
            f"{info.filename[:-4]} holds Python objects, which are unsafe to load; save it as "
            "numbers or text, with np.asarray(values, dtype=str)"
        )
    offset, packed = member.tell(), info.compress_type != ZIP_STORED
    held = min(info.file_size - offset, size * (_BEST_RATIO if packed else 1))
    check_size(f"the array {info.filename[:-4]}", math.prod(shape) * dtype.itemsize, held)
    if by_columns or not shape:
        return stored(member, offset, dtype, (1, *shape[::-1]))[:][0, ...].T
    if packed:
        return stored(member, offset, dtype, shape)
    # zipfile seeks by reading all that lies between, so rows are taken from the file itself.
    file.seek(info.header_offset)
    skipped = _LOCAL_HEADER.size + sum(_LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size)))
    return stored(file, info.header_offset + skipped + offset, dtype, shape)
