"""Turn whatever goes wrong while reading into one line that names the file."""

import lzma
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from typing import Any

from isal import isal_zlib

from fauve.errors import FauveError, FileError

# What libraries raise on meeting bytes that are not what the file's start promised.
_DAMAGE = (ArithmeticError, EOFError, LookupError, OSError, RuntimeError, TypeError, ValueError)
_BAD_PACKING: tuple[Any, ...] = (
    lzma.LZMAError,
    struct.error,
    zipfile.BadZipFile,
    zlib.error,
    isal_zlib.error,
)


class NoSpectrum(FauveError):
    """A sound table or image that is not a spectrum. Its neighbours in the file may still be."""


class Unclear(NoSpectrum):
    """Arrays whose roles are not known. What the file holds, and a remedy, are yet to be added."""


@contextmanager
def blaming(path: str | PathLike[str]) -> Iterator[None]:
    """Report any failure inside as a `FileError` for `path`."""
    try:
        yield
    except FileError:
        raise
    except FauveError as error:
        raise FileError(path, str(error)) from None
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise FileError(error.filename or path, f"{error.strerror}; check the path") from None
    except (*_DAMAGE, *_BAD_PACKING) as error:
        cause = f"the file is damaged or cut short ({str(error)[:200]}); fetch or write it again"
        raise FileError(path, cause) from error
