"""Decide which array of a sheet is the wavelength, which the flux, and so on."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from fauve.errors import FauveError
from fauve.formats.failures import Unclear
from fauve.formats.names import ERROR_WORDS, NOISE, noise_of, usual_roles, words
from fauve.formats.sheet import Sheet

AXES = ("wavelength", "loglam")
GROUPINGS = ("file", "each")
"""What may stand for the id: all the rows are one star's, or none go together."""

MOST_KINDS = 12
"""No pipeline stacks more kinds of array in one image, so more rows than this are spectra."""

_RIVALS = (tuple(NOISE), AXES, ("resolution", "fwhm"), ("mask", "good"))
_RIVALS_OF = {role: rivals for rivals in _RIVALS for role in rivals}
_NOT_WAVELENGTHS = {"pixel", "pix", "index", "time", "jd", "mjd", "bjd", "hjd", "phase"}
_WEIGHTS = {"weight", "weights", "wt"}
_UNLIKE_AN_ERROR = re.compile(r"sky|cont|model|fit|snr|s/n|tell|back|var|weight|flag|sq|\D2")
_SAMPLE = 20_000


def is_keyword(role: str, address: str) -> bool:
    return (address == "none" and role != "flux") or (role == "id" and address in GROUPINGS)


def assign_roles(
    sheet: Sheet, chosen: Mapping[str, str], known: Mapping[str, str]
) -> dict[str, str]:
    """Return each role's address: the user's choice, the layout's, or the one with its name.

    Only a bare table of two or three columns is read by place.
    """
    roles: dict[str, str] = {}

    def offer(offered: Mapping[str, str]) -> None:
        for role, address in offered.items():
            is_free = address not in roles.values() or address == "none"
            if is_free and roles.keys().isdisjoint(_RIVALS_OF.get(role, (role,))):
                roles[role] = address

    offer(chosen)
    if len(roles) < len(chosen):
        raise FauveError("two of the chosen columns are the same, or do the same job; drop one")
    names = tuple(sheet.columns)
    named = dict(usual_roles(names))
    if (image := sheet.aliases.get("image")) and not _is_image(sheet, named.get("flux")):
        named["flux"] = image
        named |= _labelled_parts(sheet)
    main = known.get("flux") or named.get("flux")
    # Another flux has other errors, although relative ones hold for any.
    is_main = chosen.get("flux", main) == main
    for usual in (known, named):
        offer({r: a for r, a in usual.items() if is_main or r not in ("error", "ivar", "variance")})
    by_place = "flux" not in roles or (
        roles.keys().isdisjoint(AXES) and not image and len(sheet.shape(roles["flux"])) == 1
    )
    is_first = roles.get("flux") == names[0] and roles.keys().isdisjoint(AXES)
    if by_place and is_first and "flux" not in chosen:
        del roles["flux"]  # These are the words of a comment, such as "# flux of Vega".
    if by_place:
        offer(_by_place(sheet, roles, any(role in chosen for role in ("flux", *NOISE))))
    if "flux" not in roles:
        raise Unclear("no flux was recognised")
    if roles.keys().isdisjoint(NOISE):
        is_main |= main is None and not _siblings(roles["flux"], names)
        offer(_noise(sheet, roles, is_main))
    return {role: address for role, address in roles.items() if address != "none"}


def _is_image(sheet: Sheet, name: str | None) -> bool:
    """Tell an image from a column of the table beside it, which has one value for each row."""
    return name is not None and sheet.shape(name) != sheet.shape("image")[:-1]


def _labelled_parts(sheet: Sheet) -> dict[str, str]:
    """Return the roles of an image's bands or rows, if the header's names for them tell."""
    labels = tuple(label for label, address in sheet.aliases.items() if ":" in address)
    if "flux" not in (roles := usual_roles(labels)):
        return {}
    return {
        r: sheet.aliases[n] for r, n in {**roles, **noise_of(roles["flux"], labels, True)}.items()
    }


