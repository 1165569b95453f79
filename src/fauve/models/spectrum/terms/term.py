"""`Term`: the way to add something to the model of a spectrum."""

from abc import ABC, abstractmethod

import numpy as np

from fauve.kernels.jit import Array
from fauve.likelihood.parameters import Parameter


class Term(ABC):
    """Fixed shapes that are added to the model in fitted amounts, for `Fitter(terms=[...])`.

    Attributes:
        parameters: the amounts of the first shapes, which the result reports. Any further shapes
            are one sigma in size, and are marginalised.
        moves: whether the shapes belong to the star, and so share its broadening, velocity and
            continuum. If not they stay put, in units of the spectrum's typical flux.
        window: the Angstrom outside which the shapes are zero.
    """

    parameters: tuple[Parameter, ...] = ()
    moves = True
    window = (0.0, np.inf)

    @abstractmethod
    def shapes(self, wavelength: Array, sigma: Array) -> Array:
        """Return (shapes, p) at p Angstrom in vacuum, where the instrument's lines have `sigma`."""

    def sizes(self, wavelength: Array, weight: Array) -> Array | float:
        """Return (n,) factors for shapes that stay put, given the pixels' (n, w) 1 / error."""
        return 1.0

    def __repr__(self) -> str:
        return f"{type(self).__name__}{self.parameters}"
