"""`Grid`: models at known parameters, compressed and ready to interpolate."""

from __future__ import annotations

import copy
import hashlib
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np

from fauve.errors import FauveError
from fauve.grid.compression import TOLERANCE, Factors, compress
from fauve.grid.interpolator import Interpolator, Scaled
from fauve.grid.lattice import Lattice
from fauve.grid.nodes import Nodes
from fauve.grid.scattered import Scattered
from fauve.kernels.jit import Array
from fauve.kernels.parallel import one_blas_thread
from fauve.spectra.wavelengths import as_floats, check_medium, in_angstrom, line_width

if TYPE_CHECKING:
    from fauve.grid.calibration import Calibration
    from fauve.grid.responses import Responses

MOST_PARAMETERS = 25

_USUAL_UNITS = {"teff": "K", "logg": "dex", "mh": "dex", "feh": "dex", "alpha": "dex"}
_RESERVED = {"rv", "vsini", "broadening", "id", "file", "chi2", "dof", "snr", "flags"}

# Models whose brightness spans more than the first factor are absolute fluxes. The wider the span,
# the more its logarithm is preferred: equally at the second factor, and always from the third.
_ABSOLUTE_SPAN, _EVEN_SPAN, _ALWAYS_LOG_SPAN = 3.0, 30.0, 1e4


