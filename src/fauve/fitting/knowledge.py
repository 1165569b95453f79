"""What is known about the stars before the fit: fixed values, bounds and priors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fauve.errors import FauveError
from fauve.jit import Array
from fauve.likelihood.constraints import constrain
from fauve.likelihood.model import Constraints
from fauve.spectra import Spectra


@dataclass(frozen=True)
class Knowledge:
    """The constraints that a user gave, by name."""

    fixed: Mapping[str, Any] = field(default_factory=dict)
    bounds: Mapping[str, Any] = field(default_factory=dict)
    priors: Mapping[str, Any] = field(default_factory=dict)

    def constraints(self, spectra: Spectra, names: Sequence[str], limits: Array) -> Constraints:
        """Return the constraints of each spectrum's reported parameters."""
        n = len(spectra)
        settings = {"fixed": self.fixed, "bounds": self.bounds, "priors": self.priors}
        if any("scale" in given for given in settings.values()):
            raise FauveError("scale cannot be constrained; to fix it, set continuum=None")
        shared = all(np.ndim(value) == 0 for value in _numbers(settings))
        wanted = constrain(names, 1 if shared else n, **settings)
        outside = (wanted.lower > limits[1]) | (wanted.upper < limits[0])
        for j in np.flatnonzero(outside.all(axis=0))[:1]:
            raise FauveError(
                f"{names[j]} is held outside its range; "
                f"give a value from {limits[0, j]:g} to {limits[1, j]:g}"
            )
        return Constraints(*(np.broadcast_to(array, (n, len(names))) for array in wanted))


def _numbers(settings: Mapping[str, Mapping[str, Any]]) -> list[Any]:
    pairs = [*settings["bounds"].values(), *settings["priors"].values()]
    return [*settings["fixed"].values(), *(v for pair in pairs if np.iterable(pair) for v in pair)]
