"""The global search for a radial velocity, which every method shares.

The data's lines are correlated with those of a few typical models. The score is the fall in
chi-square from a featureless spectrum. Past the grid's ends the models count as featureless too,
so every velocity is judged on the same pixels, however little margin the grid has.
"""

from collections.abc import Sequence

import numpy as np

from fauve.kernels.jit import LANES, Array, aligned_copy, kernel, padded, step
from fauve.kernels.products import combine_one
from fauve.models.spectrum.arm import Arm
from fauve.models.spectrum.guessing.reduced_basis import BINNING, ReducedBasis, bin_pixels
from fauve.models.spectrum.preparing.prepared import PreparedGrid
from fauve.spectra.wavelengths import SPEED_OF_LIGHT, doppler

_TEMPLATES = 8
_CANDIDATES = 256

# Lines are measured against the mean of this many bins on each side: ten line widths.
_HALF_WINDOW = 16

# A template's power changes slowly with the lag, so it is summed over runs of this many bins.
_RUN = 4

MOST_PEAKS = 3

# Another peak is worth a fit if it is this close in chi-square, plus this share of the score that
# the templates may lose by not being the right model.
_CLOSE = 10.0
_MISMATCH = 0.15


class VelocitySearch:
    """The templates of one prepared grid.

    Attributes:
        shifts: the shifts in ln(wavelength) that are tried, one bin apart.
        templates: (bins, t), so that one long product gives every lag of every template.
        squares: their means over the run that starts at each bin.
    """

    def __init__(self, prepared: PreparedGrid) -> None:
        self.bin_size = BINNING * prepared.pixel_size
        least, greatest = prepared.shifts / self.bin_size
        n_lags = padded(int(np.ceil(greatest) - np.floor(least)) + 3, LANES // _TEMPLATES)
        lags = int(np.floor(least)) - 1 + np.arange(n_lags)
        self.shifts = lags * self.bin_size
        low, high = (np.array(prepared.setup.span) - prepared.axis[0]) / self.bin_size
        self.first_bin, self.n_bins = int(low) - 6, padded(int(high - low) + 12, _RUN)
        lines = _typical_lines(prepared.cached(ReducedBasis))
        # Row j of the templates meets the data's first bin at the greatest lag less j.
        bins = self.first_bin - lags[-1] + np.arange(self.n_bins + n_lags)
        axis = prepared.axis[0] + bins * self.bin_size
        covered = (bins >= 0) & (bins < lines.shape[1])
        covered &= (axis >= prepared.valid[0]) & (axis <= prepared.valid[1])
        self.templates = aligned_copy(
            (lines.take(bins, axis=1, mode="clip") * covered).T, width=_TEMPLATES
        )
        runs = np.lib.stride_tricks.sliding_window_view(self.templates**2, _RUN, axis=0)
        self.squares = aligned_copy(runs.mean(axis=2), width=_TEMPLATES)

    def scores(self, arm: Arm, flux: Array) -> Array:
        """Return the (n, shifts) score of the best template, for some flux on an arm's pixels."""
        scores = np.empty((len(flux), len(self.shifts)))
        data = flux, arm.noise.weight, arm.pixels.position, float(BINNING * self.first_bin)
        _score(*data, self.templates, self.squares, np.empty((4, self.n_bins), np.float32), scores)
        return scores


def find_velocities(
    arms: Sequence[Arm], lower: Array, upper: Array, fluxes: Sequence[Array]
) -> tuple[Array, Array]:
    """Search the fluxes of arms that move together.

    Returns (n, MOST_PEAKS) likely km/s, the best first and then NaN, and (n,) the highest score.
    """
    searches = [arm.prepared.cached(VelocitySearch) for arm in arms]
    shifts = min(searches, key=lambda search: search.bin_size).shifts
    total = np.zeros((len(lower), len(shifts)))
    for search, arm, flux in zip(searches, arms, fluxes, strict=True):
        scores = search.scores(arm, flux)
        if search.shifts is not shifts:
            place = np.interp(shifts, search.shifts, np.arange(len(search.shifts)))
            below = np.minimum(place.astype(int), len(search.shifts) - 2)
            scores = scores[:, below] + (place - below) * np.diff(scores)[:, below]
        total += scores
    peaks = np.full((len(lower), MOST_PEAKS), np.nan)
    _find_peaks(total, shifts, doppler(lower), doppler(upper), peaks)
    velocities = np.clip(SPEED_OF_LIGHT * np.expm1(peaks), lower[:, None], upper[:, None])
    return velocities, total.max(axis=1)


def _typical_lines(reduced: ReducedBasis) -> Array:
    """Return the lines of a few models that stand for the whole grid, by spherical k-means."""
    nodes = np.random.default_rng(0).permutation(len(reduced.prepared.emulator.grid))[:_CANDIDATES]
    models = reduced.prepared.factors.coefficients[nodes] @ reduced.components
    lines = _lines_of(np.ascontiguousarray(models, np.float32))
    lines /= np.linalg.norm(lines, axis=1, keepdims=True) + np.float32(1e-30)
    centres = lines[:1]
    for _ in range(_TEMPLATES - 1):
        centres = np.vstack([centres, lines[(lines @ centres.T).max(axis=1).argmin()]])
    for _ in range(5):
        members = (lines @ centres.T).argmax(axis=1) == np.arange(_TEMPLATES)[:, None]
        centres = members @ lines + np.float32(1e-3) * centres
        centres /= np.linalg.norm(centres, axis=1, keepdims=True) + np.float32(1e-30)
    return centres


@kernel
def _lines_of(models: Array) -> Array:
    lines, sums = np.empty_like(models), np.zeros((2, models.shape[1] + 2 * _HALF_WINDOW + 1))
    for i in range(len(models)):
        _high_pass(models[i], np.ones(models.shape[1], np.float32), sums, lines[i])
    return lines


@step
def _high_pass(values: Array, root_weights: Array, sums: Array, lines: Array) -> None:
    """Set `lines` to the values less their running mean, times the squared weights.

    `sums` is room for two cumulative sums, with half a window of zeros before them.
    """
    totals, counts = sums[0, _HALF_WINDOW + 1 :], sums[1, _HALF_WINDOW + 1 :]
    total = count = 0.0
    for q in range(len(totals)):
        if q < len(values):
            total, count = total + values[q], count + (root_weights[q] > 0)
        totals[q], counts[q] = total, count
    totals, counts = totals[_HALF_WINDOW:], counts[_HALF_WINDOW:]
    for q in range(len(values)):
        mean = np.float32(totals[q] - sums[0, q]) / np.float32(max(counts[q] - sums[1, q], 1.0))
        lines[q] = (values[q] - mean) * root_weights[q] ** 2


@kernel
def _score(
    flux: Array,
    root_weight: Array,
    position: Array,
    offset: float,
    templates: Array,
    squares: Array,
    work: Array,
    scores: Array,
) -> None:
    values, root_weights, lines, weights = (
        work[0],
        work[1],
        work[2],
        work[3, : work.shape[1] // _RUN],
    )
    n_lags, sums = scores.shape[1], np.zeros((2, len(lines) + 2 * _HALF_WINDOW + 1))
    overlap, power = (
        np.empty(n_lags * _TEMPLATES, np.float32),
        np.empty(n_lags * _TEMPLATES, np.float32),
    )
    for i in range(len(flux)):
        places = position[min(i, len(position) - 1)]
        bin_pixels(flux[i], root_weight[i], places, offset, values, root_weights)
        _high_pass(values, root_weights, sums, lines)
        for run in range(len(weights)):
            weights[run] = 0
            for q in range(_RUN):
                weights[run] += root_weights[_RUN * run + q] ** 2
        combine_one(lines, templates, _TEMPLATES, overlap)
        combine_one(weights, squares, _RUN * _TEMPLATES, power)
        for j in range(len(overlap)):
            fits = (overlap[j] > 0) & (power[j] > 0)
            overlap[j] = overlap[j] * (overlap[j] / power[j]) if fits else np.float32(0)
        for j in range(n_lags):
            best = np.float32(0)
            for t in range(_TEMPLATES):
                best = max(best, overlap[_TEMPLATES * j + t])
            scores[i, n_lags - 1 - j] = best


@kernel
def _find_peaks(scores: Array, shifts: Array, lower: Array, upper: Array, peaks: Array) -> None:
    """Fill `peaks` with the highest maxima within the bounds, each refined by a parabola."""
    size, last = shifts[1] - shifts[0], len(shifts) - 1
    heights, places = np.empty(len(shifts)), np.empty(len(shifts))
    for i in range(len(scores)):
        first = min(max(int(np.floor((lower[i] - shifts[0]) / size)), 1), last - 1)
        end = min(max(int(np.ceil((upper[i] - shifts[0]) / size)), first), last - 1)
        count = 0
        for j in range(first, end + 1):
            before, here, after = scores[i, j - 1], scores[i, j], scores[i, j + 1]
            if (here > before or j == first) and (here >= after or j == end):
                bend = 2 * here - before - after
                offset = min(max((after - before) / (2 * bend), -1.0), 1.0) if bend > 0 else 0.0
                heights[count] = here + offset * (after - before - offset * bend) / 2
                places[count] = shifts[j] + offset * size
                count += 1
        _keep_highest(heights[:count], places, peaks[i])
        if np.isnan(peaks[i, 0]) or not scores[i].any():
            peaks[i, 0] = 0


@step
def _keep_highest(heights: Array, places: Array, peaks: Array) -> None:
    least = -np.inf
    for rank in range(min(len(peaks), len(heights))):
        best = 0
        for j in range(len(heights)):
            best = j if heights[j] > heights[best] else best
        if heights[best] < least:
            return
        least = max(least, (1 - _MISMATCH) * heights[best] - _CLOSE)
        peaks[rank], heights[best] = places[best], -np.inf
