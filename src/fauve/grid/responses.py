"""`Responses`: how a grid's models change when one element does."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fauve.errors import FauveError
from fauve.grid.interpolator import Interpolator
from fauve.grid.lattice import Lattice
from fauve.grid.nodes import Nodes
from fauve.grid.scattered import Scattered
from fauve.kernels.jit import LANES, Array
from fauve.spectra.wavelengths import convert_medium

if TYPE_CHECKING:
    from fauve.grid.grid import Grid

IRON, MICROTURBULENCE = "Fe", "vmic"
"""These may have responses as the other elements do, but are marginalised."""

ALPHA_ELEMENTS = ("O", "Ne", "Mg", "Si", "S", "Ar", "Ca", "Ti")
"""Those that the label `alpha` has already raised in a grid's models."""

N_COMPONENTS = LANES

_SYMBOL = re.compile("([a-z]{1,2})(?:_fe)?")
_SAME_LABELS = {"mh": "feh", "feh": "mh"}

# Brightness is compared in bands this wide in ln(wavelength), which no resolution changes.
_BAND = 0.015

# Interpolation errs by this share of what a node's neighbours miss it by, from further away.
_HALFWAY = 0.4


def symbol(name: str) -> str:
    """Return "Mg" for "mg", "Mg" or "mg_fe". Other names stay as they are."""
    match = _SYMBOL.fullmatch(name.strip().lower())
    return match[1].title() if match else name


def ratio_name(element: str) -> str:
    return f"{element.lower()}_fe"


def bend(offsets: Array, elements: Sequence[str]) -> tuple[Array, Array]:
    """Return the second term of the responses at (..., e) offsets, and its slope.

    It is a parabola, but for elements below 0 it follows the fading of a weak line, as 10^offset.
    """
    fading = (offsets < 0) & np.not_equal(elements, MICROTURBULENCE)
    slope = np.where(fading, np.expm1(np.log(10) * np.minimum(offsets, 0)) / np.log(10), offsets)
    return np.where(fading, (slope - offsets) / np.log(10), offsets**2 / 2), slope


class Local(NamedTuple):
    """The responses of n stars.

    Attributes:
        coefficients: (n, e, 2, c) of the terms in the offset and in its `bend`.
        alpha: (n,) the enhancement of the models that they were computed from.
        zero: (n, e) what to add to the abundances, by the zero points.
        error: (n, e) of the interpolation, as a share of each response.
    """

    coefficients: Array
    alpha: Array
    zero: Array
    error: Array


@dataclass(frozen=True, eq=False, repr=False)
class Responses:
    """The change in flux when each of e elements is moved by some dex, at k nodes.

    At a node it is size x (offset x shapes[0] + bend(offset) x shapes[1]) @ components.

    Attributes:
        elements: their symbols, and perhaps `MICROTURBULENCE`, whose offsets are in km/s.
        names: of the labels that are interpolated, with (k, d) values in `parameters`.
        alpha: (k,) the models' [alpha/Fe], whether or not it is among those.
        wavelength: (p,) Angstrom in `medium`, and `line_width`, a sigma in their logarithm.
        sizes: (k, e). shapes: (k, e, 2, c). components: (e, c, p).
        steps: (e,) the largest offsets that were computed.
        levels: (k, bands) the mean flux of the unchanged models.
        zero_points: (k, e) from reference stars, and `floors`, (e,) the errors that those showed.
        calibration: a fingerprint of the calibration with which they hold.
    """

    elements: tuple[str, ...]
    names: tuple[str, ...]
    medium: str | None
    parameters: Array
    alpha: Array
    wavelength: Array
    line_width: Array
    sizes: Array
    shapes: Array
    components: Array
    steps: Array
    levels: Array
    zero_points: Array | None = None
    floors: Array | None = None
    calibration: str = ""

    def __repr__(self) -> str:
        return f"<Responses: to {', '.join(self.elements)}, at {len(self.parameters):,} nodes>"

    def arrays(self) -> dict[str, Array]:
        found = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in found.items() if isinstance(value, np.ndarray)}

    @cached_property
    def digest(self) -> str:
        """A fingerprint of all that affects a fit."""
        digest = hashlib.sha256(repr((self.elements, self.names, self.calibration)).encode())
        for _, array in sorted(self.arrays().items()):
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()[:16]

    def are_calibrated_for(self, grid: Grid) -> bool:
        return self.zero_points is not None and self.calibration == fingerprint(grid)

    @cached_property
    def layout(self) -> Nodes:
        return (Lattice if Lattice.suits(self.parameters) else Scattered)(self.parameters)

    def labels_of(self, names: Sequence[str], points: Array) -> Array:
        """Return the `names` of these responses from other (n, d) points, held within the nodes."""
        columns = dict(zip(names, points.T, strict=True))
        columns = {"alpha": np.zeros(len(points)), **_with_synonyms(columns)}
        if absent := [name for name in self.names if name not in columns]:
            raise FauveError(
                f"the responses vary with {absent[0]}, but the grid has {', '.join(names)}; "
                "give both the same names"
            )
        found = np.column_stack([columns[name] for name in self.names])
        return found.clip(self.parameters.min(axis=0), self.parameters.max(axis=0))

    def at(self, points: Array) -> Local:
        """Interpolate to (n, d) points from `labels_of`."""
        (n, e), size = (len(points), len(self.elements)), self.shapes[0].size
        values = self._interpolator(points)[:, 0]
        shapes, log_sizes, zero, alpha = np.split(values, size + e * np.arange(3), axis=1)
        coefficients = shapes.reshape(n, e, 2, -1) * np.exp(log_sizes)[:, :, None, None]
        return Local(coefficients, alpha[:, 0], zero, self._errors[self.layout.nearest(points)])

    @cached_property
    def _interpolator(self) -> Interpolator:
        """Sizes span powers of ten, so their logarithms are interpolated apart from the shapes."""
        zero = np.zeros_like(self.sizes) if self.zero_points is None else self.zero_points
        values = self.shapes.reshape(len(zero), -1), np.log(self.sizes), zero, self.alpha
        return self.layout.interpolator(np.column_stack(values).astype(np.float32))

    @cached_property
    def _errors(self) -> Array:
        slopes = self.shapes[:, :, 0].astype(np.float32)
        misses = self.layout.left_out(slopes.reshape(len(slopes), -1))[0].reshape(slopes.shape)
        return _HALFWAY * np.minimum(np.linalg.norm(misses, axis=2), 1)

    def scaled_to(self, grid: Grid) -> Responses:
        """Return these in the flux of another grid, whose continuum may be defined otherwise."""
        if grid.wavelength is None:
            raise FauveError("the grid has no wavelengths, so it can have no responses; give them")
        self.labels_of(grid.names, grid.parameters)
        edges = band_edges(self.wavelength)
        ratios = _levels(grid, self._grid_points(grid), edges, self.medium) / self.levels
        if not (known := np.isfinite(ratios).all(axis=0)).any():
            raise FauveError(
                f"the responses span {edges[0]:.0f} to {edges[-1]:.0f} Angstrom and miss the "
                "grid's wavelengths; give responses for those"
            )
        middles = (edges[1:] + edges[:-1]) / 2
        factors, ratios = (
            np.array([np.interp(where, middles[known], ratio[known]) for ratio in ratios])
            for where in (self.wavelength, middles)
        )
        terms = (
            self.shapes[:, j].astype("f4")
            @ self.components[j].astype("f4")
            * (self.sizes[:, j, None] * factors)[:, None]
            for j in range(len(self.elements))
        )
        sizes, shapes, components = compressed(terms, self.steps)
        scaled = replace(self, sizes=sizes, shapes=shapes, components=components)
        return replace(
            scaled, levels=self.levels * ratios, zero_points=None, floors=None, calibration=""
        )

    def _grid_points(self, grid: Grid) -> Array:
        """Return the points of a grid that are most like the nodes."""
        own = _with_synonyms(dict(zip(self.names, self.parameters.T, strict=True)))
        own = {"alpha": self.alpha, **own}
        usual = zip(grid.names, np.median(grid.parameters, axis=0), strict=True)
        columns = np.broadcast_arrays(*(own.get(name, value) for name, value in usual))
        return np.column_stack(columns).clip(*grid.bounds)


