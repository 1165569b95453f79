"""From the references and their parameters to a grid."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fauve.fitting.spectra.fitter import Fitter
from fauve.fitting.spectra.settings import Settings
from fauve.grid import Grid
from fauve.grid.calibration import Calibration
from fauve.kernels.jit import Array
from fauve.kernels.parallel import one_blas_thread
from fauve.learning.fits import Fits, fit_sets, select
from fauve.learning.foundations import Foundation, Start
from fauve.learning.labels import Labels, require_enough
from fauve.learning.model_errors import Allowances, Kinds, describe_errors, log_neighbours
from fauve.learning.references import Pixels, line_widths, to_rest
from fauve.learning.regression import Kernel
from fauve.learning.residuals import Residuals
from fauve.spectra import Spectra
from fauve.spectra.resampling import Resampling, resampling

# A star must cover this share of the pixels.
_LEAST_PIXELS = 0.2

# This quantile of the pixels' scatter is taken to be in all of them.
_SHARED_SCATTER = 0.15


@dataclass(frozen=True, eq=False)
class Recipe:
    """How to learn, and how the spectra are to be fitted."""

    foundation: Foundation
    allowances: Allowances
    settings: Settings

    def fit(self, grid: Grid, sets: Sequence[Spectra]) -> tuple[Fits, list[Array]]:
        return fit_sets(Fitter(grid, **self.settings.keywords()), sets)


class Lesson:
    """Reference stars at known parameters, ready to be learnt from in any combination.

    Attributes:
        usable: (n,) true for the stars that have enough pixels.
        kinds: into which those fall.
    """

    def __init__(
        self, recipe: Recipe, sets: Sequence[Spectra], labels: Labels, start: Start, trust: Array
    ) -> None:
        self.recipe, self.sets, self.start = recipe, sets, start
        foundation, pixels, points = recipe.foundation, start.pixels, start.points
        settings = recipe.settings
        references = to_rest(sets, start.shifts, pixels, settings)
        covered = np.isfinite(references.flux).mean(axis=1)
        self.usable = covered > _LEAST_PIXELS * np.quantile(covered, 0.9)
        trust, varying = np.where(self.usable, trust, 0.0), foundation.varying(labels)
        require_enough(trust, "have enough pixels in common")
        models, levels = foundation.models(points, pixels, references.units)
        kernel = Kernel.usual(foundation.names, points[trust > 0], varying)
        instruments = np.unique(labels.instruments, return_inverse=True)[1]
        self.residuals = Residuals(points, instruments, trust, models, kernel)
        blurs = [None, *(_blur(spectra, pixels) for spectra in sets[1:])]
        with one_blas_thread():
            self.residuals.measure(references, pixels.axis, levels, blurs, settings)
        own = line_widths(sets[0], pixels.medium, pixels.axis, 50) / start.sharpness
        self.own_width = float(own.mean() / pixels.width.mean())
        self.kinds = Kinds(self.residuals.kernel, points[trust > 0])
        # A parameter without useful labels gets a weak prior, or it soaks up the others' noise.
        width = np.maximum(2 * points.std(axis=0), np.ptp(foundation.bounds, axis=0) / 4)
        self.prior = np.where(varying | (width == 0), np.nan, [np.median(points, axis=0), width])

    def grid(self, stars: Array) -> Grid:
        """Return the grid that some of the stars teach, as yet with no floor."""
        residuals, pixels, d = self.residuals, self.start.pixels, self.prior.shape[1]
        weights = residuals.weights() * (stars * residuals.trust)[:, None]
        with one_blas_thread():
            features, coefficients, expected = residuals.regress(stars)
            errors = [
                describe_errors(
                    residuals, expected, near[:, None] * weights, pixels, self.recipe.allowances
                )
                for near in self.kinds.weights(residuals.points)
            ]
            nuisance, scatter = (np.array(part, np.float32) for part in zip(*errors, strict=True))
            least = np.quantile(scatter, _SHARED_SCATTER) / self.recipe.allowances.scatter
            grid, node_weights, correction = self.recipe.foundation.grid(
                features, coefficients, pixels, residuals.sigma()
            )
        teachers = residuals.points[stars & (residuals.trust > 0)]
        return grid.with_calibration(
            Calibration(
                wavelength=np.exp(pixels.axis),
                line_width=pixels.width,
                sharpness=self.start.sharpness,
                weights=node_weights,
                correction=correction,
                kinds=self.kinds.of(grid.parameters),
                nuisance=nuisance,
                scatter=float(least),
                local_scatter=np.sqrt(np.maximum(scatter**2 - least**2, 0)),
                floor=np.zeros((len(scatter), d, d)),
                log_neighbours=log_neighbours(residuals.kernel, grid.parameters, teachers),
                uncalibrated=np.zeros(d),
                strangest=np.inf,
                prior=self.prior,
                own_width=self.own_width,
            )
        )

    def test(self, taught: Array, tried: Array) -> Fits:
        """Fit some stars with the grid that others teach."""
        return self.recipe.fit(self.grid(taught), select(self.sets, tried))[0]


def _blur(spectra: Spectra, pixels: Pixels) -> Resampling:
    """Return what takes the pixels to an instrument's resolution, where that is coarser."""
    own = line_widths(spectra, pixels.medium, pixels.axis, 50)
    return resampling(pixels.axis, pixels.axis, np.sqrt(np.maximum(own**2 - pixels.width**2, 0)))
