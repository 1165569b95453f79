"""One arm of a block of spectra: model = star x continuum + shapes that stay put, plus noise.

A spectrum's rows stay in cache from the expansion of its model to its normal equations.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from fauve.kernels.jit import LANES, Array, aligned, kernel, step
from fauve.kernels.products import gram, scale
from fauve.kernels.vectors import prefetch
from fauve.likelihood.parameters import Parameter
from fauve.models.spectrum.noise.noise import Noise
from fauve.models.spectrum.noise.ripples import whiten
from fauve.models.spectrum.preparing.pixels import Pixels
from fauve.models.spectrum.preparing.prepared import PreparedGrid
from fauve.models.spectrum.preparing.setup import Window
from fauve.models.spectrum.settings import SCALE, ModelSettings
from fauve.models.spectrum.terms.additive import Stationary, add_stationary, stationary
from fauve.models.spectrum.terms.airglow import Airglow
from fauve.models.spectrum.terms.continuum import Continuum, multiply_by_continuum
from fauve.models.spectrum.terms.star import Optics, Star, expand_star
from fauve.models.spectrum.uniform import Shortcut, Uniform

# Where the airglow has shapes, they absorb this share of the ripples' degrees of freedom. With it,
# simulated ripples are found at their true size.
_ABSORBED_BY_AIRGLOW = 0.5


class _Pieces(NamedTuple):
    """An arm as its kernels see it. `rows` is scratch space for one spectrum."""

    star: Optics
    continuum: Continuum
    stationary: Stationary
    flux: Array
    position: Array
    abscissa: Array
    weight: Array
    ripples: Array
    rows: Array


class Arm:
    """One arm of n spectra, with the grid that was prepared for it.

    Its methods take k `rows`; their (k, 1 + r, components) `coefficients`, which hold the model and
    its derivatives along any r directions; and their `own` values of the arm's `parameters`.
    """

    def __init__(
        self,
        window: Window,
        prepared: PreparedGrid,
        settings: ModelSettings,
        pixels: Pixels,
        noise: Noise,
    ) -> None:
        self.window, self.prepared, self.settings = window, prepared, settings
        self.pixels, self.noise = pixels, noise
        self.star = Star(prepared, settings, window.arm)
        (n, width), names = pixels.flux.shape, range(prepared.degree + 1)
        self.continuum = Continuum(np.zeros((n, 2), np.float32), aligned(len(names) + 1, width))
        self.terms = [
            Parameter(f"continuum {k} of arm {window.arm}", reported=False) for k in names
        ]
        self.terms = [SCALE] if settings.continuum == "scale" else self.terms
        airglow = Airglow.of(prepared)
        shapes = [*airglow, *(term for term in settings.terms if not term.moves)]
        amounts, self.stationary = stationary(prepared, shapes, pixels, noise.stated)
        self.parameters = [*self.star.parameters, *self.terms, *amounts]
        self._glowing = sum(np.ptp(term.window) / np.ptp(prepared.observed) for term in airglow)
        self._in_gaps: Array | bool = False
        self._pieces: dict[int, _Pieces] = {}

    def place(self, shifts: Array) -> None:
        """Fix what depends on the (n,) shifts in ln(wavelength), above all the pixels in use."""
        self.star.place(self.pixels, shifts)
        self._pieces.clear()
        if len(self.prepared.gaps):
            self._in_gaps = self.prepared.in_gaps(self.pixels.position, shifts)
            self.noise.drop(self._in_gaps)
        self.noise.start(self.pixels, self._covered(shifts))
        self.continuum.span(self.pixels.abscissa, self.noise.weight)

    def _covered(self, shifts: Array) -> Array | None:
        """Return the (k, 2) range of `pixels.position` that the grid covers, if it can move."""
        if not self.star.velocity:
            return None
        ends = np.array(self.prepared.valid) + shifts[:, None]
        return (ends - self.prepared.axis[0]) / self.prepared.pixel_size

    def reached(self) -> Array:
        """Return (n, w), true where there is a model at each spectrum's velocity."""
        position, (low, high) = self.pixels.position, self.noise.covered.T[:, :, None].astype("f4")
        inside = (position >= low) & (position <= high)
        return self.pixels.reached & inside & np.logical_not(self._in_gaps)

    def review(self, rows: Array, fitted: Array, shifts: Array, n_parameters: float) -> Array:
        """Weigh some rows afresh, given their models. Return which of them have changed."""
        absorbed = _ABSORBED_BY_AIRGLOW * float(self._glowing)
        return self.noise.review(
            self.pixels, rows, fitted, self._covered(shifts), n_parameters, absorbed
        )

    @cached_property
    def uniform(self) -> Uniform:
        """All the spectra's coordinates, at their first weights. The prepared grid must be bare."""
        rows, shortcut = np.arange(len(self.pixels.flux)), self.prepared.cached(Shortcut)
        return shortcut.project(self.pixels, self.noise, rows, whole=self._takes_shortcut)

    @cached_property
    def _takes_shortcut(self) -> bool:
        """Whether any row might. Most real spectra show unequal errors by their second pixel."""
        if self.parameters or self.settings.robust or not self.prepared.is_bare:
            return False
        weight = self.noise.weight[:, : len(self.prepared.axis)]
        return bool((weight[:, :1] == weight[:, :2]).all(axis=1).any())

    def normal_equations(self, rows: Array, coefficients: Array, own: Array) -> Array:
        """Return (k, r + own + 1, r + own + 1), as `Model.normal_equations` does."""
        size, others = coefficients.shape[1] + own.shape[1], np.arange(len(rows))
        systems = np.empty((len(rows), size, size))
        if self._takes_shortcut:
            shortcut = self.prepared.cached(Shortcut)
            others = shortcut.normal_equations(self.uniform, rows, coefficients, systems)
        if len(others):
            _equations(self._with_rows(size), others, rows, coefficients, own, systems)
        return systems

    def continuum_equations(self, rows: Array, coefficients: Array, own: Array) -> Array:
        """Return the normal equations of the continuum's terms alone."""
        size = len(self.terms) + 1
        systems, values = np.empty((len(rows), size, size)), coefficients[:, :1].copy()
        _equations(self._with_rows(size), np.arange(len(rows)), rows, values, own, systems)
        return systems

    def linearise(self, rows: Array, coefficients: Array, own: Array) -> Array:
        """Return (k, r + own + 1, w), as `Model.linearise` does."""
        size = coefficients.shape[1] + own.shape[1]
        designs = aligned(len(rows), size, self.pixels.flux.shape[1])
        _designs(self._with_rows(size), rows, coefficients, own, designs)
        return designs

    def predict(self, rows: Array, coefficients: Array, own: Array) -> Array:
        """Return the (k, w) model flux, in the units of `pixels.flux`."""
        models = aligned(len(rows), self.pixels.flux.shape[1])
        _models(self._with_rows(0), rows, coefficients[:, :1].copy(), own, models)
        return models

    def _with_rows(self, size: int) -> _Pieces:
        """Return the pieces, with room for the model and `size` rows more."""
        if size not in self._pieces:
            pixels, rows = self.pixels, aligned(1 + size, self.pixels.flux.shape[1])
            terms = self.star.optics(rows), self.continuum, self.stationary
            data = pixels.flux, pixels.position, pixels.abscissa, self.noise.weight
            self._pieces[size] = _Pieces(*terms, *data, self.noise.ripples.gains, rows)
        return self._pieces[size]