class Grid:
    """Models at known parameters.

    Args:
        parameters: (n_models, d), in any order. Axes may be uneven and nodes may be missing.
        flux: (n_models, n_pixels), normalised or absolute. A model that is all zero or not finite
            is a hole. `Factors` that are already compressed are taken too.
        names: of the d parameters.
        wavelength: Angstrom or a Quantity. Without it, the models are plain data vectors.
        medium: "air" or "vacuum".
        resolution: the models' resolving power, as a number or for each pixel. Without it or
            `fwhm`, they count as not smoothed.
        fwhm: the width of the models' line-spread function in Angstrom.
        units: of the parameters, by name.
        tolerance: the rms error that compression may add, relative to each model's flux.
        lengths: (d,) how far each parameter must change to alter a model as much. This guides the
            interpolation of scattered nodes, which by default takes each parameter's range.
        description: a line that says what the models are and whom to credit.

    `read_grid` sets the attribute `name`, which catalogues record.
    """

    def __init__(
        self,
        parameters: Any,
        flux: Any,
        *,
        names: Sequence[str] | None = None,
        wavelength: Any = None,
        medium: str | None = None,
        resolution: Any = None,
        fwhm: Any = None,
        units: Mapping[str, str] | None = None,
        tolerance: float = TOLERANCE,
        lengths: Any = None,
        description: str = "",
    ) -> None:
        nodes = _check_nodes(parameters)
        self.names = check_names(names, nodes.shape[1])
        usual = {name: _USUAL_UNITS[name] for name in self.names if name in _USUAL_UNITS}
        self.units = usual if units is None else dict(units)
        if not 0 <= tolerance < 1:
            raise FauveError(f"tolerance is {tolerance}; give a fraction of the flux, such as 2e-4")
        self.tolerance, self.description = float(tolerance), description
        self.name = ""
        self.lengths = None if lengths is None else _check_lengths(lengths, nodes.shape[1])
        self.medium = check_medium(medium)
        self.calibration: Calibration | None = None
        self._responses: Callable[[], Responses] | Responses | None = None
        if not isinstance(flux, Factors):
            flux = _compress(flux, len(nodes), tolerance, plain_vectors=wavelength is None)
        order = self._set_pixels(wavelength, resolution, fwhm, flux.components.shape[1])
        kept = self._distinct_models(nodes, flux)
        self.parameters: Array = nodes[kept]
        self.factors = Factors(
            flux.coefficients[kept], flux.components[:, order], flux.scale[kept], flux.error
        )
        if len(kept) < 2:
            raise FauveError("a grid needs models at two or more different parameters")

    def _set_pixels(self, wavelength: Any, resolution: Any, fwhm: Any, n_pixels: int) -> Array:
        """Store the wavelengths and widths in rising order, and return that order."""
        if resolution is not None and fwhm is not None:
            raise FauveError("both resolution and fwhm were given; give one of them")
        order = np.arange(n_pixels)
        self.wavelength: Any = None
        if wavelength is not None:
            wavelength = in_angstrom(wavelength)
            if wavelength.shape != (n_pixels,):
                raise FauveError(f"wavelength has shape {wavelength.shape}; give ({n_pixels},)")
            if n_pixels < 2:
                raise FauveError(
                    "one pixel is no spectrum; leave out wavelength, to fit plain values"
                )
            order = np.argsort(wavelength)
            self.wavelength = wavelength[order]
            if not (np.diff(self.wavelength, prepend=0) > 0).all():
                raise FauveError(
                    "the grid's wavelengths must be positive, finite and all different"
                )
        self.was_reordered = bool((np.diff(order) < 0).any())
        self.resolution = _check_width(resolution, "resolution", order)
        self.fwhm = _check_width(None if fwhm is None else in_angstrom(fwhm), "fwhm", order)
        return order

    def _distinct_models(self, nodes: Array, factors: Factors) -> Array:
        """Return the rows that hold a model, once each, in the order of their parameters."""
        rows = np.flatnonzero(factors.scale > 0)
        rows = rows[np.lexsort(nodes[rows].T[::-1])]
        repeats = np.flatnonzero((np.diff(nodes[rows], axis=0) == 0).all(axis=1))
        for repeat in repeats:
            first, second = factors.expand(rows[repeat : repeat + 2])
            if np.linalg.norm(first - second) > max(self.tolerance, 1e-6) * np.linalg.norm(first):
                where = self.describe_point(nodes[rows[repeat]])
                raise FauveError(f"two models at {where} differ in flux; keep one of them")
        return np.delete(rows, repeats + 1)

    def __len__(self) -> int:
        return len(self.parameters)

    @property
    def n_pixels(self) -> int:
        return self.factors.components.shape[1]

    @cached_property
    def bounds(self) -> Array:
        """(2, d) lowest and highest values of the parameters."""
        return np.array([self.parameters.min(axis=0), self.parameters.max(axis=0)])

    @cached_property
    def layout(self) -> Nodes:
        """How the nodes are arranged."""
        if self.lengths is None and Lattice.suits(self.parameters):
            return Lattice(self.parameters)
        return Scattered(self.parameters, self.lengths)

    @property
    def holes(self) -> Array:
        """(n_holes, d) nodes that have no model."""
        return self.layout.holes()

    @property
    def is_trained(self) -> bool:
        """Whether the models are themselves learnt from real stars."""
        return self.lengths is not None and self.calibration is not None

    @property
    def is_absolute(self) -> bool:
        """Whether the models differ widely in brightness, as absolute fluxes do."""
        scale = self.factors.scale
        return self.wavelength is not None and bool(scale.max() > _ABSOLUTE_SPAN * scale.min())

    @cached_property
    def has_log_scale(self) -> bool:
        """Whether brightness is interpolated in its logarithm, and not along with the shapes.

        That suits a flux that grows as a power of the temperature, but not a parameter that is
        itself a brightness. Whichever better predicts each model from its neighbours is used.
        """
        scale = self.factors.scale / np.median(self.factors.scale)
        span = scale.max() / scale.min()
        if not self.is_absolute or len(self) < 3 or span > _ALWAYS_LOG_SPAN:
            return self.is_absolute and span > _ALWAYS_LOG_SPAN
        misses = [self.layout.left_out(x[:, None])[0][:, 0] for x in (np.log(scale), scale)]
        return bool(np.std(misses[0]) < np.std(misses[1] / scale) * span / _EVEN_SPAN)

    def line_width(self) -> Array:
        """Return the line-spread function's sigma in ln(wavelength): 0 if not smoothed."""
        return np.nan_to_num(line_width(self.wavelength, self.resolution, self.fwhm))

    def interpolate(self, points: Any) -> Array:
        """Return the (n, n_pixels) models at (n, d) points, on the grid's own pixels.

        These are the plain models. `Fitter.predict` gives them as an instrument sees them.
        """
        points = self.check_points(points)
        components = self.factors.components
        coefficients = self._interpolator(points)[:, 0, : len(components)]
        return np.median(self.factors.scale) * (coefficients @ components).astype(np.float64)

    @cached_property
    def _interpolator(self) -> Interpolator:
        coefficients, scale = self.factors.coefficients, self.factors.scale[:, None]
        relative = scale / np.median(scale)
        if self.has_log_scale:
            return Scaled(*map(self.layout.interpolator, (coefficients, np.log(relative))))
        return self.layout.interpolator(coefficients * relative)

    def check_points(self, points: Any) -> Array:
        """Return (n, d) points inside the grid, from an array or a mapping of names to values."""
        if hasattr(points, "keys"):
            if absent := [name for name in self.names if name not in points.keys()]:  # noqa: SIM118
                raise FauveError(f"no value for {absent[0]}; give {', '.join(self.names)}")
            points = np.column_stack(np.broadcast_arrays(*(points[name] for name in self.names)))
        points = np.asarray(points, np.float64)
        points = points.reshape(-1, 1) if len(self.names) == 1 else np.atleast_2d(points)
        if points.shape[1:] != (len(self.names),):
            raise FauveError(f"points have shape {points.shape}; give {', '.join(self.names)}")
        inside = (points >= self.bounds[0]) & (points <= self.bounds[1])
        for row, i in np.argwhere(~inside)[:1]:
            raise FauveError(
                f"{self.names[i]} = {points[row, i]:g} is outside the grid; give a value from "
                f"{self.bounds[0, i]:g} to {self.bounds[1, i]:g}"
            )
        return points

    def describe_point(self, point: Array) -> str:
        """Name a point, as "teff=5750, logg=4.5"."""
        return ", ".join(f"{name}={value:g}" for name, value in zip(self.names, point, strict=True))

    def with_calibration(self, calibration: Calibration | None) -> Grid:
        """Return the same models with another calibration, or with none."""
        grid = copy.copy(self)
        grid.calibration, grid.name = calibration, ""
        grid.__dict__.pop("digest", None)
        return grid

    @property
    def responses(self) -> Responses | None:
        """How the models change with single elements. A bundled grid's are read at first use."""
        return self._responses() if callable(self._responses) else self._responses

    def with_responses(self, responses: Callable[[], Responses] | Responses | None) -> Grid:
        """Return the same models with these responses, which must be in their units of flux."""
        grid = copy.copy(self)
        grid._responses = responses
        return grid

    @cached_property
    def digest(self) -> str:
        """A fingerprint of everything in the grid that affects a fit without elements."""
        factors = self.factors
        contents = [self.parameters, factors.coefficients, factors.components, factors.scale]
        contents += [self.wavelength, self.resolution, self.fwhm]
        contents += [] if self.lengths is None else [self.lengths]
        if self.calibration is not None:
            contents += self.calibration.arrays().values()
        digest = hashlib.sha256(repr((self.names, self.medium, self.tolerance)).encode())
        for array in contents:
            digest.update(b"none" if array is None else np.ascontiguousarray(array).data)
        return digest.hexdigest()[:16]

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in self.__dict__.items() if k not in ("layout", "_interpolator")}

    def write(self, path: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Store the grid, with its calibration, as one HDF5 file."""
        from fauve.grid.storage import write_grid

        write_grid(self, path, overwrite=overwrite)

    def __repr__(self) -> str:
        state = ", calibrated" if self.calibration else ""
        names = ", ".join(self.names)
        return f"<Grid: {len(self):,} models of {self.n_pixels:,} pixels in {names}{state}>"


def _check_nodes(parameters: Any) -> Array:
    nodes = np.array(as_floats(parameters, "parameters"), np.float64)
    nodes = nodes[:, None] if nodes.ndim == 1 else nodes
    if nodes.ndim != 2 or not 1 <= nodes.shape[1] <= MOST_PARAMETERS or not len(nodes):
        raise FauveError(
            f"parameters have shape {nodes.shape}; give (models, 1 to {MOST_PARAMETERS} parameters)"
        )
    if not np.isfinite(nodes).all():
        raise FauveError("some parameters are not finite; drop those models")
    # Values that differ only by rounding, such as 0.1 + 0.2 and 0.3, are one value of an axis.
    for column in nodes.T:
        values, index = np.unique(column, return_inverse=True)
        distinct = np.diff(values, prepend=-np.inf) > 1e-7 * np.ptp(values)
        column[:] = values[distinct][np.cumsum(distinct) - 1][index]
    return nodes


def check_names(names: Sequence[str] | None, n_parameters: int) -> tuple[str, ...]:
    names = [f"p{i}" for i in range(n_parameters)] if names is None else list(map(str, names))
    if len(set(names)) != n_parameters or len(names) != n_parameters:
        raise FauveError(f"names are {names}; give {n_parameters} different ones")
    if taken := _RESERVED.intersection(names):
        raise FauveError(f"a catalogue has its own {taken.pop()!r}; rename that parameter")
    return tuple(names)


def _check_lengths(lengths: Any, n_parameters: int) -> Array:
    lengths = as_floats(lengths, "lengths").astype(np.float64)
    if lengths.shape != (n_parameters,) or not (np.isfinite(lengths) & (lengths > 0)).all():
        raise FauveError(f"lengths must be {n_parameters} positive numbers, one for each parameter")
    return lengths


def _check_width(width: Any, name: str, order: Array) -> Any:
    if width is None:
        return None
    width = np.asarray(width, np.float64)
    if width.shape not in ((), order.shape) or not (np.isfinite(width) & (width > 0)).all():
        raise FauveError(f"{name} must be one positive number, or one for each pixel")
    return width[order] if width.ndim else float(width)


def _compress(flux: Any, n_models: int, tolerance: float, plain_vectors: bool) -> Factors:
    flux = as_floats(flux, "flux")
    if flux.ndim != 2 or len(flux) != n_models:
        raise FauveError(f"flux has shape {flux.shape}; give numbers as ({n_models}, pixels)")
    finite = np.isfinite(flux)
    if finite.any() and not finite.all(axis=1).any():
        raise FauveError("every model has pixels that are not finite; cut those pixels out")
    with one_blas_thread():
        if not plain_vectors:
            return compress([flux], tolerance)
        # The entries of a plain vector may each have their own unit.
        unit = np.sqrt(np.mean(np.square(flux[finite.all(axis=1)], dtype=np.float64), axis=0))
        unit[unit == 0] = 1
        factors = compress([flux / unit], tolerance)
    typical = np.exp(np.log(unit).mean())
    components = (factors.components * (unit / typical)).astype(np.float32)
    return Factors(factors.coefficients, components, factors.scale * typical, factors.error)
