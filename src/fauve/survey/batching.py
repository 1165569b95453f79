"""Join the spectra of many files for speed, but only where that changes no bit of any fit."""

from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from fauve.kernels.jit import Array
from fauve.spectra import Spectra, concatenate


def batches(chunks: Sequence[Spectra], moving: bool) -> Iterator[tuple[Array, Spectra]]:
    """Yield each layout's spectra, with their rows in `chunks` taken end to end.

    Where a velocity is fitted, as `moving` says, the spectra need not share their pixels.
    """
    alike: dict[Hashable, list[int]] = {}
    for i, chunk in enumerate(chunks):
        alike.setdefault(_layout(chunk, moving), []).append(i)
    ends = np.cumsum([0, *map(len, chunks)])
    for members in alike.values():
        rows = np.concatenate([np.arange(ends[i], ends[i + 1]) for i in members])
        yield rows, concatenate([chunks[i] for i in members])


def _layout(spectra: Spectra, moving: bool) -> Hashable:
    width = spectra.stated_width
    # Spectra that leave something unsaid are understood only on the grid's own pixels.
    stated = all(fact is not None for fact in (spectra.wavelength, spectra.medium, width))
    pixels: Hashable = spectra.arms, _shared(spectra.wavelength), _shared(width)
    if moving and stated and width.ndim != 1:
        pixels = len(spectra.arms), width.ndim or width.tobytes()
    return (
        pixels,
        spectra.fwhm is None,
        spectra.medium,
        spectra.flux.dtype,
        None if spectra.error is None else spectra.error.dtype,
        spectra.barycentric is None,
        _shared(spectra.correlation),
        *((name, column.dtype.kind) for name, column in spectra.columns.items()),
    )


def _shared(values: Array | None) -> Hashable:
    """Return what must agree: the values that hold for all spectra, or else only their shape."""
    if values is None:
        return None
    return values.shape[1] if values.ndim == 2 else values.tobytes()
