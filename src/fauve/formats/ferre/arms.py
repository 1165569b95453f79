"""Sort pixels that have their own wavelengths into an arm for each segment of a grid."""

import numpy as np

from fauve.kernels.jit import Array


def is_within(wavelength: Array, spans: Array) -> Array:
    """Return (segments, ...) whether each wavelength lies in each of (segments, 2) spans."""
    return np.array([(wavelength >= low) & (wavelength <= high) for low, high in spans])


def arrange(wavelength: Array, spans: Array) -> tuple[tuple[int, ...], Array | None]:
    """Return the arms' sizes, and the place of each of (n or 1, pixels) wavelengths within them.

    The places are None if nothing need move. Arms rise, and are as long as their longest row.
    """
    if len(spans) == 1 and (np.diff(wavelength) >= 0).all():
        return (wavelength.shape[1],), None
    segment = _segments(wavelength, spans)
    counts = np.stack([(segment == k).sum(axis=1) for k in range(len(spans))], axis=1)
    sizes = counts.max(axis=0)
    padding_before = np.cumsum(sizes - counts, axis=1) - (sizes - counts)
    rank = np.argsort(np.lexsort((wavelength, segment)))
    return tuple(sizes[sizes > 0].tolist()), rank + np.take_along_axis(padding_before, segment, 1)


def _segments(wavelength: Array, spans: Array) -> Array:
    """Return the segment that each pixel is in, or else the nearest.

    Where two overlap, as a spectrograph's arms do, wavelengths turn back between the arms. So a
    pixel goes to the segment that holds most of its unbroken run.
    """
    steps = np.diff(wavelength, prepend=np.nan)
    turns = steps * np.nansum(np.sign(steps), axis=1, keepdims=True) < 0
    turns[:, 0] = True
    run = np.cumsum(turns)
    claims = [
        np.where(
            within,
            np.bincount(run, within.ravel())[run].reshape(within.shape),
            -np.minimum(np.abs(wavelength - low), np.abs(wavelength - high)),
        )
        for within, (low, high) in zip(is_within(wavelength, spans), spans, strict=True)
    ]
    return np.argmax(claims, axis=0)


def placed(values: Array, places: Array, width: int) -> Array:
    """Return rows with their values at `places`, and NaN or False elsewhere."""
    n = max(len(np.atleast_2d(values)), len(places))
    rows = np.full((n, width), False if values.dtype == bool else np.nan)
    np.put_along_axis(rows, places, values, axis=1)
    return rows[0] if n == 1 and values.ndim == 1 else rows
