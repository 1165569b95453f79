"""Say what would be read from a file, and from where."""

from itertools import islice
from pathlib import Path

import numpy as np

from fauve.formats.containers import open_parts
from fauve.formats.contents import Contents
from fauve.formats.failures import blaming
from fauve.formats.fits.sheets import FitsSheet
from fauve.formats.names import NOISE
from fauve.formats.options import ReadOptions
from fauve.formats.reading import iter_spectra
from fauve.formats.recognition import find_spectra
from fauve.formats.sources import Source
from fauve.spectra import Spectra
from fauve.spectra.wavelengths import FWHM_PER_SIGMA
from fauve.wording import first_few

_SAMPLE = 100
_FRAMES = {
    None: "not stated; velocities are left as measured",
    "SOURCE": "at rest, so rv is only a residual",
    "DOPCOR": "shifted by IRAF's dopcor; not corrected again",
    "BARYCENT": "barycentric",
    "HELIOCEN": "heliocentric",
    "TOPOCENT": "the telescope's",
    "GEOCENTR": "geocentric",
}


def inspect_file(path: Source, options: ReadOptions) -> dict[str, str]:
    """Return facts under their labels. Figures are those of the file's first spectra."""
    with blaming(path):
        n_spectra, read = 0, set()
        for _, part in find_spectra(open_parts(Path(path)), options):
            if not n_spectra:
                contents = part
            n_spectra += len(part)
            read |= {number for arm in part.parts or [part] for number in _extensions(arm)}
    chunks = list(islice(iter_spectra(path, options, chunk_size=_SAMPLE), 3))
    spectra = chunks[0]
    ids = [name for chunk in chunks for name in chunk.ids[:4].tolist()]
    made_up = " (from the file's name or the row's place)" * (contents.ids is None)
    return {
        "layout": contents.layout,
        "spectra": f"{n_spectra:,}",
        "id": first_few(ids, 3) + (made_up or _source(contents, "id")),
        "arms": f"{len(spectra.arms)}, with {spectra.n_pixels:,} pixels",
        "range": _range(spectra) + _source(contents, "wavelength", "loglam"),
        "flux": _addresses(contents, "flux"),
        "errors": _errors(spectra) + _source(contents, *NOISE),
        "mask": _mask(spectra) + _source(contents, "mask", "good"),
        "medium": spectra.medium or "not stated; give --medium",
        "frame": _frame(contents, spectra),
        "resolution": _resolution(spectra) + _source(contents, "resolution", "fwhm"),
        "passed over": first_few(_passed_over(contents, read), 12) or "nothing",
    }


def _extensions(contents: Contents) -> list[int]:
    sheet = contents.sheet
    if not isinstance(sheet, FitsSheet):
        return []
    names = [*contents.origin.values(), *contents.passed_over()]
    hdus = [sheet.images.get(name.partition(":")[0], sheet.hdu) for name in names]
    if id_column := contents.origin.get("id"):
        hdus += [hdu for hdu in sheet.hdus if hdu.is_table and id_column in hdu.sheet.columns][:1]
    return list(map(sheet.hdus.index, hdus))


def _source(contents: Contents, *roles: str) -> str:
    role = next((role for role in roles if role in contents.origin), None)
    if role is None:
        return ""
    return f" (from {_addresses(contents, role)}{f', as {role}' * (role != roles[0])})"


def _addresses(contents: Contents, role: str) -> str:
    arms = contents.parts or [contents]
    return first_few(list(dict.fromkeys(arm.origin.get(role, "none") for arm in arms)), 4)


def _range(spectra: Spectra) -> str:
    if spectra.wavelength is None or np.isnan(spectra.wavelength).all():
        return "no wavelengths; the pixels are taken to be the grid's"
    return f"{np.nanmin(spectra.wavelength):.1f} to {np.nanmax(spectra.wavelength):.1f} Angstrom"


def _errors(spectra: Spectra) -> str:
    if spectra.error is None:
        return "none; the noise will be estimated from the fit"
    with np.errstate(divide="ignore", invalid="ignore"):
        ratio = spectra.flux / np.where(np.isfinite(spectra.error), spectra.error, np.nan)
    known = ratio[np.isfinite(ratio)]
    return f"median S/N {np.median(known):,.1f}" if known.size else "none that can be used"


def _mask(spectra: Spectra) -> str:
    return "none" if spectra.mask is None else f"rejects {spectra.mask.mean():.1%} of the pixels"


def _frame(contents: Contents, spectra: Spectra) -> str:
    frame = _FRAMES.get(contents.frame, str(contents.frame))
    if spectra.barycentric is None:
        return frame
    return f"{frame.partition(';')[0]}; {spectra.barycentric[0, 0]:+.3f} km/s will be added to rv"


def _resolution(spectra: Spectra) -> str:
    if spectra.stated_width is None or spectra.wavelength is None:
        return "not stated; give --resolution or --fwhm"
    return f"R = {np.nanmedian(1 / FWHM_PER_SIGMA / spectra.line_width()):,.0f}"


def _passed_over(contents: Contents, read: set[int]) -> list[str]:
    """Return the arrays that have no role, and then the extensions that were not read."""
    sheet = contents.sheet
    others = enumerate(sheet.hdus if isinstance(sheet, FitsSheet) else ())
    return contents.passed_over() + [
        f"hdu{i}" + f" ({hdu.name})" * bool(hdu.name)
        for i, hdu in others
        if i not in read and (hdu.shape or hdu.is_table)
    ]
