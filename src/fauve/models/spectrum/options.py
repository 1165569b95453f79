"""What a spectrum's model includes besides the grid's parameters."""

from dataclasses import dataclass
from typing import Literal

LARGEST_BROADENING = {"vsini": 500.0, "broadening": 500.0}
"""km/s. `broadening` is the sigma of a Gaussian."""


@dataclass(frozen=True, kw_only=True)
class Options:
    """The settings that shape the model, once `Fitter` has checked them.

    Attributes:
        continuum: the polynomial's degree in each arm, "auto", "scale" for one factor that all
            arms share, or None.
        velocities: the lowest and highest radial velocity in km/s, or None to stay at rest.
        velocity_per_arm: whether each arm or exposure has a velocity of its own.
        broadenings: which of `LARGEST_BROADENING` are fitted.
        robust: whether outlying pixels are rejected.
        exclude: ranges of observed wavelength to leave out, as (low, high, medium or None).
    """

    continuum: int | Literal["auto", "scale"] | None = None
    velocities: tuple[float, float] | None = None
    velocity_per_arm: bool = False
    broadenings: tuple[str, ...] = ()
    robust: bool = False
    exclude: tuple[tuple[float, float, str | None], ...] = ()

    def velocity_names(self, n_arms: int) -> tuple[str, ...]:
        """Return the names of the velocities that are fitted."""
        if self.velocities is None:
            return ()
        return tuple(f"rv_{i + 1}" for i in range(n_arms)) if self.velocity_per_arm else ("rv",)

    def names(self, n_arms: int) -> tuple[str, ...]:
        """Return the names of the reported parameters that follow the grid's."""
        scale = ("scale",) if self.continuum == "scale" else ()
        return (*self.velocity_names(n_arms), *self.broadenings, *scale)
