"""MATISSE: each parameter as the projection of the spectrum on one vector.

The method is that of Recio-Blanco, Bijaoui & de Laverny (2006, MNRAS 370, 141). Equations are
numbered as in "Parameter Estimation from an Optimal Projection in a Local Environment".

    Equation 4        the vectors B, as sums of models      `regress`
    Equation 5        the projection                        `_project`
    Equations 6, 7    direct inversion                      `_direct`
    Equation 8        the training set, restored            `regress`
    Equation 9        least squares, by Landweber           `_landweber`
    Figure 1          B0, then Bf until it settles          `Projector.first`, `Projector.walk`

The defaults go beyond the paper in three ways. The inversion is regularised by each spectrum's own
noise (`_regularised`). An environment is centred on its node and tapered to the size of the errors,
and the pull towards the node is undone (environment.py). And each estimate has a covariance.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from fauve.checks import check_count
from fauve.kernels.jit import Array, kernel, step
from fauve.projection.cache import ProjectionCache
from fauve.projection.checks import check_choice, check_threshold
from fauve.projection.coordinates import Observed, ReducedModels
from fauve.projection.environment import Environments, stalling, stretching, surround
from fauve.projection.walk import Walk, settle

Inversion = Literal["regularised", "direct", "landweber"]

_MOST_GLOBAL_MODELS = 8192

# Coordinates are float32, so eigenvalues this far below the greatest are rounding noise.
_SMALLEST_EIGENVALUE = 1e-12


@dataclass(frozen=True, kw_only=True)
class Matisse:
    """The settings of MATISSE, for `Fitter(method=...)`.

    Attributes:
        inversion: "regularised" by each spectrum's noise; "direct", which is exact on the nodes but
            amplifies noise; or "landweber".
        global_inversion: that of B0, if it differs.
        iterations: Landweber's steps.
        centre: measure spectra and parameters from the environment's "node", or its "mean".
        local: whether to go on from B0 to Bf.
        threshold: a fit is rejected if the observed and the restored spectrum correlate less than
            this, once the loss that is due to noise is allowed for.
        retry: whether to fit a doubtful spectrum again, from the nearest model.
        megabytes: the memory for the projections of each instrument.
    """

    inversion: Inversion = "regularised"
    global_inversion: Inversion | None = None
    iterations: int = 1000
    centre: Literal["node", "mean"] = "node"
    local: bool = True
    threshold: float = 0.95
    retry: bool = True
    megabytes: int = 256

    def __post_init__(self) -> None:
        check_choice("inversion", self.inversion, _FILTERS)
        check_choice("global_inversion", self.global_inversion or self.inversion, _FILTERS)
        check_choice("centre", self.centre, ("node", "mean"))
        check_count("iterations", self.iterations, 1)
        check_count("megabytes", self.megabytes, 1)
        check_threshold(self.threshold)

    @property
    def is_tuned(self) -> bool:
        """Whether the local projections follow from each spectrum's noise."""
        return self.inversion == "regularised" and self.centre == "node" and self.local


# An inversion is a filter: the share of each eigenvector of C that it restores.


def _direct(eigenvalues: Array, noise: Array, iterations: int) -> Array:
    """Equation 7, alpha = C^-1 Theta. Where C is singular, this is the solution of Equation 9."""
    return np.ones_like(eigenvalues)


def _landweber(eigenvalues: Array, noise: Array, iterations: int) -> Array:
    """Equation 9, after so many steps of alpha += C^T (Theta - C alpha) / |C|^2 from zero."""
    return 1 - (1 - (eigenvalues / eigenvalues.max(axis=1, keepdims=True)) ** 2) ** iterations


def _regularised(eigenvalues: Array, noise: Array, iterations: int) -> Array:
    """Equation 7 with the noise's variance on the diagonal of C, as if the models were noisy."""
    return eigenvalues / (eigenvalues + noise**2)


_FILTERS = {"regularised": _regularised, "direct": _direct, "landweber": _landweber}


