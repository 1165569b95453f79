"""Errors that a pipeline keeps in a file of their own, beside that of the flux."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fauve.errors import FileError
from fauve.formats.containers import open_parts
from fauve.formats.failures import blaming
from fauve.formats.fits.hdus import Hdu
from fauve.formats.roles import could_be_error, sample

# What marks the flux in a file's name, what then marks its noise, and the role of that.
_MARKS = {
    "Flux-": ("Err-", "error"),  # MAKEE
    "_f": ("_e", "error"),  # KODIAQ
    "_F": ("_E", "error"),  # XIDL
    ".spec": (".variance", "variance"),  # IGRINS
}
_FLUX_NAME = re.compile(r"(?:(?<![^/\\])Flux-(?=[^/\\]*$)|(?:_[fF]|\.spec)(?=\.fits(?:\.gz)?$))")
_SHARED_KEYS = ("OBJECT", "CRVAL1", "WV_0_01")


class Companion(NamedTuple):
    path: Path
    role: str
    values: Any


def companion(path: str, flux: Hdu) -> Companion | None:
    """Return the noise of an image, if a file has the name for it and its content agrees."""
    if not (found := _FLUX_NAME.search(path)):
        return None
    mark, role = _MARKS[found[0]]
    if not (other := Path(path[: found.start()] + mark + path[found.end() :])).is_file():
        return None
    with blaming(other):
        for _, part in open_parts(other):
            if isinstance(part, list) and _is_noise(part[0], role, flux):
                return Companion(other, role, part[0].image[:])
    return None


def _is_noise(noise: Hdu, role: str, flux: Hdu) -> bool:
    """Tell it from another star, such as the fifth of "star_a" to "star_f"."""
    stated = [(noise.header.get(key), flux.header.get(key)) for key in _SHARED_KEYS]
    if noise.shape != flux.shape or any(own not in (None, other) for own, other in stated):
        return False
    values = sample(noise.image)
    return could_be_error(
        np.sqrt(abs(values)) if role == "variance" else values, sample(flux.image)
    )


def without_companions(files: list[Path]) -> list[Path]:
    """Leave out the files that will be read as the errors of others."""
    taken = set()
    for name in filter(_FLUX_NAME.search, map(str, files)):
        with suppress(FileError), blaming(name):  # Reading it will say what is wrong.
            for _, part in open_parts(name):
                if isinstance(part, list) and part[0].shape and (found := companion(name, part[0])):
                    taken.add(found.path)
    return [file for file in files if file not in taken] if taken else files
