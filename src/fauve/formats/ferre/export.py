"""Write a grid in FERRE's text or binary form."""

import math
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fauve.catalog import atomic_output
from fauve.formats.ferre.library import UNSMOOTHED
from fauve.formats.ferre.rows import write_rows
from fauve.grid import Grid
from fauve.grid.compression import CHUNK
from fauve.spectra.resampling import resampling
from fauve.spectra.wavelengths import FWHM_PER_SIGMA

_MOST_SEGMENTS = 10
_MOST_OVERSAMPLING = 4
_LONGEST_COMMENT = 80

# Steps that differ by less than this share of themselves count as equal.
_EVEN = 1e-3


def write_ferre_grid(grid: Grid, path: Path, *, overwrite: bool) -> list[str]:
    """Write `name.dat`, or `name.hdr` and `name.unf`. Return notes on what the form cannot hold."""
    lost = {"the calibration is": grid.calibration, "the elements' responses are": grid.responses}
    notes = [f"{what} left out, since FERRE has none" for what, held in lost.items() if held]
    first, regular = _axes(grid)
    if not regular:
        first["NODEFILE"] = _quoted(path.with_suffix(".nodes").name, 300)
        notes.append(
            "the axes are uneven or have holes, so only a FERRE that takes NODEFILE reads it"
        )
    wavelength, plan = grid.wavelength, None
    if wavelength is not None and not _even_runs(wavelength):
        wavelength = _logarithmic(wavelength)
        plan = resampling(grid.wavelength, wavelength)
        notes.append(
            f"the uneven wavelengths became {len(wavelength):,} even steps in their logarithm"
        )
    segments = _segments(grid, wavelength)
    blocks = [first | segments[0]]
    if len(segments) > 1:
        blocks = [{"MULTI": len(segments)} | first] + [first | segment for segment in segments]
    with ExitStack() as stack:

        def create(name: Path) -> Any:
            temporary = stack.enter_context(atomic_output(name, overwrite=overwrite))
            return stack.enter_context(temporary.open("wb"))

        header = create(path)
        data = create(path.with_suffix(".unf")) if path.suffix == ".hdr" else None
        if not regular:
            np.savetxt(create(path.with_suffix(".nodes")), grid.parameters, "%.10g")
        for block in blocks:
            lines = ["&SYNTH", *(f"{key} = {value}" for key, value in block.items()), "/"]
            header.write("".join(f" {line}\n" for line in lines).encode("ascii", "replace"))
        # A grid keeps its models in FERRE's order, with the last parameter varying fastest.
        for start in range(0, len(grid), CHUNK):
            flux = grid.factors.expand(slice(start, start + CHUNK))
            flux = plan(flux) if plan else flux
            if data:
                data.write(flux.astype(np.float32).data)
            else:
                write_rows(header, flux)
    return notes


def _quoted(text: str, longest: int) -> str:
    return "'{}'".format(" ".join(text.split())[:longest].replace("'", "''"))


def _numbers(values: Any) -> str:
    return " ".join(f"{value:.12g}" for value in values)


def _axes(grid: Grid) -> tuple[dict[str, Any], bool]:
    """Return the keys that describe the parameters, and whether those fill even axes."""
    axes = [np.unique(column) for column in grid.parameters.T]
    keys: dict[str, Any] = {"ID": _quoted(grid.description or "fauve", _LONGEST_COMMENT)}
    keys["N_OF_DIM"] = len(axes)
    n_nodes = math.prod(map(len, axes))
    regular = len(grid) == n_nodes and all(map(_is_even, axes))
    if regular:
        keys["N_P"] = _numbers(map(len, axes))
        keys["LLIMITS"] = _numbers(axis[0] for axis in axes)
        keys["STEPS"] = _numbers(_step(axis) or 1 for axis in axes)
    keys |= {f"LABEL({i})": _quoted(name, 45) for i, name in enumerate(grid.names, 1)}
    return keys, regular


def _step(axis: NDArray[Any]) -> float:
    return (axis[-1] - axis[0]) / max(len(axis) - 1, 1)


def _is_even(axis: NDArray[Any]) -> bool:
    straight = np.linspace(axis[0], axis[-1], len(axis))
    return bool(np.abs(axis - straight).max() <= _EVEN * _step(axis))


def _even_runs(wavelength: NDArray[Any]) -> list[NDArray[Any]]:
    """Cut wavelengths at their gaps into runs that FERRE can describe, or return none."""
    steps = np.diff(wavelength)
    gaps = np.flatnonzero(steps[1:-1] > 1.5 * np.maximum(steps[:-2], steps[2:])) + 2
    runs = [wavelength[start:stop] for start, stop in pairwise([0, *gaps, len(wavelength)])]
    even = len(runs) <= _MOST_SEGMENTS and all(_is_even(r) or _is_even(np.log(r)) for r in runs)
    return runs if even else []


def _logarithmic(wavelength: NDArray[Any]) -> NDArray[Any]:
    logarithm = np.log(wavelength)
    finest = np.ptp(logarithm) / np.diff(logarithm).min()
    size = int(min(finest, _MOST_OVERSAMPLING * len(wavelength))) + 1
    return np.geomspace(wavelength[0], wavelength[-1], size)


def _segments(grid: Grid, wavelength: Any) -> list[dict[str, Any]]:
    if wavelength is None:
        return [{"NPIX": grid.n_pixels, "RESOLUTION": UNSMOOTHED}]
    segments = []
    for run in _even_runs(wavelength):
        axis = run if (linear := _is_even(run)) else np.log10(run)
        width = FWHM_PER_SIGMA * np.interp(np.median(run), grid.wavelength, grid.line_width())
        keys = {"NPIX": len(run), "WAVE": _numbers([axis[0], _step(axis)]), "LOGW": int(not linear)}
        resolution = _numbers([round(1 / width, 2) if width else UNSMOOTHED])
        segments.append(keys | {"VACUUM": int(grid.medium == "vacuum"), "RESOLUTION": resolution})
    return segments