class Projections(NamedTuple):
    """The projections of n environments: parameters = offsets + vectors @ spectrum.

    Attributes:
        vectors: (n, d, k) B.
        offsets: (n, d).
        gain: (n, d, d) the covariance that noise of unit variance causes.
        bias: (n, d, d) the covariance of what the projection misses without any noise.
    """

    vectors: Array
    offsets: Array
    gain: Array
    bias: Array

    def covariance(self, noise: Array) -> Array:
        """Return the (n, d, d) covariance of the estimates at an (n,) noise."""
        return self.gain * noise[:, None, None] ** 2 + self.bias


def regress(
    spectra: Array, parameters: Array, noise: Array, inversion: Inversion, iterations: int = 1
) -> Projections:
    """Return the projections that best restore (n, J, d) parameters from (n, J, k) spectra.

    Both are measured from the environment's centre, and multiplied by the roots of the models'
    weights, which sum to one.
    """
    # Equation 6 is Theta = C alpha, with C = S S^T, and Equation 4 is B = S^T alpha. Together they
    # give B = (S^T S)^-1 S^T Theta. That matrix has the eigenvalues of C, and is only k x k.
    eigenvalues, axes = np.linalg.eigh(spectra.mT @ spectra)
    real = eigenvalues > _SMALLEST_EIGENVALUE * eigenvalues[:, -1:]
    eigenvalues = np.where(real, eigenvalues, np.finfo(float).tiny)
    restored = real * _FILTERS[inversion](eigenvalues, noise[:, None], iterations)
    vectors = (parameters.mT @ spectra @ axes * (restored / eigenvalues)[:, None]) @ axes.mT
    # By Equation 8 a direct inversion misses nothing. What any other misses is its bias.
    missed = parameters - spectra @ vectors.mT
    return Projections(
        vectors, np.zeros(vectors.shape[:2]), vectors @ vectors.mT, missed.mT @ missed
    )