@kernel
def _equations(
    arm: _Pieces, chosen: Array, rows: Array, coefficients: Array, own: Array, systems: Array
) -> None:
    for i in chosen:
        _design(arm, rows[i], coefficients[i], own[i])
        gram(arm.rows[1:], systems[i])


@kernel
def _designs(arm: _Pieces, rows: Array, coefficients: Array, own: Array, designs: Array) -> None:
    for i, row in enumerate(rows):
        _design(arm, row, coefficients[i], own[i])
        for r in range(designs.shape[1]):
            scale(arm.rows[1 + r], 1, designs[i, r])


@kernel
def _models(arm: _Pieces, rows: Array, coefficients: Array, own: Array, models: Array) -> None:
    for i, row in enumerate(rows):
        _model(arm, row, coefficients[i], own[i], arm.rows)
        scale(arm.rows[0], 1, models[i])


@step
def _design(arm: _Pieces, row: int, coefficients: Array, own: Array) -> None:
    """Fill `arm.rows` with the model, and then the whitened derivatives and residuals."""
    flux, weight, model, residuals = arm.flux[row], arm.weight[row], arm.rows[0], arm.rows[-1]
    # The spectrum arrives from memory while its model is being expanded.
    for p in range(0, len(flux), LANES):
        prefetch(flux, p)
        prefetch(weight, p)
    _model(arm, row, coefficients, own, arm.rows[:-1])
    for p in range(len(flux)):
        residuals[p] = weight[p] * (flux[p] - model[p])
    if len(arm.ripples):
        whiten(arm.rows[1:], weight, arm.ripples[row])


@step
def _model(arm: _Pieces, row: int, coefficients: Array, own: Array, rows: Array) -> None:
    """Fill rows[0] with the model, and the rest with its weighted derivatives.

    Those are along all the parameters, or along the continuum's alone, as the rows have room.
    """
    n_terms, n_amounts = len(arm.continuum.rows) - 1, arm.stationary.shapes.shape[1]
    n_star, weight = len(own) - n_terms - n_amounts, arm.weight[row]
    end = len(coefficients) + n_star if len(rows) == len(coefficients) + len(own) else 1
    position = arm.position[min(row, len(arm.position) - 1)]
    abscissa = arm.abscissa[min(row, len(arm.abscissa) - 1)]
    star, terms, amounts = own[:n_star], own[n_star:][:n_terms], own[n_star + n_terms :]
    expand_star(arm.star, row, coefficients, star, position, rows[:end])
    multiply_by_continuum(
        arm.continuum, row, terms, abscissa, weight, rows[:end], rows[end:][:n_terms]
    )
    if n_amounts:
        add_stationary(arm.stationary, row, amounts, weight, rows[0], rows[end + n_terms :])
