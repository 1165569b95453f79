"""`run_ferre`: fit or interpolate a batch at a time, and write each of FERRE's outputs."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import IO

import numpy as np

from fauve.catalog import atomic_output, check_output
from fauve.errors import FauveError
from fauve.fitting.spectra.fitter import Fitter
from fauve.formats.failures import blaming
from fauve.formats.ferre.control import OUTPUTS, Control, read_control
from fauve.formats.ferre.inputs import Batch, Inputs
from fauve.formats.ferre.objects import FAILED, write_opf
from fauve.formats.ferre.rows import write_rows
from fauve.kernels.jit import Array
from fauve.models.spectrum.settings import MOST_DEGREE
from fauve.result import Flag, Result
from fauve.spectra import Spectra
from fauve.survey.ferre.mforce import fit_levelled


@dataclass(frozen=True)
class FerreRun:
    """What a job did.

    Attributes:
        n_objects: how many lines each output has.
        result: the fits, with the flags that FERRE's files have no room for, or None if NOV = 0.
        outputs: the files that were written.
        notes: a line for each group of keys not honoured, and each file with rows to spare.
    """

    n_objects: int
    result: Result | None
    outputs: list[Path]
    notes: list[str]


def run_ferre(
    control_file: str | PathLike[str] = "input.nml",
    *,
    threads: int | None = None,
    overwrite: bool = False,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> FerreRun:
    """Fit, or with NOV = 0 interpolate, as FERRE would. The outputs appear whole or not at all."""
    control = read_control(Path(control_file))
    outputs = {key: control.files[key] for key in OUTPUTS if key in control.files}
    for path in outputs.values():
        check_output(path, overwrite=overwrite)
    with blaming(control_file):
        inputs = Inputs(control)
        continuum = _continuum(control, inputs)
        threads = threads or control.integer("NTHREADS") or None
    fitter = Fitter(
        inputs.grid,
        continuum=continuum,
        rv=False,
        robust=False,
        keep_model=len(outputs) > 1,
        threads=threads,
    )
    results, done = [], 0
    with ExitStack() as stack:
        files: dict[str, IO[bytes]] = {}
        for key, path in outputs.items():
            temporary = stack.enter_context(atomic_output(path, overwrite=overwrite))
            files[key] = stack.enter_context(temporary.open("wb"))
        for batch in inputs.batches():
            if control.free:
                results.append(_fit(fitter, batch, control, files))
            else:
                _interpolate(fitter, batch, files["OFFILE"])
            progress(done := done + len(batch.spectra), inputs.n_objects)
    result = Result.concatenate(results) if results else None
    return FerreRun(done, result, list(outputs.values()), control.notes + inputs.notes())


def _continuum(control: Control, inputs: Inputs) -> int | None:
    """Return the degree of the polynomial that has about the freedom of FERRE's continuum."""
    kind, size = abs(control.integer("CONT")), control.integer("NCONT")
    if kind and inputs.has_photometry:
        raise FauveError("CONT is not honoured for a grid with photometry; normalise the spectra")
    if kind == 2:
        size -= 1
    elif kind == 3:
        longest = max(inputs.arms) // (inputs.n_segments if "WFILE" in control.files else 1)
        size = longest // max(size, 1)
    return int(np.clip(size, 0, MOST_DEGREE)) if kind else None


def _inside(fitter: Fitter, points: Array, axes: list[int]) -> tuple[Array, Array]:
    """Return the points moved into the grid, and which lay outside it along any of `axes`."""
    low, high = fitter.grid.bounds
    moved = np.clip(np.nan_to_num(points), low, high)
    # Values that were printed with few digits may pass the edge by their rounding.
    return moved, ~(np.abs(moved - points) <= 1e-6 * (high - low))[:, axes].all(axis=1)


def _interpolate(fitter: Fitter, batch: Batch, file: IO[bytes]) -> None:
    points, outside = _inside(fitter, batch.points, list(range(batch.points.shape[1])))
    models = np.nan_to_num(fitter.predict(points, like=batch.spectra))
    write_rows(file, batch.in_file_order(np.where(outside[:, None], FAILED, models)))


def _fit(fitter: Fitter, batch: Batch, control: Control, files: dict[str, IO[bytes]]) -> Result:
    names = fitter.grid.names
    held = [axis for axis in range(len(names)) if axis not in control.free]
    points, outside = _inside(fitter, batch.points, held)
    fixed = {names[axis]: points[:, axis] for axis in held}
    if (mforce := control.integer("MFORCE")) > 0 and not control.integer("CONT"):
        result = fit_levelled(fitter, batch, fixed, median=mforce > 1)
    else:
        result = fitter.replace(fixed=fixed).fit(batch.spectra)
    result.values[outside] = result.covariance[outside] = result.chi2[outside] = np.nan
    result.flags[outside] |= Flag.AT_EDGE
    with_covariance = bool(control.integer("COVPRINT"))
    numbers = _opf_numbers(result, batch, len(control.free), with_covariance)
    write_opf(files["OPFILE"], batch.spectra.ids, numbers, scientific=with_covariance)
    if len(files) > 1:
        failed = np.isnan(result.values[:, :1])
        model, flux = np.nan_to_num(result.arrays["model"], copy=False), batch.spectra.flux
        if control.normalises:
            level = _smooth_level(model, batch.spectra, int(fitter.settings.continuum or 0))
            model, flux = model / level, flux / level
        for key, rows in (("OFFILE", np.where(failed, FAILED, model)), ("SFFILE", flux)):
            if key in files:
                write_rows(files[key], batch.in_file_order(rows))
    return replace(result, arrays={})


def _opf_numbers(result: Result, batch: Batch, n_free: int, with_covariance: bool) -> Array:
    """Return the parameters, errors, photometric weight, S/N, log chi-square and covariance."""
    n_pixels, d = batch.n_pixels, batch.points.shape[1]
    with np.errstate(divide="ignore", invalid="ignore"):
        # FERRE scales the weights up to make good the pixels that it leaves out.
        reduced = result.chi2 * n_pixels / batch.weight / (n_pixels - n_free + 1)
        columns = [
            result.values[:, :d],
            result.errors[:, :d],
            np.zeros(len(result)),
            batch.snr,
            np.log10(reduced),
        ]
    if with_covariance:
        columns.append(result.covariance[:, :d, :d].reshape(len(result), -1))
    return np.column_stack(columns)


def _smooth_level(model: Array, spectra: Spectra, degree: int) -> Array:
    """Return the polynomial through each arm of each model, by which FERRE would normalise it."""
    levels = []
    for pixels in spectra.arm_slices:
        arm = model[:, pixels]
        mean = arm.sum(axis=1, keepdims=True) / np.maximum((arm != 0).sum(axis=1, keepdims=True), 1)
        powers = np.polynomial.legendre.legvander(np.linspace(-1, 1, arm.shape[1]), degree)
        basis = np.linalg.qr(powers).Q
        level = np.where(arm == 0, mean, arm) @ basis @ basis.T
        levels.append(np.where(level > 0, level, 1))
    return np.hstack(levels)
