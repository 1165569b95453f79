"""Read one file of models, which may keep its wavelengths in another."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from fauve.errors import FauveError
from fauve.formats.building import atlases
from fauve.formats.containers import Part, open_parts
from fauve.formats.contents import Contents
from fauve.formats.failures import NoSpectrum, blaming
from fauve.formats.fits.observation import stated_medium
from fauve.formats.names import find_role
from fauve.formats.options import ReadOptions
from fauve.formats.recognition import find_spectra
from fauve.formats.sheet import Sheet

_PHOENIX_WAVELENGTHS = "WAVE_PHOENIX*"


class ModelReader:
    """Describes model files. `wavelengths` names the file that holds the axis of them all."""

    def __init__(self, options: ReadOptions, wavelengths: Path | None) -> None:
        self._options, self._wavelengths = options, wavelengths
        self._axis = lru_cache(1)(self._read_axis)
        self._phoenix_axis = lru_cache(1)(_find_phoenix_axis)

    def read(self, path: Path) -> Iterator[tuple[Contents, dict[str, float]]]:
        """Yield a file's models, each with any parameter that only its place in the file gives."""
        if (model := atlases.lyon_model(path)) is not None:
            yield model, {}
            return
        for name, part in open_parts(path):
            hdus = [] if isinstance(part, Sheet) else part
            atlases.refuse_intensities(hdus)
            if (gravities := atlases.cdbs_models(hdus)) is not None:
                yield from ((model, {"logg": logg}) for model, logg in gravities)
                continue
            phoenix = any("PHXTEFF" in hdu.header for hdu in hdus[:2])
            flux_alone = phoenix and hdus[0].shape and "CRVAL1" not in hdus[0].header
            if self._wavelengths or flux_alone:
                found = [self._on_axis(part, self._wavelengths or self._phoenix_axis(path.parent))]
            else:
                found = [contents for _, contents in find_spectra([(name, part)], self._options)]
            for model in found:
                yield replace(model, medium=model.medium or "vacuum") if phoenix else model, {}

    def _on_axis(self, part: Part, axis_file: Path) -> Contents:
        flux, (wavelength, unit) = _array(part, "flux", self._options), self._axis(axis_file)
        if isinstance(part, Sheet):
            return Contents(flux, wavelength=wavelength, unit=unit, look_up=part.meta.get)
        header = part[0].header
        medium = stated_medium(header)
        return Contents(flux, wavelength=wavelength, unit=unit, medium=medium, look_up=header.get)

    def _read_axis(self, path: Path) -> tuple[Any, str | None]:
        with blaming(path):
            for _, part in open_parts(path):
                unit = None if isinstance(part, Sheet) else part[0].header.first("UNIT", "BUNIT")
                return _array(part, "wavelength", self._options)[:].astype(np.float64), unit
            raise FauveError("the file holds no wavelengths; check that it is the right one")


def _array(part: Part, role: str, options: ReadOptions) -> Any:
    """Return the first image, the column for a role, or the only column."""
    if not isinstance(part, Sheet):
        if not (hdus := [hdu for hdu in part if hdu.shape or hdu.is_table]):
            raise NoSpectrum("this FITS file holds no data; fetch or write it again")
        if hdus[0].shape:
            return hdus[0].image
        part = hdus[0].sheet
    names = list(part.columns)
    name = dict(options.columns).get(role) or find_role(role, names)
    if name not in names and len(names) > 1:
        raise FauveError(f"which column is the {role} is not clear; name it (--column {role}=NAME)")
    return part.numbers(name if name in names else names[0])


def _find_phoenix_axis(folder: Path) -> Path:
    """The archive keeps it two folders above the models."""
    for place in (folder, *folder.absolute().parents[:2]):
        for path in sorted(place.glob(_PHOENIX_WAVELENGTHS)):
            return path
    raise FauveError("PHOENIX's file of wavelengths was not found; name it (--wavelengths)")
