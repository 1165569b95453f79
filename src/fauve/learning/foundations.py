"""What the learnt process is added to: a grid of models, or nothing."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np

from fauve.emulators import emulator_of
from fauve.emulators.synthetic import smoothed
from fauve.errors import FauveError
from fauve.fitting.spectra.auto import CHOICES
from fauve.fitting.spectra.fitter import Fitter
from fauve.formats import read_grid
from fauve.grid import Grid
from fauve.grid.compression import Factors
from fauve.kernels.jit import Array, padded
from fauve.learning.accuracy import scatter
from fauve.learning.fits import Fits, fit_sets
from fauve.learning.labels import Labels
from fauve.learning.references import Pixels, choose_pixels, covered_span, to_rest
from fauve.learning.regression import Features, principal
from fauve.learning.velocities import align
from fauve.models.spectrum.settings import ModelSettings
from fauve.spectra import Spectra
from fauve.spectra.wavelengths import FWHM_PER_SIGMA, SPEED_OF_LIGHT, doppler

_SAMPLE = 100
_SHARPNESSES = 1.04 ** np.arange(8)

# A correction keeps the components that it needs to come within this share of a star's error.
_NEGLIGIBLE, _MOST_CORRECTIONS = 0.1, 96

# A trained grid has this many components and two more for each label, and at most this many nodes
# along each label.
_COMPONENTS, _NODES_PER_AXIS = 26, 16


class Start(NamedTuple):
    """The first look at n reference stars.

    Attributes:
        pixels: on which to learn.
        points: (n, d) the labels, with a guess in place of each that is missing.
        shifts: for each set of spectra, (n, arms) in ln(wavelength).
        velocities: (n,) km/s by cross-correlation, or NaN.
        before: the fits with the plain models, if there are any.
        sharpness: how many times sharper the first set proved than it stated.
        velocity_zero: what the velocities are measured from.
    """

    pixels: Pixels
    points: Array
    shifts: list[Array]
    velocities: Array
    before: Fits | None
    sharpness: float
    velocity_zero: str


class Foundation(Protocol):
    """All that differs between calibrating and training."""

    names: tuple[str, ...]
    bounds: Array

    def varying(self, labels: Labels) -> Array:
        """Tell which of the d parameters the process depends on."""

    def start(self, sets: Sequence[Spectra], labels: Labels) -> Start: ...

    def models(self, points: Array, pixels: Pixels, units: Array) -> tuple[Array, Array]:
        """Return (n, p) models of about 1, and the (n,) flux that is 1 in them.

        `units` are the spectra's own median fluxes.
        """

    def grid(
        self, features: Features, coefficients: Array, pixels: Pixels, sigma: Array
    ) -> tuple[Grid, Array, Array]:
        """Return the grid for a process, and the `weights` and `correction` that it still needs.

        `sigma` is the (p,) error of a good star.
        """


def _width(resolution: float | None) -> float:
    return 0.0 if resolution is None else 1 / resolution / FWHM_PER_SIGMA


class Models:
    """The plain models of a fitter's grid."""

    def __init__(self, fitter: Fitter, resolution: float | None) -> None:
        if fitter.grid.wavelength is None:
            raise FauveError("the grid has no wavelengths; only grids of spectra can be calibrated")
        self.fitter, self.plain, self.resolution = fitter, fitter.grid, resolution
        self.names, self.bounds = self.plain.names, self.plain.bounds

    def varying(self, labels: Labels) -> Array:
        return labels.informative

    def start(self, sets: Sequence[Spectra], labels: Labels) -> Start:
        before, shifts = fit_sets(self.fitter, sets)
        sharpness = 1.0 if self.resolution else self._sharpness(sets[0])
        medium, axis = self.plain.medium, np.log(self.plain.wavelength)
        low, high = covered_span(sets, medium)
        least = axis, np.maximum(self.plain.line_width(), _width(self.resolution))
        span = max(low, axis[0]), min(high, axis[-1])
        pixels = choose_pixels(sets[0], medium, span, least, sharpness)
        points = np.where(np.isnan(labels.values), before.values, labels.values)
        points = np.where(np.isnan(points), self.bounds.mean(axis=0), points)
        return Start(pixels, points, shifts, labels.velocities, before, sharpness, "")

    def _sharpness(self, spectra: Spectra) -> float:
        """Return how many times sharper the spectra are than the one resolution that they state.

        Stated resolutions are often averages. Lines that are broader than stated may be the stars'
        own, but none can be narrower than the instrument makes them. The parameters are left free,
        so that lines which are merely deeper than the models' do not pass for narrower ones.
        """
        name, stated = "resolution" if spectra.fwhm is None else "fwhm", spectra.stated_width
        if stated is None or np.ndim(stated):
            return 1.0
        sample = replace(spectra[:: -(-len(spectra) // _SAMPLE)], error=None, error_known=None)
        room = np.nanmin(sample.line_width()) / max(self.plain.line_width().max(), 1e-30)
        fitter, best, best_quality = self.fitter.replace(vsini=False, emission=False), 1.0, -np.inf
        for factor in _SHARPNESSES[room > _SHARPNESSES]:
            width = stated * factor if name == "resolution" else stated / factor
            # With no errors given, the S/N that a fit reports is that of its residuals.
            quality = np.nanmedian(fitter.fit(replace(sample, **{name: width}))["snr"])
            if not quality > best_quality:
                break
            best, best_quality = float(factor), quality
        return best

    def models(self, points: Array, pixels: Pixels, units: Array) -> tuple[Array, Array]:
        axis, factors = np.log(self.plain.wavelength), self.plain.factors
        width = self.plain.line_width()
        components = smoothed(factors.components, axis, width, pixels.axis, pixels.width)
        at_nodes = np.column_stack([np.log(factors.scale), factors.coefficients])
        found = self.plain.layout.interpolator(at_nodes)(points)[:, 0]
        return found[:, 1 : 1 + len(components)] @ components, np.exp(found[:, 0].astype(float))

    def grid(
        self, features: Features, coefficients: Array, pixels: Pixels, sigma: Array
    ) -> tuple[Grid, Array, Array]:
        mixtures, correction = _components(features, coefficients, sigma, _MOST_CORRECTIONS)
        chunks = np.array_split(self.plain.parameters, -(-len(self.plain) // 4096))
        weights = np.vstack([features(nodes) @ mixtures for nodes in chunks])
        return self.plain, weights.astype(np.float32), correction


def _components(
    features: Features, coefficients: Array, sigma: Array, most: int
) -> tuple[Array, Array]:
    """Factor the process's (m, p) coefficients into (m, k) and (k, p), for a small k."""
    whitened = coefficients / sigma.astype(np.float32)
    vectors = principal(features(features.centres).astype(np.float32) @ whitened, most)
    sizes = np.linalg.norm(vectors, axis=1)
    beyond = np.cumsum(sizes[::-1] ** 2)[::-1] / len(features.centres) / len(sigma)
    units = (vectors / (sizes[:, None] + 1e-30))[
        (beyond > _NEGLIGIBLE**2) & (sizes > 3e-4 * sizes[0])
    ]
    return whitened @ units.T, (units * sigma).astype(np.float32)


class NoModels:
    """A flat spectrum, so that the process is the whole model."""

    def __init__(
        self, names: Sequence[str], settings: ModelSettings, resolution: float | None
    ) -> None:
        self.names, self.settings, self.resolution = tuple(names), settings, resolution
        self.bounds = np.outer([-np.inf, np.inf], np.ones(len(names)))
        self.unit = 1.0

    def varying(self, labels: Labels) -> Array:
        return np.ones(len(self.names), bool)

    def start(self, sets: Sequence[Spectra], labels: Labels) -> Start:
        for name, column in zip(self.names, labels.values[labels.on_scale].T, strict=True):
            if len(np.unique(column[np.isfinite(column)])) < 2:
                raise FauveError(f"the stars do not differ in {name}; leave it out (--names)")
        medium = sets[0].medium
        least = np.zeros(1), np.full(1, _width(self.resolution))
        pixels = choose_pixels(sets[0], medium, covered_span(sets, medium), least)
        typical = np.nanmedian(labels.values[labels.on_scale], axis=0)
        points = np.where(np.isnan(labels.values), typical, labels.values)
        shifts = [
            np.zeros((len(s), len(s.arms))) - doppler(0 if s.barycentric is None else s.barycentric)
            for s in sets
        ]
        if self.settings.velocities is None:
            return Start(pixels, points, shifts, labels.velocities, None, 1.0, "the spectra")
        oddness = np.abs((points - typical) / points.std(axis=0)).sum(axis=1)
        reach = int(np.ptp(doppler(np.array(self.settings.velocities))) / 2 / pixels.step) + 1
        ordinary = np.argsort(oddness)[: len(points) // 4]
        found = align(to_rest(sets, shifts, pixels, self.settings), ordinary, reach) * pixels.step
        zero, source = _velocity_zero(sets[0], labels.velocities, found, pixels)
        parts = np.split(found + zero, np.cumsum(list(map(len, sets)))[:-1])
        shifts = [frame + part[:, None] for frame, part in zip(shifts, parts, strict=True)]
        return Start(
            pixels, points, shifts, np.expm1(found + zero) * SPEED_OF_LIGHT, None, 1.0, source
        )

    def models(self, points: Array, pixels: Pixels, units: Array) -> tuple[Array, Array]:
        self.unit = float(np.median(units))
        flat = np.broadcast_to(np.float32(1), (len(points), len(pixels.axis)))
        return flat, np.full(len(points), self.unit)

    def grid(
        self, features: Features, coefficients: Array, pixels: Pixels, sigma: Array
    ) -> tuple[Grid, Array, Array]:
        d, p, kernel = len(self.names), len(pixels.axis), features.kernel
        # The first centres are the farthest apart. The others would add nothing but rounding.
        nodes = np.unique(features.centres[: _NODES_PER_AXIS ** min(d, 3)], axis=0)
        mixtures, shapes = _components(
            features, coefficients, sigma, padded(_COMPONENTS + 2 * d) - 1
        )
        weights = np.column_stack([np.ones(len(nodes)), features(nodes) @ mixtures])
        components = np.vstack([np.ones(p, np.float32), shapes])
        grid = Grid(
            nodes,
            Factors(weights.astype(np.float32), components, np.full(len(nodes), self.unit)),
            names=self.names,
            wavelength=np.exp(pixels.axis),
            medium=pixels.medium,
            resolution=1 / (pixels.width * FWHM_PER_SIGMA),
            lengths=kernel.spread * kernel.lengths * np.where(kernel.logarithmic, nodes.mean(0), 1),
            description="Trained on labelled spectra, with no synthetic models.",
        )
        return grid, np.zeros((len(grid), 0), np.float32), np.zeros((0, p), np.float32)


def _velocity_zero(
    spectra: Spectra, labelled: Array, shifts: Array, pixels: Pixels
) -> tuple[float, str]:
    """Return what to add to shifts that are known only relative to each other, and its source."""
    if np.isfinite(labelled).any():
        return float(np.nanmedian(doppler(labelled) - shifts)), "the labels"
    rows = np.arange(0, len(spectra), -(-len(spectra) // _SAMPLE))
    for name in CHOICES if spectra.medium and spectra.stated_width is not None else ():
        grid = read_grid(name)
        if (axis := emulator_of(grid, pixels.medium).axis)[0] < pixels.axis[-1] and axis[
            -1
        ] > pixels.axis[0]:
            offsets = doppler(Fitter(grid).fit(spectra[rows])["rv"]) - shifts[rows]
            zero = np.ma.median(np.ma.masked_invalid(offsets))
            # Models that do not suit these spectra give velocities that disagree with their own.
            if scatter((offsets - zero)[:, None])[0] < pixels.width.mean() / 2:
                return float(zero), f"the grid {name}"
    return 0.0, "the median star"
