"""`Noise`: the weights of one arm's pixels, and how a fit's residuals revise them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fauve.kernels.jit import Array, Real, aligned_copy, kernel, step
from fauve.likelihood.banded import banded_sandwich
from fauve.models.spectrum.noise.outliers import OUTLIER_SIGMAS, clipped_rms, reject, without_spikes
from fauve.models.spectrum.noise.ripples import Ripples, chi_square
from fauve.models.spectrum.preparing.cleaning import LEAST_NOISE
from fauve.models.spectrum.preparing.pixels import Errors, Pixels
from fauve.models.spectrum.preparing.prepared import PreparedGrid
from fauve.models.spectrum.settings import ModelSettings

# Where neighbours correlate more than this, an outlier has leaked into them too.
_LEAKY = 0.3

# A pixel in which the emulator's variance is this share of the flux squared is left out.
_USELESS = np.float32(0.25)

# Structure is looked for in runs of pixels as long as this many sigmas of a line.
_RUN_SIGMAS = 5.0

# An estimate of the noise that moves by less than this is not worth another fit.
_SETTLED = 0.03


class Noise(NamedTuple):
    """The noise of n spectra on w pixels. It begins as `Errors`, whose fields it shares.

    Attributes:
        stated: (n, w) `given`, lowered by the emulator's own scatter.
        share: (n,) of the pixels' variance that is the data's, and not the emulator's.
        weight: (n, w) `stated` for the pixels in use, and 0 for the rest.
        covered: (n, 2) the range of `pixels.position` that has a model at each one's velocity.
        n_rejected: (n,) outlying pixels.
        structure: (n,) the variance of the residuals' sums over `run` pixels, over what their own
            scatter and `lags` would give. It is measured only if `run` is not 0.
        threshold: the sigmas beyond which a pixel is an outlier.
    """

    given: Array
    n_used: Array
    snr: Array
    known: Array
    lags: Array
    inflation: Array
    n_spikes: Array
    stated: Array
    share: Array
    weight: Array
    covered: Array
    n_rejected: Array
    structure: Array
    run: int
    threshold: float
    ripples: Ripples

    @classmethod
    def of(
        cls, pixels: Pixels, errors: Errors, prepared: PreparedGrid, settings: ModelSettings
    ) -> Noise:
        """Narrow peaks are left out of a robust fit until there is a model to judge them by."""
        n, weight = len(pixels.flux), errors.given
        stated = aligned_copy(weight) if prepared.has_scatter else weight
        if settings.robust:
            weight = without_spikes(pixels.flux, weight, errors.inflation)
        elif settings.velocities or prepared.has_scatter:
            weight = aligned_copy(weight)
        covered, n_rejected = np.tile([-np.inf, np.inf], (n, 1)), np.zeros(n, int)
        threshold, ripples = (
            OUTLIER_SIGMAS if settings.robust else np.inf,
            Ripples.of(prepared, weight),
        )
        # A calibration has measured the structure that is usual, and has its own tests of it.
        pixel, width = np.ptp(prepared.setup.span) / weight.shape[1], prepared.width.mean()
        run = (
            0
            if prepared.amplitudes
            else int(np.clip(_RUN_SIGMAS * width / max(pixel, 1e-12), 4, 64))
        )
        return cls(
            *errors,
            stated,
            np.ones(n),
            weight,
            covered,
            n_rejected,
            np.ones(n),
            run,
            threshold,
            ripples,
        )

    @property
    def correlated(self) -> Array:
        """(n,) true where neighbouring pixels share their noise."""
        return np.count_nonzero(self.lags, axis=1) > 0

    @property
    def redundancy(self) -> Array:
        """(n,) the factor by which correlation raises the variance of chi-square."""
        return 1 + 2 * np.einsum("nl,nl->n", self.lags, self.lags)

    def unsettled(self) -> Array:
        """Tell which rows have outliers, a level or ripples to be found from their residuals."""
        return ~self.known | (self.threshold < np.inf or len(self.ripples.gains) > 0)

    def drop(self, unusable: Array) -> None:
        """Leave some of the (n, w) pixels out for good."""
        self.given[unusable] = self.stated[unusable] = self.weight[unusable] = 0
        self.n_used[:] = np.count_nonzero(self.weight, axis=1)

    def keep_within(self, pixels: Pixels, covered: Array | None) -> None:
        """Leave out the pixels beyond any (n, 2) range of positions."""
        if covered is not None:
            self.covered[:] = covered
            _keep_within(pixels.position, self.covered, self.weight, self.n_used)

    def add_scatter(
        self, pixels: Pixels, prepared: PreparedGrid, rows: Array, kinds: Array, shifts: Array
    ) -> None:
        """Allow for the emulator's scatter in some rows, as it is for their kinds and shifts."""
        if prepared.has_scatter:
            offsets = shifts / (prepared.pixel_size or 1)
            _add_scatter(
                self, pixels, rows, kinds, offsets, prepared.scatter**2, prepared.local_variance
            )
        self.ripples.plan(rows, pixels, self.weight)

    def review(
        self,
        pixels: Pixels,
        rows: Array,
        fitted: Array,
        covered: Array | None,
        n_parameters: float,
        absorbed: float,
    ) -> Array:
        """Weigh some rows afresh by their residuals from `fitted`, and return which have changed.

        The fit has taken `n_parameters` from the noise, and a share `absorbed` from the ripples.
        """
        if covered is not None:
            moved = np.abs(covered[:, 0] - self.covered[rows, 0]) > 1
            self.covered[rows[moved]] = covered[moved]
        changed = np.zeros(len(rows), bool)
        _review(self, pixels, rows, fitted, n_parameters, changed)
        self.ripples.review(rows, pixels, fitted, self.weight, absorbed, changed)
        return changed

    def covariance(self, rows: Array, design: Array, influence: Array) -> Array:
        """Return the (k, r, r) covariance of `influence` (k, r, m) times a design's gradient."""
        return (
            banded_sandwich(design, influence, self.lags[rows]) / self.inflation[rows, None, None]
        )