def _by_place(sheet: Sheet, roles: Mapping[str, str], was_chosen: bool) -> dict[str, str]:
    """Take a narrow table, or one with a chosen column, to start with wavelength and flux."""
    names = list(sheet.columns)
    refusal = Unclear("no wavelength and flux were recognised")
    narrow = len(names) <= 3 and len({column.shape for column in sheet.columns.values()}) == 1
    if len(names) < 2 or not (narrow or was_chosen):
        raise refusal
    if roles.keys().isdisjoint(AXES):
        # With no header at all, a cell that is no number is more likely a slip than a label.
        first = sheet.numbers("1") if names[0] == "1" else sheet.columns[names[0]]
        if names[0] in (*_NOT_WAVELENGTHS, *roles.values()) or not is_monotonic(first):
            raise refusal
    if "flux" not in roles and _siblings(names[1], tuple(names)):
        raise Unclear("several columns could be the flux")
    return {"wavelength": names[0], "flux": names[1]}


def _siblings(name: str, names: tuple[str, ...]) -> list[str]:
    """Return the columns named like one, as "flux2" is like "flux1", but for their errors."""
    stem = re.match("[a-z]*", name)[0]  # type: ignore[index]
    alike = (other for other in names if stem and other != name and other.startswith(stem))
    return [other for other in alike if not noise_of(name, (other,), True)]


def _noise(sheet: Sheet, roles: Mapping[str, str], is_main: bool) -> Mapping[str, str]:
    """Find the noise by its name or, if the values bear it out, in the column after the flux."""
    flux, names = roles["flux"], list(sheet.columns)
    shape, free = sheet.shape(flux), [name for name in names if name not in roles.values()]
    alike = tuple(name for name in free if sheet.columns[name].shape == shape)
    shared = tuple(name for name in free if sheet.columns[name].shape in (shape[:1], shape[1:]))
    if found := noise_of(flux, alike, is_main) or noise_of(flux, shared, is_main):
        return found
    following = [*names, ""][names.index(flux) + 1] if flux in names else ""
    if len(shape) > 1 or "image" in sheet.aliases or following not in alike:
        return {}
    if following in _WEIGHTS:
        raise FauveError(
            f"the column {following} may be an inverse variance; if not, choose error=none, and "
            f"if so, give --column ivar={following}"
        )
    marked = not set(words(following)).isdisjoint(ERROR_WORDS)
    third = len(names) == 3 and usual_roles((flux,)).get("flux") is None
    if (marked or (third and "flux" not in following)) and not _UNLIKE_AN_ERROR.search(following):
        values = sheet.numbers(following) if following == "3" else sheet.columns[following]
        if could_be_error(sample(values), sample(sheet.numbers(flux))):
            return {"error": following}
    return {}


def sample(array: Any) -> Any:
    """Return the first pixels of an array's middle row, or nothing if it is not of numbers."""
    while array.ndim > 1:
        array = array[len(array) // 2 : len(array) // 2 + 1][0]
    values = array[:_SAMPLE]
    return values.astype(float, copy=False) if values.dtype.kind in "fiu" else np.empty(0)


def scatter(flux: Any) -> float:
    """Estimate the noise from second differences, which lines in coarse spectra inflate."""
    flux = flux[np.isfinite(flux) & (flux != 0)]
    return 0.6053 * _middle(abs(flux[2:] - 2 * flux[1:-1] + flux[:-2])) if len(flux) > 4 else np.nan


def _middle(values: Any) -> float:
    """Return about the median, from a few hundred of the values."""
    some = np.sort(values[:: len(values) // 300 + 1])
    return float(some[len(some) // 2])


def could_be_error(values: Any, flux: Any) -> bool:
    """Rule out values that go below zero, or that are wholly unlike the scatter of the flux."""
    known = values[np.isfinite(values) & (values != 0)]
    if not len(values) or np.count_nonzero(known < 0) > 0.3 * len(values):
        return False
    if not len(known) or np.isnan(noise := scatter(flux)):
        return True
    size = _middle(known)
    too_large = size > 5 * noise and size > 0.15 * _middle(abs(flux[np.isfinite(flux)]))
    return not (too_large or size < noise / 30)


def is_monotonic(column: Any) -> bool:
    """Tell whether values run one way, but for padding and steps back between orders."""
    values = sample(column)
    if np.count_nonzero(values[1:] > values[:-1]) == len(values) - 1 > 2:
        return True
    steps = np.diff(values[np.isfinite(values) & (values != 0)])
    most = max(np.count_nonzero(steps > 0), np.count_nonzero(steps < 0))
    return bool(most > max(0.9 * len(steps), 1))
