"""One arm of a block of spectra: model = star x continuum + shapes that stay put, plus noise.

A spectrum's rows stay in cache from the expansion of its model to its normal equations.
"""

from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fauve.kernels.jit import LANES, Array, aligned, kernel, step
from fauve.kernels.products import gram, multiply, scale
from fauve.kernels.vectors import prefetch
from fauve.likelihood.parameters import Parameter
from fauve.models.spectrum.noise.noise import Noise
from fauve.models.spectrum.noise.ripples import whiten
from fauve.models.spectrum.preparing.pixels import Pixels
from fauve.models.spectrum.preparing.prepared import PreparedGrid
from fauve.models.spectrum.preparing.setup import Window
from fauve.models.spectrum.settings import LIGHT_RATIO, SCALE, ModelSettings
from fauve.models.spectrum.terms.additive import (
    Stationary,
    differentiate_stationary,
    stationary,
    sum_stationary,
)
from fauve.models.spectrum.terms.airglow import Airglow
from fauve.models.spectrum.terms.continuum import Continuum, legendre
from fauve.models.spectrum.terms.spline import (
    Spline,
    count_knots,
    eliminate_spline,
    fit_spline,
    piece_length,
    subtract_spline,
)
from fauve.models.spectrum.terms.star import (
    Optics,
    Star,
    differentiate_star,
    expand_star,
    shift_star,
)
from fauve.models.spectrum.uniform import Shortcut, Uniform

# Where the airglow has shapes, they absorb this share of the ripples' degrees of freedom. With it,
# simulated ripples are found at their true size.
_ABSORBED_BY_AIRGLOW = 0.55

# The rows of `_Pieces.work`.
_STARS, _EXCESS, _ADDED, _MODEL, _GAIN = range(5)


class _Pieces(NamedTuple):
    """An arm as its kernels see it. From `work` on, they are scratch space for one spectrum."""

    star: Optics
    continuum: Continuum
    spline: Spline
    stationary: Stationary
    flux: Array
    position: Array
    abscissa: Array
    weight: Array
    ripples: Array
    work: Array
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

    @property
    def order(self) -> Array:
        """An order in which to take the spectra, so that each finds its cell's basis in cache."""
        return np.argsort(self.cells[: len(self.rows)], kind="stable")

    def without_derivatives(self) -> "Request":
        return self._replace(coefficients=self.coefficients[:, :1].copy())


class Arm:
    """One arm of n spectra, with the grid that was prepared for it.

    Attributes:
        parameters: all but the labels: the star's, those of any `second` star, and the `rest`,
            of which `terms` are the continuum's.
        n_knots: how many more unknowns a spline takes from the data.
        unexplained: (n, w) the flux less the model at the last review, if velocities are fitted.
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
        self.unexplained = aligned(n * bool(settings.velocities), width)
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
        if len(self.unexplained):
            _subtract(self.pixels.flux, rows, fitted, self.unexplained)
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
        systems, order = np.empty((len(at.rows), at.size, at.size)), at.order
        if self._takes_shortcut:
            shortcut = self.prepared.cached(Shortcut)
            order = shortcut.normal_equations(self.uniform, at.rows, at.coefficients, systems)
        if len(order):
            _linearise(self._with_rows(at.size), at, order, systems, aligned(0, 0, 0))
        return systems

    def continuum_equations(self, at: Request) -> Array:
        """Return the normal equations of the continuum's terms alone."""
        size, at = len(self.terms) + 1, at.without_derivatives()
        systems = np.empty((len(at.rows), size, size))
        _linearise(self._with_rows(size), at, at.order, systems, aligned(0, 0, 0))
        return systems

    def linearise(self, at: Request) -> Array:
        """Return (k, size, w), as `Model.linearise` does."""
        return self._designs(at, at.size)

    def residuals(self, at: Request) -> Array:
        """Return the (k, w) last row of `linearise` alone."""
        return self._designs(at.without_derivatives(), len(self.terms) + 1)[:, -1]

    def _designs(self, at: Request, size: int) -> Array:
        designs = aligned(len(at.rows), size, self.pixels.flux.shape[1])
        _linearise(self._with_rows(size), at, at.order, np.empty((0, 0, 0)), designs)
        return designs

    def predict(self, at: Request, continuum: bool = True) -> Array:
        """Return the (k, w) model flux, in the units of `pixels.flux`, or without its continuum."""
        models = aligned(len(at.rows), self.pixels.flux.shape[1])
        _models(self._with_rows(1), at.without_derivatives(), at.order, continuum, models)
        return models

    def _with_rows(self, size: int) -> _Pieces:
        """Return the pieces, with room for a design of so many rows."""
        if size not in self._pieces:
            pixels, width = self.pixels, self.pixels.flux.shape[1]
            optics = self.star.optics(1 + self.settings.binary, size, width)
            terms = optics, self.continuum, Spline.of(self._piece, width, size), self.stationary
            data = pixels.flux, pixels.position, pixels.abscissa, self.noise.weight
            work, rows = aligned(5, width), aligned(size, width)
            work[_ADDED] = 0
            self._pieces[size] = _Pieces(*terms, *data, self.noise.ripples.gains, work, rows)
        return self._pieces[size]


