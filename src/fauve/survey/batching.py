"""Join the spectra of many files for speed, but only where that changes no bit of any fit."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from fauve.jit import Array
from fauve.spectra import Spectra, concatenate


def batches(chunks: Sequence[Spectra]) -> Iterator[tuple[Array, Spectra]]:
    """Yield each layout's spectra, with their rows in `chunks` taken end to end."""
    alike: dict[Hashable, list[int]] = {}
    for i, chunk in enumerate(chunks):
        alike.setdefault(_layout(chunk), []).append(i)
    ends = np.cumsum([0, *map(len, chunks)])
    for members in alike.values():
        rows = np.concatenate([np.arange(ends[i], ends[i + 1]) for i in members])
        yield rows, concatenate([chunks[i] for i in members])


def _layout(spectra: Spectra) -> Hashable:
    instrument = spectra.wavelength, spectra.resolution, spectra.fwhm, spectra.correlation
    return (
        spectra.flux.dtype,
        spectra.medium,
        spectra.arms,
        None if spectra.error is None else spectra.error.dtype,
        spectra.barycentric is None,
        *map(_shared, instrument),
        *((name, column.dtype.kind) for name, column in spectra.columns.items()),
    )


def _shared(values: Any) -> Hashable:
    """Return what must agree: the values that hold for all spectra, or else only their shape."""
    if values is None:
        return None
    return values.shape[1] if values.ndim == 2 else values.tobytes()