class Projector:
    """B0 and every Bf of one instrument, each built when a spectrum first needs it."""

    def __init__(self, reduced: ReducedModels, settings: Matisse) -> None:
        self.reduced, self.settings, self.grid = reduced, settings, reduced.grid
        self.unit = float(np.linalg.norm(reduced.spread))
        self.most_bytes = settings.megabytes * 2**20 // 2
        self.b0 = ProjectionCache(self._build_global, 1, self.unit, self.most_bytes)
        self.bf = ProjectionCache(self._build_local, len(self.grid), self.unit, self.most_bytes)

    def first(self, observed: Observed) -> Array:
        """Step 1 of Figure 1: return the (n, d) preliminary estimates, by B0."""
        rows = np.arange(len(observed.noise))
        return self._estimate(*self.b0.fetch(0 * rows, self._levels(observed)), observed, rows)

    def walk(self, observed: Observed, starts: Array) -> Walk:
        """Step 2 of Figure 1: project on the Bf of the nearest node, until that stays the same."""
        if not self.settings.local:
            return Walk(starts, np.zeros(len(starts), int), np.ones(len(starts), bool))
        levels = self._levels(observed)

        def project(rows: Array, nodes: Array) -> Array:
            return self._estimate(*self.bf.fetch(nodes, levels[rows]), observed, rows)

        return settle(self.grid.layout, starts, project)

    def used(self, observed: Observed, walk: Walk) -> tuple[Projections, Array]:
        """Return stored projections, and which of them each walk ended with."""
        return (self.bf if self.settings.local else self.b0).fetch(
            walk.nodes, self._levels(observed)
        )

    def _levels(self, observed: Observed) -> Array:
        return self.bf.levels(np.maximum(observed.noise, self.reduced.least_noise))

    def _estimate(
        self, stored: Projections, slots: Array, observed: Observed, rows: Array
    ) -> Array:
        return _project(stored, slots, observed.coordinates, observed.noise, rows, self.grid.bounds)

    def environments(self, nodes: Array, noise: Array) -> Environments:
        """Return the nearest models of some nodes: all alike, or tapered to suit a noise."""

        def errors(around: Environments, parameters: Array) -> Array:
            offsets = around.offsets(self.reduced.coordinates), around.offsets(parameters)
            return regress(*offsets, noise, "regularised").covariance(noise)

        return surround(self.grid.layout, nodes, errors if self.settings.is_tuned else None)

    def _build_global(self, _: Array, noise: Array) -> Projections:
        members = np.random.default_rng(0).permutation(len(self.grid))[:_MOST_GLOBAL_MODELS]
        inversion = self.settings.global_inversion or self.settings.inversion
        return self._about_mean(np.tile(members, (len(noise), 1)), noise, inversion)

    def _build_local(self, nodes: Array, noise: Array) -> Projections:
        around, settings = self.environments(nodes, noise), self.settings
        if settings.centre == "mean":
            return self._about_mean(around.members, noise, settings.inversion)
        spectra, parameters = self.reduced.coordinates, self.grid.parameters
        offsets = around.offsets(spectra), around.offsets(parameters)
        found = regress(*offsets, noise, settings.inversion, settings.iterations)
        if settings.is_tuned:
            errors = found.covariance(noise), around.precision(parameters), around.steps
            found = found._replace(
                vectors=stretching(*errors) @ found.vectors,
                bias=found.bias + stalling(*errors, np.ptp(self.grid.bounds, axis=0)),
            )
        return _centred(found, spectra[nodes], parameters[nodes])

    def _about_mean(self, members: Array, noise: Array, inversion: Inversion) -> Projections:
        """Subtract the means of the spectra and the parameters first, as the paper does."""
        both = self.reduced.coordinates[members].astype(float), self.grid.parameters[members]
        means = [values.mean(axis=1) for values in both]
        spectra, parameters = (
            (values - mean[:, None]) / members.shape[1] ** 0.5
            for values, mean in zip(both, means, strict=True)
        )
        found = regress(spectra, parameters, noise, inversion, self.settings.iterations)
        return _centred(found, *means)


def _centred(found: Projections, spectra: Array, parameters: Array) -> Projections:
    """Set the offsets so that the (n, k) central spectra give the (n, d) central parameters."""
    return found._replace(offsets=parameters - np.sum(found.vectors * spectra[:, None], axis=2))


@kernel
def _project(
    stored: Projections, slots: Array, spectra: Array, noise: Array, rows: Array, bounds: Array
) -> Array:
    """Equation 5, for some rows of (n, k) spectra."""
    estimates = np.empty((len(rows), bounds.shape[1]))
    for i, row in enumerate(rows):
        slot, inside = slots[i], True
        for a in range(bounds.shape[1]):
            total = stored.offsets[slot, a]
            for k in range(spectra.shape[1]):
                total += stored.vectors[slot, a, k] * spectra[row, k]
            estimates[i, a] = total
            inside &= bounds[0, a] <= total <= bounds[1, a]
        if not inside:
            _return_to_edge(estimates[i], stored.gain[slot], stored.bias[slot], noise[row], bounds)
    return estimates


@step
def _return_to_edge(point: Array, gain: Array, bias: Array, noise: float, bounds: Array) -> None:
    """Bring back the parameter that is most sigmas outside, and those that correlate with it."""
    worst, most, pull = 0, 0.0, 0.0
    for a in range(len(point)):
        back = min(max(point[a], bounds[0, a]), bounds[1, a]) - point[a]
        variance = gain[a, a] * noise**2 + bias[a, a]
        if variance > 0 and back**2 / variance > most:
            worst, most, pull = a, back**2 / variance, back / variance
    for a in range(len(point)):
        if a != worst:
            point[a] += pull * (gain[a, worst] * noise**2 + bias[a, worst])
        point[a] = min(point[a], bounds[1, a]) if point[a] > bounds[0, a] else bounds[0, a]