@kernel
def _linearise(arm: _Pieces, at: Request, order: Array, systems: Array, designs: Array) -> None:
    """Fill `designs` for the requests in `order` or, if it is empty, their normal equations.

    A kernel for each would take seconds more to compile.
    """
    rows, has_spline = arm.rows, len(arm.spline.ramp) > 0
    for i in order:
        penalty = _design(arm, at, i)
        if len(designs):
            if has_spline:
                subtract_spline(arm.spline, rows[:-1])
            for r in range(len(rows)):
                scale(rows[r], 1, designs[i, r])
        else:
            gram(rows, systems[i])
            if has_spline:
                eliminate_spline(arm.spline, rows[:-1], systems[i])
                systems[i, -1, -1] += penalty


@kernel
def _subtract(flux: Array, rows: Array, models: Array, out: Array) -> None:
    for slot, i in enumerate(rows):
        for p in range(flux.shape[1]):
            out[i, p] = flux[i, p] - models[slot, p]


@kernel
def _models(arm: _Pieces, at: Request, order: Array, continuum: bool, models: Array) -> None:
    for i in order:
        _model(arm, at, i)
        scale(arm.work[_MODEL if continuum else _STARS], 1, models[i])


@step
def _design(arm: _Pieces, at: Request, i: int) -> float:
    """Fill `arm.rows` with the whitened derivatives and residuals.

    Derivatives are along all the parameters if the request has the labels', and else along the
    continuum's alone. Returns what a spline adds to chi-square.
    """
    row, rows, work = at.rows[i], arm.rows, arm.work
    flux, weight, polynomials = arm.flux[row], arm.weight[row], arm.continuum.rows
    # The spectrum arrives from memory while its model is being expanded.
    for p in range(0, len(flux), LANES):
        prefetch(flux, p)
        prefetch(weight, p)
    penalty, n_terms, first_term = _model(arm, at, i), len(polynomials) - 1, 0
    if at.coefficients.shape[1] > 1:
        first_term = len(rows) - 1 - n_terms - arm.stationary.shapes.shape[1]
        multiply(polynomials[-1], weight, 1.0, work[_GAIN])
        _differentiate_stars(arm, at, i, rows[:first_term])
        differentiate_stationary(arm.stationary, row, weight, rows[first_term + n_terms : -1])
    multiply(work[_STARS], weight, 1.0, work[_GAIN])
    for k in range(n_terms):
        multiply(polynomials[k], work[_GAIN], 1.0, rows[first_term + k])
    model, residuals = work[_MODEL], rows[-1]
    for p in range(len(flux)):
        residuals[p] = weight[p] * (flux[p] - model[p])
    if len(arm.ripples):
        whiten(rows, weight, arm.ripples[row], arm.star.starts)
    return penalty


@step
def _model(arm: _Pieces, at: Request, i: int) -> float:
    """Fill the continuum, and `arm.work` up to the model. Return any spline's chi-square."""
    row, continuum, work = at.rows[i], arm.continuum, arm.work
    n_terms, n_amounts = len(continuum.rows) - 1, arm.stationary.shapes.shape[1]
    own, flux = at.own[i, at.own.shape[1] - n_terms - n_amounts :], arm.flux[row]
    stars, added, model, total = work[_STARS], work[_ADDED], work[_MODEL], continuum.rows[-1]
    _stars(arm, at, i)
    if n_amounts:
        sum_stationary(arm.stationary, row, own[n_terms:], added)
    if len(arm.spline.ramp):
        for p in range(len(flux)):
            model[p] = flux[p] - added[p]
        penalty = fit_spline(arm.spline, stars, model, arm.weight[row], total)
    else:
        penalty, abscissa = 0.0, arm.abscissa[min(row, len(arm.abscissa) - 1)]
        legendre(own[:n_terms], abscissa, continuum.frame[row], continuum.rows)
    for p in range(len(flux)):
        model[p] = stars[p] * total[p] + added[p]
    return penalty


@step
def _stars(arm: _Pieces, at: Request, i: int) -> None:
    """Sum the light of one star or two. The second's excess over the first's is kept."""
    row, optics, n_stars = at.rows[i], arm.star, len(arm.star.at_rest)
    position = arm.position[min(row, len(arm.position) - 1)]
    for star in range(n_stars):
        j, own = star * len(at.rows) + i, at.own[i, star * (optics.n_parameters + 1) :]
        expand_star(optics, star, row, at.cells[j], at.coefficients[j], at.responses[i], own)
        shift_star(optics, star, own, position, arm.work[_EXCESS if star else _STARS])
    if n_stars > 1:
        share, both, excess = np.float32(_share(arm, at, i)), arm.work[_STARS], arm.work[_EXCESS]
        for p in range(len(both)):
            excess[p] -= both[p]
            both[p] += share * excess[p]


@step
def _differentiate_stars(arm: _Pieces, at: Request, i: int, rows: Array) -> None:
    """Fill the rows of one star, or of one, the light ratio and another."""
    optics, gain, n_stars = arm.star, arm.work[_GAIN], len(arm.star.at_rest)
    each, second = (len(rows) + 1) // n_stars - 1, _share(arm, at, i) if n_stars > 1 else 0.0
    for star in range(n_stars):
        own, out = at.own[i, star * (optics.n_parameters + 1) :], rows[star * (each + 1) :][:each]
        differentiate_star(optics, star, at.rows[i], own, gain, second if star else 1 - second, out)
    if n_stars > 1:
        multiply(arm.work[_EXCESS], gain, (1 - second) ** 2, rows[each])


@step
def _share(arm: _Pieces, at: Request, i: int) -> float:
    """Return the second star's share of the light."""
    ratio = at.own[i, arm.star.n_parameters]
    return ratio / (1 + ratio)