def fingerprint(grid: Grid) -> str:
    """Tell one calibration from another, or from none."""
    return grid.calibration.fingerprint if grid.calibration else ""


def compressed(terms: Iterable[Array], steps: Array) -> tuple[Array, Array, Array]:
    """Return `sizes`, `shapes` and `components`, given each element's (k, 2, p) terms in turn."""
    found = []
    for both, step in zip(terms, steps, strict=True):
        sizes = np.linalg.norm(both[:, 0], axis=1)
        sizes = np.maximum(sizes, 1e-4 * np.median(sizes) + 1e-30)
        both = (both / sizes[:, None, None]).astype(np.float32)
        # Each node counts alike, unless its response is weaker than most, and so seldom seen.
        weights = np.minimum(sizes / np.median(sizes), 1)[:, None] ** 0.5 * [1, step / 2]
        rows = (both * weights[:, :, None].astype("f4")).reshape(-1, both.shape[2])
        mixtures = np.linalg.eigh(rows @ rows.T).eigenvectors[:, ::-1][:, :N_COMPONENTS]
        components = np.zeros((N_COMPONENTS, rows.shape[1]), np.float32)
        components[: min(mixtures.shape[1], rows.shape[1])] = np.linalg.qr(rows.T @ mixtures).Q.T
        found.append((sizes, both @ components.T, components))
    sizes, shapes, components = (np.array(part) for part in zip(*found, strict=True))
    return sizes.T.astype("f4"), shapes.swapaxes(0, 1).astype("f2"), components.astype("f2")


def band_edges(wavelength: Array) -> Array:
    count = max(round(np.log(wavelength[-1] / wavelength[0]) / _BAND), 1)
    return np.geomspace(wavelength[0], wavelength[-1], count + 1)


def band_means(rows: Array, wavelength: Array, edges: Array) -> Array:
    """Return the (n, bands) means of some rows, which are NaN in bands that have no pixels."""
    inside = (wavelength >= edges[:-1, None]) & (wavelength <= edges[1:, None])
    return rows @ inside.T.astype("f4") / np.where(inside.any(axis=1), inside.sum(axis=1), np.nan)


def _levels(grid: Grid, points: Array, edges: Array, medium: str | None) -> Array:
    """Return the mean flux of a grid's models, with any correction, in each band."""
    edges = convert_medium(edges, medium, grid.medium)
    levels = band_means(grid.interpolate(points), grid.wavelength, edges)
    if (learnt := grid.calibration) is not None and len(learnt.correction):
        weights = grid.layout.interpolator(learnt.weights * grid.factors.scale[:, None])(points)
        correction = band_means(learnt.correction, learnt.wavelength, edges)
        levels += weights[:, 0, : len(correction)] @ correction
    return levels


def _with_synonyms(columns: dict[str, Array]) -> dict[str, Array]:
    return {_SAME_LABELS[n]: v for n, v in columns.items() if n in _SAME_LABELS} | columns
