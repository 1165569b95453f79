"""The continuum: a sum of Legendre polynomials that multiplies the star."""

from typing import NamedTuple

import numpy as np

from fauve.kernels.jit import Array, kernel, step


class Continuum(NamedTuple):
    """The continuum of one arm of n spectra.

    Attributes:
        frame: (n, 2) the centre and the half-width of each one's span.
        rows: (terms + 1, w) scratch space for one spectrum's polynomials, and then their sum.
    """

    frame: Array
    rows: Array

    def span(self, abscissa: Array, weight: Array) -> None:
        """Span each continuum over the pixels that are in use, which keeps its terms distinct."""
        if len(self.rows) > 2:
            _span(abscissa, weight, self.frame)


@step
def legendre(terms: Array, abscissa: Array, frame: Array, rows: Array) -> None:
    """Fill `Continuum.rows`."""
    one, total = np.float32(1), rows[len(terms)]
    constant = np.float32(terms[0]) if len(terms) else one
    for p in range(len(total)):
        rows[0, p], total[p] = one, constant
    for k in range(1, len(terms)):
        if k == 1:
            centre, per_width = frame[0], one / frame[1]
            for p in range(len(total)):
                rows[1, p] = min(max((abscissa[p] - centre) * per_width, -one), one)
        else:
            up, back = np.float32(2 - 1 / k), np.float32(1 - 1 / k)
            for p in range(len(total)):
                rows[k, p] = up * rows[1, p] * rows[k - 1, p] - back * rows[k - 2, p]
        term = np.float32(terms[k])
        for p in range(len(total)):
            total[p] += term * rows[k, p]


@kernel
def _span(abscissa: Array, weight: Array, frame: Array) -> None:
    for i in range(len(frame)):
        first, last = 0, weight.shape[1] - 1
        while first < last and weight[i, first] == 0:
            first += 1
        while first < last and weight[i, last] == 0:
            last -= 1
        x = abscissa[min(i, len(abscissa) - 1)]
        frame[i, 0], frame[i, 1] = (x[first] + x[last]) / 2, max((x[last] - x[first]) / 2, 1e-6)
