"""One arm of a block of spectra: model = star x continuum + shapes that stay put, plus noise.

A spectrum's rows stay in cache from the expansion of its model to its normal equations.
"""

from copy import copy
from dataclasses import replace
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
from fauve.models.spectrum.settings import LIGHT_RATIO, SCALE, ModelSettings
from fauve.models.spectrum.terms.additive import Stationary, stationary, sum_stationary
from fauve.models.spectrum.terms.airglow import Airglow
from fauve.models.spectrum.terms.continuum import Continuum, legendre, multiply_by_continuum
from fauve.models.spectrum.terms.spline import (
    Spline,
    count_knots,
    eliminate_spline,
    fit_spline,
    piece_length,
    subtract_spline,
)
from fauve.models.spectrum.terms.star import Optics, Star, expand_star, mix_stars
from fauve.models.spectrum.uniform import Shortcut, Uniform

# Where the airglow has shapes, they absorb this share of the ripples' degrees of freedom. With it,
# simulated ripples are found at their true size.
_ABSORBED_BY_AIRGLOW = 0.55


class _Pieces(NamedTuple):
    """An arm as its kernels see it. `added` and `rows` are scratch space for one spectrum."""

    star: Optics
    continuum: Continuum
    spline: Spline
    stationary: Stationary
    flux: Array
    position: Array
    abscissa: Array
    weight: Array
    ripples: Array
    added: Array
    rows: Array


class Request(NamedTuple):
    """Where to evaluate k of an arm's spectra.

    Attributes:
        rows: (k,) which they are.
        cells: (s k,) whose local bases to use, for each of s stars in turn.
        coefficients: (s k, 1 + r, components) of the model, and its derivatives along r directions.
        responses: (k, e, 2, c) coefficients of what e elements add to that, and of their slopes.
        own: (k, own) values of the arm's `parameters`.
    """

    rows: Array
    cells: Array
    coefficients: Array
    responses: Array
    own: Array

    @property
    def size(self) -> int:
        """The number of derivatives, plus one for the residuals."""
        n_inputs = self.coefficients.shape[1] - 1 + self.responses.shape[1]
        return self.own.shape[1] + 1 + self.n_stars * n_inputs

    @property
    def n_stars(self) -> int:
        return len(self.cells) // max(len(self.rows), 1) or 1

    def without_derivatives(self) -> "Request":
        return self._replace(coefficients=self.coefficients[:, :1].copy())


