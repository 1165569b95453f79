"""The settings that shape a spectrum's model, and the parameters that they add to the labels."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from numbers import Integral
from typing import Any, Literal, Self

import numpy as np

from fauve.errors import FauveError
from fauve.grid import Grid
from fauve.likelihood.parameters import Parameter
from fauve.models.spectrum.terms.term import Term
from fauve.spectra.sky import TELLURIC_BANDS
from fauve.spectra.wavelengths import SPEED_OF_LIGHT, in_angstrom

VELOCITIES = (-600.0, 600.0)
"""km/s that are searched by default."""

BROADENINGS = tuple(
    Parameter(name, "km / s", (0.0, 500.0), transform="square") for name in ("vsini", "broadening")
)
"""Rotation, and the sigma of a Gaussian."""

SCALE = Parameter("scale")

LIGHT_RATIO = Parameter("light_ratio", bounds=(0.0, 20.0))
"""The second star's continuum over the first's."""

OWN_LABELS = ("teff", "logg")
"""Those in which the two stars of a binary differ. A grid that has them is one of stars."""

MOST_DEGREE = 50
_HIGHEST_REDSHIFT = 10


@dataclass(frozen=True, kw_only=True, eq=False)
class ModelSettings:
    """Those of a `Fitter`'s settings that the model needs. `Fitter` describes them."""

    continuum: int | Literal["auto", "spline", "scale"] | None = "auto"
    rv: bool | tuple[float, float] = True
    rv_per_arm: bool = False
    vsini: bool | Literal["auto"] = "auto"
    broadening: bool = False
    emission: bool = True
    binary: bool = False
    robust: bool = True
    exclude: str | Sequence[str | tuple[float, float]] | None = ()
    terms: Sequence[Term] = ()

    def __post_init__(self) -> None:
        given = self.continuum
        is_degree = isinstance(given, Integral) and not isinstance(given, bool)
        choices = range(MOST_DEGREE + 1) if is_degree else ("auto", "spline", "scale", None)
        if not (isinstance(given, Hashable) and given in choices):
            raise FauveError(
                f"continuum is {given!r}; give a degree from 0 to {MOST_DEGREE}, "
                "'auto', 'spline', 'scale' or None"
            )
        if isinstance(self.vsini, str) and self.vsini != "auto":
            raise FauveError(f"vsini is {self.vsini!r}; give True, False or 'auto'")
        if self.velocities is None and self.rv_per_arm:
            raise FauveError("rv_per_arm needs a velocity to be fitted; set rv=True")
        if self.binary and (self.velocities is None or self.rv_per_arm):
            raise FauveError(
                "binary needs one velocity for each star; set rv=True, and no rv_per_arm"
            )
        if not (isinstance(self.terms, Sequence) and all(isinstance(t, Term) for t in self.terms)):
            raise FauveError(f"terms is {self.terms!r}; give a list of instances of fauve.Term")
        if not all(isinstance(term, Hashable) for term in self.terms):
            raise FauveError("a Term must be hashable; use @dataclass(frozen=True)")

    def suited_to(self, grid: Grid) -> Self:
        """Check these against a grid. One of plain vectors has no velocity or default continuum."""
        if self.binary and not set(OWN_LABELS) <= set(grid.names):
            raise FauveError("binary needs a grid with teff and logg; name its parameters so")
        if grid.wavelength is None:
            if replace(self, rv=False, rv_per_arm=False).broadenings or self.excluded:
                raise FauveError(
                    "the grid has no wavelengths; leave out vsini, broadening and exclude"
                )
            return replace(
                self, rv=False, continuum=None if self.continuum == "auto" else self.continuum
            )
        first, last = grid.wavelength[[0, -1]]
        typed = [(low, high) for low, high, medium in self.excluded if medium is None]
        meet = [any(a * k < last and b * k > first for a, b in typed) for k in (1, 10, 1e4)]
        if any(meet) and not meet[0]:
            raise FauveError(
                f"exclude misses the grid's {first:.0f} to {last:.0f}; give it in Angstrom"
            )
        return self

    @cached_property
    def velocities(self) -> tuple[float, float] | None:
        """The lowest and the highest km/s, or None to stay at rest."""
        rv: Any = self.rv  # It may be a Quantity.
        if rv is None or isinstance(rv, bool | np.bool_):
            return VELOCITIES if rv else None
        try:
            low, high = map(float, rv.to_value("km/s") if hasattr(rv, "to_value") else rv)
        except (TypeError, ValueError):
            raise FauveError(
                f"rv is {rv!r}; give True, False, or the (lowest, highest) km/s"
            ) from None
        if not -SPEED_OF_LIGHT / 2 < low < high <= _HIGHEST_REDSHIFT * SPEED_OF_LIGHT:
            raise FauveError(
                f"rv is {rv!r}; give the lowest km/s first, and stay between redshifts -0.5 and "
                f"{_HIGHEST_REDSHIFT}"
            )
        return low, high

    @cached_property
    def excluded(self) -> list[tuple[float, float, str | None]]:
        """Ranges of observed wavelength, each with its medium, or None for that of the data."""
        ranges: list[tuple[float, float, str | None]] = []
        given = [self.exclude] if isinstance(self.exclude, str) else self.exclude
        for item in () if given is None else given:
            if isinstance(item, str) and item.lower() == "telluric":
                ranges += [(low, high, "air") for low, high in TELLURIC_BANDS]
                continue
            try:
                low, high = sorted(
                    map(float, map(in_angstrom, () if isinstance(item, str) else item))
                )
            except (TypeError, ValueError):
                raise FauveError(
                    f"exclude holds {item!r}; give a list of (low, high) in Angstrom, or 'telluric'"
                ) from None
            ranges.append((low, high, None))
        return ranges

    @property
    def broadenings(self) -> tuple[Parameter, ...]:
        rotation = self.doubts_width if self.vsini == "auto" else self.vsini
        return tuple(compress(BROADENINGS, (rotation, self.broadening)))

    @property
    def doubts_width(self) -> bool:
        """Whether `vsini` also stands for any error in the stated resolution, as by default."""
        return self.vsini == "auto" and bool(self.velocities) and not self.broadening

    def velocity(self, arm: int) -> tuple[Parameter, ...]:
        """Return the velocity of an arm, if one is fitted."""
        name = f"rv_{arm + 1}" if self.rv_per_arm else "rv"
        return (Parameter(name, "km / s", self.velocities),) if self.velocities else ()

    def companion(self, labels: Sequence[Parameter]) -> list[Parameter]:
        """Return the parameters that a second star adds, if there is one."""
        own = [*(label for label in labels if label.name in OWN_LABELS), *self.velocity(0)]
        return [*(replace(p, name=f"{p.name}_b") for p in own), LIGHT_RATIO] if self.binary else []

    def reported(self, labels: Sequence[Parameter], n_arms: int) -> list[Parameter]:
        """Return the parameters that a result has columns for, in their order."""
        velocities = dict.fromkeys(v for arm in range(n_arms) for v in self.velocity(arm))
        scale = [SCALE] * (self.continuum == "scale")
        added = [parameter for term in self.terms for parameter in term.parameters]
        reported = [
            *labels,
            *velocities,
            *self.broadenings,
            *scale,
            *added,
            *self.companion(labels),
        ]
        names = [parameter.name for parameter in reported]
        if twice := [name for name in names if names.count(name) > 1]:
            raise FauveError(f"two parameters are called {twice[0]!r}; rename one")
        return reported