@kernel
def _add_scatter(
    noise: Noise,
    pixels: Pixels,
    rows: Array,
    kinds: Array,
    offsets: Array,
    least: float,
    variance: Array,
) -> None:
    one, local = np.float32(1), np.empty(pixels.flux.shape[1], np.float32)
    for slot, i in enumerate(rows):
        position, table = pixels.position[min(i, len(pixels.position) - 1)], variance[kinds[slot]]
        offset, last = np.float32(offsets[slot] - 0.5), np.float32(len(table) - 1)
        for p in range(len(local)):
            local[p] = table[np.uint32(min(max(position[p] - offset, np.float32(0)), last))]
        # Where the level of the noise is measured, it takes in the scatter that all pixels have.
        everywhere, inflation = np.float32(least * noise.known[i]), np.float32(noise.inflation[i])
        flux, given, stated, weight = (
            pixels.flux[i],
            noise.given[i],
            noise.stated[i],
            noise.weight[i],
        )
        n_stated = n_used = shares = np.float32(0)
        for p in range(len(local)):
            share = one / (one + inflation * (everywhere + local[p]) * (flux[p] * given[p]) ** 2)
            stated[p] = new = given[p] * np.sqrt(share) if local[p] < _USELESS else np.float32(0)
            weight[p] = new if weight[p] > 0 else np.float32(0)
            n_stated, n_used = n_stated + np.float32(new > 0), n_used + np.float32(weight[p] > 0)
            shares += share if new > 0 else np.float32(0)
        noise.share[i], noise.n_used[i] = shares / max(n_stated, one), n_used


@kernel
def _keep_within(position: Array, covered: Array, weight: Array, n_used: Array) -> None:
    for i in range(len(weight)):
        n_used[i] = _within(position[min(i, len(position) - 1)], covered[i], weight[i], weight[i])


@step
def _within(position: Array, covered: Array, weight: Array, out: Array) -> Real:
    """Copy the weights of the covered pixels, and return how many are in use."""
    low, high, count = np.float32(covered[0]), np.float32(covered[1]), np.float32(0)
    for p in range(len(weight)):
        kept = weight[p] if (position[p] >= low) & (position[p] <= high) else np.float32(0)
        count += np.float32(kept > 0)
        out[p] = kept
    return count


@kernel
def _review(
    noise: Noise, pixels: Pixels, rows: Array, fitted: Array, n_parameters: float, changed: Array
) -> None:
    width, gains = pixels.flux.shape[1], noise.ripples.gains
    kept, sizes = np.empty(width, np.float32), np.zeros(width + 2, np.float32)
    for slot, i in enumerate(rows):
        flux, model, weight = pixels.flux[i], fitted[slot], noise.weight[i]
        position, least = (
            pixels.position[min(i, len(pixels.position) - 1)],
            LEAST_NOISE * noise.snr[i],
        )
        n_usable = _within(position, noise.covered[i], noise.stated[i], kept)
        to_sigmas = np.float32(noise.inflation[i] ** 0.5)
        for p in range(width):
            sizes[p + 1] = abs(flux[p] - model[p]) * kept[p] * to_sigmas
        scatter, factor = clipped_rms(sizes, n_usable, noise.threshold), 1.0
        bar = noise.threshold * max(scatter, 1.0 if noise.known[i] else least)
        leaky = noise.lags.shape[1] > 0 and noise.lags[i, 0] > _LEAKY
        count = noise.n_used[i] = reject(sizes, np.float32(bar), leaky, kept)
        noise.n_rejected[i] = n_usable - count
        if noise.run:
            noise.structure[i] = _structure(flux, model, kept, noise.run, noise.lags[i])
        if not noise.known[i] and count > n_parameters:
            if len(gains):
                # The level is that of what the ripples leave.
                for p in range(width):
                    sizes[p + 1] = (flux[p] - model[p]) * min(kept[p], weight[p])
                scatter = to_sigmas * (chi_square(sizes[1:-1], weight, gains[i]) / count) ** 0.5
            factor = float(max(scatter * (count / (count - n_parameters)) ** 0.5, least))
            factor = factor if factor > 0 and abs(factor - 1) > _SETTLED else 1.0
            noise.snr[i] /= factor
        changed[slot] = _adopt(kept, np.float32(1 / factor), noise.given[i], weight) > 0


@step
def _structure(flux: Array, model: Array, weight: Array, run: int, lags: Array) -> float:
    singly, together, expected = 0.0, 0.0, 1.0
    for first in range(0, len(flux), run):
        total = squares = np.float32(0)
        for p in range(first, min(first + run, len(flux))):
            residual = (flux[np.uint64(p)] - model[np.uint64(p)]) * weight[np.uint64(p)]
            total, squares = total + residual, squares + residual * residual
        singly, together = singly + float(squares), together + float(total * total)
    for lag in range(min(len(lags), run)):
        expected += 2 * lags[lag] * (1 - (lag + 1) / run)
    return together / (expected * singly) if singly > 0 else 1.0


@step
def _adopt(kept: Array, factor: Real, given: Array, weight: Array) -> Real:
    """Take up new weights times `factor`, and return how many differ from the old."""
    differences = np.float32(0)
    for p in range(len(kept)):
        new = kept[p] * factor
        differences += np.float32(new != weight[p])
        given[p] *= factor
        weight[p] = new
    return differences
