"""How the reference spectra differ from the models, once all else is taken out of them.

A spectrum's continuum, small shifts, rotation and outliers are judged against what the other stars
lead one to expect, which depends on them in turn. So the two are found in alternate rounds.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.ndimage import median_filter

from fauve.kernels.jit import Array
from fauve.learning.continuum import Continuum
from fauve.learning.references import References
from fauve.learning.regression import RIDGES, Features, Kernel, bands, regress, tune
from fauve.learning.velocities import FASTEST, fixed_pattern, rotating, widening
from fauve.models.spectrum.settings import ModelSettings
from fauve.spectra.resampling import Resampling

_ROUNDS = 4
_OUTLIER_SIGMAS = 5.0
_SPIKE_SIGMAS, _SPIKE_PIXELS = 6.0, 15

# The models' error, relative to the flux, until it is known, and the least that it is taken to be.
_FIRST_ERROR, _LEAST_ERROR = 0.2, 1e-4

# A pixel's error is not known until it has this share of the greatest weight.
_LEAST_COVERING = 0.05

# A continuum under this share of the median flux leaves nothing to measure.
_FAINTEST = 1e-3

# Each further instrument may differ from the first by the smoothest features of the process.
_OWN_FEATURES, _OWN_SIZE = 20, 0.5

# No star counts for more than this many typical ones.
_MOST_WEIGHT = 4.0

# This share of each instrument's stars is taken not to rotate.
_SLOW = 0.25

# Shifts that differ by less than this many pixels cannot show what is fixed in the observed frame.
_LEAST_SHIFTS = 0.15


@dataclass(eq=False)
class Residuals:
    """n stars on p pixels, in the units of the models.

    Attributes:
        points: (n, d) their parameters.
        instruments: (n,).
        trust: (n,) in their parameters, from 0 to 1.
        models: (n, p) the plain models.
        kernel: of the process that is fitted to `values`.
        values: (n, p) the flux less the models, with what is expected where it was not measured.
        measured: (n, p).
        noise: (n, p) the stated variance of `values`.
        variance: (p,) of a typical star about the process, beyond its noise.
        misfit: (n,) each star's variance, relative to `noise` + `variance`.
    """

    points: Array
    instruments: Array
    trust: Array
    models: Array
    kernel: Kernel
    values: Array = field(init=False)
    measured: Array = field(init=False)
    noise: Array = field(init=False)
    variance: Array = field(init=False)
    misfit: Array = field(init=False)

    def weights(self) -> Array:
        """Return (n, bands) weights, which are 1 for a typical star that covers the band."""
        columns = []
        for band in bands(len(self.variance)):
            total = self.noise[:, band] + self.variance[band]
            precision = np.mean(self.measured[:, band] / total, axis=1) / self.misfit
            counted = precision[(precision > 0) & (self.trust > 0)]
            precision /= np.median(counted) if len(counted) else 1
            columns.append(precision / (1 + (precision - 1) / _MOST_WEIGHT))
        return np.column_stack(columns)

    def sigma(self) -> Array:
        """Return the (p,) error of a good star, by which to judge what is negligible."""
        return np.sqrt(
            self.variance + np.quantile(self.noise[:: len(self.noise) // 100 + 1], 0.1, axis=0)
        )

    def regress(self, stars: Array, missing: Array | None = None) -> tuple[Features, Array, Array]:
        """Fit the process to some stars.

        Returns its features, their (m, p) coefficients for the first instrument, and what the
        others lead one to expect of each of the n stars.
        """
        trust = self.trust * stars
        features = Features(self.kernel, self.points[trust > 0])
        shared = features(self.points)
        others = np.unique(self.instruments[trust > 0])[1:]
        own = [
            _OWN_SIZE * shared[:, :_OWN_FEATURES] * (self.instruments == k)[:, None] for k in others
        ]
        weights = self.weights() * trust[:, None]
        found, expected = regress(
            np.hstack([shared, *own]), self.values, weights, self.kernel.ridge * RIDGES, missing
        )
        return features, found[: shared.shape[1]], expected

    def measure(
        self,
        references: References,
        axis: Array,
        levels: Array,
        blurs: Sequence[Resampling | None],
        settings: ModelSettings,
    ) -> None:
        """Fill in the values and their variances, and tune the kernel.

        Args:
            references: the spectra.
            axis: their (p,) ln(wavelength).
            levels: (n,) the flux that is 1 in the models' units, if no continuum is fitted.
            blurs: for each instrument that is coarser than the pixels, what smooths them to it.
            settings: say which continuum is fitted, and whether velocity and rotation are.
        """
        (n, p), setting, moving = references.flux.shape, settings.continuum, settings.velocities
        self.values, self.noise = np.zeros((2, n, p), np.float32)
        self.measured = np.zeros((n, p), bool)
        self.variance, self.misfit = np.full(p, _FIRST_ERROR**2, np.float32), np.ones(n)
        expected, fixed = np.zeros((2, n, p), np.float32)
        rotation, more = np.zeros((2, n))
        for lap in range(_ROUNDS):
            # What the stars' continua have in common must go into the models, or only a fit with
            # these very knots could take it out. So the first rounds have a stiff one.
            continuum = levels if setting is None else Continuum(axis, setting, lap < _ROUNDS // 2)
            for i in range(n):
                model, blur = self.models[i] + expected[i], blurs[self.instruments[i]]
                model = rotating(model if blur is None else blur(model[None])[0], rotation[i])
                misses = self._compare(i, references, continuum, model + fixed[i])
                if moving:
                    slope = np.gradient(model + fixed[i])
                    misses -= slope * self._amount(i, slope, misses)
                    more[i] = self._amount(i, widening(model), misses)
                self.values[i] = expected[i] + misses * self.measured[i]
            rotation = self._mend_rotation(rotation, rotation + more, expected)
            if not lap:
                self._begin()
            if lap == _ROUNDS // 2:
                self._tune()
            expected = self.regress(np.ones(n), ~self.measured)[2]
            left = (self.values - expected) * self.measured
            self._update_variances(left)
            if lap < _ROUNDS - 1:
                self._add_fixed_patterns(left, references.shifts, fixed)

    def _begin(self) -> None:
        """Fill the gaps with typical values, and cut cosmic rays down before they are learnt."""
        sample = slice(None, None, len(self.values) // 500 + 1)
        some = np.ma.masked_array(self.values[sample], ~self.measured[sample])
        typical = np.ma.median(some, axis=0).filled(0)
        usual = np.ma.median(np.abs(some - typical), axis=0).filled(0)
        for values, measured in zip(self.values, self.measured, strict=True):
            offsets = (values - typical) * measured
            own = np.median(np.abs(offsets[measured])) if measured.any() else 0
            limit = _SPIKE_SIGMAS * 1.4826 * np.maximum(usual, own)
            values[:] = typical + np.clip(offsets, -limit, limit)

    def _tune(self) -> None:
        """Tune the kernel on the fullest pixels, since stand-ins favour the one that made them."""
        weights = self.weights().mean(axis=1) * self.trust * (self.instruments == 0)
        covering = self.measured[weights > 0].sum(axis=0)
        full = covering >= np.median(covering)
        self.kernel = tune(
            self.kernel, self.points, self.values[:, full] / self.sigma()[full], weights
        )

    def _compare(
        self, i: int, references: References, continuum: Continuum | Array, model: Array
    ) -> Array:
        """Divide a spectrum by its continuum, and return how it misses a model, without spikes."""
        good = np.isfinite(references.flux[i])
        flux, noise = np.where(good, references.flux[i], 0), references.noise[i]
        if isinstance(continuum, Continuum):
            weight = good / (noise + self.variance)
            level = continuum.fit(flux, model, weight)
            variance = self.misfit[i] * (noise + self.variance * level**2) + 1e-30
            weight = good / (variance + ((flux - level * model) / _OUTLIER_SIGMAS) ** 2)
            level = continuum.fit(flux, model, weight)
        else:
            level = np.full(len(flux), continuum[i] / references.units[i])
        self.measured[i] = good & (level > _FAINTEST)
        level = np.maximum(level, _FAINTEST)
        self.noise[i] = noise / level**2
        limit = _OUTLIER_SIGMAS * np.sqrt(self.misfit[i] * (self.noise[i] + self.variance))
        return np.clip(flux / level - model, -limit, limit) * self.measured[i]

    def _amount(self, i: int, shape: Array, misses: Array) -> float:
        """Return how much of a shape there is in a star's misses."""
        weighted = shape * self.measured[i] / (self.noise[i] + self.variance)
        return float(weighted @ misses / (weighted @ shape + 1))

    def _mend_rotation(self, rotation: Array, found: Array, expected: Array) -> Array:
        """Return new (n,) squares of vsini in pixels, and take what they add out of `values`."""
        # Lines that are too deep in the models pass for rotation, so the slower stars set its zero.
        zeros = [
            np.quantile(found[self.instruments == k], _SLOW) for k in np.unique(self.instruments)
        ]
        mended = np.clip(found - np.take(zeros, self.instruments), 0, FASTEST**2)
        for i in np.flatnonzero(mended != rotation):
            slope = widening(rotating(self.models[i] + expected[i], rotation[i]))
            self.values[i] -= (mended[i] - rotation[i]) * slope * self.measured[i]
        return mended

    def _update_variances(self, left: Array) -> None:
        """Measure `misfit` and `variance` from (n, p) residuals, and cut the spikes off those."""
        counts, trusted = np.maximum(self.measured.sum(axis=1), 1), self.trust > 0
        for again in (False, True):
            if again:
                # A spike must not hide in the variance that it gives its own pixel.
                usual = self.noise + median_filter(self.variance, _SPIKE_PIXELS)
                limit = _SPIKE_SIGMAS * np.sqrt(usual * self.misfit[:, None].astype(np.float32))
                np.clip(left, -limit, limit, out=left)
            squares = left**2
            power = np.sum(squares / (self.noise + self.variance), axis=1) / counts
            self.misfit = np.maximum(power / (np.median(power[trusted]) or 1), 0.25)
            weights = (self.trust * self.weights().mean(axis=1)).astype(np.float32)
            total = np.maximum(weights @ self.measured, 1e-9)
            found = weights @ squares / total
            found = np.maximum(found - weights @ (self.noise * self.measured) / total, found / 10)
            known = total > _LEAST_COVERING * total.max()
            least = max(np.median(found[known]) / 10, _LEAST_ERROR**2)
            self.variance = np.where(known, found + least, _FIRST_ERROR**2).astype(np.float32)

    def _add_fixed_patterns(self, left: Array, shifts: Array, fixed: Array) -> None:
        weights = self.weights().mean(axis=1) * self.trust
        for k in np.unique(self.instruments[weights > 0]):
            rows = np.flatnonzero(self.instruments == k)
            if np.median(np.abs(shifts[rows] - np.median(shifts[rows]))) > _LEAST_SHIFTS:
                fixed[rows] += fixed_pattern(left[rows], weights[rows], shifts[rows])