class Arm:
    """One arm of n spectra, with the grid that was prepared for it.

    Attributes:
        parameters: all but the labels: the star's, those of any `second` star, and the `rest`,
            of which `terms` are the continuum's.
        n_knots: how many more unknowns a spline takes from the data.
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
        (n, width), names = (
            pixels.flux.shape,
            range(0 if prepared.has_spline else prepared.degree + 1),
        )
        self.star = Star(prepared, settings, window.arm, n)
        self._piece = prepared.has_spline * piece_length(width, np.ptp(np.log(prepared.observed)))
        self.n_knots = count_knots(self._piece, width)
        self.continuum = Continuum(np.zeros((n, 2), np.float32), aligned(len(names) + 1, width))
        self.terms = [
            Parameter(f"continuum {k} of arm {window.arm}", reported=False) for k in names
        ]
        self.terms = [SCALE] if settings.continuum == "scale" else self.terms
        airglow = Airglow.of(prepared)
        shapes = [*airglow, *(term for term in settings.terms if not term.moves)]
        amounts, self.stationary = stationary(prepared, shapes, pixels, noise.given)
        self.rest = [*self.terms, *amounts]
        second = [
            replace(p, name="rv_b") if p in self.star.velocity else p for p in self.star.parameters
        ]
        self.second = [LIGHT_RATIO, *second] if settings.binary else []
        self.parameters = [*self.star.parameters, *self.second, *self.rest]
        self._glowing = sum(np.ptp(term.window) / np.ptp(prepared.observed) for term in airglow)
        self._in_gaps: Array | bool = False
        self._pieces: dict[int, _Pieces] = {}

    def responding(self, responses: Array) -> "Arm":
        """Return the same data and noise, with a star that has these `Optics.responses`."""
        arm = copy(self)
        arm.star, arm._pieces, arm._takes_shortcut = copy(self.star), {}, False
        arm.star.responses = responses
        return arm

    def place(self, shifts: Array) -> None:
        """Fix what depends on the (n,) shifts in ln(wavelength), above all the pixels in use."""
        self.star.place(self.pixels, shifts)
        self._pieces.clear()
        if len(self.prepared.gaps):
            self._in_gaps = self.prepared.in_gaps(self.pixels.position, shifts)
            self.noise.drop(self._in_gaps)
        self.noise.keep_within(self.pixels, self._covered(shifts))
        self.noise.add_scatter(
            self.pixels, self.prepared, np.arange(len(shifts)), self.star.kinds, shifts
        )
        self.continuum.span(self.pixels.abscissa, self.noise.weight)

    def classify(self, rows: Array, points: Array, shifts: Array) -> Array:
        """Give some rows the errors of stars like these points. Return which have changed kind."""
        kinds = self.prepared.emulator.kinds(points)
        changed = kinds != self.star.kinds[rows]
        self.star.kinds[rows], self.star.cells[rows] = kinds, self.star.bases.cells(points)
        self.noise.add_scatter(
            self.pixels, self.prepared, rows[changed], kinds[changed], shifts[changed]
        )
        return changed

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
        covered, noise = self._covered(shifts), self.noise
        changed = noise.review(
            self.pixels, rows, fitted, covered, n_parameters + self.n_knots, absorbed
        )
        anew = ~noise.known[rows]  # Their level has changed, and the scatter's share with it.
        noise.add_scatter(
            self.pixels, self.prepared, rows[anew], self.star.kinds[rows[anew]], shifts[anew]
        )
        return changed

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

    def normal_equations(self, at: Request) -> Array:
        """Return (k, size, size), as `Model.normal_equations` does."""
        systems, others = np.empty((len(at.rows), at.size, at.size)), np.arange(len(at.rows))
        if self._takes_shortcut:
            shortcut = self.prepared.cached(Shortcut)
            others = shortcut.normal_equations(self.uniform, at.rows, at.coefficients, systems)
        if len(others):
            _equations(self._with_rows(at.size), at, others, systems)
        return systems

    def continuum_equations(self, at: Request) -> Array:
        """Return the normal equations of the continuum's terms alone."""
        n, size = len(at.rows), len(self.terms) + 1
        systems = np.empty((n, size, size))
        _equations(self._with_rows(size), at.without_derivatives(), np.arange(n), systems)
        return systems

    def linearise(self, at: Request) -> Array:
        """Return (k, size, w), as `Model.linearise` does."""
        designs = aligned(len(at.rows), at.size, self.pixels.flux.shape[1])
        _designs(self._with_rows(at.size), at, designs)
        return designs

    def residuals(self, at: Request) -> Array:
        """Return the (k, w) last row of `linearise` alone."""
        designs = aligned(len(at.rows), len(self.terms) + 1, self.pixels.flux.shape[1])
        _designs(self._with_rows(designs.shape[1]), at.without_derivatives(), designs)
        return designs[:, -1]

    def predict(self, at: Request, continuum: bool = True) -> Array:
        """Return the (k, w) model flux, in the units of `pixels.flux`, or without its continuum."""
        models = aligned(len(at.rows), self.pixels.flux.shape[1])
        _models(self._with_rows(0), at.without_derivatives(), continuum, models)
        return models

    def _with_rows(self, size: int) -> _Pieces:
        """Return the pieces, with room for the model and `size` rows more."""
        if size not in self._pieces:
            pixels, width = self.pixels, self.pixels.flux.shape[1]
            rows, spline = aligned(1 + size, width), Spline.of(self._piece, width, 1 + size)
            terms = self.star.optics(rows), self.continuum, spline, self.stationary
            data = pixels.flux, pixels.position, pixels.abscissa, self.noise.weight
            self._pieces[size] = _Pieces(
                *terms, *data, self.noise.ripples.gains, aligned(3, width), rows
            )
        return self._pieces[size]


