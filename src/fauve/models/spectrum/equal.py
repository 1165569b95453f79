"""A shortcut for spectra that have one error for all pixels, and meet the models as they are.

An orthonormal basis keeps such noise white. So once a spectrum is projected on the components, its
normal equations follow from those few coordinates, exactly, and the pixels are not read again.
"""

import numpy as np

from fauve.kernels.jit import Array, Real, aligned, aligned_copy, kernel, padded, step
from fauve.kernels.products import TILE, combine, gram, inner
from fauve.models.spectrum.pixels import Pixels
from fauve.models.spectrum.prepared import PreparedGrid

# The part of chi-square outside the components is a difference of float32 sums, which must be
# smaller than this to leave it good to a tenth.
_LARGEST_SUM = 3e5


class _Basis:
    """The components as `mixing` @ `rows`, where the rows are orthonormal, and a typical model."""

    def __init__(self, prepared: PreparedGrid) -> None:
        orthonormal, triangle = np.linalg.qr(prepared.components.T.astype(float))
        width = padded(len(triangle))
        self.rows, self.mixing = (
            aligned_copy(orthonormal.T, width),
            aligned_copy(triangle.T, None, width),
        )
        self.centre = (prepared.factors.coefficients.mean(axis=0) @ self.mixing).astype(np.float32)
        self.typical = self.centre @ self.rows


class EqualErrors:
    """One arm of n spectra, in the space of the components.

    Attributes:
        weight: (n,) 1 / error, or 0 for a spectrum that cannot take the shortcut.
        coordinates: (n, k) of each spectrum less the typical model.
        outside: (n,) the part of chi-square that no model can change.
    """

    def __init__(self, prepared: PreparedGrid, pixels: Pixels) -> None:
        self.basis = basis = prepared.part(_Basis)
        n, work = len(pixels.flux), aligned(TILE, pixels.flux.shape[1])
        self.weight, self.outside, self.coordinates = (
            np.zeros(n),
            np.empty(n),
            aligned(n, len(basis.rows)),
        )
        rows = np.flatnonzero(pixels.known & (pixels.count == len(prepared.axis)))
        rows = rows[_are_equal(rows, pixels.root_weight, len(prepared.axis))]
        self.weight[rows] = pixels.root_weight[rows, 0]
        _project(
            rows,
            pixels.flux,
            basis.typical,
            basis.rows,
            work,
            self.coordinates,
            self.weight,
            self.outside,
        )

    @staticmethod
    def suits(prepared: PreparedGrid) -> bool:
        """Tell whether the models need no more than their components, and the weights stay put."""
        options = prepared.options
        return not (
            prepared.pixel_size
            or prepared.degree >= 0
            or options.robust
            or prepared.grid.calibration
        )

    def normal_equations(self, rows: Array, coefficients: Array) -> Array:
        """Return what `Arm.normal_equations` would, for rows whose `weight` is not 0."""
        basis, n_rows = self.basis, coefficients.shape[1]
        systems, work = np.empty((len(rows), n_rows, n_rows)), aligned(n_rows + 1, len(basis.rows))
        spectra = self.coordinates, self.weight, self.outside
        _equations(rows, coefficients, basis.mixing, basis.centre, *spectra, work, systems)
        return systems


@kernel
def _are_equal(rows: Array, root_weight: Array, n_pixels: int) -> Array:
    equal = np.zeros(len(rows), np.bool_)
    for slot, i in enumerate(rows):
        # Most real spectra are settled by their second pixel.
        if root_weight[i, 0] == root_weight[i, min(1, n_pixels - 1)]:
            differences = 0
            for p in range(n_pixels):
                differences |= root_weight[i, p] != root_weight[i, 0]
            equal[slot] = not differences
    return equal


@kernel
def _project(
    rows: Array,
    flux: Array,
    typical: Array,
    basis: Array,
    work: Array,
    coordinates: Array,
    weight: Array,
    outside: Array,
) -> None:
    found, squares = np.empty((TILE, len(basis)), np.float32), np.empty(TILE)
    for first in range(0, len(rows), TILE):
        batch = rows[first : first + TILE]
        for j, i in enumerate(batch):
            squares[j] = _subtract(flux[i], typical, work[j])
        inner(work[: len(batch)], basis, found)
        for j, i in enumerate(batch):
            inside = 0.0
            for k in range(len(basis)):
                coordinates[i, k] = found[j, k]
                inside += float(found[j, k]) ** 2
            outside[i] = weight[i] ** 2 * max(squares[j] - inside, 0.0)
            weight[i] *= weight[i] ** 2 * squares[j] < _LARGEST_SUM


@step
def _subtract(flux: Array, typical: Array, out: Array) -> Real:
    squares = np.float32(0)
    for p in range(len(flux)):
        out[p] = flux[p] - typical[p]
        squares += out[p] * out[p]
    return squares


@kernel
def _equations(
    rows: Array,
    coefficients: Array,
    mixing: Array,
    centre: Array,
    coordinates: Array,
    weight: Array,
    outside: Array,
    work: Array,
    systems: Array,
) -> None:
    last = len(work) - 1
    for slot, i in enumerate(rows):
        combine(coefficients[slot], mixing, work)
        for k in range(len(centre)):
            work[last, k] = coordinates[i, k] - (work[0, k] - centre[k])
        gram(work[1:], systems[slot])
        for a in range(last):
            for b in range(last):
                systems[slot, a, b] *= weight[i] ** 2
        systems[slot, last - 1, last - 1] += outside[i]
