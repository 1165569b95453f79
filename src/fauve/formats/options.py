"""What a user can say about files of spectra, over what the files say themselves."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

from fauve.checks import check_count
from fauve.correlation import check_correlation
from fauve.errors import FauveError
from fauve.formats.names import ROLES
from fauve.formats.units import angstroms_per
from fauve.spectra.wavelengths import check_medium, in_angstrom


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """Settings for reading spectra. Each one that is given overrides the file.

    All values end up as numbers, text and tuples, so the object can be hashed, pickled, and
    recorded through `dataclasses.asdict`.

    Attributes:
        medium: "air" or "vacuum".
        resolution: the resolving power.
        fwhm: the width of the line-spread function in Angstrom, in place of `resolution`.
        unit: of the file's wavelengths, such as "nm".
        mask_bits: the bits of the file's mask that reject a pixel. 0 ignores the mask.
        correlation: of the noise at lags 1, 2, ... `[0]` makes it independent.
        barycentric: km/s to add to measured velocities. 0 leaves them as observed.
        columns: what plays which role, as in `{"flux": "flux_reduced", "ivar": 3}`. Each is a
            column's name or number, an extension ("hdu1"), a row or band ("hdu0:2"), a column of
            one extension ("hdu2.flux"), or "none". The id may also be "file" if all the rows
            are one star's, or "each" if none go together.
        carry: columns or header keys to copy into the catalogue.
        exposures: read each exposure in place of their sum, with its date as the column `mjd`.
    """

    medium: str | None = None
    resolution: float | None = None
    fwhm: float | None = None
    unit: str | None = None
    mask_bits: int | None = None
    correlation: Any = None
    barycentric: float | None = None
    columns: Any = ()
    carry: Any = ()
    exposures: bool = False

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Self:
        """Make the options from a user's keywords."""
        known = [field.name for field in fields(cls)]
        if unknown := options.keys() - set(known):
            raise FauveError(
                f"{min(unknown)!r} is not an option for reading; choose from {', '.join(known)}, "
                "and give the settings of a fit to a Fitter"
            )
        return cls(**options)

    def __post_init__(self) -> None:
        if self.resolution is not None and self.fwhm is not None:
            raise FauveError("both resolution and fwhm were given; give one of them")
        if self.mask_bits is not None:
            check_count("mask_bits", self.mask_bits, 0, 2**64 - 1)
        if self.barycentric is not None and not math.isfinite(self.barycentric):
            raise FauveError(f"barycentric is {self.barycentric}; give a velocity in km/s")
        if self.unit is not None and angstroms_per(str(self.unit)) is None:
            raise FauveError(f"unit is {self.unit!r}; give Angstrom, nm, micron, mm, cm or m")
        lags = None if self.correlation is None else check_correlation(self.correlation)
        self.__dict__.update(
            medium=check_medium(self.medium),
            resolution=_positive(self.resolution, "resolution"),
            fwhm=_positive(None if self.fwhm is None else in_angstrom(self.fwhm), "fwhm"),
            unit=None if self.unit is None else str(self.unit),
            correlation=None if lags is None else tuple(lags.tolist()),
            columns=_check_roles(dict(self.columns)),
            carry=(self.carry,) if isinstance(self.carry, str) else tuple(self.carry),
        )


def _positive(value: Any, name: str) -> float | None:
    if value is None:
        return None
    if getattr(value, "ndim", 0) or not 0 < value < math.inf:
        raise FauveError(f"{name} must be one positive number")
    return float(value)


def _check_roles(columns: Mapping[str, Any]) -> tuple[tuple[str, str], ...]:
    for role in columns:
        if role.lower() not in ROLES:
            raise FauveError(f"a column cannot be {role!r}; choose from {', '.join(ROLES)}")
    return tuple(sorted((role.lower(), str(name).lower()) for role, name in columns.items()))