@kernel
def _equations(arm: _Pieces, at: Request, chosen: Array, systems: Array) -> None:
    for i in chosen:
        penalty = _design(arm, at, i)
        gram(arm.rows[1:], systems[i])
        if len(arm.spline.ramp):
            eliminate_spline(arm.spline, arm.rows[1:-1], systems[i])
            systems[i, -1, -1] += penalty


@kernel
def _designs(arm: _Pieces, at: Request, designs: Array) -> None:
    for i in range(len(designs)):
        _design(arm, at, i)
        if len(arm.spline.ramp):
            subtract_spline(arm.spline, arm.rows[1:-1])
        for r in range(designs.shape[1]):
            scale(arm.rows[1 + r], 1, designs[i, r])


@kernel
def _models(arm: _Pieces, at: Request, continuum: bool, models: Array) -> None:
    for i in range(len(models)):
        if continuum:
            _model(arm, at, i, arm.rows)
        else:
            _star(arm, at, i, arm.rows)
        scale(arm.rows[0], 1, models[i])


@step
def _design(arm: _Pieces, at: Request, i: int) -> float:
    """Fill `arm.rows` with the model, and then the whitened derivatives and residuals."""
    flux, weight = arm.flux[at.rows[i]], arm.weight[at.rows[i]]
    # The spectrum arrives from memory while its model is being expanded.
    for p in range(0, len(flux), LANES):
        prefetch(flux, p)
        prefetch(weight, p)
    penalty, model, residuals = _model(arm, at, i, arm.rows[:-1]), arm.rows[0], arm.rows[-1]
    for p in range(len(flux)):
        residuals[p] = weight[p] * (flux[p] - model[p])
    if len(arm.ripples):
        whiten(arm.rows[1:], weight, arm.ripples[at.rows[i]])
    return penalty


@step
def _model(arm: _Pieces, at: Request, i: int, rows: Array) -> float:
    """Fill rows[0] with the model, and the rest with its weighted derivatives.

    Those are along all the parameters, or along the continuum's alone, as the rows have room.
    Returns what a spline adds to chi-square.
    """
    row, continuum, added, rest = at.rows[i], arm.continuum, arm.added[0], arm.added[1]
    n_terms, n_amounts = len(continuum.rows) - 1, arm.stationary.shapes.shape[1]
    end = max(len(rows) - n_terms - n_amounts, 1)
    own, flux, weight = (
        at.own[i, at.own.shape[1] - n_terms - n_amounts :],
        arm.flux[row],
        arm.weight[row],
    )
    _star(arm, at, i, rows[:end])
    if n_amounts:
        sum_stationary(arm.stationary, row, own[n_terms:], weight, added, rows[end + n_terms :])
        for p in range(len(flux)):
            rest[p] = flux[p] - added[p]
    if len(arm.spline.ramp):
        penalty = fit_spline(
            arm.spline, rows[0], rest if n_amounts else flux, weight, continuum.rows[-1]
        )
    else:
        penalty, abscissa = 0.0, arm.abscissa[min(row, len(arm.abscissa) - 1)]
        legendre(own[:n_terms], abscissa, continuum.frame[row], continuum.rows)
    multiply_by_continuum(continuum, weight, rows[:end], rows[end : end + n_terms])
    for p in range(len(flux) if n_amounts else 0):
        rows[0, p] += added[p]
    return penalty


@step
def _star(arm: _Pieces, at: Request, i: int, rows: Array) -> None:
    """Fill rows[0] with the model of one star or two, and any more rows with its derivatives."""
    row, n_stars = at.rows[i], len(at.cells) // len(at.rows)
    position, n_own = arm.position[min(row, len(arm.position) - 1)], arm.star.n_parameters
    half = max(len(rows) // n_stars, 1)
    first, second = rows[:half], rows[half:] if len(rows) > 1 else arm.added[2:]
    for star in range(n_stars):
        j, own = star * len(at.rows) + i, at.own[i, star * (n_own + 1) :]
        cell, out = at.cells[j], second if star else first
        expand_star(arm.star, row, cell, at.coefficients[j], at.responses[i], own, position, out)
    if n_stars > 1:
        mix_stars(first, second, at.own[i, n_own])
