"""An image's background and noise, its peaks, and their rough sizes, with SEP (Barbary 2016)."""

from typing import NamedTuple

import numpy as np

from fauve.errors import FauveError
from fauve.kernels.jit import Array
from fauve.spectra.wavelengths import FWHM_PER_SIGMA

# Peaks are fitted from this share of the threshold, since a fit finds more than a fixed filter.
_LENIENCE = 0.9

# A patch of exact zeros this wide, in an image that is not of a few counts, is padding.
_PADDING = 5
_MANY_COUNTS = 10

# An image without noise is given this share of its largest value.
_LEAST_NOISE = 1e-7

_LONGEST_HALF_WIDTH = 40
_BRIGHT = 10


class Sky(NamedTuple):
    """An image and its sky. `excess` is the image less its `background`, or NaN."""

    excess: Array
    background: Array
    noise: Array


def measure_sky(values: Array, box: int, error: float | Array | None = None) -> Sky:
    """Estimate the background, and the noise unless `error` gives it, in boxes of this side."""
    from scipy import ndimage

    missing = ~np.isfinite(values)
    whole = bool((values == np.rint(values)).all(where=~missing))
    sparse_counts = whole and (values == 1).sum() >= (values > _MANY_COUNTS).sum()
    if error is None and not sparse_counts and (zero := values == 0).sum() > _PADDING**2:
        missing |= ndimage.binary_opening(zero, np.ones((_PADDING, _PADDING)))
    if missing.all():
        raise FauveError("the image has no usable pixels; check the file, its HDU and its plane")
    background, noise = _background(values, missing, box)
    if whole:
        # Where most pixels hold no count, clipping finds no noise, and every count is a source.
        noise = np.maximum(noise, 1)
    if error is not None:
        noise = np.broadcast_to(error, values.shape)
        missing |= ~((noise > 0) & np.isfinite(noise))
    return Sky(np.where(missing, np.nan, values - background), background, noise)


def _background(values: Array, missing: Array, box: int) -> tuple[Array, Array]:
    import sep

    # SEP works in float32, so it is given numbers near 1.
    sample = values[~missing][:: max(1, values.size // 100_000)]
    level = np.median(sample)
    unit = np.abs(sample - level).mean() or 1.0
    scaled = np.where(missing, 0, (values - level) / unit).astype(np.float32, order="C")
    found = sep.Background(scaled, mask=np.ascontiguousarray(missing), bw=box, bh=box)
    # Splines between boxes can undershoot beside a bright source.
    least = max(0.1 * found.globalrms, _LEAST_NOISE * max(float(np.abs(scaled).max()), 1))
    return found.back(float) * unit + level, np.fmax(found.rms(float), least) * unit


def detect(sky: Sky, threshold: float, sigma: float, box: int) -> Array:
    """Return the (n, 2) x and y of peaks, after smoothing by a Gaussian of this sigma."""
    import sep
    from scipy import ndimage

    missing = np.isnan(sky.excess)
    smooth = ndimage.gaussian_filter(
        np.where(missing, 0, sky.excess / sky.noise), sigma, mode="constant"
    )
    # The noise of the smoothed map is measured, which allows for any correlation in the image. It
    # cannot be less than that of white noise.
    scatter = np.maximum(_background(smooth, missing, box)[1], 1 / (2 * np.sqrt(np.pi) * sigma))
    smooth = (smooth / scatter).astype(np.float32, order="C")
    level = _LENIENCE * threshold
    sep.set_extract_pixstack(max(300_000, 2 * int(np.count_nonzero(smooth > level))))
    sep.set_sub_object_limit(100_000)
    # The contrast is low, so that a faint source is kept beside a bright one.
    found = sep.extract(
        smooth, level, minarea=1, filter_kernel=None, deblend_cont=1e-4, clean=False
    )
    places = np.column_stack([found["xpeak"], found["ypeak"]])
    return places[~missing[places[:, 1], places[:, 0]]].astype(float)


def rough_sources(sky: Sky, places: Array, least_sigma: float) -> Array:
    """Return (n, 7) round sources in the lecture's form, sized at half their height."""
    x, y = nearest_pixels(sky.excess, places)
    steps = np.arange(_LONGEST_HALF_WIDTH)
    peak = np.nan_to_num(sky.excess[y, x])
    half_widths = []
    for dx, dy in ((1, 0), (-1, 0), (0, 1), (0, -1)):
        ray = cut(sky.excess, x[:, None] + dx * steps, y[:, None] + dy * steps)
        fallen = ~(ray > peak[:, None] / 2) | (steps == steps[-1])
        half_widths.append(fallen.argmax(axis=1) - 0.5)
    # Neighbours lengthen some rays, and edges shorten others.
    sigma = np.median(half_widths, axis=0) * 2 / FWHM_PER_SIGMA
    bright = peak > _BRIGHT * sky.noise[y, x]
    usual = np.median(sigma[bright]) if bright.any() else 1.5
    sigma = np.maximum(np.where(bright, sigma, usual), least_sigma)
    return np.column_stack([peak, *places.T, sigma, sigma, 0 * peak, 0 * peak])


def nearest_pixels(image: Array, places: Array) -> Array:
    """Return the (2, n) x and y of the image's pixels that are nearest to (n, 2) places."""
    return np.clip(np.rint(places), 0, np.array(image.shape[::-1]) - 1).astype(int).T


def cut(image: Array, x: Array, y: Array) -> Array:
    """Return the pixels at these whole x and y, with NaN beyond the edges."""
    height, width = image.shape
    inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
    return np.where(inside, image[y.clip(0, height - 1), x.clip(0, width - 1)], np.nan)
